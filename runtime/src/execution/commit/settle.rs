//! Applies the effects of some neighbouring records.

use std::ops::Range;

use weir_expr::Level;

use super::ledger::Reach;
use super::parts::Rank;
use super::refusals::{self, Feed};
use super::{Committer, Stopped};
use crate::base::Fault;
use crate::base::record_id::{FileId, RowOrigin};
use crate::store::ErrorRow;
use crate::traits::effects::{Effect, Effects, Halt};
use crate::traits::{Chunk, Position};

const END: Position = Position { row: u32::MAX, step: u32::MAX };

impl Committer {
    pub(super) fn settle(
        &mut self,
        chunk: &mut Chunk,
        mut effects: Effects,
        rows: Range<u32>,
        rank: Rank,
        reach: &mut Reach,
    ) -> Result<(), Stopped> {
        self.apply_to_databases(chunk, &mut effects, &rows, reach)?;
        if let Some(error) = effects.errors.first().filter(|_| rank == Rank::ErrorRows) {
            return Err(Fault::new(format!("cannot publish an error row: {}", error.what)).into());
        }
        let mut stop = self.judge(chunk, &effects, &[], rank);
        // The records that filled a batch are counted and logged even if it cannot be sent.
        let mut sent = self.fill_batches(chunk, &mut effects, stop.as_ref(), rank);
        let refused = sent.as_mut().map(std::mem::take).unwrap_or_default();
        if !refused.is_empty() {
            stop = self.judge(chunk, &effects, &refused, rank);
        }
        let cut = stop.as_ref().map_or(END, |stop| stop.at);
        let reached = rows.start..cut.row.saturating_add(1).min(rows.end);
        reach.cut = Some(cut.min(Position::after(rows.end - 1)));
        if rank == Rank::Records {
            self.with.ledger.count_records(reached.len() as u64);
            self.advance(&*chunk.input, reached);
        }
        let error_rows = self.record(chunk, &effects, refused, cut, rank)?;
        let will_publish = sent.is_ok() && stop.as_ref().is_none_or(|stop| matches!(stop.what, Halt::Exit(_)));
        let outlets = self.with.plan.outlets.iter().zip(&effects.given);
        let last_row = cut.row..cut.row.saturating_add(1);
        let has_written =
            outlets.into_iter().any(|(outlet, given)| outlet.can_publish() && !given.of(&last_row).is_empty());
        // A record that has written is done with, unless an error has kept it from its later targets.
        let is_cut_short = stop.as_ref().is_some_and(|stop| {
            matches!(&stop.what, Halt::Exit(exit) if exit.error.is_some()) && self.with.plan.writes_after(stop.block)
        });
        self.exit_record_has_written |=
            rank == Rank::Records && stop.is_some() && (has_written || effects.already_published.contains(&cut.row));
        if rank == Rank::Records && self.exit_record_has_written && !is_cut_short {
            self.before_exit = None;
        }
        if rank == Rank::Records && stop.is_some() {
            self.exit_record = Some(chunk.record_number(cut.row.min(rows.end - 1)));
        }
        if rank == Rank::Records {
            self.report_keys(chunk, &effects, cut);
        }
        self.deliver(chunk, effects, cut, will_publish, rank)?;
        sent?;
        if will_publish {
            self.forward_errors(error_rows)?;
        }
        stop.map_or(Ok(()), |stop| Err(Stopped { halt: stop.what, block: Some(stop.block) }))
    }

