//! The kinds of database. Each implements the traits in `engine`, and passes the conformance suite for databases.

mod fit;
mod postgres;
mod shared_sql;
mod sqlite;

use std::time::Duration;

use weir_runtime::{ConnectionKind, settings};

pub(super) static CONNECTIONS: [&ConnectionKind; 2] = [&sqlite::CONNECTION, &postgres::CONNECTION];

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);

settings! {
    struct LockSettings {
        /// How long to wait for another's lock. Default: `10s`.
        lock_timeout: Option<Duration>,
    }
}
