//! One run's progress through the rows: which it leaves out, and how its mark moves.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use weir_expr::{Column, Failures, Selection, Value};
use weir_runtime::Fault;
use weir_runtime::source::{Cursor, Input, Mark};
use weir_runtime::store::frame;

use super::mark::{SavedMark, Segments, Unpacked};
use super::order::{Clock, count_while, earlier, is_below, raise};
use crate::database::rows::StoredRows;

const SEGMENT_ROWS: usize = 8192;
/// A mark of so many segments costs little to save.
const FEW_SEGMENTS: usize = 16;

/// Where a run's rows have what `net_change` goes by.
#[derive(Clone)]
pub(super) struct ChangeColumns {
    pub field: usize,
    /// The sorted value, then the key.
    pub columns: Vec<usize>,
}

/// The last of some sorted values that is not in the future; null if there is none.
fn latest(values: &Column, clock: Option<&Clock>) -> Value {
    let is_present = |value: &Value| !clock.is_some_and(|clock| clock.is_future(value));
    count_while(values, is_present).checked_sub(1).map_or(Value::Null, |last| values.value(last))
}

/// Leaves out the rows that earlier runs have read.
pub(in crate::database) struct ChangeFilter {
    pub(super) read: Segments,
    pub(super) places: ChangeColumns,
    pub(super) clock: Option<Clock>,
    pub(super) field_name: String,
}

impl ChangeFilter {
    /// The rows to keep. Those with no value to go by are listed as broken.
    pub fn unread_rows(&self, columns: &[Column], broken: &mut Failures) -> Result<Selection, Fault> {
        let columns: Vec<&Column> = self.places.columns.iter().map(|&at| &columns[at]).collect();
        let order = columns[0];
        let mut with_value = (0..order.len()).filter(|&at| !order.is_null(at));
        let seen = match with_value.next() {
            Some(first) => {
                self.read.between(&order.value(first), &order.value(with_value.next_back().unwrap_or(first)))?
            }
            None => Arc::default(),
        };
        let mut key = Vec::new();
        Ok(Selection::range(0..columns[0].len() as u32).filter(|at, row| {
            if columns[0].is_null(at) {
                let why = "is null, so `net_change` cannot tell whether the row has changed; give it a value, or leave such rows out with `sql`";
                broken.push((row, format!("{} {why}", self.field_name)));
            }
            !seen.has(&columns, at, &mut key)
        }))
    }

    /// How far these rows go, kept or not.
    pub fn high_water(&self, columns: &[Column]) -> Value {
        let field = &columns[self.places.field];
        let valid = Selection::range(0..field.len() as u32).filter(|at, _| !field.is_null(at));
        latest(&columns[self.places.columns[0]].take(&valid), self.clock.as_ref())
    }
}

pub(super) struct ChangeCursor {
    pub saved: SavedMark,
    pub places: ChangeColumns,
    pub clock: Option<Clock>,
    /// The highest number at the run's start, where others may write lower ones than the run goes on to read.
    pub highest_at_start: Option<Value>,
    pub unpacked: Unpacked,
}

impl ChangeCursor {
    /// Notes rows as read. `columns` are those of [`ChangeColumns::columns`], sorted.
    pub fn remember(&mut self, columns: &[Column]) {
        let order = &columns[0];
        for at in count_while(order, |value| is_below(value, &self.saved.floor))..order.len() {
            self.unpacked.push(columns, at);
            let is_full = self.unpacked.rows == SEGMENT_ROWS;
            if is_full || at + 1 == order.len() {
                raise(&mut self.unpacked.latest, order.value(at));
            }
            if is_full {
                self.saved.segments.push(std::mem::take(&mut self.unpacked).packed());
            }
        }
    }

    /// Every row before `value` is finished. The floor rises as far as no row can still appear below it.
    fn pass(&mut self, value: Value) {
        if value.is_null() {
            return;
        }
        let saved = &mut self.saved;
        raise(&mut saved.value, value.clone());
        let mut reached = value;
        if let Some(clock) = &self.clock {
            reached = earlier(reached, &clock.now());
        }
        if let Some(highest) = &self.highest_at_start {
            reached = earlier(reached, highest);
        }
        raise(&mut saved.reached, reached.clone());
        // Beside an open transaction, a first run would list every row. Past a point, its start is trusted as a bound.
        if let Some(clock) = &self.clock
            && saved.segments.len() > FEW_SEGMENTS
        {
            for hold in &mut saved.holds {
                raise(&mut hold.floor, hold.began.map_or(Value::Null, |began| clock.at(began)));
            }
        }
        let mut floor = saved.holds.iter().map(|hold| &hold.floor).fold(reached, earlier);
        if let Some(clock) = &self.clock {
            floor = clock.look_back(floor);
        }
        raise(&mut saved.floor, floor);
        saved.segments.retain(|segment| !is_below(&segment.latest, &saved.floor));
        if is_below(&self.unpacked.latest, &saved.floor) {
            self.unpacked = Unpacked::default();
        }
    }
}

impl Cursor for ChangeCursor {
    fn advance(&mut self, input: &dyn Input, rows: Range<u32>) {
        if !rows.is_empty() {
            // A value that is not of the field's type must not become the mark.
            let values = input.column(self.places.field, &Selection::range(rows.clone()));
            let valid = Selection::range(rows.clone()).filter(|at, _| !values.is_null(at));
            let columns: Vec<Column> = self.places.columns.iter().map(|&at| input.column(at, &valid)).collect();
            self.pass(latest(&columns[0], self.clock.as_ref()));
            self.remember(&columns);
        }
        // Rows that were left out count too, or the floor of a quiet table would never rise.
        if rows.end == input.rows()
            && let Some(stored) = (input as &dyn Any).downcast_ref::<StoredRows>()
        {
            self.pass(stored.high_water.clone());
        }
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        let mut saved = self.saved.clone();
        if self.unpacked.rows > 0 {
            saved.segments.push(self.unpacked.packed());
        }
        if saved.value.is_null() && saved.segments.is_empty() {
            return Ok(Mark::default());
        }
        Ok(Mark { position: Some(frame::encode(&saved)?), ..Mark::default() })
    }
}
