//! A column of values of one type.

use std::borrow::Borrow;
use std::sync::Arc;

use crate::{Decimal, Moment, Span, Texts, Type, Value};

/// A place that holds no row: [`Column::take`] gives null for it.
pub const NO_ROW: u32 = u32::MAX;

/// Values of one type, any of which may be null.
#[derive(Clone, Debug)]
pub struct Column {
    pub ty: Type,
    pub data: Data,
}

/// A column's storage. Text, untyped and JSON values share `Text`; dates are `Int` days.
#[derive(Clone, Debug)]
pub enum Data {
    Text(Texts),
    Int(Vec<Option<i64>>),
    Decimal(Vec<Option<Decimal>>),
    Float(Vec<Option<f64>>),
    Bool(Vec<Option<bool>>),
    Moment(Vec<Option<Moment>>),
}

/// A fixed-size Rust type that a column can store.
pub trait Native: Copy + Default + PartialOrd {
    fn store(values: Vec<Option<Self>>) -> Data;
    /// `None` if `data` stores another type.
    fn view(data: &Data) -> Option<&[Option<Self>]>;
}

macro_rules! native {
    ($($rust:ty => $variant:ident),*) => {$(
        impl Native for $rust {
            fn store(values: Vec<Option<Self>>) -> Data {
                Data::$variant(values)
            }
            #[inline]
            fn view(data: &Data) -> Option<&[Option<Self>]> {
                if let Data::$variant(values) = data { Some(values) } else { None }
            }
        }
    )*};
}
native!(i64 => Int, Decimal => Decimal, f64 => Float, bool => Bool, Moment => Moment);

/// Runs one expression on a column's texts, or another on its fixed-size values whatever their type.
macro_rules! by_storage {
    ($data:expr, $texts:ident => $on_texts:expr, $values:ident => $on_values:expr) => {
        match $data {
            Data::Text($texts) => $on_texts,
            Data::Int($values) => $on_values,
            Data::Decimal($values) => $on_values,
            Data::Float($values) => $on_values,
            Data::Bool($values) => $on_values,
            Data::Moment($values) => $on_values,
        }
    };
}
pub(crate) use by_storage;

impl Column {
    pub fn new<T: Native>(ty: Type, values: Vec<Option<T>>) -> Column {
        Column { ty, data: T::store(values) }
    }

    pub fn of_texts(ty: Type, texts: Texts) -> Column {
        Column { ty, data: Data::Text(texts) }
    }

    pub fn nulls(ty: Type, len: usize) -> Column {
        let data = match ty {
            Type::Untyped | Type::Text | Type::Json => Data::Text(Texts::new(Arc::default(), vec![Span::NULL; len])),
            Type::Int | Type::Date => Data::Int(vec![None; len]),
            Type::Decimal | Type::Fixed(..) => Data::Decimal(vec![None; len]),
            Type::Float => Data::Float(vec![None; len]),
            Type::Bool | Type::Null => Data::Bool(vec![None; len]),
            Type::Timestamp | Type::Timestamptz => Data::Moment(vec![None; len]),
        };
        Column { ty, data }
    }

    /// A column of values that are null or of type `ty`.
    pub fn from_values(ty: Type, values: impl IntoIterator<Item = impl Borrow<Value>>) -> Column {
        let mut column = Column::nulls(ty, 0);
        for value in values {
            column.push(value.borrow());
        }
        column
    }

    /// Adds a value that is null or of this column's type.
    pub fn push(&mut self, value: &Value) {
        match (&mut self.data, value) {
            (Data::Text(_), Value::Text(text) | Value::Untyped(text) | Value::Json(text)) => self.push_text(text),
            (Data::Int(values), Value::Int(value) | Value::Date(value)) => values.push(Some(*value)),
            (Data::Decimal(values), Value::Decimal(value)) => values.push(Some(*value)),
            (Data::Float(values), Value::Float(value)) => values.push(Some(*value)),
            (Data::Bool(values), Value::Bool(value)) => values.push(Some(*value)),
            (Data::Moment(values), Value::Timestamp(value) | Value::Timestamptz(value)) => values.push(Some(*value)),
            (data, _) => by_storage!(data, texts => texts.spans.push(Span::NULL), values => values.push(None)),
        }
    }

    /// Adds a text to a column that stores text.
    #[inline]
    pub fn push_text(&mut self, text: &str) {
        if let Data::Text(texts) = &mut self.data {
            let buffer = Arc::make_mut(&mut texts.buffer);
            buffer.push_str(text);
            texts.spans.push(Span::between(buffer.len() - text.len(), buffer.len()));
        }
    }

