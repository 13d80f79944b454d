//! Counts rows. `from` is a query from its `FROM` on.

use weir_expr::Type;

use super::engine::{DbColumn, DbConnection, DbResult, Dialect, Query, WireFormat, decoded_whole};

pub(super) fn count(connection: &mut dyn DbConnection, from: &str) -> DbResult<i64> {
    let query = Query::of(format!("SELECT count(*) {from}"));
    let (rows, _) = connection.rows(&query, &[DbColumn::new("count", Type::Int, "", WireFormat::Usual)], usize::MAX)?;
    let columns = decoded_whole(rows)?;
    Ok(columns[0].values::<i64>().first().copied().flatten().unwrap_or_default())
}

/// Whether [`count`] would find a row.
pub(super) fn finds_any(connection: &mut dyn DbConnection, dialect: &dyn Dialect, from: &str) -> DbResult<bool> {
    let first_row = dialect.limited(&format!("SELECT 1 AS one {from}"), 1);
    Ok(count(connection, &format!("FROM ({first_row}) first_row"))? > 0)
}
