//! `as_of`: narrows each record's matches to those with the latest time that is not after its own.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use weir_expr::{Column, Data, Moment, Native, order};
use weir_runtime::source::Matches;

/// How many records are searched for together.
const BATCH: usize = 64;

/// The times of a table's rows, in rising order within each key. The usual types are kept dense, for the cache's sake.
pub(crate) enum Timeline {
    Whole(Vec<i64>),
    Moments(Vec<Moment>),
    Other(Column),
}

impl Timeline {
    /// Sorts each key's stretch of `rows` by `times`, keeping the order of ties. None of those times may be null.
    pub fn new(times: &Column, rows: &mut [u32], stretches: impl Iterator<Item = Range<usize>>) -> Timeline {
        match &times.data {
            Data::Int(values) => Timeline::Whole(sorted_times(values, rows, stretches)),
            Data::Moment(values) => Timeline::Moments(sorted_times(values, rows, stretches)),
            _ => {
                for stretch in stretches {
                    rows[stretch].sort_by(|&a, &b| order(times, a as usize, times, b as usize));
                }
                Timeline::Other(times.take(rows))
            }
        }
    }

    /// One with no times yet, to which those of `times` will be [appended](Timeline::append).
    pub fn with_room_for(times: &Column) -> Timeline {
        match &times.data {
            Data::Int(_) => Timeline::Whole(Vec::with_capacity(times.len())),
            Data::Moment(_) => Timeline::Moments(Vec::with_capacity(times.len())),
            _ => Timeline::Other(Column::nulls(times.ty, 0)),
        }
    }

    /// Adds the times of further keys of the same column.
    pub fn append(&mut self, more: Timeline) {
        match (self, more) {
            (Timeline::Whole(all), Timeline::Whole(more)) => all.extend(more),
            (Timeline::Moments(all), Timeline::Moments(more)) => all.extend(more),
            (Timeline::Other(all), Timeline::Other(more)) => all.append(&more),
            _ => unreachable!("the times of one column are of one type"),
        }
    }

    /// Narrows each record's stretch to the rows that are in force at its time.
    pub fn narrow(&self, ranges: &mut [Range<u32>], wanted: &Column) {
        for (record, range) in ranges.iter_mut().enumerate() {
            if wanted.is_null(record) {
                *range = 0..0;
            }
        }
        match self {
            Timeline::Whole(times) => narrow_dense(times, ranges, wanted),
            Timeline::Moments(times) => narrow_dense(times, ranges, wanted),
            Timeline::Other(times) => narrow_by(
                ranges,
                |place, record| order(times, place, wanted, record).is_le(),
                |a, b| order(times, a, times, b).is_eq(),
            ),
        }
    }
}

/// As [`Timeline::narrow`], for a database's answer. Record `n` has the matches of range `key_numbers[n]`.
pub(crate) fn narrowed(found: Matches, times: &Column, key_numbers: &[u32], wanted: &Column) -> Matches {
    let mut rows = Vec::new();
    let mut stretches = Vec::new();
    for range in &found.ranges {
        let start = rows.len();
        let own = &found.rows[range.start as usize..range.end as usize];
        rows.extend(own.iter().filter(|&&row| !times.is_null(row as usize)));
        stretches.push(start..rows.len());
    }
    let timeline = Timeline::new(times, &mut rows, stretches.iter().cloned());
    let own_stretches = key_numbers.iter().map(|&number| &stretches[number as usize]);
    let mut ranges: Vec<_> = own_stretches.map(|stretch| stretch.start as u32..stretch.end as u32).collect();
    timeline.narrow(&mut ranges, wanted);
    Matches { columns: found.columns, rows: Arc::new(rows), ranges }
}

fn sorted_times<T: Native + Ord>(
    values: &[Option<T>],
    rows: &mut [u32],
    stretches: impl Iterator<Item = Range<usize>>,
) -> Vec<T> {
    let mut times: Vec<T> = rows.iter().map(|&row| values[row as usize].unwrap_or_default()).collect();
    let mut pairs = Vec::new();
    for stretch in stretches {
        let times = &mut times[stretch.clone()];
        if times.is_sorted() {
            continue;
        }
        let rows = &mut rows[stretch];
        pairs.extend(times.iter().copied().zip(rows.iter().copied()));
        pairs.sort_by_key(|(time, _)| *time);
        for (at, (time, row)) in pairs.drain(..).enumerate() {
            times[at] = time;
            rows[at] = row;
        }
    }
    times
}

fn narrow_dense<T: Native>(times: &[T], ranges: &mut [Range<u32>], wanted: &Column) {
    let wanted: Vec<T> = wanted.values::<T>().iter().map(|time| time.unwrap_or_default()).collect();
    narrow_by(ranges, |place, record| times[place] <= wanted[record], |a, b| times[a] == times[b]);
}

/// A binary search for each record. Those of a batch take each step together, so that their loads overlap.
fn narrow_by(
    ranges: &mut [Range<u32>],
    has_begun: impl Fn(usize, usize) -> bool,
    is_tie: impl Fn(usize, usize) -> bool,
) {
    let mut searches: Vec<(usize, usize, usize)> = Vec::with_capacity(BATCH);
    for first in (0..ranges.len()).step_by(BATCH) {
        for (record, range) in ranges.iter().enumerate().skip(first).take(BATCH) {
            if !range.is_empty() {
                searches.push((record, range.start as usize, range.len()));
            }
        }
        let longest = searches.iter().map(|(_, _, len)| *len).max().unwrap_or(0);
        for _ in 0..longest.next_power_of_two().ilog2() {
            for (record, start, len) in &mut searches {
                let half = *len / 2;
                *start = select_unpredictable(has_begun(*start + half, *record), *start + half, *start);
                *len -= half;
            }
        }
        for (record, latest, _) in searches.drain(..) {
            let range = &mut ranges[record];
            if has_begun(latest, record) {
                *range = first_tie(range.start as usize, latest, &is_tie) as u32..latest as u32 + 1;
            } else {
                *range = 0..0;
            }
        }
    }
}

/// The first place from `start` that has the same time as `latest`.
fn first_tie(mut start: usize, latest: usize, is_tie: impl Fn(usize, usize) -> bool) -> usize {
    if start == latest || !is_tie(latest - 1, latest) {
        return latest;
    }
    let mut end = latest;
    while start < end {
        let middle = start.midpoint(end);
        if is_tie(middle, latest) {
            end = middle;
        } else {
            start = middle + 1;
        }
    }
    start
}
