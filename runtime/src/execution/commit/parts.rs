//! Walks a chunk in parts, running the steps that need order and pausing where something falls between two records.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use weir_expr::{Column, Level, Type, find_name, json, same_name};

use super::ledger::Reach;
use super::{Committer, Stopped};
use crate::base::{Fault, Field};
use crate::planning::plan::{Every, OutletKind, Stretch};
use crate::planning::{Plan, Role};
use crate::store::ErrorRow;
use crate::traits::chunk::{InOrder, Numbering};
use crate::traits::effects::{Effect, Effects, Halt};
use crate::traits::source::{Input, Origin, Table};
use crate::traits::{Chunk, ErrorRowInput, Order};

/// What a chunk's rows are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rank {
    Records,
    Groups,
    ErrorRows,
}

impl Committer {
    /// Applies the next chunk of the source, and then the fault that follows it, if any.
    pub fn take(&mut self, chunk: &mut Chunk, fault: Option<(Option<u64>, Fault)>) -> Result<(), Stopped> {
        let plan = self.with.plan.clone();
        if self.holds_checkpoint && (chunk.input.rows() > 0 || fault.is_some()) {
            self.checkpoint()?;
        }
        if let Some(Origin { shown, titles: titles @ 1.., .. }) = chunk.input.origin() {
            let message = format!(
                "{shown}: {titles} row(s) above the header were skipped as titles; `skip_lines` says where it is"
            );
            self.with.journal.entry(Level::Info, None, None, &self.with.journal.scrub(&message))?;
        }
        chunk.numbering = self.numbering.pass(&*chunk.input);
        let walked = self.walk(chunk, &plan.ordered, Rank::Records);
        self.show_progress();
        walked.and(self.with.journal.flush().map_err(Stopped::from))?;
        match (fault, chunk.input.origin()) {
            (None, origin) => {
                let is_due = self.is_checkpoint_due(origin.is_some_and(|origin| origin.ends_file));
                // These may be the last records, which must not be published before the last rules are judged.
                let has_last_rules =
                    !plan.properties.is_endless && (plan.tolerance.min_rows > 0 || !plan.requirements.is_empty());
                self.holds_checkpoint |= is_due && has_last_rules;
                if is_due && !has_last_rules { self.checkpoint() } else { Ok(()) }
            }
            (Some((Some(line), fault)), Some(origin)) => {
                Err(Fault::new(format!("{} line {}: {fault}", origin.shown, chunk.numbering.line + line)).into())
            }
            (Some((_, fault)), _) => Err(fault.into()),
        }
    }

    fn walk(&mut self, chunk: &mut Chunk, stretch: &Stretch, rank: Rank) -> Result<(), Stopped> {
        let mut reach = Reach::default();
        let walked = self.walk_parts(chunk, stretch, rank, &mut reach);
        self.with.ledger.count_visits(&chunk.visits, &reach);
        walked
    }

    fn walk_parts(
        &mut self,
        chunk: &mut Chunk,
        stretch: &Stretch,
        rank: Rank,
        reach: &mut Reach,
    ) -> Result<(), Stopped> {
        let (all, live, mut pending) = (0..chunk.input.rows(), chunk.live.clone(), std::mem::take(&mut chunk.effects));
        if all.is_empty() && rank == Rank::Records {
            self.heed_cancel()?;
            self.advance(&*chunk.input, all.clone());
        }
        let mut at = 0;
        while at < all.end {
            let mut most = match self.with.plan.commit.filter(|_| rank == Rank::Records) {
                _ if stretch.order == Order::Records => 1,
                Some(Every::Records(every)) => every - self.records % every,
                _ => u64::MAX,
            };
            if let Some(record) = self.positions.next_drain().filter(|_| rank == Rank::Records) {
                most = most.min(record.saturating_sub(self.records).max(1));
            }
            let next_group = stretch.group.and_then(|size| live.get(live.partition_point(|&row| row < at) + size));
            let rows = at..at + most.min((next_group.unwrap_or(&all.end) - at).into()) as u32;
            let mut effects = pending.part(&rows, &all);
            if rank == Rank::Records {
                self.heed_cancel()?;
            }
            // A record that goes alone has its rows judged as its blocks give them.
            let goes_alone = stretch.order == Order::Records && !stretch.steps.is_empty();
            if goes_alone {
                self.leave_out_published(chunk, &mut effects)?;
            }
            if !stretch.steps.is_empty() {
                chunk.live = live.within(rows.clone());
                effects = self.run_in_order(chunk, stretch, effects);
            }
            if !goes_alone {
                self.leave_out_published(chunk, &mut effects)?;
            }
            self.leave_out_sent(chunk, &mut effects)?;
            while at < rows.end {
                let (end, refused) = self.next_edge(&effects, at..rows.end, rank)?;
                let mut part = effects.part(&(at..end), &rows);
                for refusal in refused.into_iter().filter(|refusal| refusal.at.row < end) {
                    part.refuse(refusal.at, refusal.block, refusal.what);
                    reach.refused.push(refusal.at);
                }
                self.settle(chunk, part, at..end, rank, reach)?;
                at = end;
                if rank == Rank::Records {
                    self.drain_folds(false)?;
                    self.drain_as_before()?;
                }
            }
            if rank == Rank::Records && at < all.end {
                self.checkpoint_if_due()?;
            }
        }
        Ok(())
    }

