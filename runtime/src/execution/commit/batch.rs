//! `batch: N`: rows held until there are enough.

use super::parts::Rank;
use super::refusals::{self, Feed};
use super::{Committer, Stopped};
use crate::base::record_id::RowOrigin;
use crate::base::{Fault, Payload, RecordId};
use crate::planning::plan::Outlet;
use crate::store::ErrorRow;
use crate::traits::effects::{Effect, Effects, Halt};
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

impl Committer {
    /// Adds the rows that stand to their batches, and sends those that are complete. Returns the records refused.
    pub(super) fn fill_batches(
        &mut self,
        chunk: &Chunk,
        effects: &mut Effects,
        stop: Option<&Effect<Halt>>,
        rank: Rank,
    ) -> Result<Vec<Effect<ErrorRow>>, Fault> {
        let plan = self.with.plan.clone();
        // The record that exits is finished; one that stops the flow in any other way is not.
        let finished = stop.map_or(u32::MAX, |stop| stop.at.row + u32::from(matches!(stop.what, Halt::Exit(_))));
        let mut refused = Vec::new();
        for (at, outlet) in plan.outlets.iter().enumerate().filter(|_| finished > 0) {
            let Some(size) = outlet.batch().filter(|_| !effects.given[at].positions.is_empty()) else { continue };
            let (positions, payload) = match effects.standing(&effects.given[at], Position::after(finished - 1)) {
                Some(places) => (
                    places.iter().map(|&place| effects.given[at].positions[place as usize]).collect(),
                    effects.given[at].payload.take(&places),
                ),
                None => (effects.given[at].positions.clone(), std::mem::take(&mut effects.given[at].payload)),
            };
            // A courier takes a batch whole, so its rows are all held first. A part completes one such batch at most.
            let bulk = if outlet.batch_sender().is_some() { usize::MAX } else { size };
            // The last row of each batch that is completed, counted in `positions`.
            let (mut ends, mut next) = (Vec::new(), bulk.saturating_sub(self.holdings[at].batch.len() + 1));
            while let Some(last) = positions.get(next) {
                ends.push(next + positions[next..].iter().take_while(|position| position.row == last.row).count());
                next = ends[ends.len() - 1].saturating_add(size - 1);
            }
            let complete = ends.last().copied().unwrap_or(0);
            let as_error_row = |row: u32, committer: &Committer| {
                committer.error_row(
                    chunk,
                    &Effect { at: Position::after(row), block: outlet.block, what: String::new() },
                    rank,
                )
            };
            let mut payload = payload;
            let rest = payload.split_off(complete);
            let origins = |positions: &[Position]| -> Vec<RowOrigin> {
                if chunk.context.needs_ids {
                    positions.iter().map(|at| chunk.origin(at.row)).collect()
                } else {
                    Vec::new()
                }
            };
            if let Some(first_end) = ends.first() {
                let due =
                    |place: usize| Position::after(positions[ends[ends.partition_point(|&end| end <= place)] - 1].row);
                refused.extend(self.send_held(at)?.into_iter().map(|what| Effect {
                    at: due(first_end - 1),
                    block: outlet.block,
                    what,
                }));
                for (row, reason) in self.send(at, &positions[..complete], origins(&positions[..complete]), payload)? {
                    let place = positions.partition_point(|position| position.row < row);
                    refused.push(Effect {
                        at: due(place),
                        block: outlet.block,
                        what: ErrorRow { reason, ..as_error_row(row, self) },
                    });
                }
            }
            let can_refuse = outlet.transaction().is_some() || outlet.batch_sender().is_some();
            for record in positions[complete..].chunk_by(|a, b| a.row == b.row).filter(|_| can_refuse) {
                let kept = as_error_row(record[0].row, self);
                let batch = &mut self.holdings[at].batch;
                batch
                    .owners
                    .extend(record.iter().map(|position| Position { row: batch.records.len() as u32, ..*position }));
                batch.records.push(kept);
            }
            self.holdings[at].has_groups |= rank == Rank::Groups && complete > 0;
            if let Some(first) = positions.get(complete) {
                let batch = &mut self.holdings[at].batch;
                batch.payload.append(rest);
                batch.origins.extend(origins(&positions[complete..]));
                batch.has_groups |= rank == Rank::Groups;
                if rank == Rank::Records {
                    batch.first_record.get_or_insert(chunk.record_number(first.row));
                }
            }
            if let Some(last) = positions.last().filter(|_| self.holdings[at].batch.len() >= size) {
                let (due, block) = (Position::after(last.row), outlet.block);
                refused.extend(self.send_held(at)?.into_iter().map(|what| Effect { at: due, block, what }));
            }
        }
        Ok(refused)
    }

