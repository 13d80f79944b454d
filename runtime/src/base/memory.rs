//! A run's memory limit, and the files that take what does not fit in it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::Fault;

/// What a run may keep in memory: held records, lookups, groups and keys. Its flows share it.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Budget>);

struct Budget {
    limit: usize,
    reserved: AtomicUsize,
    spill_folder: PathBuf,
}

impl Default for MemoryBudget {
    fn default() -> MemoryBudget {
        MemoryBudget::new(MemoryBudget::DEFAULT_BYTES, &std::env::temp_dir())
    }
}

impl MemoryBudget {
    pub const DEFAULT_BYTES: usize = 1 << 30;

    pub fn new(bytes: usize, spill_folder: &Path) -> MemoryBudget {
        // The rest is for the chunks in flight, and for what the allocator has yet to give back.
        let limit = bytes / 4 * 3;
        MemoryBudget(Arc::new(Budget { limit, reserved: AtomicUsize::new(0), spill_folder: spill_folder.to_owned() }))
    }

    /// The most that all reservations may come to.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// A reservation of nothing yet.
    pub fn reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    /// A new file that has no name, so that no other process can open it and it goes when this one does, even if killed.
    pub fn spill_file(&self) -> Result<SpillFile, Fault> {
        let file = tempfile::tempfile_in(&self.0.spill_folder).map_err(|error| self.spill_fault(&error))?;
        Ok(SpillFile { file, len: AtomicU64::new(0), budget: self.clone() })
    }

    fn spill_fault(&self, error: &std::io::Error) -> Fault {
        let folder = self.0.spill_folder.display();
        Fault::new(format!("cannot spill to {folder}: {error}; make room there, or give the run more with --memory"))
    }
}

/// A share of a budget, which goes back when it is dropped.
pub struct Reservation {
    budget: MemoryBudget,
    bytes: usize,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes it this large, if there is room. If not it stays as it was, and its owner must spill.
    ///
    /// A small share is always given, so that one which comes late to a full budget still spills in useful amounts.
    #[must_use]
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        let budget = &self.budget.0;
        let is_always_given = bytes <= self.bytes.max(budget.limit / 16);
        let resized = budget.reserved.try_update(Ordering::Relaxed, Ordering::Relaxed, |reserved| {
            let wanted = reserved - self.bytes + bytes;
            (is_always_given || wanted <= budget.limit).then_some(wanted)
        });
        if resized.is_ok() {
            self.bytes = bytes;
        }
        resized.is_ok()
    }

    /// Makes it this large whatever the limit, for memory that cannot be spilled.
    pub fn resize(&mut self, bytes: usize) {
        self.budget.0.reserved.fetch_add(bytes, Ordering::Relaxed);
        self.budget.0.reserved.fetch_sub(self.bytes, Ordering::Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Bytes on disk for the length of a run. Threads may share it.
pub struct SpillFile {
    file: File,
    len: AtomicU64,
    budget: MemoryBudget,
}

impl SpillFile {
    /// Returns the offset at which the bytes start.
    pub fn append(&self, bytes: &[u8]) -> Result<u64, Fault> {
        let offset = self.len.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset).map_err(|error| self.budget.spill_fault(&error))?;
        Ok(offset)
    }

    /// Fills `bytes` from an offset.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.file.read_exact_at(bytes, offset).map_err(|error| Fault::new(format!("cannot read a spill file: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_share_the_limit_and_each_gets_a_little() {
        let budget = MemoryBudget::new(6400, Path::new(""));
        let [mut first, mut second] = [budget.reservation(), budget.reservation()];
        assert!(first.try_resize(4800) && !first.try_resize(4801));
        assert!(second.try_resize(300) && !second.try_resize(301));
        drop(first);
        assert!(second.try_resize(4800));
    }

    #[test]
    fn a_spill_file_has_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let file = MemoryBudget::new(0, folder.path()).spill_file().unwrap();
        assert_eq!([file.append(b"one"), file.append(b"two")], [Ok(0), Ok(3)]);
        let mut bytes = [0; 4];
        file.read_at(2, &mut bytes).unwrap();
        assert_eq!((&bytes, folder.path().read_dir().unwrap().count()), (b"etwo", 0));
    }
}
