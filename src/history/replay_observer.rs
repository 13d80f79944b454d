//! Follows a replay: it holds back the rows whose keys have been written since, and saves why rows failed again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weir_runtime::source::Input;
use weir_runtime::store::{Change, StateStore};
use weir_runtime::{ErrorRow, Fault, KeyGuard, Observer, Plan, RecordId, Veto, calls};

use super::History;
use super::backlog::{Backlog, usual_sequence};
use super::key_log::{KeyLog, NewerKeys};
use super::outcomes::{Edit, Failure, RowOutcome, RowOutcomes, TaskId};

const SUPERSEDED: &str = "a later record has written the same key";

const PARTLY_SUPERSEDED: &str = "a later record has written the same key, and Weir cannot tell whether the flow's other \
    targets still lack this one; `weir replay --force` writes it to those alone, and `weir errors --discard` discards it";

/// What a replay was asked to do.
#[derive(Clone, Copy)]
pub(crate) struct ReplayOptions {
    /// The replay's own number.
    pub run: i64,
    /// Whether the user has given the rows' values.
    pub is_edited: bool,
    pub is_forced: bool,
}

pub(crate) struct ReplayObserver {
    state_store: StateStore,
    /// The replay's own number.
    run: i64,
    /// That of the task whose rows it replays.
    sequence: u64,
    /// Whether the user has given the rows' values.
    is_edited: bool,
    backlog: Backlog,
    outcomes: RowOutcomes,
    keys: KeyLog,
    newer: Arc<NewerKeys>,
    /// What becomes of a row whose key is among those.
    veto: Veto,
    can_exit: bool,
    /// How many rows it has finished.
    finished: u64,
    failed: BTreeMap<u64, Failure>,
    superseded: BTreeMap<u64, RecordId>,
    /// How many rows it has found to be superseded.
    superseded_count: Arc<AtomicU64>,
}

impl ReplayObserver {
    pub fn start(
        history: &History,
        flow: &str,
        id: TaskId,
        plan: &Plan,
        ReplayOptions { run, is_edited, is_forced }: ReplayOptions,
        superseded_count: Arc<AtomicU64>,
    ) -> Result<Self, Fault> {
        let state_store = history.state_store(flow);
        let (_, mut backlog) = Backlog::load(history, flow)?;
        let sequence = backlog.task(id).map_or(usual_sequence(id), |task| task.position.sequence);
        let keys = KeyLog::load(&state_store)?;
        let names: BTreeSet<String> = plan.targets_of_records().map(|target| target.name()).collect();
        // In "upsert the customer, insert the order", a newer customer says nothing of the order.
        let veto = match (names.len(), is_forced) {
            (0 | 1, _) => Veto::Record(SUPERSEDED.into()),
            (_, false) => Veto::Record(PARTLY_SUPERSEDED.into()),
            (_, true) => Veto::Row,
        };
        Ok(ReplayObserver {
            veto,
            run,
            sequence,
            is_edited,
            backlog,
            outcomes: RowOutcomes::load(&state_store, id)?,
            newer: Arc::new(keys.since(&state_store, sequence)?),
            keys,
            can_exit: plan.can_exit(),
            finished: 0,
            failed: BTreeMap::new(),
            superseded: BTreeMap::new(),
            superseded_count,
            state_store,
        })
    }
}

impl Observer for ReplayObserver {
    fn wants_keys(&self) -> bool {
        true
    }

    fn key_guard(&self) -> Option<KeyGuard> {
        let newer = self.newer.clone();
        let veto = self.veto.clone();
        Some(Arc::new(move |record, key| newer.was_written_after(record, key).then(|| veto.clone())))
    }

    fn finished(&mut self, _input: &dyn Input, rows: Range<u32>, _first: u64) {
        self.finished += rows.len() as u64;
    }

    fn rejected(&mut self, row: &ErrorRow) -> bool {
        if row.reason == SUPERSEDED {
            self.superseded.insert(row.record, row.id);
            self.superseded_count.store(self.superseded.len() as u64, Ordering::Relaxed);
            return false;
        }
        let was_edited = self.outcomes.failure(row.record).is_some_and(|failure| failure.edit.is_some());
        let edit =
            (self.is_edited || was_edited).then(|| Edit { fields: row.fields.clone(), unparsed: row.unparsed.clone() });
        let failure = Failure { run: self.run, block: row.block.clone(), reason: row.reason.clone(), edit };
        self.failed.insert(row.record, failure);
        true
    }

    fn wrote(&mut self, record: u64, key: RecordId) {
        self.keys.add(record, key, true);
    }

    /// A replay has one Write phase. Which rows it has replayed is saved by its source's cursor.
    fn changes(&mut self, _last_record: u64) -> Result<Vec<Change>, Fault> {
        self.keys.take_back(|record| self.failed.contains_key(&record) || self.superseded.contains_key(&record));
        if !self.can_exit {
            self.backlog.subtract(self.outcomes.task, self.finished.saturating_sub(self.failed.len() as u64));
        } else if let Some(task) = self.backlog.task(self.outcomes.task) {
            // An exit leaves some finished rows waiting.
            task.needs_count = true;
        }
        let superseded = self.superseded.keys().map(|&record| (record, RowOutcome::Superseded));
        let failed = std::mem::take(&mut self.failed).into_iter();
        self.outcomes.by_record.extend(superseded);
        self.outcomes.by_record.extend(failed.map(|(record, failure)| (record, RowOutcome::Failed(Box::new(failure)))));
        let mut changes = self.outcomes.rewrite()?;
        changes.push(self.backlog.save()?);
        changes.extend(self.keys.changes(self.sequence, self.backlog.oldest())?);
        changes.extend(calls::forget(&self.state_store, &self.superseded.values().copied().collect::<Vec<_>>())?);
        Ok(changes)
    }
}
