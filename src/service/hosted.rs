//! One app file of a service: its present version, its run, and when the next is due.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use weir_runtime::{Cancel, Fault, FlowReport, OrFault, Reason, Settings, Status, locked};

use super::Setup;
use super::loaded::Loaded;
use super::queue::Load;
use super::watch::{Seen, Watch, seen};
use crate::repair::Replay;
use crate::run::{Ready, Run};
use crate::workflow::Progress;
use crate::{Error, Options, RunRecord};

/// The wait before a failed run is tried again doubles up to this. A run that lasts as long starts it afresh.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

pub(super) struct Hosted {
    pub path: PathBuf,
    setup: Arc<Setup>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub loaded: Option<Arc<Loaded>>,
    /// Why the file as it is now was not loaded.
    pub mistakes: Option<String>,
    /// Why the last start did not get as far as a run.
    pub refusal: Option<String>,
    pub running: Option<Running>,
    /// Since when it has been due, and waited for its turn.
    pub queued: Option<Instant>,
    /// The next start by the schedule, and the next of an endless or failed run.
    due: [Option<Timestamp>; 2],
    failures: u32,
    watch: Option<Watch>,
    /// The file when it was last read, and at the last look.
    file: [Option<Seen>; 2],
    /// The name for which the file was refused, since another file had it.
    wanted_name: Option<String>,
    /// Whether the file has been gone since it was last loaded.
    was_gone: bool,
}

pub(super) struct Running {
    cancel: Cancel,
    began: Instant,
    /// Its flows that never end by themselves.
    endless_flows: Vec<String>,
    /// Whether those are to be asked for a last checkpoint.
    must_pause: bool,
    /// `None` while the app is being checked.
    pub progress: Option<Arc<Progress>>,
}

impl Running {
    fn pause_if_due(&self) {
        let is_endless = |flow: &FlowReport| flow.status == Status::Running && self.endless_flows.contains(&flow.name);
        if self.must_pause
            && self.progress.as_ref().is_some_and(|progress| locked(&progress.record).flows.iter().any(is_endless))
        {
            self.cancel.cancel(Reason::Signal(15));
        }
    }
}

/// The run's number, once it has one.
pub(super) type Started = Receiver<Result<i64, Error>>;

impl State {
    pub fn is_queued(&self) -> bool {
        self.queued.is_some() && self.running.is_none()
    }

    pub fn next_start(&self) -> Option<Timestamp> {
        self.due.iter().flatten().min().copied()
    }
}

impl Hosted {
    pub fn new(path: PathBuf, setup: Arc<Setup>) -> Hosted {
        Hosted { path, setup, state: Mutex::default() }
    }

    pub fn loaded(&self) -> Option<Arc<Loaded>> {
        locked(&self.state).loaded.clone()
    }

    pub fn name(&self) -> String {
        self.loaded().map_or_else(
            || self.path.file_stem().unwrap_or_default().to_string_lossy().into(),
            |loaded| loaded.app.name.clone(),
        )
    }

    pub fn is_running(&self) -> bool {
        locked(&self.state).running.is_some()
    }

    /// Swaps in the file if it has changed and then held still. Returns false once it is gone and no run is left.
    pub fn reload(&self, at_once: bool, is_taken: &dyn Fn(&str) -> bool) -> bool {
        let (now, wanted_name) = (seen(self.path.clone()), locked(&self.state).wanted_name.clone());
        let is_freed = wanted_name.is_some_and(|name| !is_taken(&name));
        let earlier = {
            let state = &mut *locked(&self.state);
            let holds_still = std::mem::replace(&mut state.file[1], now.clone()) == now || at_once;
            if !holds_still || (state.file[0] == now && now.is_some() && !is_freed) {
                return true;
            }
            state.file[0].clone_from(&now);
            state.loaded.clone()
        };
        if now.is_none() {
            self.pause_if_endless();
            let state = &mut *locked(&self.state);
            (state.due, state.watch, state.was_gone) = (Default::default(), None, true);
            state.queued = None;
            return state.running.is_some();
        }
        locked(&self.state).wanted_name = None;
        let is_taken =
            |name: &str| is_taken(name).then(|| locked(&self.state).wanted_name = Some(name.to_owned())).is_some();
        let read =
            Fault::catch("the check", || Ok(Loaded::read(&self.path, &self.setup, earlier.as_deref(), &is_taken)));
        match read.unwrap_or_else(|fault| Err(fault.into())) {
            Ok(loaded) => self.swap_in(loaded, earlier.as_deref()),
            Err(error) => {
                (self.setup.say)(&format!(
                    "{} is not loaded{}:\n{error}",
                    self.path.display(),
                    if earlier.is_some() { ", and the version before stays" } else { "" }
                ));
                locked(&self.state).mistakes = Some(error.to_string());
            }
        }
        true
    }

