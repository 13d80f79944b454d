//! What a flow remembers between runs, and the rules for going on from it.
//!
//! A Write phase saves the source's position, and with `commit` a [`Checkpoint`]. `decision.rs` says which of these each
//! ending saves. When the source must go back, `positions.rs` keeps each target from getting a row twice. At the next
//! start, `execution/start.rs` checks that the state still belongs to the flow.

mod adoption;
pub mod calls;
mod checkpoint;
pub(crate) mod decision;
mod finished;
mod params;
mod persisted;
pub(crate) mod positions;
mod segments;
mod trail;

pub use adoption::{adopt, adopt_flow};
pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::{Memory, SavedTarget};
pub(crate) use finished::Finished;
pub use finished::PublishedCounts;
pub(crate) use params::Params;
pub(crate) use persisted::{Persisted, Snapshot};
pub use persisted::{PersistedGroups, copy_persisted, forget_checkpoint, persisted_groups};
pub use positions::{forget_groups, targets_ahead};
pub use segments::Segments;
pub(crate) use segments::{Series, forget_other_segments};
