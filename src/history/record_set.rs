//! Record numbers at a bit each, because every record of a large source may be an error row.

use std::collections::BTreeMap;

/// Words of 64 numbers, by their first number over 64. None is empty.
#[derive(Default)]
pub(super) struct RecordSet(BTreeMap<u64, u64>);

impl RecordSet {
    /// Returns whether it is new.
    pub fn insert(&mut self, record: u64) -> bool {
        let word = self.0.entry(record / 64).or_default();
        let bit = 1 << (record % 64);
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }

    pub fn contains(&self, record: u64) -> bool {
        self.0.get(&(record / 64)).is_some_and(|word| word & (1 << (record % 64)) != 0)
    }

    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0
            .iter()
            .flat_map(|(at, word)| (0..64).filter(move |bit| word & (1 << bit) != 0).map(move |bit| at * 64 + bit))
    }

    pub fn first(&self) -> Option<u64> {
        self.iter().next()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
