//! `publish`: JSON messages, spooled until the Write phase.

use std::io::Write;
use std::sync::Arc;

use async_nats::jetstream::context::GetStreamByNameErrorKind;
use weir_expr::Failures;
use weir_runtime::config::{Diagnostic, Escape, Key, Node, Placed, Setting, Shape, Spec};
use weir_runtime::publish::{Participant, Staging};
use weir_runtime::source::Field;
use weir_runtime::target::{
    Delivery, RowsToEncode, Sink, Stager, Target, TargetConfig, TargetKind, TargetOutline, TargetSchema,
};
use weir_runtime::{BindMode, BlockKind, Discovery, Fault, OrFault, Payload, Role};

use super::broker::{self, Broker};
use super::outbox::Outbox;
use crate::files::SpoolWriter;
use crate::files::json::Encoder;

/// Room for a message's headers.
const HEADER_BYTES: usize = 128;

pub(super) static BLOCK: BlockKind = BlockKind {
    spec: Spec {
        name: "publish",
        doc: "Sends the record as a JSON message in the Write phase, at least once.",
        shape: Shape::Target(Some("subject"), &[]),
        beside: &[],
        example: "publish: {connection: bus, subject: orders.clean, fields: [id, qty]}",
    },
    bind: |node, binder| {
        let settings = node.get("publish")?;
        let columns = binder.columns(settings);
        let writer = binder.writer(&KIND, settings, columns, Role::Target)?;
        binder.push(writer)
    },
};

pub(super) static KIND: TargetKind = TargetKind {
    selector: "subject",
    doc: "A NATS subject that a stream stores.",
    keys: &[
        broker::NAME,
        Key::required("subject", Shape::Template, "The subject. Blocks that name one share it, in record order."),
    ],
    configure: |node, _, _| Some(Box::new(Config(node.clone()))),
};

#[derive(Clone)]
struct Address {
    /// The name of the connection.
    connection: String,
    broker: Arc<Broker>,
    subject: String,
}

struct Subject {
    address: Address,
    encoder: Encoder,
    most_bytes: usize,
}

struct Config(Node);

impl TargetConfig for Config {
    fn discover(&self, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
        bind(&self.0, discovery, schema)
    }

    fn shared_as(&self, _: &mut Discovery) -> Option<String> {
        Some(format!("subject {} of {}", self.0.text("subject")?, self.0.text("connection")?))
    }

    fn outline(&self, _variables: &weir_runtime::Variables) -> TargetOutline {
        TargetOutline {
            name: self.0.text("subject").map(str::to_owned),
            is_shared: true,
            takes_any_key: true,
            ..TargetOutline::default()
        }
    }
}

fn bind(node: &Node, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
    let (broker, place) =
        (discovery.connection::<Broker>(&Placed::of_key(node, "connection")?, "a NATS broker"), node.get("subject")?);
    let subject = discovery.template(place, Escape::None)?.value;
    if subject.split('.').any(|token| ["", "*", ">"].contains(&token) || token.contains(char::is_whitespace)) {
        return discovery.report(Diagnostic::error(
            &place.at,
            "a subject is words with dots between, and has no spaces or wildcards",
        ));
    }
    let address = Address { connection: node.text("connection")?.to_owned(), broker: broker?, subject };
    let mut most_bytes = usize::MAX;
    if discovery.environment.mode == BindMode::Run {
        most_bytes = discovery
            .reach(discovery.environment.cancel.wait(address.most_bytes()).and_then(|most| most), &place.at)?;
    }
    Some(Arc::new(Subject { address, encoder: Encoder::wrapped(schema.columns, [b"", b"\n"]), most_bytes }))
}

impl Address {
    /// The largest message that its stream takes. With no stream, a message would be lost unseen.
    async fn most_bytes(&self) -> Result<usize, Fault> {
        let (context, doing) = (self.broker.context().await?, format!("cannot publish to {}", self.subject));
        let find = async || -> Result<_, async_nats::Error> {
            match context.stream_by_subject(&self.subject).await {
                Err(error) if matches!(error.kind(), GetStreamByNameErrorKind::NotFound) => Ok(None),
                name => Ok(Some(context.get_stream(name?).await?.cached_info().config.max_message_size)),
            }
        };
        let most = self
            .broker
            .patiently(&doing, find)
            .await?
            .ok_or_else(|| Fault::new(format!("{}: {doing}: no stream stores that subject", self.broker.shown)))?;
        Ok(usize::try_from(most)
            .ok()
            .filter(|most| *most > 0)
            .unwrap_or(usize::MAX)
            .min(context.client().max_payload()))
    }
}

impl Target for Subject {
    fn name(&self) -> String {
        format!("the subject {}", self.address.subject)
    }

    fn columns(&self) -> &[Field] {
        self.encoder.columns()
    }

    fn takes_any_key(&self) -> bool {
        true
    }

    fn encode(&self, rows: &RowsToEncode, failures: &mut Failures) -> Payload {
        let lines = self.encoder.encode(rows);
        let too_large = (0..lines.len()).filter(|&at| lines.bytes(at..at + 1).len() + HEADER_BYTES > self.most_bytes);
        failures.extend(too_large.map(|at| {
            (at as u32, format!("the message is larger than the {} bytes that the broker takes", self.most_bytes))
        }));
        lines
    }

    fn delivery(&self) -> Delivery<'_> {
        Delivery::Staged(self)
    }
}

const STAGING: &str = "cannot stage the messages";

impl Stager for Subject {
    fn stage(&self, staging: &Staging, _: bool) -> Result<Box<dyn Sink>, Fault> {
        Ok(Box::new(Spooling { address: self.address.clone(), spool: SpoolWriter::new(staging).or_fault(STAGING)? }))
    }
}

struct Spooling {
    address: Address,
    spool: SpoolWriter,
}

impl Sink for Spooling {
    fn write(&mut self, rows: Payload) -> Result<(), Fault> {
        self.spool.write_all(rows.bytes(0..rows.len())).or_fault(STAGING)
    }

    fn finish(self: Box<Self>) -> Result<Option<Box<dyn Participant>>, Fault> {
        let spool = self.spool.finish().or_fault(STAGING)?;
        if spool.len == 0 {
            return Ok(None);
        }
        let Address { connection, broker, subject } = self.address;
        Ok(Some(Box::new(Outbox::new(broker, connection, subject, spool))))
    }
}
