//! A stream's JSON messages as an endless source.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::pull;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;
use weir_runtime::config::{Diagnostic, Escape, Key, Node, Shape};
use weir_runtime::source::{
    Cursor, Input, Mark, Nature, Opened, Piece, Positioning, Reader, Request, Schema, Source, SourceKind,
};
use weir_runtime::store::frame;
use weir_runtime::{Binder, Cancel, Fault, RecordId, Stage, io_runtime, locked};

use super::broker::{self, Broker};
use super::consumer::{Position, Subscription, Worker, confirm, tell};
use crate::files::json::{Layout, Messages, Records, schema_of};

/// How long a piece waits for more messages once it has one.
const LINGER: Duration = Duration::from_millis(2);

pub(super) static KIND: SourceKind = SourceKind {
    selector: "stream",
    doc: "A JetStream stream of JSON messages. It never ends, and a message is acknowledged only after its Write phase.",
    keys: &[&[
        broker::NAME,
        Key::required("stream", Shape::Template, "Its name. It must exist."),
        Key::optional("subject", Shape::Template, "Only the messages of this subject, which may have wildcards."),
        Key::optional(
            "consumer",
            Shape::Template,
            "The durable consumer, made if it is missing. Workers that name one share its work. Default: `weir-APP-FLOW`.",
        ),
    ]],
    bind,
};

struct StreamSource {
    /// `None` while it is out of reach, as in a check.
    subscription: Option<Subscription>,
    schema: Option<Schema>,
    /// Whether its consumer has acknowledged anything.
    is_begun: bool,
}

fn bind(node: &Node, binder: &mut Binder) -> Option<Arc<dyn Source>> {
    let (broker, environment) = (binder.connection::<Broker>(node, "a NATS broker"), binder.environment);
    let safe = |name: String| name.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "_");
    let usual = safe(format!("weir-{}-{}", environment.app, binder.flow_name()));
    let mut text = |key| node.get(key).map(|value| binder.template(value, Escape::None).map(|filled| filled.value));
    let (stream, subject, consumer) =
        (text("stream").flatten(), text("subject").flatten(), text("consumer").unwrap_or(Some(usual)));
    for (key, name) in [("stream", &stream), ("consumer", &consumer)] {
        if name
            .as_ref()
            .is_some_and(|name| name.is_empty() || name.contains(|c: char| c.is_whitespace() || ".*>/\\".contains(c)))
        {
            return binder.report(Diagnostic::error(
                node.place_of(key),
                format!("the name of a {key} has no spaces, dots, slashes or wildcards"),
            ));
        }
    }
    let subscription = broker.zip(stream.zip(consumer)).map(|(broker, (stream, consumer))| Subscription {
        broker,
        stream,
        consumer,
        subject,
        is_named: node.get("consumer").is_some(),
        is_dry_run: environment.dry_run,
    });
    let mut is_begun = false;
    let schema = match &subscription {
        Some(subscription) if environment.stage == Stage::Bind && !binder.is_replay() => {
            is_begun = binder.reach(environment.cancel.wait(subscription.is_begun()).flatten(), node)?;
            binder.reach(environment.cancel.wait(peek(subscription)).and_then(|peeked| peeked), node)?
        }
        _ if binder.is_replay() => return None,
        _ => None,
    };
    Some(Arc::new(StreamSource { subscription, schema, is_begun }))
}

/// The fields of the stream's first record, without taking it.
async fn peek(subscription: &Subscription) -> Result<Option<Schema>, Fault> {
    let (stream, mut next) = (subscription.find_stream().await?, 1);
    for _ in 0..1000 {
        let Ok(message) =
            stream.get_first_raw_message_by_subject(subscription.subject.as_deref().unwrap_or(">"), next).await
        else {
            return Ok(None);
        };
        match str::from_utf8(&message.payload).ok().and_then(|text| schema_of(text).ok()) {
            None => next = message.sequence + 1,
            schema => return Ok(schema),
        }
    }
    Ok(Some(Schema { fields: Vec::new(), is_open: true }))
}

impl StreamSource {
    fn subscription(&self) -> Result<&Subscription, Fault> {
        self.subscription.as_ref().ok_or_else(|| Fault::new("the stream is out of reach"))
    }
}

impl Source for StreamSource {
    fn schema(&self) -> Schema {
        self.schema.clone().unwrap_or(Schema { fields: Vec::new(), is_open: true })
    }

    fn nature(&self) -> Nature {
        let name = self
            .subscription
            .as_ref()
            .map(|it| format!("the stream {} as {}", it.stream, it.consumer))
            .unwrap_or_default();
        Nature {
            is_endless: true,
            is_consumed: true,
            is_begun: self.is_begun,
            positioning: Positioning::Lasting(name),
            ..Nature::default()
        }
    }

    fn knows_fields(&self) -> bool {
        self.schema.is_some()
    }

    fn wait_for_fields(&self, stop: &Cancel) -> Result<(), Fault> {
        stop.wait(async {
            while peek(self.subscription()?).await?.is_none() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        })?
    }

    fn open(&self, request: Request) -> Result<Opened, Fault> {
        let subscription = self.subscription()?.clone();
        let worker = Arc::new(request.stop.wait(subscription.join(&request))??);
        let (layout, position) = (
            Arc::new(Layout::new(&request.fields, self.schema().fields.len())),
            locked(&worker.holding).published.clone(),
        );
        let cursor = Box::new(Acknowledger { worker: worker.clone(), position, finished: 0 });
        Ok(Opened {
            reader: Box::new(Puller { messages: None, worker, subscription, layout, stop: request.stop }),
            cursor: Some(cursor),
        })
    }
}

