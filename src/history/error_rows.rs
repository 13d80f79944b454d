//! A run's error rows, and which of them still wait for a replay.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use weir_runtime::store::{Kind, PublishedRows};
use weir_runtime::{ErrorRow, Fault, calls};

use super::backlog::Backlog;
use super::key_log::KeyLog;
use super::outcomes::{RowOutcome, RowOutcomes, TaskId};
use super::record_set::RecordSet;
use super::{History, RunRecord};

/// Where an error row stands.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RowState {
    /// The records round it were not published, so the next run reads it again.
    Unpublished,
    /// It is an aggregate's group, which no replay can make again.
    Group,
    Waiting,
    Replayed,
    /// Its record, or a newer one with its key, has been published or kept since.
    Superseded,
    Discarded,
}

/// An error row as its latest replay left it, under the run and task that first kept it.
pub(crate) struct StoredErrorRow {
    pub run: i64,
    pub row: ErrorRow,
    pub state: RowState,
    /// Whether its values are a user's, and no longer its source's.
    pub is_edited: bool,
}

/// An error row as `weir errors --json` and the API show it.
#[derive(Serialize, ToSchema)]
#[schema(as = ErrorRow)]
pub(crate) struct ErrorRowJson<'a> {
    flow: &'a str,
    block: &'a str,
    record: u64,
    line: Option<u64>,
    message: String,
    #[schema(value_type = Option<Object>)]
    fields: Option<&'a RawValue>,
    file: Option<&'a str>,
    unparsed: Option<&'a str>,
    run: i64,
    task: u32,
    #[schema(inline)]
    state: RowState,
    replayed: bool,
    superseded: bool,
    replayable: bool,
}

impl StoredErrorRow {
    pub fn is_waiting(&self) -> bool {
        self.state == RowState::Waiting
    }

    /// What has ended its wait, if anything has.
    pub fn ending(&self) -> Option<&'static str> {
        match self.state {
            RowState::Replayed => Some("replayed"),
            RowState::Superseded => Some("superseded"),
            RowState::Discarded => Some("discarded"),
            RowState::Unpublished | RowState::Group | RowState::Waiting => None,
        }
    }

    pub fn to_json(&self) -> ErrorRowJson<'_> {
        let ErrorRow { flow, block, record, line, task, fields, file, unparsed, .. } = &self.row;
        ErrorRowJson {
            flow,
            block,
            record: *record,
            line: *line,
            message: self.row.message(),
            fields: serde_json::from_str(fields).ok(),
            file: file.as_deref(),
            unparsed: unparsed.as_deref(),
            run: self.run,
            task: *task,
            state: self.state,
            replayed: self.state == RowState::Replayed,
            superseded: self.state == RowState::Superseded,
            replayable: self.is_waiting(),
        }
    }
}

/// What the store says of one task's rows.
struct TaskRowStates {
    last_published: u64,
    outcomes: RowOutcomes,
}

impl TaskRowStates {
    /// `row` is from the error rows of run `kept_by`, which is the task's own or a replay of it.
    fn kept(&self, mut row: ErrorRow, kept_by: i64) -> StoredErrorRow {
        let state = match self.outcomes.by_record.get(&row.record) {
            _ if row.is_group => RowState::Group,
            _ if row.record > self.last_published => RowState::Unpublished,
            Some(RowOutcome::Superseded) => RowState::Superseded,
            Some(RowOutcome::Discarded) => RowState::Discarded,
            _ if self.outcomes.replayed.contains(&row.record) => RowState::Replayed,
            None | Some(RowOutcome::Failed(_)) => RowState::Waiting,
        };
        let TaskId { run, task } = self.outcomes.task;
        let mut is_edited = false;
        // A replay that saved nothing, such as a dry run, shows what it met itself.
        if let Some(failure) = self.outcomes.failure(row.record)
            && !row.is_group
            && (kept_by == run || kept_by <= failure.run)
        {
            failure.apply_to(&mut row);
            is_edited = failure.edit.is_some();
        }
        StoredErrorRow { run, row: ErrorRow { task, ..row }, state, is_edited }
    }
}

impl History {
    /// How far a task with error rows has published.
    pub fn published(&self, flow: &str, id: TaskId) -> Result<PublishedRows, Fault> {
        Ok(self.state_store(flow).get(Kind::Published, &id.to_string())?.unwrap_or_default())
    }

