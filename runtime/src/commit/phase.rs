//! The Write phase: what is judged before it, and what goes into it.

use std::sync::Arc;
use std::time::Instant;

use weir_expr::{Column, Moment, Records, Type, Value};

use super::saved::Snapshot;
use super::{Committer, Holding, Stopped, outlets_of};
use crate::effects::Halt;
use crate::plan::Outlet;
use crate::publish::{Member, WritePhase};
use crate::source::{Positioning, Table};
use crate::store::PublishedRows;
use crate::store::{Change, Kind, LastSuccess};
use crate::target::Closing;
use crate::{Chunk, Counts, Exit, Fault, FlowReport, Role, Status};

/// The occasion of a Write phase.
#[derive(Clone, Copy)]
pub(super) enum Phase<'a> {
    Checkpoint,
    /// An endless flow's last checkpoint.
    Pause,
    End,
    Exit(&'a Exit),
}

impl Phase<'_> {
    fn is_failure(self) -> bool {
        matches!(self, Phase::Exit(exit) if exit.error.is_some())
    }
}

impl Committer {
    pub(super) fn checkpoint(&mut self) -> Result<(), Stopped> {
        self.holds_checkpoint = false;
        self.write_phase(Phase::Checkpoint)?;
        if !self.with.staging.is_dry_run {
            self.with.staging.sweep(&self.with.environment)?;
            self.begin_transactions()?;
        }
        Ok(self.open_sinks()?)
    }

    pub(super) fn write_phase(&mut self, phase: Phase) -> Result<(), Stopped> {
        let (plan, started) = (self.with.plan.clone(), Instant::now());
        if !matches!(phase, Phase::Exit(exit) if !exit.writes_pending) {
            self.complete_batches()?;
        }
        let is_last = matches!(phase, Phase::End | Phase::Exit(_));
        self.with.ledger.judge_shares(is_last.then_some(self.records))?;
        let mut lost_rows = self.has_dropped_groups();
        for (outlet, holding) in plan.outlets.iter().zip(&mut self.holdings) {
            holding.is_begun |= !phase.is_failure();
            if !holding.is_begun && outlet.replaced().is_some() {
                lost_rows |= std::mem::take(&mut holding.staged) > 0;
                holding.sink = None;
            }
        }
        let counts = self.counts_once_published();
        if is_last {
            self.judge_requirements(counts)?;
        }
        let mut publishing = WritePhase::default();
        // With rows spared or groups dropped, the source must be read again from where it was.
        let mut snapshot = (!lost_rows).then(|| self.point_reached(phase)).transpose()?;
        self.gather_state(phase, snapshot.as_ref(), counts, &mut publishing)?;
        self.gather_targets(phase, &mut publishing)?;
        publishing
            .members
            .extend(snapshot.as_mut().and_then(|it| it.mark.consumer.take()).map(|it| Member::new(it, Vec::new())));
        self.with.journal.sync()?;
        if self.with.staging.is_dry_run {
            self.with.ledger.counts.target_rows = counts.target_rows;
            self.holdings.iter_mut().for_each(|holding| holding.staged = 0);
        } else {
            self.publish(publishing)?;
            self.with
                .cursor
                .as_mut()
                .zip(snapshot)
                .map(|(cursor, snapshot)| cursor.published(&snapshot.mark))
                .transpose()?;
        }
        (self.has_sent, self.last_phase) = (false, (self.records, started));
        self.with.ledger.meters.commit_duration.record(started.elapsed());
        self.with.ledger.show_progress();
        Ok(())
    }

    /// Whether an exit drops groups of a source that keeps its place. Any record since the last Write phase may be in one.
    fn has_dropped_groups(&self) -> bool {
        let holds_groups = |(outlet, holding): (&Outlet, &Holding)| {
            holding.batch.len() > 0 && holding.before_batch.is_none() && outlet.role() != Some(Role::Errors)
        };
        self.keeps_place()
            && (self.has_left_groups || self.with.plan.outlets.iter().zip(&self.holdings).any(holds_groups))
    }

    pub(super) fn keeps_place(&self) -> bool {
        self.with.cursor.is_some() || self.with.plan.commit.is_some()
    }

    fn counts_once_published(&self) -> Counts {
        let targets =
            self.with.plan.outlets.iter().zip(&self.holdings).filter(|(outlet, _)| outlet.role() == Some(Role::Target));
        let counts = self.with.ledger.counts;
        let target_rows = counts.target_rows + targets.map(|(_, holding)| holding.staged).sum::<u64>();
        Counts { target_rows, dropped_rows: self.with.ledger.given().saturating_sub(target_rows), ..counts }
    }

