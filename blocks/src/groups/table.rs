//! Groups in memory, numbered in the order in which they were first seen.

use serde::{Deserialize, Serialize};
use weir_expr::key::Keys;
use weir_expr::{Column, Moment};
use weir_runtime::Fault;

use super::collection::Collection;
use super::distinct::DistinctValues;
use super::{Layout, SLICE, SLICE_BYTES};
use crate::summary::Summary;

/// Which groups are to be given out.
#[derive(Clone, Copy)]
pub(super) enum Due {
    All,
    /// Those whose windows start before this.
    Before(Option<Moment>),
}

/// Some groups, with a summary for each field that is no collection.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Summaries {
    pub by: Vec<Summary>,
    pub sums: Vec<Summary>,
    /// The window's start and end, if there is one.
    pub edges: Vec<Summary>,
    count: u32,
    /// In a checkpoint's head: windows that start before this are closed.
    pub(super) horizon: Option<Moment>,
}

impl Summaries {
    pub fn all(&self) -> impl Iterator<Item = &Summary> {
        self.by.iter().chain(&self.sums).chain(&self.edges)
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Summary> {
        self.by.iter_mut().chain(&mut self.sums).chain(&mut self.edges)
    }

    fn numbers(&self) -> Vec<u32> {
        (0..self.count).collect()
    }

    fn map(&self, count: usize, mut each: impl FnMut(&Summary) -> Summary) -> Summaries {
        let [by, sums, edges] = [&self.by, &self.sums, &self.edges].map(|some| some.iter().map(&mut each).collect());
        Summaries { by, sums, edges, count: count as u32, horizon: None }
    }

    fn resize(&mut self, count: usize) {
        self.count = count as u32;
        self.all_mut().for_each(|summary| summary.resize(count));
    }

    /// The values that tell its groups apart.
    pub(super) fn key_columns(&self) -> Vec<Column> {
        let all = self.numbers();
        self.by.iter().chain(self.edges.first()).map(|by| by.results(&all)).collect()
    }

    /// All that it keeps, as two columns for each summary.
    pub(super) fn state_columns(&self) -> Vec<Column> {
        let all = self.numbers();
        self.all().flat_map(|summary| summary.state(&all)).collect()
    }

    /// Summaries like these, of the groups that gave those [columns](Summaries::state_columns).
    pub(super) fn with_state(&self, columns: &[Column], count: usize) -> Summaries {
        let mut next = 0;
        self.map(count, |summary| {
            next += 2;
            summary.with_state(&columns[next - 2], &columns[next - 1])
        })
    }

    /// The groups that are due, and the others.
    pub(super) fn sorted_out(&self, due: Due) -> (Vec<u32>, Vec<u32>) {
        let all = self.numbers();
        let Due::Before(horizon) = due else { return (all, Vec::new()) };
        let Some(starts) = self.edges.first().map(|starts| starts.results(&all)) else { return (Vec::new(), all) };
        all.into_iter().partition(|&group| starts.values::<Moment>()[group as usize] < horizon)
    }
}

/// All that is kept of some groups, to save or to spill.
#[derive(Serialize, Deserialize)]
pub(super) struct GroupState {
    pub summaries: Summaries,
    /// For each collection, the bytes of each group.
    pub collections: Vec<Vec<Vec<u8>>>,
}

impl GroupState {
    pub fn len(&self) -> usize {
        self.summaries.count as usize
    }

