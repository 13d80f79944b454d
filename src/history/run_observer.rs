//! Follows a flow's run, to save with its data what that means for the error rows that wait.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use weir_runtime::config::Node;
use weir_runtime::source::{Input, Positioning};
use weir_runtime::store::{Change, Kind, StateStore};
use weir_runtime::{ErrorRow, Fault, Observer, Plan, RecordId, Variables, calls};

use super::History;
use super::backlog::{Backlog, WaitingTask, usual_sequence};
use super::key_log::{KeyLog, RecordPosition};
use super::outcomes::{OutcomeBatch, RowOutcome, RowOutcomes, TaskId};
use super::record_set::RecordSet;
use super::rereads::{RereadRow, Rereads};
use super::signature::{TaskSignature, writes_only_by_key};

pub(crate) struct RunObserver {
    state_store: StateStore,
    id: TaskId,
    sequence: u64,
    signature: TaskSignature,
    /// The targets that end up with just this run's rows.
    replaced: Vec<String>,
    has_keys: bool,
    writes_only_by_key: bool,
    /// Whether the source gives only the records that have changed, so that one which is missing has not.
    reads_changes: bool,
    /// Whether it goes on from a checkpoint.
    goes_on: bool,
    first_record: Option<u64>,
    saved: Option<Backlog>,
    backlog: Backlog,
    keys: KeyLog,
    rereads: Rereads,
    /// Those of the earlier tasks whose rows it has superseded.
    outcomes: BTreeMap<TaskId, RowOutcomes>,
    /// The numbers of its own error rows that do not wait yet, and the batches of outcomes that it has saved for them.
    errors: RecordSet,
    own_batches: u32,
}

impl RunObserver {
    /// `None` if no row waits and the flow can leave none.
    pub fn start(
        history: &History,
        flow: &str,
        node: &Node,
        id: TaskId,
        plan: &Plan,
        variables: &Variables,
    ) -> Result<Option<Box<dyn Observer>>, Fault> {
        let state_store = history.state_store(flow);
        let (saved, backlog) = Backlog::load(history, flow)?;
        let keys = KeyLog::load(&state_store)?;
        let is_idle = backlog.tasks.is_empty() && keys.is_empty() && saved.as_ref() == Some(&backlog);
        if is_idle && !plan.tolerates_errors() {
            return Ok(None);
        }
        let mut values = state_store.all(Kind::Output)?;
        values.extend(variables.0.iter().map(|variable| (variable.name.clone(), variable.value.clone())));
        let signature = TaskSignature::of(plan, node, &values);
        let mut rereads = Rereads::default();
        for task in backlog.tasks.iter().rev() {
            if task.signature.as_ref().unwrap_or(&signature).is_repeatable {
                rereads.look_for(history, flow, task)?;
            }
        }
        let replaced = plan.targets_of_records().filter(|target| target.needs_every_row());
        Ok(Some(Box::new(RunObserver {
            id,
            sequence: usual_sequence(id).max(backlog.last_sequence + 1),
            signature,
            replaced: replaced.map(|target| target.name()).collect(),
            has_keys: plan.targets_of_records().any(|target| !target.key().is_empty()),
            writes_only_by_key: writes_only_by_key(plan),
            reads_changes: matches!(plan.properties.positioning, Positioning::Lasting(_)),
            goes_on: state_store.frame(Kind::Checkpoint, "")?.is_some(),
            first_record: None,
            saved,
            backlog,
            keys,
            rereads,
            outcomes: BTreeMap::new(),
            errors: RecordSet::default(),
            own_batches: 0,
            state_store,
        })))
    }

    fn pass(&self) -> u64 {
        if self.goes_on { self.backlog.last_pass } else { self.sequence }
    }

    fn doubt(&mut self, id: TaskId, file: Option<String>, why: String) {
        if let Some(task) = self.backlog.task(id) {
            task.doubts.entry(file).or_insert(why);
        }
    }

    /// The task's rows that are not found may have been mended at their source, and published.
    fn doubt_rereading(&mut self, id: TaskId, file: Option<String>) {
        if !self.writes_only_by_key {
            let source = file.as_deref().unwrap_or("their source");
            let why = format!("run {} has read {source} since, with other records or for other values", self.id.run);
            self.doubt(id, file, why);
        }
    }

    fn note_doubts(&mut self, last_record: u64) {
        for (id, file) in std::mem::take(&mut self.rereads.read_again) {
            if !self.reads_changes {
                self.doubt_rereading(id, file);
            }
        }
        for id in std::mem::take(&mut self.rereads.overlooked) {
            self.doubt(id, None, format!("too many rows waited for run {} to look for them all", self.id.run));
        }
        // An exit that sends the source back to where it began has spared the targets that it would have replaced.
        if self.first_record.is_some_and(|first| last_record < first) {
            return;
        }
        let pass = self.pass();
        for target in std::mem::take(&mut self.replaced) {
            for task in self.backlog.tasks.iter_mut().filter(|task| task.pass != pass) {
                if task.signature.as_ref().is_none_or(|signature| signature.targets.contains(&target)) {
                    let why = format!("run {} has replaced the rows of {target} since", self.id.run);
                    task.doubts.entry(None).or_insert(why);
                }
            }
        }
    }

