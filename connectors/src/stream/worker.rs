//! The messages that a worker holds, and what it tells the broker of them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::consumer::{Info, PullConsumer};
use async_nats::{Client, Subject};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use weir_runtime::{Cancel, Fault, io_runtime, locked};

use super::gaps::Gaps;
use super::position::{StreamPosition, is_recreated};
use super::sequences::SequenceSet;
use super::subscription::Subscription;

/// How long a flow waits for its acknowledgements to go. One that is lost only makes its message come again.
const ACK_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) const ACK: &str = "";
const NAK: &str = "-NAK";
const IN_PROGRESS: &str = "+WPI";

/// A message that has become a record, and whose Write phase is still to come.
pub(super) struct Unacked {
    pub number: u64,
    /// `None` until the consumer delivers a message that was read by its number.
    pub reply: Option<Subject>,
}

/// How far the worker has got with the stream.
pub(super) struct Progress {
    /// In the order of their records.
    pub unacked: VecDeque<Unacked>,
    /// Since when the first has been held, or was last said to be in progress.
    pub since: Option<Instant>,
    /// The numbers that are not to become records again.
    pub received: SequenceSet,
    pub published: StreamPosition,
}

/// What the reader, the cursor and the background tasks share.
pub(super) struct Session {
    pub subscription: Subscription,
    pub consumer: PullConsumer,
    pub client: Client,
    pub progress: Mutex<Progress>,
    pub gaps: Gaps,
}

impl Session {
    pub async fn respond(&self, replies: impl IntoIterator<Item = Subject>, response: &'static str) {
        for reply in replies {
            // A response that is lost only makes the broker send its message again.
            let _ = self.client.publish(reply, response.into()).await;
        }
    }

    /// The consumer's present state. It is a fault if another has taken its name.
    pub async fn info(&self) -> Result<Info, Fault> {
        let subscription = &self.subscription;
        let ask = async || self.consumer.get_info().await;
        let info = subscription.broker.with_retries(subscription.cannot_read(), ask).await?;
        if !self.is_own(&info) {
            let why = "it was deleted and made anew while the flow ran; run the flow again to read from the new one";
            return Err(subscription.broker.fault(subscription.cannot_use_consumer(), why));
        }
        Ok(info)
    }

    fn is_own(&self, consumer: &Info) -> bool {
        !is_recreated(consumer, self.consumer.cached_info().created.unix_timestamp_nanos())
    }

    async fn acknowledge(&self, mut replies: Vec<Subject>) {
        let Some(last) = replies.pop() else { return };
        // A new consumer of the same name would take them for its own messages.
        if !self.consumer.get_info().await.is_ok_and(|info| self.is_own(&info)) {
            return;
        }
        self.respond(replies, ACK).await;
        // The answer comes once the broker has dealt with all before it.
        let _ = tokio::time::timeout(Duration::from_secs(3), self.client.request(last, ACK.into())).await;
    }

    /// Reports the lag and the gaps, and keeps held messages from being sent again.
    async fn watch(&self, lag: Option<Arc<dyn Fn(u64) + Send + Sync>>) {
        let interval = self.consumer.cached_info().config.ack_wait / 3;
        loop {
            self.gaps.log().await;
            if let Ok(info) = self.consumer.get_info().await {
                if let Some(report_lag) = &lag {
                    report_lag(info.num_pending + info.num_ack_pending as u64);
                }
                self.join_runs_below(info.ack_floor.stream_sequence);
            }
            self.respond(self.unacked_longer_than(interval), IN_PROGRESS).await;
            tokio::time::sleep(interval.clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        }
    }

    /// Keeps the sets small, which have holes where other workers took messages.
    fn join_runs_below(&self, floor: u64) {
        if self.subscription.is_shared {
            let progress = &mut *locked(&self.progress);
            // The floor also passes messages that the stream has removed, and those may still be on their way.
            let floor = floor.min(progress.received.highest().unwrap_or(0));
            progress.received.fill_to(floor);
            progress.published.finished.fill_to(floor);
        }
    }

    fn unacked_longer_than(&self, interval: Duration) -> Vec<Subject> {
        let progress = &mut *locked(&self.progress);
        if progress.since.is_none_or(|since| since.elapsed() <= interval) {
            return Vec::new();
        }
        progress.since = Some(Instant::now());
        progress.unacked.iter().filter_map(|unacked| unacked.reply.clone()).collect()
    }
}

/// Runs the background tasks for as long as the flow reads or publishes.
pub(super) struct Worker {
    pub session: Arc<Session>,
    watching: JoinHandle<()>,
    acknowledging: Mutex<Option<JoinHandle<()>>>,
}

impl Worker {
    pub fn start(session: Arc<Session>, lag: Option<Arc<dyn Fn(u64) + Send + Sync>>) -> Worker {
        let watched = session.clone();
        let watching = tokio::spawn(async move { watched.watch(lag).await });
        Worker { session, watching, acknowledging: Mutex::default() }
    }

    /// They go while the flow reads on, which waits only for those of the Write phase before.
    pub fn acknowledge(&self, replies: Vec<Subject>) -> Result<(), Fault> {
        let session = self.session.clone();
        let task = io_runtime()?.spawn(async move { session.acknowledge(replies).await });
        let earlier = locked(&self.acknowledging).replace(task);
        if let Some(earlier) = earlier {
            let _ = Cancel::default().wait(async { tokio::time::timeout(ACK_TIMEOUT, earlier).await });
        }
        Ok(())
    }
}

impl Drop for Worker {
    /// Finishes acknowledging, and hands back what was not published.
    fn drop(&mut self) {
        self.watching.abort();
        let acknowledging = locked(&self.acknowledging).take();
        let unacked = std::mem::take(&mut locked(&self.session.progress).unacked);
        let finish = async {
            self.session.gaps.log().await;
            if let Some(task) = acknowledging {
                let _ = task.await;
            }
            self.session.respond(unacked.into_iter().filter_map(|unacked| unacked.reply), NAK).await;
            self.session.client.flush().await
        };
        let _ = Cancel::default().wait(async { tokio::time::timeout(ACK_TIMEOUT, finish).await });
    }
}
