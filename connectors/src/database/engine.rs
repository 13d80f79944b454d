//! What a kind of database implements.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_expr::{Column, Failures, Moment, Type, Value};
use weir_runtime::source::Field;
use weir_runtime::target::Refusal;
use weir_runtime::{Cancel, Fault, Payload};

use super::discards::Discards;
use super::sql::quoted;

/// Why a database did not do something.
pub(super) enum Failure {
    /// For a row's data.
    Refused(Refusal),
    Fault(String),
}

pub(super) type Outcome<T> = Result<T, Failure>;

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Failure {
        Failure::Fault(fault.message)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Failure::Refused(Refusal { reason, .. }) | Failure::Fault(reason)) = self;
        f.write_str(reason)
    }
}

/// A column of a table or a result.
#[derive(Clone, Debug)]
pub(super) struct DbColumn {
    pub name: String,
    pub ty: Type,
    /// Its type in SQL.
    pub declared: String,
    /// That type with its length, precision or fields, if a new column can be declared so.
    pub full_type: Option<String>,
    /// The catalog's name for a type that is built into PostgreSQL; otherwise empty.
    pub built_in: String,
    pub form: Form,
    /// The most characters of a text, or digits of a second's fraction.
    pub limit: Option<u32>,
    /// Whether an insert must give it.
    pub is_required: bool,
    /// False if leaving it out of an insert is known to be the same as giving null.
    pub may_have_default: bool,
    /// Whether it is known that no check, generated column or the like could refuse a row for this column's default.
    pub is_unchecked: bool,
    pub is_computed: bool,
    /// Whether an update cannot set it.
    pub is_identity: bool,
    /// For a value that the database parses: the most digits that it keeps after a point.
    pub places: Option<u32>,
    /// Whether the database finds two of its values equal just when Weir does.
    pub is_plain: bool,
}

/// How a column's values are sent and received.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    /// In the engine's usual way for the column's [`Type`].
    Usual,
    Int2,
    Int4,
    Float4,
    Jsonb,
    Uuid,
    /// Bytes, which Weir holds as `\x` and hex digits.
    Bytes,
    /// As text, which the database casts.
    Cast,
    /// As `Cast`, and a JSON array is taken too.
    Array,
    /// Each value has a type of its own.
    Any,
}

impl DbColumn {
    pub fn new(name: &str, ty: Type, declared: &str, form: Form) -> DbColumn {
        let (name, declared) = (name.to_owned(), declared.to_owned());
        DbColumn {
            name,
            ty,
            declared,
            full_type: None,
            built_in: String::new(),
            form,
            limit: None,
            is_required: false,
            may_have_default: true,
            is_unchecked: false,
            is_computed: false,
            is_identity: false,
            places: None,
            is_plain: true,
        }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.ty)
    }

    pub fn quoted(&self) -> String {
        quoted(&self.name)
    }
}

/// A table or a view.
#[derive(Clone, Debug, Default)]
pub(super) struct TableInfo {
    /// As SQL names it.
    pub sql_name: String,
    pub columns: Vec<DbColumn>,
    pub primary_key: Vec<String>,
    /// The sets of columns that `ON CONFLICT` can name.
    pub unique_keys: Vec<Vec<String>>,
    /// How many indexes can refuse a row because of another.
    pub exclusive_indexes: usize,
    /// The `sql_name`s of the tables that its foreign keys point to.
    pub parents: Vec<String>,
    /// Whether a write can reach beyond its own row, by a trigger, rule or cascade, or because it is a view.
    pub has_side_effects: bool,
    /// Whether its rows are also those of other tables.
    pub shares_rows: bool,
    /// Whether rows can be copied into it in bulk.
    pub takes_copy: bool,
    /// SQL that orders its rows, if there is any.
    pub natural_order: Vec<String>,
}

impl TableInfo {
    /// Whether one row's fate can depend on whether others were written in the same statement.
    pub fn needs_single_rows(&self) -> bool {
        self.has_side_effects || self.parents.contains(&self.sql_name)
    }
}

/// SQL with the values of its numbered placeholders.
#[derive(Clone, Debug, Default)]
pub(super) struct Query {
    pub text: String,
    pub params: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Insert,
    Update {
        must_match: bool,
    },
    Upsert,
    Delete,
    /// The user's statement, whose placeholders are the columns.
    Execute(String),
}

