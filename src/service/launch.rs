//! Starts an app's run on a thread of its own, and decides what follows from its end.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use weir_runtime::{Fault, OrFault, Settings, Status, locked};

use super::app_version::AppVersion;
use super::hosted_app::{AppState, HostedApp, Running};
use crate::repair::Replay;
use crate::run::{CheckedRun, Run};
use crate::workflow::Progress;
use crate::{Error, Options, RunRecord};

/// The wait before a failed run is tried again doubles up to this. A run that lasts as long starts it afresh.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// The run's number, or why it did not get one.
type StartResult = Result<i64, Error>;

struct RunRequest {
    version: Arc<AppVersion>,
    options: Options,
    replay: Option<Replay>,
}

impl RunRequest {
    /// Whether it is the run that the app's own trigger would start. Only such a run is tried again.
    fn is_regular(&self) -> bool {
        let Options { params, flow, dry_run, .. } = &self.options;
        self.replay.is_none() && params.is_empty() && flow.is_none() && !dry_run
    }
}

fn backoff(failures: u32) -> Duration {
    Duration::from_millis(500 << failures.min(8)).min(LONGEST_BACKOFF)
}

impl HostedApp {
    pub fn start_queued(self: &Arc<Self>) {
        let now = Timestamp::now();
        let state = &mut *locked(&self.state);
        let Some(version) = state.version.clone() else { return };
        if !state.is_queued() {
            return;
        }
        if let Some(schedule) = &version.schedule
            && let Some(due) = state.scheduled_at
            && due <= now
        {
            // Starts that were missed in the queue, or while a run went on, come to just this one.
            state.scheduled_at = schedule.after(due).filter(|next| *next > now).or_else(|| schedule.after(now));
        }
        // If it cannot be launched it stays queued.
        if let Err(fault) = self.launch(state, RunRequest { version, options: Options::default(), replay: None }) {
            state.refusal = Some(fault.message);
        }
    }

    /// `None` if a run is going on.
    pub fn start(
        self: &Arc<Self>,
        version: Arc<AppVersion>,
        options: Options,
        replay: Option<Replay>,
    ) -> Result<Option<Receiver<StartResult>>, Fault> {
        loop {
            let mut state = locked(&self.state);
            let has_ended = |progress: &Arc<Progress>| locked(&progress.record).status != Status::Running;
            match &state.running {
                None => return self.launch(&mut state, RunRequest { version, options, replay }).map(Some),
                // Its caller has seen it end, and its thread is about to.
                Some(running) if running.progress.as_ref().is_some_and(has_ended) => drop(state),
                Some(_) => return Ok(None),
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// The caller holds the lock on `state`, so the new thread finds `running` set.
    fn launch(self: &Arc<Self>, state: &mut AppState, mut request: RunRequest) -> Result<Receiver<StartResult>, Fault> {
        let Settings { restart, force, .. } = request.options.settings;
        request.options.settings = Settings { restart, force, ..self.setup.settings.clone() };
        request.options.state.clone_from(&self.setup.state);
        let running = Running {
            cancel: request.options.cancel.clone(),
            began: Instant::now(),
            endless_flows: if request.replay.is_some() { Vec::new() } else { request.version.endless_flows.clone() },
            must_pause: false,
            progress: None,
        };
        let is_regular = request.is_regular();
        let (started, receiver) = sync_channel(1);
        let app = self.clone();
        let thread = std::thread::Builder::new().name("weir-run".into());
        thread.spawn(move || app.run_thread(&request, &started)).or_fault("cannot start a thread")?;
        state.running = Some(running);
        if is_regular {
            state.restart_at = None;
            state.queued = None;
        }
        Ok(receiver)
    }

    /// Whoever started it reads only the first message, and may have gone.
    fn run_thread(&self, request: &RunRequest, started: &SyncSender<StartResult>) {
        let began = Instant::now();
        let outcome =
            Fault::catch("the run", || Ok(self.run(request, started))).unwrap_or_else(|fault| Err(fault.into()));
        self.conclude(request, &outcome, began.elapsed());
        if let Err(error) = outcome {
            let _ = started.try_send(Err(error));
        }
    }

    fn run(&self, request: &RunRequest, started: &SyncSender<StartResult>) -> Result<RunRecord, Error> {
        let RunRequest { version, options, replay } = request;
        let checked = match replay {
            Some(replay) => replay.check(&version.app, options.clone())?,
            None => CheckedRun::check(&version.app, options.clone())?,
        };
        let run = checked.start(Some(version.history.clone()), version.metrics.clone())?;
        if let Some(running) = &mut locked(&self.state).running {
            running.progress = Some(run.runner.progress.clone());
        }
        let _ = started.try_send(Ok(run.runner.log.run));
        Ok(match replay {
            Some(replay) => run.finish(|run| replay.work(run)),
            None => run.finish(Run::workflow),
        })
    }

    fn conclude(&self, request: &RunRequest, outcome: &Result<RunRecord, Error>, lasted: Duration) {
        let version = &request.version;
        let state = &mut *locked(&self.state);
        (self.setup.print_message)(&format!("{}: {}", version.app.name, describe(outcome)));
        if request.is_regular() || outcome.is_ok() {
            state.refusal = outcome.as_ref().err().map(Error::to_string);
        }
        if request.is_regular() {
            let can_retry = can_retry(version, outcome);
            state.failures = if can_retry && lasted < LONGEST_BACKOFF { state.failures + 1 } else { 0 };
            // A schedule or a request brings its own next try.
            let restarts = (version.is_endless() || state.watch.is_some()) && state.file.read.is_some();
            if can_retry && restarts && state.restart_at.is_none() {
                state.restart_at = Timestamp::now().checked_add(backoff(state.failures)).ok();
            }
        }
        state.running = None;
    }
}

fn describe(outcome: &Result<RunRecord, Error>) -> String {
    match outcome {
        Ok(RunRecord { run, status, error: None, .. }) => format!("run {run} {}", status.name()),
        Ok(RunRecord { run, status, error: Some(error), .. }) => format!("run {run} {}: {error}", status.name()),
        Err(error) => format!("did not start: {error}"),
    }
}

/// An endless app is started again whatever went wrong.
fn can_retry(version: &AppVersion, outcome: &Result<RunRecord, Error>) -> bool {
    let Ok(run) = outcome else { return version.is_endless() };
    matches!(run.status, Status::Failed | Status::Aborted)
        && (version.is_endless() || run.flows.last().is_some_and(|flow| flow.can_retry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_up_to_a_minute() {
        assert_eq!(
            [0, 1, 2, 6, 7, u32::MAX].map(|n| backoff(n).as_millis()),
            [500, 1000, 2000, 32_000, 60_000, 60_000]
        );
    }
}
