//! A workflow's gateway: an actor that starts the branches taken, and joins them.

use actix::prelude::*;
use tokio::sync::oneshot;

use super::system;
use crate::base::{Fault, OrFault};

/// A branch that a gateway has taken.
pub struct Branch<E> {
    /// The earlier branches that must end first.
    pub after: Vec<usize>,
    pub work: Box<dyn FnOnce() -> Result<(), E> + Send>,
}

struct Gateway<E> {
    waiting: Vec<Option<Branch<E>>>,
    outcomes: Vec<Option<Result<(), E>>>,
    running: usize,
    joined: Option<oneshot::Sender<Result<(), E>>>,
}

impl<E: From<Fault> + Send + Unpin + 'static> Actor for Gateway<E> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.advance(context);
    }
}

impl<E: From<Fault> + Send + Unpin + 'static> Gateway<E> {
    fn advance(&mut self, context: &mut Context<Self>) {
        for at in 0..self.waiting.len() {
            let is_free = |branch: &mut Branch<E>| branch.after.iter().all(|&other| self.outcomes[other].is_some());
            let Some(branch) = self.waiting[at].take_if(is_free) else { continue };
            self.running += 1;
            let ended = tokio::task::spawn_blocking(branch.work).into_actor(self);
            context.spawn(ended.map(move |outcome, gateway, context| {
                gateway.outcomes[at] =
                    Some(outcome.or_fault("a branch ended with no outcome").unwrap_or_else(|fault| Err(fault.into())));
                gateway.running -= 1;
                gateway.advance(context);
            }));
        }
        if self.running == 0 {
            self.joined.take().map(|joined| joined.send(self.outcomes.drain(..).flatten().collect()));
            context.stop();
        }
    }
}

/// Runs branches at once, and waits until all have ended. The failure is that of the first listed that failed.
pub fn fork_and_join<E: From<Fault> + Send + Unpin + 'static>(branches: Vec<Branch<E>>) -> Result<(), E> {
    let (joined, told) = oneshot::channel();
    system()?.block_on(async {
        let outcomes = branches.iter().map(|_| None).collect();
        let waiting = branches.into_iter().map(Some).collect();
        let _gateway = Gateway { waiting, outcomes, running: 0, joined: Some(joined) }.start();
        told.await.or_fault("a gateway ended with no outcome")?
    })
}
