//! A lane: on one thread, a decoder, a record counter and an actor for each step, in a ring that holds one chunk.

use std::sync::Arc;
use std::time::Instant;

use actix::{ArbiterHandle, Recipient};
use async_channel::{Receiver, Sender, bounded};
use weir_expr::Records;

use super::desk::Desk;
use super::intake::{Intake, Parcel};
use super::{Stop, Work, hire};
use crate::base::Fault;
use crate::execution::FlowMetrics;
use crate::execution::commit::Clock;
use crate::planning::Plan;
use crate::traits::chunk::Context;
use crate::traits::source::{Decoded, Table};
use crate::traits::{Chunk, Step};

/// What the actors of every lane share.
pub(super) struct Shared {
    pub plan: Arc<Plan>,
    pub context: Arc<Context>,
    pub intake: Intake,
    pub desk: Arc<Desk>,
    /// Calls the committer's actor.
    pub bell: Sender<()>,
    pub clock: Clock,
    pub meters: FlowMetrics,
}

/// An actor's place in the ring. If the actor ends unasked, the committer learns of it by a closed channel.
struct Link {
    shared: Arc<Shared>,
    from: Receiver<Box<Parcel>>,
    to: Sender<Box<Parcel>>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.bell.close();
    }
}

/// Starts a lane's actors.
pub(super) fn start(thread: &ArbiterHandle, shared: &Arc<Shared>) -> Vec<Recipient<Stop>> {
    let (first, mut from) = bounded(1);
    let mut link = || {
        let (to, next) = bounded(1);
        Link { shared: shared.clone(), from: std::mem::replace(&mut from, next), to }
    };
    let mut actors: Vec<_> =
        shared.plan.needs_numbers.then(|| hire(thread, RecordCounter(link()))).into_iter().collect();
    actors.extend(shared.plan.parallel.iter().map(|step| hire(thread, BlockActor(link(), step.clone()))));
    actors.push(hire(thread, Decoder(Link { shared: shared.clone(), from, to: first })));
    actors
}

/// Reads and decodes a piece, sends it round the ring, and hands it to the committer.
struct Decoder(Link);

impl Work for Decoder {
    async fn work(self) {
        let Link { shared, from, to } = &self.0;
        // That spares a thread switch for each chunk, and its rows are written while they are still cached.
        let lends_its_thread = shared.plan.commits_without_waiting();
        while let Some((ticket, piece)) = shared.intake.next().await {
            let started = Instant::now();
            let decoded = piece.and_then(|piece| Fault::catch("the source", || Ok(piece.map(|piece| piece.decode()))));
            let Decoded { input, broken, fault } = match decoded {
                Ok(Some(decoded)) => decoded,
                ended => Decoded { fault: ended.err().map(|fault| (None, fault)), ..Decoded::of(Table::default()) },
            };
            let mut chunk = Chunk::new(input, shared.context.clone());
            broken.into_iter().for_each(|(row, reason)| chunk.fail(row, reason));
            chunk.drop_ended();
            if shared.context.needs_ids {
                chunk.work_out_ids();
            }
            shared.clock.add(0, started.elapsed().as_secs_f64());
            let (Ok(()), Ok(mut parcel)) =
                (to.send(Box::new(Parcel { chunk, ticket, fault })).await, from.recv().await)
            else {
                return;
            };
            parcel.chunk.effects.sort();
            if shared.plan.ordered.steps.is_empty() {
                parcel.chunk.forget_fields();
            }
            if shared.plan.fans_out && parcel.ticket.bytes > 0 {
                shared.intake.learn(parcel.ticket.bytes, parcel.chunk.effects.size());
            } else if parcel.ticket.bytes > 0 {
                shared.intake.learn_width(parcel.ticket.bytes, parcel.chunk.input.rows() as usize);
            }
            shared.desk.put(parcel);
            if !lends_its_thread || shared.desk.work_through() {
                let _ = shared.bell.try_send(());
            }
        }
        std::future::pending().await
    }
}

/// Gives a chunk its first record and line numbers, which it gets from the counter that had the previous chunk.
struct RecordCounter(Link);

impl Work for RecordCounter {
    async fn work(self) {
        while let Ok(mut parcel) = self.0.from.recv().await {
            let Some((told, tell)) = parcel.ticket.relay.take() else { return };
            let Ok(mut numbering) = told.await else { return };
            parcel.chunk.numbering = numbering.pass(&*parcel.chunk.input);
            let _ = tell.send(numbering);
            if self.0.to.send(parcel).await.is_err() {
                return;
            }
        }
    }
}

/// Runs one step on each chunk.
struct BlockActor(Link, Step);

impl Work for BlockActor {
    async fn work(self) {
        let BlockActor(Link { shared, from, to }, step) = &self;
        let queue = shared.meters.block(step.id).map(|meters| &meters.queue);
        while let Ok(mut parcel) = from.recv().await
            && shared.context.stop.reason().is_none()
        {
            queue.inspect(|queue| queue.increment(1));
            shared.clock.add(step.id, step.timed(&mut parcel.chunk));
            queue.inspect(|queue| queue.decrement(1));
            if to.send(parcel).await.is_err() {
                return;
            }
        }
    }
}
