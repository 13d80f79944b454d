//! The groups of a `running` block.

use std::sync::Arc;

use weir_expr::key::Keys;
use weir_expr::{Column, NO_ROW, Type};
use weir_runtime::{Fault, MemoryBudget, Reservation};

use super::field::{FieldPlan, Grouped, Results, States, pack, unpack};
use super::lookback::{Lookback, Stamp, Window};
use super::saving::Changes;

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
    keys: Keys,
    /// The stamp of each group's latest record. It is empty if all earlier records count.
    latest: Vec<Stamp>,
    fields: Vec<Box<dyn States>>,
    reservation: Reservation,
    /// `None` if these groups are never saved.
    pub changes: Option<Changes>,
}

impl Groups {
    pub fn new(plan: Arc<GroupsPlan>, memory: &MemoryBudget) -> Groups {
        let fields = plan.fields.iter().map(|field| field.states(plan.lookback != Lookback::All)).collect();
        let reservation = memory.reservation();
        Groups { plan, keys: Keys::default(), latest: Vec::new(), fields, reservation, changes: None }
    }

    pub fn len(&self) -> u64 {
        self.keys.len() as u64
    }

    /// Takes the next `len` records.
    pub fn add(&mut self, inputs: &[Arc<Column>], len: usize) -> Result<Outcome, Fault> {
        let mut groups = if self.plan.key.is_empty() {
            vec![self.keys.insert(&[]).0; len]
        } else {
            self.keys.insert_rows(&inputs[..self.plan.key.len()], len).0
        };
        self.grow();
        if let Some(changes) = &mut self.changes {
            changes.note(&groups, self.keys.len());
        }
        let mut late = Vec::new();
        let windows = self.windows(inputs, &mut groups, &mut late);
        let records = Grouped { inputs, groups: &groups, windows: &windows };
        let fields = self.fields.iter_mut().zip(&self.plan.fields);
        let results = fields.map(|(states, plan)| states.add(plan, &records)).collect();
        self.reservation.resize(self.size());
        Ok(Outcome { results, late })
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
    pub fn each_packed(&mut self, mut take: impl FnMut(&[u8], &[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut state = Vec::new();
        for group in 0..self.keys.len() as u32 {
            let key = self.pack(group, &mut state)?;
            take(key, &state)?;
        }
        Ok(())
    }

    /// Takes keys with their packed states. Each replaces any earlier state of its key.
    pub fn load(&mut self, packed: &[(&[u8], &[u8])]) -> Result<(), Fault> {
        let groups = self.keys.insert_all(packed.iter().map(|(key, _)| *key));
        self.grow();
        for (group, (_, state)) in groups.into_iter().zip(packed) {
            self.unpack(group, state)?;
        }
        self.reservation.resize(self.size());
        Ok(())
    }

    fn unpack(&mut self, group: u32, mut state: &[u8]) -> Result<(), Fault> {
        if let Some(latest) = self.latest.get_mut(group as usize) {
            *latest = unpack(&mut state)?;
        }
        self.fields.iter_mut().try_for_each(|states| states.unpack(group as usize, &mut state))
    }
}
