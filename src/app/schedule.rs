//! When an app runs by the clock.

use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use weir_runtime::config::{Diagnostic, Node};

pub(crate) enum Schedule {
    Cron(Box<Cron>, TimeZone),
    Every(Duration),
}

impl Schedule {
    pub fn of(node: &Node) -> Result<Schedule, Box<Diagnostic>> {
        let mistake = |key: &str, message: String| Box::new(Diagnostic::error(node.place_of(key), message));
        let schedule = match (node.text("cron"), node.duration("every")) {
            (Some(cron), None) => {
                Schedule::Cron(
                    Box::new(cron.parse().map_err(|why| {
                        mistake("cron", format!("this is no cron pattern, such as `30 2 * * *`: {why}"))
                    })?),
                    weir_expr::time::zone(node.text("zone").unwrap_or("UTC")).map_err(|why| mistake("zone", why))?,
                )
            }
            (None, Some(every)) if !every.is_zero() && node.get("zone").is_none() => Schedule::Every(every),
            _ => return Err(mistake("every", "a schedule is {cron, zone} or {every}, with a time above zero".into())),
        };
        schedule
            .after(Timestamp::now())
            .map(|_| schedule)
            .ok_or_else(|| mistake("cron", "this time never comes".into()))
    }

    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Schedule::Every(every) => time.checked_add(*every).ok(),
            Schedule::Cron(cron, zone) => {
                let second = Timestamp::from_second(time.as_second()).ok()?;
                cron.find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false)
                    .ok()
                    .map(|next| next.timestamp())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_job_runs_once_on_the_days_the_clocks_change() {
        let node = weir_runtime::config::parse("{cron: 30 2 * * *, zone: Europe/Berlin}", &mut Vec::new()).unwrap();
        let schedule = Schedule::of(&node).unwrap();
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
