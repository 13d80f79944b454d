//! The groups of a `running` block.
//!
//! Records are added to groups in memory. When those no longer fit, all of them are packed into a table that spills, and
//! each comes back with its next record.

use std::sync::Arc;

use weir_expr::key::{KeyList, Keys};
use weir_expr::{Column, NO_ROW, Type};
use weir_runtime::{Fault, MemoryBudget, Reservation};

use super::field::{FieldPlan, Grouped, Results, States, pack, unpack};
use super::lookback::{Lookback, Stamp, Window};
use super::saving::Changes;
use crate::spill::SpillTable;

/// How many groups are packed at a time, so that their table can spill in between.
const EVICTED_AT_ONCE: usize = 256;

/// What the block works out. Its inputs are the key's parts, then the time if it has one, then the fields' values.
pub(super) struct GroupsPlan {
    pub key: Vec<Type>,
    pub lookback: Lookback,
    pub fields: Vec<FieldPlan>,
}

impl GroupsPlan {
    /// The place of the time among the inputs.
    pub fn time_input(&self) -> Option<usize> {
        matches!(self.lookback, Lookback::Time(_)).then_some(self.key.len())
    }

    fn no_states(&self) -> Vec<Box<dyn States>> {
        self.fields.iter().map(|field| field.states(self.lookback != Lookback::All)).collect()
    }
}

/// What the groups make of some records.
pub(super) struct Outcome {
    /// For each field.
    pub results: Vec<Results>,
    /// The places of the records whose times go back, each with its group's latest time. They have changed nothing.
    pub late: Vec<(usize, Stamp)>,
}

pub(super) struct Groups {
    pub plan: Arc<GroupsPlan>,
    /// Those of the groups in memory, which go by its numbers.
    keys: Keys,
    /// The stamp of each group's latest record. It is empty if all earlier records count.
    latest: Vec<Stamp>,
    fields: Vec<Box<dyn States>>,
    memory: MemoryBudget,
    reservation: Reservation,
    /// The groups that have left memory. It is out of date for those that have come back.
    evicted: Option<SpillTable>,
    /// How many groups there are, in memory or not.
    count: u64,
    /// `None` if these groups are never saved.
    pub changes: Option<Changes>,
}

impl Groups {
    pub fn new(plan: Arc<GroupsPlan>, memory: &MemoryBudget) -> Groups {
        Groups {
            keys: Keys::default(),
            latest: Vec::new(),
            fields: plan.no_states(),
            memory: memory.clone(),
            reservation: memory.reservation(),
            evicted: None,
            count: 0,
            changes: None,
            plan,
        }
    }

    pub fn len(&self) -> u64 {
        self.count
    }

    /// Takes the next `len` records.
    pub fn add(&mut self, inputs: &[Arc<Column>], len: usize) -> Result<Outcome, Fault> {
        let known = self.keys.len();
        let mut groups = if self.plan.key.is_empty() {
            vec![self.keys.insert(&[]).0; len]
        } else {
            self.keys.insert_rows(&inputs[..self.plan.key.len()], len).0
        };
        self.admit(known)?;
        if let Some(changes) = &mut self.changes {
            changes.note(&groups, self.keys.len());
        }
        let mut late = Vec::new();
        let windows = self.windows(inputs, &mut groups, &mut late);
        let records = Grouped { inputs, groups: &groups, windows: &windows };
        let fields = self.fields.iter_mut().zip(&self.plan.fields);
        let results = fields.map(|(states, plan)| states.add(plan, &records)).collect();
        self.fit_memory(groups)?;
        Ok(Outcome { results, late })
    }

    /// Gives a group to each key from number `first` on: the one that it had, or else an empty one.
    fn admit(&mut self, first: usize) -> Result<(), Fault> {
        let new = first as u32..self.keys.len() as u32;
        self.count += new.len() as u64;
        self.grow();
        let Some(evicted) = self.evicted.take() else { return Ok(()) };
        let keys: KeyList = new.clone().map(|group| self.keys.get(group)).collect();
        let mut unpacked = Ok(());
        let searched = evicted.get_all(&keys, |at, state| {
            self.count -= 1;
            if let Err(fault) = self.unpack(new.start + at as u32, state) {
                unpacked = Err(fault);
            }
        });
        self.evicted = Some(evicted);
        searched.and(unpacked)
    }

    /// Evicts the groups if they do not fit. `in_use` has the group of each of the last records.
    fn fit_memory(&mut self, mut in_use: Vec<u32>) -> Result<(), Fault> {
        // A list that grows is in memory twice while it is copied.
        let size = self.size();
        if self.reservation.try_resize(size + size / 2) {
            return Ok(());
        }
        in_use.sort_unstable();
        in_use.dedup();
        // A few large groups that every chunk needs would only come straight back.
        if self.keys.len() < 2 * in_use.len() {
            self.reservation.resize(size);
            return Ok(());
        }
        self.evict()
    }

