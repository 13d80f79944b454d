//! The errors with which the server undoes a transaction that may well succeed if it is tried again.

use tokio_postgres::error::{DbError, SqlState};

use crate::database::engine::{CONFLICT, Failure};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conflict {
    Deadlock,
    Serialization,
}

/// The failure for `said`, if it is a conflict. Its words are in the server's language, so the code goes with them.
pub(super) fn failure(said: &DbError) -> Option<Failure> {
    let is_conflict = [SqlState::T_R_DEADLOCK_DETECTED, SqlState::T_R_SERIALIZATION_FAILURE].contains(said.code());
    is_conflict.then(|| Failure::Fault(format!("{}{} ({})", CONFLICT, said.message(), said.code().code())))
}

impl Conflict {
    pub fn of(failure: &Failure) -> Option<Conflict> {
        let Failure::Fault(message) = failure else { return None };
        let said = message.strip_prefix(CONFLICT)?;
        let is_deadlock = said.contains(SqlState::T_R_DEADLOCK_DETECTED.code());
        Some(if is_deadlock { Conflict::Deadlock } else { Conflict::Serialization })
    }
}

/// The same failure, but no longer a reason to try again.
pub(super) fn made_final(failure: Failure) -> Failure {
    match failure {
        Failure::Fault(message) => Failure::Fault(message.replace(CONFLICT, "")),
        refused => refused,
    }
}
