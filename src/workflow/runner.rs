//! Carries out a list of steps, and keeps the run's record up to date.

use std::sync::{Arc, Mutex};

use weir_expr::{Level, Type, Value};
use weir_runtime::bind::compile;
use weir_runtime::config::{Diagnostic, Escape, Node, Resolved, Unresolved};
use weir_runtime::store::{RunLog, Store};
use weir_runtime::{Environment, Fault, FlowProgress, Settings, Status, Variables, locked};

use super::steps::kind_of;
use crate::App;
use crate::history::RunRecord;
use crate::metrics::AppMetrics;

/// What the paths of the `on_failure` steps start with.
pub(crate) const FAILURE_PATH: &str = "failure";

/// Why a workflow goes no further.
pub(crate) struct Ending {
    pub status: Status,
    pub error: Option<String>,
}

impl Ending {
    pub fn failed(error: impl Into<String>) -> Ending {
        Ending { status: Status::Failed, error: Some(error.into()) }
    }
}

impl From<Fault> for Ending {
    fn from(fault: Fault) -> Ending {
        Ending::failed(fault.message)
    }
}

/// A run as it stands, for those who watch it.
pub(crate) struct Progress {
    pub record: Mutex<RunRecord>,
    /// The flows that are running, by their places in the record.
    pub live: Mutex<Vec<(usize, Arc<FlowProgress>)>>,
    pub changed: Mutex<weir_runtime::Changed>,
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
    pub fn steps(&self, steps: &[Node], path: &str) -> Result<(), Ending> {
        for (at, step) in steps.iter().enumerate() {
            let path = format!("{path}{}", at + 1);
            let Some((kind, value)) = kind_of(step).filter(|_| !locked(&self.progress.record).finished.contains(&path))
            else {
                continue;
            };
            self.heed_cancel()?;
            match kind {
                "exclusive" | "inclusive" => self.gateway(step, kind, &path)?,
                "terminate" => {
                    locked(&self.progress.record).was_terminated |= !path.starts_with(FAILURE_PATH);
                    return Err(Ending::failed(self.template(value, Escape::None)?.shown));
                }
                "set" => value
                    .entries()
                    .try_for_each(|(name, _, formula)| self.assign(name, &self.formula(formula, None)?))?,
                _ => self.task(step, kind, value, &path)?,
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

    pub(super) fn heed_cancel(&self) -> Result<(), Ending> {
        let Some(reason) = self.environment.cancel.reason() else { return Ok(()) };
        let (status, error) = Status::of_cancel(Some(reason));
        Err(Ending { status, error: Some(error) })
    }

    /// The environment with the variables as they are now.
    pub fn now(&self) -> Environment {
        Environment { variables: locked(&self.variables).clone(), ..self.environment.clone() }
    }

    /// Gives the record the present variables, changes it, and stores it.
    pub fn save<T>(&self, change: impl FnOnce(&mut RunRecord) -> T) -> Result<T, Fault> {
        let mut record = locked(&self.progress.record);
        record.keep_variables(&locked(&self.variables), &self.environment.secrets);
        let changed = change(&mut record);
        self.store.update_run(&self.app.name, record.run, &record.encode()?).map(|()| changed)
    }

    /// The record holds the same facts, so a line that cannot be written fails nothing.
    pub fn say(&self, level: Level, message: &str) {
        let _ = self.log.say(level, None, &self.environment.secrets.scrub(message));
    }

    pub(super) fn formula(&self, node: &Node, wanted: Option<Type>) -> Result<Value, Ending> {
        let (variables, mut said) = (locked(&self.variables).clone(), Vec::new());
        let formula = compile(node, wanted, &mut &variables, &self.app.registry.library)
            .map_err(|found| Ending::failed(found.iter().map(Diagnostic::text).collect::<Vec<_>>().join("\n")))?;
        let value = formula.eval_alone(self.log.run, &mut said);
        said.iter().for_each(|(level, message)| self.say(*level, message));
        value.map_err(Ending::failed)
    }

    pub(super) fn template(&self, node: &Node, escape: Escape) -> Result<Resolved, Fault> {
        Resolved::fill(node.as_text().unwrap_or_default(), escape, &locked(&self.variables), &self.environment.secrets)
            .map_err(|(Unresolved::Mistake(why, _) | Unresolved::Missing(why))| Fault::new(why))
    }

    pub(super) fn assign(&self, name: &str, value: &Value) -> Result<(), Ending> {
        let mut variables = locked(&self.variables);
        let Some(variable) = variables.get_mut(name) else { return Ok(()) };
        crate::app::assign(variable, value).map_err(Ending::failed)?;
        self.environment.secrets.add_variable(variable);
        Ok(())
    }
}
