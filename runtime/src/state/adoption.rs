//! The user's word that saved state belongs to a flow, whatever has changed.

use serde::{Deserialize, Serialize};

use crate::base::Fault;
use crate::store::frame::Stored;
use crate::store::{Change, Kind, StateStore};

/// The user's word that the flow's saved state is its own, whatever has changed. It lasts until a Write phase.
#[derive(Serialize, Deserialize)]
struct Adoption;

impl Stored for Adoption {
    const VERSION: u32 = 1;
}

/// The change by which a flow's next start takes its saved state as it is.
pub fn adopt() -> Result<Change, Fault> {
    Change::save(Kind::Adoption, "", &Adoption)
}

/// Gives one flow's saved state to another, which has taken its place. Neither may be running.
pub fn adopt_flow(from: &StateStore, to: &StateStore) -> Result<(), Fault> {
    from.move_to(to, &Kind::OF_A_FLOW)
}
