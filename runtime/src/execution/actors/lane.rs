//! A lane: on one thread, a chain of actors joined by bounded channels.
//!
//! ```text
//! decoder ─► record counter ─► an actor for each step ─► collector ─► the committer, and the log actor
//! ```
//!
//! A lane whose steps only compute holds one chunk at a time, which keeps the chunk in its core's cache. If a step may
//! wait for a server, the decoder reads on until the channels are full, and the other steps work during the wait.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use actix::prelude::*;
use async_channel::{Receiver, Sender, bounded};
use metrics::Gauge;
use tokio::sync::Semaphore;
use weir_expr::Records;

use super::Stop;
use super::committer::CommitQueue;
use super::in_flight::{InFlight, Queued};
use super::outcomes::{Outcome, Reporter, Role};
use super::sequencer::Sequencer;
use super::shared_reader::{InputPiece, Read, SharedReader};
use super::supervisor::Supervisor;
use crate::base::{Fault, locked};
use crate::execution::FlowMetrics;
use crate::execution::commit::{BusyTimes, LogMessage};
use crate::planning::pipeline::{LaneStep, Pipeline, StageKind};
use crate::traits::Chunk;
use crate::traits::chunk::{Numbering, RunContext};
use crate::traits::source::{Decoded, Table};

/// What the actors of every lane share.
pub(super) struct Shared {
    pub pipeline: Pipeline,
    /// The block that the records come from: the query, or one that has held them.
    pub input_block: u32,
    /// What is added to the numbers of its chunks, so that the log actor can tell them from those of earlier passes.
    pub first_log_chunk: u64,
    pub context: Arc<RunContext>,
    pub reader: SharedReader,
    /// The numbers of the next chunk, if a step needs them.
    pub numbering: Option<Mutex<Numbering>>,
    pub commit_queue: Arc<CommitQueue>,
    pub log_actor: Sender<LogMessage>,
    pub busy: BusyTimes,
    pub metrics: FlowMetrics,
}

/// Starts a lane on each thread. Returns all their actors.
pub(super) fn start_all(
    threads: &[ArbiterHandle],
    shared: Shared,
    supervisor: &Addr<Supervisor>,
) -> Vec<Recipient<Stop>> {
    let tasks = tasks_of(&shared);
    let shared = Arc::new(shared);
    let mut actors = Vec::new();
    for thread in threads {
        let mut start = |role: LaneRole| {
            let reporter = Reporter::new(Role::Lane, supervisor);
            let actor = LaneActor { role: Some((Box::new(role), shared.clone())), reporter };
            actors.push(LaneActor::start_in_arbiter(thread, |_| actor).recipient());
        };
        // From the end, so that each actor is given the channel to the next.
        let (mut to, from) = Link::new(None);
        start(LaneRole::Collector { from });
        for task in tasks.iter().rev() {
            let (own, from) = Link::new(task.queue(&shared.metrics));
            start(LaneRole::Task { task: task.clone(), from, to: std::mem::replace(&mut to, own) });
        }
        start(LaneRole::Decoder { to });
    }
    actors
}

/// What is done to each chunk between a lane's decoder and its collector.
#[derive(Clone)]
enum Task {
    CountRecords(Arc<Sequencer>),
    Parallel { step: LaneStep, starts_speculation: bool },
    Ordered { step: LaneStep, sequencer: Arc<Sequencer> },
}

fn tasks_of(shared: &Shared) -> Vec<Task> {
    let mut tasks = Vec::new();
    if shared.numbering.is_some() {
        tasks.push(Task::CountRecords(Arc::new(Sequencer::new())));
    }
    for stage in &shared.pipeline.stages {
        for (at, step) in stage.steps.iter().cloned().enumerate() {
            tasks.push(match stage.kind {
                StageKind::Parallel => Task::Parallel { step, starts_speculation: false },
                StageKind::Speculative => Task::Parallel { step, starts_speculation: at == 0 },
                StageKind::Ordered => Task::Ordered { step, sequencer: Arc::new(Sequencer::new()) },
            });
        }
    }
    tasks
}

impl Task {
    fn queue(&self, metrics: &FlowMetrics) -> Option<Gauge> {
        let (Task::Parallel { step, .. } | Task::Ordered { step, .. }) = self else { return None };
        Some(metrics.block(step.step.id)?.queue.clone())
    }

    async fn run(&self, mut item: Box<InFlight>, shared: &Shared) -> Option<Box<InFlight>> {
        let number = item.place.number;
        let chunk = &mut item.chunk;
        match self {
            Task::CountRecords(sequencer) => {
                let next = shared.numbering.as_ref()?;
                sequencer.in_turn(number, || chunk.numbering = locked(next).pass(&*chunk.input)).await;
            }
            Task::Ordered { step: LaneStep { step, .. }, sequencer } => {
                sequencer.in_turn(number, || shared.busy.add(step.id, step.timed(chunk))).await;
            }
            Task::Parallel { step, starts_speculation } => {
                if *starts_speculation {
                    chunk.start_speculation();
                }
                if step.waits() && !chunk.live.is_empty() {
                    return run_aside(step, item, shared).await;
                }
                shared.busy.add(step.step.id, step.step.timed(chunk));
            }
        }
        Some(item)
    }
}

