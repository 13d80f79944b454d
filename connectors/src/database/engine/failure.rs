//! Why a database did not do something.

use std::fmt;

use weir_runtime::target::Refusal;
use weir_runtime::{Cause, Fault};

pub(crate) type DbResult<T> = Result<T, Failure>;

pub(crate) enum Failure {
    /// For a row's data. Other rows may still go in.
    Refused(Refusal),
    /// The transaction was undone in favour of another, and may well succeed if it is tried again.
    Conflict(Conflict, String),
    Fault(Fault),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Conflict {
    Deadlock,
    Serialization,
}

impl Failure {
    /// A fault with an [external](Cause::External) cause.
    pub fn fault(message: impl Into<String>) -> Failure {
        Failure::Fault(Fault::new(message))
    }

    pub fn cause(&self) -> Cause {
        match self {
            Failure::Refused(_) => Cause::External,
            Failure::Conflict(..) => Cause::Conflict,
            Failure::Fault(fault) => fault.cause,
        }
    }

    pub fn conflict(&self) -> Option<Conflict> {
        if let Failure::Conflict(conflict, _) = self { Some(*conflict) } else { None }
    }

    /// The same failure, but no longer a reason to try again.
    pub fn made_final(self) -> Failure {
        if let Failure::Conflict(_, message) = self { Failure::fault(message) } else { self }
    }

    /// The same failure, with a refusal's place changed.
    pub fn placed(self, change: impl FnOnce(Option<usize>) -> Option<usize>) -> Failure {
        let Failure::Refused(Refusal { at, reason }) = self else { return self };
        Failure::Refused(Refusal { at: change(at), reason })
    }

    /// The same failure, for a statement that no row can be blamed for.
    pub fn blaming_no_row(self) -> Failure {
        if let Failure::Refused(refusal) = self { Failure::fault(refusal.reason) } else { self }
    }
}

impl Clone for Failure {
    fn clone(&self) -> Failure {
        match self {
            Failure::Refused(Refusal { at, reason }) => Failure::Refused(Refusal { at: *at, reason: reason.clone() }),
            Failure::Conflict(conflict, message) => Failure::Conflict(*conflict, message.clone()),
            Failure::Fault(fault) => Failure::Fault(fault.clone()),
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Failure {
        Failure::Fault(fault)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Fault {
        Fault::of(failure.cause(), failure.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Refused(refusal) => f.write_str(&refusal.reason),
            Failure::Conflict(_, message) => write!(f, "a conflict with another transaction: {message}"),
            Failure::Fault(fault) => fault.fmt(f),
        }
    }
}

/// A commit that has failed.
pub(crate) struct CommitFailure {
    pub failure: Failure,
    /// Whether it is certain that nothing was committed.
    pub is_surely_undone: bool,
}

impl From<CommitFailure> for Failure {
    fn from(commit: CommitFailure) -> Failure {
        commit.failure
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_conflict_has_that_cause_whatever_the_words() {
        let conflict = Failure::Conflict(Conflict::Deadlock, "deadlock detected".into());
        assert_eq!(Fault::from(conflict.clone().blaming_no_row()).cause, Cause::Conflict);
        assert_eq!(Fault::from(Failure::fault(conflict.to_string())).cause, Cause::External);
        assert_eq!(Fault::from(conflict.made_final()), Fault::new("deadlock detected"));
    }
}
