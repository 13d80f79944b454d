//! Writes rows to SQLite, many to a statement where that gives the result of one at a time.

use std::ops::Range;
use std::sync::Arc;

use rusqlite::{CachedStatement, Connection, ErrorCode, Result};
use weir_runtime::target::Refusal;

use super::read::Gathering;
use super::values::{bind, bind_loose, equals, is_time};
use crate::database::engine::{Action, DbColumn, Failure, Outcome, Part, Write};

/// About this many values go in one statement.
const VALUES_AT_ONCE: usize = 256;

/// The statements of one write.
pub(super) struct Plan {
    /// For one row. An upsert with a second tries that if the first changes nothing.
    first: String,
    second: Option<String>,
    /// For so many rows at once.
    many: Option<(usize, String)>,
}

impl Plan {
    pub fn of(write: &Write) -> Plan {
        let (table, width) = (&write.table.sql_name, write.used.len());
        let param = |at| format!("?{}", write.used.iter().position(|used| *used == at).unwrap_or(0) + 1);
        let equal = |at, column: &DbColumn| format!("{} = {}", column.quoted(), param(at));
        let found = write.list(&write.key, " AND ", |at, column| equals(column, &column.quoted(), &param(at)));
        // An index would take two spellings of one time for two keys.
        let conflict = write.on_conflict().filter(|_| !write.key.iter().any(|&at| is_time(&write.columns[at])));
        let insert = |rows: usize| {
            let values = vec![format!("({})", vec!["?"; width].join(",")); rows].join(",");
            format!(
                "INSERT INTO {table} ({}) VALUES {values}{}",
                write.names(&write.used),
                conflict.as_deref().unwrap_or_default()
            )
        };
        let update = format!("UPDATE {table} SET {} WHERE {found}", write.list(&write.updated(), ", ", equal));
        let one = |first| Plan { first, second: None, many: None };
        match &write.action {
            Action::Execute(sql) => one(sql.clone()),
            Action::Delete => one(format!("DELETE FROM {table} WHERE {found}")),
            Action::Update { .. } => one(update),
            Action::Upsert if conflict.is_none() => Plan { second: Some(insert(1)), ..one(update) },
            _ => {
                let rows =
                    Some(VALUES_AT_ONCE / width.max(1)).filter(|rows| *rows > 1 && !write.table.needs_single_rows());
                Plan { many: rows.map(|rows| (rows, insert(rows))), ..one(insert(1)) }
            }
        }
    }
}

/// Whether an error is the row's doing. One that has ended the transaction is a fault whatever its cause.
pub(super) fn failure(database: &Connection, error: rusqlite::Error, at: Option<usize>) -> Failure {
    let is_the_rows = matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig)
    );
    if is_the_rows && !database.is_autocommit() {
        Failure::Refused(Refusal { at, reason: error.to_string() })
    } else {
        error.into()
    }
}

fn bind_rows(statement: &mut CachedStatement, part: &Part, rows: Range<usize>) -> Result<()> {
    let (write, values, mut number) = (part.write, part.payload.columns(), 0);
    let is_loose = matches!(write.action, Action::Execute(_));
    for (row, &at) in rows.flat_map(|row| write.used.iter().map(move |at| (row, at))) {
        number += 1;
        match is_loose {
            true => bind_loose(statement, number, &values[at].value(row))?,
            false => bind(statement, number, &values[at], row, write.columns[at].form)?,
        }
    }
    Ok(())
}

/// Returns whether any row was changed.
fn run(statement: &mut CachedStatement, part: &Part, rows: Range<usize>) -> Result<bool> {
    bind_rows(statement, part, rows)?;
    if statement.column_count() == 0 {
        return Ok(statement.raw_execute()? > 0);
    }
    let mut rows = statement.raw_query();
    while rows.next()?.is_some() {}
    Ok(true)
}

/// A refusal's place counts from `before`.
pub(super) fn write(database: &Connection, plan: &Plan, part: &Part, before: usize) -> Outcome<()> {
    let (mut next, end) = (part.rows.start, part.rows.end);
    if let Some((count, sql)) = plan.many.as_ref().filter(|(count, _)| *count <= part.rows.len()) {
        let mut statement = database.prepare_cached(sql)?;
        while next + count <= end {
            if let Err(error) = run(&mut statement, part, next..next + count) {
                // The statement has undone itself, so its rows can go one by one to find which it was.
                match failure(database, error, None) {
                    Failure::Refused(_) => break,
                    fault => return Err(fault),
                }
            }
            next += count;
        }
    }
    let (mut first, mut second) = (
        database.prepare_cached(&plan.first)?,
        plan.second.as_ref().map(|sql| database.prepare_cached(sql)).transpose()?,
    );
    for row in next..end {
        let place = before + row - part.rows.start;
        let run = |statement| run(statement, part, row..row + 1).map_err(|error| failure(database, error, Some(place)));
        match (run(&mut first)?, &mut second) {
            (false, Some(second)) => drop(run(second)?),
            // A view's triggers do not count as changes.
            (false, None)
                if part.write.action == (Action::Update { must_match: true }) && !part.write.table.shares_rows =>
            {
                return Err(part.write.unmatched(place));
            }
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn write_returning(database: &Connection, plan: &Plan, part: &Part) -> Outcome<Gathering> {
    let columns: Arc<[_]> = part.write.table.columns.as_slice().into();
    let names = columns.iter().map(|column| column.quoted()).collect::<Vec<_>>().join(", ");
    let stored = |sql: &str| {
        let mut statement = database.prepare_cached(&format!("{sql} RETURNING {names}"))?;
        bind_rows(&mut statement, part, part.rows.clone())?;
        Gathering::of(&mut statement.raw_query(), &columns, usize::MAX).map(|(rows, _)| rows)
    };
    let stored = |sql| stored(sql).map_err(|error| failure(database, error, Some(0)));
    match (stored(&plan.first)?, &plan.second) {
        (none, Some(second)) if none.is_empty() => stored(second),
        (none, None) if none.is_empty() && part.write.action == (Action::Update { must_match: true }) => {
            Err(part.write.unmatched(0))
        }
        (rows, _) => Ok(rows),
    }
}
