//! What blocks have decided about a chunk's records, for the committer to act on.

use std::ops::Range;

use weir_expr::Level;

use super::log_entries::LogEntries;
use crate::base::{Fault, Payload, RecordId};

/// When an effect happens. Sorted by this, effects are in the order of a run that takes one record at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub row: u32,
    /// Rises with everything that is done to the chunk.
    pub step: u32,
}

impl Position {
    /// After everything that a record does.
    pub(crate) fn after(row: u32) -> Position {
        Position { row, step: u32::MAX }
    }
}

/// A Map Exit.
#[derive(Clone, Debug, Default)]
pub struct Exit {
    pub error: Option<String>,
    /// Whether incomplete batches are written.
    pub writes_pending: bool,
}

/// Why a flow stops before its source ends.
#[derive(Clone, Debug)]
pub(crate) enum Halt {
    Exit(Exit),
    /// `Error()`.
    Abort(String),
    Fault(Fault),
    /// A tolerance was passed, or a requirement not met.
    Rule(String),
    Canceled,
}

#[derive(Clone)]
pub(crate) struct Effect<T> {
    pub at: Position,
    pub block: u32,
    pub what: T,
}

/// The rows given to one target or fold.
#[derive(Clone, Default)]
pub(crate) struct OutletRows {
    pub positions: Vec<Position>,
    pub payload: Payload,
}

impl OutletRows {
    pub fn append(&mut self, positions: impl Iterator<Item = Position>, payload: Payload) {
        self.positions.extend(positions);
        self.payload.append(payload);
    }

    /// The places of the rows that these records gave.
    pub fn of(&self, rows: &Range<u32>) -> Range<usize> {
        self.positions.partition_point(|at| at.row < rows.start)..self.positions.partition_point(|at| at.row < rows.end)
    }

    pub fn take(&self, places: &[u32]) -> OutletRows {
        OutletRows {
            positions: places.iter().map(|&at| self.positions[at as usize]).collect(),
            payload: self.payload.take(places),
        }
    }

    fn part(&self, rows: &Range<u32>) -> OutletRows {
        let places = self.of(rows);
        if places.is_empty() {
            return OutletRows::default();
        }
        OutletRows { positions: self.positions[places.clone()].to_vec(), payload: self.payload.slice(places) }
    }

    fn sort(&mut self) {
        if !self.positions.is_sorted() {
            let mut places: Vec<u32> = (0..self.positions.len() as u32).collect();
            places.sort_by_key(|&at| self.positions[at as usize]);
            *self = self.take(&places);
        }
    }
}

#[derive(Default)]
pub(crate) struct Effects {
    /// The entries that the log actor has yet to be sent.
    pub log: LogEntries,
    /// Where warnings were logged, sent or not, since the tolerance counts them.
    pub warnings: Vec<Effect<()>>,
    /// At most one for each record, with its reason.
    pub errors: Vec<Effect<String>>,
    pub halts: Vec<Effect<Halt>>,
    /// One for each of the plan's outlets.
    pub given: Vec<OutletRows>,
    /// The keys that rows are written under, each with its outlet, if an observer wants them.
    pub keys: Vec<Effect<(usize, RecordId)>>,
    /// The records of which a row was left out, because its target has it from an earlier run. In no order.
    pub already_published: Vec<u32>,
    /// Where rows were refused; what their records did after that never happened. In no order.
    pub refused: Vec<Position>,
}

/// The places of the effects of some records.
pub(super) fn of_rows<T>(effects: &[Effect<T>], rows: &Range<u32>) -> Range<usize> {
    let start = effects.partition_point(|effect| effect.at.row < rows.start);
    start..effects.partition_point(|effect| effect.at.row < rows.end)
}

/// Removes what a record did after `at`. Returns the place where that was.
pub(super) fn forget_after<T>(effects: &mut Vec<Effect<T>>, at: Position) -> usize {
    let start = effects.partition_point(|effect| effect.at <= at);
    let end = effects.partition_point(|effect| effect.at.row <= at.row);
    effects.drain(start..end);
    start
}

impl Effects {
    pub fn new(outlets: usize) -> Effects {
        Effects { given: vec![OutletRows::default(); outlets], ..Effects::default() }
    }

