//! The committer's actor: it applies chunks in source order, takes timed checkpoints, and ends the flow when told to.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use actix::prelude::*;
use async_channel::{Receiver, Sender};

use super::in_flight::InFlight;
use super::outcomes::{Outcome, Reporter, Role};
use super::reorder_buffer::ReorderBuffer;
use super::supervisor::{Halted, NextPass, Supervisor};
use crate::base::{Cancel, Fault, Reason};
use crate::execution::FlowProgress;
use crate::execution::commit::{Committer, Stopped};

/// How the input ended: `None` if it was read to its end.
type InputEnd = Option<Stopped>;

/// The committer, as the lanes hand their chunks to it.
pub(super) struct CommitQueue {
    buffer: ReorderBuffer<Box<InFlight>, Committer, InputEnd>,
    wake: Sender<()>,
    /// Whether a lane applies chunks itself, which spares a thread switch. It may if that waits for nothing.
    applies_in_lanes: bool,
    /// The flag that busy lanes poll.
    stop: Cancel,
    progress: Arc<FlowProgress>,
}

impl CommitQueue {
    /// Also returns the channel by which the committer's actor is woken.
    pub fn new(
        committer: Committer,
        applies_in_lanes: bool,
        stop: Cancel,
        progress: Arc<FlowProgress>,
    ) -> (Arc<CommitQueue>, Receiver<()>) {
        let (wake, woken) = async_channel::bounded(1);
        (Arc::new(CommitQueue { buffer: ReorderBuffer::new(committer), wake, applies_in_lanes, stop, progress }), woken)
    }

    pub fn hand_over(&self, item: Box<InFlight>) {
        self.buffer.put(item.place.number, item);
        if !self.applies_in_lanes || self.apply_ready() {
            // If the channel is full, the actor is about to wake anyway.
            let _ = self.wake.try_send(());
        }
    }

    /// Returns whether the committer takes no more.
    fn apply_ready(&self) -> bool {
        self.buffer.drain(|committer, mut item| {
            self.progress.done.fetch_add(item.place.progress, Ordering::Relaxed);
            let stopped = caught(|| committer.take(&mut item.chunk, item.fault.take())).err();
            if stopped.is_none() && !item.place.is_last {
                return ControlFlow::Continue(());
            }
            // Before its credit goes back, so that nothing more is read.
            self.stop.cancel(Reason::Requested);
            ControlFlow::Break(stopped)
        })
    }

    /// Applies chunks and takes timed checkpoints until the committer takes no more.
    async fn serve(self: Arc<Self>, woken: Receiver<()>) -> InputEnd {
        let mut next_checkpoint = None;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(next_checkpoint) => {
                    let taken = self.buffer.with(|committer| caught(|| committer.checkpoint_if_due()));
                    if let Some(Err(stopped)) = taken {
                        return Some(stopped);
                    }
                }
                _ = woken.recv() => {}
            }
            if self.apply_ready() {
                return self.buffer.end().flatten();
            }
            // A flow with checkpoints applies nothing in its lanes, so this keeps none of them from its turn.
            if !self.applies_in_lanes {
                next_checkpoint = self.buffer.with(|committer| committer.next_checkpoint()).flatten();
            }
        }
    }
}

async fn sleep_until(due: Option<Instant>) {
    match due {
        Some(due) => tokio::time::sleep_until(due.into()).await,
        None => std::future::pending().await,
    }
}

fn caught(work: impl FnOnce() -> Result<(), Stopped>) -> Result<(), Stopped> {
    Fault::catch("a target", || Ok(work()))?
}

/// The supervisor's word to the committer: apply the chunks of this queue.
pub(super) struct Serve(pub Arc<CommitQueue>, pub Receiver<()>);

impl Message for Serve {
    type Result = ();
}

/// The supervisor's word to the committer: the lanes have been stopped. Start the next pass, or else end the flow.
pub(super) struct Finish(pub InputEnd);

impl Message for Finish {
    type Result = ();
}

pub(super) struct CommitterActor {
    supervisor: Addr<Supervisor>,
    reporter: Reporter,
    serving: Option<(Arc<CommitQueue>, SpawnHandle)>,
    /// What ended the input, once this actor has seen that.
    input_end: Option<InputEnd>,
}

impl CommitterActor {
    pub fn new(supervisor: &Addr<Supervisor>) -> CommitterActor {
        let reporter = Reporter::new(Role::Committer, supervisor);
        CommitterActor { supervisor: supervisor.clone(), reporter, serving: None, input_end: None }
    }
}

impl Actor for CommitterActor {
    type Context = Context<Self>;
}

impl Handler<Serve> for CommitterActor {
    type Result = ();

    fn handle(&mut self, Serve(queue, woken): Serve, context: &mut Context<Self>) {
        let serving = queue.clone().serve(woken).into_actor(self).map(|end, actor, _| {
            actor.input_end = Some(end.clone());
            actor.supervisor.do_send(Halted(end));
        });
        self.serving = Some((queue, context.spawn(serving)));
    }
}

impl Handler<Finish> for CommitterActor {
    type Result = ();

    fn handle(&mut self, Finish(asked): Finish, context: &mut Context<Self>) {
        let Some((queue, serving)) = self.serving.take() else { return };
        let Some((mut committer, reached)) = queue.buffer.close() else { return };
        // What has been applied stands, even if a cancel reached the supervisor first.
        let end = self.input_end.take().or(reached).unwrap_or(asked);
        match committer.next_pass(end) {
            Ok(pass) => {
                // Only here, since actix spins for ever on an actor that is terminated with a future still to cancel.
                context.cancel_future(serving);
                self.supervisor.do_send(NextPass(Box::new(committer), pass));
            }
            Err(end) => {
                self.reporter.send(Outcome::Committer(Box::new(committer.end(end))));
                context.terminate();
            }
        }
    }
}
