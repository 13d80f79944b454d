//! Files that are written where no reader sees them.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use crc32fast::Hasher;
use tempfile::TempPath;
use weir_runtime::Fault;
use weir_runtime::publish::Staging;

use super::target_file::TargetFile;

pub(super) const SUFFIX: &str = ".weir-tmp";

/// A hidden file beside its target. Dropping it removes it.
pub(in crate::files) struct StagedFile {
    file: BufWriter<File>,
    path: TempPath,
    /// Of what has been written since [`StagedFile::start_checksum`].
    checksum: Option<Hasher>,
}

/// Makes a file with the owner and permissions of `model`, if there is one.
pub(super) fn create_like(path: &Path, model: Option<&Metadata>) -> io::Result<File> {
    let mode = model.map_or(0o666, |model| model.mode() & 0o777);
    let file = File::options().read(true).write(true).create_new(true).mode(mode).open(path)?;
    if let Some(model) = model {
        // Only root may give a file away; others keep what they can.
        let _ = fchown(&file, Some(model.uid()), Some(model.gid())).or_else(|_| fchown(&file, None, Some(model.gid())));
        file.set_permissions(Permissions::from_mode(model.mode() & 0o7777))?;
    }
    Ok(file)
}

impl StagedFile {
    pub fn new(staging: &Staging, target: &TargetFile) -> Result<StagedFile, Fault> {
        StagedFile::create(staging, &target.path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => target.fault("its folder does not exist"),
            _ => target.fault(error),
        })
    }

    fn create(staging: &Staging, target: &Path) -> io::Result<StagedFile> {
        let old = target.metadata().ok();
        if old.is_some() {
            // A rename would replace even a file that may not be written.
            File::options().append(true).open(target)?;
        }
        // It is listed before it is made, so that no crash can come between.
        let make = |path: &Path| {
            staging.list(path.as_os_str().as_bytes())?;
            staging.list(&super::lock::listed(target, path))?;
            create_like(path, old.as_ref())
        };
        let folder = target.parent().unwrap_or(Path::new("."));
        let made = tempfile::Builder::new().prefix(".").rand_bytes(12).suffix(SUFFIX).make_in(folder, make)?;
        let (file, path) = made.into_parts();
        Ok(StagedFile { file: BufWriter::with_capacity(32 << 10, file), path, checksum: None })
    }

    pub fn start_checksum(&mut self) {
        self.checksum = Some(Hasher::new());
    }

    pub(super) fn checksum(&self) -> u32 {
        self.checksum.clone().unwrap_or_default().finalize()
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Puts the bytes on the disk.
    pub(super) fn sync(&mut self) -> io::Result<&File> {
        self.file.flush()?;
        self.file.get_ref().sync_data()?;
        // Its path is gone if its folder has been removed.
        self.path.metadata()?;
        Ok(self.file.get_ref())
    }

    pub(super) fn keep(&mut self) {
        self.path.disable_cleanup(true);
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        if let Some(checksum) = &mut self.checksum {
            checksum.update(&bytes[..written]);
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
