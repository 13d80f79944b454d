//! The transactions that are open on a server, as far as any user may know them.

use std::time::{Duration, Instant};

use tokio_postgres::{Client, Error, Row};
use weir_expr::Moment;

use crate::database::engine::{Activity, OpenTransaction};

/// Most transactions end this soon, and then need not be remembered.
const GRACE: Duration = Duration::from_millis(200);

/// A transaction holds a lock on its virtual id from its start, before it has written. Of these columns, only
/// `xact_start` needs a privilege. A standby knows only the ids of the primary's transactions that have written.
const OPEN: &str = "
    SELECT l.pid || ' ' || l.virtualxid, false,
        (extract(epoch FROM coalesce(a.xact_start, pg_postmaster_start_time())) * 1e6)::int8
    FROM pg_locks l JOIN pg_stat_activity a USING (pid)
    WHERE l.locktype = 'virtualxid' AND l.virtualxid = l.virtualtransaction AND l.pid <> pg_backend_pid()
        AND a.datname = current_database() AND a.usesysid IS NOT NULL AND NOT pg_is_in_recovery()
    UNION ALL
    SELECT transaction::text, true, NULL FROM pg_prepared_xacts WHERE database = current_database()
    UNION ALL
    SELECT id::text, false, NULL FROM pg_current_snapshot() s,
        generate_series(pg_snapshot_xmin(s)::text::int8, pg_snapshot_xmax(s)::text::int8 - 1) id
    WHERE pg_is_in_recovery() AND pg_xact_status(id::text::xid8) = 'in progress'";

async fn open(client: &Client) -> Result<Vec<OpenTransaction>, Error> {
    let rows = client.query_typed(OPEN, &[]).await?;
    let transaction = |row: &Row| {
        let began = row.try_get::<_, Option<i64>>(2)?.and_then(|micros| Moment::from_units(micros, 1_000_000));
        Ok(OpenTransaction { name: row.try_get(0)?, is_renamed: row.try_get(1)?, began })
    };
    rows.iter().map(transaction).collect()
}

/// See [`crate::database::engine::DbConnection::activity`].
pub(super) async fn activity(client: &Client, known: &[&str]) -> Result<Activity, Error> {
    let micros = client.query_typed_one("SELECT (extract(epoch FROM now()) * 1e6)::int8", &[]).await?.try_get(0)?;
    let now = Moment::from_units(micros, 1_000_000).unwrap_or_else(Moment::now);
    let started = Instant::now();
    let mut still_open = open(client).await?;
    while started.elapsed() < GRACE && still_open.iter().any(|transaction| !known.contains(&&*transaction.name)) {
        tokio::time::sleep(GRACE / 8).await;
        let mut current = open(client).await?;
        current.retain(|one| one.is_renamed || still_open.iter().any(|other| other.name == one.name));
        still_open = current;
    }
    Ok(Activity { now, open: still_open })
}