    fn apply_to_databases(
        &mut self,
        chunk: &mut Chunk,
        effects: &mut Effects,
        rows: &Range<u32>,
        reach: &mut Reach,
    ) -> Result<(), Fault> {
        if let Some(record) = chunk.in_order.take() {
            let is_broken = effects.halts.iter().any(|halt| matches!(halt.what, Halt::Fault(_)));
            let keep = !effects.is_error_row(rows.start);
            return record.open.iter().filter(|_| !is_broken).try_for_each(|transaction| transaction.release(keep));
        }
        let outlets = self.with.plan.outlets.iter().enumerate().filter(|(at, outlet)| {
            outlet.transaction().is_some() && outlet.batch().is_none() && !effects.given[*at].positions.is_empty()
        });
        let outlets: Vec<_> = outlets.collect();
        if outlets.is_empty() {
            return Ok(());
        }
        let given = std::mem::take(&mut effects.given);
        let feeds: Vec<Feed> = outlets
            .into_iter()
            .filter_map(|(at, outlet)| Feed::new(outlet, &given[at].positions, &given[at].payload))
            .collect();
        let started = std::time::Instant::now();
        reach.refused.extend(refusals::apply(&feeds, effects, self.with.ledger.allowance().errors));
        self.with.ledger.clock.add(feeds[0].block, started.elapsed().as_secs_f64());
        effects.given = given;
        Ok(())
    }

    /// The first stop: one that a block made, or an error row or warning past the tolerance.
    fn judge(
        &mut self,
        chunk: &Chunk,
        effects: &Effects,
        refused: &[Effect<ErrorRow>],
        rank: Rank,
    ) -> Option<Effect<Halt>> {
        if effects.halts.is_empty() && effects.errors.is_empty() && effects.log.is_empty() && refused.is_empty() {
            return None;
        }
        let allowance = self.with.ledger.allowance();
        let past = |left: u64| usize::try_from(left).unwrap_or(usize::MAX);
        let mut errors: Vec<Result<&Effect<String>, &Effect<ErrorRow>>> =
            effects.errors.iter().map(Ok).chain(refused.iter().map(Err)).collect();
        errors.sort_by_key(|error| error.map_or_else(|refused| refused.at, |error| error.at));
        let error = errors.get(past(allowance.errors)).map(|error| {
            let (at, block, message) = match error {
                Ok(error) => (error.at, error.block, self.error_row(chunk, error, rank).message()),
                Err(refused) => (refused.at, refused.block, refused.what.message()),
            };
            Effect { at, block, what: self.with.ledger.too_many_errors(&message) }
        });
        let warning =
            effects.log.iter().filter(|entry| entry.what.level == Level::Warning).nth(past(allowance.warnings)).map(
                |entry| {
                    let what = self
                        .with
                        .ledger
                        .too_many_warnings(chunk.record_number(entry.at.row), &effects.text[entry.what.text.clone()]);
                    Effect { at: entry.at, block: entry.block, what }
                },
            );
        [effects.halts.first().cloned(), error, warning].into_iter().flatten().min_by_key(|stop| stop.at)
    }

    pub(super) fn error_row(&self, chunk: &Chunk, error: &Effect<String>, rank: Rank) -> ErrorRow {
        let (input, row) = (&chunk.input, error.at.row);
        ErrorRow {
            flow: self.with.state_store.flow.clone(),
            task: self.with.journal.task,
            block: self.with.plan.label(error.block).to_owned(),
            record: chunk.record_number(row),
            file: input.origin().map(|origin| origin.shown.to_string()),
            line: input.line(row).map(|line| chunk.numbering.line + line),
            reason: self.with.journal.scrub(&error.what),
            fields: input.record(row),
            unparsed: input.unparsed(row),
            is_group: rank == Rank::Groups,
            id: input.id(row),
            key: input.key(row),
        }
    }

    /// Logs, keeps and counts everything up to `cut`. Returns the error rows if they are to be published too.
    fn record(
        &mut self,
        chunk: &Chunk,
        effects: &Effects,
        refused: Vec<Effect<ErrorRow>>,
        cut: Position,
        rank: Rank,
    ) -> Result<Vec<ErrorRow>, Fault> {
        let may_hold_secrets = !effects.text.is_empty() && self.with.journal.secrets.may_be_in(&effects.text);
        for Effect { at, block, what } in effects.log.iter().take_while(|entry| entry.at <= cut) {
            self.with.ledger.count_entry(what.level, *block);
            let (label, message) = (self.with.plan.label(*block), &effects.text[what.text.clone()]);
            let scrubbed = may_hold_secrets.then(|| self.with.journal.scrub(message));
            self.with.journal.entry(
                what.level,
                Some(label),
                Some(chunk.record_number(at.row)),
                scrubbed.as_deref().unwrap_or(message),
            )?;
        }
        let errors = effects.errors.iter().take_while(|error| error.at <= cut);
        let mut errors: Vec<_> = errors
            .map(|error| Effect { at: error.at, block: error.block, what: self.error_row(chunk, error, rank) })
            .collect();
        errors.extend(refused.into_iter().filter(|refused| refused.at <= cut));
        errors.sort_by_key(|error| error.at);
        self.keep_errors(errors)
    }

