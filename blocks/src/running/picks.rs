//! The functions that pick one record's value: `min`, `max`, `first`, `last` and `previous`.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::cell::{Cell, ColumnBuilder};
use super::field::{Accumulator, Overflow, Record};
use super::lookback::{Stamp, Window};

/// The least or greatest value so far, and its record's `give`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Extreme {
    value: Cell,
    given: Cell,
}

impl Extreme {
    #[inline(always)]
    fn of(value: Cell, record: Record) -> Extreme {
        Extreme { value, given: record.given.map_or(Cell::Null, |given| Cell::read(given, record.at)) }
    }

    #[inline(always)]
    fn result(&self, record: Record) -> &Cell {
        if record.given.is_some() { &self.given } else { &self.value }
    }
}

impl Accumulator for Extreme {
    #[inline(always)]
    fn add(&mut self, record: Record, results: &mut ColumnBuilder) -> Result<(), Overflow> {
        let value = record.value();
        if !value.is_null() && (self.value.is_null() || record.beats(&value, &self.value)) {
            *self = Extreme::of(value, record);
        }
        results.push(self.result(record));
        Ok(())
    }

    #[inline(always)]
    fn heap_size(&self) -> usize {
        self.value.heap_size() + self.given.heap_size()
    }
}

/// A monotonic queue: the values in the window that no later one beats. The first is the extreme.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct MovingExtreme(Queue<Extreme>);

impl Accumulator for MovingExtreme {
    #[inline(always)]
    fn add(&mut self, record: Record, results: &mut ColumnBuilder) -> Result<(), Overflow> {
        let queue = &mut self.0;
        queue.expire(record.window);
        let value = record.value();
        if !value.is_null() {
            while let Some((_, beaten)) = queue.entries.pop_back_if(|(_, old)| record.beats(&value, &old.value)) {
                queue.text_size -= beaten.heap_size();
            }
            queue.push(record.window.now, Extreme::of(value, record));
        }
        results.push(queue.entries.front().map_or(&Cell::Null, |(_, extreme)| extreme.result(record)));
        Ok(())
    }

    #[inline(always)]
    fn heap_size(&self) -> usize {
        self.0.heap_size()
    }

    #[inline(always)]
    fn touch(&self) -> usize {
        self.0.touch()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct First(Cell);

impl Accumulator for First {
    #[inline(always)]
    fn add(&mut self, record: Record, results: &mut ColumnBuilder) -> Result<(), Overflow> {
        if self.0.is_null() {
            self.0 = record.value();
        }
        results.push(&self.0);
        Ok(())
    }

    #[inline(always)]
    fn heap_size(&self) -> usize {
        self.0.heap_size()
    }
}

/// Every value in the window, since each will be the first in its turn.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct MovingFirst(Queue<First>);

impl Accumulator for MovingFirst {
    #[inline(always)]
    fn add(&mut self, record: Record, results: &mut ColumnBuilder) -> Result<(), Overflow> {
        let queue = &mut self.0;
        queue.expire(record.window);
        let value = record.value();
        if !value.is_null() {
            queue.push(record.window.now, First(value));
        }
        results.push(queue.entries.front().map_or(&Cell::Null, |(_, first)| &first.0));
        Ok(())
    }

    #[inline(always)]
    fn heap_size(&self) -> usize {
        self.0.heap_size()
    }

    #[inline(always)]
    fn touch(&self) -> usize {
        self.0.touch()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Last {
    stamp: Stamp,
    value: Cell,
}

impl Last {
    #[inline(always)]
    fn within(&self, window: Window) -> &Cell {
        if window.has(self.stamp) { &self.value } else { &Cell::Null }
    }
}

impl Accumulator for Last {
    #[inline(always)]
    fn add(&mut self, record: Record, results: &mut ColumnBuilder) -> Result<(), Overflow> {
        let value = record.value();
        if !value.is_null() {
            *self = Last { stamp: record.window.now, value };
        }
        results.push(self.within(record.window));
        Ok(())
    }

    #[inline(always)]
    fn heap_size(&self) -> usize {
        self.value.heap_size()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Previous(Last);

impl Accumulator for Previous {
    #[inline(always)]
    fn add(&mut self, record: Record, results: &mut ColumnBuilder) -> Result<(), Overflow> {
        results.push(self.0.within(record.window));
        self.0 = Last { stamp: record.window.now, value: record.value() };
        Ok(())
    }

    #[inline(always)]
    fn heap_size(&self) -> usize {
        self.0.heap_size()
    }
}

/// Values in a window, oldest first.
#[derive(Default, Serialize, Deserialize)]
struct Queue<T> {
    entries: VecDeque<(Stamp, T)>,
    /// The memory of their long texts.
    text_size: usize,
}

impl<T: Accumulator> Queue<T> {
    #[inline(always)]
    fn expire(&mut self, window: Window) {
        while let Some((_, expired)) = self.entries.pop_front_if(|(stamp, _)| !window.has(*stamp)) {
            self.text_size -= expired.heap_size();
        }
    }

    #[inline(always)]
    fn push(&mut self, stamp: Stamp, value: T) {
        self.text_size += value.heap_size();
        self.entries.push_back((stamp, value));
    }

    #[inline(always)]
    fn heap_size(&self) -> usize {
        self.entries.capacity() * size_of::<(Stamp, T)>() + self.text_size
    }

    #[inline(always)]
    fn touch(&self) -> usize {
        let touch = |(stamp, value): &(Stamp, T)| stamp.touch() ^ value.touch();
        self.entries.front().map_or(0, touch) ^ self.entries.back().map_or(0, touch)
    }
}
