//! `publish`: JSON messages, spooled until the Write phase.

use std::io::Write;
use std::sync::Arc;

use async_nats::jetstream::context::GetStreamByNameErrorKind;
use weir_expr::Failures;
use weir_runtime::config::{Diagnostic, Escape, Flat, Setting, Shape, Spec, Template};
use weir_runtime::publish::{Participant, Staging};
use weir_runtime::source::Field;
use weir_runtime::target::{
    Delivery, RowsToEncode, Sink, Stager, Target, TargetConfig, TargetKind, TargetOutline, TargetSchema,
};
use weir_runtime::{BindMode, BlockKind, Discovery, Fault, OrFault, Payload, Role, Variables, settings};

use super::broker::{Broker, BrokerName, within_limit};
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
    keys: SubjectSettings::KEYS,
    configure: |node, _, _| Some(Box::new(SubjectSettings::read(node)?)),
};

settings! {
    struct SubjectSettings {
        broker: Flat<BrokerName>,
        /// The subject. Blocks that name one share it, in record order.
        subject: Template,
    }
}

#[derive(Clone)]
struct Address {
    /// The name of the connection.
    connection: String,
    broker: Arc<Broker>,
    subject: String,
}

struct SubjectTarget {
    address: Address,
    encoder: Encoder,
    most_bytes: usize,
}

impl TargetConfig for SubjectSettings {
    fn discover(&self, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
        let broker = self.broker.find(discovery);
        let subject = discovery.template(&self.subject, Escape::None)?.value;
        if subject.split('.').any(|token| ["", "*", ">"].contains(&token) || token.contains(char::is_whitespace)) {
            let message = "a subject is words with dots between, and has no spaces or wildcards";
            return discovery.report(Diagnostic::error(&self.subject.at, message));
        }
        let address = Address { connection: self.broker.connection.value.clone(), broker: broker?, subject };
        let environment = discovery.environment;
        let mut most_bytes = usize::MAX;
        if environment.mode == BindMode::Run {
            let question = format!("the largest message for {}", address.subject);
            most_bytes =
                *discovery.once(&self.subject.at, &question, || environment.cancel.wait(address.most_bytes())?)?;
        }
        let encoder = Encoder::wrapped(schema.columns, [b"", b"\n"]);
        Some(Arc::new(SubjectTarget { address, encoder, most_bytes }))
    }

    fn shared_as(&self, _: &mut Discovery) -> Option<String> {
        Some(format!("subject {} of {}", self.subject.as_text()?, self.broker.connection.value))
    }

    fn outline(&self, _: &Variables) -> TargetOutline {
        TargetOutline {
            name: self.subject.as_text().map(str::to_owned),
            is_shared: true,
            takes_any_key: true,
            ..TargetOutline::default()
        }
    }
}

impl Address {
    /// The largest message that its stream takes. With no stream, a message would be lost unseen.
    async fn most_bytes(&self) -> Result<usize, Fault> {
        let context = self.broker.context().await?;
        let doing = format!("cannot publish to {}", self.subject);
        let find = async || -> Result<_, async_nats::Error> {
            match context.stream_by_subject(&self.subject).await {
                Err(error) if matches!(error.kind(), GetStreamByNameErrorKind::NotFound) => Ok(None),
                name => Ok(Some(context.get_stream(name?).await?.cached_info().config.max_message_size)),
            }
        };
        let Some(stream_limit) = self.broker.with_retries(&doing, find).await? else {
            return Err(self.broker.fault(doing, "no stream stores that subject"));
        };
        Ok(within_limit(stream_limit.into(), context.client().max_payload()))
    }
}

impl Target for SubjectTarget {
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
        for at in 0..lines.len() {
            if lines.bytes(at..at + 1).len() + HEADER_BYTES > self.most_bytes {
                let why = format!("the message is larger than the {} bytes that the broker takes", self.most_bytes);
                failures.push((at as u32, why));
            }
        }
        lines
    }

    fn delivery(&self) -> Delivery<'_> {
        Delivery::Staged(self)
    }
}

const STAGING: &str = "cannot stage the messages";

impl Stager for SubjectTarget {
    fn stage(&self, staging: &Staging, _: bool) -> Result<Box<dyn Sink>, Fault> {
        Ok(Box::new(SpoolSink { address: self.address.clone(), spool: SpoolWriter::new(staging).or_fault(STAGING)? }))
    }
}

struct SpoolSink {
    address: Address,
    spool: SpoolWriter,
}

impl Sink for SpoolSink {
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
