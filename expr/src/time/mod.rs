//! Dates and times: days and moments since 1970, and their text.

mod parse;
mod unit;

use std::fmt;

use jiff::civil;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

pub use parse::{ParseError, ParsedTime, parse};
pub(crate) use parse::{parse_in_order_of, parse_plain_iso, parse_with};
pub use unit::Unit;

const DAY: i64 = 86_400;
/// The days from 1 March of the year -400 to 1970.
const SHIFT: i64 = 719_468 + 146_097;
/// The days from 0000-01-01 to 9999-12-31.
pub const DAYS: std::ops::RangeInclusive<i64> = -719_528..=2_932_896;

/// A `timestamp` (on a wall clock) or a `timestamptz` (in UTC).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment {
    pub seconds: i64,
    pub nanos: u32,
}

/// The days since 1970 of a calendar date, if there is such a date.
#[inline]
pub fn days_of(year: i64, month: i64, day: i64) -> Option<i64> {
    civil::Date::new(year.try_into().ok().filter(|year| *year >= 0)?, month.try_into().ok()?, day.try_into().ok()?)
        .ok()?;
    let year = (year + 400 - i64::from(month < 3)) as u32;
    let month = (month as u32 + 9) % 12;
    Some(i64::from(365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5) + day - 1 - SHIFT)
}

/// The reverse of [`days_of`]. Both count years from March, so that a leap day comes last, and are several times
/// quicker than the library's arithmetic, which allows for far more.
#[inline]
fn calendar_date(days: i64) -> (u32, u32, u32) {
    let quarters = 4 * (days.clamp(*DAYS.start(), *DAYS.end()) + SHIFT) as u32 + 3;
    let in_century = (quarters % 146_097) | 3;
    let year = 100 * (quarters / 146_097) + in_century / 1461;
    let day = in_century % 1461 / 4;
    let month = (5 * day + 2) / 153;
    (year + u32::from(month >= 10) - 400, (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

impl Moment {
    pub fn now() -> Moment {
        let now = jiff::Timestamp::now();
        // Whole microseconds, so that it fits every database's and file's timestamps.
        Moment { seconds: now.as_second(), nanos: now.subsec_microsecond() as u32 * 1000 }
    }

    pub fn midnight(days: i64) -> Moment {
        Moment { seconds: days * DAY, nanos: 0 }
    }

    /// The moment `nanos` after 1970, if it lies in the years 0 to 9999.
    pub fn from_nanos(nanos: i128) -> Option<Moment> {
        let seconds = nanos.div_euclid(1_000_000_000).try_into().ok()?;
        Some(Moment { seconds, nanos: nanos.rem_euclid(1_000_000_000) as u32 }).filter(|m| DAYS.contains(&m.days()))
    }

    /// The moment that is `count` units after 1970, where a second has `per_second` units.
    #[inline]
    pub fn from_units(count: i64, per_second: i64) -> Option<Moment> {
        let nanos = (count.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32;
        Some(Moment { seconds: count.div_euclid(per_second), nanos }).filter(|m| DAYS.contains(&m.days()))
    }

    pub fn to_nanos(self) -> i128 {
        i128::from(self.seconds) * 1_000_000_000 + i128::from(self.nanos)
    }

    /// Microseconds since 1970, if that is exact.
    pub fn to_micros(self) -> Option<i64> {
        self.nanos.is_multiple_of(1000).then(|| self.seconds * 1_000_000 + i64::from(self.nanos / 1000))
    }

    pub fn plus_seconds(self, seconds: i64) -> Option<Moment> {
        Some(Moment { seconds: self.seconds.checked_add(seconds)?, ..self }).filter(|m| DAYS.contains(&m.days()))
    }

    /// What a zone's clocks show at this instant.
    pub fn in_zone(self, zone: &TimeZone) -> Option<Moment> {
        self.plus_seconds(zone.to_offset(jiff::Timestamp::from_second(self.seconds).ok()?).seconds().into())
    }

    pub fn days(self) -> i64 {
        self.seconds.div_euclid(DAY)
    }

    pub fn is_midnight(self) -> bool {
        self == Moment::midnight(self.days())
    }

    pub fn from_civil(at: civil::DateTime) -> Option<Moment> {
        let days = days_of(at.year().into(), at.month().into(), at.day().into())?;
        let seconds = days * DAY + i64::from(at.hour()) * 3600 + i64::from(at.minute()) * 60 + i64::from(at.second());
        Some(Moment { seconds, nanos: at.subsec_nanosecond() as u32 })
    }

    #[inline]
    pub fn to_civil(self) -> civil::DateTime {
        let (year, month, day) = calendar_date(self.days());
        let date = civil::date(year as i16, month as i8, day as i8);
        let second = self.seconds.rem_euclid(DAY);
        date.at((second / 3600) as i8, (second / 60 % 60) as i8, (second % 60) as i8, self.nanos as i32)
    }

    /// Appends `2024-04-03`.
    #[inline]
    pub fn write_date(self, out: &mut Vec<u8>) {
        let (year, month, day) = calendar_date(self.days());
        append_filled(out, *b"0000-00-00", [(0, year / 100), (2, year % 100), (5, month), (8, day)]);
    }

    /// Appends `2024-04-03T10:30:00`, with `separator` for the `T` and a fraction if there is one.
    #[inline]
    pub fn write(self, separator: u8, out: &mut Vec<u8>) {
        self.write_date(out);
        let second = self.seconds.rem_euclid(DAY) as u32;
        out.push(separator);
        append_filled(out, *b"00:00:00", [(0, second / 3600), (3, second / 60 % 60), (6, second % 60)]);
        if self.nanos != 0 {
            out.push(b'.');
            let mut digits = itoa::Buffer::new();
            out.extend_from_slice(digits.format(1_000_000_000 + self.nanos)[1..].trim_end_matches('0').as_bytes());
        }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_civil().fmt(f)
    }
}

/// Appends a form, with two digits filled in at each place.
#[inline(always)]
fn append_filled<const N: usize, const PAIRS: usize>(out: &mut Vec<u8>, form: [u8; N], pairs: [(usize, u32); PAIRS]) {
    static TWO_DIGITS: [[u8; 2]; 256] = {
        let mut all = [[0; 2]; 256];
        let mut n = 0;
        while n < 100 {
            all[n as usize] = [b'0' + n / 10, b'0' + n % 10];
            n += 1;
        }
        all
    };
    out.extend_from_slice(&form);
    let Some(text) = out.last_chunk_mut::<N>() else { return };
    for (at, number) in pairs {
        text[at..at + 2].copy_from_slice(&TWO_DIGITS[usize::from(number as u8)]);
    }
}

/// A time zone by its IANA name.
pub fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name)
        .map_err(|_| format!("{} is not a time zone; use a name such as Europe/Berlin or UTC", crate::shown(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_day_has_the_date_that_the_library_gives_it() {
        for (days, date) in DAYS.zip(std::iter::successors(Some(civil::date(0, 1, 1)), |date| date.tomorrow().ok())) {
            let year = date.year();
            let month = date.month();
            let day = date.day();
            assert!(calendar_date(days) == (year as u32, month as u32, day as u32));
            assert!(days_of(year.into(), month.into(), day.into()) == Some(days));
        }
    }
}
