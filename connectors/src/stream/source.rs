//! A stream's JSON messages as an endless source.

use std::sync::Arc;
use std::time::Duration;

use weir_runtime::config::{Diagnostic, Escape, Flat, Placed, Setting, Template};
use weir_runtime::source::{
    Opened, Positioning, ReadOptions, Schema, Source, SourceConfig, SourceKind, SourceProperties,
};
use weir_runtime::{BindMode, Cancel, Discovery, Fault, settings, words};

use super::broker::BrokerName;
use super::cursor::AckCursor;
use super::dry_run::DryRunMessages;
use super::reader::MessageReader;
use super::scan::StreamScan;
use super::subscription::Subscription;
use super::{consumer, start};
use crate::files::json::{Layout, schema_of};

/// How many messages are searched for one that is a record.
const MOST_PEEKED: usize = 1000;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) static KIND: SourceKind = SourceKind {
    selector: "stream",
    doc: "A JetStream stream of JSON messages. It never ends, and a message is acknowledged only after its Write phase.",
    keys: StreamSettings::KEYS,
    configure: |node, _| Some(Box::new(StreamSettings::read(node)?)),
};

settings! {
    struct StreamSettings {
        broker: Flat<BrokerName>,
        /// Its name. It must exist.
        stream: Template,
        /// Only the messages of this subject, which may have wildcards.
        subject: Option<Template>,
        /// The durable consumer, made if it is missing. Default: `weir-APP-FLOW`.
        consumer: Option<Template>,
        /// `many` lets workers share the consumer, at least once and in no set order. Default: `one`.
        workers: Option<Placed<Workers>>,
    }
}

words! {
    enum Workers { One = "one", Many = "many" }
}

struct StreamSource {
    /// `None` while it is out of reach, as in a check.
    subscription: Option<Subscription>,
    state: Arc<StreamState>,
    is_dry_run: bool,
}

/// What the broker says before the flow starts.
#[derive(Default)]
struct StreamState {
    /// Whether the consumer has acknowledged anything.
    is_begun: bool,
    /// `None` until the stream has a message.
    schema: Option<Schema>,
}

impl SourceConfig for StreamSettings {
    fn discover(&self, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
        let environment = discovery.environment;
        let broker = self.broker.find(discovery);
        let stream = fill(&self.stream, discovery);
        let subject = self.subject.as_ref().and_then(|subject| fill(subject, discovery));
        let consumer = match &self.consumer {
            Some(consumer) => fill(consumer, discovery),
            None => Some(default_consumer(discovery)),
        };
        check_name("stream", stream.as_deref(), &self.stream, discovery)?;
        if let Some(setting) = &self.consumer {
            check_name("consumer", consumer.as_deref(), setting, discovery)?;
        }
        let sharing = self.workers.as_ref().filter(|workers| workers.value == Workers::Many);
        if let Some(workers) = sharing {
            discovery.shares_records("workers: many", &workers.at);
        }
        if discovery.is_replay() {
            return None;
        }

        let mut source = StreamSource { subscription: None, state: Arc::default(), is_dry_run: environment.dry_run };
        if let (Some(broker), Some(stream), Some(consumer)) = (broker, stream, consumer) {
            let is_named = self.consumer.is_some();
            let subscription =
                Subscription { broker, stream, consumer, subject, is_named, is_shared: sharing.is_some() };
            if environment.mode == BindMode::Run {
                let Subscription { stream, consumer, subject, .. } = &subscription;
                let question = format!("the state of {stream} for {consumer} and {subject:?}");
                let ask = || environment.cancel.wait(StreamState::fetch(&subscription))?;
                source.state = discovery.once(&self.place, &question, ask)?;
            }
            source.subscription = Some(subscription);
        }
        Some(Arc::new(source))
    }
}

fn fill(template: &Template, discovery: &mut Discovery) -> Option<String> {
    Some(discovery.template(template, Escape::None)?.value)
}

fn default_consumer(discovery: &Discovery) -> String {
    let name = format!("weir-{}-{}", discovery.environment.app, discovery.flow_name());
    name.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "_")
}

/// `None` if the name is a mistake. One that is not known yet passes.
fn check_name(of: &str, name: Option<&str>, setting: &Template, discovery: &mut Discovery) -> Option<()> {
    if let Some(name) = name
        && (name.is_empty() || name.contains(|c: char| c.is_whitespace() || ".*>/\\".contains(c)))
    {
        let message = format!("the name of a {of} has no spaces, dots, slashes or wildcards");
        return discovery.report(Diagnostic::error(&setting.at, message));
    }
    Some(())
}

impl StreamState {
    async fn fetch(subscription: &Subscription) -> Result<StreamState, Fault> {
        Ok(StreamState { is_begun: consumer::is_begun(subscription).await?, schema: peek(subscription).await? })
    }
}

/// The fields of the stream's first record, without taking it.
async fn peek(subscription: &Subscription) -> Result<Option<Schema>, Fault> {
    let filters = subscription.subject.iter().cloned().collect();
    let mut scan = StreamScan::new(subscription, filters, 1..=u64::MAX).await?;
    for _ in 0..MOST_PEEKED {
        let Some(message) = scan.next().await? else { return Ok(None) };
        if let Some(schema) = str::from_utf8(&message.payload).ok().and_then(|text| schema_of(text).ok()) {
            return Ok(Some(schema));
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
        self.state.schema.clone().unwrap_or(Schema { fields: Vec::new(), is_open: true })
    }

    fn properties(&self) -> SourceProperties {
        let name = self
            .subscription
            .as_ref()
            .map(|it| format!("the stream {} as {}", it.stream, it.consumer))
            .unwrap_or_default();
        SourceProperties {
            is_endless: true,
            is_consumed: true,
            is_begun: self.state.is_begun,
            positioning: Positioning::Lasting(name),
            ..SourceProperties::default()
        }
    }

    fn knows_fields(&self) -> bool {
        self.state.schema.is_some()
    }

    fn wait_for_fields(&self, stop: &Cancel) -> Result<(), Fault> {
        let subscription = self.subscription()?;
        stop.wait(async {
            // A stream with interest retention keeps no message until it has a consumer.
            if !self.is_dry_run {
                consumer::find_or_make(subscription).await?;
            }
            while peek(subscription).await?.is_none() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(())
        })?
    }

    fn open(&self, options: ReadOptions) -> Result<Opened, Fault> {
        let subscription = self.subscription()?;
        let layout = Arc::new(Layout::new(&options.fields, self.schema().fields.len()));
        let stream = subscription.stream.clone();
        let stop = options.stop.clone();
        if self.is_dry_run {
            let messages = stop.wait(DryRunMessages::start(subscription))??;
            return Ok(Opened { reader: Box::new(MessageReader { messages, stream, layout, stop }), cursor: None });
        }
        let messages = stop.wait(start::join(subscription, &options))??;
        let cursor = Box::new(AckCursor::new(messages.worker.clone()));
        Ok(Opened { reader: Box::new(MessageReader { messages, stream, layout, stop }), cursor: Some(cursor) })
    }
}
