//! The changes to files that a Write phase makes. Each can be made again after a crash, with the same result.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use weir_runtime::publish::{CommitOrder, Fate, Participant, ParticipantKind, Recipe};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Cancel, Fault, OrFault};

/// A staged file and where it goes.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FileChange {
    pub staged: PathBuf,
    pub target: PathBuf,
    pub shown: String,
    /// The target's length before the append; `None` to rename.
    pub append_at: Option<u64>,
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

impl FileChange {
    /// With `again`, some or all of it may have been done before a crash.
    pub fn make(&self, again: bool) -> io::Result<()> {
        match self.append_at {
            _ if again && !self.staged.exists() && self.target.parent().is_some_and(Path::exists) => Ok(()),
            None => std::fs::rename(&self.staged, &self.target).and_then(|()| sync_folder_of(&self.target)),
            Some(at) => self.append(at, again),
        }
    }

    fn append(&self, at: u64, again: bool) -> io::Result<()> {
        let (mut staged, mut target) =
            (File::open(&self.staged)?, File::options().read(true).append(true).create(true).open(&self.target)?);
        target.lock()?;
        let before = target.metadata()?.len();
        if again && before > at {
            // What follows `at` is kept whoever wrote it, and counts as done only if it is ours.
            let done = (before - at).min(staged.metadata()?.len());
            target.seek(SeekFrom::Start(at))?;
            let is_ours = are_same(&mut target, &mut staged, done)?;
            staged.seek(SeekFrom::Start(if is_ours { done } else { 0 }))?;
        }
        io::copy(&mut staged, &mut target)
            .and_then(|_| target.sync_data())
            .inspect_err(|_| drop(target.set_len(before)))
    }

    /// Takes back an append that was made just now.
    pub fn undo(&self) -> io::Result<bool> {
        let Some(at) = self.append_at else { return Ok(self.staged.exists()) };
        let target = File::options().write(true).open(&self.target)?;
        let len = target.metadata()?.len();
        // Another writer's rows are not ours to cut.
        if len == at + std::fs::metadata(&self.staged)?.len() {
            target.set_len(at).map(|()| true)
        } else {
            Ok(len == at)
        }
    }
}

impl Stored for FileChange {
    const VERSION: u32 = 1;
}

fn are_same(a: impl Read, b: impl Read, len: u64) -> io::Result<bool> {
    for (a, b) in BufReader::new(a.take(len)).bytes().zip(BufReader::new(b.take(len)).bytes()) {
        if a? != b? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Moves a source file to a path that was free. If that is taken now, it was moved, and `from` may be a new arrival.
pub(super) fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    if !to.exists() && from.exists() {
        to.parent().map(std::fs::create_dir_all).transpose()?;
        return match std::fs::rename(from, to) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => copy_then_remove(from, to),
            moved => moved,
        };
    }
    // A crash between the copy and the removal leaves twins.
    let facts = |path: &Path| std::fs::metadata(path).and_then(|file| Ok((file.len(), file.modified()?))).ok();
    match facts(from) {
        Some((len, modified))
            if facts(to) == Some((len, modified)) && are_same(File::open(from)?, File::open(to)?, len)? =>
        {
            std::fs::remove_file(from)
        }
        _ => Ok(()),
    }
}

fn copy_then_remove(from: &Path, to: &Path) -> io::Result<()> {
    let copy =
        tempfile::Builder::new().prefix(".").suffix(".weir-tmp").tempfile_in(to.parent().unwrap_or(Path::new(".")))?;
    std::fs::copy(from, &copy)?;
    copy.as_file().set_modified(std::fs::metadata(from)?.modified()?)?;
    copy.as_file().sync_all()?;
    copy.persist(to)?;
    sync_folder_of(to).and_then(|()| std::fs::remove_file(from))
}

/// Makes moves outlast a power cut.
pub(super) fn sync_moves(moves: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    let folders: std::collections::BTreeSet<&Path> =
        moves.iter().flat_map(|(from, to)| [from.parent(), to.parent()]).flatten().collect();
    folders.into_iter().filter(|folder| folder.exists()).try_for_each(|folder| File::open(folder)?.sync_all())
}

/// Source files, each with its new path.
#[derive(Serialize, Deserialize)]
pub(super) struct Moves(pub Vec<(PathBuf, PathBuf)>);

impl Stored for Moves {
    const VERSION: u32 = 1;
}

pub(super) static MOVE: ParticipantKind = ParticipantKind {
    name: "move",
    recover: |saved, _| Ok(Box::new(frame::decode::<Moves>(saved)?)),
    sweep: |_, _| {},
};

impl Participant for Moves {
    fn name(&self) -> String {
        "the source's files".into()
    }

    fn commit_order(&self) -> CommitOrder {
        CommitOrder::Source
    }

    fn prepare(&mut self, _: &Cancel) -> Result<Option<Recipe>, Fault> {
        Recipe::new(&MOVE, self).map(Some)
    }

    fn commit(&mut self, _: &Cancel) -> Result<(), Fault> {
        for (from, to) in &self.0 {
            move_file(from, to).or_fault(format_args!("cannot move {} to {}", from.display(), to.display()))?;
        }
        sync_moves(&self.0).or_fault("cannot move the source's files")
    }

    fn fate(&mut self, _: &Cancel) -> Result<Fate, Fault> {
        Ok(Fate::Pending)
    }

    fn abort(&mut self) -> Result<bool, Fault> {
        Ok(!self.0.iter().any(|(_, to)| to.exists()))
    }
}
