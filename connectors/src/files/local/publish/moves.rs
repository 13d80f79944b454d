//! `move_to`: moves the very files that were read, and overwrites none.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use weir_runtime::publish::{CommitOrder, Fate, Participant, ParticipantKind, Recipe};
use weir_runtime::store::frame::{self, Older, Stored, Unread};
use weir_runtime::{Cancel, Fault, OrFault};

use super::placement::common_len;
use super::sync_folder_of;
use crate::files::local::file_id::{FileId, if_found};

pub(in crate::files) static MOVE: ParticipantKind = ParticipantKind {
    name: "move",
    recover: |saved, _| Ok(Box::new(frame::decode::<Moves>(saved)?)),
    sweep: |_, _| {},
};

#[derive(Serialize, Deserialize)]
pub(in crate::files) struct Moves(pub Vec<Move>);

/// Its paths are stored as bytes, since a sender's name for a file need not be UTF-8.
#[derive(Serialize, Deserialize)]
pub(in crate::files) struct Move {
    from: OsString,
    /// Once prepared, a path that was free.
    to: OsString,
    /// The file that was read. `None` in a recipe of version 1.
    read: Option<FileId>,
}

impl Stored for Moves {
    const VERSION: u32 = 2;

    fn upgrade(older: Older) -> Result<Moves, Unread> {
        let paths: Vec<(PathBuf, PathBuf)> = older.read()?;
        Ok(Moves(paths.into_iter().map(|(from, to)| Move { from: from.into(), to: to.into(), read: None }).collect()))
    }
}

fn rename_without_replacing(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Not every file system has the flag.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match to.symlink_metadata() {
            Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
            Err(_) => std::fs::rename(from, to),
        },
        renamed => Ok(renamed?),
    }
}

/// Whether a file at `path` has this length and time, as one that was moved or copied there does.
fn is_like(path: &Path, file: FileId) -> io::Result<bool> {
    Ok(FileId::at(path)?.is_some_and(|there| (there.len, there.modified) == (file.len, file.modified)))
}

impl Move {
    pub fn new(from: &Path, folder: &Path, read: FileId) -> Move {
        Move { from: from.into(), to: folder.join(from.file_name().unwrap_or_default()).into(), read: Some(read) }
    }

    fn source(&self) -> &Path {
        Path::new(&self.from)
    }

    fn destination(&self) -> &Path {
        Path::new(&self.to)
    }

    fn folder(&self) -> &Path {
        self.destination().parent().unwrap_or(Path::new("."))
    }

    fn doing(&self) -> String {
        format!("cannot move {} to {}", self.source().display(), self.folder().display())
    }

    /// The first of `a.csv`, `a-2.csv` and so on that is neither in the folder nor `taken`.
    fn free_path(&self, taken: &BTreeSet<PathBuf>) -> PathBuf {
        let name = self.source().file_name().unwrap_or_default().to_string_lossy();
        let (stem, extensions) = name.split_at(name.find('.').unwrap_or(name.len()));
        let mut path = self.folder().join(&*name);
        let mut number = 1;
        while taken.contains(&path) || path.symlink_metadata().is_ok() {
            number += 1;
            path = self.folder().join(format!("{stem}-{number}{extensions}"));
        }
        path
    }

    /// The file that was read, if it is still where it was. Another of its name waits for the next run.
    fn waiting(&self) -> io::Result<Option<FileId>> {
        let Some(now) = FileId::at(self.source())? else { return Ok(None) };
        let is_same = match self.read {
            Some(read) => read == now,
            None => !self.destination().exists() || self.is_copied(now)?,
        };
        Ok(is_same.then_some(now))
    }

    fn has_arrived(&self) -> io::Result<bool> {
        match self.read {
            Some(read) => is_like(self.destination(), read),
            None => self.destination().try_exists(),
        }
    }

    /// Whether a crash came between the copy to another file system and the removal.
    fn is_copied(&self, file: FileId) -> io::Result<bool> {
        Ok(is_like(self.destination(), file)?
            && common_len(File::open(self.source())?, File::open(self.destination())?)? == file.len)
    }

