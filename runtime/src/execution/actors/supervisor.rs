//! The supervisor: it starts a flow's actors, tells each of them to stop, and decides the status from their outcomes.
//!
//! The first of three things stops a flow: the committer takes no more chunks, the user cancels, or an actor is lost.
//! The lanes then drop what they hold, and the committer publishes or not. The log actor ends last, because the
//! committer logs to its end.
//!
//! If a block holds records, the committer answers with a *pass* instead, and the supervisor starts new lanes for them.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use actix::prelude::*;
use async_channel::{Receiver, Sender};
use tokio::sync::oneshot;

use super::committer::{CommitQueue, CommitterActor, Finish, Serve};
use super::log::{LogActor, LogWriter};
use super::outcomes::{Outcome, Outcomes, Reporter, Role, lost_actor};
use super::shared_reader::{PassInput, SharedReader};
use super::{Stop, lane, runtime, system};
use crate::base::{Cancel, Fault, FlowReport, OrFault, Reason, Secrets};
use crate::execution::commit::{BusyTimes, Committer, LogMessage, Pass, Stopped};
use crate::execution::{FlowMetrics, FlowProgress};
use crate::planning::Plan;
use crate::store::RunLog;
use crate::traits::chunk::RunContext;
use crate::traits::effects::Halt;
use crate::traits::source::Reader;

/// What the actors of a flow's run are made from.
pub(crate) struct Setup {
    pub flow: String,
    pub plan: Arc<Plan>,
    pub context: Arc<RunContext>,
    pub reader: Box<dyn Reader>,
    /// The flag that the reader heeds.
    pub source_stop: Cancel,
    pub committer: Committer,
    pub run_log: Arc<RunLog>,
    pub log_channel: (Sender<LogMessage>, Receiver<LogMessage>),
    pub secrets: Arc<Secrets>,
    pub lanes: usize,
    pub chunk_bytes: usize,
    /// The user's request to stop.
    pub cancel: Cancel,
    pub busy: BusyTimes,
    pub metrics: FlowMetrics,
    pub progress: Arc<FlowProgress>,
}

/// The committer takes no more chunks: for this reason, or because the source has ended.
pub(super) struct Halted(pub Option<Stopped>);

impl Message for Halted {
    type Result = ();
}

/// The committer has held records for the lanes.
pub(super) struct NextPass(pub Box<Committer>, pub Pass);

impl Message for NextPass {
    type Result = ();
}

/// What the lanes of every pass are made from.
struct LaneSetup {
    threads: Vec<ArbiterHandle>,
    plan: Arc<Plan>,
    context: Arc<RunContext>,
    chunk_bytes: usize,
    log_actor: Sender<LogMessage>,
    busy: BusyTimes,
    metrics: FlowMetrics,
    progress: Arc<FlowProgress>,
}

struct Ended {
    outcomes: Outcomes,
    /// When the flow was stopped, if that was before its source's end.
    stopped_early: Option<Instant>,
}

pub(super) struct Supervisor {
    // Addresses are held to the end: actix may stop an actor that has none before it has read its last message.
    lane_actors: Vec<Recipient<Stop>>,
    earlier_lane_actors: Vec<Recipient<Stop>>,
    committer: Addr<CommitterActor>,
    log_actor: Addr<LogActor>,
    lanes: LaneSetup,
    cancel: Cancel,
    /// The flag that busy lanes poll, since they read no mailbox meanwhile.
    stop: Cancel,
    is_stopping: bool,
    stopped_early: Option<Instant>,
    outcomes: Outcomes,
    ended: Option<oneshot::Sender<Ended>>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let cancel = self.cancel.clone();
        let canceled = async move { cancel.canceled().await }.into_actor(self);
        context.spawn(canceled.map(|_, supervisor, _| supervisor.stop_flow(Some(Halt::Canceled.into()))));
    }
}

impl Supervisor {
    /// Starts lanes that take an input through a pipeline, until `stop` is canceled.
    fn start_pass(
        &mut self,
        committer: Committer,
        input: PassInput,
        pipeline: usize,
        stop: Cancel,
        own: &Addr<Supervisor>,
    ) {
        let LaneSetup { threads, plan, chunk_bytes, .. } = &self.lanes;
        let is_source = matches!(input, PassInput::Source(_));
        let holding_block =
            plan.outlets.iter().find(|outlet| outlet.hold().is_some_and(|hold| hold.pipeline == pipeline));
        let numbering = (is_source && plan.needs_numbers).then(|| Mutex::new(committer.first_numbering()));
        let applies_in_lanes = plan.commits_without_waiting(pipeline);
        let (commit_queue, woken) =
            CommitQueue::new(committer, applies_in_lanes, stop.clone(), self.lanes.progress.clone());
        self.committer.do_send(Serve(commit_queue.clone(), woken));

        let shared = lane::Shared {
            pipeline: plan.pipelines[pipeline].clone(),
            input_block: holding_block.map_or(0, |outlet| outlet.block),
            first_log_chunk: (pipeline as u64) << 48,
            context: Arc::new(RunContext { stop: stop.clone(), ..RunContext::clone(&self.lanes.context) }),
            reader: SharedReader::new(
                input,
                plan,
                &plan.pipelines[pipeline],
                threads.len(),
                *chunk_bytes,
                stop.clone(),
            ),
            numbering,
            commit_queue,
            log_actor: self.lanes.log_actor.clone(),
            busy: self.lanes.busy.clone(),
            metrics: self.lanes.metrics.clone(),
        };
        self.earlier_lane_actors.append(&mut self.lane_actors);
        self.lane_actors = lane::start_all(threads, shared, own);
        self.outcomes.running_lane_actors += self.lane_actors.len();
        self.stop = stop;
        self.is_stopping = false;
    }

