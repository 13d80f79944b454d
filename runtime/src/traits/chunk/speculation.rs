//! Lets the records that never reach a block which needs order stay in the lanes.
//!
//! A lane runs the serial stage on all of a chunk's records. One that reaches such a block is *deferred*: all that it has
//! done in the stage is discarded, and the committer takes it through the stage again in its turn. That is sound because
//! the other blocks act on nothing outside.

use weir_expr::Selection;

use super::{Chunk, SlotValues};

/// The chunk as it was before the stage.
pub(super) struct Speculation {
    step: u32,
    slots: Vec<Option<SlotValues>>,
    deferred: Vec<u32>,
}

impl Chunk {
    pub(crate) fn start_speculation(&mut self) {
        self.speculation = Some(Speculation { step: self.step, slots: self.slots.clone(), deferred: Vec::new() });
    }

    pub(crate) fn is_speculating(&self) -> bool {
        self.speculation.is_some()
    }

    /// Leaves the live records to the committer. Later steps take them for ended.
    pub(crate) fn defer(&mut self) {
        let live = std::mem::take(&mut self.live);
        let Some(speculation) = &mut self.speculation else { return };
        for &row in live.iter() {
            self.ended[row as usize] = true;
            speculation.deferred.push(row);
        }
    }

    /// Leaves live just the deferred records, as they were before the stage.
    pub(crate) fn end_speculation(&mut self) {
        let Some(Speculation { step, slots, mut deferred }) = self.speculation.take() else { return };
        deferred.sort_unstable();
        self.live = deferred.into_iter().collect::<Selection>();
        self.slots = slots;
        if self.live.is_empty() {
            return;
        }
        let mut is_deferred = vec![false; self.ended.len()];
        for &row in self.live.iter() {
            is_deferred[row as usize] = true;
            self.ended[row as usize] = false;
        }
        self.effects.discard(|at| at.step > step && is_deferred[at.row as usize]);
        for visit in self.visits.iter_mut().flatten().filter(|visit| visit.step > step) {
            visit.rows = visit.rows.filter(|_, row| !is_deferred[row as usize]);
        }
    }
}