    fn swap_in(&self, loaded: Loaded, earlier: Option<&Loaded>) {
        let (now, recent) = (Timestamp::now(), loaded.history.runs(None, 20).unwrap_or_default());
        let mut real = recent.iter().filter(|run| !run.dry_run && run.replays.is_none());
        let last_start = real.clone().next().and_then(|run| Timestamp::from_nanosecond(run.started.to_nanos()).ok());
        let last_success = real
            .find(|run| [Status::Succeeded, Status::Running].contains(&run.status))
            .map_or(0, |run| run.started.to_nanos());
        let was_gone = std::mem::take(&mut locked(&self.state).was_gone);
        let is_new = was_gone
            || earlier.is_none_or(|earlier| earlier.app.text != loaded.app.text)
            || locked(&self.state).watch.is_none() && !self.is_running();
        if is_new {
            (self.setup.say)(&format!("loaded {}", loaded.app.name));
            self.pause_if_endless();
        }
        let state = &mut *locked(&self.state);
        if is_new {
            let by_schedule = loaded.schedule.as_ref().and_then(|schedule| schedule.first(now, last_start));
            (state.due, state.failures) =
                ([by_schedule, (loaded.is_endless() && loaded.schedule.is_none()).then_some(now)], 0);
            (state.watch, state.refusal) = (Watch::of(&loaded.app, last_success), None);
            state.queued = None;
        }
        (state.loaded, state.mistakes) = (Some(Arc::new(loaded)), None);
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
        let state = locked(&self.state);
        let is_it = |running: &&Running| {
            run.is_none() || running.progress.as_ref().map(|progress| locked(&progress.record).run) == run
        };
        state.running.as_ref().filter(is_it).map(|running| running.cancel.cancel(reason)).is_some()
    }

