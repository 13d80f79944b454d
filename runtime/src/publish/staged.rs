//! Files that are written where no reader sees them.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::files::FileChange;
use crate::{Fault, OrFault};

/// Makes a flow's staged files. It holds the flow's lock, and lists the files there so that a crash leaves none for good.
pub struct Staging {
    lock: File,
    /// Whether the rows will be discarded.
    pub is_dry_run: bool,
    /// How many threads a sink may use for encoding.
    pub threads: usize,
}

impl Staging {
    pub(crate) fn new(lock: File, is_dry_run: bool, threads: usize) -> Staging {
        Staging { lock, is_dry_run, threads }
    }

    /// Removes the files that were listed. No intent may be waiting for them.
    pub(crate) fn sweep(&self) -> Result<(), Fault> {
        let (mut lock, mut listed) = (&self.lock, Vec::new());
        lock.rewind().and_then(|()| lock.read_to_end(&mut listed)).or_fault("cannot read the flow's lock")?;
        for path in listed.split(|&byte| byte == 0).filter(|path| path.ends_with(b".weir-tmp")) {
            let _ = std::fs::remove_file(std::ffi::OsStr::from_bytes(path));
        }
        if listed.is_empty() { Ok(()) } else { lock.set_len(0).or_fault("cannot write the flow's lock") }
    }

    /// Stages bytes that will replace `target`, or be appended to it. `shown` names it in messages.
    pub fn file(&self, target: &Path, shown: &str, appends: bool) -> Result<StagedFile, Fault> {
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
                (&self.lock).write_all(&[path.as_os_str().as_bytes(), b"\0"].concat())?;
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
pub struct StagedFile {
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
