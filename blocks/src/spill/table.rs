//! A table of keys and values that changes as records pass, and outgrows memory.
//!
//! It is a log-structured merge tree. What was put lately is in memory. When that no longer fits, it becomes a run on disk
//! with a Bloom filter in memory, and runs of like size are merged so that there are few to ask.

use std::ops::Range;
use std::sync::Arc;

use weir_expr::key::{self, KeyList, Keys};
use weir_expr::varint;
use weir_runtime::{Fault, MemoryBudget, Reservation};

use super::bloom::{BITS_A_KEY, BloomFilter};
use super::run::{DISK_BUCKET_BYTES, HASH_BYTES, HashedRun, RunWriter, hashed_key, key_order};

/// This many runs of one level become one of the next.
const RUNS_A_MERGE: usize = 4;
/// Less is not worth a file, whatever the budget.
const LEAST_SPILLED_BYTES: usize = 2 << 10;
const ENTRIES_A_BATCH: usize = 256;
const READ_BYTES: usize = 64 << 10;

/// A map from bytes to bytes that stays within a run's memory, and uses the disk for the rest.
///
/// It takes a chunk's keys at once: [get](SpillTable::get_all) their values, and then [put](SpillTable::put_all) the new
/// ones. A key that is on disk costs about a microsecond to get, and a key that it lacks almost never costs a read.
pub(crate) struct SpillTable {
    memory: MemoryBudget,
    recent: Recent,
    recent_share: Reservation,
    /// Oldest first. A newer value hides an older one.
    runs: Vec<FilteredRun>,
    runs_share: Reservation,
}

/// The entries that have been put since the last spill.
#[derive(Default)]
struct Recent {
    keys: Keys,
    /// Where each key's value is. Those past its end are empty, so that a set of keys pays nothing for values.
    spans: Vec<Range<usize>>,
    values: Vec<u8>,
}

struct FilteredRun {
    run: HashedRun,
    filter: BloomFilter,
    count: usize,
    /// How many merges it has come through.
    level: usize,
}

impl SpillTable {
    pub fn new(memory: &MemoryBudget) -> SpillTable {
        SpillTable {
            memory: memory.clone(),
            recent: Recent::default(),
            recent_share: memory.reservation(),
            runs: Vec::new(),
            runs_share: memory.reservation(),
        }
    }

    /// Gives `found` the place and the value of each of these keys that it has, in no set order.
    pub fn get_all(&self, keys: &KeyList, mut found: impl FnMut(usize, &[u8])) -> Result<(), Fault> {
        let mut missing = Vec::new();
        for (at, number) in self.recent.keys.find_list(keys).into_iter().enumerate() {
            match number {
                Some(number) => found(at, self.recent.value(number)),
                None => missing.push(at as u32),
            }
        }
        self.search_runs(keys, missing, found).map(drop)
    }

    /// Sets the value of each key, in place of any that it had. `write` appends the value for the key at a place.
    pub fn put_all(&mut self, keys: &KeyList, mut write: impl FnMut(usize, &mut Vec<u8>)) -> Result<(), Fault> {
        let (numbers, _) = self.recent.keys.insert_list(keys);
        self.recent.spans.resize(self.recent.keys.len(), 0..0);
        for (at, number) in numbers.into_iter().enumerate() {
            self.recent.replace(number, |out| write(at, out));
        }
        self.spill_if_full()
    }

    /// For a table that is a set, and has no values: adds keys, and returns the places of those that were new.
    pub fn insert_all(&mut self, keys: &KeyList) -> Result<Vec<u32>, Fault> {
        let (_, not_recent) = self.recent.keys.insert_list(keys);
        let new = self.search_runs(keys, not_recent, |_, _| ())?;
        self.spill_if_full()?;
        Ok(new)
    }

