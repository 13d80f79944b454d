//! A hashed run: entries in the order of their keys, each of which starts with a hash.
//!
//! The hashes spread the entries evenly over *buckets*, so a small directory tells where to read for any key. Where many
//! keys share a hash, *fences* cut their bucket into pages, and a binary search of the fences finds the page.

use std::cmp::Ordering;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use weir_expr::varint;
use weir_runtime::{Fault, SpillFile};

/// The bytes at the start of each key that hold its hash.
pub(crate) const HASH_BYTES: usize = 4;
/// A read of this much costs hardly more than a read of one byte.
pub(crate) const DISK_BUCKET_BYTES: usize = 512;
const BUCKETS_A_PAGE: usize = 4;
const WRITE_BYTES: usize = 256 << 10;

/// Replaces `out` with a key as a run has it.
#[inline]
pub(crate) fn hashed_key(hash: u64, key: &[u8], out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(&((hash >> 32) as u32).to_be_bytes());
    out.extend_from_slice(key);
}

#[inline]
pub(crate) fn write_entry(key: &[u8], value: &[u8], out: &mut Vec<u8>) {
    varint::write_bytes(key, out);
    varint::write_bytes(value, out);
}

/// The key and the value of the first entry. Moves past it.
#[inline]
pub(crate) fn read_entry<'a>(entries: &mut &'a [u8]) -> (&'a [u8], &'a [u8]) {
    (varint::read_bytes(entries), varint::read_bytes(entries))
}

#[inline]
fn hash_of(key: &[u8]) -> u32 {
    key.first_chunk().map_or(0, |hash| u32::from_be_bytes(*hash))
}

/// The order of two hashed keys, which their hashes nearly always settle.
#[inline]
pub(super) fn key_order(a: &[u8], b: &[u8]) -> Ordering {
    hash_of(a).cmp(&hash_of(b)).then_with(|| a.cmp(b))
}

/// An entry at which a page starts.
struct Fence {
    key: Box<[u8]>,
    offset: u64,
}

pub(crate) struct HashedRun {
    /// The entries, unless they are in a file.
    bytes: Vec<u8>,
    /// The file, and where in it they start.
    file: Option<(Arc<SpillFile>, u64)>,
    buckets: usize,
    /// Where each bucket starts, and then the end of the last.
    starts: Vec<u64>,
    fences: Vec<Fence>,
    page_bytes: u64,
}

impl HashedRun {
    /// The memory that it holds.
    pub fn size(&self) -> usize {
        let fences: usize = self.fences.iter().map(|fence| size_of::<Fence>() + fence.key.len()).sum();
        self.bytes.capacity() + size_of_val(&self.starts[..]) + fences
    }

    /// Moves the entries of a run that is in memory to the end of a file.
    pub fn moved_to(mut self, file: &Arc<SpillFile>) -> Result<HashedRun, Fault> {
        self.file = Some((file.clone(), file.append(&std::mem::take(&mut self.bytes))?));
        Ok(self)
    }

