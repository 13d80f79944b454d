//! Error rows as they are kept, and as records again.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_expr::{Column, Notation, Selection, Texts, Type, convert, find_name, json};

use crate::RecordId;
use crate::config::Node;
use crate::source::{Decoded, Field, Input, Origin, Piece};
use crate::store::frame::{Older, Stored, Unread};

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
    /// Its record's [`Input::id`], as it was first read.
    pub id: RecordId,
    /// Its record's [`Input::key`].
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

/// How a source spells its values, by its options.
#[derive(Clone, Default)]
pub struct Spelling {
    pub notation: Option<Arc<Notation>>,
    pub nulls: Vec<String>,
}

impl Spelling {
    pub fn of(source: &Node) -> Spelling {
        let mark = |key| source.text(key)?.parse().ok();
        let notation = Notation {
            decimal: mark("decimal"),
            thousands: mark("thousands"),
            date_format: source.text("date_format").map(str::to_owned),
            ..Notation::default()
        };
        let nulls = source.list("nulls").iter().filter_map(|null| null.as_text().map(str::to_owned)).collect();
        Spelling { notation: (notation != Notation::default()).then(|| Arc::new(notation)), nulls }
    }
}

/// Error rows as the input of a flow. It is its own piece.
pub struct KeptRows {
    pub fields: Vec<Field>,
    /// How many of `fields` are the schema's own.
    pub known: usize,
    pub rows: Vec<ErrorRow>,
    /// That of the source that they came from.
    pub spelling: Spelling,
    /// The rows' one file, if it matters.
    pub origin: Option<Origin>,
}

impl KeptRows {
    fn converted(&self, field: usize, rows: &Selection, failures: &mut Vec<(u32, String)>) -> Column {
        let Field { name, ty } = &self.fields[field];
        let is_value = |value: &&str| {
            *value != "null" && !self.spelling.nulls.iter().any(|null| null == json::unquote(value).trim())
        };
        let values: Texts =
            rows.iter().map(|&row| json::member(&self.rows[row as usize].fields, name).filter(is_value)).collect();
        convert::convert(
            &Column::of_texts(Type::Json, values.strings_in_notation(&self.spelling.notation)),
            *ty,
            failures,
        )
    }
}

impl Input for KeptRows {
    fn rows(&self) -> u32 {
        self.rows.len() as u32
    }

    fn column(&self, field: usize, rows: &Selection) -> Column {
        self.converted(field, rows, &mut Vec::new())
    }

    fn record(&self, row: u32) -> String {
        self.rows[row as usize].fields.clone()
    }

    fn unparsed(&self, row: u32) -> Option<String> {
        self.rows[row as usize].unparsed.clone()
    }

    fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    fn line(&self, row: u32) -> Option<u64> {
        self.rows[row as usize].line
    }

    fn original_number(&self, row: u32) -> Option<u64> {
        Some(self.rows[row as usize].record)
    }

    fn id(&self, row: u32) -> RecordId {
        self.rows[row as usize].id
    }

    fn key(&self, row: u32) -> Option<RecordId> {
        self.rows[row as usize].key
    }

    fn has_field(&self, field: usize, mut rows: Range<u32>) -> bool {
        rows.any(|row| json::member(&self.rows[row as usize].fields, &self.fields[field].name).is_some())
    }

    fn stranger(&self, row: u32, columns: &[Field]) -> Option<String> {
        let (record, mut keys) = (&self.rows[row as usize].fields, Vec::new());
        json::members(record.as_bytes(), 0, 0, |key, _| keys.push(json::unquote(&record[key]))).ok()?;
        let is_among =
            |fields: &[Field], key: &str| find_name(fields.iter().map(|field| field.name.as_str()), key).is_some();
        keys.into_iter()
            .find(|key| !is_among(columns, key) && !is_among(&self.fields[..self.known], key))
            .map(String::from)
    }
}

impl Piece for KeptRows {
    fn size(&self) -> usize {
        self.rows.iter().map(|row| row.fields.len()).sum()
    }

    /// A row that never parsed is still broken, and so is one whose mended value does not fit its field.
    fn decode(self: Box<Self>) -> Decoded {
        let unparsed = self.rows.iter().zip(0..).filter(|(row, _)| row.unparsed.is_some());
        let mut broken: Vec<(u32, String)> = unparsed.map(|(row, at)| (at, row.reason.clone())).collect();
        for (at, field) in self.fields.iter().enumerate() {
            let mut failures = Vec::new();
            self.converted(at, &Selection::range(0..self.rows()), &mut failures);
            broken.extend(failures.into_iter().map(|(row, why)| (row, format!("{}: {why}", field.name))));
        }
        broken.sort_by_key(|(row, _)| *row);
        Decoded { input: Arc::new(*self), broken, fault: None }
    }
}
