//! Calendar arithmetic.

use super::{DAY, Moment, days_of};
use crate::shown;

/// A length of time: months, which vary, or seconds, which do not.
#[derive(Clone, Copy)]
pub enum Unit {
    Months(i64),
    Seconds(i64),
}

impl Unit {
    pub(crate) fn parse(name: &str) -> Result<Unit, String> {
        Ok(match name.to_lowercase().trim_end_matches('s') {
            "year" => Unit::Months(12),
            "quarter" => Unit::Months(3),
            "month" => Unit::Months(1),
            "week" => Unit::Seconds(7 * DAY),
            "day" => Unit::Seconds(DAY),
            "hour" => Unit::Seconds(3600),
            "minute" => Unit::Seconds(60),
            "second" => Unit::Seconds(1),
            _ => {
                return Err(format!(
                    "{} is not a unit: use year, quarter, month, week, day, hour, minute or second",
                    shown(name)
                ));
            }
        })
    }

    pub fn add(self, at: Moment, count: i64) -> Option<Moment> {
        match self {
            Unit::Seconds(size) => at.plus_seconds(count.checked_mul(size)?),
            Unit::Months(size) => {
                let months = jiff::Span::new().try_months(count.checked_mul(size)?).ok()?;
                Moment::from_civil(at.to_civil().checked_add(months).ok()?)
            }
        }
    }

    pub(crate) fn between(self, from: Moment, to: Moment) -> i64 {
        match self {
            _ if to < from => -self.between(to, from),
            Unit::Seconds(size) => (to.seconds - from.seconds - i64::from(to.nanos < from.nanos)) / size,
            Unit::Months(size) => {
                let months = month_number(to) - month_number(from);
                (months - i64::from(Unit::Months(1).add(from, months) > Some(to))) / size
            }
        }
    }

    /// The start of the unit that holds `at`. Whole weeks start on Monday.
    pub fn start(self, at: Moment) -> Option<Moment> {
        match self {
            Unit::Seconds(size) => {
                let first_monday = if size % (7 * DAY) == 0 { 4 * DAY } else { 0 };
                Moment { nanos: 0, ..at }.plus_seconds(-(at.seconds - first_monday).rem_euclid(size))
            }
            Unit::Months(size) => {
                let month = month_number(at) / size * size;
                days_of(month / 12, month % 12 + 1, 1).map(Moment::midnight)
            }
        }
    }
}

fn month_number(at: Moment) -> i64 {
    let at = at.to_civil();
    i64::from(at.year()) * 12 + i64::from(at.month()) - 1
}
