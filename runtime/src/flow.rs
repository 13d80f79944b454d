//! One run of one flow, from its lock to its report.

use std::sync::Arc;
use std::time::Instant;

use weir_expr::{Level, Moment, Value};

use crate::actors::{Crew, supervise};
use crate::bind::{Bound, Replacement, bind_flow};
use crate::chunk::Context;
use crate::commit::{Checkpoint, Committer, Equipment, Journal, Ledger};
use crate::config::Node;
use crate::publish::{Staging, recover};
use crate::source::{Opened, Request};
use crate::store::{Kind, LastSuccess, RunLog, Shelf, Store};
use crate::{Cancel, Counts, Environment, Fault, FlowReport, Live, Meters, Plan, Reason, Stage, Status};

/// How flows are run. None of it changes a result, but for `restart` and `clock`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of lanes.
    pub threads: usize,
    pub chunk_bytes: usize,
    /// Whether to ignore the checkpoint of a run that did not finish.
    pub restart: bool,
    /// A fixed time for `Now()`.
    pub clock: Option<Moment>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            chunk_bytes: 256 << 10,
            restart: false,
            clock: None,
        }
    }
}

/// A flow to run, and everything round it.
pub struct FlowJob<'a> {
    pub environment: Environment,
    pub name: &'a str,
    pub node: &'a Node,
    pub settings: &'a Settings,
    pub store: Arc<Store>,
    pub log: Arc<RunLog>,
    /// Which of the run's flow runs this is, from 0.
    pub task: u32,
    /// Names the workflow step, the same in a run and in those that resume it. A step that has published is not redone.
    pub step: Option<String>,
    pub meters: Meters,
    pub live: Arc<Live>,
    /// Error rows to read in place of the source.
    pub replay: Option<Replacement<'a>>,
}

/// Runs a flow to its end. It blocks, and must not be called from async code.
pub fn run_flow(mut job: FlowJob) -> FlowReport {
    let (started, timer, cancel) = (Moment::now(), Instant::now(), job.environment.cancel.clone());
    (job.environment.stage, job.environment.cancel) = (Stage::Bind, cancel.child());
    job.meters.running.set(1);
    let mut persisted = Vec::new();
    let mut report =
        Fault::catch("the flow", || job.run(&cancel, &mut persisted)).unwrap_or_else(|fault| match cancel.reason() {
            None => FlowReport {
                error: Some(job.environment.secrets.scrub(&fault.0)),
                can_retry: true,
                ..FlowReport::default()
            },
            reason => {
                let (status, error) = Status::of_cancel(reason);
                FlowReport { status, error: Some(error), ..FlowReport::default() }
            }
        });
    (report.name, report.started, report.ended, report.persisted) =
        (job.name.to_owned(), started, Moment::now(), persisted);
    job.log_ending(&report);
    job.meters.running.set(0);
    job.meters.flow_duration.record(timer.elapsed());
    job.meters.runs.get(report.status as usize).inspect(|runs| runs.increment(1));
    report
}