/// What a block does with each row.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub action: Action,
    pub table: Arc<TableInfo>,
    /// Those of the payload.
    pub columns: Vec<DbColumn>,
    /// The places in `columns` that the statement uses, and those among them that name a row.
    pub used: Vec<usize>,
    pub key: Vec<usize>,
    /// A link adds the rows that the table has discarded.
    pub discards: Arc<Discards>,
}

impl Write {
    /// The columns at `places`, each as `show` gives it, joined.
    pub fn list(&self, places: &[usize], separator: &str, show: impl Fn(usize, &DbColumn) -> String) -> String {
        places.iter().map(|&at| show(at, &self.columns[at])).collect::<Vec<_>>().join(separator)
    }

    pub fn names(&self, places: &[usize]) -> String {
        self.list(places, ", ", |_, column| column.quoted())
    }

    /// The columns that an update sets. With none but the key, it sets that, so that it still finds its row.
    pub fn updated(&self) -> Vec<usize> {
        let others: Vec<usize> =
            self.used.iter().copied().filter(|at| !self.key.contains(at) && !self.columns[*at].is_identity).collect();
        if others.is_empty() { self.key.clone() } else { others }
    }

    /// The `ON CONFLICT` clause of an upsert that needs nothing else. The database checks each row as if it were new,
    /// with defaults for the columns that are not given, so those must be sure to pass.
    pub fn on_conflict(&self) -> Option<String> {
        let passes = |column: &DbColumn| {
            self.has(&self.used, &column.name) || column.is_computed || (column.is_unchecked && !column.is_required)
        };
        if self.table.has_side_effects || !self.table.columns.iter().all(passes) {
            return None;
        }
        self.conflict_clause()
    }

    /// What turns an upsert's insert into an update, if its key has a unique index.
    pub fn conflict_clause(&self) -> Option<String> {
        let is_key = |unique: &Vec<String>| {
            unique.len() == self.key.len() && unique.iter().all(|name| self.has(&self.key, name))
        };
        let set = self.list(&self.updated(), ", ", |_, column| format!("{0} = excluded.{0}", column.quoted()));
        (self.action == Action::Upsert && self.table.unique_keys.iter().any(is_key))
            .then(|| format!(" ON CONFLICT ({}) DO UPDATE SET {set}", self.names(&self.key)))
    }

    fn has(&self, places: &[usize], name: &str) -> bool {
        places.iter().any(|&at| self.columns[at].name == name)
    }

    pub fn unmatched(&self, at: usize) -> Failure {
        let reason = format!("no row has that {}; `missing: ignore` lets such a record pass", self.names(&self.key));
        Failure::Refused(Refusal { at: Some(at), reason })
    }
}

/// Neighbouring rows for one write.
#[derive(Clone)]
pub(super) struct Part<'a> {
    pub write: &'a Arc<Write>,
    pub payload: &'a Payload,
    pub rows: Range<usize>,
}

/// Rows as they came from the database.
pub(super) trait Batch: Send {
    fn size(&self) -> usize;

    /// A value that does not fit its type is null, and is listed.
    fn decode(self: Box<Self>, misread: &mut Vec<Misread>) -> Vec<Column>;
}

/// A stored value that does not fit its column's type.
pub(super) struct Misread {
    pub row: u32,
    pub column: usize,
    pub text: String,
    pub why: String,
}

/// The rows of a query, a batch of about so many bytes at a time.
pub(super) type Batches = Box<dyn FnMut(usize) -> Outcome<Option<Box<dyn Batch>>> + Send>;

/// The keys of some records as SQL can join them.
pub(super) struct KeySet {
    /// A table named `k`, or nothing for one record.
    pub table: Option<String>,
    /// The record's place, from 0.
    pub place: String,
    /// One condition on `t` for each column.
    pub tests: Vec<String>,
}

/// What a later start needs in order to ask whether a transaction was committed. Its texts are the engine's own.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Proof {
    /// Which database it was in, if that was recorded.
    pub database: Option<String>,
    pub text: String,
}

