//! The supervisor: it starts a flow's actors, broadcasts the stop, and waits until all are quiet.

use std::sync::Arc;
use std::time::Instant;

use actix::prelude::*;
use async_channel::Receiver;
use tokio::sync::oneshot;

use super::committer::{CommitterActor, LastWord};
use super::desk::Desk;
use super::intake::Intake;
use super::log::LogActor;
use super::{Stop, hire, lane, runtime, system};
use crate::base::{Cancel, Fault, FlowReport, OrFault, Reason};
use crate::execution::commit::{Clock, Committer, LogWork};
use crate::execution::{FlowMetrics, FlowProgress};
use crate::planning::Plan;
use crate::store::RunLog;
use crate::traits::chunk::Context as ChunkContext;
use crate::traits::source::Reader;

/// The committer takes no more chunks.
pub(super) struct Stopping {
    /// Whether the source has not ended.
    pub is_early: bool,
}

/// The committer has ended, with its report unless it died.
#[derive(Default)]
pub(super) struct Outcome(pub Option<FlowReport>);

impl Message for Stopping {
    type Result = ();
}

impl Message for Outcome {
    type Result = ();
}

pub(super) struct Supervisor {
    lane_actors: Vec<Recipient<Stop>>,
    lanes: Vec<ArbiterHandle>,
    stop: Cancel,
    stopped_early: Option<Instant>,
    outcome: Option<oneshot::Sender<(Option<FlowReport>, Option<Instant>)>>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Supervisor {
    fn broadcast_stop(&mut self) {
        self.stop.cancel(Reason::Requested);
        self.lane_actors.drain(..).for_each(|actor| actor.do_send(Stop));
        for lane in self.lanes.drain(..) {
            lane.stop();
        }
    }
}

impl Handler<Stopping> for Supervisor {
    type Result = ();

    fn handle(&mut self, stopping: Stopping, _: &mut Context<Self>) {
        self.stopped_early = stopping.is_early.then(Instant::now);
        self.broadcast_stop();
    }
}

impl Handler<Outcome> for Supervisor {
    type Result = ();

    fn handle(&mut self, Outcome(report): Outcome, context: &mut Context<Self>) {
        self.broadcast_stop();
        if let Some(outcome) = self.outcome.take() {
            let _ = outcome.send((report, self.stopped_early));
        }
        context.stop();
    }
}

/// What the actors of a flow's run are made from.
pub(crate) struct Crew {
    pub plan: Arc<Plan>,
    pub context: Arc<ChunkContext>,
    pub reader: Box<dyn Reader>,
    pub committer: Committer,
    pub log: (Arc<RunLog>, Receiver<LogWork>),
    pub lanes: usize,
    pub chunk_bytes: usize,
    pub cancel: Cancel,
    pub clock: Clock,
    pub meters: FlowMetrics,
    pub live: Arc<FlowProgress>,
}

/// Runs a flow's actors to their end, with the supervisor and the log actor on this thread.
pub(crate) fn supervise(crew: Crew) -> Result<FlowReport, Fault> {
    let (meters, mut threads) = (crew.meters.clone(), Vec::new());
    let outcome = system()?.block_on(async {
        for _ in 0..=crew.lanes {
            threads.push(Arbiter::try_with_tokio_rt(runtime).or_fault("cannot start a thread")?);
        }
        start(crew, &threads).await
    });
    for thread in &threads {
        thread.stop();
    }
    threads.into_iter().for_each(|thread| drop(thread.join()));
    let (report, stopped_early) = outcome?;
    stopped_early.inspect(|stopped| meters.stop_duration.record(stopped.elapsed()));
    report.ok_or_else(|| Fault::new("the committer ended with no outcome"))
}

/// The first thread is the committer's; the others are lanes.
async fn start(crew: Crew, threads: &[Arbiter]) -> Result<(Option<FlowReport>, Option<Instant>), Fault> {
    let Crew { plan, context, reader, committer, log: (log, work), lanes, chunk_bytes, cancel, clock, meters, live } =
        crew;
    let (ring, bell) = async_channel::bounded(1);
    let stop = context.stop.clone();
    let intake = Intake::new(reader, committer.first_numbering(), &plan, lanes, chunk_bytes, stop.clone());
    let desk = Arc::new(Desk::new(committer, stop.clone(), live));
    let shared = Arc::new(lane::Shared { plan, context, intake, desk: desk.clone(), bell: ring, clock, meters });
    let lanes: Vec<ArbiterHandle> = threads[1..].iter().map(Arbiter::handle).collect();
    let lane_actors = lanes.iter().flat_map(|thread| lane::start(thread, &shared)).collect();
    let (outcome, told) = oneshot::channel();
    let supervisor =
        Supervisor { lane_actors, lanes, stop: stop.clone(), stopped_early: None, outcome: Some(outcome) }.start();
    hire(&Arbiter::current(), LogActor { log, work });
    let last_word = LastWord(supervisor.clone(), Outcome(None));
    hire(&threads[0].handle(), CommitterActor { desk, bell, last_word, cancel, stop });
    drop(shared);
    // Its address is held meanwhile: actix may stop an actor that has none before it has read its last message.
    told.await.or_fault("the supervisor ended with no outcome")
}
