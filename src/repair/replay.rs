//! Sends a run's error rows through the current flows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use weir_expr::{Level, Value, same_name};
use weir_runtime::config::Node;
use weir_runtime::source::{Field, Schema, Source};
use weir_runtime::{Fault, Observer, Plan, Status, locked};

use super::refusals::ReplayTask;
use super::source::ErrorRowSource;
use super::{EditedRows, check_secret_params, params_of, restore_variables};
use crate::app::query_of;
use crate::history::{
    History, ReplayObserver, ReplayOptions, RowState, RunRecord, StoredErrorRow, TaskId, variable_names,
};
use crate::run::{CheckedRun, Run};
use crate::workflow::{Runner, WorkflowStop};
use crate::{App, Error, Options};

/// The rows of one run to replay.
pub(crate) struct Replay {
    history: History,
    origin: RunRecord,
    edited: Option<Arc<EditedRows>>,
    tasks: BTreeMap<TaskId, ReplayTask>,
    was_refused: AtomicBool,
}

impl Replay {
    /// The run is `run`, or else the one that `edited` names, or else the latest whose rows wait. `None` if none waits.
    pub fn plan(history: &History, run: Option<i64>, edited: Option<EditedRows>) -> Result<Option<Replay>, Error> {
        let named = edited.as_ref().and_then(|edited| edited.run);
        let origin = match run.or(named) {
            Some(run) => history.run(Some(run))?,
            None => history.run(history.waiting_runs()?.pop())?,
        };
        // A replay's error rows are copies of those of the run that first kept them.
        let origin = match origin.replays {
            Some(first) => history.run(Some(first))?,
            None => origin,
        };
        if let Some(other) = named.filter(|named| *named != origin.run) {
            return Err(Error::usage(format!("the file holds rows of run {other}, not of run {}", origin.run)));
        }
        let tasks = tasks_to_replay(history, &origin, edited.as_ref())?;
        if tasks.is_empty() {
            return Ok(None);
        }
        Ok(Some(Replay {
            history: history.clone(),
            origin,
            edited: edited.map(Arc::new),
            tasks,
            was_refused: AtomicBool::new(false),
        }))
    }

    /// Checks the app, with the params and variables that the rows' run had, and that the replay is safe or forced.
    pub fn check(&self, app: &App, mut options: Options) -> Result<CheckedRun, Error> {
        for task in self.tasks.values() {
            app.flow(&task.flow)?;
        }
        check_secret_params(app, &self.origin, &options.params)?;
        options.params = params_of(app, &self.origin, &options.params);
        let mut checked_run = CheckedRun::check_with(app, options, |environment| {
            restore_variables(&self.origin, &self.origin.variables, environment);
            environment.anything_changed_earlier = true;
        })?;
        if !checked_run.options.settings.force {
            for (&id, task) in &self.tasks {
                self.check_secret_variables(id, &task.flow, &checked_run)?;
                if let Some(refusal) = task.refusal(&self.history, id, app, &checked_run.checked.plans)? {
                    return Err(Error::Usage(refusal));
                }
            }
        }
        checked_run.environment.anything_changed_earlier = false;
        checked_run.record.replays = Some(self.origin.run);
        checked_run.record.repaired_tasks = self.tasks.keys().map(|id| id.task).collect();
        Ok(checked_run)
    }

    /// The variables as the task met them.
    fn variables_of(&self, id: TaskId) -> &[(String, Value)] {
        self.origin.flow_variables.get(id.task as usize).map_or(&[], Vec::as_slice)
    }

    /// Refuses if the flow needs a variable that held a secret, since no step sets it in a replay.
    fn check_secret_variables(&self, id: TaskId, flow: &str, checked_run: &CheckedRun) -> Result<(), Error> {
        let nodes = [Some(checked_run.app.flow(flow)?), checked_run.app.settings.connections.as_deref()];
        let text: String = nodes.into_iter().flatten().map(Node::to_json).collect();
        let names: BTreeSet<&str> = variable_names(&text).collect();
        let mut environment = checked_run.environment.clone();
        let mut needed = self.variables_of(id).to_vec();
        needed.retain(|(name, _)| {
            names.contains(name.as_str()) && environment.variables.get(name).is_some_and(|today| !today.is_constant)
        });
        match restore_variables(&self.origin, &needed, &mut environment) {
            None => Ok(()),
            Some(name) => Err(Error::usage(format!(
                "the variable `{name}` held a secret, which run {} did not store, and a replay runs no step that sets \
                 it; declare it with a value such as `${{env.NAME}}`, and replay with --force",
                id.run
            ))),
        }
    }

    pub fn work(&self, run: &Run) -> Result<(), WorkflowStop> {
        self.tasks.iter().try_for_each(|(&id, task)| self.replay_task(run, id, task))
    }

    /// Whether its run has failed for a reason to refuse that showed only once a flow had started.
    pub fn was_refused(&self) -> bool {
        self.was_refused.load(Ordering::Relaxed)
    }

