//! The keys that a flow has written while error rows wait, so that a replay never overwrites a newer row.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_runtime::store::frame::Stored;
use weir_runtime::store::{Change, Kind, StateStore};
use weir_runtime::{Fault, RecordId};

const INDEX: &str = "keys";
/// The cap, in memory and in the store. Past it, the oldest keys are forgotten.
const MOST_KEYS: usize = 1 << 21;
/// The keys that are held while no row waits, because a batch can refuse a record after later ones are finished.
const RECENT_KEYS: usize = 1 << 16;
/// Keys are forgotten a page at a time.
const PAGES: usize = 32;
/// What a segment costs the store, counted in keys.
const SEGMENT_COST: usize = 8;

/// A record's place among all that its flow has read. A replayed row keeps the place that it first had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RecordPosition {
    /// Rises with each run of the flow.
    pub sequence: u64,
    pub record: u64,
}

/// Half of a key's hash, which is plenty for so few keys.
type Key = [u8; 8];

fn shortened(key: RecordId) -> Key {
    std::array::from_fn(|at| key.0[at])
}

/// The keys of one Write phase, each with its record.
#[derive(Serialize, Deserialize)]
struct Segment {
    sequence: u64,
    keys: VecDeque<(Key, u64)>,
}

impl Stored for Segment {
    const VERSION: u32 = 1;
}

fn segment_name(number: u64) -> String {
    format!("{INDEX}.{number}")
}

/// Neighbouring segments.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Page {
    segments: Range<u64>,
    size: usize,
    newest: RecordPosition,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Index {
    pages: VecDeque<Page>,
    /// The newest record whose key has been forgotten though a row waited.
    forgotten: RecordPosition,
}

impl Stored for Index {
    const VERSION: u32 = 1;
}

pub(super) struct KeyLog {
    index: Index,
    most_keys: usize,
    /// Those since the last Write phase.
    unsaved: VecDeque<(Key, u64)>,
    /// The newest record whose key did not fit in `unsaved`.
    overflowed: Option<u64>,
}

impl KeyLog {
    pub fn load(state_store: &StateStore) -> Result<KeyLog, Fault> {
        let index = state_store.get(Kind::Repair, INDEX)?.unwrap_or_default();
        Ok(KeyLog { index, most_keys: MOST_KEYS, unsaved: VecDeque::new(), overflowed: None })
    }

    pub fn is_empty(&self) -> bool {
        self.index == Index::default()
    }

    /// Whether it has every key that was written after a record.
    pub fn is_whole_after(&self, position: RecordPosition) -> bool {
        self.index.forgotten <= position
    }

    pub fn has_keys_after(&self, position: RecordPosition) -> bool {
        self.index.pages.iter().any(|page| page.newest > position)
    }

    pub fn add(&mut self, record: u64, key: RecordId, rows_wait: bool) {
        let room = if rows_wait { self.most_keys } else { RECENT_KEYS };
        if self.unsaved.len() >= room {
            self.overflowed = self.overflowed.max(self.unsaved.pop_front().map(|(_, record)| record));
        }
        self.unsaved.push_back((shortened(key), record));
    }

    /// Takes back the unsaved keys of records that were written nowhere after all.
    pub fn take_back(&mut self, is_unwritten: impl Fn(u64) -> bool) {
        self.unsaved.retain(|(_, record)| !is_unwritten(*record));
    }

    /// Saves the keys that records of `sequence` have written, and forgets those that no row from `oldest_waiting` on needs.
    pub fn changes(&mut self, sequence: u64, oldest_waiting: Option<RecordPosition>) -> Result<Vec<Change>, Fault> {
        let before = self.index.clone();
        let mut changes = Vec::new();
        let mut keys = std::mem::take(&mut self.unsaved);
        let overflowed = self.overflowed.take();
        let is_needed = |position: RecordPosition| oldest_waiting.is_some_and(|oldest| position > oldest);
        if let Some(record) = overflowed {
            self.index.forgotten = self.index.forgotten.max(RecordPosition { sequence, record });
        }
        keys.retain(|&(_, record)| is_needed(RecordPosition { sequence, record }));
        changes.extend(self.append(Segment { sequence, keys })?);
        while let Some(page) = self.index.pages.front() {
            let is_full = self.index.pages.iter().map(|page| page.size).sum::<usize>() > self.most_keys + SEGMENT_COST;
            if is_needed(page.newest) && !is_full {
                break;
            }
            self.index.forgotten = self.index.forgotten.max(page.newest);
            changes.extend(page.segments.clone().map(|number| Change::forget(Kind::Repair, &segment_name(number))));
            self.index.pages.pop_front();
        }
        if !is_needed(self.index.forgotten) {
            self.index.forgotten = RecordPosition::default();
        }
        if self.index == before {
            return Ok(changes);
        }
        if self.is_empty() {
            changes.push(Change::forget(Kind::Repair, INDEX));
        } else {
            changes.push(Change::save(Kind::Repair, INDEX, &self.index)?);
        }
        Ok(changes)
    }

