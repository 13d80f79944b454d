//! Runs a flow as a task of a run, and keeps its report in the run's record.

use std::sync::Arc;

use weir_expr::{Moment, Value};
use weir_runtime::bind::Replacement;
use weir_runtime::{
    Environment, Fault, FlowJob, FlowProgress, FlowReport, Hooks, MakeObserver, Plan, Status, locked, run_flow,
};

use super::runner::Runner;
use crate::history::{History, RunObserver, TaskId};

impl Runner {
    /// `path` is that of its step. A replay has none, and brings its own source and observer.
    pub fn flow(
        &self,
        environment: Environment,
        name: &str,
        path: Option<&str>,
        replay: Option<(Replacement, MakeObserver)>,
    ) -> Result<FlowReport, Fault> {
        let node = self.app.flow(name).map_err(|error| Fault::new(error.to_string()))?;
        let task = self.add_running_flow(name)?;
        let first_started = locked(&self.progress.record).first_started;
        let step = path.map(|path| format!("{}:{path}", first_started.to_nanos()));
        let live = Arc::<FlowProgress>::default();
        locked(&self.progress.live).push((task, live.clone()));

        let history = History { store: self.store.clone(), app: self.app.name.clone() };
        let id = TaskId { run: self.log.run, task: task as u32 };
        let variables = environment.variables.clone();
        let run_observer = |plan: &Plan| RunObserver::start(&history, name, node, id, plan, &variables);
        let observer: Option<MakeObserver> = match replay {
            Some((_, observer)) => Some(observer),
            None if environment.dry_run => None,
            None => Some(&run_observer),
        };
        let hooks = Hooks {
            flows: &self.app.flows().map(|(name, _)| name).collect::<Vec<_>>(),
            observer,
            was_cut_short: Some(&|run, task| history.was_cut_short(run, task)),
            changed: Some(&self.progress.changed),
        };
        let report = run_flow(FlowJob {
            hooks,
            environment,
            flow: self.app.definition(name, node),
            settings: &self.settings,
            store: self.store.clone(),
            log: self.log.clone(),
            task: task as u32,
            step,
            meters: self.metrics.of_flow(name),
            live,
            replay: replay.map(|(source, _)| source),
        });
        // The record is stored when the step ends.
        locked(&self.progress.record).flows[task] = self.without_secrets(&report);
        locked(&self.progress.live).retain(|(other, _)| *other != task);
        Ok(report)
    }

    /// Returns its task's number.
    fn add_running_flow(&self, name: &str) -> Result<usize, Fault> {
        let running = FlowReport {
            name: name.to_owned(),
            status: Status::Running,
            started: Moment::now(),
            ..FlowReport::default()
        };
        self.save(|record| {
            record.flows.push(running);
            record.flow_variables.push(record.variables.clone());
            record.flows.len() - 1
        })
    }

    fn without_secrets(&self, report: &FlowReport) -> FlowReport {
        let mut report = report.clone();
        for (_, value) in &mut report.outputs {
            if let Value::Text(text) | Value::Untyped(text) = value {
                *value = Value::Text(self.environment.secrets.scrub(text));
            }
        }
        report
    }
}
