//! The Write phase's last part: a two-phase commit that makes staged writes visible, all or nothing, through any crash.
//!
//! Every [`Participant`] is prepared. The *intent* is recorded: each one's [`Recipe`], and the state to save. They
//! commit in their [`CommitOrder`], and the state is saved, which ends the intent. A start that finds an intent makes the
//! participants again, asks each for its [`Fate`], and finishes the phase or takes it back.

mod intent;
mod participant;
mod phase;
mod recovery;
mod staging;

use std::sync::atomic::{AtomicU32, Ordering};

pub use participant::{CommitOrder, Fate, Participant, ParticipantKind, Recipe, Recover};
pub(crate) use phase::{Member, WritePhase};
pub(crate) use recovery::recover;
pub use staging::Staging;

/// In debug builds, kills the process if `WEIR_CRASH_AT` is `step`, or is `step:N` and this is the Nth time.
/// So tests can crash at every step.
pub fn crash_point(step: &str) {
    static TIMES: AtomicU32 = AtomicU32::new(0);
    if !cfg!(debug_assertions) {
        return;
    }
    let Ok(wanted) = std::env::var("WEIR_CRASH_AT") else { return };
    let (name, time) = wanted.split_once(':').unwrap_or((&wanted, "1"));
    if name == step && time.parse() == Ok(TIMES.fetch_add(1, Ordering::Relaxed) + 1) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
