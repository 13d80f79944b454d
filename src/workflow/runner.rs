//! Runs a list of steps, and keeps the run's record up to date.

use std::sync::{Arc, Mutex};

use weir_expr::{Level, Type, Value};
use weir_runtime::bind::compile;
use weir_runtime::config::{Diagnostic, Escape, Node, Resolved, Unresolved};
use weir_runtime::store::{RunLog, Store};
use weir_runtime::{Changed, Environment, Fault, FlowProgress, Settings, Status, Variables, locked};

use super::steps::{Action, Step};
use crate::App;
use crate::app::assign;
use crate::history::RunRecord;
use crate::metrics::AppMetrics;

/// What the paths of the `on_failure` steps start with.
pub(crate) const FAILURE_PATH: &str = "failure";

/// Why a workflow goes no further.
pub(crate) struct WorkflowStop {
    pub status: Status,
    pub error: Option<String>,
}

impl WorkflowStop {
    pub fn failed(error: impl Into<String>) -> WorkflowStop {
        WorkflowStop { status: Status::Failed, error: Some(error.into()) }
    }
}

impl From<Fault> for WorkflowStop {
    fn from(fault: Fault) -> WorkflowStop {
        WorkflowStop::failed(fault.message)
    }
}

/// A run as it stands, for those who watch it.
pub(crate) struct Progress {
    pub record: Mutex<RunRecord>,
    /// The flows that are running, by their places in the record.
    pub live: Mutex<Vec<(usize, Arc<FlowProgress>)>>,
    pub changed: Mutex<Changed>,
}

impl Progress {
    /// The record, with the counts so far of the flows that are running.
    pub fn snapshot(&self) -> RunRecord {
        let mut record = locked(&self.record).clone();
        for (task, live) in locked(&self.live).iter() {
            if let Some(flow) = record.flows.get_mut(*task).filter(|flow| flow.status == Status::Running) {
                (flow.counts, flow.blocks) = locked(&live.counts).clone();
            }
        }
        record
    }
}

/// What the steps of one run share. Branches clone it.
#[derive(Clone)]
pub(crate) struct Runner {
    pub app: App,
    /// Its own variables are the first values; the present ones are `variables`.
    pub environment: Environment,
    pub variables: Arc<Mutex<Variables>>,
    pub settings: Settings,
    pub store: Arc<Store>,
    pub log: Arc<RunLog>,
    pub metrics: Arc<AppMetrics>,
    pub progress: Arc<Progress>,
}

impl Runner {
    /// `path` names the list, so that each step has a name of its own for `weir resume`.
    pub fn steps(&self, steps: &[Step], path: &str) -> Result<(), WorkflowStop> {
        for (at, step) in steps.iter().enumerate() {
            let path = format!("{path}{}", at + 1);
            let Some(action) = &step.action else { continue };
            if locked(&self.progress.record).finished.contains(&path) {
                continue;
            }
            self.check_cancel()?;
            match action {
                Action::Task(task) => self.task(step, task, &path)?,
                Action::Gateway(gateway) => self.gateway(step, gateway, &path)?,
                Action::Set(values) => {
                    for (name, formula) in values.iter() {
                        self.assign(name, &self.formula(formula, None)?)?;
                    }
                }
                Action::Terminate(message) => {
                    locked(&self.progress.record).was_terminated |= !path.starts_with(FAILURE_PATH);
                    return Err(WorkflowStop::failed(self.template(message, Escape::None)?.shown));
                }
            }
            self.save(|record| {
                if !path.starts_with(FAILURE_PATH) {
                    record.settled = record.variables.clone();
                }
                record.finished.push(path);
            })?;
        }
        Ok(())
    }

    pub(super) fn check_cancel(&self) -> Result<(), WorkflowStop> {
        let Some(reason) = self.environment.cancel.reason() else { return Ok(()) };
        let (status, error) = Status::of_cancel(Some(reason));
        Err(WorkflowStop { status, error: Some(error) })
    }

    /// The environment with the variables as they are now.
    pub fn current_environment(&self) -> Environment {
        Environment { variables: locked(&self.variables).clone(), ..self.environment.clone() }
    }

    /// Gives the record the present variables, changes it, and stores it.
    pub fn save<T>(&self, change: impl FnOnce(&mut RunRecord) -> T) -> Result<T, Fault> {
        let mut record = locked(&self.progress.record);
        record.keep_variables(&locked(&self.variables), &self.environment.secrets);
        let changed = change(&mut record);
        self.store.update_run(&self.app.name, record.run, &record.encode()?)?;
        Ok(changed)
    }

    /// The record holds the same facts, so a line that cannot be written fails nothing.
    pub fn log_message(&self, level: Level, message: &str) {
        let _ = self.log.say(level, None, &self.environment.secrets.scrub(message));
    }

    pub(super) fn formula(&self, node: &Node, wanted: Option<Type>) -> Result<Value, WorkflowStop> {
        let variables = locked(&self.variables).clone();
        let formula = compile(node, wanted, &mut &variables, &self.app.registry.library)
            .map_err(|found| WorkflowStop::failed(found.iter().map(Diagnostic::text).collect::<Vec<_>>().join("\n")))?;
        let mut messages = Vec::new();
        let value = formula.eval_alone(self.log.run, &mut messages);
        for (level, message) in messages {
            self.log_message(level, &message);
        }
        value.map_err(WorkflowStop::failed)
    }

    pub(super) fn template(&self, node: &Node, escape: Escape) -> Result<Resolved, Fault> {
        Resolved::fill(node.as_text().unwrap_or_default(), escape, &locked(&self.variables), &self.environment.secrets)
            .map_err(|(Unresolved::Mistake(why, _) | Unresolved::Missing(why))| Fault::new(why))
    }

    pub(super) fn assign(&self, name: &str, value: &Value) -> Result<(), WorkflowStop> {
        let mut variables = locked(&self.variables);
        let Some(variable) = variables.get_mut(name) else { return Ok(()) };
        assign(variable, value).map_err(WorkflowStop::failed)?;
        self.environment.secrets.add_variable(variable);
        Ok(())
    }
}
