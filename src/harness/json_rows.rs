//! A test's rows for a JSON source. They go through the parser of a real one, so a test refuses what a run does.

use std::ops::Range;
use std::sync::Arc;

use weir_connectors::files::json::{Layout, Records};
use weir_expr::{Column, Notation, Selection, Type};
use weir_runtime::ErrorRowInput;
use weir_runtime::source::{Decoded, Field, Input, Origin, Piece};

pub(super) struct JsonRows(pub ErrorRowInput);

impl Piece for JsonRows {
    fn size(&self) -> usize {
        self.0.size()
    }

    fn decode(self: Box<Self>) -> Decoded {
        let ErrorRowInput { fields, known, rows, value_format, origin } = self.0;
        let mut records =
            Records { buffer: Vec::new(), spans: Vec::new(), layout: Arc::new(Layout::new(&fields, known)) };
        for row in rows {
            let start = records.buffer.len();
            records.buffer.extend(row.fields.bytes());
            records.spans.push(start..records.buffer.len());
        }
        let decoded = Box::new(records).decode();
        Decoded {
            input: Arc::new(AsIfInFile { parsed: decoded.input, notation: value_format.notation, origin }),
            ..decoded
        }
    }
}

/// Parsed records, with what their file would add: its name, its lines and its notation.
struct AsIfInFile {
    parsed: Arc<dyn Input>,
    notation: Option<Arc<Notation>>,
    origin: Option<Origin>,
}

impl Input for AsIfInFile {
    fn rows(&self) -> u32 {
        self.parsed.rows()
    }

    fn column(&self, field: usize, rows: &Selection) -> Column {
        let values = self.parsed.column(field, rows).texts().clone();
        Column::of_texts(Type::Json, values.strings_in_notation(&self.notation))
    }

    fn record(&self, row: u32) -> String {
        self.parsed.record(row)
    }

    fn unparsed(&self, row: u32) -> Option<String> {
        self.parsed.unparsed(row)
    }

    fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    fn line(&self, row: u32) -> Option<u64> {
        Some(u64::from(row) + 1)
    }

    fn stranger(&self, row: u32, columns: &[Field]) -> Option<String> {
        self.parsed.stranger(row, columns)
    }

    fn has_field(&self, field: usize, rows: Range<u32>) -> bool {
        self.parsed.has_field(field, rows)
    }
}
