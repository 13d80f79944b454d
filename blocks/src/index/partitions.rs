//! Makes hashed runs of more entries than fit in memory: they are dealt out by hash to partitions on disk, each of which
//! is small enough to sort.

use std::sync::{Arc, Mutex};

use weir_expr::varint;
use weir_runtime::held::{Holder, HolderContext};
use weir_runtime::{Fault, Payload, Reservation, SpillFile, locked};

use crate::parallel::for_each_in_order;
use crate::sorting::{Sorter, sorted};
use crate::spill::run::{DISK_BUCKET_BYTES, HashedRun, RunWriter, read_entry, write_entry};

/// One of this size is sorted within the processor's cache.
const PARTITION_BYTES: usize = 512 << 10;
const MOST_PARTITIONS: usize = 2048;
const LARGEST_PAGE_BYTES: usize = 32 << 10;
/// A partition takes this many times its size while it is sorted.
const SORTING_FACTOR: usize = 5;
const MEMORY_BUCKET_BYTES: usize = 128;

/// Some entries of a hashed run, in the order in which they came.
#[derive(Default)]
pub(super) struct Entries {
    bytes: Vec<u8>,
    /// For each: the low bits of its hash, and its length.
    each: Vec<(u32, u32)>,
}

impl Entries {
    #[inline]
    pub fn push(&mut self, hash: u64, key: &[u8], value: &[u8]) {
        let start = self.bytes.len();
        write_entry(key, value, &mut self.bytes);
        self.each.push((hash as u32, (self.bytes.len() - start) as u32));
    }
}

/// One run for each partition.
pub(super) struct Runs {
    pub all: Vec<HashedRun>,
    /// The average length of an entry.
    pub entry_bytes: usize,
    _reservation: Reservation,
}

/// The hash's high bits are left to place an entry within its run. `count` is a power of two.
#[inline]
pub(super) fn partition_of(hash: u64, count: usize) -> usize {
    hash as usize & (count - 1)
}

pub(super) struct Partitions {
    context: HolderContext,
    file: SpillFile,
    all: Vec<Partition>,
    page_bytes: usize,
    entries: usize,
    reservation: Reservation,
}

#[derive(Default)]
struct Partition {
    /// The offset and the length of each page in the file.
    pages: Vec<(u64, usize)>,
    /// The entries since the last page.
    newest: Vec<u8>,
}

impl Partition {
    fn size(&self) -> usize {
        self.pages.iter().map(|(_, len)| len).sum()
    }

    fn write_page(&mut self, file: &SpillFile) -> Result<(), Fault> {
        if !self.newest.is_empty() {
            self.pages.push((file.append(&self.newest)?, self.newest.len()));
            self.newest.clear();
        }
        Ok(())
    }
}

impl Partitions {
    pub fn new(expected_bytes: Option<usize>, context: &HolderContext) -> Result<Partitions, Fault> {
        let room = context.memory.limit() / 8;
        let wanted = expected_bytes.map_or(MOST_PARTITIONS / 4, |bytes| bytes / PARTITION_BYTES);
        let count = wanted.min(room / (8 << 10)).clamp(4, MOST_PARTITIONS).next_power_of_two();
        let page_bytes = (room / count).clamp(256, LARGEST_PAGE_BYTES);
        let mut reservation = context.memory.reservation();
        reservation.resize(count * page_bytes);
        let all = (0..count).map(|_| Partition { pages: Vec::new(), newest: Vec::with_capacity(page_bytes) }).collect();
        let file = context.memory.spill_file()?;
        Ok(Partitions { context: context.clone(), file, all, page_bytes, entries: 0, reservation })
    }

    pub fn add(&mut self, entries: &Entries) -> Result<(), Fault> {
        let count = self.all.len();
        let mut rest = &entries.bytes[..];
        for &(hash, len) in &entries.each {
            let (entry, after) = rest.split_at(len as usize);
            rest = after;
            let partition = &mut self.all[partition_of(hash.into(), count)];
            if partition.newest.len() + entry.len() > self.page_bytes {
                partition.write_page(&self.file)?;
            }
            partition.newest.extend_from_slice(entry);
        }
        self.entries += entries.each.len();
        Ok(())
    }

