//! `net_change`: reads the rows that are new or changed since the last run, each once.
//!
//! A run asks for the rows from the mark's *floor* on, and leaves out those whose (field, key) the mark lists. The floor
//! follows the rows that are read, but stays below any value that may still appear: the present time, the lookback, and
//! whatever a transaction that is open could write.

mod mark;
mod order;
mod progress;

use std::ops::Range;
use std::time::Duration;

use weir_expr::{Column, Type, Value, did_you_mean, find_name};
use weir_runtime::config::{Diagnostic, Key, Node, Shape};
use weir_runtime::source::{Cursor, ReadOptions};
use weir_runtime::store::{Change, Kind, frame};
use weir_runtime::{Discovery, Fault, OrFault};

use self::mark::{Saved, Segments, Unpacked};
use self::order::Clock;
pub(super) use self::progress::Sieve;
use self::progress::{Follower, Places};
use super::engine::{DbColumn, Link, Outcome, Query};
use super::source::Relation;

pub(super) const KEY: Key = Key::optional(
    "net_change",
    Shape::Map(&[
        Key::required("field", Shape::Text, "A column that rises whenever a row changes."),
        Key::optional("key", Shape::List(&Shape::Text), "The columns that name a row. Default: the primary key."),
        Key::optional(
            "lookback",
            Shape::Duration,
            "How far a change's time may lie before that of rows already read. Default: `10m`; `0s` turns it off.",
        ),
    ]),
    "Reads only the rows that are new or changed since the last run, in (field, key) order.",
);

const PREFIX: &str = "changes of ";
const USUAL_LOOKBACK: Duration = Duration::from_secs(600);

/// The value that a mark stands at, if it is one of `net_change`.
pub fn describe_mark(name: &str, saved: &[u8]) -> Result<Option<Value>, Fault> {
    name.starts_with(PREFIX).then(|| frame::decode::<Saved>(saved).map(|saved| saved.value)).transpose()
}

/// A mark from which the next run reads every row whose field is `value` or later.
pub fn mark_at(name: &str, value: &str) -> Result<Change, Fault> {
    let value = Value::Untyped(value.to_owned());
    Change::save(Kind::Mark, name, &Saved { value: value.clone(), floor: value, ..Saved::default() })
}

#[derive(Clone)]
pub(super) struct NetChange {
    /// The name of its mark.
    pub name: String,
    pub field: usize,
    pub key: Vec<usize>,
    lookback: Duration,
}

/// How one run reads the changes.
pub(super) struct Reading {
    pub query: Query,
    /// Those of the source, and one more by which the rows are sorted.
    pub columns: Vec<DbColumn>,
    pub sieve: Sieve,
    pub cursor: Box<dyn Cursor>,
}

impl NetChange {
    /// `what` names the table or query.
    pub fn bind(query: &Node, relation: &Relation, what: &str, discovery: &mut Discovery) -> Option<NetChange> {
        let node = query.get("net_change")?;
        let names = || relation.columns.iter().map(|column| column.name.as_str());
        let mut place = |name: &str, at: &Range<usize>| {
            let mistake = Diagnostic::error(at, format!("the source has no column `{name}`"))
                .maybe_help(did_you_mean(names(), name));
            find_name(names(), name).or_else(|| discovery.report(mistake))
        };
        let field = place(node.text("field")?, node.place_of("field"))?;
        let primary = relation
            .table
            .iter()
            .flat_map(|table| &table.primary_key)
            .map(String::as_str)
            .filter(|_| node.get("key").is_none());
        let key = node
            .list("key")
            .iter()
            .filter_map(Node::as_text)
            .chain(primary)
            .map(|name| place(name, node.place_of("key")));
        let (key, lookback) = (key.collect::<Option<Vec<_>>>()?, node.duration("lookback"));
        if key.is_empty() {
            return discovery.report(Diagnostic::error(
                &node.at,
                "`net_change` needs a `key`, to tell apart rows that changed at one time",
            ));
        }
        let (database, ty) = (&relation.session.database, relation.columns[field].ty);
        let declared = query.map("types").find(|(name, ..)| weir_expr::same_name(name, &relation.columns[field].name));
        if let Some((name, _, declared)) =
            declared.filter(|(.., declared)| ty == Type::Text && declared.as_text() != Some("text"))
        {
            let mistake =
                Diagnostic::error(&declared.at, format!("the database would sort `{name}` as text, and miss changes"));
            return discovery.report(mistake.help("read it with `sql`, and cast it there"));
        }
        if lookback.is_some_and(|lookback| !lookback.is_zero()) && !ty.is_time() {
            let mistake = Diagnostic::error(
                node.place_of("lookback"),
                format!("`lookback` needs a date or timestamp, and the field is {ty}"),
            );
            return discovery.report(mistake.help("in SQLite, declare it under `types`"));
        }
        let columns: Vec<&str> = [field].iter().chain(&key).map(|&at| relation.columns[at].name.as_str()).collect();
        // A file is known by its place beside the app, so that their folder can move.
        let file = database.engine.file().and_then(|file| file.strip_prefix(discovery.path(".")).ok());
        let identity = file.map_or_else(|| database.engine.identity(), |file| file.display().to_string());
        let checksum = crc32fast::hash(format!("{identity} {what} {columns:?}").as_bytes());
        let what = if relation.table.is_some() { discovery.environment.secrets.scrub(what) } else { "a query".into() };
        let lookback = lookback.unwrap_or(USUAL_LOOKBACK);
        Some(NetChange { name: format!("{PREFIX}{what} by {} #{checksum:08x}", columns[0]), field, key, lookback })
    }

