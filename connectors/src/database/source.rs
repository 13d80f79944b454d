//! A table or a query as a source.

use std::sync::Arc;

use weir_expr::{Failures, Type, Value};
use weir_runtime::config::{Diagnostic, Key, Node, Shape};
use weir_runtime::source::{
    Decoded, Finder, Opened, Piece, Positioning, ReadOptions, Reader, Schema, Search, Source, SourceConfig, SourceKind,
    SourceOutline, SourceProperties, SourceValues, Table,
};
use weir_runtime::{BindMode, Discovery, Fault, OrFault};

use super::connection::Database;
use super::engine::{Batch, Batches, DbColumn, Form, Query, TableInfo};
use super::finder::Asker;
use super::net_change::{self, NetChange, Reading, Sieve};
use super::planning::QueryColumns;
use super::rows::{Naming, StoredRows, spell_out};
use super::session::Session;
use super::sql::Statement;
use super::table::{self, CONNECTION, table_target};

pub(super) static TABLE: SourceKind = SourceKind {
    selector: "table",
    doc: "A table or view, streamed from one snapshot.",
    keys: &[CONNECTION, table::TABLE, net_change::KEY],
    configure: |node, _| Some(Box::new(Config(node.clone()))),
};

pub(super) static SQL: SourceKind = SourceKind {
    selector: "sql",
    doc: "A query, streamed from one snapshot.",
    keys: &[
        CONNECTION,
        Key::required("sql", Shape::Text, "One query. Its `$name`s are bound, never spliced."),
        net_change::KEY,
    ],
    configure: |node, _| Some(Box::new(Config(node.clone()))),
};

/// Rows of a database.
#[derive(Clone)]
pub(super) struct Relation {
    pub session: Arc<Session>,
    /// `None` for a query.
    pub table: Option<Arc<TableInfo>>,
    pub query: Query,
    pub columns: Vec<DbColumn>,
}

impl Relation {
    /// What follows `FROM`, under the name `t`.
    pub fn sql_from(&self) -> String {
        self.table.as_ref().map_or_else(|| format!("({}) t", self.query.text), |table| format!("{} t", table.sql_name))
    }

    pub fn sql_columns(&self) -> String {
        self.columns.iter().map(|column| format!("t.{}", column.quoted())).collect::<Vec<_>>().join(", ")
    }
}

struct DatabaseSource {
    relation: Relation,
    net_change: Option<NetChange>,
    naming: Arc<Naming>,
    /// The places of the columns that are given as text, so that they can be `infinity` and the like.
    as_text: Arc<[usize]>,
}

impl Naming {
    fn new(source: String, relation: &Relation, net_change: Option<&NetChange>) -> Naming {
        if let Some(changes) = net_change {
            return Naming { source, key: changes.key.clone(), version: Some(changes.field) };
        }
        let primary_key = relation.table.iter().flat_map(|table| &table.primary_key);
        let key = primary_key.filter_map(|name| relation.columns.iter().position(|column| column.name == *name));
        Naming { source, key: key.collect(), version: None }
    }
}

struct Config(Node);

impl SourceConfig for Config {
    fn discover(&self, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
        bind(&self.0, discovery)
    }

    fn outline(&self, _: &weir_runtime::Variables) -> SourceOutline {
        SourceOutline { values: SourceValues::Typed, ..SourceOutline::default() }
    }
}