    fn row_states(&self, flow: &str, id: TaskId) -> Result<TaskRowStates, Fault> {
        let last_published = self.published(flow, id)?.last_record;
        Ok(TaskRowStates { last_published, outcomes: RowOutcomes::load(&self.state_store(flow), id)? })
    }

    fn rows_as_kept(&self, run: i64) -> impl Iterator<Item = Result<ErrorRow, Fault>> + Send + use<> {
        self.store.error_rows(&self.app, run).flat_map(|frame| match frame {
            Ok(rows) => rows.into_iter().map(Ok).collect(),
            Err(fault) => vec![Err(fault)],
        })
    }

    /// The run's error rows in order, with a fault in the place of any that cannot be read.
    pub fn error_rows(
        &self,
        record: &RunRecord,
    ) -> Result<impl Iterator<Item = Result<StoredErrorRow, Fault>> + Send + use<>, Fault> {
        let run = record.replays.unwrap_or(record.run);
        let kept_by = record.run;
        let mut states_by_task = Vec::new();
        for (at, flow) in record.flows.iter().enumerate() {
            let task = record.repaired_tasks.get(at).copied().unwrap_or(at as u32);
            states_by_task.push(self.row_states(&flow.name, TaskId { run, task })?);
        }
        let kept = move |row: ErrorRow| match states_by_task.get(row.task as usize) {
            Some(row_states) => row_states.kept(row, kept_by),
            None => StoredErrorRow { run, row, state: RowState::Unpublished, is_edited: false },
        };
        Ok(self.rows_as_kept(record.run).map(move |row| row.map(&kept)))
    }

    /// One task's rows that wait, each once, as their latest replay left them.
    pub fn waiting_rows(
        &self,
        flow: &str,
        id: TaskId,
    ) -> Result<impl Iterator<Item = Result<ErrorRow, Fault>> + Send + use<>, Fault> {
        let row_states = self.row_states(flow, id)?;
        let mut seen = RecordSet::default();
        Ok(self.rows_as_kept(id.run).filter_map(move |row| match row {
            Ok(row) if row.task != id.task => None,
            Ok(row) => {
                let kept = row_states.kept(row, id.run);
                (kept.is_waiting() && seen.insert(kept.row.record)).then_some(Ok(kept.row))
            }
            Err(fault) => Some(Err(fault)),
        }))
    }

    /// A replay's own error rows are copies, so they do not count.
    pub fn has_waiting_rows(&self, record: &RunRecord) -> Result<bool, Fault> {
        if record.replays.is_some() || self.rows_as_kept(record.run).next().is_none() {
            return Ok(false);
        }
        Ok(self.error_rows(record)?.flatten().any(|kept| kept.is_waiting()))
    }

    /// Gives up on a run's waiting rows, so that it can be pruned. Returns how many there were.
    pub fn discard(&self, record: &RunRecord) -> Result<usize, Fault> {
        let mut tasks = BTreeMap::<_, RecordSet>::new();
        for StoredErrorRow { run, row, .. } in self.error_rows(record)?.flatten().filter(StoredErrorRow::is_waiting) {
            tasks.entry((TaskId { run, task: row.task }, row.flow)).or_default().insert(row.record);
        }
        let mut discarded = 0;
        for ((id, flow), records) in tasks {
            let state_store = self.state_store(&flow);
            let _idle = state_store.lock()?;
            // Finishing it would save what was known before the rows were discarded.
            if state_store.frame(Kind::Intent, "")?.is_some() {
                return Err(Fault::new(format!(
                    "the last Write phase of `{flow}` was interrupted; its next run or replay finishes it, and then its rows can be discarded"
                )));
            }
            let (_, mut backlog) = Backlog::load(self, &flow)?;
            let mut outcomes = RowOutcomes::load(&state_store, id)?;
            let mut ids = Vec::new();
            for row in self.waiting_rows(&flow, id)?.flatten().filter(|row| records.contains(row.record)) {
                outcomes.by_record.insert(row.record, RowOutcome::Discarded);
                ids.push(row.id);
            }
            backlog.subtract(id, ids.len() as u64);
            let mut changes = outcomes.rewrite()?;
            changes.push(backlog.save()?);
            changes.extend(KeyLog::load(&state_store)?.changes(0, backlog.oldest())?);
            changes.extend(calls::forget(&state_store, &ids)?);
            state_store.change(&changes, true)?;
            discarded += ids.len();
        }
        Ok(discarded)
    }
}
