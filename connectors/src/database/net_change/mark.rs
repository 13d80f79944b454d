//! What `net_change` saves. Keys are kept as differences, compressed, so a million take little room.

use std::borrow::Borrow;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use weir_expr::key::{self, Keys};
use weir_expr::{Column, Moment, Type, Value};
use weir_runtime::store::frame::{Older, Stored, Unread};
use weir_runtime::{Fault, OrFault, locked};

use super::order::{earlier, is_before};
use crate::database::engine::OpenTransaction;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SavedMark {
    /// The latest value read that was not in the future.
    pub value: Value,
    /// The value from which the next run asks for rows; null for all. Each row read from there on is in `segments`.
    pub floor: Value,
    /// The least value that a transaction can write if it was not yet open in the last run.
    pub reached: Value,
    pub holds: Vec<Hold>,
    pub segments: Vec<Segment>,
    /// Whether a row in the future may have raised the floor, as in version 1.
    pub may_be_ahead: bool,
}

/// A transaction that was open during the last run, and keeps the floor from rising.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hold {
    pub transaction: String,
    /// The least value that it can write, going by the rows that were read before it began.
    pub floor: Value,
    /// It did not begin before this.
    pub began: Option<Moment>,
}

/// The (field, key) of some rows that have been read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Segment {
    /// No row's field is before the one, unless that is null, or after the other.
    earliest: Value,
    pub latest: Value,
    rows: Vec<u8>,
    /// Whether they are spelled by [`key::of_row`] alone, as in version 1.
    is_loose: bool,
}

impl Stored for SavedMark {
    const VERSION: u32 = 2;

    fn upgrade(older: Older) -> Result<SavedMark, Unread> {
        let (value, floor, segments): (Value, Value, Vec<(Value, Vec<u8>)>) = older.read()?;
        let segments: Vec<Segment> = segments
            .into_iter()
            .map(|(latest, rows)| Segment { earliest: Value::Null, latest, rows, is_loose: true })
            .collect();
        // One with no rows was set by hand.
        Ok(SavedMark { value, floor, may_be_ahead: !segments.is_empty(), segments, ..SavedMark::default() })
    }
}

impl SavedMark {
    /// Replaces the holds with those of the transactions that are open now.
    pub fn hold_for(&mut self, open: Vec<OpenTransaction>) {
        let before = std::mem::take(&mut self.holds);
        for OpenTransaction { name, is_renamed, began } in open {
            let floor = match before.iter().find(|hold| hold.transaction == name) {
                Some(hold) => hold.floor.clone(),
                None if is_renamed => before.iter().map(|hold| &hold.floor).fold(self.reached.clone(), earlier),
                None => self.reached.clone(),
            };
            self.holds.push(Hold { transaction: name, floor, began });
        }
    }
}

/// Replaces `out` with the bytes that stand for a row.
fn spell(columns: &[impl Borrow<Column>], at: usize, out: &mut Vec<u8>) {
    key::of_row(columns, at, out);
    // In a column with no type, 12 and '12' are two values.
    for column in columns.iter().map(Borrow::<Column>::borrow).filter(|column| column.ty == Type::Json) {
        out.push(column.texts().get(at).is_some_and(|json| json.starts_with('"')).into());
    }
}

/// Rows that are not yet in a segment. They come in the order of their field.
#[derive(Default)]
pub(super) struct Unpacked {
    bytes: Vec<u8>,
    last: Vec<u8>,
    key: Vec<u8>,
    pub rows: usize,
    earliest: Value,
    pub latest: Value,
}

impl Unpacked {
    /// Each key goes as its length and its bytes less those of the one before.
    pub fn push(&mut self, columns: &[Column], at: usize) {
        if self.rows == 0 {
            self.earliest = columns[0].value(at);
        }
        spell(columns, at, &mut self.key);
        self.last.resize(self.key.len(), 0);
        self.bytes.extend((self.key.len() as u32).to_le_bytes());
        self.bytes.extend(self.key.iter().zip(&self.last).map(|(byte, before)| byte.wrapping_sub(*before)));
        std::mem::swap(&mut self.key, &mut self.last);
        self.rows += 1;
    }

    pub fn packed(&self) -> Segment {
        // Compressing into a vector cannot fail.
        let rows = zstd::encode_all(&self.bytes[..], 3).unwrap_or_default();
        Segment { earliest: self.earliest.clone(), latest: self.latest.clone(), rows, is_loose: false }
    }
}

/// The rows that earlier runs have read. Only the segments that a piece can meet are unpacked, to bound the memory.
pub(super) struct Segments {
    all: Vec<Segment>,
    /// The pieces of a long tie need the same ones.
    last_used: Mutex<Arc<Seen>>,
}

impl Segments {
    pub fn new(all: Vec<Segment>) -> Segments {
        Segments { all, last_used: Mutex::default() }
    }

    /// At least the rows whose field is from `first` to `last`.
    pub fn between(&self, first: &Value, last: &Value) -> Result<Arc<Seen>, Fault> {
        let overlaps = |segment: &Segment| !is_before(&segment.latest, first) && !is_before(last, &segment.earliest);
        let places: Vec<usize> = (0..self.all.len()).filter(|&at| overlaps(&self.all[at])).collect();
        let mut last_used = locked(&self.last_used);
        if !places.iter().all(|at| last_used.places.binary_search(at).is_ok()) {
            let mut seen = Seen::default();
            for segment in places.iter().map(|&at| &self.all[at]) {
                unpack(&segment.rows, if segment.is_loose { &mut seen.loose } else { &mut seen.exact })?;
            }
            *last_used = Arc::new(Seen { places, ..seen });
        }
        Ok(last_used.clone())
    }
}

/// The rows of some segments, to be looked up.
#[derive(Default)]
pub(super) struct Seen {
    /// Which segments, in rising order.
    places: Vec<usize>,
    exact: Keys,
    loose: Keys,
}

impl Seen {
    /// `key` is room to work in.
    pub fn has(&self, columns: &[&Column], at: usize, key: &mut Vec<u8>) -> bool {
        if !self.loose.is_empty() {
            key::of_row(columns, at, key);
            if self.loose.find(key).is_some() {
                return true;
            }
        }
        if self.exact.is_empty() {
            return false;
        }
        spell(columns, at, key);
        self.exact.find(key).is_some()
    }
}

fn unpack(rows: &[u8], seen: &mut Keys) -> Result<(), Fault> {
    let bytes = zstd::decode_all(rows).or_fault("cannot read the net-change watermark")?;
    let mut key = Vec::new();
    let mut rest = &bytes[..];
    while let Some((own, after)) =
        rest.split_first_chunk().and_then(|(len, after)| after.split_at_checked(u32::from_le_bytes(*len) as usize))
    {
        key.resize(own.len(), 0u8);
        for (byte, change) in key.iter_mut().zip(own) {
            *byte = byte.wrapping_add(*change);
        }
        seen.insert(&key);
        rest = after;
    }
    Ok(())
}
