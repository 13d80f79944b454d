//! Applies the effects of some neighbouring records: to databases first, because they may refuse rows; then the
//! tolerance decides where the flow stops; then all that stands goes to the log, the files and the folds.

use std::ops::Range;
use std::time::Instant;

use super::counters::Applied;
use super::parts::RowKind;
use super::refusals::{self, TableRows};
use super::{Committer, Stopped};
use crate::base::Fault;
use crate::store::ErrorRow;
use crate::traits::effects::{Effect, Effects, Halt};
use crate::traits::{Chunk, Position};

impl Committer {
    /// `effects` are those of `rows`.
    pub(super) fn apply_part(
        &mut self,
        chunk: &mut Chunk,
        mut effects: Effects,
        rows: Range<u32>,
        kind: RowKind,
        applied: &mut Applied,
    ) -> Result<(), Stopped> {
        self.apply_to_databases(chunk, &mut effects, &rows)?;
        applied.refused.extend(&effects.refused);
        if kind == RowKind::ErrorRows
            && let Some(error) = effects.errors.first()
        {
            return Err(Fault::new(format!("cannot publish an error row: {}", error.what)).into());
        }

        let mut stop = self.first_stop(chunk, &effects, &[], kind);
        // The records that filled a batch are counted and logged even if it cannot be sent.
        let (late_refusals, batch_fault) = match self.fill_batches(chunk, &mut effects, stop.as_ref(), kind) {
            Ok(refused) => (refused, None),
            Err(fault) => (Vec::new(), Some(fault)),
        };
        if !late_refusals.is_empty() {
            stop = self.first_stop(chunk, &effects, &late_refusals, kind);
        }
        let end = Position::after(rows.end - 1);
        let cut = stop.as_ref().map_or(end, |stop| stop.at.min(end));
        applied.up_to = Some(cut);

        self.note_finished(chunk, rows.start..cut.row + 1, kind);
        for warning in effects.warnings.iter().take_while(|warning| warning.at <= cut) {
            self.run.counters.count_warning(warning.block);
        }
        self.run.log.release(chunk, &effects, cut)?;
        let to_forward = self.keep_errors(self.error_rows(chunk, &effects, late_refusals, cut, kind))?;
        if kind == RowKind::Records
            && let Some(stop) = &stop
        {
            self.note_last_record(chunk, &effects, stop, cut.row);
        }
        if matches!(kind, RowKind::Records | RowKind::HeldRecords) {
            self.report_keys(chunk, &effects, cut);
        }

        let will_publish = batch_fault.is_none() && stop.as_ref().is_none_or(|stop| matches!(stop.what, Halt::Exit(_)));
        self.deliver(chunk, effects, cut, will_publish, kind)?;
        if let Some(fault) = batch_fault {
            return Err(fault.into());
        }
        if will_publish {
            self.forward_errors(to_forward)?;
        }
        stop.map_or(Ok(()), |stop| Err(Stopped { halt: stop.what, block: Some(stop.block) }))
    }

    fn note_finished(&mut self, chunk: &Chunk, rows: Range<u32>, kind: RowKind) {
        let count = rows.len() as u64;
        match (kind, &mut self.pass) {
            (RowKind::Records, _) => {
                self.run.counters.count_records(count);
                self.advance(&*chunk.input, rows);
            }
            (RowKind::HeldRecords, Some(pass)) => pass.left -= count,
            (RowKind::Groups, _) => self.held_groups_left = self.held_groups_left.saturating_sub(count),
            _ => {}
        }
    }

    fn apply_to_databases(&mut self, chunk: &mut Chunk, effects: &mut Effects, rows: &Range<u32>) -> Result<(), Fault> {
        // A record that went alone has applied its rows already, under savepoints that are still open.
        if let Some(record) = chunk.sole_record.take() {
            if effects.halts.iter().any(|halt| matches!(halt.what, Halt::Fault(_))) {
                return Ok(());
            }
            let keep = !effects.is_error_row(rows.start);
            return record.open.iter().try_for_each(|transaction| transaction.release(keep));
        }
        let given = std::mem::take(&mut effects.given);
        let mut tables = Vec::new();
        for (outlet, rows) in self.run.plan.outlets.iter().zip(&given) {
            if outlet.batch().is_none() && !rows.positions.is_empty() {
                tables.extend(TableRows::new(outlet, &rows.positions, &rows.payload));
            }
        }
        if let Some(first) = tables.first() {
            let started = Instant::now();
            refusals::apply(&tables, effects, self.run.counters.allowance().errors);
            self.run.counters.busy.add(first.block, started.elapsed().as_secs_f64());
        }
        effects.given = given;
        Ok(())
    }

