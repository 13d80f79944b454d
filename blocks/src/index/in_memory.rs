//! An index that keeps its rows as columns, so that a match is just a place in them.

use std::ops::Range;
use std::sync::Arc;

use weir_expr::Column;
use weir_expr::key::{KeyList, Keys};
use weir_runtime::held::HolderContext;
use weir_runtime::source::Matches;
use weir_runtime::{Fault, Reservation};

use super::rows::{Layout, Rows};
use crate::as_of::Timeline;
use crate::parallel::for_each_in_order;

/// About this many rows are one thread's task, when each key's rows are sorted.
const ROWS_A_TASK: u32 = 1 << 15;

pub(crate) struct MemoryIndex {
    columns: Arc<[Arc<Column>]>,
    keys: Keys,
    /// `None` if each key has one row, whose place is the key's number.
    stretches: Option<Stretches>,
    _reservation: Reservation,
}

struct Stretches {
    /// Places in the columns, those of one key together.
    rows: Arc<Vec<u32>>,
    /// Where each key's stretch of `rows` starts, and then the end of the last.
    starts: Vec<u32>,
    timeline: Option<Timeline>,
}

/// The rows of a [`MemoryIndex`] so far.
pub(super) struct MemoryRows {
    keys: Keys,
    key_numbers: Vec<u32>,
    times: Option<Column>,
    ranks: KeyList,
    columns: Vec<Column>,
    /// The size of `times`, `ranks` and `columns`.
    value_bytes: usize,
}

impl MemoryRows {
    pub fn new(layout: &Layout) -> MemoryRows {
        MemoryRows {
            keys: Keys::default(),
            key_numbers: Vec::new(),
            times: layout.as_of.map(|(_, ty)| Column::nulls(ty, 0)),
            ranks: KeyList::default(),
            columns: layout.kept_types().map(|ty| Column::nulls(ty, 0)).collect(),
            value_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.key_numbers.len()
    }

    /// Roughly the memory that the index will hold.
    pub fn size(&self) -> usize {
        self.value_bytes + self.keys.size() + size_of::<u32>() * (2 * self.len() + self.keys.len())
    }

    /// Whether its places and its texts' offsets are sure to fit in 32 bits after more rows.
    pub fn can_grow(&self) -> bool {
        const MOST: usize = 1 << 30;
        let mut texts = self.columns.iter().chain(&self.times).filter_map(Column::as_texts);
        self.len() < MOST && texts.all(|texts| texts.buffer.len() < 2 * MOST)
    }

    pub fn add(&mut self, rows: &Rows) {
        self.key_numbers.extend(self.keys.insert_list(&rows.keys).0);
        for (all, more) in self.columns.iter_mut().chain(&mut self.times).zip(rows.columns.iter().chain(&rows.times)) {
            all.append(more);
            self.value_bytes += more.size();
        }
        for at in 0..rows.ranks.len() {
            self.ranks.push(rows.ranks.get(at));
            self.value_bytes += rows.ranks.get(at).len() + size_of::<usize>();
        }
    }

    /// Some of the rows, as they were added.
    pub fn slice(&self, range: Range<usize>) -> Rows {
        let places: Vec<u32> = range.clone().map(|row| row as u32).collect();
        let ranked = if self.ranks.is_empty() { 0..0 } else { range.clone() };
        Rows {
            keys: self.key_numbers[range].iter().map(|&number| self.keys.get(number)).collect(),
            times: self.times.as_ref().map(|times| times.take(&places)),
            ranks: ranked.map(|row| self.ranks.get(row)).collect(),
            columns: self.columns.iter().map(|column| column.take(&places)).collect(),
        }
    }

    pub fn finish(
        self,
        layout: &Layout,
        context: &HolderContext,
        mut reservation: Reservation,
    ) -> Result<MemoryIndex, Fault> {
        let is_unique = self.keys.len() == self.len() && self.times.is_none();
        let stretches = if is_unique { None } else { Some(self.stretches(context)?) };
        reservation.resize(self.size());
        let columns = layout.all_columns(self.columns);
        Ok(MemoryIndex { columns, keys: self.keys, stretches, _reservation: reservation })
    }

    /// A counting sort by key, and then a sort of each key's rows.
    fn stretches(&self, context: &HolderContext) -> Result<Stretches, Fault> {
        let mut starts = vec![0u32; self.keys.len() + 1];
        for &number in &self.key_numbers {
            starts[number as usize] += 1;
        }
        let mut end = 0;
        for count in &mut starts {
            end += *count;
            *count = end;
        }
        let mut rows = vec![0; self.len()];
        for (row, &number) in self.key_numbers.iter().enumerate().rev() {
            starts[number as usize] -= 1;
            rows[starts[number as usize] as usize] = row as u32;
        }
        let has_order = self.times.is_some() || !self.ranks.is_empty();
        let timeline = if has_order { self.sort_each_key(&mut rows, &starts, context)? } else { None };
        Ok(Stretches { rows: Arc::new(rows), starts, timeline })
    }

    fn sort_each_key<'a>(
        &self,
        mut rows: &'a mut [u32],
        mut starts: &'a [u32],
        context: &HolderContext,
    ) -> Result<Option<Timeline>, Fault> {
        let threads = context.threads.min(rows.len() / ROWS_A_TASK as usize + 1);
        let next = move || {
            let keys = starts[..starts.len() - 1].partition_point(|start| start - starts[0] < ROWS_A_TASK);
            if keys == 0 {
                return Ok(None);
            }
            let own = &starts[..=keys];
            starts = &starts[keys..];
            Ok(rows.split_off_mut(..(own[keys] - own[0]) as usize).map(|rows| (rows, own)))
        };
        let sort = |(rows, starts): (&mut [u32], &[u32])| {
            let stretches =
                starts.array_windows().map(|[start, end]| (start - starts[0]) as usize..(end - starts[0]) as usize);
            if !self.ranks.is_empty() {
                for stretch in stretches.clone() {
                    rows[stretch].sort_by_key(|&row| self.ranks.get(row as usize));
                }
            }
            Ok(self.times.as_ref().map(|times| Timeline::new(times, rows, stretches)))
        };
        let mut timeline = self.times.as_ref().map(Timeline::with_room_for);
        for_each_in_order(threads, &context.stop, next, sort, |part| {
            if let Some((timeline, part)) = timeline.as_mut().zip(part) {
                timeline.append(part);
            }
            Ok(())
        })?;
        Ok(timeline)
    }
}

