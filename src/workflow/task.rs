//! The steps that do work: their retries, timeouts and outputs.

use std::sync::Arc;
use std::time::Duration;

use weir_expr::{Level, Moment, Value, find_name};
use weir_runtime::bind::Replacement;
use weir_runtime::config::{Escape, Node};
use weir_runtime::{
    Cancel, Environment, Fault, FlowJob, FlowProgress, FlowReport, Hooks, MakeObserver, Plan, Reason, Status,
    io_runtime, locked, run_flow,
};

use super::command;
use super::runner::{Ending, Runner};
use crate::history::{History, RunObserver, TaskId};

/// How often in a row a step is tried again after a deadlock or the like, which uses up none of its `retry`.
const MOST_CONFLICTS: u32 = 10;

impl Runner {
    pub(super) fn task(&self, step: &Node, kind: &str, value: &Node, path: &str) -> Result<(), Ending> {
        let label = step.text("label").or(step.text("run")).unwrap_or(kind);
        let retry = step.get("retry");
        let (mut tries, wait) =
            (retry.and_then(|retry| retry.count("times")).unwrap_or(0), retry.and_then(|retry| retry.duration("wait")));
        let mut conflicts = 0;
        let report = loop {
            let report = self.attempt(step, kind, value, path)?;
            // A try that has published something has made progress, as an endless flow does between conflicts.
            if report.counts.target_rows > 0 {
                conflicts = 0;
            }
            if ["run", "sql"].contains(&kind) && report.met_conflict() && conflicts < MOST_CONFLICTS {
                conflicts += 1;
                self.say(Level::Info, &format!("{label} met a conflict with another transaction, and is tried again"));
                self.pause(Duration::from_millis(fastrand::u64(..20 << conflicts.min(6))))?;
                continue;
            }
            if report.status != Status::Failed || !report.can_retry || tries == 0 {
                break report;
            }
            self.say(
                Level::Warning,
                &format!("{label} failed, and will be tried again: {}", report.error.unwrap_or_default()),
            );
            self.pause(wait.unwrap_or(Duration::from_secs(1)))?;
            tries -= 1;
        };
        self.copy_outputs(step, kind, &report)?;
        let error = report.error.map(|error| if kind == "run" { error } else { format!("{label}: {error}") });
        match report.status {
            Status::Succeeded if !report.was_paused => Ok(()),
            Status::Failed | Status::Aborted if step.text("on_failure") == Some("continue") && !report.ends_app => {
                self.say(
                    Level::Warning,
                    &format!("going on after {label} {}: {}", report.status.name(), error.unwrap_or_default()),
                );
                Ok(())
            }
            status => Err(Ending { status, error }),
        }
    }

    fn pause(&self, wait: Duration) -> Result<(), Ending> {
        let _ = self.environment.cancel.wait(async { tokio::time::sleep(wait).await });
        self.heed_cancel()
    }

    /// One try. Steps that are no flows give the parts of a report that they have.
    fn attempt(&self, step: &Node, kind: &str, value: &Node, path: &str) -> Result<FlowReport, Fault> {
        let (cancel, io) =
            (self.environment.cancel.child(), step.duration("timeout").map(|_| io_runtime()).transpose()?);
        let timer = io.zip(step.duration("timeout")).map(|(io, timeout)| {
            let cancel = cancel.clone();
            io.spawn(async move {
                tokio::time::sleep(timeout).await;
                cancel.cancel(Reason::Timeout);
            })
        });
        let environment = Environment { cancel: cancel.clone(), ..self.now() };
        let report = match value.as_text().filter(|_| kind == "run") {
            Some(flow) => self.flow(environment, flow, Some(path), None),
            None => Ok(self.act(&environment, step, kind, value)),
        };
        timer.inspect(|timer| timer.abort());
        report
    }

