//! Exact decimals of up to 38 digits. Each value has its own scale, so no value depends on its neighbours.

mod text;

use std::cmp::Ordering;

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
    let quotient = top / bottom;
    let rest = (top % bottom).abs();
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
    #[inline(always)]
    pub fn units_at(self, scale: u32) -> Option<i128> {
        if scale == self.scale() { Some(self.units) } else { self.rescaled(scale) }
    }

    fn rescaled(self, scale: u32) -> Option<i128> {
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
    #[inline(always)]
    pub fn fit(self, digits: u8, places: u8) -> Option<Decimal> {
        Decimal::fixed(self.units_at(places.into())?, digits, places)
    }

    /// The `decimal(digits, places)` of so many units, if it holds them.
    #[inline(always)]
    pub fn fixed(units: i128, digits: u8, places: u8) -> Option<Decimal> {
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
        let mut units = self.units;
        let mut scale = self.scale;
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

    #[inline(always)]
    fn small(self) -> Option<i64> {
        self.units.try_into().ok()
    }

    /// Both values at one scale, if they are small enough that adding them cannot overflow.
    #[inline(always)]
    fn aligned_small(self, other: Decimal) -> Option<(i128, i128, u32)> {
        let scale = self.scale.max(other.scale);
        let at_scale = |value: Decimal| {
            Some(i128::from(value.small()?) * i128::from(*POWERS[..=18].get(usize::from(scale - value.scale))? as i64))
        };
        Some((at_scale(self)?, at_scale(other)?, scale.into()))
    }

    /// The sum, if both values are small. This and the next two have no call in them, so a loop keeps all in registers.
    #[inline(always)]
    pub fn quick_add(self, other: Decimal) -> Option<Decimal> {
        self.aligned_small(other).map(|(a, b, scale)| Decimal { units: a + b, scale: scale as u8, padded: false })
    }

    #[inline(always)]
    pub(crate) fn quick_mul(self, other: Decimal) -> Option<Decimal> {
        let units = i128::from(self.small()?) * i128::from(other.small()?);
        let scale = self.scale + other.scale;
        (u32::from(scale) <= MAX_DIGITS).then_some(Decimal { units, scale, padded: false })
    }

    /// The sign of `self - other`.
    #[inline(always)]
    pub(crate) fn quick_cmp(self, other: Decimal) -> Option<i8> {
        self.aligned_small(other).map(|(a, b, _)| i8::from(a > b) - i8::from(a < b))
    }

    fn aligned(self, other: Decimal) -> (I256, I256, u32) {
        let scale = self.scale().max(other.scale());
        let at_scale = |value: Decimal| I256::new(value.units) * POWERS[(scale - value.scale()) as usize];
        (at_scale(self), at_scale(other), scale)
    }

    #[inline]
    pub fn checked_add(self, other: Decimal) -> Option<Decimal> {
        self.quick_add(other).or_else(|| {
            let (a, b, scale) = self.aligned(other);
            Decimal::narrow(a + b, scale)
        })
    }

    #[inline]
    pub fn checked_mul(self, other: Decimal) -> Option<Decimal> {
        self.quick_mul(other)
            .or_else(|| Decimal::narrow(I256::new(self.units) * other.units, self.scale() + other.scale()))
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
        let top = self.shortest();
        let bottom = other.shortest();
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

    /// Appends it for [`crate::RowCodec`]: a byte for its form, and its units in one part or two.
    #[inline]
    pub(crate) fn pack(self, out: &mut Vec<u8>) {
        let units = self.units;
        let is_wide = i64::try_from(units).is_err();
        out.push(self.scale << 2 | u8::from(self.padded) << 1 | u8::from(is_wide));
        crate::varint::write_signed(units as i64, out);
        if is_wide {
            crate::varint::write_signed((units >> 64) as i64, out);
        }
    }

    #[inline]
    pub(crate) fn unpack(bytes: &mut &[u8]) -> Decimal {
        let form = bytes.split_off_first().copied().unwrap_or_default();
        let mut units = i128::from(crate::varint::read_signed(bytes));
        if form & 1 == 1 {
            units = i128::from(crate::varint::read_signed(bytes)) << 64 | i128::from(units as u64);
        }
        Decimal { units, scale: form >> 2, padded: form & 2 == 2 }
    }

    pub fn is_zero(self) -> bool {
        self.units() == 0
    }

    pub fn abs(self) -> Decimal {
        Decimal { units: self.units().abs(), ..self }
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
