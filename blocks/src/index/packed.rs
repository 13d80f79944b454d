//! An index whose rows are packed as bytes in hashed runs, in memory or on disk.
//!
//! An entry's key is a hash, the row's key, its time for `as_of` with the latest first, and its rank by `order_by`. So the
//! matches of a record are neighbours, and start at the first entry that is not before the record's own key and time.

use std::ops::Range;
use std::sync::Arc;

use weir_expr::key::{self, KeyList, Keys};
use weir_expr::{Column, NO_ROW, RowCodec, Texts, sort_key, varint};
use weir_runtime::Fault;
use weir_runtime::source::Matches;

use super::FirstMatches;
use super::partitions::{Entries, Runs, partition_of};
use super::rows::{Layout, Rows};
use crate::spill::run::{HASH_BYTES, HashedRun, hashed_key};

/// About as much of a chunk's matches is in memory at once, for a `fetch`.
const WINDOW_BYTES: usize = 1 << 20;

pub(super) struct Packer {
    layout: Arc<Layout>,
    codec: RowCodec,
}

impl Packer {
    pub fn new(layout: Arc<Layout>) -> Packer {
        Packer { codec: RowCodec::new(layout.kept_types().collect()), layout }
    }

    /// An entry's value is the length of its rank, and then the row.
    pub fn pack(&self, rows: &Rows) -> Entries {
        let writer = self.codec.writer(&rows.columns);
        let mut entries = Entries::default();
        let mut key = Vec::new();
        let mut value = Vec::new();
        for at in 0..rows.keys.len() {
            let hash = write_key(&rows.keys, rows.times.as_ref(), at, &mut key);
            let rank = if rows.ranks.is_empty() { &[] } else { rows.ranks.get(at) };
            key.extend_from_slice(rank);
            value.clear();
            varint::write(rank.len() as u64, &mut value);
            writer.write(at, &mut value);
            entries.push(hash, &key, &value);
        }
        entries
    }

    fn unpack(&self, rows: &KeyList) -> Result<Arc<[Arc<Column>]>, Fault> {
        let mut rows: Vec<&[u8]> = (0..rows.len()).map(|at| rows.get(at)).collect();
        if rows.iter().map(|row| row.len()).sum::<usize>() > Texts::MAX_BYTES {
            return Err(Fault::new("the matches of one chunk are larger than 3 GiB; use a smaller --chunk-bytes"));
        }
        Ok(self.layout.all_columns(self.codec.read(&mut rows)))
    }
}

/// Replaces `out` with an entry's key, up to its rank. Returns the hash.
#[inline]
fn write_key(keys: &KeyList, times: Option<&Column>, at: usize, out: &mut Vec<u8>) -> u64 {
    let hash = key::hash(keys.get(at));
    hashed_key(hash, keys.get(at), out);
    if let Some(times) = times {
        // A null comes after every entry of its key, and so matches none.
        sort_key::write(times, at, true, out);
    }
    hash
}

pub(crate) struct PackedIndex {
    packer: Packer,
    runs: Runs,
}

impl PackedIndex {
    pub(super) fn new(packer: Packer, runs: Runs) -> PackedIndex {
        PackedIndex { packer, runs }
    }
}

/// The search for a chunk's matches. Records that want the same share one *probe*.
pub(crate) struct PackedMatches {
    index: Arc<PackedIndex>,
    /// For each probe, the key that its matches are not before.
    wanted: Keys,
    probes: Vec<Probe>,
    /// For each record, the number of its probe.
    numbers: Vec<u32>,
}

struct Probe {
    run: usize,
    /// The part of the run that is still to be read.
    stretch: Range<u64>,
    /// How much of the wanted key a match starts with.
    key_len: usize,
}

