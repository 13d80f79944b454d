//! A table as a target: which of its columns a block writes, and how.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use weir_expr::{Failures, Type, did_you_mean, find_name};
use weir_runtime::config::{Diagnostic, Key, Node, Shape};
use weir_runtime::source::Field;
use weir_runtime::target::{
    Delivery, RowsToEncode, Target, TargetConfig, TargetKind, TargetOutline, TargetSchema, Transaction,
};
use weir_runtime::{Discovery, Payload};

use super::engine::{Action, DbColumn, Form, TableInfo, Write};
use super::lacking;
use super::planning::{QueryColumns, new_columns};
use super::session::Session;

pub(super) const CONNECTION: Key = Key::required("connection", Shape::Text, "The database, from `connections`.");
pub(super) const TABLE: Key = Key::required("table", Shape::Template, "The table, as `name` or `schema.name`.");

pub(super) static KIND: TargetKind = TargetKind {
    selector: "table",
    doc: "A table, which is written in the flow's transaction.",
    keys: &[
        CONNECTION,
        TABLE,
        Key::optional("key", Shape::List(&Shape::Text), "The columns that name a row. Default: the primary key."),
    ],
    configure: |node, block, _| Some(Box::new(Config(node.clone(), block.to_owned()))),
};

/// What becomes of the rows that the flow does not write.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sweep {
    None,
    Replace,
    DeleteMissing,
}

pub(super) struct TableTarget {
    pub session: Arc<Session>,
    pub transaction: Arc<dyn Transaction>,
    pub write: Arc<Write>,
    pub fields: Vec<Field>,
    /// The fields that it is not given, because the table computes their columns.
    pub left_out: Vec<String>,
    /// The places in `fields` of those that name its row. Unlike the write's key, an insert has them too.
    pub row_key: Vec<usize>,
    pub shown: String,
    /// Whether its table has yet to be made.
    pub is_new: bool,
    pub sweep: Sweep,
    pub allows_empty: bool,
    /// The percentage of its rows that `delete_missing` may delete, if the app says.
    pub allowed_percent: Option<f64>,
}

pub(super) fn table_target(target: &dyn Target) -> Option<&TableTarget> {
    (target as &dyn Any).downcast_ref()
}

pub(super) fn on_table<'a>(targets: &[&'a TableTarget], table: &TableInfo) -> Vec<&'a TableTarget> {
    targets.iter().copied().filter(|target| target.write.table.sql_name == table.sql_name).collect()
}

/// The first of the chosen targets for each table.
pub(super) fn one_for_each_table<'a>(
    targets: &[&'a TableTarget],
    is_chosen: impl Fn(&TableTarget) -> bool,
) -> Vec<&'a TableTarget> {
    let chosen: Vec<&TableTarget> = targets.iter().copied().filter(|target| is_chosen(target)).collect();
    chosen.iter().copied().filter(|target| std::ptr::eq(on_table(&chosen, &target.write.table)[0], *target)).collect()
}

fn allowed_percent(node: &Node, discovery: &mut Discovery) -> Option<f64> {
    let (text, at) = (node.text("allow_deleted")?, node.place_of("allow_deleted"));
    if !node.flag("delete_missing") {
        return discovery.report(Diagnostic::error(at, "`allow_deleted` has no use without `delete_missing: true`"));
    }
    match text.strip_suffix('%').and_then(|number| number.trim().parse().ok()) {
        Some(percent) if (0.0..=100.0).contains(&percent) => Some(percent),
        _ => discovery.report(
            Diagnostic::error(at, format!("`{text}` is not a share of the table")).help("give one from `0%` to `100%`"),
        ),
    }
}

fn action(node: &Node, block: &str) -> Action {
    match block {
        "update" => Action::Update { must_match: node.text("missing") != Some("ignore") },
        "delete" => Action::Delete,
        "insert" => Action::Insert,
        _ if block == "upsert" || node.get("key").is_some() => Action::Upsert,
        _ => Action::Insert,
    }
}

