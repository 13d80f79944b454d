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

/// The key of a waiting row's record or else its id, then its pass, task and number.
type Sought = (RecordId, u64, TaskId, u64);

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
    /// Each with its record's id.
    by_id: BTreeMap<Sought, RecordId>,
    by_key: BTreeMap<Sought, RecordId>,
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
            match row.key {
                Some(key) => self.by_key.insert((key, task.pass, task.id, row.record), row.id),
                None => self.by_id.insert((row.id, task.pass, task.id, row.record), row.id),
            };
            if row.file.is_some() {
                self.numbers.insert(row.record);
            }
            self.tasks_by_file.entry(row.file).or_default().insert(task.id);
        }
        Ok(())
    }

    /// For a run that goes on from where these tasks stopped: an equal record is then another one.
    pub fn go_on_from(&mut self, tasks: &BTreeSet<TaskId>) {
        self.by_id.retain(|(_, _, task, _), _| !tasks.contains(task));
        self.overlooked.retain(|task| !tasks.contains(task));
        self.tasks_by_file.values_mut().for_each(|of_file| of_file.retain(|task| !tasks.contains(task)));
    }

    pub fn search(&mut self, input: &dyn Input, rows: Range<u32>, first: u64) {
        if rows.is_empty() || (self.by_id.is_empty() && self.by_key.is_empty()) {
            return;
        }
        let (start, numbers) = (rows.start, first..first + rows.len() as u64);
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
            numbers.for_each(|number| self.compare(input, row_of(number), number));
        } else {
            expected.into_iter().for_each(|number| self.compare(input, row_of(number), number));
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
        for ((_, _, task, record), id) in taken {
            self.found.push(RereadRow { task, record, id, is_unchanged: id == input.id(row), read_as });
        }
    }
}

fn first_from(rows: &BTreeMap<Sought, RecordId>, name: RecordId, pass: u64) -> Option<Sought> {
    let (&sought, _) = rows.range((name, pass, TaskId { run: 0, task: 0 }, 0)..).next()?;
    (sought.0 == name).then_some(sought)
}

/// Equal rows of one pass are so many records, while those of different passes are the same one.
fn take_one_of_each_pass(rows: &mut BTreeMap<Sought, RecordId>, name: RecordId, taken: &mut Vec<(Sought, RecordId)>) {
    let mut pass = 0;
    while let Some(sought) = first_from(rows, name, pass) {
        taken.extend(rows.remove_entry(&sought));
        pass = sought.1 + 1;
    }
}
