//! The fields of a group that grow with its rows: `list` and `count_distinct`.

use serde::{Deserialize, Serialize};
use weir_expr::{Column, Texts, Type, convert};
use weir_runtime::Fault;

use super::distinct::DistinctValues;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Collect {
    List,
    CountDistinct,
}

impl Collect {
    /// The type of its results.
    pub fn ty(self) -> Type {
        match self {
            Collect::List => Type::Json,
            Collect::CountDistinct => Type::Int,
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CollectionSpec {
    pub name: String,
    pub collect: Collect,
    /// Among the fields of a group.
    pub place: usize,
}

/// One such field, for any number of groups. Nulls are left out.
pub(super) struct Collection {
    pub spec: CollectionSpec,
    kept: Kept,
}

enum Kept {
    Lists {
        /// Each group's JSON values, with commas between them.
        lists: Vec<Vec<u8>>,
        /// The memory that they hold.
        bytes: usize,
    },
    Distinct(Box<DistinctValues>),
}

impl Collection {
    pub fn new(spec: &CollectionSpec) -> Collection {
        let kept = match spec.collect {
            Collect::List => Kept::Lists { lists: Vec::new(), bytes: 0 },
            Collect::CountDistinct => Kept::Distinct(Box::default()),
        };
        Collection { spec: spec.clone(), kept }
    }

    pub fn distinct_values(&mut self) -> Option<&mut DistinctValues> {
        if let Kept::Distinct(values) = &mut self.kept { Some(values) } else { None }
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        match &self.kept {
            Kept::Lists { lists, bytes } => lists.capacity() * size_of::<Vec<u8>>() + bytes,
            Kept::Distinct(values) => values.size(),
        }
    }

    /// About the size of one group's state.
    pub fn bytes_of(&self, group: u32) -> usize {
        match &self.kept {
            Kept::Lists { lists, .. } => lists[group as usize].len(),
            Kept::Distinct(values) => 16 * values.count(group) as usize,
        }
    }

    /// Makes room for this many groups.
    pub fn resize(&mut self, groups: usize) {
        match &mut self.kept {
            Kept::Lists { lists, .. } => lists.resize(groups, Vec::new()),
            Kept::Distinct(values) => values.resize(groups),
        }
    }

    /// Adds each value to its group.
    pub fn add(&mut self, groups: &[u32], column: &Column) -> Result<(), Fault> {
        match &mut self.kept {
            Kept::Distinct(values) => values.add(groups, column),
            Kept::Lists { lists, bytes } => {
                for (&group, value) in groups.iter().zip(convert::to_json(column).texts().bytes()) {
                    let Some(value) = value else { continue };
                    let list = &mut lists[group as usize];
                    *bytes -= list.capacity();
                    if !list.is_empty() {
                        list.push(b',');
                    }
                    list.extend_from_slice(value);
                    *bytes += list.capacity();
                    Texts::check_size(list.len(), 0)
                        .map_err(|why| Fault::new(format!("the list `{}` is too long: {why}", self.spec.name)))?;
                }
            }
        }
        Ok(())
    }

    pub fn results(&self, groups: &[u32]) -> Column {
        match &self.kept {
            Kept::Distinct(values) => {
                Column::new(Type::Int, groups.iter().map(|&group| Some(values.count(group) as i64)).collect())
            }
            Kept::Lists { lists, .. } => {
                let write_array = |&group: &u32, out: &mut Vec<u8>| {
                    out.push(b'[');
                    out.extend_from_slice(&lists[group as usize]);
                    out.push(b']');
                    true
                };
                Column::of_texts(Type::Json, Texts::write_each(groups.iter(), write_array))
            }
        }
    }

    /// All that it keeps of each of some groups.
    pub fn state_of(&self, groups: &[u32]) -> Vec<Vec<u8>> {
        match &self.kept {
            Kept::Lists { lists, .. } => groups.iter().map(|&group| lists[group as usize].clone()).collect(),
            Kept::Distinct(values) => groups.iter().map(|&group| values.state_of(group)).collect(),
        }
    }

    /// Gives groups that are empty so far their [states](Collection::state_of).
    pub fn load(&mut self, groups: &[u32], states: Vec<Vec<u8>>) {
        for (&group, state) in groups.iter().zip(states) {
            match &mut self.kept {
                Kept::Distinct(values) => values.load(group, &state),
                Kept::Lists { lists, bytes } => {
                    *bytes += state.capacity();
                    lists[group as usize] = state;
                }
            }
        }
    }

    /// Keeps just these groups, which are then numbered from 0.
    pub fn retain(&mut self, groups: &[u32]) {
        let states = self.state_of(groups);
        *self = Collection::new(&self.spec);
        self.resize(groups.len());
        self.load(&(0..groups.len() as u32).collect::<Vec<_>>(), states);
    }
}
