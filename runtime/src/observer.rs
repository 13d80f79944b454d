//! Lets whoever runs a flow follow its records, and save what it learns with the data.

use std::ops::Range;
use std::sync::Arc;

use crate::source::Input;
use crate::store::Change;
use crate::{ErrorRow, Fault, Plan, RecordId};

/// Makes a flow's observer, once the flow is locked, recovered and bound.
pub type MakeObserver<'a> = &'a dyn Fn(&Plan) -> Result<Option<Box<dyn Observer>>, Fault>;

/// Given a record's number and a key that it is about to write, says if it must not.
/// It is asked in the lanes, and also of records past a stop.
pub type KeyGuard = Arc<dyn Fn(u64, RecordId) -> Option<Veto> + Send + Sync>;

/// What becomes of a row whose key must not be written.
#[derive(Clone)]
pub enum Veto {
    /// Its record is written nowhere, for this reason, and goes to [`Observer::rejected`].
    Record(String),
    /// Just that row is left out.
    Row,
}

/// Is told of a flow's records in order, on the committer's thread. Groups are no records, and are left out.
pub trait Observer: Send {
    /// Whether [`Observer::wrote`] is to be called. Asked once.
    fn wants_keys(&self) -> bool;

    /// Asked once.
    fn key_guard(&self) -> Option<KeyGuard> {
        None
    }

    /// These records are finished, error rows included. `first` is the number of the first, except in a replay.
    fn finished(&mut self, input: &dyn Input, rows: Range<u32>, first: u64);

    /// A finished record is written nowhere. Returns whether it is an error row; if not, it is just left out.
    fn rejected(&mut self, row: &ErrorRow) -> bool;

    /// A finished record has given a row to a target with a [key](crate::target::Target::key). The hash is of the
    /// target's name and the key's values.
    fn wrote(&mut self, record: u64, key: RecordId);

    /// What to save in a Write phase, which publishes all that it has been told of. If the phase fails, the flow ends.
    /// Records after `last_record` will be read again.
    fn changes(&mut self, last_record: u64) -> Result<Vec<Change>, Fault>;
}
