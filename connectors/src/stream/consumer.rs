//! One worker's share of a durable consumer: the messages that it holds, and what it tells the broker of them.
//!
//! The numbers of published messages are saved with the data. A message that comes again, because a crash came before
//! its acknowledgement, is then known and left out.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::{Client, RequestErrorKind, Subject};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use weir_runtime::source::Request;
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Cancel, Fault, OrFault, locked};

use super::broker::Broker;
use super::sequences::Sequences;

/// A dead worker's messages go to the others after this long.
const ACK_WAIT: Duration = Duration::from_secs(10);
/// A checkpoint is due when this many messages wait for one.
const MOST_WAITING: usize = 50_000;

/// Which messages a flow reads.
#[derive(Clone)]
pub(super) struct Subscription {
    pub broker: Arc<Broker>,
    pub stream: String,
    pub consumer: String,
    pub subject: Option<String>,
    /// Whether the app names the consumer, which may then have a filter of its own.
    pub is_named: bool,
    pub is_dry_run: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// When the consumer was made. A new one of the same name starts afresh.
    created: i128,
    pub finished: Sequences,
}

impl Stored for Position {
    const VERSION: u32 = 1;
}

#[derive(Default)]
pub(super) struct Holding {
    /// In the order of their records: each one's number, and where its acknowledgement goes.
    pub messages: VecDeque<(u64, Subject)>,
    /// Since when the first has been held, or was last said to be in progress.
    pub since: Option<Instant>,
    pub received: Sequences,
    pub published: Position,
}

pub(super) struct Worker {
    pub consumer: PullConsumer,
    pub client: Client,
    pub holding: Arc<Mutex<Holding>>,
    pub most_waiting: usize,
    pub acknowledging: Mutex<Option<JoinHandle<()>>>,
    tasks: [JoinHandle<()>; 2],
}

pub(super) async fn tell(client: &Client, subjects: impl IntoIterator<Item = Subject>, word: &'static str) {
    for subject in subjects {
        // A word that is lost only makes the broker send its message again.
        let _ = client.publish(subject, word.into()).await;
    }
}

impl Subscription {
    pub async fn find_stream(&self) -> Result<async_nats::jetstream::stream::Stream, Fault> {
        use async_nats::jetstream::{ErrorCode, context::GetStreamErrorKind::JetStream};
        let (context, doing) = (self.broker.context().await?, format!("cannot read the stream {}", self.stream));
        let find = async || match context.get_stream(&self.stream).await {
            Err(error) if matches!(error.kind(), JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND) => {
                Ok(None)
            }
            found => found.map(Some),
        };
        self.broker
            .patiently(&doing, find)
            .await?
            .ok_or_else(|| Fault(format!("{}: {doing}: it does not exist", self.broker.shown)))
    }

    /// Whether the consumer has acknowledged any message, which will not come again.
    pub async fn is_begun(&self) -> Result<bool, Fault> {
        use async_nats::jetstream::context::ConsumerInfoErrorKind::NotFound;
        let stream = self.find_stream().await?;
        let ask = async || match stream.consumer_info(&self.consumer).await {
            // Messages may be acknowledged out of order, above a floor that has not moved.
            Ok(info) => Ok(info.ack_floor.consumer_sequence > 0
                || (info.num_redelivered == 0 && info.delivered.consumer_sequence > info.num_ack_pending as u64)),
            Err(error) if error.kind() == NotFound => Ok(false),
            Err(error) => Err(error),
        };
        self.broker.patiently(format!("cannot use the consumer {}", self.consumer), ask).await
    }