    /// Sorts the rows that were found by their tasks, less those that this run cannot be said to have published.
    fn take_superseded(&mut self, last_record: u64) -> BTreeMap<TaskId, Vec<RereadRow>> {
        let mut superseded = BTreeMap::<TaskId, Vec<RereadRow>>::new();
        for found in std::mem::take(&mut self.rereads.found) {
            let earlier = self.backlog.task(found.task).and_then(|task| task.signature.as_ref());
            let is_covered = earlier.is_none_or(|earlier| self.signature.covers(earlier));
            if is_covered && found.read_as <= last_record {
                superseded.entry(found.task).or_default().push(found);
                continue;
            }
            if self.reads_changes {
                self.doubt_rereading(found.task, None);
            }
            if is_covered {
                self.rereads.found.push(found);
            }
        }
        superseded
    }

    fn supersede(&mut self, last_record: u64) -> Result<Vec<Change>, Fault> {
        let mut changes = Vec::new();
        let mut inherited = OutcomeBatch::default();
        let mut gone = Vec::new();
        for (id, rows) in self.take_superseded(last_record) {
            let outcomes = match self.outcomes.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(RowOutcomes::load(&self.state_store, id)?),
            };
            for found in &rows {
                let edited = outcomes.failure(found.record).filter(|failure| failure.edit.is_some());
                if !found.is_unchanged {
                    // The calls of an unchanged record are this run's by now.
                    gone.push(found.id);
                } else if let Some(failure) = edited
                    && self.errors.contains(found.read_as)
                {
                    inherited.0.insert(found.read_as, RowOutcome::Failed(Box::new(failure.clone())));
                }
            }
            let batch = OutcomeBatch(rows.iter().map(|found| (found.record, RowOutcome::Superseded)).collect());
            changes.push(batch.save(id, outcomes.batches)?);
            outcomes.batches += 1;
            self.backlog.subtract(id, rows.len() as u64);
        }
        if !inherited.0.is_empty() {
            changes.push(inherited.save(self.id, self.own_batches)?);
            self.own_batches += 1;
        }
        changes.extend(calls::forget(&self.state_store, &gone)?);
        Ok(changes)
    }

    fn add_own_rows(&mut self, last_record: u64) {
        let Some(record) = self.errors.first().filter(|first| *first <= last_record) else { return };
        let mut rows = 0;
        let pass = self.pass();
        for error in std::mem::take(&mut self.errors).iter() {
            if error <= last_record {
                rows += 1;
            } else {
                self.errors.insert(error);
            }
        }
        match self.backlog.task(self.id) {
            Some(own) => own.rows += rows,
            None => self.backlog.add(WaitingTask {
                id: self.id,
                position: RecordPosition { sequence: self.sequence, record },
                pass,
                rows,
                needs_count: false,
                signature: Some(self.signature.clone()),
                doubts: BTreeMap::new(),
            }),
        }
    }
}

impl Observer for RunObserver {
    fn wants_keys(&self) -> bool {
        self.has_keys
    }

    fn finished(&mut self, input: &dyn Input, rows: Range<u32>, first: u64) {
        if self.first_record.is_none() && !rows.is_empty() {
            self.first_record = Some(first);
            self.goes_on = first > 1;
            let pass = self.pass();
            let same_pass = self.backlog.tasks.iter().filter(|task| task.pass == pass);
            self.rereads.go_on_from(&same_pass.map(|task| task.id).collect());
        }
        self.rereads.search(input, rows, first);
    }

    fn rejected(&mut self, row: &ErrorRow) -> bool {
        if !row.is_group {
            self.errors.insert(row.record);
        }
        true
    }

    fn wrote(&mut self, record: u64, key: RecordId) {
        self.keys.add(record, key, !self.backlog.tasks.is_empty() || !self.errors.is_empty());
    }

    fn changes(&mut self, last_record: u64) -> Result<Vec<Change>, Fault> {
        self.keys.take_back(|record| self.errors.contains(record));
        let mut changes = self.supersede(last_record)?;
        self.note_doubts(last_record);
        self.add_own_rows(last_record);
        let first_unpublished = self.errors.first().map(|record| RecordPosition { sequence: self.sequence, record });
        changes.extend(self.keys.changes(self.sequence, self.backlog.oldest().or(first_unpublished))?);
        if !self.backlog.tasks.is_empty() {
            self.backlog.last_pass = self.pass();
            self.backlog.last_sequence = self.sequence;
            self.backlog.last_run = self.backlog.last_run.max(self.id.run);
        }
        if self.saved.as_ref() != Some(&self.backlog) {
            changes.push(self.backlog.save()?);
            self.saved = Some(self.backlog.clone());
        }
        Ok(changes)
    }
}
