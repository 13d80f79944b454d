//! Ranking for more groups than memory holds, by two sorts.
//!
//! The first brings each group's rows together, best first. The best few of each then go through the second, which puts
//! them in the order in which they are passed on.

use weir_expr::key::Keys;
use weir_expr::{sort_key, varint};
use weir_runtime::held::{HeldRecords, Holder, HolderContext};
use weir_runtime::{Fault, Payload};

use super::{OutputOrder, Ranking, Sorter, row, split_key};

const PIECE_BYTES: usize = 256 << 10;

pub(super) struct RankerOnDisk {
    ranking: Ranking,
    context: HolderContext,
    /// After its key, a row has the length of its group's key, its number in the output's order, and its record.
    by_group: Sorter,
    count: u64,
}

/// The best rows of the group that is being read.
#[derive(Default)]
struct Group {
    key: Vec<u8>,
    /// The lowest number that any of its rows has.
    first: u64,
    best: Vec<(u64, Vec<u8>)>,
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
            let number = match groups.filter(|_| self.ranking.order == OutputOrder::ByGroup) {
                Some(groups) => groups.find(group).map_or(self.count, u64::from),
                None => self.count,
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
        let mut in_order = Box::new(Sorter::new(self.context.clone()));
        let mut group = Group::default();
        loop {
            self.context.stop.check()?;
            let piece = merge.next_piece(PIECE_BYTES)?;
            let mut data = Vec::new();
            let mut ends = Vec::new();
            for row in piece.iter().flat_map(|piece| piece.rows()) {
                let (key, mut rest) = split_key(row);
                let group_key = &key[..varint::read(&mut rest) as usize];
                let number = varint::read(&mut rest);
                if group.best.is_empty() || group.key != group_key {
                    group.pass_on(self.ranking.order, &mut data, &mut ends);
                    group_key.clone_into(&mut group.key);
                    group.first = number;
                }
                group.first = group.first.min(number);
                if group.best.len() < self.ranking.count {
                    group.best.push((number, rest.to_vec()));
                }
            }
            if piece.is_none() {
                group.pass_on(self.ranking.order, &mut data, &mut ends);
            }
            in_order.add(Payload::Bytes { data, ends })?;
            if piece.is_none() {
                drop(merge);
                return in_order.finish();
            }
        }
    }
}

impl Group {
    /// Moves its best rows to those for the second sort.
    fn pass_on(&mut self, order: OutputOrder, data: &mut Vec<u8>, ends: &mut Vec<usize>) {
        for (own, record) in self.best.drain(..) {
            let number = if order == OutputOrder::ByGroup { self.first } else { own };
            varint::write_bytes(&number.to_be_bytes(), data);
            data.extend_from_slice(&record);
            ends.push(data.len());
        }
    }
}
