//! Passing on the records that blocks hold.
//!
//! Those of a block at the top level go through the lanes again, in a *pass* of their own. Those of a block in the `do` of
//! a fold go on, on the committer's thread, whenever the fold has given out its groups.

use std::sync::Arc;

use super::parts::RowKind;
use super::{Committer, Stopped};
use crate::base::Fault;
use crate::planning::Plan;
use crate::planning::plan::Hold;
use crate::traits::Chunk;
use crate::traits::effects::Halt;
use crate::traits::held::{HeldRecords, RecordPacker, SourcePacker};

/// The size of the chunks that the committer makes of held groups.
const GROUP_CHUNK_BYTES: usize = 256 << 10;

/// A packer for each outlet that holds. `keeps_ids` is whether every record's id will be asked for.
pub(crate) fn record_packers(plan: &Plan, keeps_ids: bool) -> Vec<Option<Arc<RecordPacker>>> {
    let mut sources: Vec<Option<Arc<SourcePacker>>> = Vec::new();
    let mut packers = Vec::new();
    for (at, outlet) in plan.outlets.iter().enumerate() {
        let Some(hold) = outlet.hold() else {
            sources.push(None);
            packers.push(None);
            continue;
        };
        let shared = hold.previous.and_then(|previous| sources[previous].clone());
        let source = shared.unwrap_or_else(|| Arc::new(SourcePacker::new(hold.packing.clone(), keeps_ids)));
        let slots = hold.slots.iter().map(|&slot| (slot, plan.slots[slot].ty)).collect();
        let is_held_again =
            plan.outlets.iter().filter_map(|outlet| outlet.hold()).any(|next| next.previous == Some(at));
        packers.push(Some(Arc::new(RecordPacker::new(source.clone(), slots, is_held_again))));
        sources.push(Some(source));
    }
    packers
}

/// Held records that are to go through the lanes.
pub(crate) struct Pass {
    /// Its place in [`Plan::pipelines`].
    pub pipeline: usize,
    pub records: Box<dyn HeldRecords>,
    pub packer: Arc<RecordPacker>,
}

/// The pass that is under way.
pub(super) struct PassState {
    pub pipeline: usize,
    /// How many of its records are not finished.
    pub left: u64,
}

impl Committer {
    /// Takes how an input has ended. Gives the next pass if a block holds records, and else how the flow ends.
    pub fn next_pass(&mut self, end: Option<Stopped>) -> Result<Pass, Option<Stopped>> {
        let is_exit = matches!(end, Some(Stopped { halt: Halt::Exit(_), .. }));
        if let Some(pass) = self.pass.take() {
            self.run.counters.count_dropped(pass.left);
            self.has_left_held_records |= is_exit;
        }
        if end.is_some() && !is_exit {
            return Err(end);
        }
        // An exit only ends the input of the blocks below it. One with an error decides how the flow ends.
        let has_error =
            matches!(&self.exit_above, Some(Stopped { halt: Halt::Exit(exit), .. }) if exit.error.is_some());
        if is_exit && !has_error {
            self.exit_above = end;
        }
        let plan = self.run.plan.clone();
        let is_next =
            |at: &usize| self.holders[*at].is_some() && plan.outlets[*at].hold().is_some_and(|hold| hold.is_top_level);
        let Some((at, hold)) =
            (0..plan.outlets.len()).find(is_next).and_then(|at| Some((at, plan.outlets[at].hold()?)))
        else {
            return Err(self.exit_above.take());
        };
        match Fault::catch("a block", || self.release(at, hold)) {
            Ok(pass) => {
                self.pass = Some(PassState { pipeline: pass.pipeline, left: pass.records.count() });
                Ok(pass)
            }
            Err(fault) => Err(Some(Stopped { halt: Halt::Fault(fault), block: Some(plan.outlets[at].block) })),
        }
    }

    /// Ends a holder's input.
    fn release(&mut self, at: usize, hold: &Hold) -> Result<Pass, Fault> {
        let (Some(holder), Some(packer)) = (self.holders[at].take(), self.run.context.packers[at].clone()) else {
            unreachable!("an outlet that holds has a holder and a packer")
        };
        let started = std::time::Instant::now();
        let records = holder.finish()?;
        self.run.counters.busy.add(self.run.plan.outlets[at].block, started.elapsed().as_secs_f64());
        Ok(Pass { pipeline: hold.pipeline, records, packer })
    }

    /// Applies the next chunk of a pass.
    pub(super) fn take_held(
        &mut self,
        chunk: &mut Chunk,
        pipeline: usize,
        fault: Option<Fault>,
    ) -> Result<(), Stopped> {
        let plan = self.run.plan.clone();
        self.check_cancel()?;
        let applied = self.apply_chunk(chunk, &plan.pipelines[pipeline], RowKind::HeldRecords);
        self.show_progress();
        let flushed = self.run.log.flush();
        applied?;
        flushed?;
        fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Passes on the groups that a block in a `do` holds, and leaves it empty for those of the next window.
    pub(super) fn pass_on_held_groups(&mut self, at: usize) -> Result<(), Stopped> {
        if self.outlets[at].held == 0 {
            return Ok(());
        }
        let plan = self.run.plan.clone();
        let Some(hold) = plan.outlets[at].hold().filter(|hold| !hold.is_top_level) else { return Ok(()) };
        self.outlets[at].held = 0;
        let Pass { pipeline, mut records, packer } = self.release(at, hold)?;
        self.holders[at] = Some((hold.make)(self.run.holder_context.clone()));
        self.held_groups_left = records.count();
        while let Some(piece) = records.next(GROUP_CHUNK_BYTES)? {
            self.run.context.stop.check()?;
            let chunk = packer.unpack(piece.records(), self.run.context.clone());
            if let Err(stopped) = self.run_derived(chunk, pipeline, RowKind::Groups) {
                self.run.counters.count_dropped(std::mem::take(&mut self.held_groups_left));
                return Err(stopped);
            }
        }
        Ok(())
    }
}