    pub(crate) fn heed_cancel(&self) -> Result<(), Stopped> {
        if self.with.cancel.reason().is_some() { Err(Halt::Canceled.into()) } else { Ok(()) }
    }

    fn run_in_order(&mut self, chunk: &mut Chunk, stretch: &Stretch, effects: Effects) -> Effects {
        chunk.effects = effects;
        chunk.allowance = Some(self.with.ledger.allowance());
        if stretch.order == Order::Records {
            self.positions.start_record();
            let (positions, folds) = (std::mem::take(&mut self.positions), std::mem::take(&mut self.folds));
            chunk.in_order = Some(InOrder { open: Vec::new(), positions, folds });
        }
        // For one record, reading the clock would take as long as a step, so one in many stands for them.
        let stands_for = if stretch.order == Order::Records && self.records >= 1000 { 17 } else { 1 };
        for step in &stretch.steps {
            if self.records.is_multiple_of(stands_for) {
                self.with.ledger.clock.add(step.id, step.timed(chunk) * stands_for as f64);
            } else {
                step.run(chunk);
            }
        }
        if let Some(record) = &mut chunk.in_order {
            self.positions = std::mem::take(&mut record.positions);
            self.folds = std::mem::take(&mut record.folds);
        }
        chunk.effects.sort();
        std::mem::take(&mut chunk.effects)
    }

    /// Where the next part ends, and the rows in it that folds refuse.
    fn next_edge(
        &mut self,
        effects: &Effects,
        rows: Range<u32>,
        rank: Rank,
    ) -> Result<(u32, Vec<Effect<String>>), Fault> {
        let plan = self.with.plan.clone();
        // An exit saves the source's position from before the first record that is not wholly published.
        let marks_exit = rank == Rank::Records && plan.can_exit && self.keeps_place();
        let shares_databases = plan.outlets.iter().filter(|outlet| outlet.transaction().is_some()).count() > 1;
        let (mut end, mut refused) = (rows.end, Vec::new());
        for (at, outlet) in plan.outlets.iter().enumerate() {
            let (given, places) = (&effects.given[at], effects.given[at].of(&rows));
            let Some(first) = given.positions[places.clone()].first() else { continue };
            if let Some(fold) = &self.folds[at] {
                let screened = fold.check_rows(given.payload.columns(), &given.positions, places.start, &|row| {
                    !effects.is_error_row(row)
                });
                end = end.min(screened.pause_after.map_or(end, |row| row + 1));
                refused.extend(screened.refused.into_iter().map(|(place, what)| Effect {
                    at: given.positions[place],
                    block: outlet.block,
                    what,
                }));
            }
            let Some(size) = outlet.batch() else { continue };
            let held = self.holdings[at].batch.len();
            if marks_exit && held == 0 {
                end = end.min(first.row.max(rows.start + 1));
                if first.row == rows.start {
                    self.holdings[at].before_batch = Some(self.present_point()?);
                }
            } else if marks_exit
                || outlet.batch_sender().is_some()
                || (shares_databases && outlet.transaction().is_some())
            {
                let completing = given.positions[places].get(size.saturating_sub(held + 1));
                end = end.min(completing.map_or(end, |position| position.row + 1));
            }
        }
        if let Some(halt) = effects.halts.iter().find(|halt| halt.at.row >= rows.start).filter(|_| marks_exit) {
            end = end.min(halt.at.row.max(rows.start + 1));
            self.before_exit = (halt.at.row == rows.start).then(|| self.present_point()).transpose()?;
        }
        refused.sort_by_key(|refusal| refusal.at);
        Ok((end, refused))
    }

    /// Moves past records that are finished.
    pub(super) fn advance(&mut self, input: &dyn Input, rows: Range<u32>) {
        self.records += rows.len() as u64;
        self.unseen.retain(|&field| rows.is_empty() || !input.has_field(field, rows.clone()));
        if let Some(origin) = input.origin() {
            self.positions.note_file(&origin.shown);
            self.is_inside_file = !(origin.ends_file && rows.end == input.rows());
        }
        if let Some(observer) = &mut self.with.observer {
            observer.finished(input, rows.clone(), self.records + 1 - rows.len() as u64);
        }
        if let Some(cursor) = &mut self.with.cursor {
            cursor.advance(input, rows);
        }
    }