    pub fn log(&mut self, at: Position, block: u32, level: Level, message: &str) {
        self.log.push(at, block, level, message);
        if level == Level::Warning {
            self.warnings.push(Effect { at, block, what: () });
        }
    }

    /// Roughly the memory that they hold.
    pub fn size(&self) -> usize {
        let given = self.given.iter().map(|given| size_of_val(&given.positions[..]) + given.payload.size());
        self.log.size() + given.sum::<usize>()
    }

    /// Removes the effects at the positions that `is_void` picks.
    pub fn discard(&mut self, is_void: impl Fn(Position) -> bool) {
        self.log.entries.retain(|effect| !is_void(effect.at));
        self.warnings.retain(|effect| !is_void(effect.at));
        self.errors.retain(|effect| !is_void(effect.at));
        self.halts.retain(|effect| !is_void(effect.at));
        self.keys.retain(|effect| !is_void(effect.at));
        for given in &mut self.given {
            let places = 0..given.positions.len() as u32;
            let kept: Vec<u32> = places.filter(|&place| !is_void(given.positions[place as usize])).collect();
            if kept.len() < given.positions.len() {
                *given = given.take(&kept);
            }
        }
    }

    /// Puts everything in the order of positions. The methods below need that.
    pub fn sort(&mut self) {
        self.log.entries.sort_by_key(|effect| effect.at);
        self.warnings.sort_by_key(|effect| effect.at);
        self.errors.sort_by_key(|effect| effect.at);
        self.halts.sort_by_key(|effect| effect.at);
        self.keys.sort_by_key(|effect| effect.at);
        self.given.iter_mut().for_each(OutletRows::sort);
    }

    /// The effects of some of the records in `all`: moved out if that is all of them, else copied.
    pub fn part(&mut self, rows: &Range<u32>, all: &Range<u32>) -> Effects {
        if rows == all {
            return std::mem::take(self);
        }
        Effects {
            log: self.log.part(rows),
            warnings: self.warnings[of_rows(&self.warnings, rows)].to_vec(),
            errors: self.errors[of_rows(&self.errors, rows)].to_vec(),
            halts: self.halts[of_rows(&self.halts, rows)].to_vec(),
            given: self.given.iter().map(|given| given.part(rows)).collect(),
            keys: self.keys[of_rows(&self.keys, rows)].to_vec(),
            already_published: self.already_published.iter().copied().filter(|row| rows.contains(row)).collect(),
            refused: self.refused.iter().copied().filter(|at| rows.contains(&at.row)).collect(),
        }
    }

    /// Where a record became an error row, if it did.
    pub fn error_of(&self, row: u32) -> Option<Position> {
        self.errors.binary_search_by_key(&row, |error| error.at.row).ok().map(|found| self.errors[found].at)
    }

    pub fn is_error_row(&self, row: u32) -> bool {
        self.error_of(row).is_some()
    }

    /// Makes an error row of a record whose row was refused at `at`, and forgets what the record did after that.
    pub fn refuse(&mut self, at: Position, block: u32, reason: String) {
        self.refused.push(at);
        forget_after(&mut self.log.entries, at);
        forget_after(&mut self.warnings, at);
        forget_after(&mut self.halts, at);
        let place = forget_after(&mut self.errors, at);
        if !self.is_error_row(at.row) {
            self.errors.insert(place, Effect { at, block, what: reason });
        }
    }

    /// The places of the rows of `given` that stand: those up to `cut`, less those of error rows. `None` if all stand.
    pub fn standing(&self, given: &OutletRows, cut: Position) -> Option<Vec<u32>> {
        let reached = given.positions.partition_point(|at| *at <= cut);
        if self.errors.is_empty() && reached == given.positions.len() {
            return None;
        }
        let mut errors = self.errors.iter().take_while(|error| error.at <= cut).map(|error| error.at.row).peekable();
        let mut stands = |row: u32| {
            while errors.next_if(|&error| error < row).is_some() {}
            errors.peek() != Some(&row)
        };
        let places: Vec<u32> = (0..reached as u32).filter(|&at| stands(given.positions[at as usize].row)).collect();
        (places.len() < given.positions.len()).then_some(places)
    }
}

/// How many more error rows and warnings the tolerance allows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowance {
    pub errors: u64,
    pub warnings: u64,
}
