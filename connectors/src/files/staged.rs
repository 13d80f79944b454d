//! Files that are written where no reader sees them.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use weir_runtime::publish::{CommitOrder, Fate, Participant, ParticipantKind, Recipe, Staging};
use weir_runtime::store::frame;
use weir_runtime::{Cancel, Fault, OrFault};

use super::publication::FileChange;

pub(super) static FILE: ParticipantKind = ParticipantKind {
    name: "file",
    recover: |saved, _| Ok(Box::new(Published { staged: None, change: Some(frame::decode(saved)?) })),
    sweep: |place, _| {
        if place.starts_with(b"/") && place.ends_with(b".weir-tmp") {
            let _ = std::fs::remove_file(std::ffi::OsStr::from_bytes(place));
        }
    },
};

pub(super) struct Published {
    pub staged: Option<StagedFile>,
    pub change: Option<FileChange>,
}

impl Participant for Published {
    fn name(&self) -> String {
        self.change.as_ref().map(|change| change.shown.clone()).unwrap_or_default()
    }

    fn commit_order(&self) -> CommitOrder {
        if self.is_atomic() { CommitOrder::Final } else { CommitOrder::Reversible }
    }

    fn prepare(&mut self, _: &Cancel) -> Result<Option<Recipe>, Fault> {
        self.change = self.staged.as_mut().map(StagedFile::prepare).transpose()?;
        self.change.as_ref().map(|change| Recipe::new(&FILE, change)).transpose()
    }

    fn is_atomic(&self) -> bool {
        self.change.as_ref().is_some_and(|change| change.append_at.is_none())
    }

    fn commit(&mut self, _: &Cancel) -> Result<(), Fault> {
        let made = self.change.iter().try_for_each(|change| change.make(self.staged.is_none()));
        made.or_fault(format_args!("cannot write {}", self.name()))
    }

    fn fate(&mut self, _: &Cancel) -> Result<Fate, Fault> {
        Ok(Fate::Pending)
    }

    fn abort(&mut self) -> Result<bool, Fault> {
        self.change.as_ref().map_or(Ok(true), FileChange::undo).or_fault(self.name())
    }

    fn keep(&mut self) {
        self.staged.iter_mut().for_each(|staged| staged.path.disable_cleanup(true));
    }
}

impl StagedFile {
    /// Stages bytes that will replace `target`, or be appended to it. `shown` names it in messages.
    pub fn new(staging: &Staging, target: &Path, shown: &str, appends: bool) -> Result<StagedFile, Fault> {
        let create = || {
            let old = std::fs::metadata(target).ok();
            if old.as_ref().is_some_and(|old| old.is_dir()) {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            if old.is_some() {
                // A rename would replace even a file that may not be written.
                File::options().append(true).open(target)?;
            }
            let mode = old.as_ref().map_or(0o666, |old| old.mode() & 0o777);
            // It is listed before it is made, so that no crash can come between.
            let make = |path: &Path| {
                staging.list(path.as_os_str().as_bytes())?;
                File::options().read(true).write(true).create_new(true).mode(mode).open(path)
            };
            let (file, path) = tempfile::Builder::new()
                .prefix(".")
                .suffix(".weir-tmp")
                .make_in(target.parent().unwrap_or(Path::new(".")), make)?
                .into_parts();
            if let Some(old) = old {
                // Only root may give a file away; others keep what they can.
                let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()))
                    .or_else(|_| std::os::unix::fs::fchown(&file, None, Some(old.gid())));
                file.set_permissions(old.permissions())?;
            }
            Ok(StagedFile {
                file: BufWriter::with_capacity(32 << 10, file),
                path,
                target: target.to_owned(),
                shown: shown.to_owned(),
                appends,
            })
        };
        create().map_err(|error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Fault(format!("cannot write {shown}: its folder does not exist")),
            _ => Fault(format!("cannot write {shown}: {error}")),
        })
    }
}

/// A hidden file beside its target. Dropping it removes it.
pub(super) struct StagedFile {
    file: BufWriter<File>,
    pub(super) path: TempPath,
    target: PathBuf,
    shown: String,
    appends: bool,
}

impl StagedFile {
    /// Puts the bytes on the disk, and works out how they will be published.
    pub(super) fn prepare(&mut self) -> Result<FileChange, Fault> {
        let mut prepare = || {
            self.file.flush()?;
            self.file.get_ref().sync_data()?;
            // By its path, which is gone if its folder has been removed.
            let len = std::fs::metadata(&self.path)?.len();
            let mut append_at = None;
            if self.appends && self.target.exists() {
                let target = File::options().append(true).open(&self.target)?;
                append_at = Some(target.metadata()?.len());
                reserve(&target, len)?;
            }
            Ok::<_, io::Error>(append_at)
        };
        let append_at = prepare().or_fault(format_args!("cannot write {}", self.shown))?;
        Ok(FileChange {
            staged: self.path.to_path_buf(),
            target: self.target.clone(),
            shown: self.shown.clone(),
            append_at,
        })
    }
}

/// Claims room to append, so that a full disk shows before anything is published.
#[cfg(target_os = "linux")]
fn reserve(target: &File, len: u64) -> io::Result<()> {
    match rustix::fs::fallocate(target, rustix::fs::FallocateFlags::KEEP_SIZE, target.metadata()?.len(), len) {
        Err(error @ (rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT | rustix::io::Errno::FBIG)) => {
            Err(error.into())
        }
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn reserve(_: &File, _: u64) -> io::Result<()> {
    Ok(())
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
