//! What has become of a task's error rows since they were kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use weir_runtime::store::frame::Stored;
use weir_runtime::store::{Change, Kind, ReplayedRows, StateStore};
use weir_runtime::{ErrorRow, Fault};

/// One run of one flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TaskId {
    pub run: i64,
    pub task: u32,
}

impl TaskId {
    pub fn parse(name: &str) -> Option<TaskId> {
        let (run, task) = name.split_once('.')?;
        Some(TaskId { run: run.parse().ok()?, task: task.parse().ok()? })
    }
}

/// The name that its state is saved under, and pruned by.
impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.run, self.task)
    }
}

/// What became of a row, other than being replayed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum RowOutcome {
    Discarded,
    Superseded,
    /// It still waits.
    Failed(Box<Failure>),
}

/// Why a row failed in its latest replay.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Failure {
    /// The replay.
    pub run: i64,
    pub block: String,
    pub reason: String,
    pub edit: Option<Edit>,
}

/// A row's values as a user has edited them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Edit {
    pub fields: String,
    pub unparsed: Option<String>,
}

impl Failure {
    pub fn apply_to(&self, row: &mut ErrorRow) {
        row.block.clone_from(&self.block);
        row.reason.clone_from(&self.reason);
        if let Some(edit) = &self.edit {
            row.fields.clone_from(&edit.fields);
            row.unparsed.clone_from(&edit.unparsed);
        }
    }
}

/// Outcomes by record, as one Write phase saved them.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct OutcomeBatch(pub BTreeMap<u64, RowOutcome>);

impl Stored for OutcomeBatch {
    const VERSION: u32 = 1;
}

impl OutcomeBatch {
    /// Saves it as a task's batch of this number, from 0. A later batch overrides an earlier one.
    pub fn save(&self, task: TaskId, number: u32) -> Result<Change, Fault> {
        Change::save(Kind::Repair, &batch_name(task, number), self)
    }
}

fn batch_name(task: TaskId, number: u32) -> String {
    format!("{task}.{number}")
}

/// The latest outcome of each of a task's rows that has one.
pub(super) struct RowOutcomes {
    pub task: TaskId,
    /// The rows that have gone through a replay, which may have found them superseded.
    pub replayed: BTreeSet<u64>,
    pub by_record: BTreeMap<u64, RowOutcome>,
    /// How many batches `by_record` is saved in.
    pub batches: u32,
}

impl RowOutcomes {
    pub fn load(state_store: &StateStore, task: TaskId) -> Result<RowOutcomes, Fault> {
        let ReplayedRows(replayed) = state_store.get(Kind::Replayed, &task.to_string())?.unwrap_or_default();
        let mut outcomes = RowOutcomes { task, replayed, by_record: BTreeMap::new(), batches: 0 };
        while let Some(OutcomeBatch(batch)) = state_store.get(Kind::Repair, &batch_name(task, outcomes.batches))? {
            outcomes.by_record.extend(batch);
            outcomes.batches += 1;
        }
        Ok(outcomes)
    }

    pub fn failure(&self, record: u64) -> Option<&Failure> {
        match self.by_record.get(&record) {
            Some(RowOutcome::Failed(failure)) => Some(failure),
            _ => None,
        }
    }

    /// Saves `by_record` as one batch in place of all the others, so that replays which fail again do not fill the store.
    pub fn rewrite(&mut self) -> Result<Vec<Change>, Fault> {
        self.by_record
            .retain(|record, outcome| !matches!(outcome, RowOutcome::Failed(_)) || !self.replayed.contains(record));
        let all = OutcomeBatch(std::mem::take(&mut self.by_record));
        let saved = all.save(self.task, 0);
        self.by_record = all.0;
        let mut changes = vec![saved?];
        changes.extend((1..self.batches).map(|number| Change::forget(Kind::Repair, &batch_name(self.task, number))));
        self.batches = 1;
        Ok(changes)
    }
}