    /// The first stop: one that a block made, or an error row or warning past the tolerance.
    fn first_stop(
        &mut self,
        chunk: &Chunk,
        effects: &Effects,
        late_refusals: &[Effect<ErrorRow>],
        kind: RowKind,
    ) -> Option<Effect<Halt>> {
        if effects.errors.is_empty() && effects.warnings.is_empty() && late_refusals.is_empty() {
            return effects.halts.first().cloned();
        }
        let allowance = self.run.counters.allowance();
        let error = self.error_past(allowance.errors, chunk, effects, late_refusals, kind);
        let warning = self.warning_past(allowance.warnings, chunk, effects);
        [effects.halts.first().cloned(), error, warning].into_iter().flatten().min_by_key(|stop| stop.at)
    }

    /// The stop at the error row that comes after the first `allowed`.
    fn error_past(
        &self,
        allowed: u64,
        chunk: &Chunk,
        effects: &Effects,
        late_refusals: &[Effect<ErrorRow>],
        kind: RowKind,
    ) -> Option<Effect<Halt>> {
        let allowed = usize::try_from(allowed).ok()?;
        if effects.errors.len() + late_refusals.len() <= allowed {
            return None;
        }
        let errors = self.error_rows(chunk, effects, late_refusals.to_vec(), Position::after(u32::MAX), kind);
        let Effect { at, block, what } = &errors[allowed];
        Some(Effect { at: *at, block: *block, what: self.run.counters.too_many_errors(&what.message()) })
    }

    /// The stop at the warning that comes after the first `allowed`.
    fn warning_past(&self, allowed: u64, chunk: &Chunk, effects: &Effects) -> Option<Effect<Halt>> {
        let &Effect { at, block, .. } = effects.warnings.get(usize::try_from(allowed).ok()?)?;
        let sent = chunk.sent_log.as_ref().and_then(|(_, entries)| entries.message_at(at));
        let message = sent.or_else(|| effects.log.message_at(at)).unwrap_or_default();
        Some(Effect { at, block, what: self.run.counters.too_many_warnings(chunk.record_number(at.row), message) })
    }

    /// Notes what decides whether the record that has stopped the flow is read again.
    fn note_last_record(&mut self, chunk: &Chunk, effects: &Effects, stop: &Effect<Halt>, row: u32) {
        let plan = &self.run.plan;
        let mut outlets = plan.outlets.iter().zip(&effects.given);
        let has_given_row =
            outlets.any(|(outlet, given)| outlet.can_publish() && !given.of(&(row..row + 1)).is_empty());
        self.exit_record = Some(chunk.record_number(row));
        self.exit_record_has_written |= has_given_row || effects.already_published.contains(&row);
        // A record that has written is done with, unless an error has kept it from its later targets.
        let has_error = matches!(&stop.what, Halt::Exit(exit) if exit.error.is_some());
        if self.exit_record_has_written && !(has_error && plan.writes_after(stop.block)) {
            self.before_exit = None;
        }
    }

    /// Tells the observer of the keys that stand. Those of a batch wait until it is sent.
    fn report_keys(&mut self, chunk: &Chunk, effects: &Effects, cut: Position) {
        let Some(observer) = &mut self.run.observer else { return };
        for key in effects.keys.iter().filter(|key| key.at <= cut && !effects.is_error_row(key.at.row)) {
            let (outlet, hash) = key.what;
            let record = chunk.record_number(key.at.row);
            let batch = &mut self.outlets[outlet].batch;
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
        kind: RowKind,
    ) -> Result<(), Fault> {
        let all_given = std::mem::take(&mut effects.given);
        for (at, (outlet, given)) in self.run.plan.outlets.iter().zip(all_given).enumerate() {
            let standing = effects.standing(&given, cut);
            let count = standing.as_ref().map_or(given.positions.len(), Vec::len);
            self.run.counters.count_given(outlet.role(), count as i64);
            if count == 0 || outlet.batch().is_some() {
                continue;
            }
            // With no batch, the block has sent them.
            if outlet.batch_sender().is_some() {
                self.run.counters.counts.target_rows += count as u64;
                continue;
            }
            let state = &mut self.outlets[at];
            // What is held is not published yet, so no position notes it.
            let is_held = self.holders[at].is_some();
            if is_held {
                state.held += count as u64;
            } else {
                state.staged += count as u64;
                state.has_groups |= kind == RowKind::Groups;
            }
            if self.positions.is_noting() && !is_held {
                for nth in 0..count {
                    let place = standing.as_ref().map_or(nth, |places| places[nth] as usize);
                    self.positions.note(at, chunk.origin(given.positions[place].row))?;
                }
            }
            let started = Instant::now();
            let payload = move || match standing {
                Some(places) => given.payload.take(&places),
                None => given.payload,
            };
            if let Some(fold) = &mut self.folds[at] {
                fold.add(payload().columns())?;
            } else if let Some(holder) = &mut self.holders[at] {
                holder.add(payload())?;
            } else if let Some(sink) = &mut state.sink
                && will_publish
            {
                sink.write(payload())?;
            }
            self.run.counters.busy.add(outlet.block, started.elapsed().as_secs_f64());
        }
        Ok(())
    }
}