    /// Gives `visit` each key with its value, in no set order.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        for number in 0..self.recent.keys.len() as u32 {
            visit(self.recent.keys.get(number), self.recent.value(number))?;
        }
        merge(&self.runs, |hashed, value| {
            let key = &hashed[HASH_BYTES..];
            if self.recent.keys.find(key).is_some() { Ok(()) } else { visit(key, value) }
        })
    }

    /// Looks on disk for the keys at some places. Returns the places of those that are not there.
    fn search_runs(
        &self,
        keys: &KeyList,
        mut places: Vec<u32>,
        mut found: impl FnMut(usize, &[u8]),
    ) -> Result<Vec<u32>, Fault> {
        if self.runs.is_empty() {
            return Ok(places);
        }
        let hashes: Vec<u64> = places.iter().map(|&at| key::hash(keys.get(at as usize))).collect();
        let mut is_found = vec![false; keys.len()];
        let mut wanted = Vec::new();
        let mut buffer = Vec::new();
        for FilteredRun { run, filter, .. } in self.runs.iter().rev() {
            // The filter is asked for all keys first, so that its loads overlap.
            let passes: Vec<bool> = hashes.iter().map(|&hash| filter.may_have(hash)).collect();
            for (nth, passes) in passes.into_iter().enumerate() {
                let at = places[nth] as usize;
                if !passes || is_found[at] {
                    continue;
                }
                hashed_key(hashes[nth], keys.get(at), &mut wanted);
                run.scan(&mut run.seek(&wanted), &wanted, &mut buffer, |key, value| {
                    if key == wanted {
                        is_found[at] = true;
                        found(at, value);
                    }
                    false
                })?;
            }
        }
        places.retain(|&at| !is_found[at as usize]);
        Ok(places)
    }

    fn spill_if_full(&mut self) -> Result<(), Fault> {
        // A list that grows is in memory twice while it is copied.
        let size = self.recent.size();
        if self.recent_share.try_resize(size + size / 2) || size < LEAST_SPILLED_BYTES {
            return Ok(());
        }
        self.spill()?;
        while let Some(first) = self.runs.len().checked_sub(RUNS_A_MERGE)
            && self.runs[first].level == self.runs[first + RUNS_A_MERGE - 1].level
        {
            self.merge_from(first)?;
        }
        self.recent_share.resize(0);
        self.runs_share.resize(self.runs.iter().map(|own| own.run.size() + own.filter.size()).sum());
        Ok(())
    }

    fn spill(&mut self) -> Result<(), Fault> {
        let Recent { keys, values, .. } = &self.recent;
        let numbers = 0..keys.len() as u32;
        let mut order: Vec<u64> =
            numbers.map(|number| key::hash(keys.get(number)) >> 32 << 32 | u64::from(number)).collect();
        order.sort_unstable();
        for ties in order.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            ties.sort_unstable_by_key(|&entry| keys.get(entry as u32));
        }
        let bytes = keys.key_bytes() + values.len() + (HASH_BYTES + 2) * keys.len();
        let (mut writer, mut filter) = self.start_run(keys.len(), bytes)?;
        let mut hashed = Vec::new();
        for batch in order.chunks(ENTRIES_A_BATCH) {
            // Each step is taken for the whole batch before the next, so that its loads overlap.
            let entries: Vec<_> =
                batch.iter().map(|&entry| (keys.get(entry as u32), self.recent.value(entry as u32))).collect();
            let hashes: Vec<u64> = entries.iter().map(|(key, _)| key::hash(key)).collect();
            for ((key, value), hash) in entries.into_iter().zip(hashes) {
                hashed_key(hash, key, &mut hashed);
                filter.insert(hash);
                writer.push(&hashed, value)?;
            }
        }
        self.runs.push(FilteredRun { run: writer.finish()?, filter, count: keys.len(), level: 0 });
        self.recent = Recent::default();
        Ok(())
    }

    /// Merges the runs from a place on into one.
    fn merge_from(&mut self, first: usize) -> Result<(), Fault> {
        let runs = &self.runs[first..];
        let bytes: u64 = runs.iter().map(|own| own.run.entry_bytes()).sum();
        let (mut writer, mut filter) = self.start_run(runs.iter().map(|own| own.count).sum(), bytes as usize)?;
        let mut count = 0;
        merge(runs, |hashed, value| {
            count += 1;
            filter.insert(key::hash(&hashed[HASH_BYTES..]));
            writer.push(hashed, value)
        })?;
        let merged = FilteredRun { run: writer.finish()?, filter, count, level: runs[0].level + 1 };
        self.runs.truncate(first);
        self.runs.push(merged);
        Ok(())
    }

    /// The filter and the directory get coarser once they would take too much of the memory.
    fn start_run(&self, count: usize, bytes: usize) -> Result<(RunWriter, BloomFilter), Fault> {
        let total = self.recent.keys.len() + self.runs.iter().map(|own| own.count).sum::<usize>();
        let share = (self.memory.limit() as f64 * count as f64 / total as f64) as usize;
        let filter = BloomFilter::new((count * BITS_A_KEY / 8).min(share / 4));
        let most_buckets = (share / 16 / size_of::<u64>()).max(16);
        let bucket_bytes = DISK_BUCKET_BYTES.max(bytes / most_buckets);
        Ok((RunWriter::new(bytes, bucket_bytes, Some(Arc::new(self.memory.spill_file()?))), filter))
    }
}

impl Recent {
    fn size(&self) -> usize {
        self.keys.size() + self.spans.capacity() * size_of::<Range<usize>>() + self.values.capacity()
    }

