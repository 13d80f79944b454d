//! Leaves out the rows that earlier runs have published or sent.

use weir_expr::Level;

use super::Committer;
use crate::base::{Cause, Fault};
use crate::state::calls::{Recalled, UNANSWERED};
use crate::traits::effects::Effects;
use crate::traits::{Chunk, Position};

/// Keeps those of an outlet's rows that `is_wanted` takes, given each one's place and position.
fn retain_rows(
    effects: &mut Effects,
    outlet: usize,
    mut is_wanted: impl FnMut(usize, Position) -> Result<bool, Fault>,
) -> Result<(), Fault> {
    let mut kept = Vec::new();
    let mut left_out = Vec::new();
    for (place, &at) in effects.given[outlet].positions.iter().enumerate() {
        if effects.is_error_row(at.row) || is_wanted(place, at)? {
            kept.push(place as u32);
        } else {
            left_out.push(at.row);
        }
    }
    if !left_out.is_empty() {
        effects.given[outlet] = effects.given[outlet].take(&kept);
        effects.already_published.append(&mut left_out);
    }
    Ok(())
}

impl Committer {
    pub(super) fn leave_out_published(&mut self, chunk: &Chunk, effects: &mut Effects) -> Result<(), Fault> {
        for outlet in 0..effects.given.len() {
            if self.positions.is_ahead(outlet) {
                retain_rows(effects, outlet, |_, at| {
                    Ok(self.positions.already_has(outlet, chunk.origin(at.row)).is_none())
                })?;
            }
        }
        Ok(())
    }

    /// For batches of calls. A block that sends one call for each record asks the journal itself.
    pub(super) fn leave_out_sent(&mut self, chunk: &Chunk, effects: &mut Effects) -> Result<(), Fault> {
        let Some(calls) = self.run.context.calls.as_ref().filter(|calls| calls.has_earlier()) else { return Ok(()) };
        for (at, outlet) in self.run.plan.outlets.iter().enumerate() {
            let (Some(batch_sender), Some(_)) = (outlet.batch_sender(), outlet.batch()) else { continue };
            let payload = effects.given[at].payload.clone();
            let mut unanswered = Vec::new();
            retain_rows(effects, at, |place, position| {
                let recalled = calls.recall(chunk.origin(position.row), &batch_sender.facts(&payload, place))?;
                if let Recalled::Unanswered | Recalled::Unmatched = recalled {
                    unanswered.push(position);
                }
                Ok(!matches!(recalled, Recalled::Answered { .. }))
            })?;
            for position in unanswered {
                let reason = format!("an earlier run sent it in a batch and got no answer; {UNANSWERED}");
                effects.refuse(position, outlet.block, reason);
            }
        }
        Ok(())
    }

    /// An earlier run's exit gave out all its groups, and published just some of their rows. Giving them out after the
    /// same record makes the same groups, so that each target gets those that it lacks.
    pub(super) fn drain_as_before(&mut self) -> Result<(), super::Stopped> {
        if self.positions.next_drain().is_none_or(|record| record > self.records) {
            return Ok(());
        }
        self.positions.pass_drain();
        self.drain_folds(true)?;
        if self.positions.next_drain().is_none() {
            self.check_groups_are_matched()?;
        }
        Ok(())
    }

    pub(super) fn check_groups_are_matched(&self) -> Result<(), Fault> {
        let Some(target) = self.positions.unmatched_groups().and_then(|at| self.run.plan.outlets[at].target()) else {
            return Ok(());
        };
        Err(Fault::new(format!(
            "an earlier run published some of its groups to {name}, and the same records no longer make those groups, \
             so their totals would be counted twice; put the source and the flow back as they were, or take those groups \
             out of {name} and run `weir state APP --flow {flow} --reset groups`",
            name = target.name(),
            flow = self.run.state_store.flow
        )))
    }

    /// An exit may have made a block choose among too few records. What it passed on then must still be its choice.
    pub(super) fn check_choices_stand(&self) -> Result<(), Fault> {
        let plan = &self.run.plan;
        let Some(block) = plan.choosing_block else { return Ok(()) };
        if self.run.is_replay || self.run.owner.is_adopted {
            return Ok(());
        }
        for (at, outlet) in plan.outlets.iter().enumerate() {
            if outlet.block > block
                && self.positions.has_unmatched(at)
                && let Some(target) = outlet.target()
            {
                return Err(Fault::of(
                    Cause::App,
                    format!(
                        "a run that exited gave {name} rows that `{block}` does not choose now that it has all the \
                         records; take that run's rows out of {name} and run with --restart, or keep them with \
                         `weir state APP --flow {flow} --adopt`",
                        name = target.name(),
                        block = plan.label(block),
                        flow = self.run.state_store.flow
                    ),
                ));
            }
        }
        Ok(())
    }

    pub(super) fn log_left_out(&mut self) {
        let has_read_again = (0..self.outlets.len()).any(|at| self.positions.left_out(at) > 0);
        if has_read_again && self.exit_record.is_some() && self.run.counters.given() == 0 {
            self.run.log.line(
                Level::Warning,
                "the run has exited with no new row, among records that an earlier run had read; if the exit goes by \
                 RECNUM(), add `commit`, so that each run starts after the last",
            );
        }
        for (at, outlet) in self.run.plan.outlets.iter().enumerate() {
            if let (Some(target), rows @ 1..) = (outlet.target(), self.positions.left_out(at)) {
                let message =
                    format!("{rows} rows were left out of {}, which an earlier run had given them to", target.name());
                self.run.log.line(Level::Info, message);
            }
        }
    }
}