impl PackedMatches {
    pub(super) fn new(
        index: Arc<PackedIndex>,
        keys: &[Arc<Column>],
        time: Option<&Column>,
        len: usize,
    ) -> PackedMatches {
        let keys = KeyList::of_rows(keys, len);
        let mut each = KeyList::default();
        let mut hashes = Vec::with_capacity(len);
        let mut key = Vec::new();
        for at in 0..len {
            hashes.push(write_key(&keys, time, at, &mut key));
            each.push(&key);
        }
        let mut wanted = Keys::with_capacity(len);
        let (numbers, firsts) = wanted.insert_list(&each);

        // Each step is taken for all probes before the next, so that their loads overlap.
        let runs = &index.runs.all;
        let probe = |at: usize| {
            let run = partition_of(hashes[at], runs.len());
            Probe { run, stretch: runs[run].seek(each.get(at)), key_len: HASH_BYTES + keys.get(at).len() }
        };
        let probes: Vec<Probe> = firsts.into_iter().map(|at| probe(at as usize)).collect();
        HashedRun::warm(probes.iter().map(|probe| (&runs[probe.run], &probe.stretch)));
        PackedMatches { index, wanted, probes, numbers }
    }

    /// Gives `takes` each match of a probe, as its key up to the rank and its row, until it refuses one.
    #[inline]
    fn scan(
        &mut self,
        number: usize,
        buffer: &mut Vec<u8>,
        mut takes: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<(), Fault> {
        let Probe { run, stretch, key_len } = &mut self.probes[number];
        let wanted = self.wanted.get(number as u32);
        let mut has_ended = false;
        self.index.runs.all[*run].scan(stretch, wanted, buffer, |key, mut value| {
            has_ended = !key.starts_with(&wanted[..*key_len]);
            let rank_len = varint::read(&mut value) as usize;
            !has_ended && takes(&key[..key.len() - rank_len], value)
        })?;
        if has_ended {
            *stretch = 0..0;
        }
        Ok(())
    }

    pub(super) fn into_firsts(mut self, counts_all: bool) -> Result<FirstMatches, Fault> {
        let mut rows = KeyList::default();
        let mut found = Vec::with_capacity(self.probes.len());
        let mut buffer = Vec::new();
        let mut first_key = Vec::new();
        for number in 0..self.probes.len() {
            let mut count = 0;
            self.scan(number, &mut buffer, |key, row| {
                if count == 0 {
                    rows.push(row);
                    key.clone_into(&mut first_key);
                } else if key != first_key {
                    // It is of an earlier time.
                    return false;
                }
                count += 1;
                counts_all
            })?;
            found.push((if count == 0 { NO_ROW } else { rows.len() as u32 - 1 }, count));
        }
        let (places, counts) = self.numbers.iter().map(|&number| found[number as usize]).unzip();
        Ok(FirstMatches { columns: self.index.packer.unpack(&rows)?, places, counts })
    }

    /// How many matches of each record a [window](PackedMatches::next_window) holds.
    pub fn window_len(&self) -> usize {
        WINDOW_BYTES / (self.index.runs.entry_bytes * self.probes.len().max(1)) + 2
    }

    /// The next matches of the records at these places. Other records may get none.
    pub fn next_window(&mut self, records: &[u32]) -> Result<Matches, Fault> {
        let most = self.window_len();
        let mut rows = KeyList::default();
        let mut found = vec![None; self.probes.len()];
        let mut buffer = Vec::new();
        for &record in records {
            let number = self.numbers[record as usize] as usize;
            if found[number].is_some() {
                continue;
            }
            let start = rows.len();
            self.scan(number, &mut buffer, |_, row| {
                let has_room = rows.len() - start < most;
                if has_room {
                    rows.push(row);
                }
                has_room
            })?;
            found[number] = Some(start as u32..rows.len() as u32);
        }
        Ok(Matches {
            columns: self.index.packer.unpack(&rows)?,
            rows: Arc::new((0..rows.len() as u32).collect()),
            ranges: self.numbers.iter().map(|&number| found[number as usize].clone().unwrap_or_default()).collect(),
        })
    }
}
