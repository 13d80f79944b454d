//! Keys for lookups, groups and uniqueness: bytes that are equal just when the values are.

use crate::{Column, Data, Type, json};

/// Appends the key of one value. Keys of several values can be joined end to end.
#[inline]
pub fn write(column: &Column, at: usize, out: &mut Vec<u8>) {
    if column.is_null(at) {
        return out.push(0);
    }
    out.push(1);
    match &column.data {
        Data::Text(texts) => {
            let text = texts.get(at).unwrap_or_default();
            let text = if column.ty == Type::Json { json::unquote(text) } else { text.into() };
            out.extend_from_slice(text.as_bytes());
            // No UTF-8 holds this byte.
            out.push(0xff);
        }
        Data::Int(values) => out.extend_from_slice(&values[at].unwrap_or_default().to_le_bytes()),
        Data::Decimal(values) => {
            let value = values[at].unwrap_or_default().shortest();
            out.extend_from_slice(&value.units().to_le_bytes());
            out.push(value.scale() as u8);
        }
        // Adding zero turns -0 into 0.
        Data::Float(values) => out.extend_from_slice(&(values[at].unwrap_or_default() + 0.0).to_le_bytes()),
        Data::Bool(values) => out.push(values[at].unwrap_or_default().into()),
        Data::Moment(values) => out.extend_from_slice(&values[at].unwrap_or_default().to_nanos().to_le_bytes()),
    }
}

/// Replaces `out` with the key of one row of several columns.
#[inline]
pub fn of_row(columns: &[impl std::borrow::Borrow<Column>], at: usize, out: &mut Vec<u8>) {
    out.clear();
    columns.iter().for_each(|column| write(column.borrow(), at, out));
}