fn bind(node: &Node, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
    if node.get("net_change").is_some() {
        discovery.reads_changes(node.place_of("net_change"));
    }
    let check = |discovery: &mut Discovery, placeholder| {
        let (statement, at) = (Statement::parse(node.text("sql")?, placeholder), node.place_of("sql"));
        if statement.is_several
            || ["INSERT", "UPDATE", "DELETE", "REPLACE", "DROP", "CREATE", "ALTER"].contains(&&*statement.verb())
        {
            return discovery.report(
                Diagnostic::error(at, "a source is one query that changes nothing")
                    .help("use `execute` or a `sql` step for changes"),
            );
        }
        let query =
            statement.bound(discovery.variables()).map_err(|why| discovery.note(Diagnostic::error(at, why))).ok()?;
        Some((statement, query))
    };
    // Its names can be checked with no connection.
    check(discovery, '$');
    let session = Session::bind(node, discovery)?;
    let (mut relation, name) = if node.get("sql").is_some() {
        let (statement, query) = check(discovery, session.database.engine.placeholder())?;
        let constants = statement
            .names
            .iter()
            .filter_map(|name| discovery.variables().get(name).filter(|variable| variable.is_constant));
        let name = constants.fold(query.text.split_whitespace().collect::<Vec<_>>().join(" "), |name, param| {
            format!("{name} {}", param.value)
        });
        session.note_access(None, false, discovery).then_some(())?;
        let columns = discovery.reach(session.ask(|link| link.columns(&query)), &node.get("sql")?.at)?;
        if let Some(twin) =
            columns.iter().enumerate().find(|(at, column)| columns[..*at].iter().any(|other| other.name == column.name))
        {
            return discovery.report(
                Diagnostic::error(node.place_of("sql"), format!("the query has two columns named `{}`", twin.1.name))
                    .help("rename one with `as`"),
            );
        }
        (Relation { session, table: None, query, columns }, name)
    } else {
        let named = session.named(node, false, discovery).filter(|named| named.is_within_reach)?;
        // A block further on may make a lookup's table.
        let found = session.table(&named, None);
        if found.is_err() && !discovery.is_query() {
            discovery.look_ahead();
        }
        let (table, _) = if discovery.environment.mode == BindMode::Run || discovery.is_query() {
            discovery.reach(found, &node.get("table")?.at)?
        } else {
            found.ok()?
        };
        let mut relation =
            Relation { session, columns: table.columns.clone(), table: Some(table), query: Query::default() };
        relation.query.text = format!("SELECT {} FROM {}", relation.sql_columns(), relation.sql_from());
        (relation, named.name)
    };
    // SQLite's declared types are only hints, so the user's word counts for more.
    for (name, _, ty) in node.map("types").filter(|_| relation.session.database.engine.file().is_some()) {
        let column = relation.columns.iter_mut().find(|column| weir_expr::same_name(&column.name, name));
        if let (Some(column), Some(ty)) = (column, ty.as_text().and_then(Type::parse)) {
            column.is_plain &= column.ty == ty;
            (column.ty, column.form) = (ty, if column.form == Form::Any { Form::Usual } else { column.form });
        }
    }
    let net_change = match node.get("net_change") {
        Some(_) => Some(NetChange::bind(node, &relation, &name, discovery)?),
        None => None,
    };
    let naming = Arc::new(Naming::new(name, &relation, net_change.as_ref()));
    let mut as_text = Vec::new();
    if discovery.is_query() {
        QueryColumns::of(discovery).note(&relation.session, &relation.columns);
        as_text = declared_as_text(node, &relation);
        // The mark needs these as they are.
        as_text
            .retain(|at| net_change.as_ref().is_none_or(|changes| changes.field != *at && !changes.key.contains(at)));
    }
    Some(Arc::new(DatabaseSource { relation, net_change, naming, as_text: as_text.into() }))
}

/// The columns with special values that `types` asks for as text.
fn declared_as_text(node: &Node, relation: &Relation) -> Vec<usize> {
    let is_declared = |column: &DbColumn| {
        node.map("types").any(|(name, _, ty)| weir_expr::same_name(&column.name, name) && ty.as_text() == Some("text"))
    };
    let (engine, columns) = (&relation.session.database.engine, &relation.columns);
    (0..columns.len()).filter(|&at| engine.has_special_values(&columns[at]) && is_declared(&columns[at])).collect()
}

impl Source for DatabaseSource {
    fn schema(&self) -> Schema {
        let mut fields: Vec<_> = self.relation.columns.iter().map(DbColumn::field).collect();
        self.as_text.iter().for_each(|&at| fields[at].ty = Type::Text);
        Schema { fields, is_open: false }
    }

