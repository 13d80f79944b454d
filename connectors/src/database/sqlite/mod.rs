//! SQLite, embedded.

mod affinity;
mod bytes;
mod describe;
mod journal;
mod link;
mod proof;
mod read;
mod values;
mod write;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use weir_expr::{Column, Failures, Type, Value, convert};
use weir_runtime::config::Unresolved;
use weir_runtime::source::Field;
use weir_runtime::{Cancel, ConnectionKind, Payload};

use super::connection::{Database, LOCK_TIMEOUT, USUAL_TIMEOUT};
use super::engine::{DbColumn, Engine, Form, KeySet, Link, Outcome, Part};
use super::sql::quoted;

pub(super) static CONNECTION: ConnectionKind = ConnectionKind {
    schemes: &["sqlite"],
    doc: "A SQLite file, as `sqlite:PATH`. It is made by the first flow that writes it.",
    keys: &[LOCK_TIMEOUT],
    make: |name, url, node, environment| {
        let path = url.value.split_once(':').map_or("", |(_, path)| path);
        let path = match path.strip_prefix("//") {
            Some(encoded) => percent_encoding::percent_decode_str(encoded).decode_utf8_lossy(),
            None => path.into(),
        };
        if path.is_empty() || path == ":memory:" {
            return Err(Unresolved::Mistake(format!("{name} needs a file, as in `sqlite:data.db`"), None));
        }
        let lock_timeout = node.duration("lock_timeout").unwrap_or(USUAL_TIMEOUT);
        let path = environment.path(&path);
        let place = path.strip_prefix(&environment.folder).unwrap_or(&path).display().to_string();
        let engine = Sqlite { path, place, lock_timeout, is_dry_run: environment.dry_run };
        Ok(Arc::new(Database { name: name.to_owned(), shown: url.shown, engine: Box::new(engine) }))
    },
};

#[derive(Clone)]
struct Sqlite {
    path: PathBuf,
    /// Its path from the app's folder, if it is in that, so that the folder can move.
    place: String,
    lock_timeout: Duration,
    is_dry_run: bool,
}

impl Engine for Sqlite {
    fn identity(&self) -> String {
        format!("sqlite:{}", self.path.display())
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn connect(&self, cancel: &Cancel, may_create: bool) -> Outcome<Box<dyn Link>> {
        Ok(Box::new(link::SqliteLink::open(self, cancel, may_create)?))
    }

    fn placeholder(&self) -> char {
        '?'
    }

    fn new_column(&self, field: &Field) -> DbColumn {
        let declared = match field.ty {
            Type::Null | Type::Untyped | Type::Text => "TEXT".into(),
            Type::Int => "INTEGER".into(),
            Type::Float => "REAL".into(),
            Type::Bool => "BOOLEAN".into(),
            // With no type, numbers stay numbers and text stays text.
            Type::Json => String::new(),
            ty => ty.to_string().to_uppercase(),
        };
        describe::column(&field.name, &declared)
    }

    fn new_table_name(&self, name: &str) -> String {
        quoted(&describe::bare_name(name))
    }

    fn temporary(&self, name: &str) -> String {
        format!("temp.{name}")
    }

    fn overriding(&self) -> &'static str {
        ""
    }

    fn as_key(&self, table: &str, column: &DbColumn) -> String {
        let function = if values::is_time(column) { values::SORTABLE } else { "" };
        format!("{function}({table}{})", column.quoted())
    }

    /// Times are text here, in any spelling, so they sort by [`values::SORTABLE`].
    fn sortable(&self, column: &DbColumn) -> (String, DbColumn) {
        match column.ty {
            // Another column may hold numbers as text, which sorts after them all.
            ty if ty.is_number() && describe::column("", &column.declared).ty.is_number() => {
                (format!("t.{}", column.quoted()), column.clone())
            }
            ty if ty.is_number() => (format!("(t.{} + 0)", column.quoted()), column.clone()),
            _ => (format!("{}(t.{})", values::SORTABLE, column.quoted()), describe::column(&column.name, "")),
        }
    }

    fn sortable_param(&self, column: &DbColumn, number: usize) -> String {
        if column.ty.is_number() { format!("?{number}") } else { format!("{}(?{number})", values::SORTABLE) }
    }

    fn encode(&self, columns: &[DbColumn], values: Vec<Cow<Column>>, failures: &mut Failures) -> Payload {
        Payload::Columns(
            columns.iter().zip(values).map(|(column, values)| values::stored(column, values, failures)).collect(),
        )
    }

    fn encoded_column(&self, part: &Part, at: usize) -> Column {
        let rows: Vec<u32> = part.rows.clone().map(|row| row as u32).collect();
        let stored = part.payload.columns()[at].take(&rows).compacted();
        convert::convert(&stored, part.write.columns[at].ty, &mut Vec::new())
    }

    fn key_set(&self, columns: &[DbColumn], keys: Vec<Column>, params: &mut Vec<Value>) -> KeySet {
        let (first, len) = (params.len() + 1, keys.first().map_or(0, Column::len));
        let keys: Vec<Column> = columns
            .iter()
            .zip(keys)
            .map(|(column, key)| {
                values::stored(
                    &DbColumn {
                        form: if column.form == Form::Bytes { Form::Usual } else { column.form },
                        ..column.clone()
                    },
                    Cow::Owned(key),
                    &mut Vec::new(),
                )
            })
            .collect();
        let test = |(at, column): (usize, &DbColumn)| {
            let (name, key) =
                (column.quoted(), if len > 1 { format!("(k.value ->> {at})") } else { format!("?{}", first + at) });
            match column.form {
                Form::Bytes => format!(
                    "t.{name} = coalesce(iif(substr({key}, 1, 2) = '\\x', unhex(substr({key}, 3)), NULL), {key})"
                ),
                Form::Any => format!(
                    "t.{name} IN ({key}, CAST({key} AS TEXT), iif(CAST({key} + 0 AS TEXT) = {key}, {key} + 0, NULL))"
                ),
                _ => values::equals(column, &format!("t.{name}"), &key),
            }
        };
        let tests = columns.iter().enumerate().map(test).collect();
        if len <= 1 {
            params.extend(keys.iter().map(|key| key.value(0)));
            return KeySet { table: None, place: "0".into(), tests };
        }
        let keys: Vec<Column> = keys.iter().map(convert::to_json).collect();
        let row = |at| {
            format!("[{}]", keys.iter().map(|key| key.texts().get(at).unwrap_or("null")).collect::<Vec<_>>().join(","))
        };
        params.push(Value::Text(format!("[{}]", (0..len).map(row).collect::<Vec<_>>().join(","))));
        KeySet { table: Some(format!("json_each(?{first}) k")), place: "k.key".into(), tests }
    }
}
