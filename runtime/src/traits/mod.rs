//! What a block, a source and a target implement, and the chunks of records that they work on.

mod block;
pub(crate) mod chunk;
pub(crate) mod effects;
mod error_row_input;
pub(crate) mod held;
mod key_guard;
pub(crate) mod log_entries;
pub(crate) mod source;
pub(crate) mod target;

pub use block::{Block, Fold, Order, RowCheck, Saves, Step};
pub use chunk::Chunk;
pub use effects::{Exit, Position};
pub use error_row_input::{ErrorRowInput, ValueFormat};
pub use key_guard::{KeyGuard, Veto};
