//! The actors of one flow's run. Actix stays inside this module.
//!
//! Data goes by bounded channels and only control by mailbox, because actix's `do_send` has no bound. A closed channel
//! never means the end of the data: the last chunk says that it is the last, and an actor ends when it is told to.

mod committer;
mod gateway;
mod in_flight;
mod lane;
mod log;
mod log_merge;
mod outcomes;
mod reorder_buffer;
mod sequencer;
mod shared_reader;
mod supervisor;

use actix::prelude::*;
pub use gateway::{Branch, fork_and_join};
pub(crate) use supervisor::{Setup, supervise};

use crate::base::{Fault, OrFault};

/// The supervisor's word to a lane's actor or the log actor: end, and report.
struct Stop;

impl Message for Stop {
    type Result = ();
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()
}

/// An actor system on this thread.
fn system() -> Result<SystemRunner, Fault> {
    let own = std::cell::Cell::new(Some(runtime().or_fault("cannot start the supervisor")?));
    Ok(System::with_tokio_rt(move || own.take().unwrap_or_else(|| unreachable!("a system makes one runtime"))))
}
