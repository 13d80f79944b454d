//! One run of an app, from its check to its record.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weir_expr::{Level, Moment, Type, Value};
use weir_runtime::config::Diagnostic;
use weir_runtime::{BindMode, Cancel, Environment, Fault, OrFault, Settings, Status, locked};

use crate::history::History;
use crate::metrics::AppMetrics;
use crate::workflow::{CheckResult, FAILURE_PATH, Progress, Runner, WorkflowStop, check};
use crate::{App, Error, RunRecord};

const KEEP: Duration = Duration::from_secs(45 * 86_400);
/// A run that goes on prunes this many times within `keep`, but not more often than the next says.
const PRUNINGS: u32 = 16;
const SHORTEST_PRUNING_INTERVAL: Duration = Duration::from_millis(500);

/// How to run an app.
#[derive(Clone, Default)]
pub struct Options {
    /// Names and values, as `--param` takes them.
    pub params: Vec<(String, String)>,
    /// Runs just this flow, and not the workflow.
    pub flow: Option<String>,
    /// Does everything but publish, save state, make calls and run commands.
    pub dry_run: bool,
    /// The folder for history and saved state. Default: `.weir` beside the app file.
    pub state: Option<PathBuf>,
    /// This process's part of each glob, from 0, and the number of parts.
    pub shard: Option<(u64, u64)>,
    pub settings: Settings,
    /// Cancel it, from any thread, to stop the run.
    pub cancel: Cancel,
}

impl App {
    /// Checks the app and runs it to its end. It blocks, so async code must call it on a thread of its own.
    pub fn run(&self, options: Options) -> Result<RunRecord, Error> {
        Ok(CheckedRun::check(self, options)?.start(None, Arc::default())?.finish(Run::workflow))
    }

    /// Every mistake and warning, as `weir check` finds them. It needs no secret or server.
    pub fn check(&self) -> Result<Vec<Diagnostic>, Error> {
        Ok(self.check_offline(&[])?.found)
    }

    pub(crate) fn check_offline(&self, params: &[(String, String)]) -> Result<CheckResult, Error> {
        let (environment, found) = self.environment(BindMode::Offline, params, &Cancel::default())?;
        let mut checked = check(self, &environment, None, found);
        for found in &mut checked.found {
            found.message = environment.secrets.scrub(&found.message);
        }
        Ok(checked)
    }
}

/// An app that has passed its check. Nothing has been touched yet.
pub(crate) struct CheckedRun {
    pub app: App,
    pub options: Options,
    pub environment: Environment,
    pub checked: CheckResult,
    pub record: RunRecord,
}

impl CheckedRun {
    pub fn check(app: &App, options: Options) -> Result<CheckedRun, Error> {
        CheckedRun::check_with(app, options, |_| {})
    }

    /// `adjust` may change what the check sees.
    pub fn check_with(app: &App, options: Options, adjust: impl FnOnce(&mut Environment)) -> Result<CheckedRun, Error> {
        let only = options.flow.as_deref();
        if let Some(flow) = only {
            app.flow(flow)?;
        }
        let (mut environment, found) = app.environment(BindMode::Check, &options.params, &options.cancel)?;
        environment.dry_run = options.dry_run;
        environment.shard = options.shard;
        adjust(&mut environment);
        let checked = check(app, &environment, only, found);
        if checked.has_errors() {
            return Err(Error::Mistakes(environment.secrets.scrub(&app.render(&checked.found, false))));
        }
        let started = Moment::now();
        let steps: String = app.main_steps(only).iter().map(|step| step.node.to_json()).collect();
        let record = RunRecord {
            status: Status::Running,
            started,
            first_started: started,
            dry_run: options.dry_run,
            given_params: options.params.iter().map(|(name, _)| name.clone()).collect(),
            only_flow: options.flow.clone(),
            workflow: crc32fast::hash(steps.as_bytes()),
            ..RunRecord::default()
        };
        Ok(CheckedRun { app: app.clone(), options, environment, checked, record })
    }

