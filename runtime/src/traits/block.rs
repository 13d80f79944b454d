//! What a block implements.

use std::sync::Arc;
use std::time::Instant;

use weir_expr::{Column, Value};

use crate::base::Fault;
use crate::state::Segments;
use crate::traits::held::HolderContext;
use crate::traits::target::Target;
use crate::traits::{Chunk, Position};

/// The order in which a block must see records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// Any: the lanes run it at once.
    #[default]
    Any,
    /// Source order, a chunk at a time: it remembers earlier records. The lanes take turns to run it.
    Chunks,
    /// One record at a time, each finished before the next starts: it needs a target's answer, or acts on the outside.
    /// The committer runs the records that reach it.
    Records,
}

/// Where a block that remembers may be [saved](Block::save) during a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saves {
    /// Just after the last record that it has seen.
    AtLastRecord,
    /// After any record that has not been [settled](Block::settle).
    AtEarlierRecords,
}

/// One step of a flow. It is shared by the lanes.
pub trait Block: Send + Sync {
    /// Works on the chunk's live records. A fault stops the flow at the first of them.
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault>;

    /// Tells it the flow's targets, once every block is bound and before it is asked anything below.
    fn prepare(&self, _targets: &[Arc<dyn Target>]) {}

    /// The order in which it must see records.
    fn order(&self) -> Order {
        Order::Any
    }

    /// For a block in [`Order::Chunks`] that has no memory, but acts on the outside for this many records at once.
    fn concurrency(&self) -> Option<u32> {
        None
    }

    /// Whether its next run is likely to wait for a server. Its lane then goes on with other chunks meanwhile.
    fn waits(&self) -> bool {
        false
    }

    /// Whether it runs even when no record is live, as the steps that end a branch must.
    fn runs_when_empty(&self) -> bool {
        false
    }

    /// Whether it has a memory of earlier records to [save](Block::save).
    fn remembers(&self) -> bool {
        false
    }

    /// Tells it, before it is restored or run, that this run may save it.
    fn expect_saves(&self, _saves: Saves) {}

    /// Whether it keeps something for each record until that is settled.
    fn needs_settling(&self) -> bool {
        false
    }

    /// Tells it that every later save will be of at least this many records.
    fn settle(&self, _records: u64) -> Result<(), Fault> {
        Ok(())
    }

    /// As [`Fold::save`], for what it remembers of the first `records` records. It may have seen later ones.
    fn save(&self, _records: u64, _segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        Ok(Vec::new())
    }

    /// For a block that [persists](crate::Binder::persists): how many groups it has just saved.
    fn groups_saved(&self) -> u64 {
        0
    }

    /// As [`Fold::restore`].
    fn restore(&self, _head: &[u8], _segments: &Segments) -> Result<(), Fault> {
        Ok(())
    }
}

/// A block at its place in a flow.
#[derive(Clone)]
pub struct Step {
    pub(crate) block: Arc<dyn Block>,
    /// Its place in [`crate::planning::Plan::blocks`].
    pub(crate) id: u32,
    /// Whether records that reach it count as reaching the block; a block's later steps do not count them again.
    pub(crate) counts: bool,
}

impl Step {
    /// Runs the step. A fault or a panic becomes a stop, which only the committer acts on.
    pub fn run(&self, chunk: &mut Chunk) {
        if chunk.live.is_empty() && !self.block.runs_when_empty() {
            return;
        }
        if chunk.is_speculating() && self.block.order() != Order::Any {
            return chunk.defer();
        }
        let outer = chunk.enter(self.id, self.counts);
        let first = chunk.live.first().copied();
        if let Err(fault) = Fault::catch("a block", || self.block.run(chunk)) {
            chunk.fault(first, fault);
        }
        chunk.leave(outer);
    }

    /// Runs the step, and returns the seconds that it took.
    pub(crate) fn timed(&self, chunk: &mut Chunk) -> f64 {
        let started = Instant::now();
        self.run(chunk);
        started.elapsed().as_secs_f64()
    }
}

/// What a [`Fold`] says of rows before it takes them.
#[derive(Default)]
pub struct RowCheck {
    /// Rows that must become error rows, by their places, with the reasons.
    pub refused: Vec<(usize, String)>,
    /// The record after which the fold has groups to give; later rows were not looked at.
    pub pause_after: Option<u32>,
}

/// Sums up rows on the committer's thread, which gives it just those of records that stand, in order.
pub trait Fold: Send {
    /// Tells it the run's memory and threads, before it is given or restores anything.
    fn set_context(&mut self, _context: &HolderContext) {}

    /// Looks at the rows from place `from` on. `stands` tells whether a record is, so far, no error row.
    fn check_rows(
        &self,
        _columns: &[Column],
        _positions: &[Position],
        _from: usize,
        _stands: &dyn Fn(u32) -> bool,
    ) -> RowCheck {
        RowCheck::default()
    }

    fn add(&mut self, columns: &[Column]) -> Result<(), Fault>;

    /// Some of the groups that are ready, for its `do`. At the end all are ready.
    fn drain(&mut self, _at_end: bool) -> Result<Option<Vec<Column>>, Fault> {
        Ok(None)
    }

    /// The flow's outputs that it keeps.
    fn outputs(&self) -> Vec<(String, Value)> {
        Vec::new()
    }

    /// At a checkpoint: adds what has changed since the last one to `segments`, and returns a small *head*, which is
    /// stored whole.
    fn save(&mut self, segments: &mut Segments) -> Result<Vec<u8>, Fault>;

    /// Goes on from a checkpoint. If the head is not that of a fold like itself, it must fail with nothing changed.
    fn restore(&mut self, head: &[u8], segments: &Segments) -> Result<(), Fault>;
}
