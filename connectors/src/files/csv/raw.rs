//! Reads CSV records again that a block has held as they came.

use std::any::Any;
use std::sync::Arc;

use weir_runtime::held::RawParser;
use weir_runtime::source::{Input, Origin, Piece};

use super::input::{CsvLayout, CsvPiece};
use super::split::CsvBytes;
use crate::files::options::is_same_notation;

pub(super) struct CsvParser {
    pub layout: Arc<CsvLayout>,
    pub origin: Origin,
}

impl RawParser for CsvParser {
    fn parse(&self, records: &[&[u8]]) -> Arc<dyn Input> {
        let mut bytes = Vec::with_capacity(records.iter().map(|record| record.len() + 1).sum());
        for record in records {
            bytes.extend_from_slice(record);
            // Padding may be all that kept the row of one empty field from being a blank line.
            if record.is_empty() {
                bytes.push(self.layout.dialect.delimiter);
            }
            bytes.push(b'\n');
        }
        let cut = CsvBytes { bytes, ..CsvBytes::default() };
        Box::new(CsvPiece { cut, layout: self.layout.clone(), origin: self.origin.clone(), offset: None })
            .decode()
            .input
    }

    fn reads_like(&self, other: &dyn RawParser) -> bool {
        let Some(CsvParser { layout: other, .. }) = (other as &dyn Any).downcast_ref() else { return false };
        let own = &self.layout;
        (own.dialect, own.padding, &own.names) == (other.dialect, other.padding, &other.names)
            && (&own.columns, &own.nulls) == (&other.columns, &other.nulls)
            && is_same_notation(&own.notation, &other.notation)
    }
}
