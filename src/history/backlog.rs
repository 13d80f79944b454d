//! A flow's tasks whose error rows wait, so that a start need not look through old runs for them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_runtime::store::frame::Stored;
use weir_runtime::store::{Change, Kind};
use weir_runtime::{Fault, FlowReport, Plan, Status};

use super::key_log::{KeyLog, RecordPosition};
use super::outcomes::TaskId;
use super::signature::TaskSignature;
use super::{History, RunRecord};

const NAME: &str = "backlog";
/// Past so many, the oldest tasks are followed no more. Their rows still wait.
const MOST_TASKS: usize = 2000;

/// A task whose rows wait.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct WaitingTask {
    pub id: TaskId,
    /// That of its first error row.
    pub position: RecordPosition,
    /// The sequence number of the task in which the flow last began at its source's first record.
    pub pass: u64,
    pub rows: u64,
    /// Whether fewer than `rows` may wait.
    pub needs_count: bool,
    /// `None` for a task of version 0.1.0.
    pub signature: Option<TaskSignature>,
    /// Why Weir cannot tell whether its rows are superseded: those of a file, or with `None` all of them.
    pub doubts: BTreeMap<Option<String>, String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Backlog {
    /// Oldest first.
    pub tasks: Vec<WaitingTask>,
    /// The latest run that it has taken account of, with its sequence number and pass. They stand still while nothing waits.
    pub last_run: i64,
    pub last_sequence: u64,
    pub last_pass: u64,
}

impl Stored for Backlog {
    const VERSION: u32 = 1;
}

/// A task's sequence number, unless runs overlap and its flow has already had a later one.
pub(super) fn usual_sequence(id: TaskId) -> u64 {
    ((id.run as u64) << 20) + u64::from(id.task)
}

impl Backlog {
    /// The flow's backlog as it is saved, and as it stands.
    pub fn load(history: &History, flow: &str) -> Result<(Option<Backlog>, Backlog), Fault> {
        let saved: Option<Backlog> = history.state_store(flow).get(Kind::Repair, NAME)?;
        let mut backlog = match &saved {
            Some(saved) => saved.clone(),
            None => match Backlog::gather(history, flow)? {
                Some(gathered) => gathered,
                // With no error row so far, there is no need to save an empty one.
                None => return Ok((Some(Backlog::default()), Backlog::default())),
            },
        };
        for task in backlog.tasks.iter_mut().filter(|task| task.needs_count) {
            task.rows = history.waiting_rows(flow, task.id)?.flatten().count() as u64;
            task.needs_count = false;
        }
        backlog.tasks.retain(|task| task.rows > 0);
        // A run whose error rows cannot be read is pruned with its task still here.
        while let Some(oldest) = backlog.tasks.first()
            && history.published(flow, oldest.id)?.last_record == 0
        {
            backlog.tasks.remove(0);
        }
        if !backlog.tasks.is_empty() {
            backlog.note_unfollowed_runs(history, flow, saved.is_none())?;
        }
        Ok((saved, backlog))
    }

    /// Finds, once, the rows that were left waiting by version 0.1.0, which kept no backlog.
    fn gather(history: &History, flow: &str) -> Result<Option<Backlog>, Fault> {
        let published = history.state_store(flow).frames(Kind::Published)?;
        let ids: BTreeSet<TaskId> = published.iter().filter_map(|(name, _)| TaskId::parse(name)).collect();
        let mut backlog = Backlog::default();
        for &id in &ids {
            if history.runs(Some(id.run), 1)?.iter().any(|record| record.replays.is_some()) {
                continue;
            }
            let records: BTreeSet<u64> = history.waiting_rows(flow, id)?.flatten().map(|row| row.record).collect();
            let Some(&record) = records.first() else { continue };
            let sequence = usual_sequence(id);
            let rows = records.len() as u64;
            let position = RecordPosition { sequence, record };
            backlog.add(WaitingTask {
                id,
                position,
                pass: sequence,
                rows,
                needs_count: false,
                signature: None,
                doubts: BTreeMap::new(),
            });
            backlog.last_sequence = sequence;
            backlog.last_pass = sequence;
        }
        backlog.last_run = backlog.tasks.first().map_or(0, |oldest| oldest.id.run - 1);
        Ok((!ids.is_empty()).then_some(backlog))
    }

