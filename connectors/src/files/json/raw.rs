//! Reads JSON records again that a block has held as they came.

use std::any::Any;
use std::sync::Arc;

use weir_runtime::held::RawParser;
use weir_runtime::source::{Input, Origin};

use super::input::{FilePosition, JsonInput, Layout};
use crate::files::options::is_same_notation;

pub(super) struct JsonParser {
    pub layout: Arc<Layout>,
    pub origin: Option<Origin>,
}

impl RawParser for JsonParser {
    fn parse(&self, records: &[&[u8]]) -> Arc<dyn Input> {
        let mut buffer = Vec::with_capacity(records.iter().map(|record| record.len() + 1).sum());
        let mut spans = Vec::with_capacity(records.len());
        for record in records {
            spans.push(buffer.len()..buffer.len() + record.len());
            buffer.extend_from_slice(record);
            buffer.push(b'\n');
        }
        let (mut input, _) = JsonInput::parse(buffer, spans, self.layout.clone());
        // Their lines are kept beside them.
        let position =
            |origin| FilePosition { origin, lines: 0, row_lines: Vec::new(), records_span_lines: true, starts: None };
        input.place = self.origin.clone().map(position);
        Arc::new(input)
    }

    fn reads_like(&self, other: &dyn RawParser) -> bool {
        let Some(JsonParser { layout: other, .. }) = (other as &dyn Any).downcast_ref() else { return false };
        self.layout.fields == other.fields && is_same_notation(&self.layout.notation, &other.notation)
    }
}
