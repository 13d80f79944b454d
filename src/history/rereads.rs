//! Finds the records of waiting error rows among those that a later run reads.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use weir_runtime::source::Input;
use weir_runtime::{Fault, RecordId};

use super::History;
use super::backlog::WaitingTask;
use super::outcomes::TaskId;

/// How many waiting rows are looked for, which bounds the memory.
const MOST_ROWS: usize = 500_000;
/// An id costs more than the rest of a simple flow's work on a record. So past this many records, a file's rows are
/// looked for only at the numbers that they had, until one is not there.
const RECORDS_SEARCHED_IN_FULL: u64 = 100_000;

/// A waiting row that is looked for. The order of the fields puts those of one hash together, by pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WaitingRow {
    /// That of its record's key, or else its record's id.
    hash: RecordId,
    pass: u64,
    task: TaskId,
    record: u64,
}

/// Waiting rows, each with its record's id.
type WaitingRows = BTreeMap<WaitingRow, RecordId>;

/// A waiting row whose record has been read again.
pub(super) struct RereadRow {
    pub task: TaskId,
    pub record: u64,
    pub id: RecordId,
    /// False if it was found by its key, with other values.
    pub is_unchanged: bool,
    /// Its number in this run.
    pub read_as: u64,
}

#[derive(Default)]
pub(super) struct Rereads {
    by_id: WaitingRows,
    by_key: WaitingRows,
    /// The tasks that have rows from each file, or from no file.
    tasks_by_file: BTreeMap<Option<String>, BTreeSet<TaskId>>,
    /// The numbers that the rows from files had.
    numbers: BTreeSet<u64>,
    have_rows_moved: bool,
    read_files: BTreeSet<Option<String>>,
    /// The tasks whose files or other sources have been read again, for the caller to take.
    pub read_again: Vec<(TaskId, Option<String>)>,
    /// The tasks that have rows which are not looked for.
    pub overlooked: BTreeSet<TaskId>,
    /// In the order of this run's records, for the caller to take.
    pub found: Vec<RereadRow>,
}

impl Rereads {
    pub fn look_for(&mut self, history: &History, flow: &str, task: &WaitingTask) -> Result<(), Fault> {
        for row in history.waiting_rows(flow, task.id)? {
            let Ok(row) = row else {
                // Rows that cannot be read cannot be replayed either.
                continue;
            };
            if self.by_id.len() + self.by_key.len() == MOST_ROWS {
                self.overlooked.insert(task.id);
                break;
            }
            let rows = if row.key.is_some() { &mut self.by_key } else { &mut self.by_id };
            let hash = row.key.unwrap_or(row.id);
            rows.insert(WaitingRow { hash, pass: task.pass, task: task.id, record: row.record }, row.id);
            if row.file.is_some() {
                self.numbers.insert(row.record);
            }
            self.tasks_by_file.entry(row.file).or_default().insert(task.id);
        }
        Ok(())
    }

    /// For a run that goes on from where these tasks stopped: an equal record is then another one.
    pub fn go_on_from(&mut self, tasks: &BTreeSet<TaskId>) {
        self.by_id.retain(|row, _| !tasks.contains(&row.task));
        self.overlooked.retain(|task| !tasks.contains(task));
        for of_file in self.tasks_by_file.values_mut() {
            of_file.retain(|task| !tasks.contains(task));
        }
    }

    /// Looks among `rows` of `input`, the first of which is this run's record `first`.
    pub fn search(&mut self, input: &dyn Input, rows: Range<u32>, first: u64) {
        if rows.is_empty() || (self.by_id.is_empty() && self.by_key.is_empty()) {
            return;
        }
        let start = rows.start;
        let numbers = first..first + rows.len() as u64;
        let row_of = |number: u64| start + (number - first) as u32;
        let file = input.origin().map(|origin| origin.shown.to_string());
        let expected: Vec<u64> = self.numbers.range(numbers.clone()).copied().collect();
        self.have_rows_moved = self.have_rows_moved
            || expected.iter().any(|&number| first_from(&self.by_id, input.id(row_of(number)), 0).is_none());
        let Some(tasks) = self.tasks_by_file.get(&file) else { return };
        if self.read_files.insert(file.clone()) {
            self.read_again.extend(tasks.iter().map(|task| (*task, file.clone())));
        }
        if file.is_none() || self.have_rows_moved || first <= RECORDS_SEARCHED_IN_FULL {
            for number in numbers {
                self.compare(input, row_of(number), number);
            }
        } else {
            for number in expected {
                self.compare(input, row_of(number), number);
            }
        }
    }

    fn compare(&mut self, input: &dyn Input, row: u32, read_as: u64) {
        let mut taken = Vec::new();
        if !self.by_key.is_empty()
            && let Some(key) = input.key(row)
        {
            take_one_of_each_pass(&mut self.by_key, key, &mut taken);
        }
        if !self.by_id.is_empty() {
            take_one_of_each_pass(&mut self.by_id, input.id(row), &mut taken);
        }
        for (WaitingRow { task, record, .. }, id) in taken {
            self.found.push(RereadRow { task, record, id, is_unchanged: id == input.id(row), read_as });
        }
    }
}

/// The first row with this hash, of `pass` or a later one.
fn first_from(rows: &WaitingRows, hash: RecordId, pass: u64) -> Option<WaitingRow> {
    let least = WaitingRow { hash, pass, task: TaskId { run: 0, task: 0 }, record: 0 };
    let (&row, _) = rows.range(least..).next()?;
    (row.hash == hash).then_some(row)
}

/// Equal rows of one pass are so many records, while those of different passes are the same one.
fn take_one_of_each_pass(rows: &mut WaitingRows, hash: RecordId, taken: &mut Vec<(WaitingRow, RecordId)>) {
    let mut pass = 0;
    while let Some(row) = first_from(rows, hash, pass) {
        taken.extend(rows.remove_entry(&row));
        pass = row.pass + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_record_stands_for_one_waiting_row_of_each_pass() {
        let hash = RecordId::of(b"equal");
        let row = |hash, pass, record| (WaitingRow { hash, pass, task: TaskId { run: 1, task: 0 }, record }, hash);
        let mut rows =
            WaitingRows::from([row(hash, 1, 3), row(hash, 1, 8), row(hash, 2, 3), row(RecordId::of(b""), 1, 4)]);
        let mut take = || {
            let mut taken = Vec::new();
            take_one_of_each_pass(&mut rows, hash, &mut taken);
            taken.iter().map(|(row, _)| (row.pass, row.record)).collect::<Vec<_>>()
        };
        assert_eq!(take(), [(1, 3), (2, 3)]);
        assert_eq!(take(), [(1, 8)]);
        assert_eq!(take(), []);
    }
}