    #[inline]
    fn value(&self, number: u32) -> &[u8] {
        self.spans.get(number as usize).map_or(&[], |span| &self.values[span.clone()])
    }

    /// A value that fits takes the place of the old one. The room of one that does not is lost until the next spill.
    fn replace(&mut self, number: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.values.len();
        write(&mut self.values);
        let new = start..self.values.len();
        let span = &mut self.spans[number as usize];
        if new.len() <= span.len() {
            span.end = span.start + new.len();
            self.values.copy_within(new, span.start);
            self.values.truncate(start);
        } else {
            *span = new;
        }
    }
}

/// Reads a run from start to end.
struct RunCursor<'a> {
    run: &'a HashedRun,
    entries: Vec<u8>,
    /// The offset of `entries` in the run.
    offset: u64,
    /// Where the present entry's key and value are. `None` at the end.
    present: Option<(Range<usize>, Range<usize>)>,
}

impl RunCursor<'_> {
    fn advance(&mut self) -> Result<(), Fault> {
        let mut start = self.present.take().map_or(0, |(_, value)| value.end);
        if start == self.entries.len() {
            self.offset += start as u64;
            self.run.read_on(self.offset, READ_BYTES, &mut self.entries)?;
            start = 0;
        }
        if start < self.entries.len() {
            let mut rest = &self.entries[start..];
            let mut next_range = || {
                let len = varint::read_bytes(&mut rest).len();
                let end = self.entries.len() - rest.len();
                end - len..end
            };
            self.present = Some((next_range(), next_range()));
        }
        Ok(())
    }

    #[inline]
    fn entry(&self) -> Option<(&[u8], &[u8])> {
        let (key, value) = self.present.clone()?;
        Some((&self.entries[key], &self.entries[value]))
    }
}

/// Gives `visit` each hashed key of some runs once, in order, with its newest value.
fn merge(runs: &[FilteredRun], mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
    let mut cursors = Vec::new();
    for own in runs.iter().rev() {
        cursors.push_mut(RunCursor { run: &own.run, entries: Vec::new(), offset: 0, present: None }).advance()?;
    }
    let mut last_key = Vec::new();
    loop {
        let entries = cursors.iter().enumerate().filter_map(|(at, cursor)| Some((at, cursor.entry()?)));
        let least = entries.min_by(|(_, (a, _)), (_, (b, _))| key_order(a, b));
        let Some((at, (key, value))) = least else { return Ok(()) };
        if key != last_key {
            visit(key, value)?;
            key.clone_into(&mut last_key);
        }
        cursors[at].advance()?;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    fn random_keys(random: &mut fastrand::Rng) -> Vec<Vec<u8>> {
        (0..random.usize(..60)).map(|_| random.u32(..3000).to_string().as_bytes()[1..].to_vec()).collect()
    }

    #[test]
    fn it_is_a_map_with_any_memory() {
        let mut random = fastrand::Rng::with_seed(1);
        for memory in [0, 8 << 10, 64 << 10, 1 << 30] {
            let mut table = SpillTable::new(&MemoryBudget::new(memory, &std::env::temp_dir()));
            let mut model = HashMap::new();
            for _ in 0..150 {
                let keys = random_keys(&mut random);
                let list: KeyList = keys.iter().map(Vec::as_slice).collect();
                let mut found = vec![None; keys.len()];
                table.get_all(&list, |at, value| found[at] = Some(value.to_vec())).unwrap();
                assert!(found.iter().map(Option::as_ref).eq(keys.iter().map(|key| model.get(key))));
                let values: Vec<_> = keys.iter().map(|_| vec![random.u8(..); (1 << random.u32(..13)) / 2]).collect();
                table.put_all(&list, |at, out| out.extend(&values[at])).unwrap();
                model.extend(keys.into_iter().zip(values));
            }
            assert_eq!(table.runs.is_empty(), memory == 1 << 30);
            table
                .for_each(|key, value| {
                    assert_eq!(model.remove(key).as_deref(), Some(value));
                    Ok(())
                })
                .unwrap();
            assert!(model.is_empty());
        }
    }

    #[test]
    fn it_is_a_set_with_any_memory() {
        let mut random = fastrand::Rng::with_seed(2);
        for memory in [0, 16 << 10, 1 << 30] {
            let mut table = SpillTable::new(&MemoryBudget::new(memory, &std::env::temp_dir()));
            let mut model = HashSet::new();
            for _ in 0..150 {
                let keys = random_keys(&mut random);
                let new = table.insert_all(&keys.iter().map(Vec::as_slice).collect()).unwrap();
                assert!(
                    new.into_iter().eq((0..keys.len() as u32).filter(|&at| model.insert(keys[at as usize].clone())))
                );
            }
        }
    }
}
