//! Keys for sorting: bytes that compare as their values do.
//!
//! No key is the start of another of its type, so the keys of several values can be joined end to end. Short values get
//! short keys, since a sort looks at a few bytes at a time.

use crate::{Column, Data, Decimal};

/// No other key starts with it, whichever way it runs, so nulls are always last.
const NULL: u8 = 0xff;
/// The first byte of the number 0. Other numbers are above or below it by their size.
const ZERO: u8 = 0x80;

/// Appends the key of one value. Text sorts by code point.
#[inline]
pub fn write(column: &Column, at: usize, descends: bool, out: &mut Vec<u8>) {
    if column.is_null(at) {
        return out.push(NULL);
    }
    let start = out.len();
    match &column.data {
        Data::Text(texts) => {
            // UTF-8 has no byte above 0xf4, which leaves room for an end below all of them.
            out.extend(texts.buffer.as_bytes()[texts.spans[at].range()].iter().map(|byte| byte + 2));
            out.push(1);
        }
        Data::Int(values) => write_int(values[at].unwrap_or_default(), out),
        Data::Decimal(values) => write_decimal(values[at].unwrap_or_default(), out),
        Data::Float(values) => write_float(values[at].unwrap_or_default(), out),
        Data::Bool(values) => out.push(1 + u8::from(values[at].unwrap_or_default())),
        Data::Moment(values) => {
            let moment = values[at].unwrap_or_default();
            write_int(moment.seconds, out);
            write_int(moment.nanos.into(), out);
        }
    }
    if descends {
        invert(&mut out[start..]);
    }
}

fn invert(bytes: &mut [u8]) {
    for byte in bytes {
        *byte = !*byte;
    }
}

/// The key of a whole number: how many bytes it needs, and then those.
#[inline]
pub fn write_int(value: i64, out: &mut Vec<u8>) {
    let magnitude = if value < 0 { !value } else { value };
    let len = (64 - magnitude.leading_zeros()).div_ceil(8) as u8;
    out.push(if value < 0 { ZERO - 1 - len } else { ZERO + len });
    // Eight bytes are quicker to copy than the exact number of them.
    let end = out.len() + usize::from(len);
    out.extend_from_slice(&(value as u64).unbounded_shl(64 - 8 * u32::from(len)).to_be_bytes());
    out.truncate(end);
}

/// Where its point is, then its first 18 digits, then any others.
#[inline]
fn write_decimal(value: Decimal, out: &mut Vec<u8>) {
    const HEAD_DIGITS: u32 = 18;
    const MOST_DIGITS: u32 = 38;
    let units = value.units().unsigned_abs();
    if units == 0 {
        return out.push(ZERO);
    }
    let (digits, head, tail) = match u64::try_from(units) {
        Ok(units) if units < 10u64.pow(HEAD_DIGITS) => {
            let digits = units.ilog10() + 1;
            (digits, units * 10u64.pow(HEAD_DIGITS - digits), 0)
        }
        _ => {
            let digits = units.ilog10() + 1;
            let divisor = 10u128.pow(digits - HEAD_DIGITS);
            (digits, (units / divisor) as u64, units % divisor * 10u128.pow(MOST_DIGITS - digits))
        }
    };
    let start = out.len();
    out.push(ZERO + (MOST_DIGITS + digits - value.scale()) as u8);
    out.extend_from_slice(&(head << 1 | u64::from(tail > 0)).to_be_bytes());
    if tail > 0 {
        out.extend_from_slice(&tail.to_be_bytes());
    }
    if value.units() < 0 {
        invert(&mut out[start..]);
    }
}

fn write_float(value: f64, out: &mut Vec<u8>) {
    // Adding zero turns -0 into 0, and a NaN of either sign is above every number.
    let bits = if value.is_nan() { u64::MAX >> 1 } else { (value + 0.0).to_bits() };
    let rising = if bits >> 63 == 1 { !bits } else { bits | 1 << 63 };
    out.push(1);
    out.extend_from_slice(&rising.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Moment, Type, order};

    fn check(column: &Column) {
        for descends in [false, true] {
            // What follows a key must not change its order.
            let key = |at: usize, after: u8| {
                let mut key = Vec::new();
                write(column, at, descends, &mut key);
                (key.clone(), [key, vec![after]].concat())
            };
            for a in 0..column.len() {
                for b in 0..column.len() {
                    let is_reversed = descends && !column.is_null(a) && !column.is_null(b);
                    let expected = if is_reversed { order(column, b, column, a) } else { order(column, a, column, b) };
                    let ((own, followed), (other, other_followed)) = (key(a, 0xff), key(b, 0));
                    assert_eq!(own.cmp(&other), expected, "{:?} and {:?}", column.value(a), column.value(b));
                    assert!(expected.is_eq() || followed.cmp(&other_followed) == expected);
                }
            }
        }
    }

    #[test]
    fn keys_compare_as_their_values_with_nulls_last() {
        let ints = [i64::MIN, -65_537, -257, -256, -255, -2, -1, 0, 1, 255, 256, 1 << 40, i64::MAX];
        check(&Column::new(Type::Int, ints.into_iter().map(Some).chain([None]).collect()));
        let floats = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-300, 2.0, f64::INFINITY, f64::NAN, -f64::NAN];
        check(&Column::new(Type::Float, floats.into_iter().map(Some).chain([None]).collect()));
        let texts =
            [Some(""), Some("\0"), Some("a"), Some("a\0"), Some("ab"), Some("B"), Some("é"), Some("\u{10ffff}"), None];
        check(&Column::of_texts(Type::Text, texts.into_iter().collect()));
        check(&Column::new(Type::Bool, vec![Some(true), Some(false), None]));
        let moments =
            [(-1, 5), (0, 0), (0, 999_999_999), (1, 0)].map(|(seconds, nanos)| Some(Moment { seconds, nanos }));
        check(&Column::new(Type::Timestamp, moments.into()));
    }

    #[test]
    fn decimals_compare_whatever_their_scales() {
        let mut decimals = vec![None];
        for units in [
            0,
            1,
            9,
            10,
            15,
            150,
            10i128.pow(18) - 1,
            10i128.pow(18),
            10i128.pow(18) + 1,
            10i128.pow(37) + 1,
            10i128.pow(38) - 1,
        ] {
            for scale in [0, 1, 2, 18, 19, 38] {
                decimals.extend([Decimal::new(units, scale), Decimal::new(-units, scale)]);
            }
        }
        check(&Column::new(Type::Decimal, decimals));
    }
}