    pub fn subset(mut self, groups: &[u32]) -> GroupState {
        for all in &mut self.collections {
            *all = groups.iter().map(|&group| std::mem::take(&mut all[group as usize])).collect();
        }
        GroupState { summaries: self.summaries.map(groups.len(), |summary| summary.subset(groups)), ..self }
    }
}

pub(super) struct GroupTable {
    summaries: Summaries,
    collections: Vec<Collection>,
    keys: Keys,
}

impl GroupTable {
    pub fn new(layout: &Layout) -> GroupTable {
        let collections = layout.collections.iter().map(Collection::new).collect();
        GroupTable { summaries: layout.summaries.clone(), collections, keys: Keys::default() }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn all(&self) -> Vec<u32> {
        self.summaries.numbers()
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        let collections: usize = self.collections.iter().map(Collection::size).sum();
        self.keys.size() + self.summaries.all().map(Summary::size).sum::<usize>() + collections
    }

    pub fn distinct_values(&mut self) -> impl Iterator<Item = &mut DistinctValues> {
        self.collections.iter_mut().filter_map(Collection::distinct_values)
    }

    fn resize(&mut self) {
        self.summaries.resize(self.keys.len());
        self.collections.iter_mut().for_each(|collection| collection.resize(self.keys.len()));
    }

    /// Adds rows of [`Layout::inputs`]. Returns the group of each, and the places of those that began a group.
    pub fn add(&mut self, columns: &[Column]) -> Result<(Vec<u32>, Vec<u32>), Fault> {
        let (by, rest) = columns.split_at(self.summaries.by.len());
        let (summed, rest) = rest.split_at(self.summaries.sums.len());
        let (collected, window) = rest.split_at(self.collections.len());
        let key_columns: Vec<&Column> = by.iter().chain(window.first()).collect();
        let first_new = self.len();
        let (groups, new_places) = self.keys.insert_rows(&key_columns, columns[0].len());
        self.resize();
        let summaries = &mut self.summaries;
        for (summary, column) in summaries.by.iter_mut().zip(by).chain(summaries.edges.iter_mut().zip(window)) {
            summary.add(first_new..self.keys.len(), &column.take(&new_places))?;
        }
        for (summary, column) in summaries.sums.iter_mut().zip(summed) {
            summary.add(groups.iter().map(|&group| group as usize), column)?;
        }
        for (collection, column) in self.collections.iter_mut().zip(collected) {
            collection.add(&groups, column)?;
        }
        Ok((groups, new_places))
    }

    /// Takes groups, in place of any that it has of the same keys. Returns the places of those that are new.
    pub fn load(&mut self, state: GroupState) -> Vec<u32> {
        let (groups, new_places) = self.keys.insert_rows(&state.summaries.key_columns(), state.len());
        self.resize();
        let Summaries { by, sums, edges, .. } = state.summaries;
        for (own, summary) in self.summaries.all_mut().zip(by.into_iter().chain(sums).chain(edges)) {
            own.overwrite(&groups, summary);
        }
        for (own, states) in self.collections.iter_mut().zip(state.collections) {
            own.load(&groups, states);
        }
        new_places
    }

    pub fn state_of(&self, groups: &[u32]) -> GroupState {
        GroupState {
            summaries: self.summaries.map(groups.len(), |summary| summary.subset(groups)),
            collections: self.collections.iter().map(|collection| collection.state_of(groups)).collect(),
        }
    }

    /// A column for each of [`Layout::fields`].
    pub fn results(&self, groups: &[u32]) -> Vec<Column> {
        let mut columns: Vec<Column> = self.summaries.all().map(|summary| summary.results(groups)).collect();
        for collection in &self.collections {
            columns.insert(collection.spec.place, collection.results(groups));
        }
        columns
    }

    /// Keeps just these groups, which are then numbered from 0.
    pub fn retain(&mut self, groups: &[u32]) {
        self.summaries.all_mut().for_each(|summary| summary.retain(groups));
        self.summaries.count = groups.len() as u32;
        self.collections.iter_mut().for_each(|collection| collection.retain(groups));
        self.keys = Keys::default();
        self.keys.insert_rows(&self.summaries.key_columns(), groups.len());
    }

    pub fn sorted_out(&self, due: Due) -> (Vec<u32>, Vec<u32>) {
        self.summaries.sorted_out(due)
    }

    /// Cuts some groups into slices that are small enough to copy.
    pub fn slices<'a>(&self, mut groups: &'a [u32]) -> impl Iterator<Item = &'a [u32]> {
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let mut len = 0;
            while len < groups.len().min(SLICE) && bytes < SLICE_BYTES {
                bytes += self.collections.iter().map(|collection| collection.bytes_of(groups[len])).sum::<usize>();
                len += 1;
            }
            groups.split_off(..len).filter(|slice| !slice.is_empty())
        })
    }

    /// Roughly how many rows take as long to save as it does.
    pub fn weight(&self) -> usize {
        self.len() + self.collections.iter().map(|collection| collection.size() / 32).sum::<usize>()
    }
}
