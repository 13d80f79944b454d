//! `execute`: a statement for each record.

use std::sync::Arc;

use weir_expr::{Formula, Value};
use weir_runtime::config::{Diagnostic, Key, Node, Shape, Spec};
use weir_runtime::target::{Target, TargetConfig, TargetKind, TargetOutline, TargetSchema};
use weir_runtime::{Binder, BlockKind, Discovery, Role};

use super::engine::{Action, DbColumn, Form, Write};
use super::session::Session;
use super::sql::{Statement, unknown_name};
use super::table::{CONNECTION, Sweep, TableTarget};

pub(super) static BLOCK: BlockKind = BlockKind {
    spec: Spec {
        name: "execute",
        doc: "Runs a statement for each record, in the flow's transaction. A dry run leaves it out.",
        shape: Shape::Map(&[
            CONNECTION,
            Key::required("sql", Shape::Text, "One statement. Its `$name`s are bound, never spliced."),
            Key::optional("with", Shape::Named(&Shape::Formula), "Values for `$name`s, besides params and variables."),
            Key::optional("batch", Shape::Count(1), "Holds statements until there are this many."),
        ]),
        beside: &[],
        example: "execute: {connection: db, sql: update stock set qty = qty - $n where id = $id, with: {n: qty, id: id}}",
    },
    bind,
};

static KIND: TargetKind =
    TargetKind { selector: "sql", doc: "", keys: &[], configure: |node, _, _| Some(Box::new(Config(node.clone()))) };

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = node.get("execute")?;
    let (statement, at) = (Statement::parse(settings.text("sql")?, '$'), settings.place_of("sql"));
    if statement.is_several
        || ["BEGIN", "COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE", "START"]
            .contains(&&*statement.verb())
    {
        binder.note(Diagnostic::error(at, "`execute` takes one statement, which must leave the transaction to Weir"));
    }
    let mut given: Vec<(&str, &Node, Formula)> =
        settings.map("with").map(|(name, key, value)| (name, key, binder.formula(value))).collect();
    let mut columns = Vec::new();
    for name in &statement.names {
        let own = given.iter().position(|(known, ..)| known == name).map(|at| given.remove(at).2);
        let formula = own.or_else(|| {
            binder.variables().get(name).map(|variable| Formula::constant(&variable.value).widened(variable.ty))
        });
        let mistake = Diagnostic::error(at, unknown_name(name, binder.variables()))
            .help(format!("for a field, add `with: {{{name}: {name}}}`"));
        columns.push((format!("${name}"), formula.or_else(|| binder.report(mistake))?));
    }
    for (name, key, _) in given {
        binder.note(Diagnostic::error(&key.at, format!("the statement has no `${name}`")));
    }
    // Rows are counted by their first column.
    columns.extend(columns.is_empty().then(|| (String::new(), Formula::constant(&Value::Bool(true)))));
    binder.discovery().changes_anything();
    let writer = binder.writer(&KIND, settings, columns, Role::Target)?;
    binder.push(writer)
}

struct Config(Node);

impl TargetConfig for Config {
    fn discover(&self, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
        bind_target(&self.0, discovery, schema)
    }

    fn outline(&self, _variables: &weir_runtime::Variables) -> TargetOutline {
        TargetOutline { takes_any_key: true, ..TargetOutline::default() }
    }
}

fn bind_target(node: &Node, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
    let session = Session::bind(node, discovery)?;
    session.note_access(None, true, discovery);
    let statement = Statement::parse(node.text("sql")?, session.database.engine.placeholder());
    let columns = schema.columns.iter().map(|field| DbColumn::new(&field.name, field.ty, "", Form::Any)).collect();
    let (action, used) = (Action::Execute(statement.text), (0..statement.names.len()).collect());
    Some(Arc::new(TableTarget {
        shown: format!("the statement on {}", session.database.name),
        transaction: session.clone(),
        session,
        write: Arc::new(Write {
            action,
            table: Arc::default(),
            columns,
            used,
            key: Vec::new(),
            discards: Arc::default(),
        }),
        fields: schema.columns.to_vec(),
        left_out: Vec::new(),
        row_key: Vec::new(),
        is_new: false,
        sweep: Sweep::None,
        allows_empty: false,
        allowed_percent: None,
    }))
}
