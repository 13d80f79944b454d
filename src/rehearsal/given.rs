//! A test's rows as a source, with the types that the real source would give them.

use std::sync::Arc;

use weir_connectors::files::json::schema_of;
use weir_expr::{Type, Value, json, same_name};
use weir_runtime::config::Node;
use weir_runtime::source::{Field, Nature, Opened, Origin, Piece, Reader, Request, Schema, Source};
use weir_runtime::{ErrorRow, Fault, KeptRows, Spelling};

use super::json_rows::JsonRows;

struct Given {
    schema: Schema,
    rows: Vec<ErrorRow>,
    spelling: Spelling,
    is_json: bool,
    /// Whether it is an optional lookup with no rows, any of whose columns is null.
    is_blank: bool,
    origin: Option<Origin>,
}

/// The rows that `case` gives for the source that `real` describes.
pub(super) fn source(case: &Node, real: &Node, format: Option<&str>) -> Result<Arc<dyn Source>, String> {
    let rows = match real.text("as") {
        None => case.list("rows"),
        Some(name) => case
            .get("lookups")
            .and_then(|lookups| lookups.get(name))
            .ok_or(format!("the test gives no rows under `lookups: {{{name}: […]}}`"))?
            .items(),
    };
    let is_like = |word: &str| format.as_ref().is_some_and(|format| format.contains(word));
    let is_typed = is_like("parquet") || real.get("table").or(real.get("sql")).is_some();
    let is_csv = format.is_some() && !is_typed && !is_like("json") && !is_like("xlsx");
    let mut fields: Vec<Field> = Vec::new();
    for (name, ..) in rows.iter().flat_map(Node::entries) {
        let stored = || rows.iter().filter_map(|row| row.get(name)).map(stored_type).fold(Type::Null, Type::meet);
        if !fields.iter().any(|field| field.name == name) {
            fields.push(Field::new(
                name,
                if is_csv {
                    Type::Untyped
                } else if is_typed && stored() != Type::Null {
                    stored()
                } else {
                    Type::Json
                },
            ));
        }
    }
    let value =
        |node: &Node| node.as_text().filter(|_| is_csv && !node.is_null()).map_or_else(|| node.to_json(), json::quoted);
    let row = |(row, record): (&Node, u64)| ErrorRow {
        record,
        line: Some(record + u64::from(is_csv)),
        fields: json::object(row.entries().map(|(name, _, node)| (name, value(node)))),
        ..ErrorRow::default()
    };
    let origin = real.text("file").map(|file| Origin {
        shown: file.into(),
        name: file.rsplit('/').next().unwrap_or(file).into(),
        first_line: Some(0),
        ends_file: true,
        titles: 0,
    });
    let is_open = fields.is_empty() || !(is_csv || is_typed);
    let is_json = !(is_csv || is_typed || is_like("xlsx"));
    let kept: Vec<ErrorRow> = rows.iter().zip(1..).map(row).collect();
    // The fields of a JSON source are the keys of its first record, and for a file those of the later ones too.
    let mut first = if is_json { kept.iter().find_map(|row| schema_of(&row.fields).ok()) } else { None };
    let is_read_twice = real.text("file").is_some_and(|file| file != "-") && !real.flag("follow");
    if let Some(schema) = first.as_mut().filter(|_| is_read_twice) {
        for field in &fields {
            if !schema.fields.iter().any(|known| same_name(&known.name, &field.name)) {
                schema.fields.push(field.clone());
            }
        }
    }
    Ok(Arc::new(Given {
        is_json,
        spelling: Spelling::of(real),
        is_blank: rows.is_empty() && real.get("as").is_some() && !real.flag("required"),
        schema: first.unwrap_or(Schema { fields, is_open }),
        rows: kept,
        origin,
    }))
}

/// The type of a table's column that holds this value.
fn stored_type(node: &Node) -> Type {
    match node.as_value() {
        None => Type::Json,
        Some(text @ Value::Text(_)) if !node.is_quoted() => {
            let ty = match text.to_string() {
                text if text.len() <= 10 => Type::Date,
                text if text.ends_with('Z') || text.contains('+') => Type::Timestamptz,
                _ => Type::Timestamp,
            };
            if text.convert(ty).is_ok() { ty } else { Type::Text }
        }
        Some(value) => value.ty(),
    }
}

impl Source for Given {
    fn schema(&self) -> Schema {
        self.schema.clone()
    }

    fn knows_fields(&self) -> bool {
        !self.is_blank
    }

    fn nature(&self) -> Nature {
        Nature { size: Some(0), ..Nature::default() }
    }

    fn open(&self, request: Request) -> Result<Opened, Fault> {
        let rows = KeptRows {
            fields: request.fields,
            known: self.schema.fields.len(),
            rows: self.rows.clone(),
            spelling: self.spelling.clone(),
            origin: self.origin.clone(),
        };
        let piece: Box<dyn Piece> = if self.is_json { Box::new(JsonRows(rows)) } else { Box::new(rows) };
        Ok(Opened { reader: Box::new(Once(Some(piece))), cursor: None })
    }
}

struct Once(Option<Box<dyn Piece>>);

impl Reader for Once {
    fn read(&mut self, _: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        Ok(self.0.take())
    }
}