fn sweep(node: &Node, discovery: &mut Discovery) -> Sweep {
    let chosen = [("replace", Sweep::Replace), ("delete_missing", Sweep::DeleteMissing)]
        .into_iter()
        .find(|(key, _)| node.flag(key));
    let Some((key, sweep)) = chosen.filter(|_| !discovery.is_replay()) else { return Sweep::None };
    if discovery.is_incremental() {
        let message = format!(
            "`{key}` needs the whole source in one Write phase, which `commit`, `net_change` and streams do not give"
        );
        discovery.note(Diagnostic::error(node.place_of(key), message));
    }
    sweep
}

struct Config(Node, String);

impl TargetConfig for Config {
    fn discover(&self, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
        bind(&self.0, &self.1, discovery, schema)
    }

    fn outline(&self, _variables: &weir_runtime::Variables) -> TargetOutline {
        TargetOutline {
            name: self.0.text("table").map(str::to_owned),
            replaces: self.0.flag("replace"),
            ignores_other_fields: self.1 == "delete",
            ..TargetOutline::default()
        }
    }
}

fn bind(node: &Node, block: &str, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
    let (action, sweep) = (action(node, block), sweep(node, discovery));
    let allowed_percent = allowed_percent(node, discovery);
    let session = Session::bind(node, discovery)?;
    let knows_columns = discovery.knows_fields() || node.get("fields").is_some();
    let named = session.named(node, true, discovery).filter(|named| named.is_within_reach && knows_columns)?;
    let (engine, key_names) = (&session.database.engine, || node.list("key").iter().filter_map(Node::as_text));
    let place_of =
        |columns: &[DbColumn], name: &str| find_name(columns.iter().map(|column| column.name.as_str()), name);
    let gives_key = node.get("key").is_some() && !session.knows(&named);
    let query_columns = QueryColumns::of(discovery);
    let earlier = if session.knows(&named) { session.table(&named, None).ok() } else { None };
    let planned = || {
        let columns = new_columns(&session, schema, &query_columns, earlier.as_ref().map(|(table, _)| &**table));
        let primary_key: Vec<String> =
            key_names().filter_map(|name| Some(columns[place_of(&columns, name)?].name.clone())).collect();
        // Peers may upsert one key at the same time, which only `ON CONFLICT` bears.
        let unique_keys = if session.has_peers && gives_key { vec![primary_key.clone()] } else { Vec::new() };
        TableInfo {
            unique_keys,
            sql_name: engine.new_table_name(&named.name),
            columns,
            primary_key,
            takes_copy: true,
            ..TableInfo::default()
        }
    };
    let makes_table = matches!(action, Action::Insert | Action::Upsert);
    let (table, is_new) =
        discovery.reach(session.table(&named, makes_table.then_some(&planned)), &node.get("table")?.at)?;
    if is_new && makes_table {
        crate::files::ask_for_late_keys(discovery, schema);
    } else if action != Action::Delete {
        let columns = table.columns.iter().filter(|column| !column.is_computed && !column.is_identity);
        crate::files::ask_for_these_keys(discovery, schema, columns.map(|column| column.name.as_str()));
    }

    let key: Vec<&str> = if node.get("key").is_some() {
        key_names().collect()
    } else {
        table.primary_key.iter().map(String::as_str).collect()
    };
    let is_key = |field: &Field| key.iter().any(|name| weir_expr::same_name(name, &field.name));
    let is_needed = |field: &&Field| action != Action::Delete || is_key(field);
    let (mut columns, mut fields, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    for field in schema.columns.iter().filter(is_needed) {
        let names = || table.columns.iter().map(|column| column.name.as_str());
        let mistake = match place_of(&table.columns, &field.name).map(|at| &table.columns[at]) {
            Some(column) if !column.is_computed => {
                let keeps_text = field.ty == Type::Text && engine.has_special_values(column);
                let ty = if column.form == Form::Any { field.ty } else { column.ty };
                fields.push(Field::new(&column.name, if keeps_text { Type::Text } else { ty }));
                columns.push(DbColumn { ty, is_plain: column.is_plain && !keeps_text, ..column.clone() });
                continue;
            }
            Some(_) if node.get("fields").is_none() && !is_key(field) => {
                left_out.push(field.name.clone());
                continue;
            }
            Some(_) => {
                Diagnostic::error(&node.at, format!("the column `{}` of {} is computed", field.name, named.shown))
                    .help("leave it out with `fields`")
            }
            None => Diagnostic::error(&node.at, format!("{} has no column `{}`", named.shown, field.name)).help(
                did_you_mean(names(), &field.name).unwrap_or_else(|| {
                    format!(
                        "its columns are {}; choose what to write with `fields`",
                        names().collect::<Vec<_>>().join(", ")
                    )
                }),
            ),
        };
        discovery.note(mistake);
    }
    if columns.len() + left_out.len() < schema.columns.iter().filter(is_needed).count() {
        return None;
    }
    if let Some(long) = columns.iter().find(|column| is_new && engine.file().is_none() && column.name.len() > 63) {
        return discovery.report(
            Diagnostic::error(
                &node.at,
                format!("the name `{}` is longer than the 63 bytes that PostgreSQL keeps", long.name),
            )
            .help("give it a shorter one under `fields`"),
        );
    }
    if columns.is_empty() && makes_table {
        return discovery.report(
            Diagnostic::error(&node.at, "the record has no field to write").help("list the columns under `fields`"),
        );
    }
    let places = key.iter().map(|name| place_of(&columns, name).ok_or(name)).collect::<Result<Vec<_>, _>>();
    let row_key = places.clone().unwrap_or_default();
    let key = match places {
        _ if action == Action::Insert && (!is_new || key.is_empty()) => Vec::new(),
        Ok(key) if !key.is_empty() => key,
        Ok(_) => {
            return discovery.report(
                Diagnostic::error(&node.at, format!("{} has no primary key", named.shown))
                    .help("name the columns that find a row under `key`"),
            );
        }
        Err(name) => {
            return discovery.report(
                Diagnostic::error(
                    node.place_of("key"),
                    format!("the key `{name}` is not among the fields that are written"),
                )
                .help("list it under `key` or `fields`"),
            );
        }
    };
    let used = (0..columns.len()).collect();
    let write = Arc::new(Write { action, table, columns, used, key, discards: Arc::default() });
    let (transaction, allows_empty) = (session.clone(), node.flag("allow_empty"));
    Some(Arc::new(TableTarget {
        session,
        transaction,
        write,
        fields,
        left_out,
        row_key,
        shown: named.shown,
        is_new,
        sweep,
        allows_empty,
        allowed_percent,
    }))
}

impl Target for TableTarget {
    fn name(&self) -> String {
        self.shown.clone()
    }

    fn columns(&self) -> &[Field] {
        &self.fields
    }

    fn ignores_other_fields(&self) -> bool {
        matches!(self.write.action, Action::Delete | Action::Execute(_))
    }

    fn leaves_out(&self, name: &str) -> bool {
        self.left_out.iter().any(|own| own == name)
    }

    fn overwrites_by_key(&self) -> bool {
        matches!(self.write.action, Action::Upsert | Action::Update { .. })
    }

    fn replaces(&self) -> bool {
        self.sweep == Sweep::Replace
    }

    fn needs_every_row(&self) -> bool {
        self.sweep != Sweep::None
    }

    fn key(&self) -> &[usize] {
        &self.row_key
    }

    fn encode(&self, rows: &RowsToEncode, failures: &mut Failures) -> Payload {
        let (write, values) =
            (&self.write, self.fields.iter().enumerate().map(|(at, field)| rows.column(at, field.ty)));
        let values: Vec<_> = values.collect();
        for &at in write.key.iter().filter(|&&at| values[at].has_null()) {
            let nulls = (0..values[at].len()).filter(|&row| values[at].is_null(row));
            failures.extend(
                nulls.map(|row| (row as u32, format!("column {}: a key cannot be null", self.fields[at].name))),
            );
        }
        if matches!(write.action, Action::Execute(_)) {
            return Payload::Columns(values.into_iter().map(Cow::into_owned).collect());
        }
        let masks = rows.is_whole.then(|| lacking::masks(write, rows, &values, failures));
        let payload = self.session.database.engine.encode(&write.columns, values, failures);
        match masks {
            Some(masks) => lacking::with_masks(payload, masks),
            None => payload,
        }
    }

    fn take_discarded(&self) -> u64 {
        self.write.discards.take()
    }

    fn delivery(&self) -> Delivery<'_> {
        Delivery::Transaction(&self.transaction)
    }
}
