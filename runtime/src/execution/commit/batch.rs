//! `batch: N`: rows held until there are enough.
//!
//! A batch holds only the rows of finished records, and never splits a record's rows. So it is complete at the end of
//! the record that brings it to N or more.

use super::parts::RowKind;
use super::refusals::{self, TableRows};
use super::{Committer, Stopped};
use crate::base::record_id::RowOrigin;
use crate::base::{Fault, Payload, RecordId};
use crate::planning::plan::Outlet;
use crate::store::ErrorRow;
use crate::traits::effects::{Effect, Effects, Halt, OutletRows};
use crate::traits::target::BatchSender;
use crate::traits::{Chunk, Position};

/// The rows that a block holds.
#[derive(Default)]
pub(super) struct Batch {
    payload: Payload,
    /// If the target can refuse: each row's record, as a place in `records`.
    owners: Vec<Position>,
    /// What the held records would be as error rows. Their chunks are gone by the time they are refused.
    records: Vec<ErrorRow>,
    /// Where each row comes from, if the flow has a use for that.
    origins: Vec<RowOrigin>,
    /// The number of the first record that has a row in it.
    first_record: Option<u64>,
    pub has_groups: bool,
    /// For the observer: each held record's number, and a key that it writes.
    pub keys: Vec<(u64, RecordId)>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.payload.len()
    }

    pub fn first_record(&self) -> Option<u64> {
        self.first_record
    }
}

/// Where each batch that these rows complete ends among them, if `held` rows come before them.
fn batch_ends(positions: &[Position], held: usize, size: usize) -> Vec<usize> {
    let mut ends = Vec::new();
    let mut completing = size.saturating_sub(held + 1);
    while let Some(last) = positions.get(completing) {
        let end = positions.partition_point(|position| position.row <= last.row);
        ends.push(end);
        completing = end.saturating_add(size - 1);
    }
    ends
}

fn origins_of(chunk: &Chunk, positions: &[Position]) -> Vec<RowOrigin> {
    if chunk.context.needs_ids { positions.iter().map(|at| chunk.origin(at.row)).collect() } else { Vec::new() }
}

/// The rows that a target has refused: each one's record, and the reason.
type Refused = Vec<(u32, String)>;

impl Committer {
    /// Adds the rows that stand to their batches, and sends those that are complete. Returns the records refused, each
    /// at the position where its batch was sent.
    pub(super) fn fill_batches(
        &mut self,
        chunk: &Chunk,
        effects: &mut Effects,
        stop: Option<&Effect<Halt>>,
        kind: RowKind,
    ) -> Result<Vec<Effect<ErrorRow>>, Fault> {
        // The record that exits is finished; one that stops the flow in any other way is not.
        let finished = match stop {
            None => u32::MAX,
            Some(Effect { at, what: Halt::Exit(_), .. }) => at.row + 1,
            Some(stop) => stop.at.row,
        };
        let mut refused = Vec::new();
        if finished == 0 {
            return Ok(refused);
        }
        for at in 0..self.outlets.len() {
            let Some(size) = self.run.plan.outlets[at].batch() else { continue };
            let rows = match effects.standing(&effects.given[at], Position::after(finished - 1)) {
                Some(places) => effects.given[at].take(&places),
                None => {
                    let given = &mut effects.given[at];
                    OutletRows { positions: given.positions.clone(), payload: std::mem::take(&mut given.payload) }
                }
            };
            if !rows.positions.is_empty() {
                self.fill_batch(at, size, chunk, rows, kind, &mut refused)?;
            }
        }
        Ok(refused)
    }

