//! The line that starts a file which is appended to, and whether a file's own names the same columns.

use std::fs::File;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use super::target_file::TargetFile;
use crate::files::compression::Compression;
use crate::files::local::file_id::if_found;

/// Enough of a file to hold its titles and its header.
const START_BYTES: usize = 256 << 10;

/// A checksum of a file's first bytes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::files) struct FileStart {
    len: usize,
    checksum: u32,
}

impl FileStart {
    /// `None` if the file is empty or cannot be read.
    pub fn of(target: &TargetFile) -> Option<FileStart> {
        let start = read_start(target, START_BYTES).ok().filter(|start| !start.is_empty())?;
        Some(FileStart { len: start.len(), checksum: crc32fast::hash(&start) })
    }

    fn is_start_of(&self, bytes: &[u8]) -> bool {
        bytes.get(..self.len).is_some_and(|start| crc32fast::hash(start) == self.checksum)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::files) struct AppendHeader {
    /// Empty if the format has none.
    pub line: Vec<u8>,
    /// The file from which the flow took its columns, whose own header may be spelled otherwise.
    pub taken_from: Option<FileStart>,
}

/// How a file starts.
#[derive(PartialEq)]
pub(super) enum ColumnMatch {
    Nothing,
    SameColumns,
    OtherColumns,
}

impl AppendHeader {
    pub(super) fn compare_with(&self, target: &TargetFile) -> io::Result<ColumnMatch> {
        let wanted = if self.line.is_empty() { 1 } else { START_BYTES.max(self.line.len()) };
        let start = read_start(target, wanted)?;
        if start.is_empty() {
            return Ok(ColumnMatch::Nothing);
        }
        let is_same = start.starts_with(&self.line)
            || self.taken_from.is_some_and(|then| then.is_start_of(&start))
            || names_in(&start) == names_in(&self.line);
        Ok(if is_same { ColumnMatch::SameColumns } else { ColumnMatch::OtherColumns })
    }
}

/// The first line, less the differences that do not change which column a name means.
fn names_in(text: &[u8]) -> Vec<u8> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let line = text.iter().take_while(|byte| !b"\r\n".contains(byte));
    line.filter(|byte| !b"\" ".contains(byte)).map(u8::to_ascii_lowercase).collect()
}

/// Up to `len` bytes of the file's content.
fn read_start(target: &TargetFile, len: usize) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    if let Some(file) = if_found(File::open(&target.path))?
        && file.metadata()?.len() > 0
    {
        Compression::content(target.compression(), file)?.take(len as u64).read_to_end(&mut start)?;
    }
    Ok(start)
}