impl Proof {
    pub fn of_another_database() -> Failure {
        Failure::Fault(
            "this is not the database that the last run wrote, so it cannot tell whether that run committed; point the \
             connection back for one run, or forget the Write phase with `weir state APP --reset write_phase`"
                .into(),
        )
    }
}

/// What others are doing in a database.
pub(super) struct Activity {
    /// By the database's clock. A transaction that is not in `open` has ended, or began after this.
    pub now: Moment,
    pub open: Vec<OpenTransaction>,
}

pub(super) struct OpenTransaction {
    pub name: String,
    /// Whether it had another name before, as a prepared transaction had.
    pub is_renamed: bool,
    /// It did not begin before this.
    pub began: Option<Moment>,
}

/// A foreign key that deletes or changes its rows when their parent is deleted.
pub(super) struct Cascade {
    /// The SQL name of the table that has it.
    pub child: String,
    pub columns: Vec<String>,
    /// Whether the user can see all of that table's rows.
    pub is_readable: bool,
}

/// A database, not yet opened.
pub(super) trait Engine: Send + Sync {
    /// The same text for the same database.
    fn identity(&self) -> String;

    /// The file that holds it, if one does.
    fn file(&self) -> Option<&Path>;

    /// `cancel` ends any wait. With `may_create`, a missing file is made, or in a dry run imagined.
    fn connect(&self, cancel: &Cancel, may_create: bool) -> Outcome<Box<dyn Link>>;

    /// What starts a numbered placeholder.
    fn placeholder(&self) -> char;

    /// The column that a new table has for a field.
    fn new_column(&self, field: &Field) -> DbColumn;

    /// As [`Engine::new_column`], for a field that is a column of a database, if it can keep that column's type.
    fn column_like(&self, _source: &DbColumn, _is_same_database: bool) -> Option<DbColumn> {
        None
    }

    /// Gives the columns that a new table has for JSON values the types of the values that they now hold.
    fn narrow_json(&self, _link: &mut dyn Link, _sql_name: &str, _columns: &[&DbColumn]) -> Outcome<()> {
        Ok(())
    }

    /// Last in a transaction: fails if a write's columns are no longer those that its rows were encoded for.
    fn check_columns(&self, _link: &mut dyn Link, _write: &Write) -> Outcome<()> {
        Ok(())
    }

    /// The SQL name of a table that is to be made.
    fn new_table_name(&self, name: &str) -> String;

    /// The SQL name of a temporary table.
    fn temporary(&self, name: &str) -> String;

    /// What goes between an `INSERT`'s columns and its rows so that it may give any column.
    fn overriding(&self) -> &'static str;

    /// A column as an expression that is equal just for equal keys. `table` is empty, or ends with its dot.
    fn as_key(&self, table: &str, column: &DbColumn) -> String {
        format!("{table}{}", column.quoted())
    }

    /// A value by which rows sort as their `column` does, and the column that it comes as.
    fn sortable(&self, column: &DbColumn) -> (String, DbColumn);

    /// A placeholder as it compares with [`Engine::sortable`].
    fn sortable_param(&self, column: &DbColumn, number: usize) -> String;

    /// Rows as [`Link::write`] takes them. Values that do not fit are listed.
    fn encode(&self, columns: &[DbColumn], values: Vec<Cow<Column>>, failures: &mut Failures) -> Payload;

    /// The values that [`Engine::encode`] was given for some rows of one column. One that cannot be told is null.
    fn encoded_column(&self, part: &Part, at: usize) -> Column;

    /// Whether a column holds values beyond its [`Type`], such as `infinity`. It then takes text, too.
    fn has_special_values(&self, _column: &DbColumn) -> bool {
        false
    }

    /// Whether the database fails a statement that has a key which is no value of the column's type.
    fn parses_key(&self, _column: &DbColumn) -> bool {
        false
    }

    /// Adds keys, which are of their columns' types, to a query's params.
    fn key_set(&self, columns: &[DbColumn], keys: Vec<Column>, params: &mut Vec<Value>) -> KeySet;
}

/// An open connection. Dropping it rolls back what is open.
pub(super) trait Link: Send {
    /// Runs statements that give no rows.
    fn run(&mut self, sql: &str) -> Outcome<()>;