/// Asks for messages only as the flow reads them, so a slow target leaves the backlog with the broker.
struct Puller {
    messages: Option<pull::Stream>,
    worker: Arc<Worker>,
    subscription: Subscription,
    layout: Arc<Layout>,
    stop: Cancel,
}

impl Puller {
    async fn next_message(&mut self) -> Result<Message, Fault> {
        loop {
            if let Some(messages) = &mut self.messages
                && let Some(Ok(message)) = messages.next().await
            {
                return Ok(message);
            }
            let consumer = &self.worker.consumer;
            let config = &consumer.cached_info().config;
            let most = |limit: i64, usual: usize| {
                usize::try_from(limit).ok().filter(|limit| *limit > 0).map_or(usual, |limit| limit.min(usual))
            };
            let ask = async || -> Result<_, async_nats::Error> {
                consumer.get_info().await?;
                let pulls = consumer
                    .stream()
                    .max_messages_per_batch(most(config.max_batch, 4096))
                    .max_bytes_per_batch(most(config.max_bytes, 16 << 20));
                Ok(pulls.heartbeat(Duration::from_secs(2)).expires(Duration::from_secs(10)).messages().await?)
            };
            if self.messages.take().is_some() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            self.messages = Some(
                self.subscription
                    .broker
                    .patiently(format!("cannot read the stream {}", self.subscription.stream), ask)
                    .await?,
            );
        }
    }

    async fn gather(&mut self, bytes: usize) -> Result<Messages, Fault> {
        let mut records = Records { buffer: Vec::new(), spans: Vec::new(), layout: self.layout.clone() };
        let mut ids = Vec::new();
        let mut deadline = None;
        while records.buffer.len() + records.spans.len() < bytes {
            let ready = self.messages.as_mut().and_then(|messages| messages.next().now_or_never()).flatten();
            let message = match (ready, deadline) {
                (Some(Ok(message)), _) => message,
                (Some(Err(_)), _) => {
                    self.messages = None;
                    continue;
                }
                (None, None) => self.next_message().await?,
                (None, Some(deadline)) if Instant::now() >= deadline => break,
                (None, Some(deadline)) => {
                    tokio::time::sleep_until(deadline).await;
                    continue;
                }
            };
            let (Ok(number), Some(reply)) = (message.info().map(|info| info.stream_sequence), message.reply.clone())
            else {
                continue;
            };
            let repeated = {
                let holding = &mut *locked(&self.worker.holding);
                if holding.received.insert(number) {
                    holding.messages.push_back((number, reply));
                    // A stream that is made anew gives its numbers out again.
                    let parts = [self.subscription.stream.as_bytes(), &number.to_le_bytes(), &message.payload];
                    ids.push(RecordId::of(&parts.concat()));
                    holding.since.get_or_insert_with(Instant::now);
                    records.spans.push(records.buffer.len()..records.buffer.len() + message.payload.len());
                    records.buffer.extend_from_slice(&message.payload);
                    deadline.get_or_insert_with(|| Instant::now() + LINGER);
                    continue;
                }
                holding.published.finished.contains(number).then_some(reply)
            };
            tell(&self.worker.client, repeated, "").await;
        }
        Ok(Messages { records, ids })
    }
}

impl Reader for Puller {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        Ok(Some(Box::new(self.stop.clone().wait(self.gather(bytes))??)))
    }
}

impl Drop for Puller {
    fn drop(&mut self) {
        // It unsubscribes by a task.
        let _entered = io_runtime().map(|io| io.enter());
        self.messages = None;
    }
}

struct Acknowledger {
    worker: Arc<Worker>,
    position: Position,
    /// How many of the held messages the flow has finished.
    finished: usize,
}

impl Cursor for Acknowledger {
    fn advance(&mut self, _: &dyn Input, rows: Range<u32>) {
        for (number, _) in locked(&self.worker.holding).messages.range(self.finished..self.finished + rows.len()) {
            self.position.finished.insert(*number);
        }
        self.finished += rows.len();
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        Ok(Mark { position: Some(frame::encode(&self.position)?), ..Mark::default() })
    }

    fn is_full(&self) -> bool {
        self.finished >= self.worker.most_waiting
    }

    fn published(&mut self, mark: &Mark) -> Result<(), Fault> {
        let reached: Position = frame::decode(mark.position.as_deref().unwrap_or_default())?;
        let mut subjects = Vec::new();
        {
            let holding = &mut *locked(&self.worker.holding);
            while subjects.len() < self.finished
                && let Some((number, subject)) =
                    holding.messages.pop_front_if(|(number, _)| reached.finished.contains(*number))
            {
                holding.published.finished.insert(number);
                subjects.push(subject);
            }
            holding.since = (!holding.messages.is_empty()).then(Instant::now);
            (self.finished, self.position) = (self.finished - subjects.len(), holding.published.clone());
        }
        // They go while the flow reads on, but only one Write phase's at a time.
        let (client, mut acknowledging) = (self.worker.client.clone(), locked(&self.worker.acknowledging));
        if let Some(earlier) = acknowledging.take() {
            let _ = Cancel::default().wait(async { tokio::time::timeout(Duration::from_secs(5), earlier).await });
        }
        *acknowledging = Some(io_runtime()?.spawn(async move {
            let last = subjects.pop();
            tell(&client, subjects, "").await;
            confirm(&client, last, "").await;
        }));
        Ok(())
    }
}
