//! Finds the keys of a lookup that the database cannot parse, such as `nowhere` for an `inet`. They match nothing.

use std::sync::Mutex;

use weir_expr::Column;
use weir_runtime::{Fault, OrFault, locked};

use super::engine::{DbColumn, Engine, Failure, Link, Outcome, Query};
use super::session::Session;

/// It has a link of its own, since a statement that fails would end the flow's transaction.
#[derive(Default)]
pub(super) struct KeyCheck(Mutex<Option<Box<dyn Link>>>);

impl KeyCheck {
    /// Makes those keys null.
    pub fn clear_invalid(&self, session: &Session, column: &DbColumn, keys: &mut Column) -> Result<(), Fault> {
        let engine = &*session.database.engine;
        if !engine.parses_key(column) {
            return Ok(());
        }
        let given: Vec<u32> = (0..keys.len() as u32).filter(|&row| !keys.is_null(row as usize)).collect();
        let mut own = locked(&self.0);
        let link =
            session.link(&mut own, false).or_fault(&session.database).map_err(crate::database::engine::classified)?;
        let invalid = invalid(link, engine, column, keys, &given)
            .or_fault(&session.database)
            .map_err(crate::database::engine::classified)?;
        if !invalid.is_empty() {
            keys.scatter(&invalid, &Column::nulls(keys.ty, invalid.len()));
        }
        Ok(())
    }
}

/// Those of `rows` whose keys are refused, found by halving.
fn invalid(
    link: &mut dyn Link,
    engine: &dyn Engine,
    column: &DbColumn,
    keys: &Column,
    rows: &[u32],
) -> Outcome<Vec<u32>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let mut params = Vec::new();
    let set = engine.key_set(std::slice::from_ref(column), vec![keys.take(rows)], &mut params);
    let text = format!(
        "SELECT FROM {}(SELECT NULL::{} AS {}) t WHERE {}",
        set.table.map_or(String::new(), |table| format!("{table}, ")),
        column.declared,
        column.quoted(),
        set.tests.join(" AND ")
    );
    match link.rows(&Query { text, params }, &[], usize::MAX) {
        Ok(_) => Ok(Vec::new()),
        Err(Failure::Refused(_)) if rows.len() == 1 => Ok(rows.to_vec()),
        Err(Failure::Refused(_)) => {
            let (first, second) = rows.split_at(rows.len() / 2);
            Ok([invalid(link, engine, column, keys, first)?, invalid(link, engine, column, keys, second)?].concat())
        }
        Err(fault) => Err(fault),
    }
}