    pub fn len(&self) -> usize {
        by_storage!(&self.data, texts => texts.len(), values => values.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Roughly the memory that the values need.
    pub fn size(&self) -> usize {
        by_storage!(&self.data, texts => texts.text_bytes() + 8 * texts.len(), values => size_of_val(&values[..]))
    }

    #[inline]
    pub fn is_null(&self, at: usize) -> bool {
        by_storage!(&self.data, texts => texts.spans[at].is_null(), values => values[at].is_none())
    }

    pub fn has_null(&self) -> bool {
        by_storage!(&self.data, texts => texts.spans.iter().any(|s| s.is_null()), values => values.iter().any(Option::is_none))
    }

    /// The values, if they are stored as `T`.
    #[inline]
    pub fn as_values<T: Native>(&self) -> Option<&[Option<T>]> {
        T::view(&self.data)
    }

    /// The texts, if the values are stored as text.
    #[inline]
    pub fn as_texts(&self) -> Option<&Texts> {
        if let Data::Text(texts) = &self.data { Some(texts) } else { None }
    }

    /// The values of a column whose type is known.
    ///
    /// # Panics
    /// If they are not stored as `T`. Where the type may differ, ask with [`Column::as_values`].
    #[inline]
    #[track_caller]
    pub fn values<T: Native>(&self) -> &[Option<T>] {
        match self.as_values() {
            Some(values) => values,
            None => self.wrong_type(std::any::type_name::<T>()),
        }
    }

    /// The texts of a column whose type is known.
    ///
    /// # Panics
    /// If the values are not stored as text. Where the type may differ, ask with [`Column::as_texts`].
    #[inline]
    #[track_caller]
    pub fn texts(&self) -> &Texts {
        match self.as_texts() {
            Some(texts) => texts,
            None => self.wrong_type("text"),
        }
    }

    #[cold]
    #[track_caller]
    #[expect(clippy::panic, reason = "types are fixed before a run, so this is a defect, and must fail the flow")]
    fn wrong_type(&self, wanted: &str) -> ! {
        panic!("a column of type {} was read as {wanted}", self.ty)
    }

    pub fn value(&self, at: usize) -> Value {
        let value = match (&self.data, self.ty) {
            (Data::Text(texts), Type::Untyped) => texts.get(at).map(|text| Value::Untyped(text.into())),
            (Data::Text(texts), Type::Json) => texts.get(at).map(|text| Value::Json(text.into())),
            (Data::Text(texts), _) => texts.get(at).map(|text| Value::Text(text.into())),
            (Data::Int(values), Type::Date) => values[at].map(Value::Date),
            (Data::Int(values), _) => values[at].map(Value::Int),
            (Data::Decimal(values), _) => values[at].map(Value::Decimal),
            (Data::Float(values), _) => values[at].map(Value::Float),
            (Data::Bool(values), _) => values[at].map(Value::Bool),
            (Data::Moment(values), Type::Timestamp) => values[at].map(Value::Timestamp),
            (Data::Moment(values), _) => values[at].map(Value::Timestamptz),
        };
        value.unwrap_or_default()
    }

    /// The values at `places`, with null for [`NO_ROW`].
    pub fn take(&self, places: &[u32]) -> Column {
        let data = by_storage!(&self.data, texts => Data::Text(texts.take(places)), values => {
            Native::store(places.iter().map(|&at| values.get(at as usize).copied().flatten()).collect())
        });
        Column { ty: self.ty, data }
    }

    /// The first value, `len` times.
    pub fn repeat(&self, len: usize) -> Column {
        let data = by_storage!(&self.data,
            texts => Data::Text(texts.repeat(len)),
            values => Native::store(vec![values[0]; len]));
        Column { ty: self.ty, data }
    }

    /// Adds the values of a column of the same type.
    pub fn append(&mut self, other: &Column) {
        by_storage!(&mut self.data,
            texts => texts.append(other.texts()),
            values => values.extend_from_slice(other.values()));
    }

    /// Puts the values of a column of the same type at `places`.
    pub fn scatter(&mut self, places: &[u32], other: &Column) {
        by_storage!(&mut self.data, texts => texts.scatter(places, other.texts()), values => {
            places.iter().zip(other.values()).for_each(|(&at, value)| values[at as usize] = *value)
        });
    }

    /// Lets go of any text that other columns share.
    pub fn compacted(self) -> Column {
        match &self.data {
            Data::Text(texts) => Column::of_texts(self.ty, texts.compacted()),
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_can_be_asked_how_it_is_stored() {
        let column = Value::Int(7).column();
        assert_eq!(column.as_values::<i64>(), Some(&[Some(7)][..]));
        assert!(column.as_values::<f64>().is_none() && column.as_texts().is_none());
    }

    #[test]
    #[should_panic(expected = "a column of type int was read as f64")]
    fn values_of_another_type_are_a_defect() {
        Value::Int(7).column().values::<f64>();
    }

    #[test]
    #[should_panic(expected = "a column of type int was read as text")]
    fn texts_of_another_type_are_a_defect() {
        Value::Text("a".into()).column().append(&Value::Int(7).column());
    }
}
