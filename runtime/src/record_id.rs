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
