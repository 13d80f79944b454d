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

/// The rows for one table.
pub(super) struct TableRows<'a> {
    pub block: u32,
    target: &'a dyn Target,
    transaction: &'a Arc<dyn Transaction>,
    positions: &'a [Position],
    payload: &'a Payload,
}

impl<'a> TableRows<'a> {
    /// `None` if the outlet is no table.
    pub fn new(outlet: &'a Outlet, positions: &'a [Position], payload: &'a Payload) -> Option<TableRows<'a>> {
        let (target, transaction) = outlet.target().zip(outlet.transaction())?;
        Some(TableRows { block: outlet.block, target: &**target, transaction, positions, payload })
    }

    fn range(&self, rows: Range<usize>) -> RowRange<'a> {
        RowRange { target: self.target, payload: self.payload, rows }
    }
}

/// One row for one table.
#[derive(Clone, Copy)]
struct RowWrite {
    at: Position,
    table: usize,
    place: usize,
}

/// Every write in record order.
struct Writes {
    all: Vec<RowWrite>,
    /// For each record that has any, its places in `all`.
    records: Vec<Range<usize>>,
}

impl Writes {
    fn new(tables: &[TableRows], effects: &Effects) -> Writes {
        let mut all = Vec::new();
        for (table, rows) in tables.iter().enumerate() {
            all.extend(rows.positions.iter().enumerate().map(|(place, &at)| RowWrite { at, table, place }));
        }
        all.sort_by_key(|write| write.at);
        // A fold may have refused a record before its later blocks.
        all.retain(|write| effects.error_of(write.at.row).is_none_or(|error| write.at < error));
        let mut records = Vec::new();
        let mut start = 0;
        for record in all.chunk_by(|a, b| a.at.row == b.at.row) {
            records.push(start..start + record.len());
            start += record.len();
        }
        Writes { all, records }
    }

    fn row_of(&self, record: usize) -> u32 {
        self.all[self.records[record].start].at.row
    }

    fn of(&self, records: &Range<usize>) -> &[RowWrite] {
        &self.all[self.records[records.start].start..self.records[records.end - 1].end]
    }

    /// Which of `records` has the write at this place among theirs.
    fn record_at(&self, records: &Range<usize>, place: usize) -> usize {
        let place = self.records[records.start].start + place;
        self.records.partition_point(|record| record.end <= place).min(records.end - 1)
    }
}

/// Chooses which records to try together. Every record before `next` is in its tables, or has been refused.
struct Search {
    next: usize,
    count: usize,
    group_size: usize,
    /// The record after the last that was refused.
    after_refusal: usize,
    /// The records among which one is known to be refused.
    suspects: Option<Range<usize>>,
}

impl Search {
    fn new(count: usize) -> Search {
        Search { next: 0, count, group_size: count, after_refusal: 0, suspects: None }
    }

    /// The end of the largest group to try next.
    fn group_end(&self) -> usize {
        match &self.suspects {
            Some(suspects) if self.next < suspects.start => suspects.start,
            Some(suspects) if self.next < suspects.end => self.next + (suspects.end - self.next).div_ceil(2),
            _ => self.count.min(self.next.saturating_add(self.group_size)),
        }
    }

    fn accepted(&mut self, end: usize) {
        self.next = end;
        self.group_size = self.group_size.max((end - self.after_refusal) / 3);
    }

    /// The next record was refused alone.
    fn refused(&mut self) {
        self.next += 1;
        self.group_size = SMALLEST_GROUP.max((self.next - self.after_refusal) / 3);
        self.after_refusal = self.next;
        self.suspects = None;
    }
}

