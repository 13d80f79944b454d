//! How a later start tells whether a transaction was committed: by a row that it wrote.
//!
//! Each connection has its own row, and removes it when the flow ends, so only a crash leaves one behind. A row's
//! number is the time of its making. Numbers below [`FIRST`] are those of Weir 0.1.0, and [`EVICTED`].

use rusqlite::{Connection, OptionalExtension, Result};
use weir_expr::Moment;

const TABLE: &str = "_weir_commits";
const FIRST: i64 = 1 << 32;
/// The row that holds the number of the last one to be evicted.
const EVICTED: i64 = -1;
const MOST_ROWS: usize = 1000;

/// Writes a row in place of the last one of `writer`, and gives its text.
pub(super) fn write(database: &Connection, writer: &str) -> Result<String> {
    database.execute_batch(&format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (flow INTEGER PRIMARY KEY, receipt TEXT NOT NULL)"
    ))?;
    let now = Moment::now().to_micros().unwrap_or_default().max(FIRST);
    let next = format!("SELECT max(?, coalesce(max(flow), 0) + 1) FROM {TABLE}");
    let number: i64 = database.query_row(&next, [now], |row| row.get(0))?;
    delete_rows_of(database, writer)?;
    let text = format!("{writer} {number}");
    database.execute(&format!("INSERT INTO {TABLE} VALUES (?, ?)"), (number, &text))?;

    let surplus =
        format!("SELECT flow FROM {TABLE} WHERE flow >= {FIRST} ORDER BY flow DESC LIMIT 1 OFFSET {MOST_ROWS}");
    if let Some(last) = database.query_row(&surplus, [], |row| row.get::<_, i64>(0)).optional()? {
        database.execute_batch(&format!(
            "DELETE FROM {TABLE} WHERE flow BETWEEN {FIRST} AND {last}; REPLACE INTO {TABLE} VALUES ({EVICTED}, {last})"
        ))?;
    }
    Ok(text)
}

fn delete_rows_of(database: &Connection, writer: &str) -> Result<()> {
    database.execute(&format!("DELETE FROM {TABLE} WHERE instr(receipt, ?) = 1"), [writer]).map(drop)
}

/// Removes the row of `writer`, and the table if that leaves it empty, in a transaction of its own.
pub(super) fn remove(database: &Connection, writer: &str) -> Result<()> {
    if !database.is_autocommit() {
        database.execute_batch("ROLLBACK")?;
    }
    database.execute_batch("BEGIN IMMEDIATE")?;
    delete_rows_of(database, writer)?;
    if !database.prepare(&format!("SELECT 1 FROM {TABLE}"))?.exists([])? {
        database.execute_batch(&format!("DROP TABLE {TABLE}"))?;
    }
    database.execute_batch("COMMIT")
}

/// Whether the row was committed; `None` if it may have been evicted.
pub(super) fn find(database: &Connection, text: &str) -> Result<Option<bool>> {
    if !database.table_exists(None, TABLE)? {
        return Ok(Some(false));
    }
    if database.prepare(&format!("SELECT 1 FROM {TABLE} WHERE receipt = ?"))?.exists([text])? {
        return Ok(Some(true));
    }
    let number = text.split_once(' ').and_then(|(_, number)| number.parse::<i64>().ok());
    let evicted = format!("SELECT 1 FROM {TABLE} WHERE flow = {EVICTED} AND CAST(receipt AS INTEGER) >= ?");
    Ok(if database.prepare(&evicted)?.exists([number])? { None } else { Some(false) })
}
