//! Asks the consumer for messages only as the flow reads them, so a slow target leaves the backlog with the broker.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::jetstream::consumer::{Info, ReplayPolicy, pull};
use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use weir_runtime::{Fault, io_runtime};

use super::broker::within_limit;
use super::consumer;
use super::reader::Message;
use super::scan::StreamScan;
use super::worker::Session;

/// How long a request for messages stays with the broker.
pub(super) const EXPIRY: Duration = Duration::from_secs(3);
const MOST_MESSAGES: usize = 4096;
const DEFAULT_BYTES: usize = 16 << 20;
/// Room for a message's subjects, which count towards a request's bytes.
const SUBJECT_BYTES: usize = 64 << 10;
/// After this long with no message, the consumer's state is looked at.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// One break may lose several runs of deliveries. They have all been noticed this long after the first.
const LOSS_WINDOW: Duration = Duration::from_secs(5);

/// A message as the consumer sent it.
pub(super) struct ConsumerDelivery {
    pub message: Message,
    /// The consumer numbers all its deliveries, to every worker.
    pub number: u64,
    pub is_first: bool,
    pub has_backlog: bool,
}

/// The connection, subscription and server by which deliveries come. A change may lose those in flight.
#[derive(PartialEq)]
struct DeliveryPath {
    connections: u64,
    renewals: u64,
    leader: Option<String>,
}

impl DeliveryPath {
    fn of(session: &Session, info: &Info, renewals: u64) -> DeliveryPath {
        let connections = session.client.statistics().connects.load(Ordering::Relaxed);
        DeliveryPath { connections, renewals, leader: info.cluster.as_ref().and_then(|cluster| cluster.leader.clone()) }
    }
}

/// Messages wait, and the consumer delivers none.
struct Stall {
    since: Instant,
    deliveries: u64,
}

pub(super) struct Puller {
    session: Arc<Session>,
    messages: Option<pull::Stream>,
    /// How often `messages` has failed.
    renewals: u64,
    last_error: Option<String>,
    stall: Option<Stall>,
    path: DeliveryPath,
    path_changed: Option<Instant>,
}

impl Puller {
    pub fn new(session: Arc<Session>, info: &Info) -> Puller {
        let path = DeliveryPath::of(&session, info, 0);
        Puller { session, messages: None, renewals: 0, last_error: None, stall: None, path, path_changed: None }
    }

    /// `None` if none has come by the deadline.
    pub async fn next(&mut self, deadline: Option<Instant>) -> Result<Option<ConsumerDelivery>, Fault> {
        loop {
            let Some(messages) = &mut self.messages else {
                if deadline.is_some() {
                    return Ok(None);
                }
                // Rare steps are boxed, which keeps small the future that is made for each message.
                Box::pin(self.subscribe()).await?;
                continue;
            };
            let next = match (messages.next().now_or_never(), deadline) {
                (Some(next), _) => next,
                (None, Some(deadline)) if Instant::now() >= deadline => return Ok(None),
                (None, Some(deadline)) => {
                    // Waking for each message would cost more than it gains.
                    tokio::time::sleep_until(deadline).await;
                    continue;
                }
                (None, None) => match timeout_at(Instant::now() + IDLE_TIMEOUT, messages.next()).await {
                    Ok(next) => next,
                    Err(_) => {
                        Box::pin(self.check_progress()).await?;
                        continue;
                    }
                },
            };
            match next {
                Some(Ok(message)) => {
                    self.stall = None;
                    if let Some(delivery) = ConsumerDelivery::of(message) {
                        return Ok(Some(delivery));
                    }
                }
                failure => {
                    self.last_error = failure.and_then(Result::err).map(|error| error.to_string());
                    self.messages = None;
                    self.renewals += 1;
                }
            }
        }
    }

    /// Whether deliveries that did not come may have been lost on the way. If not, another worker has them.
    pub fn may_have_lost(&mut self, info: &Info) -> bool {
        let path = DeliveryPath::of(&self.session, info, self.renewals);
        if path != self.path {
            self.path = path;
            self.path_changed = Some(Instant::now());
        }
        self.path_changed.is_some_and(|at| at.elapsed() < LOSS_WINDOW)
    }