/// Applies the rows up to the first stop, or until more than `allowance` records are refused. Refusals and faults go
/// into `effects`.
pub(super) fn apply(tables: &[TableRows], effects: &mut Effects, allowance: u64) {
    let writes = Writes::new(tables, effects);
    let mut search = Search::new(writes.records.len());
    let mut refused = 0;
    // A record whose one write the database has named. Once all before it are in, it need not be tried alone.
    let mut named: Option<(usize, Refusal)> = None;
    while refused <= allowance
        && let Some(group) = next_group(&search, &writes, effects)
    {
        let tried = writes.of(&group);
        let answer = match named.take_if(|(record, _)| *record == group.start) {
            Some((_, refusal)) => Ok(Some(refusal)),
            None => attempt(tables, tried, group.len() == 1, !effects.is_error_row(tried[0].at.row)),
        };
        match answer {
            Ok(None) => search.accepted(group.end),
            Ok(Some(Refusal { at, reason })) if group.len() == 1 => {
                let write = tried[at.unwrap_or(0)];
                effects.refuse(write.at, tables[write.table].block, reason);
                refused += 1;
                named = None;
                search.refused();
            }
            Ok(Some(Refusal { at: Some(place), reason })) => {
                let record = writes.record_at(&group, place);
                search.suspects = Some(record..record + 1);
                named = (writes.records[record].len() == 1).then_some((record, Refusal { at: Some(0), reason }));
            }
            Ok(Some(Refusal { at: None, .. })) => {
                search.suspects = Some(group);
                named = None;
            }
            Err(fault) => {
                let RowWrite { at, table, .. } = tried[0];
                effects.halts.insert(0, Effect { at, block: tables[table].block, what: Halt::Fault(fault) });
                return;
            }
        }
    }
}

/// The records to try next, or `None` if all up to the first stop are done.
fn next_group(search: &Search, writes: &Writes, effects: &Effects) -> Option<Range<usize>> {
    let last_row = effects.halts.first().map_or(u32::MAX, |halt| halt.at.row);
    let first = search.next;
    if first == search.count || writes.row_of(first) > last_row {
        return None;
    }
    // An error row is tried too, alone and then undone: a refusal would have come first, and changed its log.
    if effects.is_error_row(writes.row_of(first)) {
        return Some(first..first + 1);
    }
    let most = search.group_end();
    let is_apart = |record: &usize| writes.row_of(*record) > last_row || effects.is_error_row(writes.row_of(*record));
    Some(first..(first + 1..most).find(is_apart).unwrap_or(most))
}

/// Applies writes under a savepoint. For one record they go one by one, so that a refusal's place is sure.
fn attempt(
    tables: &[TableRows],
    writes: &[RowWrite],
    is_one_record: bool,
    keep: bool,
) -> Result<Option<Refusal>, Fault> {
    let mut transactions: Vec<&Arc<dyn Transaction>> = Vec::new();
    for table in tables {
        if !transactions.iter().any(|known| Arc::ptr_eq(known, table.transaction)) {
            table.transaction.savepoint()?;
            transactions.push(table.transaction);
        }
    }
    let refusal = if is_one_record { one_by_one(tables, writes)? } else { in_bulk(tables, writes, &transactions)? };
    for transaction in transactions {
        transaction.release(keep && refusal.is_none())?;
    }
    Ok(refusal)
}

fn one_by_one(tables: &[TableRows], writes: &[RowWrite]) -> Result<Option<Refusal>, Fault> {
    for (at, write) in writes.iter().enumerate() {
        let table = &tables[write.table];
        if let Some(refusal) = table.transaction.apply(&[table.range(write.place..write.place + 1)])? {
            return Ok(Some(Refusal { at: Some(at), ..refusal }));
        }
    }
    Ok(None)
}

