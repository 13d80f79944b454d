//! What a dry run or a preview reads. It uses no consumer, since a work queue allows only one for a subject.

use std::time::Duration;

use tokio::time::Instant;
use weir_runtime::Fault;

use super::consumer;
use super::reader::{Message, MessageSource};
use super::scan::StreamScan;
use super::subscription::Subscription;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct DryRunMessages(StreamScan);

impl DryRunMessages {
    /// Starts where a real run would.
    pub async fn start(subscription: &Subscription) -> Result<DryRunMessages, Fault> {
        let mut filters: Vec<String> = subscription.subject.iter().cloned().collect();
        let mut settled = 0;
        if let Some(info) = consumer::find(subscription).await? {
            settled = consumer::settled_up_to(&info);
            if filters.is_empty() {
                filters = consumer::filters(&info.config);
            }
        }
        StreamScan::new(subscription, filters, settled + 1..=u64::MAX).await.map(DryRunMessages)
    }
}

impl MessageSource for DryRunMessages {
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
