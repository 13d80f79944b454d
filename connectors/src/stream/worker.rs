//! The messages that a worker holds, and what it tells the broker of them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::consumer::{Info, PullConsumer};
use async_nats::{Client, Subject};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use weir_runtime::source::{Cursor, Input, Mark};
use weir_runtime::store::frame;
use weir_runtime::{Cancel, Fault, io_runtime, locked};

use super::gaps::Gaps;
use super::position::{Position, is_made_anew};
use super::sequences::Sequences;
use super::subscription::Subscription;

/// A checkpoint is due when this many messages wait for one.
const MOST_WAITING: usize = 50_000;
/// How long a flow waits for its acknowledgements to go. One that is lost only makes its message come again.
const ACKNOWLEDGING: Duration = Duration::from_secs(5);

pub(super) const ACK: &str = "";
const NAK: &str = "-NAK";
const IN_PROGRESS: &str = "+WPI";

pub(super) struct Held {
    pub number: u64,
    /// `None` until the consumer delivers a message that was read by its number.
    pub reply: Option<Subject>,
}

pub(super) struct Holding {
    /// In the order of their records.
    pub messages: VecDeque<Held>,
    /// Since when the first has been held, or was last said to be in progress.
    pub since: Option<Instant>,
    pub received: Sequences,
    pub published: Position,
}

/// What the reader, the cursor and the background tasks session.
pub(super) struct Session {
    pub subscription: Subscription,
    pub consumer: PullConsumer,
    pub client: Client,
    pub holding: Mutex<Holding>,
    pub gaps: Gaps,
}

impl Session {
    pub async fn tell(&self, replies: impl IntoIterator<Item = Subject>, word: &'static str) {
        for reply in replies {
            // A word that is lost only makes the broker send its message again.
            let _ = self.client.publish(reply, word.into()).await;
        }
    }

    /// The consumer's present state. It is a fault if another has taken its name.
    pub async fn info(&self) -> Result<Info, Fault> {
        let subscription = &self.subscription;
        let ask = async || self.consumer.get_info().await;
        let info = subscription.broker.patiently(subscription.reading(), ask).await?;
        if !self.is_own(&info) {
            let why = "it was deleted and made anew while the flow ran; run the flow again to read from the new one";
            return Err(subscription.broker.fault(subscription.using(), why));
        }
        Ok(info)
    }

    fn is_own(&self, consumer: &Info) -> bool {
        !is_made_anew(consumer, self.consumer.cached_info().created.unix_timestamp_nanos())
    }

    async fn acknowledge(&self, mut replies: Vec<Subject>) {
        let Some(last) = replies.pop() else { return };
        // A new consumer of the same name would take them for its own messages.
        if !self.consumer.get_info().await.is_ok_and(|info| self.is_own(&info)) {
            return;
        }
        self.tell(replies, ACK).await;
        // The answer comes once the broker has dealt with all before it.
        let _ = tokio::time::timeout(Duration::from_secs(3), self.client.request(last, ACK.into())).await;
    }

