//! Failures that are no record's doing.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Something that fails a flow whatever its tolerance: an unreachable server, a full disk, a damaged file.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault(pub String);

impl Fault {
    /// Starts what a target says when it has undone the flow's work in favour of another's, so that a new try may succeed.
    pub const CONFLICT: &str = "a conflict with another transaction: ";

    pub fn new(message: impl Into<String>) -> Fault {
        Fault(message.into())
    }

    /// Runs `work`, and turns a panic into a fault that names `who`.
    pub fn catch<T>(who: &str, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let said = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            Err(Fault(format!("{who} panicked: {}", said.unwrap_or("no reason given"))))
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

/// Says what was being done when an error came.
pub trait OrFault<T> {
    /// The message is `doing: error`.
    fn or_fault(self, doing: impl fmt::Display) -> Result<T, Fault>;
}

impl<T, E: fmt::Display> OrFault<T> for Result<T, E> {
    fn or_fault(self, doing: impl fmt::Display) -> Result<T, Fault> {
        self.map_err(|error| Fault(format!("{doing}: {error}")))
    }
}

/// Locks a mutex, poisoned or not: a panic has already failed the flow, which only needs to wind down.
pub fn locked<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