    fn stop_flow(&mut self, stopped: Option<Stopped>) {
        if std::mem::replace(&mut self.is_stopping, true) {
            return;
        }
        self.stopped_early = stopped.is_some().then(Instant::now);
        self.stop.cancel(Reason::Requested);
        self.committer.do_send(Finish(stopped));
        for actor in &self.lane_actors {
            actor.do_send(Stop);
        }
    }
}

impl Handler<Halted> for Supervisor {
    type Result = ();

    fn handle(&mut self, Halted(stopped): Halted, _: &mut Context<Self>) {
        self.stop_flow(stopped);
    }
}

impl Handler<NextPass> for Supervisor {
    type Result = ();

    fn handle(&mut self, NextPass(committer, pass): NextPass, context: &mut Context<Self>) {
        let stop = self.lanes.context.stop.child();
        self.start_pass(
            *committer,
            PassInput::Held(pass.records, pass.packer),
            pass.pipeline,
            stop,
            &context.address(),
        );
        // A cancel may have come between the passes.
        if self.cancel.reason().is_some() {
            self.stop_flow(Some(Halt::Canceled.into()));
        }
    }
}

impl Handler<Outcome> for Supervisor {
    type Result = ();

    fn handle(&mut self, outcome: Outcome, context: &mut Context<Self>) {
        if matches!(outcome, Outcome::Lost(_)) {
            self.stop_flow(Some(lost_actor().into()));
        }
        let had_committer_ended = self.outcomes.has_committer_ended();
        self.outcomes.add(outcome);
        if self.outcomes.has_committer_ended() && !had_committer_ended {
            self.log_actor.do_send(Stop);
        }
        if self.outcomes.are_all_in()
            && let Some(ended) = self.ended.take()
        {
            let _ =
                ended.send(Ended { outcomes: std::mem::take(&mut self.outcomes), stopped_early: self.stopped_early });
            context.terminate();
        }
    }
}

/// Runs a flow's actors to their end, with the supervisor and the log actor on this thread.
pub(crate) fn supervise(setup: Setup) -> Result<FlowReport, Fault> {
    let metrics = setup.metrics.clone();
    let cancel = setup.cancel.clone();
    let secrets = setup.secrets.clone();
    let mut threads = Vec::new();
    let ended = system()?.block_on(async {
        // One more than the lanes, for the committer.
        for _ in 0..=setup.lanes {
            threads.push(Arbiter::try_with_tokio_rt(runtime).or_fault("cannot start a thread")?);
        }
        let handles: Vec<ArbiterHandle> = threads.iter().map(Arbiter::handle).collect();
        let (tell, told) = oneshot::channel();
        let _supervisor = Supervisor::create(|context| start_actors(setup, &handles, &context.address(), tell));
        told.await.or_fault("the supervisor ended with no outcome")
    });
    for thread in &threads {
        thread.stop();
    }
    for thread in threads {
        // A thread's panic has been reported as its actors' outcomes.
        let _ = thread.join();
    }
    let Ended { outcomes, stopped_early } = ended?;
    if let Some(stopped) = stopped_early {
        metrics.stop_duration.record(stopped.elapsed());
    }
    let report = outcomes.decide(cancel.reason())?;
    Ok(FlowReport { error: report.error.as_ref().map(|error| secrets.scrub(error)), ..report })
}

/// The first thread is the committer's; the others are lanes.
fn start_actors(
    setup: Setup,
    threads: &[ArbiterHandle],
    supervisor: &Addr<Supervisor>,
    ended: oneshot::Sender<Ended>,
) -> Supervisor {
    let Setup { plan, metrics, log_channel: (to_log, log_messages), .. } = setup;
    let writer = LogWriter::new(setup.run_log, setup.flow, plan.clone(), setup.secrets, metrics.clone());
    let reporter = Reporter::new(Role::Log, supervisor);
    let log_actor = LogActor { messages: Box::new(log_messages), merge: Default::default(), writer, reporter }.start();
    let committer = CommitterActor::new(supervisor);
    let lanes = LaneSetup {
        threads: threads[1..].to_vec(),
        plan,
        context: setup.context,
        chunk_bytes: setup.chunk_bytes,
        log_actor: to_log,
        busy: setup.busy,
        metrics,
        progress: setup.progress,
    };
    let mut actor = Supervisor {
        lane_actors: Vec::new(),
        earlier_lane_actors: Vec::new(),
        committer: CommitterActor::start_in_arbiter(&threads[0], |_| committer),
        log_actor,
        lanes,
        cancel: setup.cancel,
        stop: setup.source_stop.clone(),
        is_stopping: false,
        stopped_early: None,
        outcomes: Outcomes::default(),
        ended: Some(ended),
    };
    actor.start_pass(setup.committer, PassInput::Source(setup.reader), 0, setup.source_stop, supervisor);
    actor
}
