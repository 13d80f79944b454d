//! Finds the keys of a lookup that the database cannot parse, such as `nowhere` for an `inet`. They match nothing.

use std::sync::Mutex;

use weir_expr::Column;
use weir_runtime::{Fault, locked};

use super::engine::{DbColumn, DbConnection, DbResult, Failure};
use super::session::Session;

/// It has a connection of its own, since a statement that fails would end the flow's transaction.
#[derive(Default)]
pub(super) struct KeyCheck(Mutex<Option<Box<dyn DbConnection>>>);

impl KeyCheck {
    /// Makes those keys null.
    pub fn clear_invalid(&self, session: &Session, column: &DbColumn, keys: &mut Column) -> Result<(), Fault> {
        let given: Vec<u32> = (0..keys.len() as u32).filter(|&row| !keys.is_null(row as usize)).collect();
        let invalid = session.database.or_fault(self.invalid(session, column, keys, &given))?;
        if !invalid.is_empty() {
            keys.scatter(&invalid, &Column::nulls(keys.ty, invalid.len()));
        }
        Ok(())
    }

    /// Those of `rows` whose keys are refused, found by halving.
    fn invalid(&self, session: &Session, column: &DbColumn, keys: &Column, rows: &[u32]) -> DbResult<Vec<u32>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let Some(probe) = session.engine().key_probe(column, keys, rows) else { return Ok(Vec::new()) };
        let answer = session.connected(&mut locked(&self.0), false)?.rows(&probe, &[], usize::MAX);
        match answer {
            Ok(_) => Ok(Vec::new()),
            Err(Failure::Refused(_)) if rows.len() == 1 => Ok(rows.to_vec()),
            Err(Failure::Refused(_)) => {
                let (first, second) = rows.split_at(rows.len() / 2);
                Ok([self.invalid(session, column, keys, first)?, self.invalid(session, column, keys, second)?].concat())
            }
            Err(failure) => Err(failure),
        }
    }
}
