//! Weir's blocks, one to a file: each is a declaration, a bind that checks it, and one function over a chunk.

mod aggregate;
mod as_of;
mod comment;
mod dedupe;
mod drop;
mod exception;
mod exit;
mod fetch;
mod filter;
mod for_each_child;
mod gateway;
mod group;
mod groups;
mod index;
mod iterations;
mod log;
mod lookup;
mod lookup_cache;
mod matcher;
mod output;
mod parallel;
mod pivot;
mod reject;
mod remembered;
mod rename;
mod repeat;
mod running;
mod seen_keys;
mod set;
mod similar;
mod sort;
mod sorting;
mod spill;
mod summary;
mod top;
mod unpivot;
mod window;
mod write;
mod written_keys;

use weir_runtime::Registry;

/// Adds every block.
pub fn register(registry: &mut Registry) {
    registry.blocks.extend([
        &set::KIND,
        &rename::KIND,
        &drop::KIND,
        &gateway::KIND,
        &filter::KIND,
        &group::KIND,
        &comment::KIND,
        &log::KIND,
        &reject::KIND,
        &exit::KIND,
        &lookup::KIND,
        &fetch::KIND,
        &for_each_child::KIND,
        &unpivot::KIND,
        &repeat::LOOP,
        &repeat::CONTINUE,
        &repeat::BREAK,
        &write::KIND,
        &output::KIND,
        &aggregate::KIND,
        &exception::KIND,
        &sort::KIND,
        &dedupe::KIND,
        &top::KIND,
        &running::KIND,
    ]);
}
