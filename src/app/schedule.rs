//! When an app runs by the clock.

use std::ops::Range;
use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, TimeZone};
use weir_runtime::config::{Diagnostic, Placed};

weir_runtime::settings! {
    /// `every` keeps its place even if its value is no length of time.
    pub(crate) struct ScheduleSettings {
        /// Five fields, such as `30 2 * * *`.
        cron: Option<Placed<String>>,
        /// The time zone of `cron`. Default: UTC.
        zone: Option<Placed<String>>,
        /// The time from one start to the next.
        every: Option<Placed<Option<Duration>>>,
    }
}

pub(crate) enum Schedule {
    Cron(Box<Cron>, TimeZone),
    Every(Duration),
}

impl Schedule {
    pub fn of(settings: &ScheduleSettings) -> Result<Schedule, Box<Diagnostic>> {
        let every = settings.every.as_ref().and_then(|every| every.value);
        match (&settings.cron, every) {
            (Some(cron), None) => Schedule::by_cron(cron, settings.zone.as_ref()),
            (None, Some(every)) if !every.is_zero() && settings.zone.is_none() => Ok(Schedule::Every(every)),
            _ => {
                let at = settings.every.as_ref().map_or(&settings.place, |every| &every.at);
                Err(mistake(at, "a schedule is {cron, zone} or {every}, with a time above zero"))
            }
        }
    }

    fn by_cron(cron: &Placed<String>, zone: Option<&Placed<String>>) -> Result<Schedule, Box<Diagnostic>> {
        let pattern = cron
            .parse()
            .map_err(|why| mistake(&cron.at, format!("this is no cron pattern, such as `30 2 * * *`: {why}")))?;
        let zone = match zone {
            Some(name) => weir_expr::time::zone(name).map_err(|why| mistake(&name.at, why))?,
            None => TimeZone::UTC,
        };
        let schedule = Schedule::Cron(Box::new(pattern), zone);
        if schedule.after(Timestamp::now()).is_none() {
            return Err(mistake(&cron.at, "this time never comes"));
        }
        Ok(schedule)
    }

    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Schedule::Every(every) => time.checked_add(*every).ok(),
            Schedule::Cron(cron, zone) => {
                let second = Timestamp::from_second(time.as_second()).ok()?;
                if !is_for_every_hour(cron) {
                    return next_time_of_day(cron, zone, second);
                }
                let next = cron.find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false).ok()?;
                Some(next.timestamp())
            }
        }
    }

    /// The first start after the app is loaded. Starts by `cron` that were missed are not made up.
    pub fn first(&self, now: Timestamp, last_start: Option<Timestamp>) -> Option<Timestamp> {
        match self {
            Schedule::Every(_) => last_start.map_or(Some(now), |last| self.after(last.min(now))),
            Schedule::Cron(..) => self.after(now),
        }
    }
}

fn mistake(at: &Range<usize>, message: impl Into<String>) -> Box<Diagnostic> {
    Box::new(Diagnostic::error(at, message))
}

/// Such a pattern keeps its pace when the clocks change, in a day of 23 or 25 hours.
fn is_for_every_hour(cron: &Cron) -> bool {
    (0..24).all(|hour| cron.pattern.hour_match(hour).unwrap_or(false))
}

/// Each time of day that the pattern names comes once, even if the clocks skip it or show it twice.
fn next_time_of_day(cron: &Cron, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
    let mut clock = zone.to_datetime(after);
    loop {
        clock = cron.find_next_occurrence(&clock, false).ok()?;
        let candidates = zone.to_ambiguous_timestamp(clock);
        let is_skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
        let mut start = candidates.earlier().ok()?;
        if is_skipped {
            start = zone.following(start).next()?.timestamp();
        }
        if start > after {
            return Some(start);
        }
    }
}

#[cfg(test)]
mod tests {
    use weir_runtime::config::Setting;

    use super::*;

    #[test]
    fn no_pattern_skips_or_repeats_when_the_clocks_change() {
        let spring = "2027-03-27T23:10Z";
        let autumn = "2027-10-30T23:10Z";
        let cases = [
            ("30 2,14 * * *", "Europe/Berlin", spring, "01:00 12:30 00:30"),
            ("30 2,14 * * *", "Europe/Berlin", autumn, "00:30 13:30 01:30"),
            ("30 1-3 * * *", "Europe/Berlin", spring, "00:30 01:00 01:30 23:30"),
            ("0 */2 * * *", "Europe/Berlin", spring, "01:00 02:00 04:00"),
            ("0 */2 * * *", "Europe/Berlin", autumn, "00:00 03:00 05:00"),
            ("*/30 2 * * *", "Europe/Berlin", spring, "01:00 00:00 00:30"),
            ("*/30 2 * * *", "Europe/Berlin", autumn, "00:00 00:30 01:00 01:30"),
            ("30 * * * *", "Europe/Berlin", spring, "23:30 00:30 01:30 02:30"),
            ("30 0-23 * * *", "Europe/Berlin", autumn, "23:30 00:30 01:30 02:30"),
            // The clocks skip the last hour of the day that the pattern names.
            ("30 23 30 * *", "America/Nuuk", "2024-03-30T12:00Z", "01:00 00:30"),
        ];
        for (cron, zone, from, in_utc) in cases {
            let schedule = Schedule::Cron(Box::new(cron.parse().unwrap()), weir_expr::time::zone(zone).unwrap());
            let mut time: Timestamp = from.parse().unwrap();
            for expected in in_utc.split(' ') {
                let next = schedule.after(time).unwrap();
                assert_eq!(&next.to_string()[11..16], expected, "{cron} after {time}");
                // A service that starts in between comes to the same time.
                assert_eq!(schedule.after(next - Duration::from_secs(10 * 60)), Some(next), "{cron}");
                time = next;
            }
        }
    }

    #[test]
    fn a_daily_job_runs_once_on_the_days_the_clocks_change() {
        let node = weir_runtime::config::parse("{cron: 30 2 * * *, zone: Europe/Berlin}", &mut Vec::new()).unwrap();
        let schedule = Schedule::of(&Setting::read(&node).unwrap()).unwrap();
        for (from, days) in [("2026-03-28T12:00Z", [29, 30, 31]), ("2026-10-24T12:00Z", [25, 26, 27])] {
            // A service asks again after each start, and may be restarted at any time.
            let starts = std::iter::successors(schedule.after(from.parse().unwrap()), |last| {
                schedule.after(*last + Duration::from_secs(40 * 60))
            });
            assert_eq!(
                starts.take(3).map(|start| start.in_tz("Europe/Berlin").unwrap().day()).collect::<Vec<_>>(),
                days
            );
        }
    }
}
