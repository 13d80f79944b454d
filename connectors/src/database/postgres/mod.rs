//! PostgreSQL. Rows travel in its binary format, and go in by `COPY` or as arrays.

mod activity;
mod casts;
mod columns;
mod conflict;
mod connect;
mod decode;
mod describe;
mod encode;
mod errors;
mod link;
mod params;
mod proof;
mod send;
mod settings;
mod statements;
mod tls;
mod waiter;
mod write;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use weir_expr::{Column, Failures, Type, Value, convert};
use weir_runtime::config::{Key, Shape, Unresolved};
use weir_runtime::source::Field;
use weir_runtime::{Cancel, ConnectionKind, Payload};

use super::connection::{Database, LOCK_TIMEOUT};
use super::engine::{DbColumn, Engine, Form, KeySet, Link, Outcome, Part, Write};
use super::sql::{name_parts, quoted};

pub(super) static CONNECTION: ConnectionKind = ConnectionKind {
    schemes: &["postgres", "postgresql"],
    doc: "A PostgreSQL server, as `postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=verify-full`. The `PG*` variables fill in what it leaves out.",
    keys: &[
        LOCK_TIMEOUT,
        Key::optional("connect_timeout", Shape::Duration, "How long to wait for the server. Default: `10s`."),
    ],
    make: |name, url, node, environment| {
        let settings = settings::Settings::new(&url.value, node, environment)
            .map_err(|why| Unresolved::Mistake(format!("{name} is {}: {why}", url.shown), None))?;
        Ok(Arc::new(Database {
            name: name.to_owned(),
            shown: url.shown,
            engine: Box::new(Postgres(Arc::new(settings))),
        }))
    },
};

struct Postgres(Arc<settings::Settings>);

impl Engine for Postgres {
    fn identity(&self) -> String {
        let config = &self.0.config;
        format!(
            "postgres:{:?}",
            (config.get_hosts(), config.get_ports(), config.get_dbname(), config.get_user(), config.get_options())
        )
    }

    fn file(&self) -> Option<&Path> {
        None
    }

    fn connect(&self, cancel: &Cancel, _: bool) -> Outcome<Box<dyn Link>> {
        Ok(Box::new(link::PostgresLink::open(self.0.clone(), cancel)?))
    }

    fn placeholder(&self) -> char {
        '$'
    }

    fn new_column(&self, field: &Field) -> DbColumn {
        columns::new_column(field)
    }

    fn column_like(&self, source: &DbColumn, is_same_database: bool) -> Option<DbColumn> {
        columns::column_like(source, is_same_database)
    }

    fn narrow_json(&self, link: &mut dyn Link, sql_name: &str, columns: &[&DbColumn]) -> Outcome<()> {
        columns::narrow_json(link, sql_name, columns)
    }

    fn check_columns(&self, link: &mut dyn Link, write: &Write) -> Outcome<()> {
        columns::check(link, write)
    }

    fn new_table_name(&self, name: &str) -> String {
        name_parts(name).iter().map(|part| quoted(part)).collect::<Vec<_>>().join(".")
    }

    fn temporary(&self, name: &str) -> String {
        format!("pg_temp.{name}")
    }

    fn overriding(&self) -> &'static str {
        statements::OVERRIDING
    }

    fn sortable(&self, column: &DbColumn) -> (String, DbColumn) {
        (format!("t.{}", column.quoted()), column.clone())
    }

    fn sortable_param(&self, column: &DbColumn, number: usize) -> String {
        match &*column.built_in {
            "float4" => format!("${number}::real"),
            "money" => format!("${number}::numeric::money"),
            _ => format!("${number}"),
        }
    }

    fn encode(&self, columns: &[DbColumn], values: Vec<Cow<Column>>, failures: &mut Failures) -> Payload {
        encode::rows(columns, &values, failures)
    }

    fn encoded_column(&self, part: &Part, at: usize) -> Column {
        let value_of = |row: usize| encode::fields(part.payload.bytes(row..row + 1)).nth(at).and_then(encode::value_of);
        decode::column(&part.write.columns[at], at, part.rows.clone().map(value_of), &mut Vec::new())
    }

    fn has_special_values(&self, column: &DbColumn) -> bool {
        encode::has_special_values(column)
    }

    fn parses_key(&self, column: &DbColumn) -> bool {
        casts::is_compared_as_value(column)
    }

    fn key_set(&self, columns: &[DbColumn], keys: Vec<Column>, params: &mut Vec<Value>) -> KeySet {
        let (len, mut arrays, mut tests) = (keys.first().map_or(0, Column::len), Vec::new(), Vec::new());
        for (at, (column, key)) in columns.iter().zip(keys).enumerate() {
            // A value that the server would refuse matches nothing.
            let mut misfits = Vec::new();
            encode::rows(std::slice::from_ref(column), &[Cow::Borrowed(&key)], &mut misfits);
            let texts = if key.ty == Type::Json { Cow::Borrowed(key.texts()) } else { convert::to_text(&key) };
            let mut texts: Vec<Option<&str>> = texts.iter().collect();
            misfits.iter().for_each(|(row, _)| texts[*row as usize] = None);
            let is_cast = matches!(column.form, Form::Cast | Form::Array)
                && !column.declared.contains("citext")
                && !casts::is_compared_as_value(column);
            let (own, ty) = if is_cast {
                (format!("t.{}::text", column.quoted()), "text")
            } else {
                (format!("t.{}", column.quoted()), &*column.declared)
            };
            params.push(if len > 1 {
                Value::Text(params::array(texts))
            } else {
                texts[0].map_or(Value::Null, |text| Value::Text(text.into()))
            });
            // The text of an amount of money is read by the server's locale.
            let (sent_as, cast) = if column.built_in == "money" { ("numeric", "::money") } else { (ty, "") };
            arrays.push(format!("${}::{sent_as}[]", params.len()));
            let key = if len > 1 { format!("k.c{at}") } else { format!("${}::{sent_as}", params.len()) };
            tests.push(format!("{own} = {key}{cast}"));
        }
        if len <= 1 {
            return KeySet { table: None, place: "0::int8".into(), tests };
        }
        let names: String = (0..columns.len()).map(|at| format!("c{at}, ")).collect();
        KeySet {
            table: Some(format!("unnest({}) WITH ORDINALITY k({names}place)", arrays.join(", "))),
            place: "k.place - 1".into(),
            tests,
        }
    }
}
