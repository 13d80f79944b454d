//! A test's rows as a source, with the types that the real source would give them.

use std::sync::Arc;

use weir_connectors::files::json::schema_of;
use weir_expr::{Type, Value, json, same_name};
use weir_runtime::config::Node;
use weir_runtime::source::{
    Field, Opened, Origin, Piece, ReadOptions, Reader, Schema, Source, SourceOutline, SourceProperties, SourceValues,
};
use weir_runtime::{ErrorRow, ErrorRowInput, Fault, ValueFormat};

use super::json_rows::JsonRows;

struct Given {
    schema: Schema,
    rows: Vec<ErrorRow>,
    value_format: ValueFormat,
    is_json: bool,
    /// Whether it is an optional lookup with no rows, any of whose columns is null.
    is_blank: bool,
    origin: Option<Origin>,
}

/// The rows that `case` gives for the query, or for the lookup of this name.
pub(super) fn source(
    case: &Node,
    outline: SourceOutline,
    lookup: Option<&str>,
    is_optional: bool,
) -> Result<Arc<dyn Source>, String> {
    let rows = match lookup {
        None => case.list("rows"),
        Some(name) => case
            .get("lookups")
            .and_then(|lookups| lookups.get(name))
            .ok_or(format!("the test gives no rows under `lookups: {{{name}: […]}}`"))?
            .items(),
    };
    let is_typed = outline.values == SourceValues::Typed;
    let is_csv = outline.values == SourceValues::Text;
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
    let origin = outline.file.as_deref().map(|file| Origin {
        shown: file.into(),
        name: file.rsplit('/').next().unwrap_or(file).into(),
        first_line: Some(0),
        ends_file: true,
        titles: 0,
    });
    let is_open = fields.is_empty() || !(is_csv || is_typed);
    let is_json = outline.values == SourceValues::Json;
    let kept: Vec<ErrorRow> = rows.iter().zip(1..).map(row).collect();
    // The fields of a JSON source are the keys of its first record, and for a file those of the later ones too.
    let mut first = if is_json { kept.iter().find_map(|row| schema_of(&row.fields).ok()) } else { None };
    if let Some(schema) = first.as_mut().filter(|_| outline.finds_late_keys) {
        for field in &fields {
            if !schema.fields.iter().any(|known| same_name(&known.name, &field.name)) {
                schema.fields.push(field.clone());
            }
        }
    }
    Ok(Arc::new(Given {
        is_json,
        value_format: outline.value_format,
        is_blank: rows.is_empty() && is_optional,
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

    fn properties(&self) -> SourceProperties {
        SourceProperties { size: Some(0), ..SourceProperties::default() }
    }

    fn open(&self, request: ReadOptions) -> Result<Opened, Fault> {
        let rows = ErrorRowInput {
            fields: request.fields,
            known: self.schema.fields.len(),
            rows: self.rows.clone(),
            value_format: self.value_format.clone(),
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
