//! The groups of an `aggregate`, and how a checkpoint saves those that have changed.

use serde::{Deserialize, Serialize};
use weir_expr::key::Keys;
use weir_expr::{Column, Moment};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Fault, Fold, Position, RowCheck, Segments};

use crate::summary::Summary;

/// Groups go through `do`, and into a checkpoint's segment, this many at a time.
const SLICE: usize = 4096;

/// Some groups, with a summary for each field.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct GroupTable {
    pub by: Vec<Summary>,
    pub sums: Vec<Summary>,
    /// The window's start and end, if there is one.
    pub edges: Vec<Summary>,
    count: u32,
    /// Windows that start before this are closed.
    horizon: Option<Moment>,
}

impl Stored for GroupTable {
    const VERSION: u32 = 1;
}

impl GroupTable {
    fn subset(&self, groups: &[u32]) -> GroupTable {
        let subset = |summaries: &[Summary]| summaries.iter().map(|summary| summary.subset(groups)).collect();
        let (by, sums, edges) = (subset(&self.by), subset(&self.sums), subset(&self.edges));
        GroupTable { by, sums, edges, count: groups.len() as u32, horizon: self.horizon }
    }

    /// The values that tell its groups apart.
    fn key_columns(&self) -> Vec<Column> {
        let all: Vec<u32> = (0..self.count).collect();
        self.by.iter().chain(self.edges.first()).map(|by| by.results(&all)).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &Summary> {
        self.by.iter().chain(&self.sums).chain(&self.edges)
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Summary> {
        self.by.iter_mut().chain(&mut self.sums).chain(&mut self.edges)
    }
}

/// Which groups differ from what the checkpoint's segments hold.
#[derive(Clone, Default)]
struct Changes {
    /// For each group that there was at the last checkpoint, whether it has changed. Any later one is new.
    is_changed: Vec<bool>,
    changed: Vec<u32>,
    /// How many groups the segments hold, outdated ones included.
    written: usize,
    /// Whether the segments hold groups that were given out before their windows closed.
    is_outdated: bool,
}

impl Changes {
    fn note(&mut self, groups: &[u32]) {
        if self.is_changed.is_empty() {
            return;
        }
        for &group in groups {
            if let Some(is_changed @ false) = self.is_changed.get_mut(group as usize) {
                *is_changed = true;
                self.changed.push(group);
            }
        }
    }

    /// These groups stay, and are numbered from 0.
    fn retain(&mut self, staying: &[u32]) {
        self.is_changed = staying.iter().map_while(|&group| self.is_changed.get(group as usize).copied()).collect();
        self.changed = (0..self.is_changed.len() as u32).filter(|&group| self.is_changed[group as usize]).collect();
    }

    /// The groups to write, of `count` in all. They then count as unchanged.
    fn take(&mut self, count: u32) -> Vec<u32> {
        let mut groups = std::mem::take(&mut self.changed);
        groups.iter().for_each(|&group| self.is_changed[group as usize] = false);
        groups.extend(self.is_changed.len() as u32..count);
        self.is_changed.resize(count as usize, false);
        self.written += groups.len();
        groups
    }
}

#[derive(Clone, Default)]
pub(crate) struct Groups {
    pub table: GroupTable,
    keys: Keys,
    changes: Changes,
    has_closed_a_window: bool,
    /// While groups are given out: those that are ready, how many of them have gone, and those that stay.
    leaving: Option<(Vec<u32>, usize, Vec<u32>)>,
}

impl Groups {
    /// Keeps just these groups.
    fn retain(&mut self, staying: &[u32]) {
        self.table.all_mut().for_each(|summary| summary.retain(staying));
        self.table.count = staying.len() as u32;
        self.changes.retain(staying);
        self.keys = Keys::default();
        self.keys.insert_rows(&self.table.key_columns(), staying.len());
    }

    /// Takes saved groups, in place of any that it has of the same keys.
    fn load(&mut self, saved: GroupTable) {
        let (groups, _) = self.keys.insert_rows(&saved.key_columns(), saved.count as usize);
        self.table.count = self.keys.len() as u32;
        let summaries = saved.by.into_iter().chain(saved.sums).chain(saved.edges);
        for (own, summary) in self.table.all_mut().zip(summaries) {
            own.resize(self.keys.len());
            own.overwrite(&groups, summary);
        }
    }

    /// The groups that are ready, and the others.
    fn sorted_out(&self, at_end: bool) -> (Vec<u32>, Vec<u32>) {
        let all: Vec<u32> = (0..self.table.count).collect();
        let Some(starts) = self.table.edges.first().filter(|_| !at_end).map(|starts| starts.results(&all)) else {
            return (all, Vec::new());
        };
        all.into_iter().partition(|&group| starts.values::<Moment>()[group as usize] < self.table.horizon)
    }
}

impl Fold for Groups {
    fn check_rows(
        &self,
        columns: &[Column],
        positions: &[Position],
        from: usize,
        stands: &dyn Fn(u32) -> bool,
    ) -> RowCheck {
        let mut screened = RowCheck::default();
        let Some([starts, ends, horizons]) = columns.last_chunk().filter(|_| !self.table.edges.is_empty()) else {
            return screened;
        };
        for (at, Position { row, .. }) in positions.iter().enumerate().skip(from).filter(|(_, at)| stands(at.row)) {
            if screened.pause_after.is_some_and(|last| last < *row) {
                break;
            } else if starts.values::<Moment>()[at] < self.table.horizon {
                let (start, end) = (starts.value(at), ends.value(at));
                screened.refused.push((at, format!("the record is too late: its window, {start} to {end}, has closed; `late` keeps windows open longer")));
            } else if horizons.values::<Moment>()[at] > self.table.horizon {
                screened.pause_after = Some(*row);
            }
        }
        screened
    }

    fn add(&mut self, columns: &[Column]) -> Result<(), Fault> {
        let table = &mut self.table;
        let (by, rest) = columns.split_at(table.by.len());
        let (values, window) = rest.split_at(table.sums.len());
        let key_columns: Vec<&Column> = by.iter().chain(window.first()).collect();
        let (groups, new_places) = self.keys.insert_rows(&key_columns, columns[0].len());
        self.changes.note(&groups);
        let new_groups = table.count as usize..self.keys.len();
        table.count = self.keys.len() as u32;
        table.all_mut().for_each(|summary| summary.resize(new_groups.end));
        for (summary, column) in table.by.iter_mut().zip(by).chain(table.edges.iter_mut().zip(window)) {
            summary.add(new_groups.clone(), &column.take(&new_places))?;
        }
        for (summary, column) in table.sums.iter_mut().zip(values) {
            summary.add(groups.iter().map(|&group| group as usize), column)?;
        }
        let horizon = window.last().and_then(|horizons| horizons.values::<Moment>().iter().copied().max()?);
        self.has_closed_a_window |= horizon > table.horizon;
        table.horizon = table.horizon.max(horizon);
        Ok(())
    }

    fn drain(&mut self, at_end: bool) -> Result<Option<Vec<Column>>, Fault> {
        if self.leaving.is_none() && (std::mem::take(&mut self.has_closed_a_window) || at_end) {
            let (ready, staying) = self.sorted_out(at_end);
            self.changes.is_outdated |= at_end;
            self.leaving = Some((ready, 0, staying));
        }
        let Some((ready, gone, staying)) = self.leaving.take() else { return Ok(None) };
        if gone == ready.len() {
            self.retain(&staying);
            return Ok(None);
        }
        let end = ready.len().min(gone + SLICE);
        let columns = self.table.all().map(|summary| summary.results(&ready[gone..end])).collect();
        self.leaving = Some((ready, end, staying));
        Ok(Some(columns))
    }

    /// The head is a table of no groups, which says what is summed up and which windows have closed.
    fn save(&mut self, segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        // Writing all afresh at this point adds at most a third to the cost, and bounds what a restart reads.
        if self.changes.is_outdated || self.changes.written > 4 * self.table.count as usize + SLICE {
            segments.clear();
            self.changes = Changes::default();
        }
        for groups in self.changes.take(self.table.count).chunks(SLICE) {
            segments.push(&self.table.subset(groups))?;
        }
        frame::encode(&self.table.subset(&[]))
    }

    fn restore(&mut self, head: &[u8], segments: &Segments) -> Result<(), Fault> {
        let head: GroupTable = frame::decode(head)?;
        Summary::are_alike(head.all(), self.table.all())?;
        for segment in segments.read::<GroupTable>() {
            let segment = segment?;
            self.changes.written += segment.count as usize;
            self.load(segment);
        }
        self.changes.is_changed = vec![false; self.table.count as usize];
        self.table.horizon = head.horizon;
        // A checkpoint of version 1 has all its groups in the head.
        self.load(head);
        if !self.table.edges.is_empty() {
            // The segments still hold the groups of windows that have closed since.
            let (_, open) = self.sorted_out(false);
            self.retain(&open);
        }
        Ok(())
    }
}