/// Runs a step on another thread, and leaves the lane's to its other actors.
async fn run_aside(step: &LaneStep, mut item: Box<InFlight>, shared: &Shared) -> Option<Box<InFlight>> {
    let step = step.step.clone();
    let busy = shared.busy.clone();
    let running = tokio::task::spawn_blocking(move || {
        busy.add(step.id, step.timed(&mut item.chunk));
        item
    });
    running.await.ok()
}

/// The channel to an actor, and the gauge of its queue.
struct Link {
    channel: Sender<Box<InFlight>>,
    queue: Option<Gauge>,
}

impl Link {
    fn new(queue: Option<Gauge>) -> (Link, Receiver<Box<InFlight>>) {
        let (channel, from) = bounded(1);
        (Link { channel, queue }, from)
    }

    /// Waits for room. `None` if the next actor has ended.
    async fn send(&self, mut item: Box<InFlight>) -> Option<()> {
        item.queued = self.queue.as_ref().map(Queued::new);
        self.channel.send(item).await.ok()
    }
}

enum LaneRole {
    Decoder { to: Link },
    Task { task: Task, from: Receiver<Box<InFlight>>, to: Link },
    Collector { from: Receiver<Box<InFlight>> },
}

impl LaneRole {
    /// Works until the flow stops or a neighbour has ended. It never gives `Some`.
    async fn work(self, shared: Arc<Shared>) -> Option<()> {
        match self {
            LaneRole::Decoder { to } => {
                let one_at_a_time = (!shared.pipeline.may_wait()).then(|| Arc::new(Semaphore::new(1)));
                loop {
                    let lane_permit = match &one_at_a_time {
                        Some(permits) => Some(permits.clone().acquire_owned().await.ok()?),
                        None => None,
                    };
                    let (place, read) = shared.reader.next().await?;
                    let (chunk, fault) = decode(read, &shared);
                    to.send(Box::new(InFlight { chunk, place, fault, queued: None, lane_permit })).await?;
                }
            }
            LaneRole::Task { task, from, to } => loop {
                let item = from.recv().await.ok()?;
                shared.context.stop.check().ok()?;
                to.send(task.run(item, &shared).await?).await?;
            },
            LaneRole::Collector { from } => loop {
                collect(from.recv().await.ok()?, &shared).await?;
            },
        }
    }
}

/// A piece's records as a chunk, and the fault that follows them. The source's end is a chunk with none.
fn decode(read: Read, shared: &Shared) -> (Chunk, Option<(Option<u64>, Fault)>) {
    let started = Instant::now();
    let context = || shared.context.clone();
    let empty = || Chunk::new(Arc::new(Table::default()), context());
    let decoded = Fault::catch("the source", || {
        Ok(match read? {
            None => (empty(), None),
            Some(InputPiece::Held(piece, packer)) => (packer.unpack(piece.records(), context()), None),
            Some(InputPiece::Source(piece)) => {
                let Decoded { input, broken, fault } = piece.decode();
                let mut chunk = Chunk::new(input, context());
                for (row, reason) in broken {
                    chunk.fail(row, reason);
                }
                chunk.drop_ended();
                (chunk, fault)
            }
        })
    });
    let (mut chunk, fault) = decoded.unwrap_or_else(|fault| (empty(), Some((None, fault))));
    if shared.context.needs_ids {
        chunk.work_out_ids();
    }
    shared.busy.add(shared.input_block, started.elapsed().as_secs_f64());
    (chunk, fault)
}

/// Sends a finished chunk's log entries to the log actor, and the rest of it to the committer.
async fn collect(mut item: Box<InFlight>, shared: &Shared) -> Option<()> {
    let chunk = &mut item.chunk;
    shared.pipeline.end_stages(chunk);
    shared.reader.adapt(item.place.bytes, chunk.input.rows() as usize, || chunk.effects.size());
    if !chunk.effects.log.is_empty() {
        let entries = Arc::new(std::mem::take(&mut chunk.effects.log));
        let number = shared.first_log_chunk + item.place.number;
        chunk.sent_log = Some((number, entries.clone()));
        shared.log_actor.send(LogMessage::FromLane { chunk: number, entries }).await.ok()?;
    }
    let _lane_permit = item.lane_permit.take();
    shared.commit_queue.hand_over(item);
    Some(())
}

struct LaneActor {
    role: Option<(Box<LaneRole>, Arc<Shared>)>,
    reporter: Reporter,
}

impl Actor for LaneActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        if let Some((role, shared)) = self.role.take() {
            context.spawn(role.work(shared).into_actor(self).map(|_, _, _| ()));
        }
    }
}

impl Handler<Stop> for LaneActor {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        self.reporter.send(Outcome::LaneStopped);
        context.terminate();
    }
}
