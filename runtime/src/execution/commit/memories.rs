//! What folds and blocks remember, saved at checkpoints and given back to them by the next run.

use weir_expr::Level;

use super::Committer;
use super::state::SourcePoint;
use crate::base::{Cause, Fault};
use crate::planning::memories::{BlockInput, RememberingBlock};
use crate::state::{Memory, Segments, forget_other_segments};
use crate::traits::Saves;

/// The most records that a block keeps for an exit to go back over. An exit that drops an older batch goes back to the
/// last Write phase instead.
const MOST_UNSETTLED: u64 = 1 << 16;

/// A fold or a block that remembers earlier records.
enum Stateful {
    Fold(usize),
    Block(RememberingBlock),
}

impl Committer {
    /// Those that a checkpoint holds, each with its block.
    fn stateful_parts(&self) -> Vec<(u32, Stateful)> {
        let plan = &self.run.plan;
        let folds = (0..plan.outlets.len()).filter(|&at| self.folds[at].is_some());
        let blocks = plan.remembering.iter().filter(|block| block.persisted_as.is_none());
        folds
            .map(|at| (plan.outlets[at].block, Stateful::Fold(at)))
            .chain(blocks.map(|block| (block.step.id, Stateful::Block(block.clone()))))
            .collect()
    }

    /// Tells each block that this run may save where that may be.
    pub(super) fn announce_saves(&self) {
        if self.run.is_replay || self.run.staging.is_dry_run {
            return;
        }
        let plan = &self.run.plan;
        let may_save_early = self.has_checkpoints || plan.can_exit;
        for block in plan.remembering.iter().filter(|block| self.has_checkpoints || block.persisted_as.is_some()) {
            // A block that is given held records or groups is saved with all that it has seen, or not at all.
            let may_be_ahead = may_save_early && block.input == BlockInput::Source;
            block.step.block.expect_saves(if may_be_ahead { Saves::AtEarlierRecords } else { Saves::AtLastRecord });
        }
    }

    /// Between two chunks: tells the blocks which records no exit can go back over.
    pub(super) fn settle_memories(&self) -> Result<(), Fault> {
        let records = self.before_open_batches().max(self.records.saturating_sub(MOST_UNSETTLED));
        self.run.plan.remembering.iter().try_for_each(|block| block.step.block.settle(records))
    }

    /// Whether a block may have settled records whose rows are still in a batch.
    pub(super) fn has_settled_past_batches(&self) -> bool {
        let needs_settling = self.run.plan.remembering.iter().any(|block| block.step.block.needs_settling());
        needs_settling && self.records - self.before_open_batches() > MOST_UNSETTLED
    }

    /// How many records lie before the first that an exit would go back to for a batch.
    fn before_open_batches(&self) -> u64 {
        let open = self.outlets.iter().filter(|state| state.batch.len() > 0);
        open.filter_map(|state| Some(state.before_batch.as_ref()?.records)).min().unwrap_or(self.records)
    }

    /// Whether a phase that leaves the source at `point` saves a block. If not, a later run gives it all that it has
    /// had since the last phase again.
    pub(super) fn moves_on(&self, block: &RememberingBlock, point: Option<&SourcePoint>) -> bool {
        if block.input == BlockInput::Groups { !self.has_lost_groups() } else { point.is_some() }
    }

    /// Stores what has changed. Blocks leave out what they have seen after `point`.
    pub(super) fn save_memories(&mut self, point: Option<&SourcePoint>) -> Result<(), Fault> {
        let records = point.map_or(self.last_phase.records, |point| point.records);
        let earlier = std::mem::take(&mut self.memories);
        for (block, stateful) in self.stateful_parts() {
            let info = &self.run.plan.blocks[block as usize];
            let saved = earlier.iter().find(|it| it.label == info.unique_label);
            if matches!(&stateful, Stateful::Block(block) if !self.moves_on(block, point)) {
                self.memories.extend(saved.cloned());
                continue;
            }
            let series = saved.map(|it| it.series).unwrap_or_default();
            let mut segments = Segments { state_store: &self.run.state_store, series };
            let head = match (&stateful, stateful.fold(&mut self.folds)) {
                (Stateful::Block(it), _) => it.step.block.save(records, &mut segments)?,
                (_, Some(fold)) => fold.save(&mut segments)?,
                (Stateful::Fold(_), None) => continue,
            };
            self.has_unused_segments |= !series.is_start_of(segments.series);
            let (name, label) = (info.name.to_owned(), info.unique_label.clone());
            self.memories.push(Memory { name, label, head, series: segments.series });
        }
        Ok(())
    }