    fn properties(&self) -> SourceProperties {
        let positioning =
            self.net_change.as_ref().map_or(Positioning::None, |changes| Positioning::Lasting(changes.name.clone()));
        SourceProperties { positioning, ..SourceProperties::default() }
    }

    fn open(&self, request: ReadOptions) -> Result<Opened, Fault> {
        let Relation { session, query, columns, .. } = &self.relation;
        let mut link = session
            .database
            .engine
            .connect(&request.stop, false)
            .or_fault(&session.database)
            .map_err(crate::database::engine::classified)?;
        let (query, columns, sieve, cursor) = match &self.net_change {
            None => (query.clone(), columns.clone(), None, None),
            Some(changes) => {
                let Reading { query, columns, sieve, cursor } = changes.open(&self.relation, &mut *link, &request)?;
                (query, columns, Some(Arc::new(sieve)), Some(cursor))
            }
        };
        let is_written = request
            .targets
            .iter()
            .filter_map(|target| table_target(&**target))
            .any(|target| Arc::ptr_eq(&target.session, session));
        let batches = link
            .stream(query, columns, is_written)
            .or_fault(&session.database)
            .map_err(crate::database::engine::classified)?;
        let names = self.relation.columns.iter().map(|column| column.name.clone()).collect();
        let reader = RowReader {
            batches,
            names,
            naming: self.naming.clone(),
            sieve,
            as_text: self.as_text.clone(),
            database: session.database.clone(),
        };
        Ok(Opened { reader: Box::new(reader), cursor })
    }

    fn finder(&self, search: &Search) -> Option<Arc<dyn Finder>> {
        Some(Arc::new(Asker::new(self.relation.clone(), search)))
    }
}

struct RowReader {
    batches: Batches,
    naming: Arc<Naming>,
    names: Arc<[String]>,
    sieve: Option<Arc<Sieve>>,
    as_text: Arc<[usize]>,
    database: Arc<Database>,
}

impl Reader for RowReader {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let batch = (self.batches)(bytes).or_fault(&self.database).map_err(crate::database::engine::classified)?;
        let Some(batch) = batch else { return Ok(None) };
        Ok(Some(Box::new(Rows {
            batch,
            naming: self.naming.clone(),
            names: self.names.clone(),
            sieve: self.sieve.clone(),
            as_text: self.as_text.clone(),
        })))
    }
}

struct Rows {
    batch: Box<dyn Batch>,
    naming: Arc<Naming>,
    names: Arc<[String]>,
    sieve: Option<Arc<Sieve>>,
    as_text: Arc<[usize]>,
}

impl Piece for Rows {
    fn size(&self) -> usize {
        self.batch.size()
    }

    fn decode(self: Box<Self>) -> Decoded {
        let mut misread = Vec::new();
        let mut columns = self.batch.decode(&mut misread);
        self.as_text.iter().for_each(|&at| spell_out(&mut columns, at, &mut misread));
        let reach = self.sieve.as_ref().map_or(Value::Null, |sieve| sieve.reach(&columns));
        let mut broken: Failures = misread.iter().map(|value| (value.row, value.why.clone())).collect();
        let kept = match self.sieve.map(|sieve| sieve.sift(&columns, &mut broken)).transpose() {
            Ok(kept) => kept,
            Err(fault) => return Decoded { fault: Some((None, fault)), ..Decoded::of(Table::default()) },
        };
        if let Some(kept) = kept.filter(|kept| kept.len() < columns[0].len()) {
            let keeps = |row: &mut u32| kept.binary_search(row).map(|at| *row = at as u32).is_ok();
            columns = columns.iter().map(|column| column.take(&kept)).collect();
            broken.retain_mut(|(row, _)| keeps(row));
            misread.retain_mut(|value| keeps(&mut value.row));
        }
        broken.sort_by_key(|(row, _)| *row);
        misread.sort_by_key(|value| value.row);
        let table = Table { names: self.names, columns, origin: None };
        Decoded { broken, ..Decoded::of(StoredRows { table, misread, reach, naming: self.naming }) }
    }
}
