//! When, and how often, a call is tried again.

use std::time::Duration;

use backon::Retryable;
use tokio::sync::Mutex;
use weir_runtime::config::Count;
use weir_runtime::{Fault, settings};

use super::api::Api;
use super::call::{Call, Reply};
use super::exchange::{Exchange, FailedTry};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
/// A server that says when to come back is throttling, not failing, so this many such tries count as one failure.
const THROTTLES_PER_FAILURE: u64 = 4;

settings! {
    pub(super) struct RetrySettings {
        /// How many more tries. Default: 5.
        times: Count<0>,
        /// The first wait, which doubles. Default: `250ms`.
        wait: Option<Duration>,
    }
}

impl RetrySettings {
    pub fn policy(&self) -> RetryPolicy {
        RetryPolicy { times: self.times.0, first_wait: self.wait.unwrap_or(RetryPolicy::default().first_wait) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct RetryPolicy {
    pub times: u64,
    first_wait: Duration,
}

impl Default for RetryPolicy {
    fn default() -> RetryPolicy {
        RetryPolicy { times: 5, first_wait: Duration::from_millis(250) }
    }
}

/// What one call has used of its policy.
struct RetryBudget {
    policy: RetryPolicy,
    /// Counted in throttled tries.
    spent: u64,
}

impl RetryBudget {
    /// Counts a failed try. Gives the backoff before the next, or `None` if there is to be no next.
    fn spend(&mut self, retry_after: Option<Duration>) -> Option<Duration> {
        self.spent += if retry_after.is_some() { 1 } else { THROTTLES_PER_FAILURE };
        if self.spent > self.policy.times.saturating_mul(THROTTLES_PER_FAILURE) {
            return None;
        }
        match retry_after {
            Some(wait) if wait > LONGEST_RETRY_AFTER => None,
            // The rate limiter does this waiting, for all of the API's calls.
            Some(wait) if !wait.is_zero() => Some(Duration::ZERO),
            _ => {
                let doublings = ((self.spent - 1) / THROTTLES_PER_FAILURE).min(8);
                Some(self.policy.first_wait.saturating_mul(1 << doublings).min(LONGEST_BACKOFF))
            }
        }
    }

    /// The fault is no longer transient, so that a call that needed this one for its token does not try again too.
    fn give_up(&self, last: Fault) -> Fault {
        if self.spent > THROTTLES_PER_FAILURE {
            Fault::new(format!("{last}; every retry failed too"))
        } else {
            Fault::new(last.message)
        }
    }
}

fn with_jitter(backoff: Duration) -> Duration {
    backoff.mul_f64(0.75 + fastrand::f64() / 2.0)
}

impl Api {
    /// A reply that succeeded or is a refusal. Anything else is no record's doing, and is a fault.
    pub async fn call(&self, call: &Call) -> Result<Reply, Fault> {
        let exchange = Mutex::new(Exchange::new(self, call.clone()));
        let mut budget = RetryBudget { policy: self.retry, spent: 0 };
        let attempt = || async { exchange.lock().await.attempt().await };
        let result = attempt
            // Each wait depends on the reply before it, so none is planned ahead.
            .retry(std::iter::empty())
            .when(|failed| failed.fault.is_transient())
            .adjust(|failed, _| budget.spend(failed.retry_after).map(with_jitter))
            .notify(|failed, _| {
                if let Some(wait) = failed.retry_after {
                    self.rate.pause(wait);
                }
            })
            .await;
        result.map_err(|FailedTry { fault, .. }| if fault.is_transient() { budget.give_up(fault) } else { fault })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The backoffs in seconds, while every try fails alike.
    fn backoffs(times: u64, retry_after: Option<u64>) -> Vec<u64> {
        let mut budget = RetryBudget { policy: RetryPolicy { times, first_wait: Duration::from_secs(10) }, spent: 0 };
        let waits = std::iter::from_fn(|| budget.spend(retry_after.map(Duration::from_secs)));
        waits.map(|wait| wait.as_secs()).collect()
    }

    #[test]
    fn the_backoff_doubles_up_to_a_minute() {
        assert_eq!(backoffs(5, None), [10, 20, 40, 60, 60]);
        assert!(backoffs(0, None).is_empty());
    }

    #[test]
    fn a_throttled_call_gets_four_times_the_tries() {
        assert_eq!(backoffs(2, Some(30)), [0; 8]);
        assert_eq!(backoffs(2, Some(0)), [10, 10, 10, 10, 20, 20, 20, 20]);
    }

    #[test]
    fn a_very_long_wait_is_not_sat_out() {
        assert!(backoffs(5, Some(3600)).is_empty());
    }
}