    /// Gives the run its number.
    pub fn start(self, history: Option<History>, metrics: Arc<AppMetrics>) -> Result<Run, Error> {
        let CheckedRun { app, options, mut environment, mut record, .. } = self;
        let history = match history {
            Some(history) => history,
            None => History::open(&app, options.state.as_deref())?,
        };
        history.check_owner(&app)?;
        if !options.dry_run {
            history.set_owner(&app)?;
        }
        environment.memory = weir_runtime::MemoryBudget::new(options.settings.memory, history.store.folder());
        environment.threads = options.settings.threads.max(1);
        record.keep_variables(&environment.variables, &environment.secrets);
        record.settled = record.variables.clone();
        let log = Arc::new(history.store.start_run(&app.name, &record.encode()?)?);
        let progress = Progress {
            record: Mutex::new(RunRecord { run: log.run, ..record }),
            live: Mutex::default(),
            changed: Mutex::default(),
        };
        let variables = Arc::new(Mutex::new(environment.variables.clone()));
        let runner = Runner {
            app,
            environment,
            variables,
            settings: options.settings,
            store: history.store.clone(),
            log,
            metrics,
            progress: Arc::new(progress),
        };
        Ok(Run { runner, history })
    }
}

/// A run that is in the history.
pub(crate) struct Run {
    pub runner: Runner,
    pub history: History,
}

impl Run {
    /// Runs the app's steps, and its `on_failure` steps if those fail.
    pub fn workflow(&self) -> Result<(), WorkflowStop> {
        let runner = &self.runner;
        let only = locked(&runner.progress.record).only_flow.clone();
        let ended = runner.steps(&runner.app.main_steps(only.as_deref()), "");
        if let Err(WorkflowStop { status: Status::Failed | Status::Aborted, error }) = &ended {
            let message = runner.environment.secrets.scrub(error.as_deref().unwrap_or_default());
            locked(&runner.variables).declare("error_message", Value::Text(message), Type::Text);
            let path = format!("{FAILURE_PATH} {}:", runner.log.run);
            if let Err(WorkflowStop { error: Some(error), .. }) = runner.steps(runner.app.failure_steps(), &path) {
                runner.log_message(Level::Error, &format!("an `on_failure` step failed too: {error}"));
            }
        }
        ended
    }

    /// Does the run's work, and stores its ending.
    pub fn finish(self, work: impl FnOnce(&Run) -> Result<(), WorkflowStop>) -> RunRecord {
        let runner = &self.runner;
        let ended = Fault::catch("the workflow", || self.while_pruning(|| work(&self)))
            .unwrap_or_else(|fault| Err(fault.into()));
        let WorkflowStop { status, error } =
            ended.err().unwrap_or(WorkflowStop { status: Status::Succeeded, error: None });
        let error = error.map(|error| runner.environment.secrets.scrub(&error));
        // A flow has logged its own failure.
        let is_logged = locked(&runner.progress.record).flows.iter().any(|flow| flow.error == error);
        if let Some(error) = &error
            && !is_logged
        {
            runner.log_message(Level::Error, error);
        }
        self.prune();
        let saved = runner.save(|record| {
            record.status = status;
            record.error = error;
            record.ended = Some(Moment::now());
        });
        let mut record = runner.progress.snapshot();
        record.error = record.error.or(saved.err().map(|fault| fault.message));
        record
    }

    fn keep(&self) -> Duration {
        self.runner.app.settings.keep.unwrap_or(KEEP)
    }

    /// Does `work`, which may never end, and meanwhile holds the history and the run's own log to `keep`.
    fn while_pruning<T>(&self, work: impl FnOnce() -> T) -> Result<T, Fault> {
        std::thread::scope(|scope| {
            // Dropping the sender ends the thread, in a panic too.
            let (_working, ended) = sync_channel(0);
            let thread = std::thread::Builder::new().name("weir-prune".into());
            thread.spawn_scoped(scope, || self.prune_until(ended)).or_fault("cannot start a thread")?;
            Ok(work())
        })
    }

    fn prune_until(&self, ended: Receiver<()>) {
        let keep = self.keep();
        let interval = (keep / PRUNINGS).max(SHORTEST_PRUNING_INTERVAL);
        let mut last_fault = None;
        while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            let mut fault = self.runner.log.trim(keep).err().map(|fault| fault.message);
            if !self.runner.environment.dry_run {
                fault = fault.or(self.history.prune(keep).err().map(|fault| fault.message));
            }
            if let Some(why) = &fault
                && fault != last_fault
            {
                self.runner.log_message(Level::Warning, &format!("the history was not pruned: {why}"));
            }
            last_fault = fault;
        }
    }

    fn prune(&self) {
        if self.runner.environment.dry_run {
            return;
        }
        let message = match self.history.prune(self.keep()) {
            Ok(spared) if spared.is_empty() => return,
            Ok(spared) => format!(
                "{} runs, from run {}, are kept past `keep` because their error rows wait for `weir replay` or `weir errors --discard`",
                spared.len(),
                spared[0]
            ),
            Err(fault) => format!("old runs were not pruned: {fault}"),
        };
        self.runner.log_message(Level::Warning, &message);
    }
}