    /// Returns the time until it is next due, if that is known.
    pub fn queue_if_due(&self) -> Option<Duration> {
        let (now, state) = (Timestamp::now(), &mut *locked(&self.state));
        state.loaded.as_ref()?.metrics.upkeep();
        if let Some(running) = &state.running {
            running.pause_if_due();
            return None;
        }
        // Files that arrive while it is queued belong to the run to come.
        let has_news = state.watch.as_mut().is_some_and(Watch::has_news);
        if has_news || state.next_start().is_some_and(|due| due <= now) {
            state.queued.get_or_insert_with(Instant::now);
        }
        let next = match (state.queued, &state.loaded.as_ref()?.schedule) {
            // A short schedule is due again within the tick in which it starts.
            (Some(_), Some(schedule)) => schedule.after(now),
            (Some(_), None) => None,
            (None, _) => state.next_start(),
        };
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

    pub fn start_queued(self: &Arc<Self>) {
        let (now, state) = (Timestamp::now(), &mut *locked(&self.state));
        let Some(loaded) = state.loaded.clone() else { return };
        if !state.is_queued() {
            return;
        }
        if let Some((schedule, due)) = loaded.schedule.as_ref().zip(state.due[0].filter(|due| *due <= now)) {
            // Starts that were missed in the queue, or while a run went on, come to just this one.
            state.due[0] = schedule.after(due).filter(|next| *next > now).or_else(|| schedule.after(now));
        }
        // If it cannot be launched it stays queued.
        if let Err(fault) = self.launch(state, loaded, Options::default(), None) {
            state.refusal = Some(fault.message);
        }
    }

    /// `None` if a run is going on.
    pub fn start(
        self: &Arc<Self>,
        loaded: Arc<Loaded>,
        options: Options,
        replay: Option<Replay>,
    ) -> Result<Option<Started>, Fault> {
        loop {
            let mut state = locked(&self.state);
            let has_ended = |progress: &Arc<Progress>| locked(&progress.record).status != Status::Running;
            match &state.running {
                None => return self.launch(&mut state, loaded, options, replay).map(Some),
                // Its caller has seen it end, and its thread is about to.
                Some(running) if running.progress.as_ref().is_some_and(has_ended) => drop(state),
                Some(_) => return Ok(None),
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn launch(
        self: &Arc<Self>,
        state: &mut State,
        loaded: Arc<Loaded>,
        options: Options,
        replay: Option<Replay>,
    ) -> Result<Started, Fault> {
        let options = Options {
            state: self.setup.state.clone(),
            settings: Settings {
                restart: options.settings.restart,
                force: options.settings.force,
                ..self.setup.settings.clone()
            },
            ..options
        };
        let (hosted, (tell, started)) = (self.clone(), sync_channel(1));
        let running = Running {
            cancel: options.cancel.clone(),
            began: Instant::now(),
            endless_flows: loaded.endless_flows.clone().into_iter().filter(|_| replay.is_none()).collect(),
            must_pause: false,
            progress: None,
        };
        // Only the app's own run is tried again.
        let is_plain = replay.is_none() && options.params.is_empty() && options.flow.is_none() && !options.dry_run;
        let work = move || {
            let (began, mut tell) = (Instant::now(), Some(tell));
            let run = || {
                let ready = replay.as_ref().map_or_else(
                    || Ready::check(&loaded.app, options.clone()),
                    |replay| replay.ready(&loaded.app, options.clone()),
                )?;
                let run = ready.start(Some(loaded.history.clone()), loaded.metrics.clone())?;
                locked(&hosted.state)
                    .running
                    .iter_mut()
                    .for_each(|running| running.progress = Some(run.runner.progress.clone()));
                tell.take().map(|tell| tell.send(Ok(run.runner.log.run)));
                Ok(run.finish(|run| replay.as_ref().map_or_else(|| Run::workflow(run), |replay| replay.work(run))))
            };
            let outcome: Result<RunRecord, Error> =
                Fault::catch("the run", || Ok({ run }())).unwrap_or_else(|fault| Err(fault.into()));
            hosted.conclude(&loaded, &outcome, is_plain, began.elapsed());
            tell.zip(outcome.err()).map(|(tell, error)| tell.send(Err(error)))
        };
        std::thread::Builder::new().name("weir-run".into()).spawn(work).or_fault("cannot start a thread")?;
        (state.running, state.due[1]) = (Some(running), state.due[1].filter(|_| !is_plain));
        if is_plain {
            state.queued = None;
        }
        Ok(started)
    }

    fn conclude(&self, loaded: &Loaded, outcome: &Result<RunRecord, Error>, is_plain: bool, lasted: Duration) {
        let state = &mut *locked(&self.state);
        let (said, is_worth_retrying) = match outcome {
            Ok(run) => (
                format!(
                    "run {} {}{}",
                    run.run,
                    run.status.name(),
                    run.error.as_ref().map_or(String::new(), |error| format!(": {error}"))
                ),
                [Status::Failed, Status::Aborted].contains(&run.status)
                    && (loaded.is_endless() || run.flows.last().is_some_and(|flow| flow.can_retry)),
            ),
            Err(error) => (format!("did not start: {error}"), loaded.is_endless()),
        };
        (self.setup.say)(&format!("{}: {said}", loaded.app.name));
        if is_plain || outcome.is_ok() {
            state.refusal = outcome.as_ref().err().map(Error::to_string);
        }
        if is_plain {
            state.failures = if is_worth_retrying && lasted < LONGEST_BACKOFF { state.failures + 1 } else { 0 };
        }
        if is_plain && is_worth_retrying && (loaded.is_endless() || state.watch.is_some()) && state.file[0].is_some() {
            let backoff = Duration::from_millis(500 << state.failures.min(8)).min(LONGEST_BACKOFF);
            state.due[1] = state.due[1].or(Timestamp::now().checked_add(backoff).ok());
        }
        state.running = None;
    }
}
