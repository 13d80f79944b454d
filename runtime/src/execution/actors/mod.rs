//! The actors of one flow's run. Actix stays inside this module.
//!
//! Data goes by bounded channels and only control by mailbox, because actix's `do_send` has no bound. A closed channel
//! never means the end of the data: the last chunk says that it is the last.

mod committer;
mod desk;
mod gateway;
mod intake;
mod lane;
mod log;
mod supervisor;

use actix::prelude::*;
pub use gateway::{Branch, fork_and_join};
pub(crate) use supervisor::{Crew, supervise};

use crate::base::{Fault, OrFault};

/// The supervisor's broadcast: drop what you hold, and end.
struct Stop;

impl Message for Stop {
    type Result = ();
}

/// An actor whose life is one loop over its channel, until it is told to [`Stop`].
struct Worker<W>(Option<Box<W>>);

/// What one kind of [`Worker`] does.
trait Work: Send + 'static {
    fn work(self) -> impl Future<Output = ()>;
}

impl<W: Work> Actor for Worker<W> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        if let Some(work) = self.0.take() {
            context.spawn(work.work().into_actor(self));
        }
    }
}

impl<W: Work> Handler<Stop> for Worker<W> {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        context.terminate();
    }
}

fn hire<W: Work>(thread: &ArbiterHandle, work: W) -> Recipient<Stop> {
    Worker::start_in_arbiter(thread, |_| Worker(Some(Box::new(work)))).recipient()
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()
}

/// An actor system on this thread.
fn system() -> Result<SystemRunner, Fault> {
    let own = std::cell::Cell::new(Some(runtime().or_fault("cannot start the supervisor")?));
    Ok(System::with_tokio_rt(move || own.take().unwrap_or_else(|| unreachable!("a system makes one runtime"))))
}
