//! Spaces an API's calls, by the connection's `rate` and by the server's `Retry-After`.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;
use weir_runtime::config::parse_duration;
use weir_runtime::locked;

pub(super) struct RateLimiter {
    /// The least time between two calls.
    interval: Duration,
    next_slot: Mutex<Instant>,
    paused_until: Mutex<Instant>,
}

/// The time between calls at a rate such as `10/s` or `600/5m`.
pub(super) fn parse_interval(rate: &str) -> Option<Duration> {
    let (calls, period) = rate.split_once('/')?;
    let calls: f64 = calls.trim().parse().ok()?;
    let period = match period.trim() {
        "sec" | "second" => "s",
        "min" | "minute" => "m",
        "hour" => "h",
        "day" => "d",
        other => other,
    };
    let period = parse_duration(period).or_else(|| parse_duration(&format!("1{period}")))?;
    let interval = Duration::try_from_secs_f64(period.as_secs_f64() / calls).ok()?;
    (interval.as_secs() < 1 << 30).then_some(interval)
}

impl RateLimiter {
    pub fn new(interval: Duration) -> RateLimiter {
        RateLimiter { interval, next_slot: Mutex::new(Instant::now()), paused_until: Mutex::new(Instant::now()) }
    }

    pub fn continue_from(&self, earlier: &RateLimiter) {
        *locked(&self.next_slot) = *locked(&earlier.next_slot);
        *locked(&self.paused_until) = *locked(&earlier.paused_until);
    }

    /// Waits until a call may start.
    pub async fn acquire(&self) {
        loop {
            let slot = self.reserve_slot();
            if slot > Instant::now() {
                tokio::time::sleep_until(slot).await;
            }
            // A pause that began during the wait voids the slot.
            if slot >= *locked(&self.paused_until) {
                return;
            }
        }
    }

    fn reserve_slot(&self) -> Instant {
        let mut next = locked(&self.next_slot);
        let slot = Instant::now().max(*next).max(*locked(&self.paused_until));
        *next = slot + self.interval;
        slot
    }

    /// Holds back every call that has not started.
    pub fn pause(&self, wait: Duration) {
        let mut until = locked(&self.paused_until);
        *until = (Instant::now() + wait).max(*until);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_gives_the_time_between_calls() {
        for (rate, millis) in [("10/s", 100), ("600/5m", 500), ("120 / minute", 500), ("0.5/sec", 2000)] {
            assert_eq!(parse_interval(rate), Some(Duration::from_millis(millis)), "{rate}");
        }
        for rate in ["10", "0/s", "-1/s", "ten/s", "1/fortnight"] {
            assert_eq!(parse_interval(rate), None, "{rate}");
        }
    }
}
