//! Log rotation: the files that a followed file turns into, their order, and reading one while it happens.

mod growing;
mod names;
mod order;

pub(super) use growing::{Growing, Trail};
pub(super) use names::{Neighbour, Rotations};
pub(super) use order::{Past, next_after};
