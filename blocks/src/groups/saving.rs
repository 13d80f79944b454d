//! How a checkpoint saves groups, at a cost that goes by what has changed since the last.
//!
//! It mostly saves the groups that have changed. Where those are out of reach on disk, or grow with their rows, it saves
//! the new rows, which the next run adds again.

use serde::{Deserialize, Serialize};
use weir_expr::{Column, Moment, Type};
use weir_runtime::store::frame::{self, Older, Stored, Unread};
use weir_runtime::{Fault, Segments};

use super::layout::pack_rows;
use super::pages::{Content, PageFile, PagedRows};
use super::regroup::regroup;
use super::table::{Due, GroupState, Summaries};
use super::{CollectionSpec, Groups, Layout, SLICE};
use crate::summary::Summary;

/// Says what is summed up, and which windows have closed.
#[derive(Serialize, Deserialize)]
struct Head {
    /// Of no groups, except in the earliest checkpoints, which have all their groups here.
    summaries: Summaries,
    collections: Vec<CollectionSpec>,
    /// The types of the rows in the segments. `None` in version 1, which has none.
    inputs: Option<Vec<Type>>,
}

impl Stored for Head {
    const VERSION: u32 = 2;

    fn upgrade(older: Older) -> Result<Head, Unread> {
        Ok(Head { summaries: older.read()?, collections: Vec::new(), inputs: None })
    }
}

#[derive(Serialize, Deserialize)]
enum Segment {
    Groups(GroupState),
    /// Each column as a summary that has a group for each row.
    Rows {
        columns: Vec<Summary>,
        len: u32,
    },
}

impl Stored for Segment {
    const VERSION: u32 = 2;

    fn upgrade(older: Older) -> Result<Segment, Unread> {
        Ok(Segment::Groups(GroupState { summaries: older.read()?, collections: Vec::new() }))
    }
}

/// How the groups differ from what the checkpoint's segments hold.
#[derive(Default)]
pub(super) struct Unsaved {
    /// For each group that there was at the last checkpoint, whether it has changed. Any later one is new.
    is_changed: Vec<bool>,
    changed: Vec<u32>,
    /// The rows since the last checkpoint, if the next is to save those.
    rows: Option<PagedRows>,
    /// How many groups and rows the segments hold, outdated ones included.
    written: usize,
    /// Whether the next checkpoint must start afresh.
    is_outdated: bool,
}

impl Unsaved {
    pub fn everything() -> Unsaved {
        Unsaved { is_outdated: true, ..Unsaved::default() }
    }

    pub fn note_rows(&mut self, columns: &[Column], layout: &Layout) -> Result<(), Fault> {
        let Some(rows) = &mut self.rows else { return Ok(()) };
        pack_rows(&layout.rows, columns, |_, row| rows.push(Content::Rows, 0, row))
    }

    pub fn note_groups(&mut self, groups: &[u32]) {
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
    pub fn retain(&mut self, staying: &[u32]) {
        self.is_changed = staying.iter().map_while(|&group| self.is_changed.get(group as usize).copied()).collect();
        self.changed = (0..self.is_changed.len() as u32).filter(|&group| self.is_changed[group as usize]).collect();
    }

    /// The groups to write, of `count` in all. They then count as unchanged.
    fn take_groups(&mut self, count: usize) -> Vec<u32> {
        let mut groups = std::mem::take(&mut self.changed);
        groups.iter().for_each(|&group| self.is_changed[group as usize] = false);
        groups.extend(self.is_changed.len() as u32..count as u32);
        self.is_changed.resize(count, false);
        self.written += groups.len();
        groups
    }
}

impl Groups {
    pub(super) fn save_changes(&mut self, segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        let saves_rows = self.partitions.is_some() || !self.layout.collections.is_empty();
        let lacks_rows = saves_rows && self.unsaved.rows.is_none();
        // Writing all afresh at this point adds at most a third to the cost, and bounds what a restart reads.
        let is_bloated = self.partitions.is_none() && self.unsaved.written > 4 * self.table.weight() + SLICE;
        if self.unsaved.is_outdated || lacks_rows || is_bloated {
            segments.clear();
            self.unsaved = Unsaved::default();
        }
        match self.unsaved.rows.take() {
            Some(rows) => self.save_rows(rows, segments)?,
            None => self.save_groups(segments)?,
        }
        if saves_rows {
            self.unsaved.rows = Some(PageFile::new(&self.context.memory)?.rows());
        }
        let mut summaries = self.layout.summaries.clone();
        summaries.horizon = self.horizon;
        let inputs = Some(self.layout.inputs.clone());
        frame::encode(&Head { summaries, collections: self.layout.collections.clone(), inputs })
    }

    fn save_rows(&mut self, mut rows: PagedRows, segments: &mut Segments) -> Result<(), Fault> {
        rows.flush()?;
        rows.read(|_, _, mut rows| {
            let columns = self.layout.rows.read(&mut rows).iter().map(Summary::of_column).collect();
            self.unsaved.written += rows.len();
            segments.push(&Segment::Rows { columns, len: rows.len() as u32 })?;
            Ok(true)
        })?;
        Ok(())
    }

    fn save_groups(&mut self, segments: &mut Segments) -> Result<(), Fault> {
        if let Some(partitions) = &mut self.partitions {
            let (_, mut all) = regroup(partitions, Due::Before(None), &self.context)?;
            while let Some(state) = all.next(&self.layout)? {
                segments.push(&Segment::Groups(state))?;
            }
            return Ok(());
        }
        for groups in self.table.slices(&self.unsaved.take_groups(self.table.len())) {
            segments.push(&Segment::Groups(self.table.state_of(groups)))?;
        }
        Ok(())
    }

    pub(super) fn restore_saved(&mut self, head: &[u8], segments: &Segments) -> Result<(), Fault> {
        let head: Head = frame::decode(head)?;
        Summary::are_alike(head.summaries.all(), self.layout.summaries.all())?;
        if head.collections != self.layout.collections || head.inputs.is_some_and(|saved| saved != self.layout.inputs) {
            return Err(Fault::new("what it sums up has changed"));
        }
        self.horizon = head.summaries.horizon;
        for segment in segments.read() {
            self.restore_segment(segment?)?;
        }
        self.unsaved.is_changed = vec![false; self.table.len()];
        self.restore_segment(Segment::Groups(GroupState { summaries: head.summaries, collections: Vec::new() }))
    }

    /// Leaves out what belongs to windows that have closed since it was saved.
    fn restore_segment(&mut self, segment: Segment) -> Result<(), Fault> {
        match segment {
            Segment::Groups(state) => {
                self.unsaved.written += state.len();
                let (closed, open) = state.summaries.sorted_out(Due::Before(self.horizon));
                self.load(if closed.is_empty() { state } else { state.subset(&open) })
            }
            Segment::Rows { columns, len } => {
                self.unsaved.written += len as usize;
                let take = |rows: &[u32]| columns.iter().map(|column| column.results(rows)).collect::<Vec<_>>();
                let mut rows: Vec<u32> = (0..len).collect();
                if let Some(starts) = self.layout.starts(&take(&rows)) {
                    rows.retain(|&row| starts.values::<Moment>()[row as usize] >= self.horizon);
                }
                self.add_rows(&take(&rows))
            }
        }
    }
}