    /// Brings the starts of some stretches into the cache, if their runs are in memory.
    pub fn warm<'a>(stretches: impl Iterator<Item = (&'a HashedRun, &'a Range<u64>)>) {
        const CACHE_LINE: usize = 64;
        let touch = |run: &HashedRun, at: usize| run.bytes.get(at).copied().unwrap_or(0);
        black_box(stretches.fold(0, |all, (run, stretch)| {
            all ^ touch(run, stretch.start as usize) ^ touch(run, stretch.start as usize + CACHE_LINE)
        }));
    }

    /// The bytes that its entries take up.
    pub fn entry_bytes(&self) -> u64 {
        self.starts[self.buckets]
    }

    #[inline]
    fn bucket(&self, key: &[u8]) -> usize {
        ((u64::from(hash_of(key)) * self.buckets as u64) >> 32) as usize
    }

    /// A stretch that has every entry of this key's hash that is not before it, and at most a page of earlier ones.
    #[inline]
    pub fn seek(&self, key: &[u8]) -> Range<u64> {
        let bucket = self.bucket(key);
        let mut stretch = self.starts[bucket]..self.starts[bucket + 1];
        if stretch.end - stretch.start > self.page_bytes
            && let Some(before) = self.fences.partition_point(|fence| *fence.key < *key).checked_sub(1)
        {
            stretch.start = stretch.start.max(self.fences[before].offset);
        }
        stretch
    }

    /// Gives `takes` each key and value in a stretch, from the first key that is not before `from`, until it refuses one.
    /// The stretch then starts at that one.
    #[inline]
    pub fn scan(
        &self,
        stretch: &mut Range<u64>,
        from: &[u8],
        buffer: &mut Vec<u8>,
        mut takes: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<(), Fault> {
        let mut is_early = true;
        while !stretch.is_empty() {
            let end = self.page_end(stretch);
            let mut entries = self.read(stretch.start..end, buffer)?;
            while !entries.is_empty() {
                let offset = end - entries.len() as u64;
                let (key, value) = read_entry(&mut entries);
                is_early = is_early && key_order(key, from).is_lt();
                if !is_early && !takes(key, value) {
                    stretch.start = offset;
                    return Ok(());
                }
            }
            stretch.start = end;
        }
        Ok(())
    }

    #[inline]
    fn page_end(&self, stretch: &Range<u64>) -> u64 {
        if stretch.end - stretch.start <= self.page_bytes {
            return stretch.end;
        }
        let next = self.fences.partition_point(|fence| fence.offset <= stretch.start);
        self.fences.get(next).map_or(stretch.end, |fence| fence.offset.min(stretch.end))
    }

    #[inline]
    fn read<'a>(&'a self, range: Range<u64>, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
        let Some((file, start)) = &self.file else { return Ok(&self.bytes[range.start as usize..range.end as usize]) };
        let len = (range.end - range.start) as usize;
        if buffer.len() < len {
            buffer.resize(len, 0);
        }
        file.read_at(start + range.start, &mut buffer[..len])?;
        Ok(&buffer[..len])
    }

    /// Replaces `entries` with about `bytes` of whole entries from `offset`, which is 0 or the end of the last such read.
    pub fn read_on(&self, offset: u64, bytes: usize, entries: &mut Vec<u8>) -> Result<(), Fault> {
        let bucket = self.starts.partition_point(|&start| start < offset + bytes as u64).min(self.buckets);
        *entries = self.read(offset..self.starts[bucket], &mut Vec::new())?.to_vec();
        Ok(())
    }
}

/// Makes a [`HashedRun`] of entries that come in the order of their keys.
pub(crate) struct RunWriter {
    run: HashedRun,
    /// How many bytes have gone to the file.
    written: u64,
    page_start: u64,
}

impl RunWriter {
    /// For about `bytes` of entries. They go to `file` if there is one, and nothing else may meanwhile.
    pub fn new(bytes: usize, bucket_bytes: usize, file: Option<Arc<SpillFile>>) -> RunWriter {
        let buckets = bytes / bucket_bytes + 1;
        let run = HashedRun {
            bytes: Vec::with_capacity(if file.is_some() { bytes.min(WRITE_BYTES) } else { bytes }),
            file: file.map(|file| (file, 0)),
            buckets,
            starts: Vec::with_capacity(buckets + 1),
            fences: Vec::new(),
            page_bytes: (BUCKETS_A_PAGE * bucket_bytes) as u64,
        };
        RunWriter { run, written: 0, page_start: 0 }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<(), Fault> {
        let run = &mut self.run;
        let offset = self.written + run.bytes.len() as u64;
        let bucket = run.bucket(key);
        if run.starts.len() <= bucket {
            run.starts.resize(bucket + 1, offset);
            self.page_start = offset;
        } else if offset - self.page_start >= run.page_bytes {
            run.fences.push(Fence { key: key.into(), offset });
            self.page_start = offset;
        }
        write_entry(key, value, &mut run.bytes);
        if run.bytes.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Fault> {
        if let Some((file, start)) = &mut self.run.file {
            *start = file.append(&self.run.bytes)? - self.written;
            self.written += self.run.bytes.len() as u64;
            self.run.bytes.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<HashedRun, Fault> {
        self.flush()?;
        let mut run = self.run;
        run.starts.resize(run.buckets + 1, self.written + run.bytes.len() as u64);
        run.bytes.shrink_to_fit();
        Ok(run)
    }
}
