//! Points at which tests can crash the process.

use std::sync::atomic::{AtomicU32, Ordering};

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
