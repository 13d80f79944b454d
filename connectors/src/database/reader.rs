//! Reads a query's rows as pieces, which lanes decode.

use std::sync::Arc;

use weir_expr::{Failures, Value};
use weir_runtime::Fault;
use weir_runtime::source::{Decoded, Piece, Reader, Table};

use super::engine::{Database, RawRowStream, RawRows};
use super::net_change::ChangeFilter;
use super::rows::{RowIdentity, StoredRows, spell_out};

pub(super) struct RowReader {
    pub batches: RawRowStream,
    pub decoder: Arc<RowDecoder>,
    pub database: Arc<Database>,
}

/// What the pieces of one reader share.
pub(super) struct RowDecoder {
    pub names: Arc<[String]>,
    pub identity: Arc<RowIdentity>,
    pub change_filter: Option<ChangeFilter>,
    /// The places of the columns that are given as text, so that they can be `infinity` and the like.
    pub as_text: Vec<usize>,
}

impl Reader for RowReader {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let Some(rows) = self.database.or_fault((self.batches)(bytes))? else { return Ok(None) };
        Ok(Some(Box::new(RawPiece { rows, decoder: self.decoder.clone() })))
    }
}

struct RawPiece {
    rows: Box<dyn RawRows>,
    decoder: Arc<RowDecoder>,
}

impl Piece for RawPiece {
    fn size(&self) -> usize {
        self.rows.size()
    }

    fn decode(self: Box<Self>) -> Decoded {
        let decoder = self.decoder;
        let mut decode_errors = Vec::new();
        let mut columns = self.rows.decode(&mut decode_errors);
        for &at in &decoder.as_text {
            spell_out(&mut columns, at, &mut decode_errors);
        }
        let mut broken: Failures = decode_errors.iter().map(|value| (value.row, value.why.clone())).collect();
        let mut high_water = Value::Null;
        if let Some(filter) = &decoder.change_filter {
            high_water = filter.high_water(&columns);
            let kept = match filter.unread_rows(&columns, &mut broken) {
                Ok(kept) => kept,
                Err(fault) => return Decoded { fault: Some((None, fault)), ..Decoded::of(Table::default()) },
            };
            if kept.len() < columns[0].len() {
                columns = columns.iter().map(|column| column.take(&kept)).collect();
                broken.retain_mut(|(row, _)| renumber(row, &kept));
                decode_errors.retain_mut(|value| renumber(&mut value.row, &kept));
            }
        }
        broken.sort_by_key(|(row, _)| *row);
        decode_errors.sort_by_key(|value| value.row);
        let table = Table { names: decoder.names.clone(), columns, origin: None };
        Decoded {
            broken,
            ..Decoded::of(StoredRows { table, decode_errors, high_water, identity: decoder.identity.clone() })
        }
    }
}

/// Gives a row its place among those that are `kept`. Returns false if it is not one of them.
fn renumber(row: &mut u32, kept: &[u32]) -> bool {
    let Ok(at) = kept.binary_search(row) else { return false };
    *row = at as u32;
    true
}
