//! What a cell's number stands for: itself, a date or a length of time.

use weir_expr::{Value, time};

const MILLIS_IN_DAY: i64 = 86_400_000;
/// The digits that a spreadsheet program keeps. Any more are noise from binary arithmetic.
const DIGITS: usize = 15;
/// Below this, a whole number is stored exactly, and may be an id whose every digit counts.
const EXACT_WHOLE: f64 = (1u64 << 53) as f64;
/// Day 0 of a sheet's dates, counted from 1970. It holds from March 1900, and for the negative days that some programs write.
pub(super) const EPOCH: i64 = -25_569;
const EPOCH_1904: i64 = -24_107;
/// 29 February 1900, which only sheets have.
pub(super) const FALSE_LEAP_DAY: i64 = 60;

/// The number as JSON.
pub(super) fn plain(number: f64) -> String {
    let text = Value::Float(number).to_json();
    if text.len() <= DIGITS || (number.fract() == 0.0 && number.abs() < EXACT_WHOLE) {
        return text;
    }
    match format!("{number:.*e}", DIGITS - 1).parse::<f64>() {
        Ok(rounded) if rounded.is_finite() => Value::Float(rounded).to_json(),
        _ => text,
    }
}

fn to_millis(days: f64) -> i64 {
    (days * MILLIS_IN_DAY as f64).round() as i64
}

/// A time of day, or a length of time whose hours may pass 24.
pub(super) fn duration(days: f64) -> String {
    let millis = to_millis(days);
    format!("{}{}", if millis < 0 { "-" } else { "" }, clock(millis.unsigned_abs()))
}

/// The date in ISO form, with its time if it has one. `None` if it is outside the calendar.
pub(super) fn date(days: f64, is_1904: bool) -> Option<String> {
    let millis = to_millis(days);
    let day = millis.div_euclid(MILLIS_IN_DAY);
    let from_1970 = |days: i64| time::DAYS.contains(&days).then(|| Value::Date(days).to_string());
    let date = match day {
        _ if is_1904 => from_1970(EPOCH_1904 + day)?,
        FALSE_LEAP_DAY => "1900-02-29".to_owned(),
        1..FALSE_LEAP_DAY => from_1970(EPOCH + day + 1)?,
        _ => from_1970(EPOCH + day)?,
    };
    Some(match millis.rem_euclid(MILLIS_IN_DAY) {
        0 => date,
        time => format!("{date}T{}", clock(time.unsigned_abs())),
    })
}

fn clock(millis: u64) -> String {
    let fraction = format!(".{:03}", millis % 1000);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60)
}
