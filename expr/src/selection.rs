//! The records of a chunk that an operation applies to.

use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::NO_ROW;

/// Row numbers in rising order. A column computed over a selection has one value for each of its rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection(Arc<Vec<u32>>);

impl Selection {
    pub fn range(rows: Range<u32>) -> Selection {
        rows.collect()
    }

    /// Whether both are known, without looking at their rows, to be the same.
    pub fn is(&self, other: &Selection) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The rows for which `keep(place, row)` holds.
    #[inline]
    pub fn filter(&self, mut keep: impl FnMut(usize, u32) -> bool) -> Selection {
        // Written without a branch: conditions on data are hard to predict.
        let mut kept = vec![0; self.len()];
        let mut count = 0;
        for (at, &row) in self.iter().enumerate() {
            kept[count] = row;
            count += usize::from(keep(at, row));
        }
        kept.truncate(count);
        if count == self.len() { self.clone() } else { Selection(Arc::new(kept)) }
    }

    /// The rows that lie in `rows`.
    pub fn within(&self, rows: Range<u32>) -> Selection {
        let from = self.partition_point(|&row| row < rows.start);
        let to = self.partition_point(|&row| row < rows.end);
        if to - from == self.len() { self.clone() } else { self[from..to].iter().copied().collect() }
    }

    /// The rows of two selections that share none.
    pub fn union(&self, other: &Selection) -> Selection {
        if self.is_empty() || other.is_empty() {
            return if self.is_empty() { other.clone() } else { self.clone() };
        }
        let mut a = 0;
        let mut b = 0;
        let next = |_| {
            let left = self.get(a).copied().unwrap_or(NO_ROW);
            let right = other.get(b).copied().unwrap_or(NO_ROW);
            a += usize::from(left < right);
            b += usize::from(left >= right);
            left.min(right)
        };
        (0..self.len() + other.len()).map(next).collect()
    }

    /// The place of each of these rows in `wider`, or [`NO_ROW`].
    pub fn places_in(&self, wider: &Selection) -> Vec<u32> {
        let (Some(&first), Some(&last)) = (wider.first(), wider.last()) else { return vec![NO_ROW; self.len()] };
        let span = (last - first) as usize + 1;
        if span == wider.len() {
            return self.iter().map(|&row| if (first..=last).contains(&row) { row - first } else { NO_ROW }).collect();
        }
        if self.len() * 16 < span {
            return self.iter().map(|row| wider.binary_search(row).map_or(NO_ROW, |at| at as u32)).collect();
        }
        let mut places = vec![NO_ROW; span];
        wider.iter().enumerate().for_each(|(at, &row)| places[(row - first) as usize] = at as u32);
        self.iter().map(|&row| places.get(row.wrapping_sub(first) as usize).copied().unwrap_or(NO_ROW)).collect()
    }
}

impl Deref for Selection {
    type Target = [u32];
    #[inline]
    fn deref(&self) -> &[u32] {
        &self.0
    }
}

impl FromIterator<u32> for Selection {
    fn from_iter<I: IntoIterator<Item = u32>>(rows: I) -> Selection {
        Selection(Arc::new(rows.into_iter().collect()))
    }
}
