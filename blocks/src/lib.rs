//! Weir's blocks, one to a file: each is a declaration, a bind that checks it, and one function over a chunk.

mod comment;
mod exit;
mod filter;
mod gateway;
mod group;
mod log;
mod output;
mod reject;
mod set;
mod summary;
mod write;

use weir_runtime::Registry;

/// Adds every block.
pub fn register(registry: &mut Registry) {
    registry.blocks.extend([
        &set::KIND,
        &gateway::KIND,
        &filter::KIND,
        &group::KIND,
        &comment::KIND,
        &log::KIND,
        &reject::KIND,
        &exit::KIND,
        &write::KIND,
        &output::KIND,
    ]);
}
