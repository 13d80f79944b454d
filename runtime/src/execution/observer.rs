//! Lets whoever runs a flow follow its records, and save what it learns with the data.

use std::ops::Range;

use crate::base::{Fault, RecordId};
use crate::planning::Plan;
use crate::store::{Change, ErrorRow};
use crate::traits::KeyGuard;
use crate::traits::source::Input;

/// Makes a flow's observer, once the flow is locked, recovered and bound.
pub type MakeObserver<'a> = &'a dyn Fn(&Plan) -> Result<Option<Box<dyn Observer>>, Fault>;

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

    /// A finished record has given a row to a target with a [key](crate::traits::target::Target::key). The hash is of the
    /// target's name and the key's values.
    fn wrote(&mut self, record: u64, key: RecordId);

    /// What to save in a Write phase, which publishes all that it has been told of. If the phase fails, the flow ends.
    /// Records after `last_record` will be read again.
    fn changes(&mut self, last_record: u64) -> Result<Vec<Change>, Fault>;
}
