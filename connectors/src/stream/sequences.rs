//! A set of a stream's sequence numbers, which mostly come in runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The last number of each run, by its first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SequenceSet(BTreeMap<u64, u64>);

impl SequenceSet {
    pub fn contains(&self, number: u64) -> bool {
        self.0.range(..=number).next_back().is_some_and(|(_, last)| number <= *last)
    }

    pub fn highest(&self) -> Option<u64> {
        self.0.last_key_value().map(|(_, last)| *last)
    }

    /// The last of the numbers that follow `number` with no break, or itself if the next is missing.
    pub fn end_of_run_after(&self, mut number: u64) -> u64 {
        while let Some((_, &last)) = self.0.range(..=number + 1).next_back().filter(|(_, last)| **last > number) {
            number = last;
        }
        number
    }

    /// Returns whether the number is new.
    pub fn insert(&mut self, number: u64) -> bool {
        match self.0.range_mut(..=number).next_back() {
            Some((_, last)) if number <= *last => return false,
            Some((_, last)) if number == *last + 1 => *last = number,
            _ => _ = self.0.insert(number, number),
        }
        true
    }

    /// Adds every number up to `last`, which joins the runs below it into one.
    pub fn fill_to(&mut self, last: u64) {
        let later = self.0.split_off(&last.saturating_add(1));
        let highest = std::mem::replace(&mut self.0, later).into_values().max().unwrap_or(0);
        self.0.insert(0, highest.max(last));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_a_plain_set_would() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut ours = SequenceSet::default();
            let mut plain = BTreeSet::new();
            for number in std::iter::repeat_with(|| random.u64(1..60)).take(40) {
                if number % 13 == 0 {
                    ours.fill_to(number / 2);
                    plain.extend(0..=number / 2);
                }
                assert_eq!(ours.insert(number), plain.insert(number));
            }
            assert_eq!(Some(ours.end_of_run_after(9) + 1), (10..).find(|number| !plain.contains(number)));
            assert!((1..70).all(|number| ours.contains(number) == plain.contains(&number)));
        }
    }
}
