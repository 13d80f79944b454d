//! HTTP APIs: a paged source, the `request` block, and webhooks.

mod api;
mod auth;
mod echoes;
mod endpoint;
mod exchange;
mod headers;
mod journaled;
mod pager;
mod path;
mod request;
mod source;
mod unfollowed;

pub use api::post_webhook;
use weir_runtime::Registry;

pub(crate) fn register(registry: &mut Registry) {
    registry.connections.push(&api::CONNECTION);
    registry.sources.push(&source::KIND);
    registry.blocks.push(&request::BLOCK);
}