    /// Runs a flow as the run's next task. A replay brings its own source and observer.
    pub fn flow(
        &self,
        environment: Environment,
        name: &str,
        path: Option<&str>,
        replay: Option<(Replacement, MakeObserver)>,
    ) -> Result<FlowReport, Fault> {
        let node = self.app.flow(name).map_err(|error| Fault::new(error.to_string()))?;
        let running = FlowReport {
            name: name.to_owned(),
            status: Status::Running,
            started: Moment::now(),
            ..FlowReport::default()
        };
        let (task, step) = self.save(|record| {
            record.flows.push(running);
            record.flow_variables.push(record.variables.clone());
            (record.flows.len() - 1, path.map(|path| format!("{}:{path}", record.first_started.to_nanos())))
        })?;
        let live = Arc::<FlowProgress>::default();
        locked(&self.progress.live).push((task, live.clone()));
        let (store, log, meters) = (self.store.clone(), self.log.clone(), self.metrics.of_flow(name));
        let history = History { store: store.clone(), app: self.app.name.clone() };
        let (id, variables) = (TaskId { run: log.run, task: task as u32 }, environment.variables.clone());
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
            store,
            log,
            task: task as u32,
            step,
            meters,
            live,
            replay: replay.map(|(source, _)| source),
        });
        // It is stored when the step ends.
        let shown = |(name, value): &(String, Value)| match value {
            Value::Text(text) | Value::Untyped(text) => {
                (name.clone(), Value::Text(self.environment.secrets.scrub(text)))
            }
            _ => (name.clone(), value.clone()),
        };
        locked(&self.progress.record).flows[task] =
            FlowReport { outputs: report.outputs.iter().map(shown).collect(), ..report.clone() };
        locked(&self.progress.live).retain(|(other, _)| *other != task);
        Ok(report)
    }

    fn act(&self, environment: &Environment, step: &Node, kind: &str, value: &Node) -> FlowReport {
        let (started, mut outputs) = (Moment::now(), Vec::new());
        locked(&self.progress.changed).anything |= kind != "notify";
        let done = match kind {
            _ if environment.dry_run => {
                self.say(Level::Info, &format!("a dry run leaves out the `{kind}` step"));
                Ok(())
            }
            "command" => self.command(step, value, &environment.cancel, &mut outputs),
            "sql" => weir_connectors::database::run_statement(value, environment).map(|row| outputs = row),
            _ => self.notify(value, &environment.cancel),
        };
        let cause = done.as_ref().err().map(|fault| fault.cause);
        let (status, error) = match (done, environment.cancel.reason()) {
            (Ok(()), _) => (Status::Succeeded, None),
            (Err(fault), None) => (Status::Failed, Some(environment.secrets.scrub(&fault.message))),
            (Err(_), reason) => {
                Some(Status::of_cancel(reason)).map(|(status, error)| (status, Some(error))).unwrap_or_default()
            }
        };
        FlowReport {
            status,
            error,
            outputs,
            started,
            ended: Moment::now(),
            can_retry: true,
            cause,
            ..FlowReport::default()
        }
    }

    fn command(
        &self,
        step: &Node,
        words: &Node,
        cancel: &Cancel,
        outputs: &mut Vec<(String, Value)>,
    ) -> Result<(), Fault> {
        let words =
            words.items().iter().map(|word| self.template(word, Escape::None)).collect::<Result<Vec<_>, _>>()?;
        let ended = command::run(&words, &self.app.folder, cancel)?;
        let (program, keeps_stdout) =
            (&words[0].shown, step.map("assign").any(|(.., output)| output.as_text() == Some("stdout")));
        for said in
            [&ended.stdout, &ended.stderr].into_iter().skip(keeps_stdout.into()).filter(|said| !said.text.is_empty())
        {
            self.say(Level::Info, &format!("{program}: {}", said.tail()));
        }
        if keeps_stdout && ended.stdout.is_cut {
            return Err(Fault::new(format!("the standard output of {program} is longer than the limit of 1 MiB")));
        }
        outputs.extend(ended.status.code().map(|code| ("exit_code".into(), Value::Int(code.into()))));
        outputs.push(("stdout".into(), Value::Untyped(ended.stdout.text)));
        let said =
            Some(ended.stderr.tail()).filter(|said| !said.is_empty()).map_or(String::new(), |said| format!(": {said}"));
        if ended.status.success() {
            Ok(())
        } else {
            Err(Fault::new(format!("{program} ended with {}{said}", ended.status)))
        }
    }

    fn notify(&self, settings: &Node, cancel: &Cancel) -> Result<(), Fault> {
        let filled = |key, escape| self.template(settings.get(key).unwrap_or(settings), escape);
        let (url, message) = (filled("webhook", Escape::Url)?, filled("message", Escape::None)?.value);
        let body = serde_json::json!({"text": message, "message": message, "app": self.app.name, "run": self.log.run});
        weir_connectors::http::post_webhook(&url, body.to_string(), cancel)
    }

    /// A flow that failed gives only its general outputs, and one that was aborted or canceled none.
    fn copy_outputs(&self, step: &Node, kind: &str, report: &FlowReport) -> Result<(), Ending> {
        if step.get("assign").is_none() || !matches!(report.status, Status::Succeeded | Status::Failed) {
            return Ok(());
        }
        let succeeded = report.status == Status::Succeeded;
        let mut outputs = if succeeded || kind == "command" { report.outputs.clone() } else { Vec::new() };
        if succeeded && kind == "run" {
            outputs.extend(report.counts.named().map(|(name, count)| (name.to_owned(), Value::Int(count as i64))));
            outputs.extend(report.persisted.iter().map(|(name, value)| (format!("persisted.{name}"), value.clone())));
        }
        let is_sql_row = kind == "sql" && !outputs.is_empty();
        outputs.extend([
            ("start_time".into(), Value::Timestamptz(report.started)),
            ("end_time".into(), Value::Timestamptz(report.ended)),
            ("succeeded".into(), Value::Bool(succeeded)),
            ("error_message".into(), report.error.clone().map_or(Value::Null, Value::Text)),
        ]);
        for (variable, _, output) in step.map("assign") {
            let name = output.as_text().unwrap_or_default();
            match find_name(outputs.iter().map(|(name, _)| name.as_str()), name).map(|at| &outputs[at].1) {
                None if is_sql_row => return Err(Ending::failed(format!("the statement gave no column `{name}`"))),
                None | Some(Value::Null) => {}
                Some(value) => self.assign(variable, value)?,
            }
        }
        Ok(())
    }
}
