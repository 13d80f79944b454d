//! Log rotation: the files that a followed file turns into, their order, and reading one while it happens.

mod growing;
mod names;
mod order;

pub(in crate::files) use growing::{GrowingReader, HeldFile};
pub(super) use names::{FolderEntry, Rotations};
pub(super) use order::{EarlierFiles, next_after};
