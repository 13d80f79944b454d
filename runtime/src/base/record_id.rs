//! How a record is known again in a later run.

use serde::{Deserialize, Serialize};

/// A hash of what tells a record apart. Equal records have one id, so whoever goes by ids counts them.
/// Ids are stored, so the hash never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RecordId(pub [u8; 16]);

impl RecordId {
    pub fn of(bytes: &[u8]) -> RecordId {
        RecordId(twox_hash::XxHash3_128::oneshot(bytes).to_le_bytes())
    }

    /// The id of a record that is known by its file, if it has one, and by its values as JSON.
    pub fn of_record(file: Option<&str>, json: &str) -> RecordId {
        RecordId::of(&[file.unwrap_or_default().as_bytes(), b"\0", json.as_bytes()].concat())
    }
}

/// The record, or the group of an `aggregate`, that a row or a call comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowOrigin {
    pub record: u64,
    pub id: RecordId,
    pub is_group: bool,
    pub file: FileId,
}

/// A checksum of the name of a record's file; 0 if it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileId(pub u32);

impl FileId {
    pub fn of(name: Option<&str>) -> FileId {
        FileId(crc32fast::hash(name.unwrap_or_default().as_bytes()))
    }
}

/// What a Write phase has moved past for good, so that no later run makes it again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Passed {
    /// The number of the last such record.
    pub records: u64,
    pub groups: bool,
}

impl Passed {
    pub fn has(self, origin: RowOrigin) -> bool {
        if origin.is_group { self.groups } else { origin.record <= self.records }
    }
}