    /// As `run`, but it may wait to go with the next call, which then reports its failure.
    fn queue(&mut self, sql: &str) -> Outcome<()> {
        self.run(sql)
    }

    fn begin(&mut self) -> Outcome<()>;

    /// A failure says whether it is certain that nothing was committed.
    fn commit(&mut self) -> Result<(), (Failure, bool)>;

    fn table(&mut self, name: &str) -> Outcome<Option<TableInfo>>;

    /// The columns that a statement gives, without running it.
    fn columns(&mut self, query: &Query) -> Outcome<Vec<DbColumn>>;

    /// Runs a statement, and gives its rows until they pass `most_bytes`, with whether that is all of them.
    fn rows(&mut self, query: &Query, columns: &[DbColumn], most_bytes: usize) -> Outcome<(Box<dyn Batch>, bool)>;

    /// Streams a query from one snapshot. With `stands_aside`, it must not lock out this process's writes.
    fn stream(self: Box<Self>, query: Query, columns: Vec<DbColumn>, stands_aside: bool) -> Outcome<Batches>;

    /// Writes rows as if one at a time. A refusal's place counts over all the parts.
    fn write(&mut self, parts: &[Part]) -> Outcome<()>;

    /// Writes one row, and gives the table's columns as stored.
    fn write_returning(&mut self, part: &Part) -> Outcome<Box<dyn Batch>>;

    /// First in a transaction: waits until no other flow is making or sweeping these tables, and keeps such flows
    /// waiting to its own end. A database with one writer at a time has done so in `begin`.
    fn take_turn(&mut self, _sql_names: &[&str]) -> Outcome<()> {
        Ok(())
    }

    /// Keeps others from writing a table, or pointing new rows at it, until the transaction ends.
    fn lock(&mut self, _table: &TableInfo) -> Outcome<()> {
        Ok(())
    }

    fn cascades(&mut self, parent: &TableInfo) -> Outcome<Vec<Cascade>>;

    /// It may wait a moment for transactions to end, unless they are `known` to be long.
    fn activity(&mut self, _known: &[&str]) -> Outcome<Activity> {
        Ok(Activity { now: Moment::now(), open: Vec::new() })
    }

    /// Checks deferred constraints, if they can be checked before the commit.
    fn check_deferred(&mut self) -> Outcome<()> {
        Ok(())
    }

    /// Last before the commit. The link's earlier proofs are then of no more use.
    fn prove(&mut self) -> Outcome<Proof>;

    /// Rolls back what is open, and removes what the link's proofs have left in the database, if that takes no wait.
    fn discard_proofs(&mut self) {}

    fn was_committed(&mut self, proof: &Proof) -> Outcome<bool>;
}

/// How many rows there are in `from`, which is a query from its `FROM` on.
pub(super) fn count(link: &mut dyn Link, from: &str) -> Outcome<i64> {
    let query = Query { text: format!("SELECT count(*) {from}"), params: Vec::new() };
    let (batch, _) = link.rows(&query, &[DbColumn::new("count", Type::Int, "", Form::Usual)], usize::MAX)?;
    let columns = decoded_whole(batch)?;
    Ok(columns[0].values::<i64>().first().copied().flatten().unwrap_or_default())
}

/// Whether [`count`] would find a row.
pub(super) fn finds_any(link: &mut dyn Link, from: &str) -> Outcome<bool> {
    Ok(count(link, &format!("FROM (SELECT 1 {from} LIMIT 1) first_row"))? > 0)
}

/// A batch's columns, if every value fits.
pub(super) fn decoded_whole(batch: Box<dyn Batch>) -> Outcome<Vec<Column>> {
    let mut failures = Vec::new();
    let columns = batch.decode(&mut failures);
    failures.into_iter().next().map_or(Ok(columns), |misread| Err(Failure::Fault(misread.why)))
}

pub(super) const CONFLICT: &str = "a conflict with another transaction: ";

pub(super) fn classified(fault: weir_runtime::Fault) -> weir_runtime::Fault {
    if fault.message.contains(CONFLICT) {
        weir_runtime::Fault::of(weir_runtime::Cause::Conflict, fault.message)
    } else {
        fault
    }
}
