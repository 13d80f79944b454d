//! What a kind of database implements.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use weir_expr::{Column, Failures, Type, Value};
use weir_runtime::source::Field;
use weir_runtime::target::Refusal;
use weir_runtime::{Cancel, Fault, Payload};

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
        Failure::Fault(fault.0)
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
    pub form: Form,
    /// The most characters of a text, or digits of a second's fraction.
    pub limit: Option<u32>,
    /// Whether an insert must give it.
    pub is_required: bool,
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
            form,
            limit: None,
            is_required: false,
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

    /// The `ON CONFLICT` clause of an upsert, if one can do it. It cannot update a row that it could not have inserted.
    pub fn on_conflict(&self) -> Option<String> {
        let has = |places: &[usize], name: &String| places.iter().any(|&at| self.columns[at].name == *name);
        let is_key =
            |unique: &Vec<String>| unique.len() == self.key.len() && unique.iter().all(|name| has(&self.key, name));
        let is_whole = self.table.columns.iter().all(|column| !column.is_required || has(&self.used, &column.name));
        let set = self.list(&self.updated(), ", ", |_, column| format!("{0} = excluded.{0}", column.quoted()));
        (self.action == Action::Upsert
            && is_whole
            && !self.table.has_side_effects
            && self.table.unique_keys.iter().any(is_key))
        .then(|| format!(" ON CONFLICT ({}) DO UPDATE SET {set}", self.names(&self.key)))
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

    /// Checks deferred constraints. With an `owner`, gives a receipt by which the commit can be asked after.
    fn prepare(&mut self, owner: Option<&str>) -> Outcome<String>;

    fn was_committed(&mut self, receipt: &str) -> Outcome<bool>;
}

/// A batch's columns, if every value fits.
pub(super) fn decoded_whole(batch: Box<dyn Batch>) -> Outcome<Vec<Column>> {
    let mut failures = Vec::new();
    let columns = batch.decode(&mut failures);
    failures.into_iter().next().map_or(Ok(columns), |misread| Err(Failure::Fault(misread.why)))
}

/// Lists the texts that a column would cut.
pub(super) fn check_texts(column: &DbColumn, values: &Column, failures: &mut Failures) {
    let (texts, most) = (values.texts(), column.limit.map_or(usize::MAX, |limit| limit as usize));
    if most == usize::MAX
        && column.places.is_none()
        && (texts.buffer.len() <= 16 * texts.text_bytes() || texts.is_empty())
        && memchr::memchr(0, texts.buffer.as_bytes()).is_none()
    {
        return;
    }
    for (text, at) in texts.iter().zip(0..).filter_map(|(text, at)| Some((text?, at))) {
        if text.as_bytes().contains(&0) {
            failures.push((at, misfit(column, &weir_expr::shown(text), "holds a NUL character")));
        } else if text.len() > most && text.chars().count() > most {
            failures
                .push((at, misfit(column, &weir_expr::shown(text), &format!("is longer than its {most} characters"))));
        } else if let Some(places) = column.places {
            let fractions = text
                .split('.')
                .skip(1)
                .map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default());
            if fractions.into_iter().any(|digits| digits.trim_end_matches('0').len() > places as usize) {
                failures
                    .push((at, misfit(column, &weir_expr::shown(text), &format!("has more than its {places} places"))));
            }
        }
    }
}

#[cold]
pub(super) fn misfit(column: &DbColumn, value: &dyn std::fmt::Display, why: &str) -> String {
    format!("column {}: {value} {why}", column.name)
}
