//! Sums up partitions, several at once, and merges their groups back into first-seen order.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use weir_expr::Column;
use weir_runtime::held::HolderContext;
use weir_runtime::{Fault, OrFault};

use super::Layout;
use super::layout::pack_rows;
use super::pages::{Content, Merge, PageFile, PagedRows};
use super::partitions::{MOST_DEPTH, Partitions, divide};
use super::table::{Due, GroupState, GroupTable};
use crate::parallel::for_each_in_order;

/// A thread is worth having only with this much memory to work in.
const LEAST_THREAD_BYTES: usize = 8 << 20;
/// Even a table of one group takes some memory, so a smaller limit could never be met.
const LEAST_TABLE_BYTES: usize = 4 << 10;

/// Groups by the numbers of their first rows: the results of those that are due, and the states of the others.
struct Outcome {
    ready: PagedRows,
    open: PagedRows,
}

struct Regrouping<'a> {
    layout: &'a Layout,
    context: &'a HolderContext,
    due: Due,
    /// The most that one thread's table may take up.
    table_bytes: usize,
    file: PageFile,
}

/// Returns the results of the groups that are due, and the other groups. The partitions stay as they are.
pub(super) fn regroup(
    partitions: &mut Partitions,
    due: Due,
    context: &HolderContext,
) -> Result<(Merge, OpenGroups), Fault> {
    partitions.lists.iter_mut().try_for_each(PagedRows::flush)?;
    let bytes = context.memory.limit() / 2;
    let threads = context.threads.min(bytes / LEAST_THREAD_BYTES).max(1);
    let table_bytes = (bytes / threads).max(LEAST_TABLE_BYTES);
    let file = PageFile::new(&context.memory)?;
    let work = Regrouping { layout: &partitions.layout, context, due, table_bytes, file };
    let mut lists = partitions.lists.iter();
    let mut outcomes = Vec::new();
    let keep = |outcome| {
        outcomes.push(outcome);
        Ok(())
    };
    for_each_in_order(threads, &context.stop, || Ok(lists.next()), |list| work.outcome_of(list, 0), keep)?;
    let (ready, open) = merged(outcomes)?;
    Ok((ready, OpenGroups(open)))
}

fn merged(outcomes: Vec<Outcome>) -> Result<(Merge, Merge), Fault> {
    let (ready, open) = outcomes.into_iter().map(|outcome| (outcome.ready, outcome.open)).unzip();
    Ok((Merge::new(ready)?, Merge::new(open)?))
}

impl Regrouping<'_> {
    fn outcome_of(&self, partition: &PagedRows, depth: u32) -> Result<Outcome, Fault> {
        let mut outcome = Outcome { ready: self.file.rows(), open: self.file.rows() };
        if !self.sum_up(partition, depth + 1 < MOST_DEPTH, &mut outcome)? {
            let parts = divide(partition, depth + 1, self.layout, &self.context.memory)?;
            let outcomes: Result<_, _> = parts.iter().map(|part| self.outcome_of(part, depth + 1)).collect();
            let (mut ready, mut open) = merged(outcomes?)?;
            while ready.give_next(|number, row| outcome.ready.push(Content::Rows, number, row))? {}
            while open.give_next(|number, row| outcome.open.push(Content::Groups, number, row))? {}
        }
        outcome.ready.flush()?;
        outcome.open.flush()?;
        Ok(outcome)
    }

    /// Returns false, with nothing added to `outcome`, if the partition must be divided first.
    fn sum_up(&self, partition: &PagedRows, may_divide: bool, outcome: &mut Outcome) -> Result<bool, Fault> {
        let mut table = GroupTable::new(self.layout);
        let mut first_numbers = Vec::new();
        let mut reservation = self.context.memory.reservation();
        let fits = partition.read(|content, numbers, mut rows| {
            self.context.stop.check()?;
            let new_places = match content {
                Content::Rows => table.add(&self.layout.rows.read(&mut rows))?.1,
                Content::Groups => table.load(self.layout.unpack_groups(rows)),
            };
            first_numbers.extend(new_places.into_iter().map(|at| numbers[at as usize]));
            let size = table.size() + size_of_val(&first_numbers[..]);
            reservation.resize(size.max(reservation.bytes()));
            if size <= self.table_bytes {
                return Ok(true);
            }
            if 2 * table.distinct_values().map(|values| values.members_size()).sum::<usize>() > size {
                table.distinct_values().try_for_each(|values| values.spill(self.context))?;
                return Ok(true);
            }
            Ok(!may_divide || table.len() == 1)
        })?;
        if fits {
            self.sort_out(table, &first_numbers, outcome)?;
        }
        Ok(fits)
    }

    fn sort_out(&self, mut table: GroupTable, first_numbers: &[u64], outcome: &mut Outcome) -> Result<(), Fault> {
        let (ready, open) = table.sorted_out(self.due);
        table.distinct_values().try_for_each(|values| values.settle(&open, self.context))?;
        for groups in table.slices(&ready) {
            pack_rows(&self.layout.results, &table.results(groups), |at, row| {
                outcome.ready.push(Content::Rows, first_numbers[groups[at] as usize], row)
            })?;
        }
        for groups in table.slices(&open) {
            self.layout.pack_groups(&table.state_of(groups), |at, row| {
                outcome.open.push(Content::Groups, first_numbers[groups[at] as usize], row)
            })?;
        }
        Ok(())
    }
}

/// The groups that are not due, in first-seen order.
pub(super) struct OpenGroups(Merge);

impl OpenGroups {
    pub fn next(&mut self, layout: &Layout) -> Result<Option<GroupState>, Fault> {
        self.0.next_slice(|rows| layout.unpack_groups(rows))
    }
}

/// The results of the groups that are due. A thread merges the next ones while the committer runs `do`.
pub(super) struct ReadyGroups(Receiver<Result<Option<Vec<Column>>, Fault>>);

impl ReadyGroups {
    pub fn read_ahead(mut merge: Merge, layout: Arc<Layout>) -> Result<ReadyGroups, Fault> {
        let (sender, receiver) = sync_channel(4);
        let send_all = move || {
            loop {
                let next = Fault::catch("an aggregate", || merge.next_slice(|mut rows| layout.results.read(&mut rows)));
                let is_last = !matches!(next, Ok(Some(_)));
                if sender.send(next).is_err() || is_last {
                    break;
                }
            }
        };
        std::thread::Builder::new().name("groups".into()).spawn(send_all).or_fault("cannot start a thread")?;
        Ok(ReadyGroups(receiver))
    }

    pub fn next(&mut self) -> Result<Option<Vec<Column>>, Fault> {
        self.0.recv().or_fault("cannot read the groups that were spilled")?
    }
}