    pub(super) fn keep_errors(&mut self, errors: Vec<Effect<ErrorRow>>) -> Result<Vec<ErrorRow>, Fault> {
        let mut forwarded = Vec::new();
        for Effect { block, what: row, .. } in errors {
            if self.with.observer.as_mut().is_some_and(|observer| !row.is_group && !observer.rejected(&row)) {
                continue;
            }
            let origin = RowOrigin {
                record: row.record,
                id: row.id,
                is_group: row.is_group,
                file: FileId::of(row.file.as_deref()),
            };
            self.positions.reject(origin, |at| self.with.plan.is_replayed_to(at));
            self.with.context.calls.iter().for_each(|calls| calls.reject(origin));
            self.with.ledger.count_error(block);
            self.with.cursor.iter_mut().for_each(|cursor| cursor.reject(row.record));
            forwarded.extend(self.with.plan.errors_to.is_some().then(|| row.clone()));
            self.with.journal.error_row(row)?;
        }
        Ok(forwarded)
    }

    /// Tells the observer of the keys that stand. Those of a batch wait until it is sent.
    fn report_keys(&mut self, chunk: &Chunk, effects: &Effects, cut: Position) {
        let Some(observer) = &mut self.with.observer else { return };
        for key in effects.keys.iter().filter(|key| key.at <= cut && !effects.is_error_row(key.at.row)) {
            let (outlet, hash) = key.what;
            let (record, batch) = (chunk.record_number(key.at.row), &mut self.holdings[outlet].batch);
            if batch.first_record().is_some_and(|first| record >= first) {
                batch.keys.push((record, hash));
            } else {
                observer.wrote(record, hash);
            }
        }
    }

    /// Counts the rows that stand, and gives them to folds and to sinks with no batch.
    fn deliver(
        &mut self,
        chunk: &Chunk,
        mut effects: Effects,
        cut: Position,
        will_publish: bool,
        rank: Rank,
    ) -> Result<(), Fault> {
        let given = std::mem::take(&mut effects.given);
        for (at, (outlet, given)) in self.with.plan.outlets.iter().zip(given).enumerate() {
            let holding = &mut self.holdings[at];
            let standing = effects.standing(&given, cut);
            let count = standing.as_ref().map_or(given.positions.len(), Vec::len) as u64;
            self.with.ledger.count_given(outlet.role(), count as i64);
            if count == 0 || outlet.batch().is_some() {
                continue;
            }
            if outlet.batch_sender().is_some() {
                self.with.ledger.counts.target_rows += count;
                continue;
            }
            holding.staged += count;
            holding.has_groups |= rank == Rank::Groups;
            if self.positions.is_noting() {
                for nth in 0..count as usize {
                    let place = standing.as_ref().map_or(nth, |places| places[nth] as usize);
                    self.positions.note(at, chunk.origin(given.positions[place].row))?;
                }
            }
            let started = std::time::Instant::now();
            let payload = move || standing.map(|places| given.payload.take(&places)).unwrap_or(given.payload);
            match (&mut self.folds[at], &mut holding.sink) {
                (Some(fold), _) => fold.add(payload().columns())?,
                (_, Some(sink)) if will_publish => sink.write(payload())?,
                _ => {}
            }
            self.with.ledger.clock.add(outlet.block, started.elapsed().as_secs_f64());
        }
        Ok(())
    }
}