    pub(super) fn forget_memories(&mut self) {
        self.memories.clear();
        self.has_unused_segments = true;
    }

    /// After a Write phase: removes the segments that it has not named.
    pub(super) fn sweep_memories(&mut self) -> Result<(), Fault> {
        if !std::mem::take(&mut self.has_unused_segments) {
            return Ok(());
        }
        let persisted = self.persisting.iter().flat_map(|block| block.saved.series());
        let in_use: Vec<_> = self.memories.iter().map(|memory| memory.series).chain(persisted).collect();
        let changes = forget_other_segments(&self.run.state_store, &in_use)?;
        if changes.is_empty() { Ok(()) } else { self.run.state_store.change(&changes, false) }
    }

    /// Gives each memory to the block of its label, or else, since labels change, to one of its kind that has none.
    pub(super) fn restore(&mut self, memories: &[Memory]) -> Result<(), Fault> {
        let plan = self.run.plan.clone();
        let info = |block: u32| &plan.blocks[block as usize];
        let mut free = self.stateful_parts();
        let mut strays = Vec::new();
        for memory in memories {
            let is_its = |(block, _): &(u32, Stateful)| {
                info(*block).name == memory.name && info(*block).unique_label == memory.label
            };
            let Some(at) = free.iter().position(is_its) else {
                strays.push((memory, "is no longer in the flow".to_owned()));
                continue;
            };
            match self.restore_one(&free[at], memory) {
                Ok(()) => drop(free.remove(at)),
                Err(fault) => strays.push((memory, format!("cannot continue from it: {fault}"))),
            }
        }
        for (memory, why) in strays {
            let takes_it = |stateful: &(u32, Stateful)| {
                info(stateful.0).name == memory.name && self.restore_one(stateful, memory).is_ok()
            };
            match free.iter().position(takes_it) {
                Some(at) => drop(free.remove(at)),
                None => self.mismatch(&format!(
                    "the last run's checkpoint holds what `{}` remembered, which {why}",
                    memory.label
                ))?,
            }
        }
        // In an endless flow, a new block simply starts with the next record. Before the first, it has missed none.
        if plan.properties.is_endless || self.records == 0 {
            return Ok(());
        }
        for (block, _) in &free {
            let label = &info(*block).unique_label;
            self.mismatch(&format!(
                "the last run's checkpoint has nothing for `{label}`, which would lack the records before it"
            ))?;
        }
        Ok(())
    }

    fn mismatch(&mut self, what: &str) -> Result<(), Fault> {
        if self.run.owner.is_adopted {
            self.run.log.line(Level::Warning, what);
            return Ok(());
        }
        let flow = &self.run.state_store.flow;
        Err(Fault::of(
            Cause::App,
            format!(
                "{what}; undo the edit, or run with --restart, or let `weir state APP --flow {flow} --adopt` accept that"
            ),
        ))
    }

    fn restore_one(&mut self, (block, stateful): &(u32, Stateful), memory: &Memory) -> Result<(), Fault> {
        let segments = Segments { state_store: &self.run.state_store, series: memory.series };
        match (stateful, stateful.fold(&mut self.folds)) {
            (Stateful::Block(it), _) => it.step.block.restore(&memory.head, &segments)?,
            (_, Some(fold)) => fold.restore(&memory.head, &segments)?,
            (Stateful::Fold(_), None) => {}
        }
        self.memories
            .push(Memory { label: self.run.plan.blocks[*block as usize].unique_label.clone(), ..memory.clone() });
        Ok(())
    }
}

impl Stateful {
    fn fold<'a>(
        &self,
        folds: &'a mut [Option<Box<dyn crate::traits::Fold>>],
    ) -> Option<&'a mut Box<dyn crate::traits::Fold>> {
        match self {
            Stateful::Fold(at) => folds[*at].as_mut(),
            Stateful::Block(_) => None,
        }
    }
}
