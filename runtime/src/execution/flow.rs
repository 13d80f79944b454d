//! One run of one flow, from its lock to its report.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use weir_expr::{Level, Moment, Value};

use crate::base::{Cancel, Counts, Fault, FlowReport, Reason, Status, locked};
use crate::environment::{BindMode, Environment};
use crate::execution::actors::{Setup, supervise};
use crate::execution::commit::{Committer, Counters, FlowRun, LogSender, record_packers};
use crate::execution::start::{Claim, Owner, Start};
use crate::execution::{FlowMetrics, FlowProgress, MakeObserver};
use crate::planning::{Bound, FlowDefinition, Plan, Replacement, bind_flow};
use crate::publish::{Staging, recover};
use crate::state::calls::Calls;
use crate::state::positions::{Positions, Reading};
use crate::state::{Checkpoint, Finished, Params};
use crate::store::{Change, Kind, LastSuccess, RunLog, StateStore, Store};
use crate::traits::chunk::RunContext;
use crate::traits::held::HolderContext;
use crate::traits::source::{Opened, ReadOptions};
use crate::traits::target::Target;

/// How many messages may wait for the log actor.
const LOG_QUEUE: usize = 8;

/// How flows are run. None of it changes a result, but for `restart`, `force` and `clock`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of lanes.
    pub threads: usize,
    pub chunk_bytes: usize,
    /// The bytes that a run may keep in memory. What does not fit goes to disk.
    pub memory: usize,
    /// Whether to ignore the checkpoint of a run that did not finish.
    pub restart: bool,
    /// Whether a replay goes ahead where it may do harm.
    pub force: bool,
    /// A fixed time for `Now()`.
    pub clock: Option<Moment>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            chunk_bytes: 256 << 10,
            memory: crate::base::MemoryBudget::DEFAULT_BYTES,
            restart: false,
            force: false,
            clock: None,
        }
    }
}

/// A flow to run, and everything round it.
pub struct FlowJob<'a> {
    pub environment: Environment,
    pub flow: FlowDefinition<'a>,
    pub settings: &'a Settings,
    pub store: Arc<Store>,
    pub log: Arc<RunLog>,
    /// Which of the run's flow runs this is, from 0.
    pub task: u32,
    /// Names the workflow step, the same in a run and in those that resume it. A step that has published is not redone.
    pub step: Option<String>,
    pub meters: FlowMetrics,
    pub live: Arc<FlowProgress>,
    /// Error rows to read in place of the source.
    pub replay: Option<Replacement<'a>>,
    pub hooks: Hooks<'a>,
}

/// What only the app that runs a flow knows.
#[derive(Default)]
pub struct Hooks<'a> {
    /// The names of all its flows. State under any other name may be that of a flow that was renamed.
    pub flows: &'a [&'a str],
    pub observer: Option<MakeObserver<'a>>,
    /// Whether this task of this run was never reported as finished.
    pub was_cut_short: Option<&'a dyn Fn(i64, u32) -> bool>,
    /// What the run's steps have changed so far. The flow adds its own.
    pub changed: Option<&'a Mutex<Changed>>,
}

/// The files and tables that a run has written.
#[derive(Default)]
pub struct Changed {
    /// Whether a step may have changed anything at all, as a command may.
    pub anything: bool,
    places: HashSet<String>,
}

/// Runs a flow to its end. It blocks, and must not be called from async code.
pub fn run_flow(mut job: FlowJob) -> FlowReport {
    let (started, timer, cancel) = (Moment::now(), Instant::now(), job.environment.cancel.clone());
    (job.environment.mode, job.environment.cancel) = (BindMode::Run, cancel.child());
    job.meters.running.set(1);
    let mut persisted = Vec::new();
    let mut report =
        Fault::catch("the flow", || job.run(&cancel, &mut persisted)).unwrap_or_else(|fault| match cancel.reason() {
            None => FlowReport {
                error: Some(job.environment.secrets.scrub(&fault.message)),
                can_retry: fault.cause.can_retry(),
                cause: Some(fault.cause),
                ..FlowReport::default()
            },
            reason => {
                let (status, error) = Status::of_cancel(reason);
                FlowReport {
                    status,
                    error: Some(error),
                    can_retry: reason == Some(Reason::Timeout),
                    ..FlowReport::default()
                }
            }
        });
    (report.name, report.started, report.ended, report.persisted) =
        (job.flow.name.to_owned(), started, Moment::now(), persisted);
    job.log_ending(&report);
    job.meters.running.set(0);
    job.meters.flow_duration.record(timer.elapsed());
    job.meters.runs.get(report.status as usize).inspect(|runs| runs.increment(1));
    report
}

