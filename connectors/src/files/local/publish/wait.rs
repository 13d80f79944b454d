//! Waiting for another process: for its lock, or for it to read a pipe.

use std::time::{Duration, Instant};

use weir_runtime::{Cancel, Fault};

/// How long a canceled flow still waits. An endless flow's last checkpoint comes after its signal, and must not fail
/// for a wait of a moment.
const GRACE: Duration = Duration::from_secs(2);

/// A wait that ends when the flow is canceled and the other process is getting nowhere.
pub(super) struct Wait<'a> {
    cancel: &'a Cancel,
    last_progress: Instant,
}

impl Wait<'_> {
    pub fn new(cancel: &Cancel) -> Wait<'_> {
        Wait { cancel, last_progress: Instant::now() }
    }

    pub fn note_progress(&mut self) {
        self.last_progress = Instant::now();
    }

    pub fn stalled_for(&self) -> Duration {
        self.last_progress.elapsed()
    }

    pub fn check(&self) -> Result<(), Fault> {
        if self.stalled_for() > GRACE { self.cancel.check() } else { Ok(()) }
    }

    /// Sleeps before the next try, for longer as the wait goes on.
    pub fn pause(&self) -> Result<(), Fault> {
        std::thread::sleep((self.stalled_for() / 4).clamp(Duration::from_millis(1), Duration::from_millis(20)));
        self.check()
    }
}
