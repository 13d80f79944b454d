//! Counts the rows that a table takes without complaint and does not store, by a trigger, rule or conflict clause.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Those of one block.
#[derive(Debug, Default)]
pub(crate) struct Discards {
    since_savepoint: AtomicU64,
    kept: AtomicU64,
}

impl Discards {
    pub fn add(&self, rows: u64) {
        self.since_savepoint.fetch_add(rows, Relaxed);
    }

    /// Rows that are undone may be written again, and must not count twice.
    pub fn end_savepoint(&self, keep: bool) {
        let rows = self.since_savepoint.swap(0, Relaxed);
        if keep {
            self.kept.fetch_add(rows, Relaxed);
        }
    }

    pub fn take(&self) -> u64 {
        self.kept.swap(0, Relaxed)
    }
}