fn in_bulk(
    tables: &[TableRows],
    writes: &[RowWrite],
    transactions: &[&Arc<dyn Transaction>],
) -> Result<Option<Refusal>, Fault> {
    for transaction in transactions {
        let is_its = |at: &usize| Arc::ptr_eq(tables[writes[*at].table].transaction, transaction);
        let places: Vec<usize> = (0..writes.len()).filter(is_its).collect();
        let are_neighbours =
            |a: &usize, b: &usize| writes[*a].table == writes[*b].table && writes[*a].place + 1 == writes[*b].place;
        let mut ranges = Vec::new();
        for neighbours in places.chunk_by(are_neighbours) {
            let RowWrite { table, place, .. } = writes[neighbours[0]];
            ranges.push(tables[table].range(place..place + neighbours.len()));
        }
        if let Some(refusal) = transaction.apply(&ranges)? {
            return Ok(Some(Refusal { at: refusal.at.and_then(|at| places.get(at).copied()), ..refusal }));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use weir_expr::{Column, Type};

    use super::*;
    use crate::base::Field;
    use crate::traits::target::{Closed, Closing, Delivery};

    /// A table of numbers that refuses the negative ones.
    #[derive(Default)]
    struct Numbers {
        rows: Mutex<Vec<i64>>,
        savepoints: Mutex<Vec<usize>>,
        names_the_row: bool,
    }

    impl Transaction for Numbers {
        fn begin(&self, _: &[&dyn Target]) -> Result<(), Fault> {
            Ok(())
        }

        fn savepoint(&self) -> Result<(), Fault> {
            self.savepoints.lock().unwrap().push(self.rows.lock().unwrap().len());
            Ok(())
        }

        fn release(&self, keep: bool) -> Result<(), Fault> {
            if !keep {
                self.rows.lock().unwrap().truncate(*self.savepoints.lock().unwrap().last().unwrap());
            }
            Ok(())
        }

        fn apply(&self, ranges: &[RowRange]) -> Result<Option<Refusal>, Fault> {
            let values =
                ranges.iter().flat_map(|range| &range.payload.columns()[0].values::<i64>()[range.rows.clone()]);
            for (at, &value) in values.flatten().enumerate() {
                if value < 0 {
                    return Ok(Some(Refusal { at: self.names_the_row.then_some(at), reason: value.to_string() }));
                }
                self.rows.lock().unwrap().push(value);
            }
            Ok(None)
        }

        fn apply_returning(&self, _: &RowRange) -> Result<Result<Vec<Column>, Refusal>, Fault> {
            unreachable!()
        }

        fn close(self: Arc<Self>, _: &Closing) -> Result<Closed, Fault> {
            unreachable!()
        }

        fn abandon(&self) {}
    }

    struct Table(Arc<dyn Transaction>);

    impl Target for Table {
        fn name(&self) -> String {
            String::new()
        }

        fn columns(&self) -> &[Field] {
            &[]
        }

        fn delivery(&self) -> Delivery<'_> {
            Delivery::Transaction(&self.0)
        }
    }

    /// Applies each record's values. Returns the table, the records refused, and how many savepoints that took.
    fn applied(
        records: &[&[i64]],
        names_the_row: bool,
        mut effects: Effects,
        allowance: u64,
    ) -> (Vec<i64>, Vec<u32>, usize) {
        let numbers = Arc::new(Numbers { names_the_row, ..Numbers::default() });
        let target = Table(numbers.clone());
        let mut positions = Vec::new();
        for (values, row) in records.iter().zip(0..) {
            positions.extend((0..values.len() as u32).map(|step| Position { row, step }));
        }
        let payload = Payload::Columns(vec![Column::new(Type::Int, records.concat().into_iter().map(Some).collect())]);
        let rows =
            TableRows { block: 1, target: &target, transaction: &target.0, positions: &positions, payload: &payload };
        apply(&[rows], &mut effects, allowance);
        let table = numbers.rows.lock().unwrap().clone();
        (table, effects.refused.iter().map(|at| at.row).collect(), numbers.savepoints.lock().unwrap().len())
    }

    #[test]
    fn a_refused_record_leaves_none_of_its_rows() {
        for names_the_row in [false, true] {
            let (table, refused, _) =
                applied(&[&[1], &[2, -1, 3], &[4, 5], &[-2], &[6]], names_the_row, Effects::default(), 9);
            assert_eq!((table, refused), (vec![1, 4, 5, 6], vec![1, 3]));
        }
    }

    #[test]
    fn nothing_is_applied_past_the_tolerance_or_a_stop() {
        assert_eq!(applied(&[&[1], &[-1], &[2], &[-2], &[3]], false, Effects::default(), 1).0, [1, 2]);
        let stop = Effect { at: Position::after(1), block: 1, what: Halt::Canceled };
        assert_eq!(
            applied(&[&[1], &[2], &[3]], false, Effects { halts: vec![stop], ..Effects::default() }, 0).0,
            [1, 2]
        );
    }

    #[test]
    fn one_refusal_among_many_records_takes_few_tries() {
        let values: Vec<[i64; 1]> = (0..1000).map(|n| [if n == 700 { -1 } else { n }]).collect();
        let records: Vec<&[i64]> = values.iter().map(|value| &value[..]).collect();
        for (names_the_row, most_tries) in [(true, 4), (false, 15)] {
            let (table, refused, tries) = applied(&records, names_the_row, Effects::default(), 1);
            assert_eq!((table.len(), refused), (999, vec![700]));
            assert!(tries <= most_tries, "{tries} tries");
        }
    }
}