impl MemoryIndex {
    /// An index of rows that a database has sorted, by its own rules.
    pub fn of_table(layout: &Layout, columns: Vec<Column>, context: &HolderContext) -> Result<MemoryIndex, Fault> {
        let len = columns.first().map_or(0, Column::len);
        let fault = |(row, why)| Fault::new(format!("row {} of the lookup's source: {why}", row + 1));
        let mut all = MemoryRows::new(layout);
        let mut rows = Rows::new(layout, columns, len, true).map_err(fault)?;
        // The columns of an answer may share one buffer, which holds those that are not kept too.
        rows.columns = rows.columns.into_iter().map(Column::compacted).collect();
        all.add(&rows);
        drop(rows);
        all.finish(layout, context, context.memory.reservation())
    }

    pub(super) fn find(&self, keys: &[Arc<Column>], time: Option<&Column>, len: usize) -> Matches {
        let numbers = self.keys.find_rows(keys, len);
        let columns = self.columns.clone();
        let Some(Stretches { rows, starts, timeline }) = &self.stretches else {
            let ranges = numbers.iter().zip(0..).map(|(number, at)| at..at + u32::from(number.is_some())).collect();
            let rows = numbers.into_iter().map(Option::unwrap_or_default).collect();
            return Matches { columns, rows: Arc::new(rows), ranges };
        };
        let stretch = |number: u32| starts[number as usize]..starts[number as usize + 1];
        let mut ranges: Vec<_> = numbers.into_iter().map(|number| number.map_or(0..0, stretch)).collect();
        if let Some((timeline, time)) = timeline.as_ref().zip(time) {
            timeline.narrow(&mut ranges, time);
        }
        Matches { columns, rows: rows.clone(), ranges }
    }
}