impl FlowJob<'_> {
    fn run(&self, cancel: &Cancel, persisted: &mut Vec<(String, Value)>) -> Result<FlowReport, Fault> {
        let (environment, link) = (&self.environment, &self.environment.cancel);
        let shelf = Shelf { store: self.store.clone(), app: environment.app.clone(), flow: self.name.to_owned() };
        let staging = Staging::new(shelf.lock()?, shelf.folder(), environment.dry_run, self.settings.threads);
        if !environment.dry_run {
            recover(&shelf, environment, false)?.inspect(|done| self.say(Level::Info, done));
            staging.sweep(environment)?;
        }
        if let Some(crate::commit::Finished(_, report)) =
            shelf.get::<crate::commit::Finished>(Kind::Finished, "")?.filter(|it| Some(&it.0) == self.step.as_ref())
        {
            self.say(Level::Info, "this step had published before its run was cut short");
            return Ok(report);
        }
        let (is_replay, restart) = (self.replay.is_some(), self.settings.restart);
        let unfinished: Option<Checkpoint> =
            if is_replay || restart { None } else { shelf.get(Kind::Checkpoint, "")? };
        let environment = Environment { unfinished: unfinished.map(Arc::new), ..environment.clone() };
        let Some(plan) = self.bind(&environment, &shelf, persisted)?.map(Arc::new) else {
            return Ok(FlowReport { status: Status::Succeeded, was_paused: true, ..FlowReport::default() });
        };
        if plan.nature.is_absent {
            self.say(Level::Info, "there is nothing to read, so the flow is skipped");
            return Ok(FlowReport {
                status: Status::Succeeded,
                outputs: plan.outputs_of_no_rows(),
                ..FlowReport::default()
            });
        }
        if let Some(block) = plan.left_out {
            let message = format!(
                "`{}` needs every record, so a replay cannot bring it up to date; mend the source and run the app again for that",
                plan.label(block)
            );
            if plan.targets().is_empty() {
                return Err(Fault(message));
            }
            self.say(Level::Warning, &message);
        }
        let (checkpoint, position) = if is_replay {
            (None, None)
        } else {
            Checkpoint::starting_point(&shelf, &plan, environment.unfinished.clone(), restart)?
        };
        checkpoint.as_ref().map(|checkpoint| checkpoint.check_targets(&plan)).transpose()?;
        checkpoint
            .as_ref()
            .filter(|checkpoint| checkpoint.records > 0)
            .inspect(|checkpoint| self.say(Level::Info, &format!("going on after record {}", checkpoint.records)));
        let context = |stop| {
            let (slots, outlets, blocks) = (plan.slots.clone(), plan.outlets.len(), plan.blocks.len());
            Arc::new(Context { slots, outlets, blocks, run: self.log.run, clock: self.settings.clock, stop })
        };
        let stop = link.child();
        let (fields, used) = (plan.fields.clone(), plan.used.clone());
        let gauge = self.meters.source_lag.clone();
        let (log, name) = (self.log.clone(), self.name.to_owned());
        let request = Request {
            warn: Some(Arc::new(move |message: String| drop(log.say(Level::Warning, Some(&name), &message)))),
            lag: Some(Arc::new(move |records| gauge.set(records as f64))),
            fields,
            used,
            takes_every_field: plan.takes_every_field,
            position,
            has_checkpoints: plan.commit.is_some(),
            targets: plan.targets(),
            needs_all_records: plan.needs_all_records(),
            stop: stop.clone(),
        };
        let Opened { reader, cursor } =
            plan.source.as_ref().ok_or_else(|| Fault::new("the flow has no source"))?.open(request)?;
        let (to_log, log_work) = async_channel::bounded(4);
        let ledger = Ledger::new(&plan, self.meters.clone(), self.live.clone());
        let journal = Journal::new(self.name, self.task, environment.secrets.clone(), self.meters.clone(), to_log);
        let clock = ledger.clock.clone();
        let with = Equipment {
            plan: plan.clone(),
            environment: environment.clone(),
            shelf,
            staging,
            cursor,
            ledger,
            journal,
            context: context(link.clone()),
            cancel: cancel.clone(),
            is_replay,
            step: self.step.clone(),
        };
        let mut committer = Committer::new(with, checkpoint.as_deref());
        committer.start(checkpoint.as_deref())?;
        // An endless flow that is asked to stop still needs its servers for a last checkpoint.
        link.shield(plan.nature.is_endless);
        let Settings { threads, chunk_bytes, .. } = *self.settings;
        let is_tiny = plan.nature.size.is_some_and(|size| size < chunk_bytes as u64 / 4) && !plan.fans_out;
        let (log, meters, live) = ((self.log.clone(), log_work), self.meters.clone(), self.live.clone());
        let lanes = if is_tiny { 1 } else { threads };
        supervise(Crew {
            context: context(stop),
            plan,
            reader,
            committer,
            log,
            lanes,
            chunk_bytes,
            cancel: cancel.clone(),
            clock,
            meters,
            live,
        })
    }

    /// `None` if a signal came while it waited for a stream's first record.
    fn bind(
        &self,
        environment: &Environment,
        shelf: &Shelf,
        persisted: &mut Vec<(String, Value)>,
    ) -> Result<Option<Plan>, Fault> {
        *persisted = shelf.all(Kind::Output)?;
        persisted.splice(..0, self.environment.recalled.iter().cloned());
        let Bound { plan, found, fault } = bind_flow(environment, self.name, self.node, persisted, self.replay);
        if plan.nature.is_endless && matches!(self.environment.cancel.reason(), Some(Reason::Signal(_))) {
            return Ok(None);
        }
        let blank = plan
            .source
            .as_ref()
            .filter(|source| plan.takes_every_field && !source.knows_fields() && !plan.nature.is_absent);
        if let Some(source) = blank.filter(|_| fault.is_none()) {
            self.say(Level::Info, "waiting for a first record, whose keys will be the fields");
            let waited = source.wait_for_fields(&self.environment.cancel);
            return match self.environment.cancel.reason() {
                Some(Reason::Signal(_)) => Ok(None),
                _ => waited.and_then(|()| self.bind(environment, shelf, persisted)),
            };
        }
        for output in &plan.outputs {
            let is_saved = persisted.iter().any(|(name, _)| *name == output.name);
            persisted
                .extend(output.initial.clone().filter(|_| !is_saved).map(|initial| (output.name.clone(), initial)));
        }
        let counts = shelf.get::<LastSuccess>(Kind::Success, "")?.and_then(|last| last.counts);
        persisted.extend(
            counts.iter().flat_map(Counts::named).map(|(name, count)| (name.to_owned(), Value::Int(count as i64))),
        );
        let mistakes = found.iter().filter(|found| found.is_error());
        let mistakes: Vec<String> = mistakes
            .map(|found| format!("{}: {}", found.block.as_deref().unwrap_or(self.name), found.text()))
            .collect();
        fault
            .or((!mistakes.is_empty()).then(|| Fault(mistakes.join("\n"))))
            .filter(|_| !plan.nature.is_absent)
            .map_or(Ok(Some(plan)), Err)
    }

    /// The run's record holds the same facts, so a line that cannot be written fails nothing.
    fn say(&self, level: Level, message: &str) {
        self.meters.log_entries[level as usize].increment(1);
        let _ = self.log.say(level, Some(self.name), message);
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
            Some(error) => self.say(Level::Error, &format!("{summary}: {error}")),
            None => self.say(Level::Info, &summary),
        }
    }
}