    /// Sorts each partition. As many as there is room for stay in memory.
    pub fn into_runs(mut self) -> Result<Runs, Fault> {
        for partition in &mut self.all {
            partition.write_page(&self.file)?;
            partition.newest = Vec::new();
        }
        let HolderContext { memory, threads, stop } = &self.context;
        let total: usize = self.all.iter().map(Partition::size).sum();
        let bucket_bytes = DISK_BUCKET_BYTES.max(total / (memory.limit() / 4 / size_of::<u64>()).max(1024));
        let directories = total / bucket_bytes * size_of::<u64>();

        let room = memory.limit() / 4 / SORTING_FACTOR;
        let threads = (room / (2 * total / self.all.len() + 1)).clamp(1, *threads);
        let largest_sorted = (room / threads).max(16 << 10);
        let largest = self.all.iter().map(Partition::size).max().unwrap_or(0).min(largest_sorted);
        self.reservation.resize(directories + threads * SORTING_FACTOR * largest);

        let kept = Mutex::new(memory.reservation());
        let file = Arc::new(memory.spill_file()?);
        let sort = |partition: &Partition| {
            let size = partition.size();
            if size > largest_sorted {
                return Ok(None);
            }
            let stays = {
                let kept = &mut *locked(&kept);
                kept.try_resize(kept.bytes() + size + size / MEMORY_BUCKET_BYTES * size_of::<u64>())
            };
            let run = self.sort_in_memory(partition, if stays { MEMORY_BUCKET_BYTES } else { bucket_bytes })?;
            if stays { Ok(Some(run)) } else { run.moved_to(&file).map(Some) }
        };
        let mut partitions = self.all.iter();
        let mut runs = Vec::new();
        for_each_in_order(
            threads,
            stop,
            || Ok(partitions.next()),
            sort,
            |run| {
                runs.push(run);
                Ok(())
            },
        )?;

        let mut all = Vec::new();
        for (run, partition) in runs.into_iter().zip(&self.all) {
            all.push(match run {
                Some(run) => run,
                None => {
                    self.sort_on_disk(partition, RunWriter::new(partition.size(), bucket_bytes, Some(file.clone())))?
                }
            });
        }
        locked(&kept).resize(0);
        self.reservation.resize(all.iter().map(HashedRun::size).sum());
        Ok(Runs { all, entry_bytes: total / self.entries.max(1) + 1, _reservation: self.reservation })
    }

    fn read(&self, pages: &[(u64, usize)]) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; pages.iter().map(|(_, len)| len).sum()];
        let mut start = 0;
        for &(offset, len) in pages {
            self.file.read_at(offset, &mut bytes[start..start + len])?;
            start += len;
        }
        Ok(bytes)
    }

    fn sort_in_memory(&self, partition: &Partition, bucket_bytes: usize) -> Result<HashedRun, Fault> {
        let bytes = self.read(&partition.pages)?;
        let mut writer = RunWriter::new(bytes.len(), bucket_bytes, None);
        push_entries(sorted(split_entries(&bytes)), &mut writer)?;
        writer.finish()
    }

    /// For a partition that is too large for memory, as that of a key with a great many rows is.
    fn sort_on_disk(&self, partition: &Partition, mut writer: RunWriter) -> Result<HashedRun, Fault> {
        let mut sorter = Box::new(Sorter::new(self.context.clone()));
        for page in partition.pages.chunks(1) {
            self.context.stop.check()?;
            let mut data = Vec::new();
            let mut ends = Vec::new();
            // A sorter gives each row back without its key.
            for entry in split_entries(&self.read(page)?) {
                varint::write_bytes(read_entry(&mut &*entry).0, &mut data);
                data.extend_from_slice(entry);
                ends.push(data.len());
            }
            sorter.add(Payload::Bytes { data, ends })?;
        }
        let mut entries = sorter.finish()?;
        while let Some(piece) = entries.next(8 * self.page_bytes)? {
            self.context.stop.check()?;
            push_entries(piece.records(), &mut writer)?;
        }
        writer.finish()
    }
}

fn split_entries(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let start = bytes;
        read_entry(&mut bytes);
        entries.push(&start[..start.len() - bytes.len()]);
    }
    entries
}

fn push_entries(entries: Vec<&[u8]>, writer: &mut RunWriter) -> Result<(), Fault> {
    for mut entry in entries {
        let (key, value) = read_entry(&mut entry);
        writer.push(key, value)?;
    }
    Ok(())
}