    /// Every Write phase of this version moves `last_run` on, so what has published after it was an earlier version.
    fn note_unfollowed_runs(&mut self, history: &History, flow: &str, is_gathered: bool) -> Result<(), Fault> {
        let is_unfollowed = |record: &RunRecord, report: &FlowReport| {
            // A resumed run repeats the reports of steps that it did not run.
            let has_succeeded = report.status == Status::Succeeded && record.resumes.is_none();
            report.name == flow && may_have_published(report) && (is_gathered || has_succeeded)
        };
        let Some(latest) = history.latest_task(self.last_run + 1, is_unfollowed)? else { return Ok(()) };
        for task in self.tasks.iter_mut().filter(|task| task.id < latest) {
            task.doubts.entry(None).or_insert_with(|| unfollowed(latest));
        }
        self.last_run = latest.run;
        Ok(())
    }

    pub fn task(&mut self, id: TaskId) -> Option<&mut WaitingTask> {
        self.tasks.iter_mut().rfind(|task| task.id == id)
    }

    pub fn add(&mut self, task: WaitingTask) {
        if self.tasks.len() == MOST_TASKS {
            self.tasks.remove(0);
        }
        self.tasks.push(task);
    }

    /// So many rows of a task wait no more.
    pub fn subtract(&mut self, id: TaskId, rows: u64) {
        if let Some(task) = self.task(id) {
            task.rows = task.rows.saturating_sub(rows);
        }
        self.tasks.retain(|task| task.rows > 0);
    }

    pub fn oldest(&self) -> Option<RecordPosition> {
        self.tasks.first().map(|task| task.position)
    }

    pub fn save(&self) -> Result<Change, Fault> {
        Change::save(Kind::Repair, NAME, self)
    }
}

fn may_have_published(report: &FlowReport) -> bool {
    match report.status {
        Status::Succeeded => report.counts.source_rows > 0 && !report.was_published_earlier,
        // Version 0.1.0 kept no counts of a run that was killed.
        Status::Interrupted => true,
        _ => report.counts.target_rows > 0,
    }
}

fn unfollowed(later: TaskId) -> String {
    format!("Weir has no account of what run {} has published since", later.run)
}

impl History {
    /// Why Weir cannot tell whether some waiting rows of a task are superseded, if it cannot.
    /// They are those from `first_record` on, which came from `files`, and `plan` would replay them.
    pub fn doubt(
        &self,
        flow: &str,
        id: TaskId,
        first_record: u64,
        files: &BTreeSet<String>,
        plan: Option<&Plan>,
    ) -> Result<Option<String>, Fault> {
        let (_, mut backlog) = Backlog::load(self, flow)?;
        let Some(task) = backlog.task(id) else {
            let latest = self.latest_task(id.run, |_, report| report.name == flow && may_have_published(report))?;
            return Ok(latest.filter(|latest| *latest > id).map(unfollowed));
        };
        let mut doubts = task.doubts.iter();
        if let Some((_, why)) = doubts.find(|(file, _)| file.as_ref().is_none_or(|file| files.contains(file))) {
            return Ok(Some(why.clone()));
        }
        let first = RecordPosition { sequence: task.position.sequence, record: first_record };
        let keys = KeyLog::load(&self.state_store(flow))?;
        if !keys.is_whole_after(first) {
            return Ok(Some("the flow has written more keys since than Weir keeps".into()));
        }
        // Keys are logged under their target's name, so those of a target that has been renamed are not found.
        let keyed = plan.into_iter().flat_map(Plan::targets_of_records).filter(|target| !target.key().is_empty());
        let is_new = |name: &String| task.signature.as_ref().is_some_and(|signature| !signature.targets.contains(name));
        match keyed.map(|target| target.name()).find(is_new) {
            Some(name) if keys.has_keys_after(first) => {
                Ok(Some(format!("keys have been written since, and their run did not know {name} by that name")))
            }
            _ => Ok(None),
        }
    }
}
