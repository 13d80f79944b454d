//! The different values that each group has had.

use weir_expr::key::{self, KeyList, Keys};
use weir_expr::{Column, varint};
use weir_runtime::held::{Holder, HolderContext};
use weir_runtime::{Fault, Payload};

use super::SLICE;
use crate::sorting::Sorter;

/// A *member* is a group's number in this many bytes, and then the key of a value.
const GROUP_BYTES: usize = size_of::<u32>();
const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Default)]
struct Group {
    count: u64,
    /// The number of its latest member plus one, or 0 if it has none.
    latest: u32,
}

#[derive(Default)]
pub(super) struct DistinctValues {
    members: Keys,
    /// For each member: what was its group's `latest` before it.
    earlier: Vec<u32>,
    groups: Vec<Group>,
    /// Members that did not fit in memory. Some may be there more than once.
    overflow: Option<Box<dyn Holder>>,
}

fn group_of(member: &[u8]) -> u32 {
    member.first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes))
}

impl DistinctValues {
    /// The memory that [`DistinctValues::spill`] would free.
    pub fn members_size(&self) -> usize {
        self.members.size() + self.earlier.capacity() * size_of::<u32>()
    }

    pub fn size(&self) -> usize {
        self.members_size() + self.groups.capacity() * size_of::<Group>()
    }

    pub fn resize(&mut self, groups: usize) {
        self.groups.resize(groups, Group::default());
    }

    pub fn count(&self, group: u32) -> u64 {
        self.groups[group as usize].count
    }

    pub fn add(&mut self, groups: &[u32], column: &Column) {
        let mut members = KeyList::default();
        let mut member = Vec::new();
        for (at, group) in groups.iter().enumerate().filter(|(at, _)| !column.is_null(*at)) {
            member.clear();
            member.extend_from_slice(&group.to_be_bytes());
            key::write(column, at, &mut member);
            members.push(&member);
        }
        let (_, new_places) = self.members.insert_list(&members);
        for at in new_places {
            self.link(group_of(members.get(at as usize)));
        }
    }

    /// Gives the next new member to its group.
    fn link(&mut self, group: u32) {
        let group = &mut self.groups[group as usize];
        self.earlier.push(group.latest);
        group.latest = self.earlier.len() as u32;
        group.count += 1;
    }

    fn insert(&mut self, member: &[u8]) {
        if let (_, true) = self.members.insert(member) {
            self.link(group_of(member));
        }
    }

    /// The keys of a group's values, each after its length.
    pub fn state_of(&self, group: u32) -> Vec<u8> {
        let mut state = Vec::new();
        let mut next = self.groups[group as usize].latest;
        while let Some(member) = next.checked_sub(1) {
            varint::write_bytes(&self.members.get(member)[GROUP_BYTES..], &mut state);
            next = self.earlier[member as usize];
        }
        state
    }

    pub fn load(&mut self, group: u32, mut state: &[u8]) {
        let mut member = group.to_be_bytes().to_vec();
        while !state.is_empty() {
            member.truncate(GROUP_BYTES);
            member.extend_from_slice(varint::read_bytes(&mut state));
            self.insert(&member);
        }
    }

    /// Moves its members to an external sort, since partitions cannot divide the values of one group. Its counts are
    /// then wrong until [`DistinctValues::settle`].
    pub fn spill(&mut self, context: &HolderContext) -> Result<(), Fault> {
        let sorter = self.overflow.get_or_insert_with(|| Box::new(Sorter::new(context.clone())));
        let members = std::mem::take(&mut self.members);
        self.earlier = Vec::new();
        self.groups.fill(Group::default());
        for first in (0..members.len()).step_by(SLICE) {
            let mut data = Vec::new();
            let mut ends = Vec::new();
            for number in first..members.len().min(first + SLICE) {
                // It is both the key and the record.
                let member = members.get(number as u32);
                varint::write_bytes(member, &mut data);
                data.extend_from_slice(member);
                ends.push(data.len());
            }
            sorter.add(Payload::Bytes { data, ends })?;
        }
        Ok(())
    }

    /// Counts the members that were spilled. Those of the `open` groups, which are in rising order, come back to memory.
    pub fn settle(&mut self, open: &[u32], context: &HolderContext) -> Result<(), Fault> {
        if self.overflow.is_some() {
            self.spill(context)?;
        }
        let Some(sorter) = self.overflow.take() else { return Ok(()) };
        let mut sorted = sorter.finish()?;
        let mut last = Vec::new();
        while let Some(piece) = sorted.next(PIECE_BYTES)? {
            context.stop.check()?;
            for member in piece.records() {
                if member == last {
                    continue;
                }
                member.clone_into(&mut last);
                let group = group_of(member);
                if open.binary_search(&group).is_ok() {
                    self.insert(member);
                } else {
                    self.groups[group as usize].count += 1;
                }
            }
        }
        Ok(())
    }
}