    /// Runs each fold's `do` on the groups that are ready.
    pub(super) fn drain_folds(&mut self, at_end: bool) -> Result<(), Stopped> {
        let plan = self.with.plan.clone();
        for (at, outlet) in plan.outlets.iter().enumerate() {
            let OutletKind::Fold { body, .. } = &outlet.kind else { continue };
            while let Some(columns) = self.folds[at].as_mut().map(|fold| fold.drain(at_end)).transpose()?.flatten() {
                self.with.context.stop.check()?;
                let names = body.fields.iter().map(|field| field.name.clone()).collect();
                let mut groups = self.derived_chunk(Table { names, columns, origin: None });
                self.walk(&mut groups, &body.stretch, Rank::Groups).inspect_err(|_| self.has_left_groups = true)?;
            }
        }
        Ok(())
    }

    /// Gives error rows to the flow's `errors: {to}`.
    pub(super) fn forward_errors(&mut self, mut rows: Vec<ErrorRow>) -> Result<(), Stopped> {
        let plan = self.with.plan.clone();
        let Some(body) = plan.errors_to.as_ref().filter(|_| !rows.is_empty()) else { return Ok(()) };
        // No column holds a row that did not parse, or a key that the first record lacked, so they go with the message.
        let may_lack_keys = plan.schema().is_open && wants_whole_errors(&plan, &body.fields);
        let message = |row: &ErrorRow| {
            let mut rest = row.unparsed.clone();
            if rest.is_none() && may_lack_keys && !row.is_group {
                rest =
                    members_besides(&row.fields, &body.fields).map(|members| format!("its other keys are {members}"));
            }
            Some(rest.map_or(row.message(), |text| format!("{}: {text}", row.message())))
        };
        let messages = Column::of_texts(Type::Text, rows.iter().map(message).collect());
        // A group's fields are not the source's, and its message has them.
        rows.iter_mut().filter(|row| row.is_group).for_each(|row| row.fields = "{}".into());
        let mut chunk = self.derived_chunk(ErrorRowInput {
            fields: body.fields.clone(),
            known: body.fields.len(),
            rows,
            value_format: Default::default(),
            origin: None,
        });
        chunk.set(plan.error_slot, Arc::new(messages));
        self.walk(&mut chunk, &body.stretch, Rank::ErrorRows)
    }

    fn derived_chunk(&self, input: impl Input) -> Chunk {
        let mut chunk = Chunk::new(Arc::new(input), self.with.context.clone());
        chunk.numbering = Numbering { record: self.records, line: 0, is_derived: true };
        chunk
    }

    /// When the next timed checkpoint is due, if there is anything to publish.
    pub fn next_checkpoint(&self) -> Option<Instant> {
        match self.with.plan.commit {
            Some(Every::Interval(interval)) if self.records > self.last_phase.records && !self.holds_checkpoint => {
                // However slow a Write phase is, the records get as much time before the next.
                Some(self.last_phase.started + interval.max(2 * self.last_phase.took))
            }
            _ => None,
        }
    }

    pub fn checkpoint_if_due(&mut self) -> Result<(), Stopped> {
        if self.is_checkpoint_due(false) { self.checkpoint() } else { Ok(()) }
    }

    fn is_checkpoint_due(&self, at_end_of_file: bool) -> bool {
        let is_due = match self.with.plan.commit {
            Some(Every::Records(every)) => self.records > self.last_phase.records && self.records.is_multiple_of(every),
            Some(Every::File) => at_end_of_file,
            _ => self.next_checkpoint().is_some_and(|due| Instant::now() >= due),
        };
        let is_full =
            self.records > self.last_phase.records && self.with.cursor.as_ref().is_some_and(|cursor| cursor.is_full());
        is_due || is_full
    }
}

/// Whether `errors: {to}` has fixed columns, and no `fields` that leaves some of the record out on purpose.
fn wants_whole_errors(plan: &Plan, fields: &[Field]) -> bool {
    let outlet = plan.outlets.iter().find(|outlet| outlet.role() == Some(Role::Errors));
    let Some(target) = outlet.and_then(|outlet| outlet.target()) else { return false };
    let has_column = |field: &Field| target.columns().iter().any(|column| same_name(&column.name, &field.name));
    !target.takes_any_key() && plan.takes_every_field && fields.iter().all(has_column)
}

/// The members of a record that none of `fields` takes, as an object, if it has any.
fn members_besides(record: &str, fields: &[Field]) -> Option<String> {
    let mut members = Vec::new();
    json::members(record.as_bytes(), 0, 0, |key, value| members.push((json::unquote(&record[key]), &record[value])))
        .ok()?;
    let keys = members.iter().map(|(key, _)| &**key);
    let taken: Vec<usize> = fields.iter().filter_map(|field| find_name(keys.clone(), &field.name)).collect();
    let others = members.iter().enumerate().filter(|(at, _)| !taken.contains(at));
    let others: Vec<(&str, &str)> = others.map(|(_, (key, value))| (&**key, *value)).collect();
    (!others.is_empty()).then(|| json::object(others))
}