/// A flow's plan, what its state belongs to, and the checkpoint that it goes on from.
type Bindings = (Plan, Owner, Option<Arc<Checkpoint>>);

impl FlowJob<'_> {
    fn run(&self, cancel: &Cancel, persisted: &mut Vec<(String, Value)>) -> Result<FlowReport, Fault> {
        let environment = &self.environment;
        let state_store =
            StateStore { store: self.store.clone(), app: environment.app.clone(), flow: self.flow.name.to_owned() };
        let staging =
            Staging::new(state_store.lock()?, state_store.folder(), environment.dry_run, self.settings.threads);
        let is_adopted = state_store.frame(Kind::Adoption, "")?.is_some();
        if !environment.dry_run {
            if let Some(done) = recover(&state_store, &self.flow.registry.participants, environment, is_adopted)? {
                self.say(Level::Info, &environment.secrets.scrub(&done));
            }
            staging.sweep(&self.flow.registry.participants, environment)?;
        }
        let finished: Option<Finished> = state_store.get(Kind::Finished, "")?;
        if let Some(finished) = finished.clone().filter(|finished| Some(&finished.step) == self.step.as_ref()) {
            self.say(Level::Info, "this step had published before its run was interrupted");
            return Ok(finished.report());
        }

        let is_replay = self.replay.is_some();
        let Some((plan, mut owner, unfinished)) = self.bind_to_state(&state_store, is_adopted, persisted)? else {
            return Ok(FlowReport { status: Status::Succeeded, was_paused: true, ..FlowReport::default() });
        };
        if let Some(finished) = finished.filter(|finished| !is_replay && self.repeats(finished, &plan, &owner)) {
            if self.would_double(&finished, &plan) {
                return self.take_over(finished, &plan, &state_store);
            }
            owner.repeats_load = true;
        }
        self.note_changes(&plan);
        if plan.properties.is_absent {
            self.say(Level::Info, "there is nothing to read, so the flow is skipped");
            return Ok(FlowReport {
                status: Status::Succeeded,
                outputs: plan.outputs_of_no_rows(),
                ..FlowReport::default()
            });
        }
        if let Some(block) = plan.left_out {
            let message =
                format!("`{}` needs every record, so a replay leaves its totals as they are", plan.label(block));
            if plan.targets().is_empty() {
                return Err(Fault::new(message));
            }
            self.say(Level::Warning, &message);
        }
        let start =
            if is_replay { Start::default() } else { self.claim(&state_store, &plan, &owner).start(unfinished)? };
        if let Some(checkpoint) = start.checkpoint.as_ref().filter(|checkpoint| checkpoint.records > 0) {
            self.say(Level::Info, &format!("continuing after record {}", checkpoint.records));
        }
        let can_be_repeated = !plan.is_unrepeatable;
        let mut report = self.execute(Arc::new(plan), state_store, staging, owner, &start, cancel)?;
        if report.met_conflict() {
            report.can_retry = can_be_repeated;
        }
        Ok(report)
    }

    fn claim<'a>(&'a self, state_store: &'a StateStore, plan: &'a Plan, owner: &'a Owner) -> Claim<'a> {
        let (restart, is_dry_run) = (self.settings.restart, self.environment.dry_run);
        Claim { state_store, plan, flows: self.hooks.flows, owner, restart, is_dry_run }
    }

    /// Binds the flow, to go on from its checkpoint if it has one that it can use. `None` as for [`FlowJob::bind`].
    fn bind_to_state(
        &self,
        state_store: &StateStore,
        is_adopted: bool,
        persisted: &mut Vec<(String, Value)>,
    ) -> Result<Option<Bindings>, Fault> {
        let is_replay = self.replay.is_some();
        let mut owner = Owner {
            flow_params: Params::default(),
            source_params: Params::constants_of(
                self.flow.node.get("query").unwrap_or(self.flow.node),
                &self.environment,
            ),
            is_adopted: is_adopted && !is_replay,
            drops_checkpoint: self.settings.restart && !is_replay,
            repeats_load: false,
        };
        let mut unfinished = if is_replay || self.settings.restart {
            None
        } else {
            state_store.get(Kind::Checkpoint, "")?.map(Arc::new)
        };
        loop {
            let Some(plan) = self.bind(unfinished.as_deref(), state_store, persisted)? else { return Ok(None) };
            owner.flow_params = Params::of_flow(self.flow.node, &plan.stopping_blocks(), &self.environment);
            let claim = self.claim(state_store, &plan, &owner);
            if !is_replay {
                claim.check_renamed()?;
            }
            let Some(why) = unfinished.as_ref().and_then(|checkpoint| claim.must_start_afresh(checkpoint)) else {
                return Ok(Some((plan, owner, unfinished)));
            };
            self.say(Level::Warning, &format!("{why}, so the flow starts again from its first record"));
            unfinished = None;
            owner.drops_checkpoint = true;
        }
    }

    /// Whether the flow would do just what an earlier run has published, without ever getting to report it.
    fn repeats(&self, finished: &Finished, plan: &Plan, owner: &Owner) -> bool {
        let version = &plan.properties.version;
        let is_same =
            version.is_some() && *version == finished.source && owner.flow_params.changed(&finished.params).is_empty();
        is_same
            && !plan.properties.is_consumed
            && self.hooks.was_cut_short.is_some_and(|was_cut_short| was_cut_short(finished.run, finished.task))
    }

    /// Whether doing that again would give a target its rows twice, and the user has not asked for it.
    fn would_double(&self, finished: &Finished, plan: &Plan) -> bool {
        let keeps_rows = |target: &Arc<dyn Target>| !target.replaces() && finished.targets.contains(&target.name());
        if self.settings.restart || !plan.targets().iter().any(keeps_rows) {
            return false;
        }
        // An earlier step may have emptied its targets, so that it can be run again.
        let was_prepared_for = self.hooks.changed.is_some_and(|changed| {
            let changed = locked(changed);
            changed.anything || plan.accesses.iter().any(|access| changed.places.contains(&access.place))
        });
        !was_prepared_for
    }

    /// Reports as its own what an earlier run has published.
    fn take_over(&self, finished: Finished, plan: &Plan, state_store: &StateStore) -> Result<FlowReport, Fault> {
        if let Some(new) = plan.targets_of_records().find(|target| !finished.targets.contains(&target.name())) {
            return Err(Fault::new(format!(
                "run {} published the same source before it was interrupted, but not to {}; take that target out for one \
                 run, or run with --restart to give every target all the records",
                finished.run,
                new.name()
            )));
        }
        let message = format!(
            "run {} published the same source before it was interrupted, so it is not loaded again",
            finished.run
        );
        self.say(Level::Info, &message);
        let own =
            Finished { step: self.step.clone().unwrap_or_default(), run: self.log.run, task: self.task, ..finished };
        if !self.environment.dry_run {
            state_store.change(&[Change::save(Kind::Finished, "", &own)?], true)?;
        }
        Ok(own.report())
    }

    fn note_changes(&self, plan: &Plan) {
        if let Some(changed) = self.hooks.changed {
            let changed = &mut *locked(changed);
            changed.anything |= plan.may_change_anything;
            changed
                .places
                .extend(plan.accesses.iter().filter(|access| access.writes).map(|access| access.place.clone()));
        }
    }

    /// The targets' positions that this run goes by.
    fn positions(
        &self,
        plan: &Plan,
        state_store: &StateStore,
        owner: &Owner,
        start: &Start,
        keeps_place: bool,
    ) -> Result<Positions, Fault> {
        // A restart goes back to the start of a file, but not of a mark.
        let stays = matches!(plan.properties.positioning, crate::traits::source::Positioning::Lasting(_))
            && start.position.is_some();
        let reading = if self.replay.is_some() {
            Reading::Replay
        } else if owner.drops_checkpoint && !stays {
            Reading::Restart
        } else {
            let records = start.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.records);
            Reading::GoesOn { records, step: self.step.as_deref() }
        };
        let may_go_back = !self.environment.dry_run && plan.may_go_back(keeps_place);
        let positions = Positions::load(state_store, plan.outlet_names(), &owner.source_params, reading, may_go_back)?;
        match positions.stray() {
            Some(name) if !owner.is_adopted => Err(Fault::new(format!(
                "{name} has rows of records that will be read again, and the flow no longer writes to it by that name. \
                 If it is the same target, put its name back until a run has read them; if not, run \
                 `weir state APP --flow {} --adopt`",
                self.flow.name
            ))),
            _ => Ok(positions),
        }
    }

    fn execute(
        &self,
        plan: Arc<Plan>,
        state_store: StateStore,
        staging: Staging,
        owner: Owner,
        start: &Start,
        cancel: &Cancel,
    ) -> Result<FlowReport, Fault> {
        let (environment, link) = (&self.environment, &self.environment.cancel);
        let has_checkpoints = plan.commit.is_some() || start.checkpoint.is_some();
        let stop = link.child();
        let (fields, used) = (plan.fields.clone(), plan.used.clone());
        let gauge = self.meters.source_lag.clone();
        let (log, name) = (self.log.clone(), self.flow.name.to_owned());
        let request = ReadOptions {
            warn: Some(Arc::new(move |message: String| drop(log.say(Level::Warning, Some(&name), &message)))),
            lag: Some(Arc::new(move |records| gauge.set(records as f64))),
            fields,
            used,
            takes_every_field: plan.takes_every_field,
            position: start.position.clone(),
            has_checkpoints,
            targets: plan.targets(),
            needs_all_records: plan.needs_all_records(),
            stop: stop.clone(),
        };
        let Opened { reader, cursor } =
            plan.source.as_ref().ok_or_else(|| Fault::new("the flow has no source"))?.open(request)?;

        let positions = self.positions(&plan, &state_store, &owner, start, has_checkpoints || cursor.is_some())?;
        let observer = self.hooks.observer.map(|make| make(&plan)).transpose()?.flatten();
        let mut calls = None;
        if !environment.dry_run && plan.outlets.iter().any(|outlet| outlet.batch_sender().is_some()) {
            calls = Some(Arc::new(Calls::load(&state_store, self.log.run, self.task)?));
        }
        let needs_ids = positions.is_in_use() || calls.is_some();
        let context = Arc::new(RunContext {
            slots: plan.slots.clone(),
            outlets: plan.outlets.len(),
            blocks: plan.blocks.len(),
            run: self.log.run,
            clock: self.settings.clock,
            stop: link.clone(),
            needs_ids,
            packers: record_packers(&plan, needs_ids),
            calls,
            wants_keys: observer.as_ref().is_some_and(|observer| observer.wants_keys()),
            key_guard: observer.as_ref().and_then(|observer| observer.key_guard()),
        });

        let log_channel = async_channel::bounded(LOG_QUEUE);
        let counters = Counters::new(&plan, self.meters.clone(), self.live.clone());
        let busy = counters.busy.clone();
        let run = FlowRun {
            plan: plan.clone(),
            environment: environment.clone(),
            participant_kinds: self.flow.registry.participants.clone(),
            state_store,
            staging,
            cursor,
            counters,
            log: LogSender::new(log_channel.0.clone()),
            task: self.task,
            holder_context: HolderContext {
                memory: environment.memory.clone(),
                threads: self.settings.threads,
                stop: link.clone(),
            },
            context: context.clone(),
            cancel: cancel.clone(),
            is_replay: self.replay.is_some(),
            owner,
            observer,
            step: self.step.clone(),
        };
        let mut committer = Committer::new(run, start, positions);
        committer.start(start)?;
        // An endless flow that is asked to stop still needs its servers for a last checkpoint.
        link.shield(plan.properties.is_endless);
        let Settings { threads, chunk_bytes, .. } = *self.settings;
        let is_tiny = plan.properties.size.is_some_and(|size| size < chunk_bytes as u64 / 4) && !plan.fans_out;
        supervise(Setup {
            flow: self.flow.name.to_owned(),
            plan,
            context,
            reader,
            source_stop: stop,
            committer,
            run_log: self.log.clone(),
            log_channel,
            secrets: environment.secrets.clone(),
            lanes: if is_tiny { 1 } else { threads },
            chunk_bytes,
            cancel: cancel.clone(),
            busy,
            metrics: self.meters.clone(),
            progress: self.live.clone(),
        })
    }

    /// `None` if a signal came while it waited for a stream's first record.
    fn bind(
        &self,
        unfinished: Option<&Checkpoint>,
        state_store: &StateStore,
        persisted: &mut Vec<(String, Value)>,
    ) -> Result<Option<Plan>, Fault> {
        *persisted = state_store.all(Kind::Output)?;
        persisted.splice(..0, self.environment.recalled.iter().cloned());
        let Bound { plan, found, fault } = bind_flow(&self.environment, &self.flow, persisted, unfinished, self.replay);
        if plan.properties.is_endless && matches!(self.environment.cancel.reason(), Some(Reason::Signal(_))) {
            return Ok(None);
        }
        let blank = plan
            .source
            .as_ref()
            .filter(|source| plan.takes_every_field && !source.knows_fields() && !plan.properties.is_absent);
        if let Some(source) = blank.filter(|_| fault.is_none()) {
            self.say(Level::Info, "waiting for a first record, whose keys will be the fields");
            let waited = source.wait_for_fields(&self.environment.cancel);
            return match self.environment.cancel.reason() {
                Some(Reason::Signal(_)) => Ok(None),
                _ => waited.and_then(|()| self.bind(unfinished, state_store, persisted)),
            };
        }
        for output in &plan.outputs {
            let is_saved = persisted.iter().any(|(name, _)| *name == output.name);
            persisted
                .extend(output.initial.clone().filter(|_| !is_saved).map(|initial| (output.name.clone(), initial)));
        }
        let counts = state_store.get::<LastSuccess>(Kind::Success, "")?.and_then(|last| last.counts);
        persisted.extend(
            counts.iter().flat_map(Counts::named).map(|(name, count)| (name.to_owned(), Value::Int(count as i64))),
        );
        let mistakes = found.iter().filter(|found| found.is_error());
        let mistakes: Vec<String> = mistakes
            .map(|found| format!("{}: {}", found.block.as_deref().unwrap_or(self.flow.name), found.text()))
            .collect();
        fault
            .or((!mistakes.is_empty()).then(|| Fault::new(mistakes.join("\n"))))
            .filter(|_| !plan.properties.is_absent)
            .map_or(Ok(Some(plan)), Err)
    }

    /// The run's record holds the same facts, so a line that cannot be written fails nothing.
    fn say(&self, level: Level, message: &str) {
        self.meters.log_entries[level as usize].increment(1);
        let _ = self.log.say(level, Some(self.flow.name), message);
    }

    fn log_ending(&self, report: &FlowReport) {
        let Counts { source_rows, target_rows, error_rows, dropped_rows, .. } = report.counts;
        if dropped_rows > 0 {
            self.say(
                Level::Warning,
                &format!("{dropped_rows} rows were dropped: they were given to a writing block and not published"),
            );
        }
        let summary = format!(
            "{}: {source_rows} source rows, {target_rows} target rows, {error_rows} error rows",
            report.status.name()
        );
        match &report.error {
            Some(error) if report.met_conflict() => self.say(Level::Warning, &format!("{summary}: {error}")),
            Some(error) => self.say(Level::Error, &format!("{summary}: {error}")),
            None => self.say(Level::Info, &summary),
        }
    }
}
