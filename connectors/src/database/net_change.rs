//! `net_change`: reads the rows that are new or changed since the last run, each once.
//!
//! The mark is the last value of the field, with the (field, key) of every row read that a query from there would give
//! again: its ties, and those within `lookback`. They are kept as differences, compressed, so a million take little room.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_expr::key::{self, Keys};
use weir_expr::{Column, Failures, Moment, Selection, Type, Value, convert, did_you_mean, find_name};
use weir_runtime::config::{Diagnostic, Key, Node, Shape};
use weir_runtime::source::{Cursor, Input, Mark};
use weir_runtime::store::{Change, Kind, frame};
use weir_runtime::{Binder, Fault, OrFault};

use super::engine::{DbColumn, Query};
use super::source::Relation;

pub(super) const KEY: Key = Key::optional(
    "net_change",
    Shape::Map(&[
        Key::required("field", Shape::Text, "A column that rises whenever a row changes."),
        Key::optional("key", Shape::List(&Shape::Text), "The columns that name a row. Default: the primary key."),
        Key::optional("lookback", Shape::Duration, "How late a change may be committed and still be found."),
    ]),
    "Reads only the rows that are new or changed since the last run, in (field, key) order.",
);

const PREFIX: &str = "changes of ";
const SEGMENT_ROWS: usize = 8192;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Saved {
    value: Value,
    /// The earliest value from which every row read is in `segments`.
    known_from: Value,
    segments: Vec<Segment>,
}

impl frame::Stored for Saved {
    const VERSION: u32 = 1;
}

#[derive(Clone, Serialize, Deserialize)]
struct Segment {
    /// The field's value in its last row.
    latest: Value,
    rows: Vec<u8>,
}

/// The value that a mark stands at, if it is one of `net_change`.
pub fn describe_mark(name: &str, saved: &[u8]) -> Result<Option<Value>, Fault> {
    name.starts_with(PREFIX).then(|| frame::decode::<Saved>(saved).map(|saved| saved.value)).transpose()
}

/// A mark from which the next run reads every row whose field is `value` or later.
pub fn mark_at(name: &str, value: &str) -> Result<Change, Fault> {
    let value = Value::Untyped(value.to_owned());
    Change::save(Kind::Mark, name, &Saved { value: value.clone(), known_from: value, segments: Vec::new() })
}

#[derive(Clone)]
pub(super) struct NetChange {
    /// The name of its mark.
    pub name: String,
    pub field: usize,
    pub key: Vec<usize>,
    lookback: Option<Duration>,
}

