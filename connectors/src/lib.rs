//! Weir's sources and targets, with the blocks that belong to one kind of connection.

pub mod database;
pub mod files;
pub mod http;
mod settings;
pub mod stream;
mod tls;

use weir_runtime::Registry;

/// Adds every connector.
pub fn register(registry: &mut Registry) {
    files::register(registry);
    database::register(registry);
    stream::register(registry);
    http::register(registry);
}
