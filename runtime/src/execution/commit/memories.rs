//! What folds and blocks remember, saved at checkpoints and given back to them by the next run.

use weir_expr::Level;

use super::Committer;
use crate::base::{Cause, Fault};
use crate::state::{Memory, Segments, sweep_segments};
use crate::traits::Step;

/// A fold or a block that remembers earlier records.
enum Stateful {
    Fold(usize),
    Block(Step),
}

impl Committer {
    /// Each holder, with its block.
    fn stateful_parts(&self) -> Vec<(u32, Stateful)> {
        let plan = &self.run.plan;
        let folds = (0..plan.outlets.len()).filter(|&at| self.folds[at].is_some());
        let blocks = plan.all.iter().filter(|step| step.block.remembers());
        folds
            .map(|at| (plan.outlets[at].block, Stateful::Fold(at)))
            .chain(blocks.map(|step| (step.id, Stateful::Block(step.clone()))))
            .collect()
    }

    /// Stores what has changed. Blocks leave out what they have seen after the first `records` records.
    pub(super) fn save_memories(&mut self, records: u64) -> Result<(), Fault> {
        let earlier = std::mem::take(&mut self.memories);
        for (block, stateful) in self.stateful_parts() {
            let info = &self.run.plan.blocks[block as usize];
            let series =
                earlier.iter().find(|it| it.label == info.unique_label).map(|it| it.series).unwrap_or_default();
            let mut segments = Segments { state_store: &self.run.state_store, series };
            let head = match (&stateful, stateful.fold(&mut self.folds)) {
                (Stateful::Block(step), _) => step.block.save(records, &mut segments)?,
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

    /// After a Write phase: removes the segments that its checkpoint does not name.
    pub(super) fn sweep_memories(&mut self) -> Result<(), Fault> {
        if std::mem::take(&mut self.has_unused_segments) {
            sweep_segments(&self.run.state_store, &self.memories)
        } else {
            Ok(())
        }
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
        // In an endless flow, a new block simply starts with the next record.
        if plan.properties.is_endless {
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
            (Stateful::Block(step), _) => step.block.restore(&memory.head, &segments)?,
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
