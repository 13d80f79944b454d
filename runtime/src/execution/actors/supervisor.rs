//! The supervisor: it starts a flow's actors, tells each of them to stop, and decides the status from their outcomes.
//!
//! The first of three things stops a flow: the committer takes no more chunks, the user cancels, or an actor is lost.
//! The lanes then drop what they hold, and the committer publishes or not. The log actor ends last, because the
//! committer logs to its end.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use actix::prelude::*;
use async_channel::{Receiver, Sender};
use tokio::sync::oneshot;

use super::committer::{CommitQueue, CommitterActor, Finish};
use super::log::{LogActor, LogWriter};
use super::outcomes::{Outcome, Outcomes, Reporter, Role, lost_actor};
use super::shared_reader::SharedReader;
use super::{Stop, lane, runtime, system};
use crate::base::{Cancel, Fault, FlowReport, OrFault, Reason, Secrets};
use crate::execution::commit::{BusyTimes, Committer, LogMessage, Stopped};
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
    /// For the lanes' chunks.
    pub context: Arc<RunContext>,
    pub reader: Box<dyn Reader>,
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

struct Ended {
    outcomes: Outcomes,
    /// When the flow was stopped, if that was before its source's end.
    stopped_early: Option<Instant>,
}

pub(super) struct Supervisor {
    // Addresses are held to the end: actix may stop an actor that has none before it has read its last message.
    lane_actors: Vec<Recipient<Stop>>,
    committer: Addr<CommitterActor>,
    log_actor: Addr<LogActor>,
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
    let Setup { plan, context, metrics, log_channel: (to_log, log_messages), .. } = setup;
    let stop = context.stop.clone();
    let pipeline = plan.pipelines[0].clone();
    let numbering = plan.needs_numbers.then(|| Mutex::new(setup.committer.first_numbering()));

    let writer = LogWriter::new(setup.run_log, setup.flow, plan.clone(), setup.secrets, metrics.clone());
    let reporter = Reporter::new(Role::Log, supervisor);
    let log_actor = LogActor { messages: Box::new(log_messages), merge: Default::default(), writer, reporter }.start();

    let (commit_queue, woken) =
        CommitQueue::new(setup.committer, plan.commits_without_waiting(), stop.clone(), setup.progress);
    let committer = CommitterActor {
        queue: commit_queue.clone(),
        woken: Box::new(woken),
        supervisor: supervisor.clone(),
        reporter: Reporter::new(Role::Committer, supervisor),
        input_end: None,
    };
    let committer = CommitterActor::start_in_arbiter(&threads[0], |_| committer);

    let reader = SharedReader::new(setup.reader, &plan, &pipeline, setup.lanes, setup.chunk_bytes, stop.clone());
    let shared = lane::Shared {
        pipeline,
        context,
        reader,
        numbering,
        commit_queue,
        log_actor: to_log,
        busy: setup.busy,
        metrics,
    };
    let lane_actors = lane::start_all(&threads[1..], shared, supervisor);

    let mut outcomes = Outcomes::default();
    outcomes.running_lane_actors = lane_actors.len();
    Supervisor {
        lane_actors,
        committer,
        log_actor,
        cancel: setup.cancel,
        stop,
        is_stopping: false,
        stopped_early: None,
        outcomes,
        ended: Some(ended),
    }
}