    fn make(&mut self) -> io::Result<()> {
        let Some(file) = self.waiting()? else { return Ok(()) };
        if self.is_copied(file)? {
            return std::fs::remove_file(self.source());
        }
        std::fs::create_dir_all(self.folder())?;
        loop {
            let moved = match rename_without_replacing(self.source(), self.destination()) {
                Ok(()) => self.put_back_if_other(file),
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => self.copy_and_remove(file),
                Err(error) => Err(error),
            };
            match moved {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    self.to = self.free_path(&BTreeSet::new()).into();
                }
                moved => return moved,
            }
        }
    }

    /// A new file may have arrived between the look and the rename.
    fn put_back_if_other(&self, file: FileId) -> io::Result<()> {
        if FileId::at(self.destination())?.is_none_or(|moved| moved == file) {
            return Ok(());
        }
        rename_without_replacing(self.destination(), self.source()).map_err(|error| {
            io::Error::other(format!("{} was not read, and cannot be put back: {error}", self.destination().display()))
        })
    }

    fn copy_and_remove(&self, file: FileId) -> io::Result<()> {
        // The name is the same at each try, so that a crash leaves no copy for good.
        let name = format!(".{}-{}{}", file.inode, file.modified.1, super::staged::SUFFIX);
        let copy = self.folder().join(name);
        if_found(std::fs::remove_file(&copy))?;
        let copied = self.copy_by_way_of(&copy);
        if copied.is_err() {
            let _ = std::fs::remove_file(&copy);
        }
        copied?;
        if FileId::at(self.source())? == Some(file) { std::fs::remove_file(self.source()) } else { Ok(()) }
    }

    fn copy_by_way_of(&self, hidden: &Path) -> io::Result<()> {
        let modified = self.source().metadata()?.modified()?;
        std::fs::copy(self.source(), hidden)?;
        let copy = File::open(hidden)?;
        copy.set_modified(modified)?;
        copy.sync_all()?;
        rename_without_replacing(hidden, self.destination())?;
        sync_folder_of(self.destination())
    }
}

impl Moves {
    fn any(&self, holds: impl Fn(&Move) -> io::Result<bool>) -> Result<bool, Fault> {
        for file in &self.0 {
            if holds(file).or_fault(file.doing())? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Participant for Moves {
    fn name(&self) -> String {
        "the source's `move_to`".into()
    }

    fn commit_order(&self) -> CommitOrder {
        CommitOrder::Source
    }

    fn prepare(&mut self, _: &Cancel) -> Result<Option<Recipe>, Fault> {
        let mut taken = BTreeSet::new();
        for file in &mut self.0 {
            std::fs::create_dir_all(file.folder()).or_fault(file.doing())?;
            let free = file.free_path(&taken);
            file.to = free.clone().into();
            taken.insert(free);
        }
        Recipe::new(&MOVE, self).map(Some)
    }

    fn commit(&mut self, _: &Cancel) -> Result<(), Fault> {
        for file in &mut self.0 {
            file.make().or_fault(file.doing())?;
        }
        let folders: BTreeSet<&Path> =
            self.0.iter().flat_map(|file| [file.source().parent(), Some(file.folder())]).flatten().collect();
        for folder in folders.into_iter().filter(|folder| folder.exists()) {
            File::open(folder).and_then(|folder| folder.sync_all()).or_fault("cannot move the source's files")?;
        }
        Ok(())
    }

    fn fate(&mut self, _: &Cancel) -> Result<Fate, Fault> {
        let is_done = !self.any(|file| Ok(file.waiting()?.is_some()))? && self.any(Move::has_arrived)?;
        Ok(if is_done { Fate::Committed } else { Fate::Pending })
    }

    fn abort(&mut self) -> Result<bool, Fault> {
        Ok(!self.any(Move::has_arrived)?)
    }
}