    /// `link` must take its snapshot after this, so that each transaction which the snapshot misses is known or later.
    pub fn open(&self, relation: &Relation, link: &mut dyn Link, request: &ReadOptions) -> Result<Reading, Fault> {
        let (database, field) = (&relation.session.database, &relation.columns[self.field]);
        let (sortable, order) = database.engine.sortable(field);
        let mut saved: Saved = request.position.as_deref().map(frame::decode).transpose()?.unwrap_or_default();
        give_type(&mut saved.value, field, &order)?;
        give_type(&mut saved.floor, field, &order)?;

        // A file has one writer at a time, so its numbers are committed in order. Its text may hold times.
        let is_file = database.engine.file().is_some();
        let is_shared_number = field.ty.is_number() && !is_file;
        let may_be_time = field.ty.is_time() || (is_file && !field.ty.is_number());
        let mut highest_at_start = None;
        if is_shared_number {
            highest_at_start = Some(
                highest(relation, link, &sortable, &order)
                    .or_fault(database)
                    .map_err(crate::database::engine::classified)?,
            );
        }
        let mut clock = None;
        if is_shared_number || may_be_time {
            let known: Vec<&str> = saved.holds.iter().map(|hold| &*hold.transaction).collect();
            let activity = link.activity(&known).or_fault(database).map_err(crate::database::engine::classified)?;
            saved.hold_for(activity.open);
            clock = may_be_time.then(|| Clock::new(activity.now, field.ty, self.lookback));
        }

        let columns = [&relation.columns[..], &[order]].concat();
        let places = Places { field: self.field, columns: [&[relation.columns.len()], &self.key[..]].concat() };
        let may_be_ahead = std::mem::take(&mut saved.may_be_ahead);
        let mut follower =
            Follower { saved, places: places.clone(), clock, highest_at_start, unpacked: Unpacked::default() };
        if let Some(clock) = clock
            && may_be_ahead
            && clock.is_future(&follower.saved.floor)
        {
            let ahead = follower.saved.value.clone();
            self.lower_floor(relation, link, &columns, &mut follower, clock.now())
                .or_fault(database)
                .map_err(crate::database::engine::classified)?;
            if let Some(warn) = &request.warn {
                warn(format!(
                    "the mark stood in the future, at {ahead}, and is moved back to the present; to read the changes \
                     that it has hidden, set it to an earlier time with `weir state`"
                ));
            }
        }
        let read = Segments::new(follower.saved.segments.clone());
        Ok(Reading {
            query: self.query(relation, &follower.saved.floor, None),
            columns,
            sieve: Sieve { read, places, clock, field_name: field.name.clone() },
            cursor: Box::new(follower),
        })
    }

    /// The rows from `floor` on, in order: those before `end`, or else all, and first those whose field is null.
    fn query(&self, relation: &Relation, floor: &Value, end: Option<&Value>) -> Query {
        let (engine, field) = (&relation.session.database.engine, &relation.columns[self.field]);
        let (sortable, _) = engine.sortable(field);
        let mut params = relation.query.params.clone();
        let mut param = |value: &Value| {
            params.push(value.clone());
            engine.sortable_param(field, params.len())
        };
        let filter = match end {
            Some(end) => format!(" WHERE {sortable} >= {} AND {sortable} < {}", param(floor), param(end)),
            None if floor.is_null() => String::new(),
            None => format!(" WHERE {sortable} >= {} OR {sortable} IS NULL", param(floor)),
        };
        let keys: Vec<String> = self.key.iter().map(|&at| format!("t.{}", relation.columns[at].quoted())).collect();
        let text = format!(
            "SELECT {}, {sortable} FROM {}{filter} ORDER BY {sortable} NULLS FIRST, {}",
            relation.sql_columns(),
            relation.sql_from(),
            keys.join(", ")
        );
        Query { text, params }
    }

    /// Brings a floor that is in the future down to `now`. The rows between may have been read, so they count as read.
    fn lower_floor(
        &self,
        relation: &Relation,
        link: &mut dyn Link,
        columns: &[DbColumn],
        follower: &mut Follower,
        now: Value,
    ) -> Outcome<()> {
        let query = self.query(relation, &now, Some(&follower.saved.floor));
        let rows = link.rows(&query, columns, usize::MAX)?.0.decode(&mut Vec::new());
        let between: Vec<Column> = follower.places.columns.iter().map(|&at| rows[at].clone()).collect();
        follower.saved.value = now.clone();
        follower.saved.floor = now;
        follower.remember(&between);
        follower.saved.segments.push(std::mem::take(&mut follower.unpacked).packed());
        Ok(())
    }
}

/// Converts a value that `weir state` has set, which is text, to the type by which the rows are sorted.
fn give_type(value: &mut Value, field: &DbColumn, order: &DbColumn) -> Result<(), Fault> {
    if !matches!(value, Value::Untyped(_)) {
        return Ok(());
    }
    let is_time =
        order.ty.is_loose() && value.convert(Type::Timestamptz).is_ok() && value.convert(Type::Decimal).is_err();
    let ty = if is_time {
        Type::Timestamptz
    } else if order.ty.is_loose() {
        field.ty
    } else {
        order.ty
    };
    *value = value
        .convert(ty)
        .or_else(|why| if ty.is_loose() { value.convert(Type::Text) } else { Err(why) })
        .or_fault("the mark that `weir state` set")?;
    Ok(())
}

/// The field's highest value; null if there is no row.
fn highest(relation: &Relation, link: &mut dyn Link, sortable: &str, order: &DbColumn) -> Outcome<Value> {
    let text = format!("SELECT max({sortable}) FROM {}", relation.sql_from());
    let query = Query { text, params: relation.query.params.clone() };
    let (batch, _) = link.rows(&query, std::slice::from_ref(order), usize::MAX)?;
    Ok(batch.decode(&mut Vec::new())[0].value(0))
}
