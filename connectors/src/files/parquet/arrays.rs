//! Arrow's arrays as Weir's columns.

use std::fmt::Write;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_schema::{DataType, TimeUnit};
use weir_expr::{Column, Decimal, Failures, Moment, Native, Span, Texts, Type, bytes, convert, json, time};

use super::schema::{Hint, leaves};

const JULIAN_1970: i128 = 2_440_588;

/// `hints` are those of its leaves.
pub(super) fn type_of(data: &DataType, hints: &[Hint]) -> Type {
    use DataType::*;
    let hint = first(hints);
    match data {
        Utf8 if hint == Hint::Json => Type::Json,
        Int64 if matches!(hint, Hint::Duration(_)) => Type::Decimal,
        Int64 if let Hint::Time(_, ty) = hint => ty,
        FixedSizeBinary(12) if hint == Hint::Int96 => Type::Timestamp,
        Boolean => Type::Bool,
        // The second is how a plain `decimal` is written.
        UInt64 | Decimal128(38, 18) => Type::Decimal,
        _ if data.is_integer() => Type::Int,
        _ if data.is_floating() => Type::Float,
        Decimal32(digits, places)
        | Decimal64(digits, places)
        | Decimal128(digits, places)
        | Decimal256(digits, places) => Type::fixed((*digits).into(), (*places).into()).unwrap_or(Type::Decimal),
        Date32 => Type::Date,
        Timestamp(_, None) => Type::Timestamp,
        Timestamp(..) => Type::Timestamptz,
        _ if data.is_nested() => Type::Json,
        _ => Type::Text,
    }
}

fn first(hints: &[Hint]) -> Hint {
    hints.first().copied().unwrap_or(Hint::None)
}

