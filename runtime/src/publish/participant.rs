//! What takes part in a Write phase: a staged file, a database's transaction, messages, a source's files to move.

use serde::{Deserialize, Serialize};

use crate::base::{Cancel, Fault};
use crate::environment::Environment;
use crate::store::frame::{self, Stored};

/// One side of the two-phase commit. Dropping it discards what it has staged, unless it was [kept](Participant::keep).
pub trait Participant: Send {
    /// For messages.
    fn name(&self) -> String;

    /// Participants are prepared in the order of this text, so that two Write phases never wait for each other's locks.
    fn lock_order(&self) -> String {
        self.name()
    }

    fn commit_order(&self) -> CommitOrder;

    /// Does all that can fail before anything is visible: makes the staged rows durable, takes its locks, and notes
    /// what it expects to find. It holds the locks until it is dropped.
    ///
    /// Returns what a later start needs in order to make it again. With `None`, a crash may lose its rows.
    fn prepare(&mut self, _cancel: &Cancel) -> Result<Option<Recipe>, Fault> {
        Ok(None)
    }

    /// Once prepared: what its target will be like after the commit, for [`crate::traits::target::Target::verify`].
    fn stamp(&self) -> Option<Vec<u8>> {
        None
    }

    /// Whether its commit is a single step that no crash can tear, so that alone it needs no intent.
    fn is_atomic(&self) -> bool {
        false
    }

    /// Makes its rows visible. After a crash it is called again, and does only what is left. It must heed `cancel`
    /// in a wait that could be endless, and only there.
    fn commit(&mut self, cancel: &Cancel) -> Result<(), Fault>;

    /// What has become of it, asked after a crash and after a commit that failed. A fault means that it cannot tell.
    fn fate(&mut self, _cancel: &Cancel) -> Result<Fate, Fault> {
        Ok(Fate::Lost(format!("{} cannot be published again", self.name())))
    }

    /// Takes back whatever it has made visible. Returns false if some of that stays. It can be repeated.
    fn abort(&mut self) -> Result<bool, Fault>;

    /// An intent is left for the next start, so what it has staged must outlive it.
    fn keep(&mut self) {}
}

/// When a participant commits. What is likeliest to fail and easiest to take back goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CommitOrder {
    /// A transaction: a crash rolls it back, so its commit decides the phase.
    Transaction,
    /// It can be taken back, as an append can.
    Reversible,
    /// It cannot, as a rename cannot.
    Final,
    /// It leaves the machine or the process, as messages do.
    Message,
    /// It moves or removes the source's records, once they are in every target.
    Source,
}

/// What has become of a prepared participant.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Committed,
    /// Some or all of its commit is left, and can be done.
    Pending,
    /// It is not committed and never can be, for this reason.
    Lost(String),
}

/// A prepared participant as the intent records it, preconditions included.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    /// The [`ParticipantKind::name`] that reads it.
    pub kind: String,
    pub frame: Vec<u8>,
}

impl Recipe {
    pub fn new(kind: &ParticipantKind, value: &impl Stored) -> Result<Recipe, Fault> {
        Ok(Recipe { kind: kind.name.to_owned(), frame: frame::encode(value)? })
    }
}

/// Makes a prepared participant again from the frame of its [`Recipe`].
pub type Recover = fn(&[u8], &Environment) -> Result<Box<dyn Participant>, Fault>;

/// A kind of participant that recovery can find in the registry.
pub struct ParticipantKind {
    /// Stored in intents, so it never changes.
    pub name: &'static str,
    pub recover: Recover,
    /// Removes what a crash has left at a place that was [listed](super::Staging::list), if the place is of its kind.
    pub sweep: fn(&[u8], &Environment),
}
