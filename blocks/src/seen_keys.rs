//! The keys that a block has seen, for `dedupe` and for `exception` with `unique`.

use std::collections::VecDeque;
use std::sync::Arc;

use weir_expr::key::KeyList;
use weir_expr::{Column, varint};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Binder, Chunk, Fault, MemoryBudget, Segments, SpillFile};

use crate::remembered::Remembered;
use crate::spill::SpillTable;

/// About the most that one segment holds, and that waits in memory for a checkpoint.
const LARGEST_PAGE_BYTES: usize = 1 << 20;

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct SavedKeys(Vec<Vec<u8>>);

impl Stored for SavedKeys {
    const VERSION: u32 = 1;
}

pub(crate) struct SeenKeys {
    keys: SpillTable,
    /// `None` in a flow with no checkpoints.
    unsaved: Option<Journal>,
}

impl SeenKeys {
    pub fn new(binder: &Binder) -> SeenKeys {
        let memory = &binder.environment.memory;
        SeenKeys { keys: SpillTable::new(memory), unsaved: binder.has_checkpoints().then(|| Journal::new(memory)) }
    }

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
        let keys = if places.len() == rows.len() {
            KeyList::of_rows(key, rows.len())
        } else {
            KeyList::of_rows(&key.iter().map(|part| part.take(&places)).collect::<Vec<_>>(), places.len())
        };
        let mut is_repeat = vec![false; rows.len()];
        for &at in &places {
            is_repeat[at as usize] = true;
        }
        for nth in self.keys.insert_all(&keys)? {
            let at = places[nth as usize] as usize;
            is_repeat[at] = false;
            if let Some(unsaved) = &mut self.unsaved {
                unsaved.push(chunk.record_number(rows[at]), keys.get(nth as usize))?;
            }
        }
        Ok(is_repeat)
    }

    /// See [`weir_runtime::Block::save`].
    pub fn save(&mut self, records: u64, segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        while let Some(unsaved) = &mut self.unsaved
            && let Some(keys) = unsaved.take_up_to(records)?
        {
            segments.push(&Remembered::Keys(keys))?;
        }
        frame::encode(&SavedKeys::default())
    }

    pub fn restore(&mut self, head: &[u8], segments: &Segments) -> Result<(), Fault> {
        let head: SavedKeys = frame::decode(head)?;
        for segment in segments.read() {
            if let Remembered::Keys(keys) = segment? {
                self.load(&keys)?;
            }
        }
        // A checkpoint of version 1 has all its keys in the head.
        if let Some(unsaved) = &mut self.unsaved {
            head.0.iter().try_for_each(|key| unsaved.push(0, key))?;
        }
        self.load(&head)
    }

    fn load(&mut self, SavedKeys(keys): &SavedKeys) -> Result<(), Fault> {
        self.keys.insert_all(&keys.iter().map(Vec::as_slice).collect()).map(drop)
    }
}

/// The keys that no checkpoint has yet, in the order in which they came, each after the number of its record.
struct Journal {
    memory: MemoryBudget,
    /// What is left of the oldest page.
    oldest: Vec<u8>,
    /// The pages in between, each with its file, offset and length.
    spilled: VecDeque<(Arc<SpillFile>, u64, usize)>,
    newest: Vec<u8>,
}

impl Journal {
    fn new(memory: &MemoryBudget) -> Journal {
        Journal { memory: memory.clone(), oldest: Vec::new(), spilled: VecDeque::new(), newest: Vec::new() }
    }

    fn push(&mut self, record: u64, key: &[u8]) -> Result<(), Fault> {
        varint::write(record, &mut self.newest);
        varint::write_bytes(key, &mut self.newest);
        if self.newest.len() >= (self.memory.limit() / 64).clamp(256, LARGEST_PAGE_BYTES) {
            let file = match self.spilled.back() {
                Some((file, ..)) => file.clone(),
                None => Arc::new(self.memory.spill_file()?),
            };
            let offset = file.append(&self.newest)?;
            self.spilled.push_back((file, offset, self.newest.len()));
            self.newest.clear();
        }
        Ok(())
    }

    /// Takes out at most a page of the keys of the first `records` records. `None` once there are no more.
    fn take_up_to(&mut self, records: u64) -> Result<Option<SavedKeys>, Fault> {
        if self.oldest.is_empty() {
            match self.spilled.pop_front() {
                Some((file, offset, len)) => {
                    self.oldest.resize(len, 0);
                    file.read_at(offset, &mut self.oldest)?;
                }
                None => std::mem::swap(&mut self.oldest, &mut self.newest),
            }
        }
        let mut keys = Vec::new();
        let mut rest = &self.oldest[..];
        while !rest.is_empty() {
            let mut entry = rest;
            if varint::read(&mut entry) > records {
                break;
            }
            keys.push(varint::read_bytes(&mut entry).to_vec());
            rest = entry;
        }
        self.oldest.drain(..self.oldest.len() - rest.len());
        Ok((!keys.is_empty()).then_some(SavedKeys(keys)))
    }
}
