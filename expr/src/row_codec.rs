//! Columns as rows of bytes and back, with nothing lost, for rows that are held, reordered or spilled during a run.
//!
//! The bytes mean something only to the codec that wrote them, so they are never stored for a later run.

use std::borrow::Borrow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Column, Data, Decimal, Moment, Notation, Notations, Span, Texts, Type, varint};

/// Packs rows of columns of these types. Threads may share it.
pub struct RowCodec {
    types: Vec<Type>,
    /// A text names its notation by its place here, plus one.
    notations: Mutex<Vec<Arc<Notation>>>,
}

/// Writes the rows of some columns.
pub struct RowWriter<'a> {
    codec: &'a RowCodec,
    /// Each with the number of its notation, if all its texts have the same.
    columns: Vec<(&'a Column, Option<u64>)>,
}

impl RowCodec {
    pub fn new(types: Vec<Type>) -> RowCodec {
        RowCodec { types, notations: Mutex::default() }
    }

    /// `columns` has one of each of the codec's types.
    pub fn writer<'a>(&'a self, columns: &'a [impl Borrow<Column>]) -> RowWriter<'a> {
        let with_notation = |column: &'a Column| match &column.data {
            Data::Text(Texts { notations: Notations::All(notation), .. }) => {
                (column, Some(self.number_of(notation.as_ref())))
            }
            _ => (column, None),
        };
        RowWriter { codec: self, columns: columns.iter().map(|column| with_notation(column.borrow())).collect() }
    }

    /// Reads one row from the start of each slice, and moves the slice past it.
    pub fn read(&self, rows: &mut [&[u8]]) -> Vec<Column> {
        self.types.iter().map(|&ty| self.read_column(ty, rows)).collect()
    }

    fn read_column(&self, ty: Type, rows: &mut [&[u8]]) -> Column {
        match Column::nulls(ty, 0).data {
            Data::Text(_) => Column::of_texts(ty, self.read_texts(rows)),
            Data::Int(_) => read_values(ty, rows, varint::read_signed),
            Data::Decimal(_) => read_values(ty, rows, Decimal::unpack),
            Data::Float(_) => read_values(ty, rows, |row| f64::from_bits(varint::read(row).swap_bytes())),
            Data::Bool(_) => read_values(ty, rows, |row| varint::read(row) == 1),
            Data::Moment(_) => read_values(ty, rows, |row| Moment {
                seconds: varint::read_signed(row),
                nanos: varint::read(row) as u32,
            }),
        }
    }

    fn read_texts(&self, rows: &mut [&[u8]]) -> Texts {
        let mut buffer = Vec::with_capacity(16 * rows.len());
        let mut spans = Vec::with_capacity(rows.len());
        let mut numbers = Vec::with_capacity(rows.len());
        for row in rows {
            let Some(number) = varint::read(row).checked_sub(1) else {
                spans.push(Span::NULL);
                numbers.push(None);
                continue;
            };
            let start = buffer.len();
            buffer.extend_from_slice(varint::read_bytes(row));
            spans.push(Span::between(start, buffer.len()));
            numbers.push(Some(number));
        }
        let known = self.known_notations();
        let notation = |number: Option<u64>| Some(known[number?.checked_sub(1)? as usize].clone());
        let first = numbers.iter().copied().flatten().next();
        let notations = if numbers.iter().all(|number| number.is_none() || *number == first) {
            Notations::All(notation(first))
        } else {
            Notations::Each(numbers.into_iter().map(notation).collect())
        };
        drop(known);
        Texts { notations, ..Texts::of_bytes(buffer, spans) }
    }

    fn number_of(&self, notation: Option<&Arc<Notation>>) -> u64 {
        let Some(notation) = notation else { return 0 };
        let mut known = self.known_notations();
        // Each file has its own, which learns from that file, so equal ones are not the same.
        let place = known.iter().rposition(|other| Arc::ptr_eq(other, notation)).unwrap_or_else(|| {
            known.push(notation.clone());
            known.len() - 1
        });
        place as u64 + 1
    }

    fn known_notations(&self) -> MutexGuard<'_, Vec<Arc<Notation>>> {
        self.notations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read_values<T: crate::Native>(ty: Type, rows: &mut [&[u8]], read: impl Fn(&mut &[u8]) -> T) -> Column {
    Column::new(ty, rows.iter_mut().map(|row| (varint::read(row) == 1).then(|| read(row))).collect())
}

impl RowWriter<'_> {
    /// Appends the row at a place of the columns.
    #[inline]
    pub fn write(&self, at: usize, out: &mut Vec<u8>) {
        for &(column, notation) in &self.columns {
            match &column.data {
                Data::Text(texts) => match texts.buffer.as_bytes().get(texts.spans[at].range()) {
                    None => out.push(0),
                    Some(text) => {
                        varint::write(
                            1 + notation.unwrap_or_else(|| self.codec.number_of(texts.notations.get(at))),
                            out,
                        );
                        varint::write_bytes(text, out);
                    }
                },
                Data::Int(values) => write_value(values[at], out, varint::write_signed),
                Data::Decimal(values) => write_value(values[at], out, Decimal::pack),
                // Round numbers end in zero bytes, which this puts first.
                Data::Float(values) => {
                    write_value(values[at], out, |value, out| varint::write(value.to_bits().swap_bytes(), out))
                }
                Data::Bool(values) => write_value(values[at], out, |value, out| out.push(value.into())),
                Data::Moment(values) => write_value(values[at], out, |value, out| {
                    varint::write_signed(value.seconds, out);
                    varint::write(value.nanos.into(), out);
                }),
            }
        }
    }
}

#[inline]
fn write_value<T>(value: Option<T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    out.push(value.is_some().into());
    if let Some(value) = value {
        write(value, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_comes_back_in_any_order_with_its_notation() {
        let decimal = |text: &str| Decimal::parse(text.as_bytes());
        let german = Some(Arc::new(Notation { decimal: Some(','), ..Notation::default() }));
        let texts: Texts = [Some("1,5"), None, Some("")].into_iter().collect();
        let columns = [
            Column::of_texts(Type::Untyped, Texts { notations: Notations::Each(vec![german]), ..texts }),
            Column::new(Type::Int, vec![Some(i64::MIN), None, Some(i64::MAX)]),
            Column::new(
                Type::Decimal,
                vec![decimal(&"9".repeat(38)), decimal("-1.5").and_then(|it| it.round(3)), None],
            ),
            Column::new(Type::Float, vec![Some(-0.0), Some(1e300), None]),
            Column::new(Type::Bool, vec![Some(false), None, Some(true)]),
            Column::new(Type::Timestamp, vec![Some(Moment { seconds: -5, nanos: 999_999_999 }), None, None]),
        ];
        let codec = RowCodec::new(columns.iter().map(|column| column.ty).collect());
        let order = [2, 0, 1];
        let packed = order.map(|at| {
            let mut row = Vec::new();
            codec.writer(&columns).write(at as usize, &mut row);
            row
        });
        let mut rows = packed.each_ref().map(Vec::as_slice);
        let read = codec.read(&mut rows);
        assert!(rows.iter().all(|rest| rest.is_empty()));
        for (column, read) in columns.iter().zip(&read) {
            for (at, &place) in order.iter().enumerate() {
                assert_eq!(format!("{:?}", read.value(at)), format!("{:?}", column.value(place as usize)));
            }
        }
        assert_eq!([0, 1].map(|at| read[0].texts().notations.get(at).is_some()), [false, true]);
    }
}