    fn evict(&mut self) -> Result<(), Fault> {
        let mut evicted = self.evicted.take().unwrap_or_else(|| SpillTable::new(&self.memory));
        self.pack_into(&mut evicted, &(0..self.keys.len() as u32).collect::<Vec<_>>())?;
        self.evicted = Some(evicted);
        if let Some(mut changes) = self.changes.take() {
            let (changed, table) = changes.take_for_eviction(&self.memory);
            self.pack_into(table, &changed)?;
            self.changes = Some(changes);
        }
        self.keys = Keys::default();
        self.latest = Vec::new();
        self.fields = self.plan.no_states();
        self.reservation.resize(0);
        Ok(())
    }

    fn pack_into(&self, table: &mut SpillTable, groups: &[u32]) -> Result<(), Fault> {
        let mut state = Vec::new();
        for groups in groups.chunks(EVICTED_AT_ONCE) {
            let mut keys = KeyList::default();
            let mut states = KeyList::default();
            for &group in groups {
                keys.push(self.pack(group, &mut state)?);
                states.push(&state);
            }
            table.put_all(&keys, |at, out| out.extend_from_slice(states.get(at)))?;
        }
        Ok(())
    }

    /// Gives each new key an empty group.
    fn grow(&mut self) {
        if self.plan.lookback != Lookback::All {
            self.latest.resize(self.keys.len(), self.plan.lookback.start());
        }
        for states in &mut self.fields {
            states.grow(self.keys.len());
        }
    }

    fn size(&self) -> usize {
        let fields: usize = self.fields.iter().map(|states| states.size()).sum();
        self.keys.size() + self.latest.capacity() * size_of::<Stamp>() + fields
    }

    /// Each record's window. A record whose time goes back is taken out of `groups` and added to `late`.
    fn windows(&mut self, inputs: &[Arc<Column>], groups: &mut [u32], late: &mut Vec<(usize, Stamp)>) -> Vec<Window> {
        let mut windows = Vec::new();
        match self.plan.lookback {
            Lookback::All => {}
            Lookback::Rows(rows) => windows.extend(groups.iter().map(|&group| {
                let latest = &mut self.latest[group as usize];
                let window = Window::of_rows(*latest, rows);
                *latest = window.now;
                window
            })),
            Lookback::Time(span) => {
                let times = &*inputs[self.plan.key.len()];
                windows.reserve(groups.len());
                for (at, group) in groups.iter_mut().enumerate() {
                    let now = Stamp::of_time(times, at);
                    let latest = &mut self.latest[*group as usize];
                    if now < *latest {
                        late.push((at, *latest));
                        *group = NO_ROW;
                    } else {
                        *latest = now;
                    }
                    windows.push(Window::of_time(now, span));
                }
            }
        }
        windows
    }

    /// Puts a group's state in `out`, and returns its key.
    pub fn pack(&self, group: u32, out: &mut Vec<u8>) -> Result<&[u8], Fault> {
        out.clear();
        if let Some(latest) = self.latest.get(group as usize) {
            pack(latest, out)?;
        }
        for states in &self.fields {
            states.pack(group as usize, out)?;
        }
        Ok(self.keys.get(group))
    }

    /// Gives `take` the key and the packed state of every group.
    pub fn each_packed(&self, mut take: impl FnMut(&[u8], &[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut state = Vec::new();
        for group in 0..self.keys.len() as u32 {
            let key = self.pack(group, &mut state)?;
            take(key, &state)?;
        }
        let Some(evicted) = &self.evicted else { return Ok(()) };
        evicted.for_each(|key, state| if self.keys.find(key).is_some() { Ok(()) } else { take(key, state) })
    }

    /// Takes keys with their packed states. Each replaces any earlier state of its key.
    pub fn load(&mut self, packed: &[(&[u8], &[u8])]) -> Result<(), Fault> {
        let known = self.keys.len();
        let groups = self.keys.insert_all(packed.iter().map(|(key, _)| *key));
        self.admit(known)?;
        for (group, (_, state)) in groups.into_iter().zip(packed) {
            self.unpack(group, state)?;
        }
        self.fit_memory(Vec::new())
    }

    fn unpack(&mut self, group: u32, mut state: &[u8]) -> Result<(), Fault> {
        if let Some(latest) = self.latest.get_mut(group as usize) {
            *latest = unpack(&mut state)?;
        }
        self.fields.iter_mut().try_for_each(|states| states.unpack(group as usize, &mut state))
    }
}