    fn replay_task(&self, run: &Run, id: TaskId, task: &ReplayTask) -> Result<(), WorkflowStop> {
        let runner = &run.runner;
        let flow = &task.flow;
        let query = runner.app.flow(flow).ok().and_then(query_of);
        let config = query.and_then(|query| (runner.app.registry.source_for(query)?.configure)(query, &mut Vec::new()));
        let outline = config.map(|config| config.outline(&runner.current_environment().variables)).unwrap_or_default();
        let kept = self.history.published(flow, id)?.schema;
        let source = |today: Option<Schema>| -> Arc<dyn Source> {
            Arc::new(ErrorRowSource {
                history: self.history.clone(),
                flow: flow.clone(),
                task: id,
                edited: self.edited.clone(),
                schema: with_current_types(&kept, &today.unwrap_or_default()),
                value_format: outline.value_format.clone(),
            })
        };
        let superseded = Arc::new(AtomicU64::new(0));
        let observer = |plan: &Plan| -> Result<Option<Box<dyn Observer>>, Fault> {
            // Another run may have published, or had its Write phase finished, before the flow's lock was taken.
            if !runner.settings.force
                && let Some(refusal) = task.refusal_for_later_runs(&self.history, id, Some(plan))?
            {
                self.was_refused.store(true, Ordering::Relaxed);
                return Err(Fault::new(refusal));
            }
            let order = ReplayOptions {
                run: runner.log.run,
                is_edited: self.edited.is_some(),
                is_forced: runner.settings.force,
            };
            Ok(Some(Box::new(ReplayObserver::start(&self.history, flow, id, plan, order, superseded.clone())?)))
        };
        let mut environment = runner.current_environment();
        let at = id.task as usize;
        restore_variables(&self.origin, self.variables_of(id), &mut environment);
        environment.recalled = self.origin.flows.get(at).map(|first| first.persisted.clone()).unwrap_or_default();
        let report = runner.flow(environment, flow, None, Some((&source, &observer)))?;
        if report.status != Status::Succeeded {
            return Err(WorkflowStop { status: report.status, error: report.error });
        }
        log_leftovers(runner, id, superseded.load(Ordering::Relaxed), report.counts.error_rows);
        Ok(())
    }
}

/// Tells of the rows that a replay has not written.
fn log_leftovers(runner: &Runner, id: TaskId, superseded: u64, failed: u64) {
    if superseded > 0 {
        let message =
            format!("rows of run {} that later records with their keys have superseded: {superseded}", id.run);
        runner.log_message(Level::Warning, &message);
        if let Some(report) = locked(&runner.progress.record).flows.last_mut() {
            report.samples.push(format!("warning: {message}"));
        }
    }
    if failed > 0 {
        runner.log_message(Level::Warning, &format!("{failed} rows failed again, and still wait in run {}", id.run));
    }
}

/// The run's waiting rows, or those of them that are in `edited`.
fn tasks_to_replay(
    history: &History,
    origin: &RunRecord,
    edited: Option<&EditedRows>,
) -> Result<BTreeMap<TaskId, ReplayTask>, Error> {
    let mut tasks = BTreeMap::new();
    let mut has_unpublished = false;
    let mut unmatched = edited.map(EditedRows::keys).unwrap_or_default();
    for kept in history.error_rows(origin)? {
        let StoredErrorRow { run, row, state, mut is_edited } = kept?;
        if let Some(edited) = edited {
            let Some(key) = edited.key_of(&row) else { continue };
            unmatched.remove(&key);
            has_unpublished |= state == RowState::Unpublished;
            is_edited |= edited.changes(&row);
        }
        if state != RowState::Waiting {
            continue;
        }
        let task = tasks.entry(TaskId { run, task: row.task }).or_insert_with(|| ReplayTask {
            flow: row.flow,
            first_record: row.record,
            files: BTreeSet::new(),
            blocks: BTreeSet::new(),
            is_edited,
        });
        task.first_record = task.first_record.min(row.record);
        task.files.extend(row.file);
        task.blocks.insert(row.block);
        task.is_edited |= is_edited;
    }
    let number = origin.run;
    if let Some((_, record)) = unmatched.first() {
        return Err(Error::usage(format!(
            "the file has a row for record {record}, which is no error row of run {number}; leave the columns that start with `_` as they were"
        )));
    }
    if tasks.is_empty() && has_unpublished {
        return Err(Error::usage(format!(
            "run {number} did not publish the records around these rows, so they do not wait for a replay; fix them in their source"
        )));
    }
    Ok(tasks)
}

/// The fields that the rows have, whatever the source has by now, each in today's type if it still has one.
fn with_current_types(kept: &Schema, today: &Schema) -> Schema {
    let field = |field: &Field| {
        let same = today.fields.iter().find(|other| same_name(&other.name, &field.name));
        Field::new(&field.name, same.unwrap_or(field).ty)
    };
    Schema { fields: kept.fields.iter().map(field).collect(), ..*kept }
}
