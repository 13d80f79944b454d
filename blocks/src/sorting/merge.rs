//! Merges sorted runs, with nearly all the work left to the threads that take the pieces.
//!
//! A piece is every row, of every run, up to some bound. Its own thread sorts it, within the processor's cache. The bound
//! is found from *fences*, which are every so-many-th row of each run. Rows with equal keys keep the order of their runs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use weir_runtime::held::{HeldPiece, HeldRecords};
use weir_runtime::{Fault, Reservation};

use super::key_order::key_order;
use super::runs::{Run, Slice};
use super::{row, split_key};

const MOST_ROWS_BETWEEN_FENCES: usize = 128;
/// Each run is searched for the bound, so a piece should take at least this many rows from each…
const ROWS_FROM_EACH_RUN: usize = 16;
/// …unless that would make it larger than this.
const MOST_PIECE_BYTES: usize = 4 << 20;

/// A row's place in the merged order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fence {
    key: Vec<u8>,
    run: usize,
    row: usize,
    /// The size of the rows since the run's fence before it.
    bytes: usize,
}

pub(super) struct Merge {
    runs: Vec<Run>,
    /// The next fence of each run that has rows left.
    fences: BinaryHeap<Reverse<Fence>>,
    /// For each run: the rows before its last fence that was passed, and the place of its next.
    between_fences: Vec<(usize, usize)>,
    count: usize,
    row_bytes: usize,
    /// For the runs that are in memory.
    _reservation: Option<Reservation>,
}

impl Merge {
    pub fn new(runs: Vec<Run>, reservation: Option<Reservation>) -> Merge {
        let count = runs.iter().map(|run| run.rows).sum();
        let row_bytes = runs.iter().map(|run| run.bytes).sum::<usize>().div_ceil(usize::max(count, 1)).max(1);
        Merge {
            runs,
            fences: BinaryHeap::new(),
            between_fences: Vec::new(),
            count,
            row_bytes,
            _reservation: reservation,
        }
    }

    /// About `bytes` of the next rows.
    pub fn next_piece(&mut self, bytes: usize) -> Result<Option<MergePiece>, Fault> {
        let fewest_rows = (ROWS_FROM_EACH_RUN * self.runs.len()).min(MOST_PIECE_BYTES / self.row_bytes);
        let wanted_rows = (bytes / self.row_bytes).max(fewest_rows).max(1);
        let step = (wanted_rows / 16).clamp(1, MOST_ROWS_BETWEEN_FENCES);
        if self.between_fences.is_empty() {
            self.between_fences = vec![(0, 0); self.runs.len()];
            for run in 0..self.runs.len() {
                // If all first fences were as far in, the first piece would be that far into every run.
                self.set_fence(run, run % step)?;
            }
        }

        let mut bound = None;
        // Rows far larger than the average may sort together, so the bytes are counted too.
        let most_bytes = 2 * wanted_rows * self.row_bytes;
        let mut passed_rows = 0;
        let mut passed_bytes = 0;
        while passed_rows < wanted_rows
            && passed_bytes < most_bytes
            && let Some(Reverse(fence)) = self.fences.pop()
        {
            let passed = &mut self.between_fences[fence.run].0;
            passed_rows += fence.row + 1 - *passed;
            passed_bytes += fence.bytes;
            *passed = fence.row + 1;
            self.set_fence(fence.run, fence.row + step)?;
            bound = Some(fence);
        }
        let Some(bound) = bound else { return Ok(None) };

        let mut slices = Vec::new();
        for (at, (run, &(passed, fence))) in self.runs.iter_mut().zip(&self.between_fences).enumerate() {
            let is_within = |row: usize| (run.key(row), at, row) <= (&bound.key[..], bound.run, bound.row);
            let end = first_failing(passed.max(run.taken), fence, is_within);
            run.take_up_to(end, &mut slices);
        }
        Ok(Some(MergePiece(slices)))
    }

    /// Puts a run's next fence at a row, or at the end of the page if that comes first. It has none after its last row.
    fn set_fence(&mut self, at: usize, row: usize) -> Result<(), Fault> {
        let run = &mut self.runs[at];
        let (passed, fence) = &mut self.between_fences[at];
        if *passed == run.rows {
            *fence = run.rows;
            return Ok(());
        }
        run.load_up_to(*passed)?;
        let (end, bytes) = run.within_page(*passed..row + 1);
        *fence = end - 1;
        self.fences.push(Reverse(Fence { key: run.key(*fence).to_vec(), run: at, row: *fence, bytes }));
        Ok(())
    }
}

/// The first number from `start` for which `holds` fails, or else `end`. It is likely to be near the start.
fn first_failing(mut start: usize, mut end: usize, holds: impl Fn(usize) -> bool) -> usize {
    let mut stride = ROWS_FROM_EACH_RUN;
    while start < end {
        let tried = start + stride.min((end - start) / 2);
        if holds(tried) {
            start = tried + 1;
            stride = stride.saturating_mul(2);
        } else {
            end = tried;
        }
    }
    start
}

impl HeldRecords for Merge {
    fn count(&self) -> u64 {
        self.count as u64
    }

    fn next(&mut self, bytes: usize) -> Result<Option<Box<dyn HeldPiece>>, Fault> {
        Ok(self.next_piece(bytes)?.map(|piece| Box::new(piece) as _))
    }
}

/// Rows of several runs, in the order of the runs.
pub(super) struct MergePiece(Vec<Slice>);

impl MergePiece {
    /// Its rows in order, with their keys.
    pub fn rows(&self) -> Vec<&[u8]> {
        let mut rows = Vec::with_capacity(self.0.iter().map(|(_, places)| places.len()).sum());
        for (page, places) in &self.0 {
            rows.extend(places.clone().map(|at| row(page, at)));
        }
        sorted(rows)
    }
}

/// Rows by their keys. Equal ones keep their order.
pub(crate) fn sorted(rows: Vec<&[u8]>) -> Vec<&[u8]> {
    let keys: Vec<&[u8]> = rows.iter().map(|row| split_key(row).0).collect();
    key_order(&keys).into_iter().map(|at| rows[at as usize]).collect()
}

impl HeldPiece for MergePiece {
    fn size(&self) -> usize {
        self.0.iter().map(|(page, places)| page.bytes(places.clone()).len()).sum()
    }

    fn records(&self) -> Vec<&[u8]> {
        self.rows().into_iter().map(|row| split_key(row).1).collect()
    }
}
