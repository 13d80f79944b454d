//! One app file of a service: its present version, and when its next run is due.
//!
//! `reload.rs` follows the file, and `launch.rs` starts runs and sees them end.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use weir_runtime::{Cancel, Fault, FlowReport, Reason, Status, locked};

use super::Setup;
use super::app_version::AppVersion;
use super::queue::Load;
use super::reload::FileState;
use super::watch::Watch;
use crate::RunRecord;
use crate::workflow::Progress;

pub(super) struct HostedApp {
    pub path: PathBuf,
    pub setup: Arc<Setup>,
    pub state: Mutex<AppState>,
}

#[derive(Default)]
pub(super) struct AppState {
    /// The latest that has passed its check.
    pub version: Option<Arc<AppVersion>>,
    /// Why the file as it is now was not loaded.
    pub mistakes: Option<String>,
    /// Why the last start did not get as far as a run.
    pub refusal: Option<String>,
    pub running: Option<Running>,
    /// Since when it has been due, and waited for its turn.
    pub queued: Option<Instant>,
    /// The next start by the schedule.
    pub scheduled_at: Option<Timestamp>,
    /// The next start of an endless or failed run.
    pub restart_at: Option<Timestamp>,
    /// How many runs in a row have failed soon after their start.
    pub failures: u32,
    pub watch: Option<Watch>,
    pub file: FileState,
}

pub(super) struct Running {
    pub cancel: Cancel,
    pub began: Instant,
    /// Its flows that never end by themselves.
    pub endless_flows: Vec<String>,
    /// Whether those are to be asked for a last checkpoint.
    pub must_pause: bool,
    /// `None` while the app is being checked.
    pub progress: Option<Arc<Progress>>,
}

impl Running {
    fn number(&self) -> Option<i64> {
        self.progress.as_ref().map(|progress| locked(&progress.record).run)
    }

    fn pause_if_due(&self) {
        let is_endless = |flow: &FlowReport| flow.status == Status::Running && self.endless_flows.contains(&flow.name);
        if self.must_pause
            && self.progress.as_ref().is_some_and(|progress| locked(&progress.record).flows.iter().any(is_endless))
        {
            self.cancel.cancel(Reason::Signal(15));
        }
    }
}

impl AppState {
    pub fn is_queued(&self) -> bool {
        self.queued.is_some() && self.running.is_none()
    }

    pub fn next_start(&self) -> Option<Timestamp> {
        [self.scheduled_at, self.restart_at].into_iter().flatten().min()
    }
}

impl HostedApp {
    pub fn new(path: PathBuf, setup: Arc<Setup>) -> HostedApp {
        HostedApp { path, setup, state: Mutex::default() }
    }

    pub fn version(&self) -> Option<Arc<AppVersion>> {
        locked(&self.state).version.clone()
    }

    pub fn name(&self) -> String {
        match self.version() {
            Some(version) => version.app.name.clone(),
            None => self.path.file_stem().unwrap_or_default().to_string_lossy().into(),
        }
    }

    pub fn is_running(&self) -> bool {
        locked(&self.state).running.is_some()
    }

    /// Up to `limit` stored runs from number `newest` downwards, with the live counts of the one that is going on.
    pub fn runs(&self, version: &AppVersion, newest: Option<i64>, limit: usize) -> Result<Vec<RunRecord>, Fault> {
        let progress = locked(&self.state).running.as_ref().and_then(|running| running.progress.clone());
        let live = progress.map(|progress| progress.snapshot());
        let mut records = version.history.runs(newest, limit)?;
        if let Some(live) = live
            && let Some(stored) = records.iter_mut().find(|record| record.run == live.run)
        {
            *stored = live;
        }
        Ok(records)
    }

    /// An endless flow is asked for a last checkpoint: now, or once the steps before it have ended.
    pub fn pause_if_endless(&self) {
        if let Some(running) = &mut locked(&self.state).running {
            running.must_pause = true;
            running.pause_if_due();
        }
    }

    /// Cancels the run, if it is the one of that number. Returns whether there was one.
    pub fn cancel(&self, run: Option<i64>, reason: Reason) -> bool {
        match &locked(&self.state).running {
            Some(running) if run.is_none() || running.number() == run => {
                running.cancel.cancel(reason);
                true
            }
            _ => false,
        }
    }

    /// Returns the time until it is next due, if that is known.
    pub fn queue_if_due(&self) -> Option<Duration> {
        let now = Timestamp::now();
        let state = &mut *locked(&self.state);
        let version = state.version.clone()?;
        version.metrics.upkeep();
        if let Some(running) = &state.running {
            running.pause_if_due();
            return None;
        }
        // Files that arrive while it is queued belong to the run to come.
        let has_new_files = state.watch.as_mut().is_some_and(Watch::has_new_files);
        if has_new_files || state.next_start().is_some_and(|due| due <= now) {
            state.queued.get_or_insert_with(Instant::now);
        }
        // A short schedule is due again within the tick in which it starts.
        let next = if state.queued.is_some() { version.schedule.as_ref()?.after(now) } else { state.next_start() };
        next?.duration_since(now).try_into().ok()
    }

    pub fn queued_since(&self) -> Option<Instant> {
        let state = locked(&self.state);
        if state.is_queued() { state.queued } else { None }
    }

    /// `None` if no run is going on.
    pub fn load(&self) -> Option<Load> {
        let state = locked(&self.state);
        let running = state.running.as_ref()?;
        // The check before a run looks at each flow's source.
        let is_in_flow = running.progress.as_ref().is_none_or(|progress| !locked(&progress.live).is_empty());
        Some(Load { age: running.began.elapsed(), is_endless: !running.endless_flows.is_empty(), is_in_flow })
    }
}