impl NetChange {
    /// `what` names the table or query.
    pub fn bind(query: &Node, relation: &Relation, what: &str, binder: &mut Binder) -> Option<NetChange> {
        let node = query.get("net_change")?;
        let names = || relation.columns.iter().map(|column| column.name.as_str());
        let mut place = |name: &str, at: &Range<usize>| {
            let mistake = Diagnostic::error(at, format!("the source has no column `{name}`"))
                .maybe_help(did_you_mean(names(), name));
            find_name(names(), name).or_else(|| binder.report(mistake))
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
            return binder.report(Diagnostic::error(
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
            return binder.report(mistake.help("read it with `sql`, and cast it there"));
        }
        if lookback.is_some() && !ty.is_time() {
            let mistake = Diagnostic::error(
                node.place_of("lookback"),
                format!("`lookback` needs a date or timestamp, and the field is {ty}"),
            );
            return binder.report(mistake.help("in SQLite, declare it under `types`"));
        }
        let columns: Vec<&str> = [field].iter().chain(&key).map(|&at| relation.columns[at].name.as_str()).collect();
        // A file is known by its place beside the app, so that their folder can move.
        let file = database.engine.file().and_then(|file| file.strip_prefix(binder.path(".")).ok());
        let identity = file.map_or_else(|| database.engine.identity(), |file| file.display().to_string());
        let checksum = crc32fast::hash(format!("{identity} {what} {columns:?}").as_bytes());
        let what = if relation.table.is_some() { binder.environment.secrets.scrub(what) } else { "a query".into() };
        Some(NetChange { name: format!("{PREFIX}{what} by {} #{checksum:08x}", columns[0]), field, key, lookback })
    }

    /// The query gives one more column, by which its rows are sorted.
    pub fn open(
        &self,
        relation: &Relation,
        position: Option<&[u8]>,
    ) -> Result<(Query, Vec<DbColumn>, Sieve, impl Cursor + use<>), Fault> {
        let (engine, field) = (&relation.session.database.engine, &relation.columns[self.field]);
        let (sortable, order) = engine.sortable(field);
        let mut saved: Saved = position.map(frame::decode).transpose()?.unwrap_or_default();
        for value in
            [&mut saved.value, &mut saved.known_from].into_iter().filter(|value| matches!(value, Value::Untyped(_)))
        {
            let is_time = order.ty.is_loose()
                && value.convert(Type::Timestamptz).is_ok()
                && value.convert(Type::Decimal).is_err();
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
        }
        let (mut params, mut filter) = (relation.query.params.clone(), String::new());
        if !saved.value.is_null() {
            params.push(self.horizon(&saved));
            filter =
                format!(" WHERE {sortable} >= {} OR {sortable} IS NULL", engine.sortable_param(field, params.len()));
        }
        let keys: Vec<String> = self.key.iter().map(|&at| format!("t.{}", relation.columns[at].quoted())).collect();
        let text = format!(
            "SELECT {}, {sortable} FROM {}{filter} ORDER BY {sortable} NULLS FIRST, {}",
            relation.sql_columns(),
            relation.sql_from(),
            keys.join(", ")
        );
        let mut seen = Keys::default();
        saved.segments.iter().try_for_each(|segment| unpack(&segment.rows, &mut seen))?;
        let columns: Vec<usize> = [relation.columns.len()].into_iter().chain(self.key.iter().copied()).collect();
        let sieve = Sieve { seen, columns: columns.clone(), field: field.name.clone() };
        let cursor = Follower { changes: self.clone(), columns, saved, open: Open::default() };
        Ok((Query { text, params }, [&relation.columns[..], &[order]].concat(), sieve, cursor))
    }

    /// The value from which rows are asked for again.
    fn horizon(&self, saved: &Saved) -> Value {
        let earlier = self
            .lookback
            .and_then(|lookback| Moment::from_nanos(moment(&saved.value)?.to_nanos() - lookback.as_nanos() as i128));
        let Some(earlier) = earlier.map(|earlier| earlier.max(moment(&saved.known_from).unwrap_or(earlier))) else {
            return saved.value.clone();
        };
        match saved.value {
            Value::Date(_) => Value::Date(earlier.days() + i64::from(!earlier.is_midnight())),
            Value::Timestamp(_) => Value::Timestamp(earlier),
            _ => Value::Timestamptz(earlier),
        }
    }
}

fn moment(value: &Value) -> Option<Moment> {
    if let Ok(Value::Timestamptz(moment)) = value.convert(Type::Timestamptz) { Some(moment) } else { None }
}

/// Leaves out the rows that earlier runs have read.
pub(super) struct Sieve {
    seen: Keys,
    /// The sorted value, then the key.
    columns: Vec<usize>,
    field: String,
}

impl Sieve {
    /// The rows to keep. Those with no value to go by are listed as broken.
    pub fn sift(&self, columns: &[Column], broken: &mut Failures) -> Selection {
        let (columns, mut key): (Vec<&Column>, _) = (self.columns.iter().map(|&at| &columns[at]).collect(), Vec::new());
        Selection::range(0..columns[0].len() as u32).filter(|at, row| {
            if columns[0].is_null(at) {
                let why = "is null, so `net_change` cannot tell whether the row has changed; give it a value, or leave such rows out with `sql`";
                broken.push((row, format!("{} {why}", self.field)));
            }
            key::of_row(&columns, at, &mut key);
            self.seen.find(&key).is_none()
        })
    }
}

/// Rows that are not yet in a segment.
#[derive(Default)]
struct Open {
    bytes: Vec<u8>,
    last: Vec<u8>,
    rows: usize,
}

impl Open {
    /// Each key goes as its length and its bytes less those of the one before.
    fn push(&mut self, key: &[u8]) {
        self.last.resize(key.len(), 0);
        self.bytes.extend((key.len() as u32).to_le_bytes());
        self.bytes.extend(key.iter().zip(&self.last).map(|(byte, before)| byte.wrapping_sub(*before)));
        key.clone_into(&mut self.last);
        self.rows += 1;
    }

    fn packed(&self, latest: &Value) -> Segment {
        // Compressing into a vector cannot fail.
        Segment { latest: latest.clone(), rows: zstd::encode_all(&self.bytes[..], 3).unwrap_or_default() }
    }
}

fn unpack(rows: &[u8], seen: &mut Keys) -> Result<(), Fault> {
    let (bytes, mut key) = (zstd::decode_all(rows).or_fault("cannot read the net-change mark")?, Vec::new());
    let mut rest = &bytes[..];
    while let Some((own, after)) =
        rest.split_first_chunk().and_then(|(len, after)| after.split_at_checked(u32::from_le_bytes(*len) as usize))
    {
        key.resize(own.len(), 0u8);
        key.iter_mut().zip(own).for_each(|(byte, change)| *byte = byte.wrapping_add(*change));
        seen.insert(&key);
        rest = after;
    }
    Ok(())
}

struct Follower {
    changes: NetChange,
    columns: Vec<usize>,
    saved: Saved,
    open: Open,
}

impl Cursor for Follower {
    fn advance(&mut self, input: &dyn Input, rows: Range<u32>) {
        if rows.is_empty() {
            return;
        }
        // A value that is not of the field's type must not become the mark.
        let values = input.column(self.changes.field, &Selection::range(rows.clone()));
        let (rows, mut key) = (Selection::range(rows).filter(|at, _| !values.is_null(at)), Vec::new());
        let columns: Vec<Column> = self.columns.iter().map(|&at| input.column(at, &rows)).collect();
        let (order, saved) = (&columns[0], &mut self.saved);
        let Some(last) = (0..rows.len()).rfind(|&at| !order.is_null(at)) else { return };
        let latest = order.value(last);
        let first = if self.changes.lookback.is_some() {
            if moment(&latest) > moment(&saved.value) {
                saved.value = latest;
            }
            saved.known_from = self.changes.horizon(saved);
            let (horizon, times) =
                (moment(&saved.known_from), convert::convert(order, Type::Timestamptz, &mut Vec::new()));
            saved.segments.retain(|segment| moment(&segment.latest) >= horizon);
            times.values::<Moment>().partition_point(|time| *time < horizon)
        } else {
            if latest != saved.value {
                (*saved, self.open) =
                    (Saved { value: latest.clone(), known_from: latest, segments: Vec::new() }, Open::default());
            }
            (0..=last)
                .rfind(|&at| order.is_null(at) || weir_expr::order(order, at, order, last).is_ne())
                .map_or(0, |before| before + 1)
        };
        for at in (first..=last).filter(|&at| !order.is_null(at)) {
            key::of_row(&columns, at, &mut key);
            self.open.push(&key);
            if self.open.rows == SEGMENT_ROWS {
                saved.segments.push(std::mem::take(&mut self.open).packed(&saved.value));
            }
        }
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        let mut saved = self.saved.clone();
        saved.segments.extend((self.open.rows > 0).then(|| self.open.packed(&saved.value)));
        Ok(Mark { position: (!saved.value.is_null()).then(|| frame::encode(&saved)).transpose()?, ..Mark::default() })
    }
}
