//! The groups of an `aggregate`.
//!
//! They are kept in one [table](table) for as long as it fits in memory. Then they move to [partitions](partitions) on
//! disk, and later rows follow them there. When groups are due, each partition is [summed up](regroup) by itself. A
//! group still gets its rows in source order, so even a sum of floats is the same.

mod collection;
mod distinct;
mod layout;
mod pages;
mod partitions;
mod regroup;
mod saving;
mod table;

use std::sync::Arc;

use weir_expr::{Column, Moment};
use weir_runtime::held::HolderContext;
use weir_runtime::{Fault, Fold, Position, Reservation, RowCheck, Segments};

pub(crate) use collection::{Collect, CollectionSpec};
pub(crate) use layout::Layout;
use partitions::Partitions;
use regroup::{OpenGroups, ReadyGroups};
use saving::Unsaved;
pub(crate) use table::Summaries;
use table::{Due, GroupState, GroupTable};

/// Groups go through `do`, and into a checkpoint's segment, at most this many at a time…
const SLICE: usize = 4096;
/// …and fewer once they take up this much.
const SLICE_BYTES: usize = 1 << 20;

pub(crate) struct Groups {
    layout: Arc<Layout>,
    context: HolderContext,
    /// Empty while there are partitions.
    table: GroupTable,
    partitions: Option<Partitions>,
    reservation: Reservation,
    unsaved: Unsaved,
    /// Windows that start before this are closed.
    horizon: Option<Moment>,
    has_closed_a_window: bool,
    leaving: Option<Leaving>,
}

/// The groups that are being given out, and those that stay. All are kept until the last has gone.
enum Leaving {
    Table { ready: Vec<u32>, gone: usize, open: Vec<u32> },
    Disk { ready: ReadyGroups, open: OpenGroups },
}

impl Groups {
    pub fn new(layout: Arc<Layout>) -> Groups {
        let context = HolderContext { memory: Default::default(), threads: 1, stop: Default::default() };
        Groups {
            table: GroupTable::new(&layout),
            layout,
            reservation: context.memory.reservation(),
            context,
            partitions: None,
            unsaved: Unsaved::default(),
            horizon: None,
            has_closed_a_window: false,
            leaving: None,
        }
    }

    fn add_rows(&mut self, columns: &[Column]) -> Result<(), Fault> {
        if let Some(partitions) = &mut self.partitions {
            return partitions.add_rows(columns);
        }
        let (groups, _) = self.table.add(columns)?;
        self.unsaved.note_groups(&groups);
        self.spill_if_full()
    }

    /// Takes groups, in place of any that it has of the same keys.
    fn load(&mut self, state: GroupState) -> Result<(), Fault> {
        if let Some(partitions) = &mut self.partitions {
            return partitions.add_groups(&state);
        }
        self.table.load(state);
        self.spill_if_full()
    }

    fn spill_if_full(&mut self) -> Result<(), Fault> {
        // While a vector grows, its old and new memory are both in use.
        let wanted = self.table.size() / 2 * 3;
        if wanted == self.reservation.bytes() || self.reservation.try_resize(wanted) {
            return Ok(());
        }
        let mut partitions = Partitions::new(self.layout.clone(), &self.context.memory)?;
        let table = std::mem::replace(&mut self.table, GroupTable::new(&self.layout));
        for groups in table.slices(&table.all()) {
            partitions.add_groups(&table.state_of(groups))?;
        }
        self.reservation.resize(partitions.size());
        self.partitions = Some(partitions);
        self.unsaved = Unsaved::everything();
        Ok(())
    }

    fn start_leaving(&mut self, due: Due) -> Result<Leaving, Fault> {
        let Some(partitions) = &mut self.partitions else {
            let (ready, open) = self.table.sorted_out(due);
            return Ok(Leaving::Table { ready, gone: 0, open });
        };
        let (ready, open) = regroup::regroup(partitions, due, &self.context)?;
        Ok(Leaving::Disk { ready: ReadyGroups::read_ahead(ready, self.layout.clone())?, open })
    }

    /// Keeps just the groups that stay.
    fn end_leaving(&mut self) -> Result<(), Fault> {
        match self.leaving.take() {
            Some(Leaving::Table { open, .. }) => {
                self.table.retain(&open);
                self.unsaved.retain(&open);
            }
            Some(Leaving::Disk { mut open, .. }) => {
                self.partitions = None;
                self.unsaved = Unsaved::everything();
                while let Some(state) = open.next(&self.layout)? {
                    self.load(state)?;
                }
            }
            None => {}
        }
        if self.partitions.is_none() {
            self.reservation.resize(self.table.size());
        }
        Ok(())
    }
}

impl Fold for Groups {
    fn set_context(&mut self, context: &HolderContext) {
        self.reservation = context.memory.reservation();
        self.context = context.clone();
    }

    fn check_rows(
        &self,
        columns: &[Column],
        positions: &[Position],
        from: usize,
        stands: &dyn Fn(u32) -> bool,
    ) -> RowCheck {
        let mut check = RowCheck::default();
        if !self.layout.has_window() {
            return check;
        }
        let Some([starts, ends, horizons]) = columns.last_chunk() else { return check };
        for (at, Position { row, .. }) in positions.iter().enumerate().skip(from).filter(|(_, at)| stands(at.row)) {
            if check.pause_after.is_some_and(|last| last < *row) {
                break;
            } else if starts.values::<Moment>()[at] < self.horizon {
                let (start, end) = (starts.value(at), ends.value(at));
                check.refused.push((at, format!("the record is too late: its window, {start} to {end}, has closed; `late` keeps windows open longer")));
            } else if horizons.values::<Moment>()[at] > self.horizon {
                check.pause_after = Some(*row);
            }
        }
        check
    }

    fn add(&mut self, columns: &[Column]) -> Result<(), Fault> {
        let (columns, horizons) = columns.split_at(self.layout.inputs.len());
        self.unsaved.note_rows(columns, &self.layout)?;
        self.add_rows(columns)?;
        let horizon = horizons.first().and_then(|horizons| horizons.values::<Moment>().iter().copied().max()?);
        self.has_closed_a_window |= horizon > self.horizon;
        self.horizon = self.horizon.max(horizon);
        Ok(())
    }

    fn drain(&mut self, at_end: bool) -> Result<Option<Vec<Column>>, Fault> {
        if self.leaving.is_none() && (std::mem::take(&mut self.has_closed_a_window) || at_end) {
            if at_end {
                self.unsaved = Unsaved::everything();
            }
            self.leaving = Some(self.start_leaving(if at_end { Due::All } else { Due::Before(self.horizon) })?);
        }
        let columns = match &mut self.leaving {
            None => return Ok(None),
            Some(Leaving::Disk { ready, .. }) => ready.next()?,
            Some(Leaving::Table { ready, gone, .. }) => {
                let groups = self.table.slices(&ready[*gone..]).next();
                *gone += groups.map_or(0, <[u32]>::len);
                groups.map(|groups| self.table.results(groups))
            }
        };
        if columns.is_none() {
            self.end_leaving()?;
        }
        Ok(columns)
    }

    fn save(&mut self, segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        self.save_changes(segments)
    }

    fn restore(&mut self, head: &[u8], segments: &Segments) -> Result<(), Fault> {
        self.restore_saved(head, segments)
    }
}
