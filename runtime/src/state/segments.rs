//! State that is written by its changes: a series of segments, to which each checkpoint adds.
//!
//! Segments are stored before the Write phase. They count only once a checkpoint names them, so a crash leaves none
//! half in use, and no intent has to hold them.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use weir_expr::Moment;

use crate::base::Fault;
use crate::store::frame::Stored;
use crate::store::{Change, Kind, StateStore};

/// The first `len` segments that are stored under `id`.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Series {
    id: u64,
    len: u64,
}

impl Series {
    /// One that no saved checkpoint names, so that writing it harms none.
    fn new() -> Series {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = (Moment::now().to_nanos() as u64).wrapping_add(MADE.fetch_add(1, Ordering::Relaxed));
        Series { id, len: 0 }
    }

    fn prefix(self) -> String {
        format!("{:016x}.", self.id)
    }

    fn name(self, at: u64) -> String {
        format!("{}{at:012}", self.prefix())
    }

    /// Whether a segment is stored under its id.
    pub fn has(self, name: &str) -> bool {
        name.starts_with(&self.prefix())
    }

    /// Whether `later` holds all that this does.
    pub fn is_start_of(self, later: Series) -> bool {
        self.len == 0 || self.id == later.id
    }
}

/// What one block has saved at its checkpoints, oldest first.
pub struct Segments<'a> {
    pub(crate) state_store: &'a StateStore,
    pub(crate) series: Series,
}

impl Segments<'_> {
    /// Adds a segment. One should hold some thousands of items, so that it is small beside a run's memory.
    pub fn push(&mut self, segment: &impl Stored) -> Result<(), Fault> {
        if self.series.len == 0 {
            self.series = Series::new();
        }
        self.state_store.change(&[Change::save(Kind::Segment, &self.series.name(self.series.len), segment)?], false)?;
        self.series.len += 1;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.series.len == 0
    }

    /// Drops them all, for a block that is about to write its state afresh.
    pub fn clear(&mut self) {
        self.series = Series::default();
    }

    pub fn read<T: Stored>(&self) -> impl Iterator<Item = Result<T, Fault>> {
        (0..self.series.len).map(|at| {
            let segment = self.state_store.get(Kind::Segment, &self.series.name(at))?;
            segment.ok_or_else(|| Fault::new("a part of the checkpoint is missing from the store"))
        })
    }
}

/// The changes that forget the segments of every series but those `in_use`.
pub(crate) fn forget_other_segments(state_store: &StateStore, in_use: &[Series]) -> Result<Vec<Change>, Fault> {
    let mut names = state_store.names(Kind::Segment)?;
    names.retain(|name| !in_use.iter().any(|series| series.has(name)));
    Ok(names.iter().map(|name| Change::forget(Kind::Segment, name)).collect())
}