    async fn subscribe(&mut self) -> Result<(), Fault> {
        if self.renewals > 0 {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let config = self.check_progress().await?.config;
        let expiry = if config.max_expires.is_zero() { EXPIRY } else { config.max_expires.min(EXPIRY) };
        let Session { subscription, consumer, client, .. } = &*self.session;
        let bytes = within_limit(config.max_bytes, DEFAULT_BYTES.max(client.max_payload() + SUBJECT_BYTES));
        let ask = async || {
            let pulls = consumer.stream().max_messages_per_batch(within_limit(config.max_batch, MOST_MESSAGES));
            pulls.max_bytes_per_batch(bytes).heartbeat(expiry / 3).expires(expiry).messages().await
        };
        self.messages = Some(subscription.broker.with_retries(subscription.cannot_read(), ask).await?);
        Ok(())
    }

    /// Fails once messages have waited undelivered for the broker's timeout.
    async fn check_progress(&mut self) -> Result<Info, Fault> {
        let info = self.session.info().await?;
        let deliveries = info.delivered.consumer_sequence;
        if !is_due_to_deliver(&info) {
            self.stall = None;
            return Ok(info);
        }
        self.stall.take_if(|stall| stall.deliveries != deliveries);
        let stall = self.stall.get_or_insert(Stall { since: Instant::now(), deliveries });
        let subscription = &self.session.subscription;
        if stall.since.elapsed() <= subscription.broker.timeout.max(EXPIRY) {
            return Ok(info);
        }
        if self.is_paused().await? || !self.has_waiting_message(&info).await? {
            self.stall = None;
            return Ok(info);
        }
        let mut why = format!("the consumer {} does not deliver the messages that wait", info.name);
        if info.config.max_bytes > 0 {
            why += &format!("; the next may be larger than its `max_bytes` of {}", info.config.max_bytes);
        } else if let Some(error) = &self.last_error {
            why += &format!(": {error}");
        }
        Err(subscription.broker.fault_after_timeout(subscription.cannot_read(), why))
    }

    /// A consumer's own count can be too high after messages were removed.
    async fn has_waiting_message(&self, info: &Info) -> Result<bool, Fault> {
        let undelivered = info.delivered.stream_sequence + 1..=u64::MAX;
        let mut scan =
            StreamScan::new(&self.session.subscription, consumer::filters(&info.config), undelivered).await?;
        Ok(scan.next().await?.is_some())
    }

    /// From NATS 2.11, an operator can pause a consumer.
    async fn is_paused(&self) -> Result<bool, Fault> {
        #[derive(Deserialize)]
        struct State {
            #[serde(default)]
            paused: bool,
        }
        #[derive(Serialize)]
        struct NoOptions {}

        let subscription = &self.session.subscription;
        let context = subscription.broker.context().await?;
        let subject = format!("CONSUMER.INFO.{}.{}", subscription.stream, subscription.consumer);
        let ask = async || context.request::<_, _, State>(subject.clone(), &NoOptions {}).await;
        Ok(subscription.broker.with_retries(subscription.cannot_read(), ask).await?.paused)
    }
}

fn is_due_to_deliver(info: &Info) -> bool {
    let limit = info.config.max_ack_pending;
    let awaits_acknowledgements = limit > 0 && info.num_ack_pending as i64 >= limit;
    info.num_pending > 0 && !awaits_acknowledgements && info.config.replay_policy == ReplayPolicy::Instant
}

impl ConsumerDelivery {
    fn of(message: async_nats::jetstream::Message) -> Option<ConsumerDelivery> {
        let info = message.info().ok()?;
        let time = info.published.unix_timestamp_nanos();
        Some(ConsumerDelivery {
            number: info.consumer_sequence,
            is_first: info.delivered == 1,
            has_backlog: info.pending > 0,
            message: Message {
                number: info.stream_sequence,
                time,
                payload: message.message.payload,
                reply: message.message.reply,
            },
        })
    }
}

impl Drop for Puller {
    fn drop(&mut self) {
        // It unsubscribes by a task.
        let _entered = io_runtime().map(|io| io.enter());
        self.messages = None;
    }
}
