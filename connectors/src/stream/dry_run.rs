//! What a dry run or a preview reads. It uses no consumer, since a work queue allows only one for a subject.

use std::time::Duration;

use tokio::time::Instant;
use weir_runtime::Fault;

use super::consumer;
use super::pieces::{Feed, Message};
use super::scan::Scan;
use super::subscription::Subscription;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct DryRun(Scan);

impl DryRun {
    /// Starts where a real run would.
    pub async fn start(subscription: &Subscription) -> Result<DryRun, Fault> {
        let mut filters: Vec<String> = subscription.subject.iter().cloned().collect();
        let mut passed = 0;
        if let Some(info) = consumer::find(subscription).await? {
            passed = consumer::passed(&info);
            if filters.is_empty() {
                filters = consumer::filters(&info.config);
            }
        }
        Scan::new(subscription, filters, passed + 1..=u64::MAX).await.map(DryRun)
    }
}

impl Feed for DryRun {
    async fn next(&mut self, deadline: Option<Instant>) -> Result<Option<Message>, Fault> {
        loop {
            let message = self.0.next().await?;
            if message.is_some() || deadline.is_some() {
                return Ok(message);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
