//! Telling whether a file is still the same.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::files::storage::Version;

/// Seconds and nanoseconds since 1970.
pub(super) type FileTime = (i64, i64);

/// The [`Version`] of a local file, as recipes store it. A rename keeps it, and any write changes it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::files) struct FileId {
    pub inode: u64,
    pub len: u64,
    pub modified: FileTime,
}

impl FileId {
    pub fn of(file: &Metadata) -> FileId {
        FileId { inode: file.ino(), len: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }

    /// `None` if no file has the path.
    pub fn at(path: &Path) -> io::Result<Option<FileId>> {
        Ok(if_found(path.metadata())?.as_ref().map(FileId::of))
    }
}

impl From<FileId> for Version {
    fn from(file: FileId) -> Version {
        Version { file_id: file.inode, len: file.len, modified: file.modified }
    }
}

impl From<Version> for FileId {
    fn from(version: Version) -> FileId {
        FileId { inode: version.file_id, len: version.len, modified: version.modified }
    }
}

/// Takes a missing file for `None`, and any other error for an error.
pub(super) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
