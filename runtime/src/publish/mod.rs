//! The Write phase's last part: making staged writes visible, all or nothing, through any crash.
//!
//! The steps are: sync the staged files; record the intent; commit the databases; append to and rename the files; send
//! the messages; move the source's files; save the state. After a crash, recovery asks the database whether it
//! committed, and rolls the rest forward or back.

mod files;
mod intent;
mod staged;

pub(crate) use intent::{Publishing, recover};
pub use staged::{StagedFile, Staging};

/// Kills the process at the step that `WEIR_CRASH_AT` names, in debug builds, so that tests can crash at every step.
fn crash_point(step: &str) {
    if cfg!(debug_assertions) && std::env::var("WEIR_CRASH_AT").is_ok_and(|wanted| wanted == step) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
