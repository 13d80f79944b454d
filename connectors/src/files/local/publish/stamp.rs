//! Telling whether a target still has the rows that a flow has published to it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use weir_runtime::store::frame::Stored;

use crate::files::local::file_id::if_found;
use crate::files::storage::AllowedChanges;

/// The most bytes that a stamp's checksum covers.
const END_BYTES: u64 = 4 << 10;

/// A file as a Write phase left it: its length, and a checksum of its end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub len: u64,
    end_len: u64,
    checksum: u32,
    last_byte: Option<u8>,
}

impl Stored for Stamp {
    const VERSION: u32 = 1;
}

/// The last bytes of a range of a file: as many as a stamp covers.
pub(super) fn end_of(file: &File, from: u64, to: u64) -> io::Result<Vec<u8>> {
    let start = to.saturating_sub(END_BYTES).max(from);
    let mut end = vec![0; (to - start) as usize];
    file.read_exact_at(&mut end, start)?;
    Ok(end)
}

impl Stamp {
    /// For a file of `len` bytes that ends with `end`.
    pub fn new(len: u64, end: &[u8]) -> Stamp {
        let end = &end[end.len().saturating_sub(END_BYTES as usize)..];
        Stamp { len, end_len: end.len() as u64, checksum: crc32fast::hash(end), last_byte: end.last().copied() }
    }

    fn is_of(&self, end: &[u8]) -> bool {
        end.last().copied() == self.last_byte && crc32fast::hash(end) == self.checksum
    }

    /// Whether the file starts with the stamped one.
    pub fn is_start_of(&self, file: &File) -> io::Result<bool> {
        Ok(file.metadata()?.len() >= self.len && self.is_of(&end_of(file, self.len - self.end_len, self.len)?))
    }

    /// Whether the stamped end lies further on. A recovery puts it there if another writer has appended first.
    fn is_later_in(&self, file: &File) -> io::Result<bool> {
        const STEP: u64 = 1 << 20;
        let len = file.metadata()?.len();
        for start in (self.len - self.end_len..len).step_by(STEP as usize) {
            let mut block = vec![0; (STEP + self.end_len).min(len - start) as usize];
            file.read_exact_at(&mut block, start)?;
            if block.windows(self.end_len.max(1) as usize).any(|end| self.is_of(end)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl AllowedChanges {
    /// What has become of the file since it was stamped, if that is not allowed.
    pub(super) fn violation(self, path: &Path, stamp: &Stamp) -> io::Result<Option<&'static str>> {
        if self == AllowedChanges::Anything {
            return Ok(None);
        }
        let may_be_taken = self == AllowedChanges::Removal;
        let Some(file) = if_found(File::open(path))? else {
            return Ok(if may_be_taken { None } else { Some("is gone") });
        };
        let len = file.metadata()?.len();
        if len < stamp.len {
            return Ok(if may_be_taken { None } else { Some("has been cut short") });
        }
        let is_kept = stamp.is_start_of(&file)? || (self == AllowedChanges::Additions && stamp.is_later_in(&file)?);
        Ok(if !is_kept {
            Some("has been changed")
        } else if len > stamp.len && self != AllowedChanges::Additions {
            Some("has been added to")
        } else {
            None
        })
    }
}
