//! The Write phase's last part: a two-phase commit that makes staged writes visible, all or nothing, through any crash.
//!
//! Every [`Participant`] is prepared. The *intent* is recorded: each one's [`Recipe`], and the state to save. They
//! commit in their [`CommitOrder`], and the state is saved, which ends the intent. A start that finds an intent makes the
//! participants again, asks each for its [`Fate`], and finishes the phase or takes it back.

mod intent;
mod participant;
mod phase;
mod recovery;
mod staging;

pub use crate::base::crash_point;
pub use participant::{CommitOrder, Fate, Participant, ParticipantKind, Recipe, Recover};
pub(crate) use phase::{Member, WritePhase};
pub(crate) use recovery::recover;
pub use staging::Staging;
