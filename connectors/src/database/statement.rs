//! A statement on its own, as a workflow's `sql` step runs it.

use weir_expr::Value;
use weir_runtime::config::{Diagnostic, Node, Placed, Setting, Unresolved};
use weir_runtime::{Environment, Fault, settings};

use super::engine::{Database, DbConnection, DbResult, Dialect, Query, decoded_whole};
use super::sql::Statement;

const NO_DATABASE: &str = "is not a database";

settings! {
    /// The settings of a `sql` step.
    pub struct SqlStep {
        /// The database.
        connection: Placed<String>,
        /// The statement.
        sql: Placed<String>,
    }
}

/// The step's mistakes. It opens nothing.
pub fn check_statement(node: &Node, environment: &Environment) -> Vec<Diagnostic> {
    let Some(step) = SqlStep::read(node) else { return Vec::new() };
    let database = Database::named(&step.connection, environment, NO_DATABASE);
    let dialect = database.as_ref().ok().map(|database| &*database.engine as &dyn Dialect);
    let statement = Statement::parse(&step.sql, dialect);
    let mut found = Vec::new();
    if let Err(why) = statement.bound(&environment.variables) {
        found.push(Diagnostic::error(&step.sql.at, why));
    }
    if statement.is_several && !statement.names.is_empty() {
        let mistake = Diagnostic::error(&step.sql.at, "`$name`s can be bound only in one statement alone");
        found.push(mistake.help("give each statement a step"));
    }
    if let Err(Unresolved::Mistake(why, help)) = database {
        found.push(Diagnostic::error(&step.connection.at, why).maybe_help(help));
    }
    found
}

/// The file that the statement's database is in, if it is in one.
pub fn file_of(node: &Node, environment: &Environment) -> Option<String> {
    Database::named(&SqlStep::read(node)?.connection, environment, NO_DATABASE).ok()?.engine.locked_file()
}

/// Runs the statement, and gives its first row. Several statements run in one transaction, and give none.
pub fn run_statement(node: &Node, environment: &Environment) -> Result<Vec<(String, Value)>, Fault> {
    let step = SqlStep::read(node).ok_or_else(|| Fault::new("a `sql` step needs `connection` and `sql`"))?;
    let database = Database::needed(&step.connection, environment, NO_DATABASE)?;
    let statement = Statement::parse(&step.sql, Some(&*database.engine));
    let query = statement.bound(&environment.variables).map_err(Fault::new)?;
    let mut connection = database.or_fault(database.engine.connect(&environment.cancel, true))?;
    if statement.is_several {
        database.or_fault(run_script(&mut *connection, &statement))?;
        return Ok(Vec::new());
    }
    database.or_fault(first_row(&mut *connection, &query))
}

fn run_script(connection: &mut dyn DbConnection, script: &Statement) -> DbResult<()> {
    if script.verb == "BEGIN" {
        return connection.run(&script.text);
    }
    connection.begin()?;
    connection.run(&script.text)?;
    Ok(connection.commit()?)
}

fn first_row(connection: &mut dyn DbConnection, query: &Query) -> DbResult<Vec<(String, Value)>> {
    let columns = connection.columns(query)?;
    let (rows, _) = connection.rows(query, &columns, 0)?;
    let named = columns.into_iter().zip(decoded_whole(rows)?);
    Ok(named.filter(|(_, values)| !values.is_empty()).map(|(column, values)| (column.name, values.value(0))).collect())
}
