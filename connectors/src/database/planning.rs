//! The columns of a table that has yet to be made.

use std::sync::{Arc, OnceLock};

use weir_runtime::Discovery;
use weir_runtime::target::TargetSchema;

use super::engine::{DbColumn, TableInfo};
use super::session::Session;

/// The columns of the flow's query, and the identity of their database, if it reads one.
#[derive(Default)]
pub(super) struct QueryColumns(OnceLock<(String, Vec<DbColumn>)>);

impl QueryColumns {
    pub fn of(discovery: &mut Discovery) -> Arc<QueryColumns> {
        discovery.resource("the columns of the query", QueryColumns::default)
    }

    pub fn note(&self, session: &Session, columns: &[DbColumn]) {
        self.0.get_or_init(|| (session.engine().identity(), columns.to_vec()));
    }
}

/// A column for each field of a block. `earlier` is the table as the blocks before it would make it.
pub(super) fn new_columns(
    session: &Session,
    schema: &TargetSchema,
    query: &QueryColumns,
    earlier: Option<&TableInfo>,
) -> Vec<DbColumn> {
    let engine = session.engine();
    let like_its_source = |at: usize| {
        let (identity, columns) = query.0.get()?;
        let source = columns.get((*schema.origins.get(at)?)?)?;
        engine.column_like(source, *identity == engine.identity())
    };
    let mut columns = Vec::new();
    for (at, field) in schema.columns.iter().enumerate() {
        let column = like_its_source(at).unwrap_or_else(|| engine.new_column(field));
        columns.push(DbColumn { name: field.name.clone(), may_have_default: false, is_unchecked: true, ..column });
    }
    // A column then has one type, which every block must encode for.
    if engine.capabilities().enforces_types {
        for known in earlier.iter().flat_map(|table| &table.columns) {
            match columns.iter_mut().find(|column| column.name == known.name) {
                Some(column) => *column = known.clone(),
                None => columns.push(known.clone()),
            }
        }
    }
    columns
}
