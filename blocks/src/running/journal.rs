//! The groups as they were at an earlier record.
//!
//! The lanes run ahead of the committer, which may save at any record that it has not settled. So a flow that can do
//! that keeps a second copy of the groups, and a journal of just the records between the two copies.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use weir_expr::Column;
use weir_runtime::{Fault, locked};

use super::groups::Groups;

/// The block's inputs for some records.
struct Entry {
    /// The records' numbers, which never fall.
    records: Vec<u64>,
    inputs: Vec<Arc<Column>>,
    /// How many of them have been taken.
    taken: usize,
}

pub(super) struct Journal {
    /// It has a lock of its own, so that the lanes do not wait for a save.
    entries: Mutex<VecDeque<Entry>>,
    settled: Mutex<Groups>,
}

impl Journal {
    pub fn new(settled: Groups) -> Journal {
        Journal { entries: Mutex::default(), settled: Mutex::new(settled) }
    }

    pub fn push(&self, records: Vec<u64>, inputs: Vec<Arc<Column>>) {
        locked(&self.entries).push_back(Entry { records, inputs, taken: 0 });
    }

    /// The groups as they were after the last record that has been settled.
    pub fn settled(&self) -> MutexGuard<'_, Groups> {
        locked(&self.settled)
    }

    /// Gives the settled groups the records up to number `last`.
    pub fn settle(&self, last: u64) -> Result<(), Fault> {
        let mut groups = self.settled();
        while let Some((inputs, len)) = self.take(last) {
            groups.add(&inputs, len)?;
        }
        Ok(())
    }

    /// The inputs of the next few records up to number `last`, and how many those are.
    fn take(&self, last: u64) -> Option<(Vec<Arc<Column>>, usize)> {
        let mut entries = locked(&self.entries);
        let entry = entries.front_mut()?;
        let places = entry.taken..entry.records.partition_point(|&record| record <= last);
        if places.is_empty() {
            return None;
        }
        entry.taken = places.end;
        let inputs = entry.inputs.iter().map(|input| slice(input, places.clone())).collect();
        if entry.taken == entry.records.len() {
            entries.pop_front();
        }
        Some((inputs, places.len()))
    }
}

fn slice(column: &Arc<Column>, places: Range<usize>) -> Arc<Column> {
    if places.len() == column.len() {
        return column.clone();
    }
    Arc::new(column.take(&places.map(|at| at as u32).collect::<Vec<_>>()))
}
