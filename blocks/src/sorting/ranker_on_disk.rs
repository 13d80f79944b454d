//! Ranking for more groups than memory holds, by two sorts.
//!
//! The first brings each group's rows together, best first. The best few of each then go through the second, which puts
//! them in the order in which they are passed on.

use std::sync::Arc;

use weir_expr::key::Keys;
use weir_expr::{sort_key, varint};
use weir_runtime::held::{HeldRecords, Holder, HolderContext};
use weir_runtime::{Fault, Payload, SpillFile};

use super::runs::SpilledPage;
use super::{OutputOrder, Ranking, Sorter, row, split_key};

const PIECE_BYTES: usize = 256 << 10;

pub(super) struct RankerOnDisk {
    ranking: Ranking,
    context: HolderContext,
    /// After its key, a row has the length of its group's key, its number in the output's order, and its record.
    by_group: Sorter,
    count: u64,
}

/// The second sort, and the best rows of the group that is being read.
struct Winners {
    order: OutputOrder,
    context: HolderContext,
    in_order: Box<Sorter>,
    /// Rows for `in_order`. Those from `group_start` are the group's, and still have their own numbers as keys.
    data: Vec<u8>,
    ends: Vec<usize>,
    group_start: usize,
    /// The group's earlier rows, if it has more than a piece of them.
    spilled: Vec<SpilledPage>,
    spill_file: Option<Arc<SpillFile>>,
}

impl RankerOnDisk {
    pub fn new(ranking: Ranking, context: HolderContext) -> RankerOnDisk {
        RankerOnDisk { ranking, by_group: Sorter::new(context.clone()), context, count: 0 }
    }

    /// Rows that were ranked in memory come with their groups, since a group's first row may have lost by now.
    pub fn add(&mut self, rows: &Payload, groups: Option<&Keys>) -> Result<(), Fault> {
        let mut data = Vec::with_capacity(rows.size());
        let mut ends = Vec::with_capacity(rows.len());
        let mut key = Vec::new();
        for at in 0..rows.len() {
            let (group, rest) = split_key(row(rows, at));
            let (rank, record) = split_key(rest);
            key.clear();
            key.extend_from_slice(group);
            key.extend_from_slice(rank);
            if self.ranking.later_wins {
                sort_key::write_int(-(self.count as i64), &mut key);
            }
            let number = match (groups, self.ranking.order) {
                (Some(groups), OutputOrder::ByGroup) => groups.find(group).map_or(self.count, u64::from),
                _ => self.count,
            };
            varint::write_bytes(&key, &mut data);
            varint::write(group.len() as u64, &mut data);
            varint::write(number, &mut data);
            data.extend_from_slice(record);
            ends.push(data.len());
            self.count += 1;
        }
        self.by_group.add(Payload::Bytes { data, ends })
    }

    pub fn finish(self) -> Result<Box<dyn HeldRecords>, Fault> {
        let mut merge = self.by_group.into_merge()?;
        let mut winners = Winners::new(self.ranking.order, self.context.clone());
        let mut group = Vec::new();
        // The lowest number that any of the group's rows has.
        let mut first = u64::MAX;
        let mut kept = 0;
        while let Some(piece) = merge.next_piece(PIECE_BYTES)? {
            self.context.stop.check()?;
            for row in piece.rows() {
                let (key, mut rest) = split_key(row);
                let group_key = &key[..varint::read(&mut rest) as usize];
                let number = varint::read(&mut rest);
                if group != group_key {
                    winners.end_group(first)?;
                    group_key.clone_into(&mut group);
                    first = u64::MAX;
                    kept = 0;
                }
                first = first.min(number);
                if kept < self.ranking.count {
                    winners.push(number, rest)?;
                    kept += 1;
                }
            }
        }
        drop(merge);
        winners.end_group(first)?;
        winners.finish()
    }
}

impl Winners {
    fn new(order: OutputOrder, context: HolderContext) -> Winners {
        Winners {
            order,
            in_order: Box::new(Sorter::new(context.clone())),
            context,
            data: Vec::new(),
            ends: Vec::new(),
            group_start: 0,
            spilled: Vec::new(),
            spill_file: None,
        }
    }

    fn push(&mut self, number: u64, record: &[u8]) -> Result<(), Fault> {
        varint::write_bytes(&number.to_be_bytes(), &mut self.data);
        self.data.extend_from_slice(record);
        self.ends.push(self.data.len());
        if self.data.len() < 2 * PIECE_BYTES {
            return Ok(());
        }
        // The group's place in the output is not known until its last row, so its rows wait on disk.
        let group_start = std::mem::take(&mut self.group_start);
        let rows = self.take_rows();
        self.in_order.add(Payload::of_rows((0..group_start).map(|at| row(&rows, at))))?;
        let own: Vec<&[u8]> = (group_start..rows.len()).map(|at| row(&rows, at)).collect();
        let file = match self.spill_file.take() {
            Some(file) => file,
            None => Arc::new(self.context.memory.spill_file()?),
        };
        self.spilled.push(SpilledPage::write(self.spill_file.insert(file), &own)?);
        Ok(())
    }

    /// Passes on the group's rows. `first` is its place among the groups.
    fn end_group(&mut self, first: u64) -> Result<(), Fault> {
        for page in std::mem::take(&mut self.spilled) {
            let mut rows = page.read()?;
            if let Payload::Bytes { data, ends } = &mut rows {
                renumber(self.order, first, data, ends, 0);
            }
            self.in_order.add(rows)?;
        }
        renumber(self.order, first, &mut self.data, &self.ends, self.group_start);
        if self.data.len() >= PIECE_BYTES {
            let rows = self.take_rows();
            self.in_order.add(rows)?;
        }
        self.group_start = self.ends.len();
        Ok(())
    }

    fn take_rows(&mut self) -> Payload {
        Payload::Bytes { data: std::mem::take(&mut self.data), ends: std::mem::take(&mut self.ends) }
    }

    fn finish(mut self) -> Result<Box<dyn HeldRecords>, Fault> {
        let rows = self.take_rows();
        self.in_order.add(rows)?;
        self.in_order.finish()
    }
}

/// Gives the rows from `start` their group's number as their key, if groups stay together. The sort is stable.
fn renumber(order: OutputOrder, number: u64, data: &mut [u8], ends: &[usize], start: usize) {
    if order != OutputOrder::ByGroup {
        return;
    }
    for at in start..ends.len() {
        // One byte gives the key's length.
        let key = 1 + at.checked_sub(1).map_or(0, |before| ends[before]);
        data[key..key + size_of::<u64>()].copy_from_slice(&number.to_be_bytes());
    }
}