    fn fill_batch(
        &mut self,
        at: usize,
        size: usize,
        chunk: &Chunk,
        OutletRows { positions, mut payload }: OutletRows,
        kind: RowKind,
        refused: &mut Vec<Effect<ErrorRow>>,
    ) -> Result<(), Fault> {
        let outlet = &self.run.plan.outlets[at];
        let block = outlet.block;
        // A file or table takes all complete batches in one go. A call takes one whole, so its rows are held first.
        let ends = if outlet.batch_sender().is_some() {
            Vec::new()
        } else {
            batch_ends(&positions, self.outlets[at].batch.len(), size)
        };
        let (complete, rest) = positions.split_at(ends.last().copied().unwrap_or(0));
        let rest_payload = payload.split_off(complete.len());
        let sent_at =
            |place: usize| Position::after(positions[ends[ends.partition_point(|&end| end <= place)] - 1].row);

        if !complete.is_empty() {
            refused.extend(self.send_held(at)?.into_iter().map(|what| Effect { at: sent_at(0), block, what }));
            for (row, reason) in self.send(at, complete, origins_of(chunk, complete), payload)? {
                let what = self.error_row(chunk, row, block, &reason, kind);
                refused.push(Effect { at: sent_at(positions.partition_point(|at| at.row < row)), block, what });
            }
            self.outlets[at].has_groups |= kind == RowKind::Groups;
        }
        self.hold(at, chunk, rest, rest_payload, kind);
        // A part of a chunk completes at most one batch of calls.
        if let Some(last) = rest.last()
            && self.outlets[at].batch.len() >= size
        {
            let sent_at = Position::after(last.row);
            refused.extend(self.send_held(at)?.into_iter().map(|what| Effect { at: sent_at, block, what }));
        }
        Ok(())
    }

    fn hold(&mut self, at: usize, chunk: &Chunk, positions: &[Position], payload: Payload, kind: RowKind) {
        let Some(first) = positions.first() else { return };
        let outlet = &self.run.plan.outlets[at];
        if outlet.transaction().is_some() || outlet.batch_sender().is_some() {
            for rows in positions.chunk_by(|a, b| a.row == b.row) {
                let record = self.error_row(chunk, rows[0].row, outlet.block, "", kind);
                let batch = &mut self.outlets[at].batch;
                let row = batch.records.len() as u32;
                batch.owners.extend(rows.iter().map(|position| Position { row, ..*position }));
                batch.records.push(record);
            }
        }
        let batch = &mut self.outlets[at].batch;
        batch.payload.append(payload);
        batch.origins.extend(origins_of(chunk, positions));
        batch.has_groups |= kind == RowKind::Groups;
        match kind {
            RowKind::Records => _ = batch.first_record.get_or_insert(chunk.record_number(first.row)),
            // In their new order, any record's row may be among them.
            RowKind::HeldRecords => batch.first_record = Some(0),
            RowKind::Groups | RowKind::ErrorRows => {}
        }
    }

    /// Sends rows to an outlet's target.
    fn send(
        &mut self,
        at: usize,
        positions: &[Position],
        origins: Vec<RowOrigin>,
        payload: Payload,
    ) -> Result<Refused, Fault> {
        let plan = self.run.plan.clone();
        let outlet = &plan.outlets[at];
        let refused = if let Some(sender) = outlet.batch_sender() {
            self.send_call(sender, positions, origins, &payload)?
        } else if let Some(rows) = TableRows::new(outlet, positions, &payload) {
            self.send_to_table(at, rows, positions, origins)?
        } else {
            self.outlets[at].staged += payload.len() as u64;
            for origin in origins {
                self.positions.note(at, origin)?;
            }
            if let Some(sink) = &mut self.outlets[at].sink {
                sink.write(payload)?;
            }
            Vec::new()
        };
        let is_refused = |position: &&Position| refused.binary_search_by_key(&position.row, |(row, _)| *row).is_ok();
        self.run.counters.count_given(outlet.role(), -(positions.iter().filter(is_refused).count() as i64));
        Ok(refused)
    }