    /// Sends rows to an outlet's target. Returns the records that it refused, with the reasons.
    fn send(
        &mut self,
        at: usize,
        positions: &[Position],
        origins: Vec<RowOrigin>,
        payload: Payload,
    ) -> Result<Vec<(u32, String)>, Fault> {
        let (outlet, holding) = (&self.with.plan.outlets[at], &mut self.holdings[at]);
        if let Some(batch_sender) = outlet.batch_sender() {
            let (calls, stop) = (&self.with.context.calls, &self.with.context.stop);
            let rows =
                origins.into_iter().enumerate().map(|(place, origin)| (origin, batch_sender.facts(&payload, place)));
            let call = calls.as_ref().map(|calls| calls.open(rows.collect(), stop)).transpose()?;
            let Some(reason) = batch_sender.send(&payload, call, stop)? else {
                self.with.ledger.counts.target_rows += payload.len() as u64;
                return Ok(Vec::new());
            };
            self.with.ledger.count_given(outlet.role(), -(payload.len() as i64));
            let (reason, records) = (self.with.journal.scrub(&reason), positions.chunk_by(|a, b| a.row == b.row));
            return Ok(records.map(|record| (record[0].row, reason.clone())).collect());
        }
        holding.staged += payload.len() as u64;
        let Some(feed) = Feed::new(outlet, positions, &payload) else {
            origins.into_iter().try_for_each(|origin| self.positions.note(at, origin))?;
            return holding.sink.as_mut().map_or(Ok(()), |sink| sink.write(payload)).map(|()| Vec::new());
        };
        let mut outcome = Effects::default();
        refusals::apply(&[feed], &mut outcome, self.with.ledger.allowance().errors);
        if let Some(Effect { what: Halt::Fault(fault), .. }) = outcome.halts.pop() {
            return Err(fault);
        }
        for (origin, _) in
            origins.into_iter().zip(positions).filter(|(_, position)| !outcome.is_error_row(position.row))
        {
            self.positions.note(at, origin)?;
        }
        let lost = positions.iter().filter(|position| outcome.is_error_row(position.row)).count();
        holding.staged -= lost as u64;
        self.with.ledger.count_given(outlet.role(), -(lost as i64));
        Ok(outcome.errors.into_iter().map(|error| (error.at.row, self.with.journal.scrub(&error.what))).collect())
    }

    /// Sends what an outlet holds. Returns the records that it refused.
    fn send_held(&mut self, at: usize) -> Result<Vec<ErrorRow>, Fault> {
        let Batch { payload, owners, records, origins, has_groups, keys, .. } =
            std::mem::take(&mut self.holdings[at].batch);
        self.holdings[at].before_batch = None;
        let refused = if payload.is_empty() { Vec::new() } else { self.send(at, &owners, origins, payload)? };
        self.holdings[at].has_groups |= has_groups;
        if let Some(observer) = &mut self.with.observer {
            keys.into_iter().for_each(|(record, key)| observer.wrote(record, key));
        }
        Ok(refused
            .into_iter()
            .map(|(record, reason)| ErrorRow { reason, ..records[record as usize].clone() })
            .collect())
    }

    /// Sends the batches of these outlets as they stand, as the end of the source and a checkpoint do.
    pub(super) fn complete_batches(&mut self, is_chosen: impl Fn(&Outlet) -> bool) -> Result<(), Stopped> {
        let plan = self.with.plan.clone();
        for (at, outlet) in plan.outlets.iter().enumerate().filter(|(_, outlet)| is_chosen(outlet)) {
            for what in self.send_held(at)? {
                let too_many = (self.with.ledger.allowance().errors == 0)
                    .then(|| self.with.ledger.too_many_errors(&what.message()));
                let forwarded = self.keep_errors(vec![Effect { at: Position::after(0), block: outlet.block, what }])?;
                too_many.map_or(Ok(()), |halt| Err(Stopped { halt, block: Some(outlet.block) }))?;
                self.forward_errors(forwarded)?;
            }
        }
        Ok(())
    }
}