    pub async fn join(&self, request: &Request) -> Result<Worker, Fault> {
        let (stream, doing) = (self.find_stream().await?, format!("cannot use the consumer {}", self.consumer));
        let filter_subject = self.subject.clone().unwrap_or_default();
        let mut config = pull::Config {
            durable_name: Some(self.consumer.clone()),
            filter_subject,
            ack_wait: ACK_WAIT,
            max_ack_pending: -1,
            ..Default::default()
        };
        if self.is_dry_run {
            // A consumer of its own, which the broker removes once it is idle, takes nothing from the real one.
            let start_sequence =
                stream.consumer_info(&self.consumer).await.map_or(0, |real| real.ack_floor.stream_sequence) + 1;
            config.durable_name = Some(format!("weir-dry-run-{}", uuid::Uuid::new_v4().simple()));
            (config.deliver_policy, config.inactive_threshold) =
                (DeliverPolicy::ByStartSequence { start_sequence }, ACK_WAIT);
        }
        let name = config.durable_name.clone().unwrap_or_default();
        let consumer: PullConsumer =
            self.broker.patiently(&doing, async || stream.get_or_create_consumer(&name, config.clone()).await).await?;
        let (info, client) = (consumer.cached_info().clone(), self.broker.context().await?.client());
        if info.config.ack_policy != AckPolicy::Explicit
            || (config.filter_subject != info.config.filter_subject && (self.subject.is_some() || !self.is_named))
        {
            return Err(Fault(format!(
                "{doing}: it must acknowledge explicitly and have the flow's `subject`; name another with `consumer`"
            )));
        }

        // Workers answer a roll call, so that each knows whether it is alone.
        let roll_call = format!("_WEIR.{}.{name}", self.stream);
        let mut calls = client.subscribe(roll_call.clone()).await.or_fault(&doing)?;
        let answer = tokio::time::timeout(Duration::from_millis(500), client.request(roll_call, "".into())).await;
        if let (Ok(Ok(_)), Some(block)) = (&answer, &request.needs_all_records) {
            return Err(Fault(format!(
                "`{block}` needs every record, and another worker shares the consumer {}; run one worker",
                self.consumer
            )));
        }
        if answer.is_err()
            || answer.is_ok_and(|answer| answer.is_err_and(|error| error.kind() == RequestErrorKind::NoResponders))
        {
            take_back(&client, &consumer).await;
        }
        let answering = client.clone();
        let answer = tokio::spawn(async move {
            while let Some(call) = calls.next().await {
                tell(&answering, call.reply, "").await;
            }
        });

        let (saved, created): (Option<Position>, _) =
            (request.position.as_deref().map(frame::decode).transpose()?, info.created.unix_timestamp_nanos());
        let published =
            saved.filter(|saved| saved.created == created).unwrap_or(Position { created, ..Position::default() });
        let holding =
            Arc::new(Mutex::new(Holding { received: published.finished.clone(), published, ..Holding::default() }));
        let watch = tokio::spawn(watch(consumer.clone(), client.clone(), holding.clone(), request.lag.clone()));
        let most_waiting = usize::try_from(info.config.max_ack_pending)
            .map_or(MOST_WAITING, |most| most.div_ceil(2).clamp(1, MOST_WAITING));
        Ok(Worker { consumer, client, holding, most_waiting, acknowledging: Mutex::default(), tasks: [answer, watch] })
    }
}

/// Asks for a dead worker's messages now, so that they come in order and before any new one.
async fn take_back(client: &Client, consumer: &PullConsumer) {
    if consumer.cached_info().num_ack_pending == 0 {
        return;
    }
    // Those that already wait to be sent again would come first, whatever their numbers, so that queue is emptied.
    while let Ok(batch) = consumer.fetch().max_messages(256).messages().await {
        let is_repeat = |message: Result<Message, _>| {
            ready(message.is_ok_and(|message| message.info().is_ok_and(|info| info.delivered > 1)))
        };
        if batch.then(is_repeat).filter(|is| ready(*is)).count().await < 256 {
            break;
        }
    }
    let Ok(info) = consumer.get_info().await else { return };
    let (floor, last) = (info.ack_floor.stream_sequence, info.delivered);
    let numbers = (floor + 1..=last.stream_sequence).take(1 << 20);
    let subject =
        |number| format!("$JS.ACK.{}.{}.1.{number}.{}.0.0", info.stream_name, info.name, last.consumer_sequence).into();
    let mut subjects: Vec<Subject> = numbers.map(subject).collect();
    let final_one = subjects.pop();
    tell(client, subjects, "-NAK").await;
    confirm(client, final_one, "-NAK").await;
}

/// Tells a last word and waits for its answer, which comes once the broker has dealt with all before it.
pub(super) async fn confirm(client: &Client, subject: Option<Subject>, word: &'static str) {
    if let Some(subject) = subject {
        let _ = tokio::time::timeout(Duration::from_secs(3), client.request(subject, word.into())).await;
    }
}

/// Reports the lag, forgets what the broker has forgotten, and keeps held messages from being sent elsewhere.
async fn watch(
    consumer: PullConsumer,
    client: Client,
    holding: Arc<Mutex<Holding>>,
    lag: Option<Arc<dyn Fn(u64) + Send + Sync>>,
) {
    let patience = consumer.cached_info().config.ack_wait / 3;
    loop {
        if let Ok(info) = consumer.get_info().await {
            lag.iter().for_each(|lag| lag(info.num_pending + info.num_ack_pending as u64));
            let holding = &mut *locked(&holding);
            holding.received.fill_to(info.ack_floor.stream_sequence);
            holding.published.finished.fill_to(info.ack_floor.stream_sequence);
        }
        let slow: Vec<Subject> = {
            let holding = &mut *locked(&holding);
            let is_slow = holding.since.is_some_and(|since| since.elapsed() > patience);
            holding.since = if is_slow { Some(Instant::now()) } else { holding.since };
            holding.messages.iter().filter(|_| is_slow).map(|(_, subject)| subject.clone()).collect()
        };
        tell(&client, slow, "+WPI").await;
        tokio::time::sleep(patience.clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
    }
}

impl Drop for Worker {
    /// Finishes acknowledging, and hands back what was not published.
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
        let (acknowledging, held) =
            (locked(&self.acknowledging).take(), std::mem::take(&mut locked(&self.holding).messages));
        let finish = async {
            if let Some(task) = acknowledging {
                let _ = task.await;
            }
            tell(&self.client, held.into_iter().map(|(_, subject)| subject), "-NAK").await;
            self.client.flush().await
        };
        let _ = Cancel::default().wait(async { tokio::time::timeout(Duration::from_secs(5), finish).await });
    }
}