    /// A call is taken or refused whole.
    fn send_call(
        &mut self,
        sender: &dyn BatchSender,
        positions: &[Position],
        origins: Vec<RowOrigin>,
        payload: &Payload,
    ) -> Result<Refused, Fault> {
        let stop = &self.run.context.stop;
        let rows = origins.into_iter().enumerate().map(|(place, origin)| (origin, sender.facts(payload, place)));
        let call = self.run.context.calls.as_ref().map(|calls| calls.open(rows.collect(), stop)).transpose()?;
        let Some(reason) = sender.send(payload, call, stop)? else {
            self.run.counters.counts.target_rows += payload.len() as u64;
            return Ok(Vec::new());
        };
        Ok(positions.chunk_by(|a, b| a.row == b.row).map(|rows| (rows[0].row, reason.clone())).collect())
    }

    fn send_to_table(
        &mut self,
        at: usize,
        rows: TableRows,
        positions: &[Position],
        origins: Vec<RowOrigin>,
    ) -> Result<Refused, Fault> {
        let mut outcome = Effects::default();
        refusals::apply(&[rows], &mut outcome, self.run.counters.allowance().errors);
        if let Some(Effect { what: Halt::Fault(fault), .. }) = outcome.halts.pop() {
            return Err(fault);
        }
        let stands = |position: &Position| !outcome.is_error_row(position.row);
        for (origin, position) in origins.into_iter().zip(positions) {
            if stands(position) {
                self.positions.note(at, origin)?;
            }
        }
        self.outlets[at].staged += positions.iter().filter(|position| stands(position)).count() as u64;
        Ok(outcome.errors.into_iter().map(|error| (error.at.row, error.what)).collect())
    }

    /// Sends what an outlet holds. Returns the records that it refused.
    fn send_held(&mut self, at: usize) -> Result<Vec<ErrorRow>, Fault> {
        let Batch { payload, owners, records, origins, has_groups, keys, .. } =
            std::mem::take(&mut self.outlets[at].batch);
        self.outlets[at].before_batch = None;
        let refused = if payload.is_empty() { Vec::new() } else { self.send(at, &owners, origins, payload)? };
        self.outlets[at].has_groups |= has_groups;
        if let Some(observer) = &mut self.run.observer {
            for (record, key) in keys {
                observer.wrote(record, key);
            }
        }
        let secrets = &self.run.environment.secrets;
        let as_error_row = |(record, reason): (u32, String)| ErrorRow {
            reason: secrets.scrub(&reason),
            ..records[record as usize].clone()
        };
        Ok(refused.into_iter().map(as_error_row).collect())
    }

    /// Sends the batches of these outlets as they stand, as the end of the source and a checkpoint do.
    pub(super) fn complete_batches(&mut self, is_chosen: impl Fn(&Outlet) -> bool) -> Result<(), Stopped> {
        let plan = self.run.plan.clone();
        for (at, outlet) in plan.outlets.iter().enumerate().filter(|(_, outlet)| is_chosen(outlet)) {
            for row in self.send_held(at)? {
                let counters = &mut self.run.counters;
                let past_tolerance =
                    (counters.allowance().errors == 0).then(|| counters.too_many_errors(&row.message()));
                let to_forward =
                    self.keep_errors(vec![Effect { at: Position::after(0), block: outlet.block, what: row }])?;
                if let Some(halt) = past_tolerance {
                    return Err(Stopped { halt, block: Some(outlet.block) });
                }
                self.forward_errors(to_forward)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(rows: &[u32], held: usize, size: usize) -> Vec<usize> {
        batch_ends(&rows.iter().map(|&row| Position::after(row)).collect::<Vec<_>>(), held, size)
    }

    #[test]
    fn a_batch_ends_when_it_has_enough_rows() {
        assert_eq!(ends(&[0, 1, 2, 3, 4, 5, 6], 0, 3), [3, 6]);
        assert_eq!(ends(&[0, 1, 2, 3, 4], 2, 3), [1, 4]);
        assert!(ends(&[0, 1], 0, 3).is_empty());
    }

    #[test]
    fn a_batch_takes_all_the_rows_of_its_last_record() {
        assert_eq!(ends(&[0, 1, 1, 1, 2, 3, 3], 0, 2), [4, 7]);
    }
}
