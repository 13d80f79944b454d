//! The keys that a block has seen, for `dedupe` and for `exception` with `unique`.

use std::sync::Arc;

use weir_expr::Column;
use weir_expr::key::Keys;
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Chunk, Fault, Segments};

const SEGMENT_KEYS: usize = 1 << 16;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct SavedKeys(Vec<Vec<u8>>);

impl Stored for SavedKeys {
    const VERSION: u32 = 1;
}

#[derive(Default)]
pub(crate) struct SeenKeys {
    keys: Keys,
    /// The record that first had each key.
    records: Vec<u64>,
    /// How many of the keys are in a checkpoint's segments.
    saved: usize,
}

impl SeenKeys {
    /// Adds the keys of the live records at the places that `counts` takes. Returns, for each place, whether its key
    /// had come before.
    pub fn add(
        &mut self,
        chunk: &Chunk,
        key: &[Arc<Column>],
        counts: impl Fn(usize) -> bool,
    ) -> Result<Vec<bool>, Fault> {
        let rows = &chunk.live;
        let places: Vec<u32> =
            (0..rows.len()).filter(|&at| !chunk.has_ended(rows[at]) && counts(at)).map(|at| at as u32).collect();
        let (_, new) = if places.len() == rows.len() {
            self.keys.insert_rows(key, rows.len())
        } else {
            self.keys.insert_rows(&key.iter().map(|part| part.take(&places)).collect::<Vec<_>>(), places.len())
        };
        let mut is_repeat = vec![false; rows.len()];
        for &at in &places {
            is_repeat[at as usize] = true;
        }
        for nth in new {
            let at = places[nth as usize] as usize;
            is_repeat[at] = false;
            self.records.push(chunk.record_number(rows[at]));
        }
        Ok(is_repeat)
    }

    /// See [`weir_runtime::Block::save`].
    pub fn save(&mut self, records: u64, segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        let end = self.records.partition_point(|first| *first <= records);
        while self.saved < end {
            let next = self.saved..end.min(self.saved + SEGMENT_KEYS);
            segments.push(&SavedKeys(next.clone().map(|at| self.keys.get(at as u32).to_vec()).collect()))?;
            self.saved = next.end;
        }
        frame::encode(&SavedKeys::default())
    }

    pub fn restore(&mut self, head: &[u8], segments: &Segments) -> Result<(), Fault> {
        let head = frame::decode(head)?;
        for segment in segments.read() {
            self.load(segment?);
        }
        self.saved = self.keys.len();
        // A checkpoint of version 1 has all its keys in the head.
        self.load(head);
        Ok(())
    }

    fn load(&mut self, SavedKeys(keys): SavedKeys) {
        self.keys.insert_all(keys.iter().map(Vec::as_slice));
        self.records.resize(self.keys.len(), 0);
    }
}
