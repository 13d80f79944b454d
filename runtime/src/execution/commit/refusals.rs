//! Applies rows to databases in bulk, with the result of record order.
//!
//! Many records go under one savepoint. If a row is refused they are undone, and tried again in smaller groups until the
//! record stands alone. It then becomes an error row, and its later effects are forgotten. No block runs twice.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{Fault, Payload};
use crate::planning::plan::Outlet;
use crate::traits::Position;
use crate::traits::effects::{Effect, Effects, Halt};
use crate::traits::target::{Refusal, RowRange, Target, Transaction};

/// After a refusal, a group has a third of the records that lay between the last two, or at least this many.
const SMALLEST_GROUP: usize = 128;

/// One target's rows.
pub(super) struct Feed<'a> {
    pub block: u32,
    target: &'a dyn Target,
    transaction: &'a Arc<dyn Transaction>,
    positions: &'a [Position],
    payload: &'a Payload,
}

impl<'a> Feed<'a> {
    pub fn new(outlet: &'a Outlet, positions: &'a [Position], payload: &'a Payload) -> Option<Feed<'a>> {
        Some(Feed {
            block: outlet.block,
            target: &**outlet.target()?,
            transaction: outlet.transaction()?,
            positions,
            payload,
        })
    }
}

/// One row of one feed.
#[derive(Clone, Copy)]
struct Write {
    at: Position,
    feed: usize,
    place: usize,
}

/// Applies the rows up to the first stop, or until more than `allowance` records are refused.
/// Refusals and faults go into `effects`; the refusals' positions are returned.
pub(super) fn apply(feeds: &[Feed], effects: &mut Effects, allowance: u64) -> Vec<Position> {
    let each = feeds
        .iter()
        .enumerate()
        .flat_map(|(feed, rows)| rows.positions.iter().enumerate().map(move |(place, &at)| Write { at, feed, place }));
    let mut writes: Vec<Write> = each.collect();
    writes.sort_by_key(|write| write.at);
    // A fold may have refused a record before its later blocks.
    writes.retain(|write| effects.error_of(write.at.row).is_none_or(|error| write.at < error));
    let records: Vec<Range<usize>> = writes
        .chunk_by(|a, b| a.at.row == b.at.row)
        .scan(0, |end, record| Some(std::mem::replace(end, *end + record.len())..*end))
        .collect();
    let row_of = |record: usize| writes[records[record].start].at.row;
    let (mut at, mut group, mut last_refused, mut refused) = (0, records.len(), 0, Vec::new());
    // The records among which one is known to be refused.
    let mut suspects: Option<Range<usize>> = None;
    // A record whose one write the database has named. Once all before it are in, it need not be tried alone.
    let mut named: Option<(usize, Refusal)> = None;
    while at < records.len()
        && effects.halts.first().is_none_or(|halt| row_of(at) <= halt.at.row)
        && refused.len() as u64 <= allowance
    {
        suspects.take_if(|suspects| suspects.end <= at);
        let most = match &suspects {
            Some(suspects) if at < suspects.start => suspects.start,
            Some(suspects) => at + (suspects.end - at).div_ceil(2),
            None => records.len().min(at.saturating_add(group)),
        };
        // An error row is tried too, alone and then undone: a refusal would have come first, and changed its log.
        let is_doomed = effects.is_error_row(row_of(at));
        let last_row = effects.halts.first().map_or(u32::MAX, |halt| halt.at.row);
        let end = (at + 1..most)
            .find(|&next| is_doomed || row_of(next) > last_row || effects.is_error_row(row_of(next)))
            .unwrap_or(most);
        let tried = records[at].start..records[end - 1].end;
        let known = named.take_if(|(record, _)| *record == at).map(|(_, refusal)| Ok(Some(refusal)));
        match known.unwrap_or_else(|| attempt(feeds, &writes[tried.clone()], end - at == 1, !is_doomed)) {
            Ok(None) => (at, group) = (end, group.max((end - last_refused) / 3)),
            Ok(Some(Refusal { at: place, reason })) if end - at == 1 => {
                let write = writes[tried.start + place.unwrap_or(0)];
                effects.refuse(write.at, feeds[write.feed].block, reason);
                refused.push(write.at);
                named = None;
                (group, last_refused, at, suspects) = (SMALLEST_GROUP.max((end - last_refused) / 3), end, end, None);
            }
            Ok(Some(Refusal { at: Some(place), reason })) => {
                let hinted = records.partition_point(|record| record.end <= tried.start + place).min(end - 1);
                suspects = Some(hinted..hinted + 1);
                named = (records[hinted].len() == 1).then_some((hinted, Refusal { at: Some(0), reason }));
            }
            Ok(Some(_)) => (suspects, named) = (Some(at..end), None),
            Err(fault) => {
                let Write { at, feed, .. } = writes[tried.start];
                effects.halts.insert(0, Effect { at, block: feeds[feed].block, what: Halt::Fault(fault) });
                break;
            }
        }
    }
    refused
}

/// Applies writes under a savepoint. For one record they go one by one, so that a refusal's place is sure.
fn attempt(feeds: &[Feed], writes: &[Write], is_one_record: bool, keep: bool) -> Result<Option<Refusal>, Fault> {
    let mut transactions: Vec<&Arc<dyn Transaction>> = Vec::new();
    for feed in feeds {
        if !transactions.iter().any(|known| Arc::ptr_eq(known, feed.transaction)) {
            feed.transaction.savepoint()?;
            transactions.push(feed.transaction);
        }
    }
    let refusal = if is_one_record { one_by_one(feeds, writes)? } else { in_bulk(feeds, writes, &transactions)? };
    transactions.iter().try_for_each(|transaction| transaction.release(keep && refusal.is_none()))?;
    Ok(refusal)
}

fn one_by_one(feeds: &[Feed], writes: &[Write]) -> Result<Option<Refusal>, Fault> {
    for (at, write) in writes.iter().enumerate() {
        let Feed { target, transaction, payload, .. } = feeds[write.feed];
        if let Some(refusal) = transaction.apply(&[RowRange { target, payload, rows: write.place..write.place + 1 }])? {
            return Ok(Some(Refusal { at: Some(at), ..refusal }));
        }
    }
    Ok(None)
}

fn in_bulk(feeds: &[Feed], writes: &[Write], transactions: &[&Arc<dyn Transaction>]) -> Result<Option<Refusal>, Fault> {
    for transaction in transactions {
        let places: Vec<usize> =
            (0..writes.len()).filter(|&at| Arc::ptr_eq(feeds[writes[at].feed].transaction, transaction)).collect();
        let runs = places
            .chunk_by(|&a, &b| writes[a].feed == writes[b].feed && writes[a].place + 1 == writes[b].place)
            .map(|run| {
                let Write { feed, place, .. } = writes[run[0]];
                RowRange { target: feeds[feed].target, payload: feeds[feed].payload, rows: place..place + run.len() }
            });
        if let Some(refusal) = transaction.apply(&runs.collect::<Vec<_>>())? {
            return Ok(Some(Refusal { at: refusal.at.and_then(|at| places.get(at).copied()), ..refusal }));
        }
    }
    Ok(None)
}