fn per_second(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

#[inline]
fn each<A: ArrowPrimitiveType, T: Native>(
    array: &dyn Array,
    ty: Type,
    failures: &mut Failures,
    exact: impl Fn(A::Native) -> Option<T>,
) -> Column {
    let stored = array.as_primitive::<A>().values();
    let nulls = array.nulls();
    let mut values: Vec<_> = stored.iter().map(|value| exact(*value)).collect();
    for (at, value) in values.iter_mut().enumerate() {
        if nulls.is_some_and(|nulls| nulls.is_null(at)) {
            *value = None;
        } else if value.is_none() {
            failures.push((at as u32, format!("the stored value {:?} is out of range for {ty}", stored[at])));
        }
    }
    Column::new(ty, values)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold("\\x".to_owned(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// Months, days and milliseconds as an ISO 8601 duration.
fn interval(bytes: &[u8]) -> Option<String> {
    let [months, days, millis] = <[[u8; 4]; 3]>::try_from(bytes.as_chunks().0).ok()?.map(u32::from_le_bytes);
    Some(format!("P{months}M{days}DT{}S", Decimal::new(millis.into(), 3)?.shortest()))
}

/// Lists each value as a failure.
fn unreadable(array: &dyn Array, ty: Type, stored_as: &str, failures: &mut Failures) -> Column {
    let present = (0..array.len()).filter(|&at| array.is_valid(at));
    failures.extend(present.map(|at| (at as u32, format!("Weir cannot read values of type {stored_as}"))));
    Column::nulls(ty, array.len())
}

/// A value that Weir cannot hold becomes null, and is listed in `failures`.
pub(super) fn column_of(array: &dyn Array, hints: &[Hint], failures: &mut Failures) -> Column {
    use DataType::*;
    let ty = type_of(array.data_type(), hints);
    let hint = first(hints);
    let texts = |texts: Texts| Column::of_texts(ty, texts);
    macro_rules! whole {
        ($arrow:ty) => {
            each::<$arrow, i64>(array, ty, failures, |value| Some(value.into()))
        };
    }
    macro_rules! by_unit {
        ($unit:expr, [$($name:ident => $arrow:ty),*], $exact:expr) => {
            match $unit { $(TimeUnit::$name => each::<$arrow, _>(array, ty, failures, $exact),)* }
        };
    }
    let decimal = |units: i128, places: i8| match ty {
        Type::Fixed(digits, places) => Decimal::fixed(units, digits, places),
        _ => Decimal::new(units, places.try_into().ok()?),
    };
    match array.data_type() {
        List(_) | Struct(_) | Map(..) => texts(nested(array, hints, failures)),
        _ if hint == Hint::Variant => unreadable(array, ty, "VARIANT", failures),
        Boolean => Column::new(ty, array.as_boolean().iter().collect()),
        Int8 => whole!(Int8Type),
        Int16 => whole!(Int16Type),
        Int32 => whole!(Int32Type),
        Int64 if let Hint::Duration(unit) = hint => {
            let places = per_second(&unit).ilog10();
            each::<Int64Type, _>(array, ty, failures, |count| Some(Decimal::new(count.into(), places)?.shortest()))
        }
        Int64 if let Hint::Time(unit, _) = hint => {
            let exact = |count| Moment::from_units(count, per_second(&unit));
            convert::convert(&each::<Int64Type, _>(array, Type::Timestamp, failures, exact), ty, failures)
        }
        Int64 => whole!(Int64Type),
        UInt8 => whole!(UInt8Type),
        UInt16 => whole!(UInt16Type),
        UInt32 => whole!(UInt32Type),
        UInt64 => each::<UInt64Type, _>(array, ty, failures, |value| decimal(value.into(), 0)),
        Float16 => each::<Float16Type, _>(array, ty, failures, |value| Some(value.to_f64())),
        // By its shortest text, so that 1.98 stays 1.98.
        Float32 => each::<Float32Type, f64>(array, ty, failures, |value| value.to_string().parse().ok()),
        Float64 => each::<Float64Type, _>(array, ty, failures, Some),
        Decimal32(_, places) => each::<Decimal32Type, _>(array, ty, failures, |units| decimal(units.into(), *places)),
        Decimal64(_, places) => each::<Decimal64Type, _>(array, ty, failures, |units| decimal(units.into(), *places)),
        Decimal128(_, places) => each::<Decimal128Type, _>(array, ty, failures, |units| decimal(units, *places)),
        Decimal256(_, places) => {
            each::<Decimal256Type, _>(array, ty, failures, |units| decimal(units.to_i128()?, *places))
        }
        Date32 => each::<Date32Type, i64>(array, ty, failures, |days| {
            Some(days.into()).filter(|days| time::DAYS.contains(days))
        }),
        Timestamp(unit, _) => by_unit!(
            unit,
            [Second => TimestampSecondType, Millisecond => TimestampMillisecondType, Microsecond => TimestampMicrosecondType, Nanosecond => TimestampNanosecondType],
            |count| Moment::from_units(count, per_second(unit))
        ),
        Time32(unit) | Time64(unit) => {
            let exact = |count: i64| Moment::from_units(count, per_second(unit));
            let moments = match unit {
                TimeUnit::Microsecond => each::<Time64MicrosecondType, _>(array, Type::Timestamp, failures, exact),
                TimeUnit::Nanosecond => each::<Time64NanosecondType, _>(array, Type::Timestamp, failures, exact),
                _ => each::<Time32MillisecondType, _>(array, Type::Timestamp, failures, |count| exact(count.into())),
            };
            let times = convert::to_text(&moments);
            // The end of the day is the only time that falls on the next.
            texts(
                times
                    .iter()
                    .map(|text| if text == Some("1970-01-02T00:00:00") { Some("24:00:00") } else { text?.get(11..) })
                    .collect(),
            )
        }
        Utf8 if hint == Hint::Json => convert::convert(&column_of(array, &[], failures), ty, failures),
        Utf8 => {
            let strings = array.as_string::<i32>();
            let nulls = array.nulls();
            let span = |(at, ends): (usize, &[i32])| {
                if nulls.is_some_and(|nulls| nulls.is_null(at)) {
                    Span::NULL
                } else {
                    Span::between(ends[0] as usize, ends[1] as usize)
                }
            };
            match bytes::into_string(strings.value_data().to_vec()) {
                Ok(buffer) => {
                    texts(Texts::new(buffer.into(), strings.value_offsets().windows(2).enumerate().map(span).collect()))
                }
                Err(_) => texts(strings.iter().collect()),
            }
        }
        Binary if hint == Hint::Enum => {
            let names = array.as_binary::<i32>().iter().zip(0..).map(|(value, at)| {
                let name = str::from_utf8(value?).ok();
                if name.is_none() {
                    failures.push((at, "the stored name is not UTF-8".to_owned()));
                }
                name
            });
            texts(names.collect())
        }
        Binary => texts(array.as_binary::<i32>().iter().map(|value| value.map(hex)).collect()),
        FixedSizeBinary(12) if hint == Hint::Int96 => {
            let moment = |(value, at): (Option<&[u8]>, u32)| {
                let (nanos, day) = value?.split_first_chunk()?;
                let days = i128::from(i32::from_le_bytes(*day.first_chunk()?)) - JULIAN_1970;
                let moment = Moment::from_nanos(days * 86_400_000_000_000 + i128::from(i64::from_le_bytes(*nanos)));
                if moment.is_none() {
                    failures.push((at, format!("the stored day {days} is out of range for {ty}")));
                }
                moment
            };
            Column::new(ty, array.as_fixed_size_binary().iter().zip(0..).map(moment).collect())
        }
        FixedSizeBinary(12) if hint == Hint::Interval => {
            texts(array.as_fixed_size_binary().iter().map(|value| interval(value?)).collect())
        }
        FixedSizeBinary(_) => {
            let text = |value: &[u8]| match uuid::Uuid::from_slice(value) {
                Ok(id) if hint == Hint::Uuid => id.to_string(),
                _ => hex(value),
            };
            texts(array.as_fixed_size_binary().iter().map(|value| value.map(text)).collect())
        }
        Null => Column::nulls(ty, array.len()),
        other => unreadable(array, ty, &other.to_string(), failures),
    }
}

/// Lists, structs and maps, as JSON.
fn nested(array: &dyn Array, mut hints: &[Hint], failures: &mut Failures) -> Texts {
    let offsets = match array.data_type() {
        DataType::List(_) => array.as_list::<i32>().value_offsets(),
        DataType::Map(..) => array.as_map().value_offsets(),
        _ => &[],
    };
    // Members come in the order of their leaves.
    let mut inner = |values: &dyn Array| {
        let own_hints = hints.split_off(..leaves(values.data_type()).len()).unwrap_or_default();
        let mut failed = Vec::new();
        let column = convert::to_json(&column_of(values, own_hints, &mut failed));
        let owner =
            |at: u32| offsets.partition_point(|&start| start as u32 <= at).checked_sub(1).map_or(at, |row| row as u32);
        failures.extend(failed.into_iter().map(|(at, why)| (owner(at), why)));
        column
    };
    fn text(column: &Column, at: usize) -> &str {
        column.texts().get(at).unwrap_or("null")
    }
    let (items, rows) = (
        |row: usize| offsets[row] as usize..offsets[row + 1] as usize,
        (0..array.len()).map(|row| array.is_valid(row).then_some(row)),
    );
    match array.data_type() {
        DataType::List(_) => {
            let values = inner(array.as_list::<i32>().values());
            rows.map(|row| Some(format!("[{}]", items(row?).map(|at| text(&values, at)).collect::<Vec<_>>().join(","))))
                .collect()
        }
        DataType::Map(..) => {
            let keys = inner(array.as_map().keys());
            let values = inner(array.as_map().values());
            let keys = convert::to_text(&keys);
            rows.map(|row| {
                Some(json::object(items(row?).map(|at| (keys.get(at).unwrap_or_default(), text(&values, at)))))
            })
            .collect()
        }
        _ => {
            let names = array.as_struct().column_names();
            let members = array.as_struct().columns();
            let members: Vec<Column> = members.iter().map(|member| inner(member)).collect();
            rows.map(|row| {
                row.map(|row| json::object(names.iter().copied().zip(members.iter().map(|member| text(member, row)))))
            })
            .collect()
        }
    }
}
