//! How a later start tells whether a transaction was committed, with nothing stored in the database.
//!
//! The server remembers the fate of each transaction id. But after a crash, a failover or a restore it gives out again
//! the ids that it has lost, so "committed" may be said of a stranger's transaction. A transaction therefore signs itself:
//! it makes some subtransactions, each with an id of its own, and rolls back a random choice of them. Only if all those
//! ids have the fates that were chosen is the commit its own. This needs no second connection and no extra flush.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type as PgType;
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::database::engine::{DbResult, Failure, Proof};

/// Strangers match by chance at most once in 2^24 times. Those that are kept stay well within the 64 subtransactions
/// that the server tracks cheaply.
const SUBTRANSACTIONS: usize = 24;

/// A subtransaction gets its id by writing, and the row tells which it got. Behind a pooler the table may be there already.
const SIGNING_TABLE: &str = "SET LOCAL client_min_messages = warning;
    CREATE TEMPORARY TABLE IF NOT EXISTS weir_signature () ON COMMIT DELETE ROWS;";

const STARTED: &str = "extract(epoch FROM pg_postmaster_start_time())::text";

/// The cluster and the database, by numbers that outlast a failover and a change of name.
pub(super) async fn database_id(client: &Client) -> DbResult<String> {
    let sql = "SELECT oid::text, has_function_privilege('pg_control_system()', 'EXECUTE')
        FROM pg_database WHERE datname = current_database()";
    let row = client.query_typed_one(sql, &[]).await?;
    let mut id: String = row.try_get(0)?;
    if row.try_get(1)? {
        let cluster = client.query_typed_one("SELECT system_identifier FROM pg_control_system()", &[]).await?;
        id += &format!(" of {}", cluster.try_get::<_, i64>(0)?);
    }
    Ok(id)
}

/// Signs the open transaction. The text is its id, then `+ID` or `-ID` for each subtransaction that is kept or rolled
/// back. A user who may make no temporary table gets `@TIME` instead, which is when the server started.
pub(super) async fn sign(client: &Client) -> DbResult<String> {
    let sql = format!(
        "SELECT pg_current_xact_id()::text::int8, {STARTED},
            has_database_privilege(current_database(), 'TEMPORARY') AND current_setting('transaction_read_only') = 'off'"
    );
    let row = client.query_typed_one(&sql, &[]).await?;
    let id: i64 = row.try_get(0)?;
    if !row.try_get::<_, bool>(2)? {
        return Ok(format!("{id} @{}", row.try_get::<_, &str>(1)?));
    }
    // The first is always rolled back, since strangers most often all commit.
    let choices: Vec<bool> = (0..=SUBTRANSACTIONS).map(|at| at > 0 && fastrand::bool()).collect();
    let mut sql = SIGNING_TABLE.to_owned();
    for &is_kept in &choices {
        sql += "SAVEPOINT s; INSERT INTO pg_temp.weir_signature DEFAULT VALUES RETURNING xmin;";
        sql += if is_kept { "RELEASE s;" } else { "ROLLBACK TO s; RELEASE s;" };
    }
    let answers = client.simple_query(&sql).await?;
    let short_ids = answers.iter().filter_map(|answer| match answer {
        SimpleQueryMessage::Row(row) => row.get(0)?.parse::<u32>().ok(),
        _ => None,
    });
    let mut text = id.to_string();
    for (short_id, is_kept) in short_ids.zip(choices) {
        // A row has only the low half of an id.
        let own = id + i64::from(short_id.wrapping_sub(id as u32));
        text += &format!(" {}{own}", if is_kept { '+' } else { '-' });
    }
    Ok(text)
}

/// Whether the transaction was committed; `None` while it is in progress.
pub(super) async fn was_committed(client: &Client, proof: &Proof) -> DbResult<Option<bool>> {
    let mut words: Vec<&str> = proof.text.split(' ').collect();
    let started = words.pop_if(|word| word.starts_with('@')).map(|word| &word[1..]);
    let ids: Result<Vec<i64>, _> = words.iter().map(|word| word.parse()).collect();
    let Ok(ids) = ids else { return Err(Proof::of_another_database()) };
    if proof.database.is_some() && proof.database != Some(database_id(client).await?) {
        return Err(Proof::of_another_database());
    }
    let server = client.query_typed_one(&format!("SELECT pg_is_in_recovery(), {STARTED}"), &[]).await?;
    let unknown = |why: &str| Failure::fault(format!("the fate of transaction {} is not known: {why}", words[0]));
    match matches_signature(client, &ids).await? {
        Match::Forgotten => Err(unknown("it is too old for the server")),
        Match::InProgress => Ok(None),
        Match::No if server.try_get(0)? => Err(unknown("the server is a standby, which may be behind")),
        Match::No => Ok(Some(false)),
        Match::Yes if started.is_some() && started != Some(server.try_get(1)?) => Err(unknown(
            "the server has restarted, and the user may make no temporary table to sign a transaction with",
        )),
        Match::Yes => Ok(Some(true)),
    }
}

enum Match {
    Yes,
    No,
    InProgress,
    Forgotten,
}

/// Whether the positive ids are committed, and the negative ones rolled back.
async fn matches_signature(client: &Client, ids: &[i64]) -> DbResult<Match> {
    let sql = "SELECT id > 0, pg_xact_status(abs(id)::text::xid8) FROM unnest($1) id";
    let rows = match client.query_typed(sql, &[(&ids, PgType::INT8_ARRAY)]).await {
        // An id that is yet to be given out.
        Err(error) if error.code() == Some(&SqlState::INVALID_PARAMETER_VALUE) => return Ok(Match::No),
        rows => rows?,
    };
    let mut found = Match::Yes;
    for row in rows {
        match (row.try_get(0)?, row.try_get(1)?) {
            (_, None) => return Ok(Match::Forgotten),
            (true, Some("aborted")) | (false, Some("committed")) => return Ok(Match::No),
            (_, Some("in progress")) => found = Match::InProgress,
            _ => {}
        }
    }
    Ok(found)
}
