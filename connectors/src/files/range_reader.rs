//! A file that several threads read at once, each at its own offset.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use super::storage::OpenFile;

/// Its clones share the file, and not the offset.
#[derive(Clone)]
pub(super) struct RangeReader {
    file: Arc<dyn OpenFile>,
    offset: u64,
}

impl RangeReader {
    pub fn new(file: Arc<dyn OpenFile>) -> RangeReader {
        RangeReader { file, offset: 0 }
    }

    /// Another reader of the same file.
    pub fn starting_at(&self, offset: u64) -> RangeReader {
        RangeReader { file: self.file.clone(), offset }
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.file.version()?.len)
    }
}

impl Read for RangeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.offset)?;
        self.offset += read as u64;
        Ok(read)
    }
}

impl Seek for RangeReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.offset.checked_add_signed(step),
            SeekFrom::End(step) => self.size()?.checked_add_signed(step),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}
