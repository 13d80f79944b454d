//! The rows that outlets have taken since the last Write phase, by their records' ids. It spills to a nameless file.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;
use weir_expr::Value;

use crate::base::record_id::{FileId, RowOrigin};
use crate::base::{Fault, OrFault, RecordId};
use crate::store::frame::{self, Stored};

const IN_MEMORY_BYTES: usize = 1 << 20;
const DOING: &str = "cannot note which rows the targets have taken";
const IS_GROUP: u8 = 1;
const HAS_STORED_ROW: u8 = 2;

/// The row as a table stored it, for a block with `as`. It is empty if there was none.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct StoredRow(pub Vec<Value>);

impl Stored for StoredRow {
    const VERSION: u32 = 1;
}

pub(super) struct TrailEntry {
    pub outlet: usize,
    pub origin: RowOrigin,
    pub stored: Option<StoredRow>,
}

pub(super) struct Trail(BufWriter<SpooledTempFile>);

impl Default for Trail {
    fn default() -> Trail {
        Trail(BufWriter::with_capacity(64 << 10, SpooledTempFile::new(IN_MEMORY_BYTES)))
    }
}

impl Trail {
    pub fn push(&mut self, written: &TrailEntry) -> Result<(), Fault> {
        let TrailEntry { outlet, origin, stored } = written;
        let mut entry = [0; 33];
        entry[..16].copy_from_slice(&origin.id.0);
        entry[16..24].copy_from_slice(&origin.record.to_le_bytes());
        entry[24..28].copy_from_slice(&(*outlet as u32).to_le_bytes());
        entry[28..32].copy_from_slice(&origin.file.0.to_le_bytes());
        entry[32] = u8::from(origin.is_group) * IS_GROUP + u8::from(stored.is_some()) * HAS_STORED_ROW;
        self.0.write_all(&entry).or_fault(DOING)?;
        match stored {
            Some(row) => self.0.write_all(&frame::encode(row)?).or_fault(DOING),
            None => Ok(()),
        }
    }

    /// Gives every entry so far, in order.
    pub fn read(&mut self, mut give: impl FnMut(TrailEntry)) -> Result<(), Fault> {
        self.0.flush().and_then(|()| self.0.get_mut().rewind()).or_fault(DOING)?;
        let mut entries = BufReader::with_capacity(64 << 10, self.0.get_mut());
        while !entries.fill_buf().or_fault(DOING)?.is_empty() {
            let (outlet, origin, flags) = read_entry(&mut entries).or_fault(DOING)?;
            let stored = if flags & HAS_STORED_ROW == 0 { None } else { frame::read(&mut entries).or_fault(DOING)? };
            give(TrailEntry { outlet, origin, stored });
        }
        self.0.get_mut().seek(SeekFrom::End(0)).map(drop).or_fault(DOING)
    }
}

fn read_entry(from: &mut impl Read) -> io::Result<(usize, RowOrigin, u8)> {
    fn bytes<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        from.read_exact(&mut bytes).map(|()| bytes)
    }
    let id = RecordId(bytes(from)?);
    let record = u64::from_le_bytes(bytes(from)?);
    let outlet = u32::from_le_bytes(bytes(from)?) as usize;
    let file = FileId(u32::from_le_bytes(bytes(from)?));
    let [flags] = bytes(from)?;
    Ok((outlet, RowOrigin { record, id, is_group: flags & IS_GROUP != 0, file }, flags))
}
