//! Makes the tables that a flow is the first to write, when others may be about to make them too.

use super::engine::{DbColumn, Engine, Failure, Form, Link, Outcome, TableInfo, finds_any};
use super::table::{TableTarget, on_table, one_for_each_table};

/// Makes the missing tables, for which it must be the link's turn. Returns the SQL names of those that it made.
pub(super) fn make_tables(link: &mut dyn Link, targets: &[&TableTarget]) -> Outcome<Vec<String>> {
    let mut made = Vec::new();
    for target in one_for_each_table(targets, |target| target.is_new) {
        let (sql_name, writers) = (&target.write.table.sql_name, on_table(targets, &target.write.table));
        match link.table(sql_name)? {
            Some(found) => writers.iter().try_for_each(|writer| check_columns(writer, &found))?,
            None => {
                link.run(&creation(&writers))?;
                made.push(sql_name.clone());
            }
        }
    }
    Ok(made)
}

/// As [`make_tables`], in a short transaction of its own, so that other shards or workers need not wait for the load.
pub(super) fn make_tables_ahead(link: &mut dyn Link, targets: &[&TableTarget]) -> Outcome<Vec<String>> {
    let missing: Vec<&str> =
        targets.iter().filter(|target| target.is_new).map(|target| &*target.write.table.sql_name).collect();
    if missing.is_empty() {
        return Ok(Vec::new());
    }
    link.begin()?;
    link.take_turn(&missing)?;
    let made = make_tables(link, targets)?;
    link.commit().map_err(|(failure, _)| failure)?;
    Ok(made)
}

/// Drops a table that was made ahead of a load which failed. It stays if another is writing it, or has.
pub(super) fn drop_if_unused(link: &mut dyn Link, engine: &dyn Engine, sql_name: &str) -> Outcome<()> {
    link.begin()?;
    if engine.file().is_none() {
        // The failed load's own lock takes a moment to go.
        link.run(&format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '1s'; LOCK TABLE {sql_name}"
        ))?;
    }
    if !finds_any(link, &format!("FROM {sql_name}"))? {
        link.run(&format!("DROP TABLE {sql_name}"))?;
    }
    link.commit().map_err(|(failure, _)| failure)
}

/// Lets the tables that the flow has `made` take the types of the JSON values that it has put there.
pub(super) fn narrow_json(
    link: &mut dyn Link,
    engine: &dyn Engine,
    targets: &[&TableTarget],
    made: &[String],
) -> Outcome<()> {
    for target in one_for_each_table(targets, |target| made.contains(&target.write.table.sql_name)) {
        let table = &target.write.table;
        let mut columns = columns_of(&on_table(targets, table));
        // A column that has its type from a source table keeps it.
        columns.retain(|column| column.form == Form::Jsonb && column.full_type.is_none());
        // A table that was to be replaced is gone again after an exit with an error.
        if !columns.is_empty() && link.table(&table.sql_name)?.is_some() {
            engine.narrow_json(link, &table.sql_name, &columns)?;
        }
    }
    Ok(())
}

/// Rows are encoded for the table as it was planned, so one that another has made since must be the same.
fn check_columns(writer: &TableTarget, found: &TableInfo) -> Outcome<()> {
    for planned in &writer.write.columns {
        let is_same = |column: &DbColumn| {
            weir_expr::same_name(&column.name, &planned.name)
                && column.form == planned.form
                && (column.ty == planned.ty || column.form == Form::Any)
        };
        if !found.columns.iter().any(is_same) {
            return Err(Failure::Fault(format!(
                "another program has just made {}, and without the column `{} {}`; run again to write it as it is",
                writer.shown, planned.name, planned.declared
            )));
        }
    }
    Ok(())
}

/// A new table has the columns of every block that writes it.
fn columns_of<'a>(writers: &[&'a TableTarget]) -> Vec<&'a DbColumn> {
    let mut columns: Vec<&DbColumn> = Vec::new();
    for column in writers.iter().flat_map(|writer| &writer.write.columns) {
        if !columns.iter().any(|known| known.name == column.name) {
            columns.push(column);
        }
    }
    columns
}

/// Its key is that of the first block that has one.
fn creation(writers: &[&TableTarget]) -> String {
    let columns = columns_of(writers);
    let key = writers.iter().map(|writer| &writer.write).find(|write| !write.key.is_empty());
    let columns = columns
        .iter()
        .map(|column| format!("{} {}", column.quoted(), column.full_type.as_ref().unwrap_or(&column.declared)));
    let parts: Vec<String> =
        columns.chain(key.map(|write| format!("PRIMARY KEY ({})", write.names(&write.key)))).collect();
    format!("CREATE TABLE IF NOT EXISTS {} ({})", writers[0].write.table.sql_name, parts.join(", "))
}
