//! SQLite and PostgreSQL.

use weir_runtime::Registry;

pub(crate) fn register(_: &mut Registry) {}

use weir_runtime::{config::*, *};
pub fn check_statement(_: &Node, _: &Environment) -> Vec<Diagnostic> {
    vec![]
}
pub fn run_statement(_: &Node, _: &Environment) -> Result<Vec<(String, weir_expr::Value)>, Fault> {
    todo!()
}
pub fn file_of(_: &Node, _: &Environment) -> Option<String> {
    None
}
pub fn describe_mark(_: &str, _: &[u8]) -> Result<Option<weir_expr::Value>, Fault> {
    todo!()
}
pub fn mark_at(_: &str, _: &str) -> Result<store::Change, Fault> {
    todo!()
}
