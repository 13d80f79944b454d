//! A stream's JSON messages as an endless source.

use std::sync::Arc;
use std::time::Duration;

use weir_runtime::config::{Diagnostic, Escape, Key, Node, Placed, Setting, Shape};
use weir_runtime::source::{
    Opened, Positioning, ReadOptions, Schema, Source, SourceConfig, SourceKind, SourceProperties,
};
use weir_runtime::{BindMode, Cancel, Discovery, Fault};

use super::broker::{self, Broker};
use super::dry_run::DryRun;
use super::pieces::Pieces;
use super::scan::Scan;
use super::subscription::Subscription;
use super::worker::Acknowledger;
use super::{consumer, start};
use crate::files::json::{Layout, schema_of};

pub(super) static KIND: SourceKind = SourceKind {
    selector: "stream",
    doc: "A JetStream stream of JSON messages. It never ends, and a message is acknowledged only after its Write phase.",
    keys: &[
        broker::NAME,
        Key::required("stream", Shape::Template, "Its name. It must exist."),
        Key::optional("subject", Shape::Template, "Only the messages of this subject, which may have wildcards."),
        Key::optional(
            "consumer",
            Shape::Template,
            "The durable consumer, made if it is missing. Default: `weir-APP-FLOW`.",
        ),
        Key::optional(
            "workers",
            Shape::Word(&["one", "many"]),
            "`many` lets workers share the consumer, at least once and in no set order. Default: `one`.",
        ),
    ],
    configure: |node, _| Some(Box::new(Config(node.clone()))),
};

struct StreamSource {
    /// `None` while it is out of reach, as in a check.
    subscription: Option<Subscription>,
    schema: Option<Schema>,
    /// Whether its consumer has acknowledged anything.
    is_begun: bool,
}

struct Config(Node);

impl SourceConfig for Config {
    fn discover(&self, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
        bind(&self.0, discovery)
    }
}

fn bind(node: &Node, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
    let (broker, environment) =
        (discovery.connection::<Broker>(&Placed::of_key(node, "connection")?, "a NATS broker"), discovery.environment);
    let safe = |name: String| name.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "_");
    let usual = safe(format!("weir-{}-{}", environment.app, discovery.flow_name()));
    let mut text = |key| node.get(key).map(|value| discovery.template(value, Escape::None).map(|filled| filled.value));
    let (stream, subject, consumer) =
        (text("stream").flatten(), text("subject").flatten(), text("consumer").unwrap_or(Some(usual)));
    for (key, name) in [("stream", &stream), ("consumer", &consumer)] {
        if name
            .as_ref()
            .is_some_and(|name| name.is_empty() || name.contains(|c: char| c.is_whitespace() || ".*>/\\".contains(c)))
        {
            return discovery.report(Diagnostic::error(
                node.place_of(key),
                format!("the name of a {key} has no spaces, dots, slashes or wildcards"),
            ));
        }
    }
    let is_shared = node.text("workers") == Some("many");
    if is_shared {
        discovery.shares_records("workers: many", node.place_of("workers"));
    }
    let subscription = broker.zip(stream.zip(consumer)).map(|(broker, (stream, consumer))| Subscription {
        broker,
        stream,
        consumer,
        subject,
        is_named: node.get("consumer").is_some(),
        is_shared,
        is_dry_run: environment.dry_run,
    });
    let mut is_begun = false;
    let schema = match &subscription {
        Some(subscription) if environment.mode == BindMode::Run && !discovery.is_replay() => {
            is_begun =
                discovery.reach(environment.cancel.wait(consumer::is_begun(subscription)).flatten(), &node.at)?;
            discovery.reach(environment.cancel.wait(peek(subscription)).and_then(|peeked| peeked), &node.at)?
        }
        _ if discovery.is_replay() => return None,
        _ => None,
    };
    Some(Arc::new(StreamSource { subscription, schema, is_begun }))
}

/// The fields of the stream's first record, without taking it.
async fn peek(subscription: &Subscription) -> Result<Option<Schema>, Fault> {
    let filters = subscription.subject.iter().cloned().collect();
    let mut scan = Scan::new(subscription, filters, 1..=u64::MAX).await?;
    for _ in 0..1000 {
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
        self.schema.clone().unwrap_or(Schema { fields: Vec::new(), is_open: true })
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
            is_begun: self.is_begun,
            positioning: Positioning::Lasting(name),
            ..SourceProperties::default()
        }
    }

    fn knows_fields(&self) -> bool {
        self.schema.is_some()
    }

    fn wait_for_fields(&self, stop: &Cancel) -> Result<(), Fault> {
        let subscription = self.subscription()?;
        stop.wait(async {
            // A stream with interest retention keeps no message until it has a consumer.
            if !subscription.is_dry_run {
                consumer::find_or_make(subscription).await?;
            }
            while peek(subscription).await?.is_none() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        })?
    }

    fn open(&self, request: ReadOptions) -> Result<Opened, Fault> {
        let subscription = self.subscription()?;
        let layout = Arc::new(Layout::new(&request.fields, self.schema().fields.len()));
        let (stream, stop) = (subscription.stream.clone(), request.stop.clone());
        if subscription.is_dry_run {
            let feed = stop.wait(DryRun::start(subscription))??;
            return Ok(Opened { reader: Box::new(Pieces { feed, stream, layout, stop }), cursor: None });
        }
        let feed = stop.wait(start::join(subscription, &request))??;
        let cursor = Box::new(Acknowledger::new(feed.worker.clone()));
        Ok(Opened { reader: Box::new(Pieces { feed, stream, layout, stop }), cursor: Some(cursor) })
    }
}