    /// Reports the lag and the gaps, and keeps held messages from being sent again.
    async fn watch(&self, lag: Option<Arc<dyn Fn(u64) + Send + Sync>>) {
        let patience = self.consumer.cached_info().config.ack_wait / 3;
        loop {
            self.gaps.log().await;
            if let Ok(info) = self.consumer.get_info().await {
                lag.iter().for_each(|lag| lag(info.num_pending + info.num_ack_pending as u64));
                self.join_runs_below(info.ack_floor.stream_sequence);
            }
            self.tell(self.held_longer_than(patience), IN_PROGRESS).await;
            tokio::time::sleep(patience.clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        }
    }

    /// Keeps the sets small, which have holes where other workers took messages.
    fn join_runs_below(&self, floor: u64) {
        if self.subscription.is_shared {
            let holding = &mut *locked(&self.holding);
            // The floor also passes messages that the stream has removed, and those may still be on their way.
            let floor = floor.min(holding.received.highest().unwrap_or(0));
            holding.received.fill_to(floor);
            holding.published.finished.fill_to(floor);
        }
    }

    fn held_longer_than(&self, patience: Duration) -> Vec<Subject> {
        let holding = &mut *locked(&self.holding);
        if holding.since.is_none_or(|since| since.elapsed() <= patience) {
            return Vec::new();
        }
        holding.since = Some(Instant::now());
        holding.messages.iter().filter_map(|held| held.reply.clone()).collect()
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
    fn acknowledge(&self, replies: Vec<Subject>) -> Result<(), Fault> {
        let session = self.session.clone();
        let task = io_runtime()?.spawn(async move { session.acknowledge(replies).await });
        let earlier = locked(&self.acknowledging).replace(task);
        if let Some(earlier) = earlier {
            let _ = Cancel::default().wait(async { tokio::time::timeout(ACKNOWLEDGING, earlier).await });
        }
        Ok(())
    }
}

impl Drop for Worker {
    /// Finishes acknowledging, and hands back what was not published.
    fn drop(&mut self) {
        self.watching.abort();
        let acknowledging = locked(&self.acknowledging).take();
        let held = std::mem::take(&mut locked(&self.session.holding).messages);
        let finish = async {
            self.session.gaps.log().await;
            if let Some(task) = acknowledging {
                let _ = task.await;
            }
            self.session.tell(held.into_iter().filter_map(|held| held.reply), NAK).await;
            self.session.client.flush().await
        };
        let _ = Cancel::default().wait(async { tokio::time::timeout(ACKNOWLEDGING, finish).await });
    }
}

pub(super) struct Acknowledger {
    worker: Arc<Worker>,
    /// How many of the held messages the flow has finished.
    finished: usize,
    /// What is published, and those messages. `None` while there are none.
    position: Option<Position>,
}

impl Acknowledger {
    pub fn new(worker: Arc<Worker>) -> Acknowledger {
        Acknowledger { worker, finished: 0, position: None }
    }

    fn add(session: &Session, set: &mut Sequences, numbers: impl Iterator<Item = u64>) {
        if session.subscription.is_shared {
            numbers.for_each(|number| _ = set.insert(number));
        } else if let Some(highest) = numbers.max() {
            // One worker reads in order, so no lower number is left for it.
            set.fill_to(highest);
        }
    }
}

impl Cursor for Acknowledger {
    fn advance(&mut self, _: &dyn Input, rows: Range<u32>) {
        let session = &self.worker.session;
        let holding = locked(&session.holding);
        let position = self.position.get_or_insert_with(|| holding.published.clone());
        let messages = holding.messages.range(self.finished..self.finished + rows.len());
        Self::add(session, &mut position.finished, messages.map(|held| held.number));
        position.newest = holding.published.newest;
        self.finished += rows.len();
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        let position = match &self.position {
            Some(position) => frame::encode(position)?,
            None => frame::encode(&locked(&self.worker.session.holding).published)?,
        };
        Ok(Mark { position: Some(position), ..Mark::default() })
    }

    fn is_full(&self) -> bool {
        let most = match usize::try_from(self.worker.session.consumer.cached_info().config.max_ack_pending) {
            Ok(limit) => limit.div_ceil(2).clamp(1, MOST_WAITING),
            Err(_) => MOST_WAITING,
        };
        self.finished >= most
    }

    fn published(&mut self, mark: &Mark) -> Result<(), Fault> {
        let reached: Position = frame::decode(mark.position.as_deref().unwrap_or_default())?;
        let session = &self.worker.session;
        let mut holding = locked(&session.holding);
        let finished = holding.messages.iter().take(self.finished);
        let count = finished.take_while(|held| reached.finished.contains(held.number)).count();
        let done: Vec<Held> = holding.messages.drain(..count).collect();
        Self::add(session, &mut holding.published.finished, done.iter().map(|held| held.number));
        if holding.messages.is_empty() {
            holding.since = None;
        } else {
            holding.since = Some(Instant::now());
        }
        drop(holding);
        self.finished -= count;
        self.position = None;
        self.worker.acknowledge(done.into_iter().filter_map(|held| held.reply).collect())
    }
}
