//! An error row as it is kept.

use serde::{Deserialize, Serialize};

use super::frame::{Older, Stored, Unread};
use crate::base::RecordId;

/// A record that was written nowhere, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorRow {
    pub flow: String,
    /// Which of the run's flow runs it belongs to, from 0.
    pub task: u32,
    pub block: String,
    pub record: u64,
    pub file: Option<String>,
    pub line: Option<u64>,
    pub reason: String,
    /// The record as a JSON object.
    pub fields: String,
    /// Its text, if it could not be parsed.
    pub unparsed: Option<String>,
    /// Whether it is an aggregate's group and not a record of the source.
    pub is_group: bool,
    /// Its record's [id](crate::source::Input::id), as it was first read.
    pub id: RecordId,
    /// Its record's [key](crate::source::Input::key).
    pub key: Option<RecordId>,
}

impl Stored for Vec<ErrorRow> {
    const VERSION: u32 = 2;

    /// Version 1 had no `id` or `key`.
    fn upgrade(older: Older) -> Result<Vec<ErrorRow>, Unread> {
        type Row = (String, u32, String, u64, Option<String>, Option<u64>, String, String, Option<String>, bool);
        let upgraded = |(flow, task, block, record, file, line, reason, fields, unparsed, is_group): Row| {
            let id = RecordId::of_record(file.as_deref(), &fields);
            ErrorRow { flow, task, block, record, file, line, reason, fields, unparsed, is_group, id, key: None }
        };
        Ok(older.read::<Vec<Row>>()?.into_iter().map(upgraded).collect())
    }
}

impl ErrorRow {
    /// The place and the reason.
    pub fn message(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file} line {line}: {}", self.reason),
            (Some(file), None) => format!("{file} record {}: {}", self.record, self.reason),
            (None, _) if self.is_group => format!("the group {}: {}", self.fields, self.reason),
            (None, _) => format!("record {}: {}", self.record, self.reason),
        }
    }
}
