//! A database as one of an app's connections.

use std::time::Duration;

use weir_runtime::Connection;
use weir_runtime::config::{Key, Shape};

use super::engine::Engine;

pub(super) const LOCK_TIMEOUT: Key =
    Key::optional("lock_timeout", Shape::Duration, "How long to wait for another's lock. Default: `10s`.");
pub(super) const USUAL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Database {
    pub name: String,
    /// Its URL, less any secret.
    pub shown: String,
    pub engine: Box<dyn Engine>,
}

impl std::fmt::Display for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.name, self.shown)
    }
}

impl Connection for Database {}
