//! The groups that blocks carry into the next run: given back at the start, and saved by every Write phase.

use weir_expr::Level;

use super::Committer;
use super::state::SourcePoint;
use crate::base::{Cause, Fault};
use crate::execution::start::Start;
use crate::planning::memories::{BlockInput, RememberingBlock};
use crate::publish::WritePhase;
use crate::state::decision::{CheckpointChange, Decision, Place, Successor};
use crate::state::{Persisted, Segments, Series, Snapshot};
use crate::store::{Change, Kind};

/// What is stored for a block, and under which name.
type Named = (String, Persisted);

/// A block that persists its groups.
pub(super) struct PersistingBlock {
    block: RememberingBlock,
    /// The name that `saved` is stored under, which is the block's label unless that has changed.
    name: String,
    pub saved: Persisted,
    /// Whether its next save must start a series of its own, since a checkpoint names later segments of this one.
    needs_new_series: bool,
}

impl Committer {
    pub(super) fn restore_persisted(&mut self, start: &Start) -> Result<(), Fault> {
        for (block, stored) in self.claim_persisted()? {
            let label = self.run.plan.blocks[block.step.id as usize].unique_label.clone();
            let (name, mut saved) = stored.unwrap_or((label, Persisted::default()));
            let starts_over = start.checkpoint.is_none() && (saved.needs_checkpoint || self.run.owner.repeats_load);
            if starts_over {
                self.go_back_to_before_load(&name, &mut saved)?;
            }
            if start.checkpoint.is_none() || saved.before_load.is_none() {
                saved.before_load = Some(saved.latest.clone());
            }
            if self.place() != Place::InCheckpoint {
                saved.before_load = None;
            }
            if let Some(head) = &saved.latest.head {
                let segments = Segments { state_store: &self.run.state_store, series: saved.latest.series };
                block.step.block.restore(head, &segments).map_err(|fault| {
                    let reset = self.reset_command(&name);
                    Fault::of(
                        Cause::App,
                        format!("`{name}` cannot go on: {fault}; undo the edit, or let {reset} forget them"),
                    )
                })?;
            }
            saved.definition = block.persisted_as.clone().unwrap_or_default();
            self.persisting.push(PersistingBlock { block, name, saved, needs_new_series: starts_over });
        }
        // A crash may have left some.
        self.has_unused_segments |= !self.persisting.is_empty();
        Ok(())
    }

    /// Each block that persists, with what is stored for it. Anything left over is refused.
    fn claim_persisted(&self) -> Result<Vec<(RememberingBlock, Option<Named>)>, Fault> {
        let plan = &self.run.plan;
        let mut stored = self.run.state_store.all::<Persisted>(Kind::Persisted)?;
        let mut claims: Vec<_> = plan.persisting_blocks().map(|block| (block.clone(), None)).collect();
        // Labels change as blocks are added, so the definition counts for more. Each pair says which must be the same.
        let mut rules = vec![(true, true), (true, false)];
        if self.run.owner.is_adopted {
            rules.extend([(false, true), (false, false)]);
        }
        for (by_definition, by_label) in rules {
            for (block, claim) in claims.iter_mut().filter(|(_, claim)| claim.is_none()) {
                let label = &plan.blocks[block.step.id as usize].unique_label;
                let fits = |(name, saved): &Named| {
                    let has_definition = block.persisted_as.as_ref() == Some(&saved.definition);
                    (has_definition || !by_definition) && (name == label || !by_label)
                };
                *claim = stored.iter().position(fits).map(|at| stored.remove(at));
            }
        }
        let Some((name, saved)) = stored.first() else { return Ok(claims) };
        let reset = self.reset_command(name);
        let changed = claims.iter().find(|(_, claim)| claim.is_none()).and_then(|(it, _)| it.persisted_as.as_ref());
        let message = match changed {
            Some(definition) => format!(
                "`{name}` has changed since it persisted its groups: it was `{}`, and is now `{definition}`; undo the \
                 edit, or let {reset} forget the groups, or, if they still mean the same, let \
                 `weir state APP --flow {} --adopt` keep them",
                saved.definition, self.run.state_store.flow
            ),
            None => format!(
                "`{name}` has persisted its groups, and the flow no longer has that block with `persist`, so they would \
                 miss this run's records; undo the edit, or let {reset} forget them"
            ),
        };
        Err(Fault::of(Cause::App, message))
    }

