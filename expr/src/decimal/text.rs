//! Decimals from and to text. Those of up to eight digits are worked on as one word, with no branch for each digit.

use std::fmt;

use super::{Decimal, POWERS};

const ONES: u64 = u64::MAX / 255;
const ZEROS: u64 = ONES * b'0' as u64;

/// The number that eight digits make, the first in the lowest byte.
#[inline(always)]
fn from_digits(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The reverse of [`from_digits`].
#[inline(always)]
fn to_digits(number: u64) -> u64 {
    static FOURS: [u32; 10_000] = {
        let mut fours = [0; 10_000];
        let mut n = 0;
        while n < 10_000 {
            fours[n as usize] =
                u32::from_le_bytes([(n / 1000) as u8, (n / 100 % 10) as u8, (n / 10 % 10) as u8, (n % 10) as u8]);
            n += 1;
        }
        fours
    };
    u64::from(FOURS[(number / 10_000) as usize]) | u64::from(FOURS[(number % 10_000) as usize]) << 32
}

impl Decimal {
    /// As [`Decimal::parse`] for the first `len` bytes of `word`, if they are digits with at most a minus and a point.
    #[inline(always)]
    pub(crate) fn parse_word(word: [u8; 8], len: u32) -> Option<Decimal> {
        let sign = u32::from(word[0] == b'-');
        if len <= sign || len > 8 {
            return None;
        }
        let mut digits = (u64::from_le_bytes(word) ^ ZEROS) >> (8 * sign) << (8 * (8 + sign - len));
        let others = (digits.wrapping_add(ONES * 0x76) | digits) & (ONES << 7);
        let mut scale = 0;
        if others != 0 {
            let point = others >> 7;
            let before = (others >> 7) - 1;
            if !point.is_power_of_two() || digits & (point * 0xff) != point * u64::from(b'.' ^ b'0') || len == sign + 1
            {
                return None;
            }
            digits = (digits & before) << 8 | digits & !(before << 8 | 0xff);
            scale = (others.leading_zeros() / 8) as u8;
        }
        let units = from_digits(digits) as i64;
        Some(Decimal { units: if sign == 1 { -units } else { units }.into(), scale, padded: false })
    }

    /// Reads `-12.5`, `+3`, `.5` or `1e-3`.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Decimal> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        if unsigned.len() > 18 {
            return Decimal::parse_any(text);
        }
        let mut units = 0i64;
        let mut point = None;
        for (at, &byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => units = units * 10 + i64::from(byte - b'0'),
                b'.' if point.is_none() => point = Some(at),
                _ => return Decimal::parse_any(text),
            }
        }
        let scale = point.map_or(0, |at| unsigned.len() - at - 1) as u8;
        let units = if unsigned.len() < text.len() { -units } else { units };
        (unsigned.len() > usize::from(point.is_some())).then_some(Decimal { units: units.into(), scale, padded: false })
    }

    fn parse_any(text: &[u8]) -> Option<Decimal> {
        let text = std::str::from_utf8(text).ok()?;
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (digits, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((digits, exponent)) => (digits, i64::from(exponent.parse::<i32>().ok()?)),
            None => (unsigned, 0),
        };
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        // Zeros are held back, so that any number of them may lead or trail.
        let mut units = 0i128;
        let mut zeros = 0usize;
        for byte in whole.bytes().chain(fraction.bytes()) {
            match byte {
                b'0' => zeros += usize::from(units != 0),
                b'1'..=b'9' => {
                    units = units.checked_mul(*POWERS.get(zeros + 1)?)?.checked_add((byte - b'0').into())?;
                    zeros = 0;
                }
                _ => return None,
            }
        }
        let units = if text.starts_with('-') { -units } else { units };
        match fraction.len() as i64 - zeros as i64 - exponent {
            _ if units == 0 => Some(Decimal::default()),
            scale @ 0.. => Decimal::new(units, scale.try_into().ok()?),
            scale => Decimal::new(units.checked_mul(*POWERS.get(scale.unsigned_abs() as usize)?)?, 0),
        }
    }

    /// Appends the value's text.
    #[inline(always)]
    pub fn write(self, out: &mut Vec<u8>) {
        let size = self.units().unsigned_abs();
        let scale = self.scale();
        if size >= 100_000_000 || scale > 7 {
            return self.write_long(out);
        }
        let digits = to_digits(size as u64);
        let point = 8 * (7 - scale);
        let unneeded = (digits | 1 << point).trailing_zeros() / 8;
        let places = if self.padded { scale } else { scale.saturating_sub(digits.leading_zeros() / 8) };
        let sign = usize::from(self.units() < 0);
        let whole = (8 - scale - unneeded) as usize;
        let start = out.len();
        out.extend_from_slice(&[b'-'; 24]);
        let text = &mut out[start + sign..];
        text[..8].copy_from_slice(&((digits | ZEROS) >> (8 * unneeded)).to_le_bytes());
        text[whole..whole + 8].copy_from_slice(&((digits | ZEROS) >> point & !0xff | u64::from(b'.')).to_le_bytes());
        out.truncate(start + sign + whole + (places + u32::from(places > 0)) as usize);
    }

    fn write_long(self, out: &mut Vec<u8>) {
        let value = if self.padded { self } else { self.shortest() };
        let mut buffer = itoa::Buffer::new();
        let digits = match u64::try_from(value.units().unsigned_abs()) {
            Ok(small) => buffer.format(small),
            Err(_) => buffer.format(value.units().unsigned_abs()),
        };
        if value.units() < 0 {
            out.push(b'-');
        }
        let scale = usize::from(value.scale);
        let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        if scale > 0 {
            out.push(b'.');
            out.resize(out.len() + scale - fraction.len(), b'0');
            out.extend_from_slice(fraction);
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Mostly digits, with the bytes on both sides of them and those that a number may have.
    const BYTES: &[u8] = b"000123456789012345.-+/: \xc3";

    proptest! {
        #![proptest_config(crate::fixed_cases(50_000))]

        #[test]
        fn short_texts_are_parsed_and_printed_as_any_others_are(
            word in prop::array::uniform8(prop::sample::select(BYTES)),
            len in 0..=8usize,
            padded: bool,
        ) {
            let text = &word[..len];
            let general = Decimal::parse_any(text);
            prop_assert_eq!(Decimal::parse(text), general);
            let Some(short) = Decimal::parse_word(word, len as u32) else {
                prop_assert!(general.is_none() || text[0] == b'+');
                return Ok(());
            };
            prop_assert_eq!(Some(short), general);

            let value = Decimal { padded, ..short };
            let mut printed = Vec::new();
            value.write(&mut printed);
            let mut printed_generally = Vec::new();
            value.write_long(&mut printed_generally);
            prop_assert_eq!(printed, printed_generally);
        }
    }
}
