//! A statement on its own, as a workflow's `sql` step runs it.

use std::any::Any;
use std::sync::Arc;

use weir_expr::Value;
use weir_runtime::config::{Diagnostic, Node, Unresolved};
use weir_runtime::{Environment, Fault, OrFault};

use super::connection::Database;
use super::engine::decoded_whole;
use super::sql::Statement;

fn database(node: &Node, environment: &Environment) -> Result<Arc<Database>, Unresolved> {
    let name = node.text("connection").unwrap_or_default();
    let connection: Arc<dyn Any + Send + Sync> = environment.connections.get(name, environment)?;
    connection.downcast().map_err(|_| Unresolved::Mistake(format!("`{name}` is not a database"), None))
}

/// The mistakes of `{connection, sql}`. It opens nothing.
pub fn check_statement(node: &Node, environment: &Environment) -> Vec<Diagnostic> {
    let (statement, at) = (Statement::parse(node.text("sql").unwrap_or_default(), '$'), node.place_of("sql"));
    let mut found: Vec<_> =
        statement.bound(&environment.variables).err().map(|why| Diagnostic::error(at, why)).into_iter().collect();
    if statement.is_several && !statement.names.is_empty() {
        found.push(
            Diagnostic::error(at, "`$name`s can be bound only in one statement alone")
                .help("give each statement a step"),
        );
    }
    if let (Some(name), Err(Unresolved::Mistake(why, help))) = (node.get("connection"), database(node, environment)) {
        found.push(Diagnostic::error(&name.at, why).maybe_help(help));
    }
    found
}

/// The file that the statement's database is in, if it is in one.
pub fn file_of(node: &Node, environment: &Environment) -> Option<String> {
    database(node, environment).ok()?.engine.file().map(|file| file.display().to_string())
}

/// Runs the statement, and gives its first row. Several statements run in one transaction, and give none.
pub fn run_statement(node: &Node, environment: &Environment) -> Result<Vec<(String, Value)>, Fault> {
    let database = database(node, environment)
        .map_err(|(Unresolved::Mistake(why, _) | Unresolved::Missing(why))| Fault::new(why))?;
    let statement = Statement::parse(node.text("sql").unwrap_or_default(), database.engine.placeholder());
    let query = statement.bound(&environment.variables).map_err(Fault::new)?;
    let first_row = || {
        let mut link = database.engine.connect(&environment.cancel, true)?;
        if statement.is_several {
            let is_bare = statement.verb() != "BEGIN";
            is_bare.then(|| link.begin()).transpose()?;
            link.run(&query.text)?;
            return is_bare.then(|| link.commit()).transpose().map(|_| Vec::new()).map_err(|(failure, _)| failure);
        }
        let columns = link.columns(&query)?;
        let values = decoded_whole(link.rows(&query, &columns, 0)?.0)?;
        Ok(columns
            .into_iter()
            .zip(values)
            .filter(|(_, values)| !values.is_empty())
            .map(|(column, values)| (column.name, values.value(0)))
            .collect())
    };
    first_row().or_fault(&database).map_err(crate::database::engine::classified)
}
