//! Keeps a replay from writing a key that a later record has written.

use std::sync::Arc;

use crate::base::RecordId;

/// Given a record's number and a key that it is about to write, says if it must not.
/// It is asked in the lanes, and also of records past a stop.
pub type KeyGuard = Arc<dyn Fn(u64, RecordId) -> Option<Veto> + Send + Sync>;

/// What becomes of a row whose key must not be written.
#[derive(Clone)]
pub enum Veto {
    /// Its record is written nowhere, for this reason, and goes to [`crate::Observer::rejected`].
    Record(String),
    /// Just that row is left out.
    Row,
}