    pub(super) fn outputs(&self) -> Vec<(String, Value)> {
        self.holdings.iter().filter_map(|holding| holding.fold.as_ref()).flat_map(|fold| fold.outputs()).collect()
    }

    fn judge_requirements(&self, counts: Counts) -> Result<(), Halt> {
        let plan = &self.with.plan;
        if plan.requirements.is_empty() {
            return Ok(());
        }
        let outputs = self.outputs();
        let value_of = |name: &str| {
            outputs.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone()).unwrap_or_default()
        };
        let system = counts.named().map(|(_, count)| Column::new(Type::Int, vec![Some(count as i64)]));
        let own = plan.outputs.iter().map(|output| Column::from_values(output.ty, [value_of(&output.name)]));
        let mut chunk = Chunk::new(
            Arc::new(Table { columns: system.into_iter().chain(own).collect(), ..Table::default() }),
            self.with.context.clone(),
        );
        for (name, condition) in &plan.requirements {
            if chunk.eval(condition).value(0) != Value::Bool(true) {
                chunk.fail(
                    0,
                    outputs
                        .iter()
                        .map(|(name, value)| format!("{name} is {}", value.to_json()))
                        .collect::<Vec<_>>()
                        .join(", "),
                );
                let why = chunk.effects.errors.pop().map(|error| error.what).filter(|why| !why.is_empty());
                return Err(Halt::Rule(format!(
                    "the requirement {name} does not hold{}",
                    why.map_or(String::new(), |why| format!(": {why}"))
                )));
            }
        }
        Ok(())
    }

    /// The point up to which everything is published: now, unless an exit leaves rows or its own record behind.
    fn point_reached(&mut self, phase: Phase) -> Result<Snapshot, Fault> {
        let holding = self.holdings.iter_mut().filter(|holding| holding.batch.len() > 0);
        let earlier = holding.filter_map(|holding| holding.before_batch.take()).chain(self.before_exit.take());
        match earlier.filter(|_| matches!(phase, Phase::Exit(_))).min_by_key(|snapshot| snapshot.checkpoint.records) {
            Some(snapshot) => Ok(snapshot),
            None => self.snapshot(),
        }
    }

    fn gather_state(
        &self,
        phase: Phase,
        snapshot: Option<&Snapshot>,
        counts: Counts,
        publishing: &mut WritePhase,
    ) -> Result<(), Fault> {
        let (plan, shelf, changes) = (&self.with.plan, &self.with.shelf, &mut publishing.changes);
        if counts.error_rows > 0 {
            let name = format!("{}.{}", self.with.context.run, self.with.journal.task);
            let reached = if self.with.is_replay {
                u64::MAX
            } else {
                snapshot.map_or(self.last_phase.0, |snapshot| snapshot.checkpoint.records)
            };
            changes.push(Change::save(
                Kind::Published,
                &name,
                &PublishedRows { last_record: reached, schema: plan.schema() },
            )?);
        }
        if self.with.is_replay {
            changes.extend(snapshot.into_iter().flat_map(|snapshot| snapshot.mark.changes.iter().cloned()));
            return Ok(());
        }
        let is_unfinished = plan.commit.is_some()
            && (matches!(phase, Phase::Checkpoint | Phase::Pause) || phase.is_failure() || plan.nature.is_endless);
        if let Some(snapshot) = snapshot {
            let begun = plan.outlets.iter().zip(&self.holdings).filter(|(_, holding)| holding.is_begun);
            let replaced = begun.filter_map(|(outlet, _)| outlet.replaced()).collect();
            changes.extend(snapshot.changes(plan, is_unfinished, replaced)?);
        }
        // The source stays at the last checkpoint, and so do the groups that were open then.
        let stays = snapshot.is_none()
            && (plan.nature.is_consumed || matches!(plan.nature.positioning, Positioning::Lasting(_)));
        if !is_unfinished && !phase.is_failure() && !stays && shelf.frame(Kind::Checkpoint, "")?.is_some() {
            changes.push(Change::forget(Kind::Checkpoint, ""));
        }
        if let Some(step) = self.with.step.as_ref().filter(|_| !is_unfinished && !phase.is_failure()) {
            let (status, exited) = (Status::Succeeded, matches!(phase, Phase::Exit(_)));
            let report = FlowReport { status, exited, counts, outputs: self.outputs(), ..FlowReport::default() };
            // One file that is replaced can be written again, so it is spared the cost of an intent.
            let changes = if self.transactions.is_empty() { &mut publishing.notes } else { &mut *changes };
            changes.push(Change::save(Kind::Finished, "", &super::Finished(step.clone(), report))?);
        }
        let ran_through = matches!(phase, Phase::End | Phase::Pause);
        for (name, value) in self.outputs().iter().filter(|(_, value)| ran_through && !value.is_null()) {
            if plan.outputs.iter().any(|output| output.name == *name && output.initial.is_some()) {
                changes.push(Change::save(Kind::Output, name, value)?);
            }
        }
        if !phase.is_failure() && (plan.nature.is_endless || !matches!(phase, Phase::Checkpoint)) {
            let counts = if ran_through {
                Some(counts)
            } else {
                shelf.get::<LastSuccess>(Kind::Success, "")?.and_then(|last| last.counts)
            };
            publishing.notes.push(Change::save(Kind::Success, "", &LastSuccess { at: Moment::now(), counts })?);
        }
        Ok(())
    }

    fn gather_targets(&mut self, phase: Phase, publishing: &mut WritePhase) -> Result<(), Fault> {
        for (at, holding) in self.holdings.iter_mut().enumerate() {
            if let Some(participant) = holding.sink.take().map(|sink| sink.finish()).transpose()?.flatten() {
                publishing.members.push(Member::new(participant, vec![at]));
            }
        }
        let is_dry_run = self.with.staging.is_dry_run;
        let counts = self.with.ledger.counts;
        let partial = if !matches!(phase, Phase::End) || counts.error_rows > 0 || self.with.is_replay {
            Some("the source was not read to its end with no error row")
        } else if counts.exception_load_count > 0 {
            Some("`exception` has set records aside")
        } else if self.with.plan.nature.is_partial {
            Some("a part of the source was left for a later run")
        } else {
            None
        };
        // A dry run keeps its one transaction through its checkpoints.
        for transaction in self.transactions.iter().filter(|_| !(is_dry_run && matches!(phase, Phase::Checkpoint))) {
            let outlets: Vec<_> = outlets_of(&self.with.plan, transaction).collect();
            let targets: Vec<_> = outlets.iter().map(|&(at, target)| (target, self.holdings[at].staged)).collect();
            let closing = Closing { targets: &targets, spares_replaced: phase.is_failure(), partial };
            let closed = transaction.clone().close(&closing)?;
            for &place in &closed.undone {
                self.holdings[outlets[place].0].staged = 0;
            }
            closed.notes.iter().try_for_each(|note| self.with.journal.warn(note))?;
            publishing.members.push(Member::new(closed.participant, outlets.iter().map(|(at, _)| *at).collect()));
        }
        Ok(())
    }

    fn publish(&mut self, mut publishing: WritePhase) -> Result<(), Fault> {
        let (plan, link) = (self.with.plan.clone(), self.with.context.stop.clone());
        let succeeds = !publishing.notes.is_empty();
        publishing.prepare(&self.with.cancel)?;
        link.check()?;
        // From the commit on, a signal must wait.
        link.shield(true);
        let published = publishing.commit(&self.with.shelf, &self.with.cancel);
        link.shield(plan.nature.is_endless);
        let committed = publishing.members.iter().filter(|member| member.is_committed);
        let out: Vec<usize> = if published.is_ok() {
            (0..plan.outlets.len()).collect()
        } else {
            committed.flat_map(|member| member.outlets.clone()).collect()
        };
        for &at in &out {
            let staged = std::mem::take(&mut self.holdings[at].staged);
            self.holdings[at].published += staged;
            self.with.ledger.counts.target_rows +=
                if plan.outlets[at].role() == Some(Role::Target) { staged } else { 0 };
        }
        let Err(fault) = published else {
            if succeeds {
                self.with.ledger.meters.last_success.set(Moment::now().seconds as f64);
            }
            return Ok(());
        };
        self.is_half_published = !out.is_empty() || publishing.is_pending || publishing.is_torn;
        let names: Vec<String> =
            out.iter().filter_map(|&at| plan.outlets[at].target()).map(|target| target.name()).collect();
        let named = if names.is_empty() { String::new() } else { format!("; already published: {}", names.join(", ")) };
        let next =
            if publishing.is_pending { "; the flow's next start finishes or undoes this Write phase" } else { "" };
        Err(Fault(format!("{fault}{named}{next}")))
    }
}
