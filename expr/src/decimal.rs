//! Exact decimals of up to 38 digits. Each value has its own scale, so no value depends on its neighbours.

use std::cmp::Ordering;
use std::fmt;

use ethnum::I256;
use serde::{Deserialize, Serialize};

const MAX_DIGITS: u32 = 38;
const DIVISION_PLACES: u32 = 12;
const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut at = 1;
    while at < 39 {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

/// `units / 10^scale`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[repr(Rust, packed(8))]
pub struct Decimal {
    units: i128,
    scale: u8,
    /// Prints every place, as `decimal(p,s)` and `Round` do, in place of the shortest form.
    padded: bool,
}

fn power(exponent: u32) -> I256 {
    I256::new(10).pow(exponent)
}

/// Divides, rounding half away from zero.
fn divide_rounded(top: I256, bottom: I256) -> I256 {
    let (quotient, rest) = (top / bottom, (top % bottom).abs());
    if rest >= bottom.abs() - rest { quotient + top.signum() * bottom.signum() } else { quotient }
}

impl Decimal {
    /// `units / 10^scale`, if that fits in 38 digits.
    #[inline]
    pub fn new(units: i128, scale: u32) -> Option<Decimal> {
        if units.unsigned_abs() < POWERS[38] as u128 && scale <= MAX_DIGITS {
            return Some(Decimal { units, scale: scale as u8, padded: false });
        }
        Decimal::narrow(I256::new(units), scale)
    }

    /// Drops trailing zeros until the value fits.
    #[cold]
    fn narrow(mut units: I256, mut scale: u32) -> Option<Decimal> {
        while units.abs() >= POWERS[38] || scale > MAX_DIGITS {
            if scale == 0 || units % 10 != 0 {
                return None;
            }
            (units, scale) = (units / 10, scale - 1);
        }
        Some(Decimal { units: units.as_i128(), scale: scale as u8, padded: false })
    }

    pub fn units(self) -> i128 {
        self.units
    }

    pub fn scale(self) -> u32 {
        self.scale.into()
    }

    /// Reads `-12.5`, `+3`, `.5` or `1e-3`.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Decimal> {
        if text.len() > 18 {
            return Decimal::parse_any(text);
        }
        let (mut units, mut point) = (0u64, None);
        for (at, &byte) in text.iter().enumerate() {
            match byte {
                b'0'..=b'9' => units = units * 10 + u64::from(byte - b'0'),
                b'.' if point.is_none() => point = Some(at),
                _ => return Decimal::parse_any(text),
            }
        }
        let scale = point.map_or(0, |at| text.len() - at - 1) as u8;
        (text.len() > usize::from(point.is_some())).then_some(Decimal { units: units.into(), scale, padded: false })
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
        let (mut units, mut zeros) = (0i128, 0usize);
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

    /// A float by its shortest text, so 1.98 is 1.98.
    pub fn from_float(value: f64) -> Option<Decimal> {
        Decimal::parse(format!("{value:e}").as_bytes())
    }

    /// The nearest float.
    pub fn to_float(self) -> f64 {
        let units = self.units;
        if units.unsigned_abs() < 1 << 53 && self.scale <= 22 {
            return units as i64 as f64 / POWERS[usize::from(self.scale)] as f64;
        }
        format!("{units}e-{}", self.scale).parse().unwrap_or(f64::NAN)
    }

    /// The value as a whole number, if it is one.
    #[inline]
    pub fn to_int(self) -> Option<i64> {
        self.units_at(0)?.try_into().ok()
    }

    /// The value in units of `10^-scale`, if that is exact.
    #[inline]
    pub fn units_at(self, scale: u32) -> Option<i128> {
        let units = self.units;
        match scale.cmp(&self.scale()) {
            Ordering::Equal => Some(units),
            Ordering::Greater => units.checked_mul(*POWERS.get((scale - self.scale()) as usize)?),
            Ordering::Less => {
                let step = POWERS[(self.scale() - scale) as usize];
                (units % step == 0).then(|| units / step)
            }
        }
    }

    /// The value as a `decimal(digits, places)`, if it fits exactly.
    #[inline]
    pub fn fit(self, digits: u8, places: u8) -> Option<Decimal> {
        let units = self.units_at(places.into())?;
        let limit = *POWERS.get(usize::from(digits))? as u128;
        (units.unsigned_abs() < limit).then_some(Decimal { units, scale: places, padded: true })
    }

    /// The same value, to be printed in its shortest form.
    #[inline]
    pub(crate) fn unpadded(self) -> Decimal {
        Decimal { padded: false, ..self }
    }

    /// The same value with no trailing zero.
    #[inline]
    pub fn shortest(self) -> Decimal {
        let (mut units, mut scale) = (self.units, self.scale);
        if let Ok(mut small) = i64::try_from(units) {
            while scale > 0 && small % 10 == 0 {
                (small, scale) = (small / 10, scale - 1);
            }
            units = small.into();
        } else {
            while scale > 0 && units % 10 == 0 {
                (units, scale) = (units / 10, scale - 1);
            }
        }
        Decimal { units, scale, padded: false }
    }

    #[inline]
    fn small(self) -> Option<i128> {
        i64::try_from(self.units).ok().map(i128::from)
    }

    /// Both values at one scale, when that cannot overflow.
    #[inline]
    fn aligned_small(self, other: Decimal) -> Option<(i128, i128, u32)> {
        let scale = self.scale.max(other.scale);
        let at_scale = |value: Decimal| {
            Some(value.small()? * i128::from(*POWERS[..=18].get(usize::from(scale - value.scale))? as i64))
        };
        Some((at_scale(self)?, at_scale(other)?, scale.into()))
    }

    fn aligned(self, other: Decimal) -> (I256, I256, u32) {
        let scale = self.scale().max(other.scale());
        let at_scale = |value: Decimal| I256::new(value.units) * POWERS[(scale - value.scale()) as usize];
        (at_scale(self), at_scale(other), scale)
    }

    #[inline]
    pub fn checked_add(self, other: Decimal) -> Option<Decimal> {
        if let Some((a, b, scale)) = self.aligned_small(other) {
            return Decimal::new(a + b, scale);
        }
        let (a, b, scale) = self.aligned(other);
        Decimal::narrow(a + b, scale)
    }

    #[inline]
    pub fn checked_mul(self, other: Decimal) -> Option<Decimal> {
        let scale = self.scale() + other.scale();
        match (self.small(), other.small()) {
            (Some(a), Some(b)) => Decimal::new(a * b, scale),
            _ => Decimal::narrow(I256::new(self.units) * other.units, scale),
        }
    }

    /// The quotient at 12 places, rounded half away from zero.
    pub fn checked_div(self, other: Decimal) -> Option<Decimal> {
        if other.is_zero() {
            return None;
        }
        if let Some((a, b, _)) = self.aligned_small(other)
            && let Some(top) = a.checked_mul(POWERS[DIVISION_PLACES as usize])
        {
            let quotient = top / b;
            let away = (top - quotient * b).abs() * 2 >= b.abs();
            return Decimal::new(quotient + if away { top.signum() * b.signum() } else { 0 }, DIVISION_PLACES);
        }
        let (top, bottom) = (self.shortest(), other.shortest());
        let shift = (DIVISION_PLACES + bottom.scale()) as i32 - top.scale() as i32;
        let scaled = |value: Decimal, shift: i32| I256::new(value.units).checked_mul(power(shift.max(0) as u32));
        Decimal::narrow(divide_rounded(scaled(top, shift)?, scaled(bottom, -shift)?), DIVISION_PLACES)
    }

    /// The remainder, with the sign of `self`.
    pub fn checked_rem(self, other: Decimal) -> Option<Decimal> {
        if let Some((a, b, scale)) = self.aligned_small(other) {
            return Decimal::new(a.checked_rem(b)?, scale);
        }
        let (a, b, scale) = self.aligned(other);
        Decimal::narrow(a.checked_rem(b)?, scale)
    }

    /// Rounds half away from zero. The result prints `places` places.
    pub fn round(self, places: i64) -> Option<Decimal> {
        let rounded = self.cut(places, |rest, step| if rest.abs() >= step - rest.abs() { rest.signum() } else { 0 })?;
        rounded.fit(38, places.max(0).try_into().ok()?)
    }

    /// Cuts to `places`, then moves by as many steps as `nudge(rest, step)` says.
    pub fn cut(self, places: i64, nudge: impl Fn(i128, i128) -> i128) -> Option<Decimal> {
        let dropped = i64::from(self.scale).checked_sub(places)?;
        if dropped <= 0 {
            return Decimal::new(self.units, self.scale());
        }
        let step = POWERS.get(dropped as usize).copied().unwrap_or(i128::MAX);
        let kept = match (i64::try_from(self.units), i64::try_from(step)) {
            (Ok(units), Ok(step)) => (units / step).into(),
            _ => self.units / step,
        };
        let units = kept + nudge(self.units - kept * step, step);
        match places {
            0.. => Decimal::new(units, places as u32),
            _ => Decimal::new(units.checked_mul(*POWERS.get(places.unsigned_abs() as usize)?)?, 0),
        }
    }

    pub fn is_zero(self) -> bool {
        self.units() == 0
    }

    pub fn abs(self) -> Decimal {
        Decimal { units: self.units().abs(), ..self }
    }

    /// Appends the value's text.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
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

impl From<i64> for Decimal {
    fn from(value: i64) -> Decimal {
        Decimal { units: value.into(), scale: 0, padded: false }
    }
}

impl std::ops::Neg for Decimal {
    type Output = Decimal;
    fn neg(self) -> Decimal {
        Decimal { units: -self.units, ..self }
    }
}

impl Ord for Decimal {
    #[inline]
    fn cmp(&self, other: &Decimal) -> Ordering {
        if let Some((a, b, _)) = self.aligned_small(*other) {
            return a.cmp(&b);
        }
        let (a, b, _) = self.aligned(*other);
        a.cmp(&b)
    }
}

impl PartialOrd for Decimal {
    #[inline]
    fn partial_cmp(&self, other: &Decimal) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Decimal) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Decimal {
        Decimal::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn text_reads_exactly_or_not_at_all() {
        for (text, shortest) in [("007.50", "7.5"), ("-.5", "-0.5"), ("1e3", "1000"), ("12E-4", "0.0012"), ("-0", "0")]
        {
            assert_eq!(number(text).to_string(), shortest);
        }
        assert_eq!(number(&format!("1.{}", "0".repeat(60))).to_string(), "1");
        for text in ["", ".", "-", "1.2.3", "1e", "1e99", "0x10", &"9".repeat(39)] {
            assert!(Decimal::parse(text.as_bytes()).is_none(), "{text}");
        }
    }

    #[test]
    fn arithmetic_is_exact_up_to_38_digits() {
        let most = number(&"9".repeat(38));
        assert!(most.checked_add(number("1")).is_none());
        assert_eq!(most.checked_mul(number("1.000")), Some(most));
        assert_eq!(most.checked_div(number("3")), Some(number(&"3".repeat(38))));
        assert_eq!(number("-2").checked_div(number("3")).unwrap().to_string(), "-0.666666666667");
        assert_eq!(number("-2.5").round(0).unwrap().to_string(), "-3");
        assert_eq!(number("1250").round(-2).unwrap().to_string(), "1300");
        assert!(number("1e-38") < most);
    }
}