    fn append(&mut self, segment: Segment) -> Result<Option<Change>, Fault> {
        let Some(record) = segment.keys.iter().map(|(_, record)| *record).max() else { return Ok(None) };
        let newest = RecordPosition { sequence: segment.sequence, record };
        let size = segment.keys.len() + SEGMENT_COST;
        let number = self.index.pages.back().map_or(0, |page| page.segments.end);
        match self.index.pages.back_mut() {
            Some(page) if page.size + size <= self.most_keys / PAGES => {
                page.segments.end += 1;
                page.size += size;
                page.newest = page.newest.max(newest);
            }
            _ => self.index.pages.push_back(Page { segments: number..number + 1, size, newest }),
        }
        Change::save(Kind::Repair, &segment_name(number), &segment).map(Some)
    }

    /// The saved keys that can be newer than a row of `sequence`.
    pub fn since(&self, state_store: &StateStore, sequence: u64) -> Result<NewerKeys, Fault> {
        let mut keys = Vec::new();
        let pages = self.index.pages.iter().filter(|page| page.newest.sequence >= sequence);
        for number in pages.flat_map(|page| page.segments.clone()) {
            let segment: Segment = state_store
                .get(Kind::Repair, &segment_name(number))?
                .ok_or_else(|| Fault::new("a part of the log of keys is missing from the store"))?;
            if segment.sequence == sequence {
                keys.extend(segment.keys);
            } else if segment.sequence > sequence {
                keys.extend(segment.keys.into_iter().map(|(key, _)| (key, u64::MAX)));
            }
        }
        keys.sort_unstable();
        Ok(NewerKeys(keys))
    }
}

/// Keys in order, each with the record of one task that wrote it. A later task counts as its last record.
pub(super) struct NewerKeys(Vec<(Key, u64)>);

impl NewerKeys {
    pub fn was_written_after(&self, record: u64, key: RecordId) -> bool {
        let key = shortened(key);
        let next = self.0.partition_point(|written| *written <= (key, record));
        self.0.get(next).is_some_and(|(written, _)| *written == key)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use weir_runtime::store::Store;

    use super::*;

    fn key(number: u64) -> RecordId {
        RecordId::of(&number.to_le_bytes())
    }

    /// Runs a task whose records each write the key of their number, with a cap of 100 keys.
    fn write(
        state_store: &StateStore,
        sequence: u64,
        records: Range<u64>,
        oldest_waiting: Option<RecordPosition>,
    ) -> KeyLog {
        let mut log = KeyLog { most_keys: 100, ..KeyLog::load(state_store).unwrap() };
        for record in records {
            log.add(record, key(record), true);
        }
        state_store.change(&log.changes(sequence, oldest_waiting).unwrap(), false).unwrap();
        KeyLog::load(state_store).unwrap()
    }

    #[test]
    fn it_knows_what_it_has_forgotten_and_leaves_nothing_when_nothing_waits() {
        let folder = tempfile::tempdir().unwrap();
        let state_store =
            StateStore { store: Arc::new(Store::open(folder.path()).unwrap()), app: "a".into(), flow: "f".into() };
        let waiting = RecordPosition { sequence: 1, record: 5 };
        let log = write(&state_store, 1, 1..40, Some(waiting));
        let newer = log.since(&state_store, 1).unwrap();
        assert!(log.is_whole_after(waiting) && newer.was_written_after(5, key(6)));
        assert!(!newer.was_written_after(6, key(6)) && !newer.was_written_after(5, key(40)));

        let log = write(&state_store, 2, 1..80, Some(waiting));
        assert!(!log.is_whole_after(waiting) && log.is_whole_after(RecordPosition { sequence: 2, record: 1 }));
        assert!(log.since(&state_store, 1).unwrap().was_written_after(5, key(1)));

        let log = write(&state_store, 3, 1..151, Some(waiting));
        assert!(!log.is_whole_after(RecordPosition { sequence: 3, record: 49 }));
        assert!(log.is_whole_after(RecordPosition { sequence: 3, record: 50 }));

        assert!(write(&state_store, 4, 1..10, None).is_empty());
        assert!(state_store.frames(Kind::Repair).unwrap().is_empty());
    }
}
