//! The values of a statement's placeholders.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, ToSql, Type as PgType, to_sql_checked};
use weir_expr::{Type, Value, json};

/// A value that is already in one of the server's formats.
#[derive(Debug)]
pub(super) struct Param<'a> {
    pub bytes: Option<Cow<'a, [u8]>>,
    pub is_binary: bool,
}

impl Param<'_> {
    pub fn of(value: &Value) -> Param<'static> {
        Param { bytes: (!value.is_null()).then(|| value.to_string().into_bytes().into()), is_binary: false }
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, _: &PgType, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &PgType) -> bool {
        true
    }

    fn encode_format(&self, _: &PgType) -> Format {
        if self.is_binary { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

/// The type that a value would have as a literal. That of text is left to the server, as a quoted literal's is.
pub(super) fn literal_type(value: &Value) -> PgType {
    match value {
        Value::Int(int) if i32::try_from(*int).is_ok() => PgType::INT4,
        Value::Int(_) => PgType::INT8,
        Value::Decimal(_) => PgType::NUMERIC,
        Value::Float(_) => PgType::FLOAT8,
        Value::Bool(_) => PgType::BOOL,
        Value::Date(_) => PgType::DATE,
        Value::Timestamp(_) => PgType::TIMESTAMP,
        Value::Timestamptz(_) => PgType::TIMESTAMPTZ,
        _ => PgType::UNKNOWN,
    }
}

/// The server's name for a type of number, truth or time.
pub(super) fn sql_type(ty: Type) -> String {
    if ty == Type::Int { "bigint".into() } else { ty.to_string() }
}

/// An array literal.
pub(super) fn array<T: AsRef<str>>(items: impl IntoIterator<Item = Option<T>>) -> String {
    let item = |item: Option<T>| {
        item.map_or("NULL".into(), |text| format!("\"{}\"", text.as_ref().replace('\\', "\\\\").replace('"', "\\\"")))
    };
    format!("{{{}}}", items.into_iter().map(item).collect::<Vec<String>>().join(","))
}

/// A JSON array as an array literal; `None` for any other text.
pub(super) fn array_of_json(text: &str) -> Option<String> {
    let text = json::validate(text).ok().filter(|text| text.starts_with('['))?;
    let mut items = Vec::new();
    json::elements(text.as_bytes(), 0, 0, |item| {
        items.push(Some(&text[item]).filter(|item| *item != "null").map(json::unquote))
    })
    .ok()?;
    Some(array(items))
}