    /// For a run that reads again what the latest groups have.
    fn go_back_to_before_load(&self, name: &str, saved: &mut Persisted) -> Result<(), Fault> {
        if let Some(before_load) = &saved.before_load {
            saved.latest = before_load.clone();
        } else if saved.needs_checkpoint && !self.run.owner.is_adopted {
            let reset = self.reset_command(name);
            let message = format!(
                "`{name}` has persisted records that a restart would read again, and so count twice; go on from the \
                 checkpoint, or let {reset} forget its groups first"
            );
            return Err(Fault::of(Cause::App, message));
        }
        saved.needs_checkpoint = false;
        Ok(())
    }

    fn reset_command(&self, name: &str) -> String {
        let quote = if name.contains([' ', '#']) { "'" } else { "" };
        format!("`weir state APP --flow {} --reset {quote}{name}{quote}`", self.run.state_store.flow)
    }

    /// Adds each block's groups to a phase that leaves the source at `point`.
    pub(super) fn save_persisted(
        &mut self,
        decision: Decision,
        point: Option<&SourcePoint>,
        phase: &mut WritePhase,
    ) -> Result<(), Fault> {
        let mut persisting = std::mem::take(&mut self.persisting);
        // One block may take the name that another has had.
        phase.changes.extend(persisting.iter().map(|it| Change::forget(Kind::Persisted, &it.name)));
        for it in &mut persisting {
            it.name.clone_from(&self.run.plan.blocks[it.block.step.id as usize].unique_label);
            if self.moves_on(&it.block, point) {
                self.save_groups(it, point)?;
            } else if decision.successor == Successor::Nobody {
                // The next run starts at the first record, so this one's checkpoints must not count either.
                it.saved.latest = it.saved.before_load.clone().unwrap_or_default();
                let message =
                    format!("the exit has dropped rows, so `{}` persists none of this run's records", it.name);
                self.run.log.line(Level::Warning, message);
            }
            it.saved.needs_checkpoint = self.restart_rereads(decision, point, it.saved.needs_checkpoint);
            phase.changes.push(Change::save(Kind::Persisted, &it.name, &it.saved)?);
        }
        self.has_unused_segments |= !persisting.is_empty() && decision.checkpoint != CheckpointChange::Save;
        self.persisting = persisting;
        Ok(())
    }

    fn save_groups(&mut self, it: &mut PersistingBlock, point: Option<&SourcePoint>) -> Result<(), Fault> {
        // An exiting record that has written nothing is left for a later run, whatever the source.
        let published = self.drained_after.unwrap_or(u64::MAX);
        let records = match (it.block.input, point) {
            (BlockInput::Source, Some(point)) => point.records.min(published),
            _ => u64::MAX,
        };
        let earlier = it.saved.latest.series;
        let series = if std::mem::take(&mut it.needs_new_series) { Series::default() } else { earlier };
        let mut segments = Segments { state_store: &self.run.state_store, series };
        let block = &it.block.step.block;
        let head = block.save(records, &mut segments)?;
        self.has_unused_segments |= !earlier.is_start_of(segments.series);
        it.saved.latest = Snapshot { head: Some(head), series: segments.series, groups: block.groups_saved() };
        Ok(())
    }

    /// Whether a run that ignores this phase's checkpoint would read records that are before it. `before` is the
    /// answer for the last phase.
    fn restart_rereads(&self, decision: Decision, point: Option<&SourcePoint>, before: bool) -> bool {
        let properties = &self.run.plan.properties;
        match (self.place(), decision.checkpoint) {
            (_, CheckpointChange::Leave | CheckpointChange::Forget) => false,
            (Place::InCheckpoint, _) => true,
            (Place::DropFolder, _) => {
                point.map_or(before, |point| point.mark.position.is_some() && point.is_inside_file)
            }
            // A followed file starts again, but a mark or a broker's consumer stays where it is.
            (Place::Mark, _) => properties.is_endless && !properties.is_consumed,
        }
    }
}
