//! HTTP APIs: a paged source, the `request` block, and webhooks.
//!
//! All three go through `Api::call`, which is built in layers:
//!
//! | Module | Does |
//! |---|---|
//! | `transport` | Sends one request and reads its reply |
//! | `exchange` | Follows redirects, renews tokens, and classifies what went wrong |
//! | `retry` | Tries again after a transient fault |

mod api;
mod auth;
mod call;
mod exchange;
mod headers;
mod journal;
mod more_pages;
mod pager;
mod paging;
mod path;
mod rate;
mod redact;
mod request;
mod retry;
mod source;
mod transport;

pub use api::post_webhook;
use weir_runtime::Registry;

pub(crate) fn register(registry: &mut Registry) {
    registry.connections.push(&api::CONNECTION);
    registry.sources.push(&source::KIND);
    registry.blocks.push(&request::BLOCK);
}
