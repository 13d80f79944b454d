//! `publish`: JSON messages, held in a nameless file until the Write phase.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::sync::Arc;

use async_nats::jetstream::context::GetStreamByNameErrorKind;
use async_nats::jetstream::message::PublishMessage;
use bytes::Bytes;
use weir_expr::Failures;
use weir_runtime::config::{Diagnostic, Escape, Key, Node, Shape, Spec};
use weir_runtime::publish::{Participant, Staging};
use weir_runtime::source::Field;
use weir_runtime::target::{Delivery, Layout, Rows, Sink, Stager, Target, TargetKind};
use weir_runtime::{Binder, BlockKind, Cancel, Fault, OrFault, Payload, Role, Stage};

use super::broker::{self, Broker};
use crate::files::json::Encoder;

/// This many messages, or bytes, are sent before their receipts are awaited.
const WINDOW: (usize, usize) = (1024, 8 << 20);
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
    keys: &[&[
        broker::NAME,
        Key::required("subject", Shape::Template, "The subject. Blocks that name one share it, in record order."),
    ]],
    shared_as: |node, _| Some(format!("subject {} of {}", node.text("subject")?, node.text("connection")?)),
    bind,
};

#[derive(Clone)]
struct Address {
    broker: Arc<Broker>,
    subject: String,
}

struct Subject {
    address: Address,
    encoder: Encoder,
    most_bytes: usize,
}

fn bind(node: &Node, binder: &mut Binder, layout: &Layout) -> Option<Arc<dyn Target>> {
    let (broker, place) = (binder.connection::<Broker>(node, "a NATS broker"), node.get("subject")?);
    let subject = binder.template(place, Escape::None)?.value;
    if subject.split('.').any(|token| ["", "*", ">"].contains(&token) || token.contains(char::is_whitespace)) {
        return binder.report(Diagnostic::error(
            &place.at,
            "a subject is words with dots between, and has no spaces or wildcards",
        ));
    }
    let (address, mut most_bytes) = (Address { broker: broker?, subject }, usize::MAX);
    if binder.environment.stage == Stage::Bind {
        most_bytes = binder.reach(binder.environment.cancel.wait(address.most_bytes()).and_then(|most| most), place)?;
    }
    Some(Arc::new(Subject { address, encoder: Encoder::wrapped(layout.columns, [b"", b"\n"]), most_bytes }))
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
            .ok_or_else(|| Fault(format!("{}: {doing}: no stream stores that subject", self.broker.shown)))?;
        Ok(usize::try_from(most)
            .ok()
            .filter(|most| *most > 0)
            .unwrap_or(usize::MAX)
            .min(context.client().max_payload()))
    }

    /// Each message has an id, so that the stream drops the copies that a retry makes.
    async fn send(&self, messages: &[(String, Bytes)]) -> Result<(), Fault> {
        let context = self.broker.context().await?;
        let send = async || {
            let mut receipts = Vec::new();
            for (id, payload) in messages {
                receipts.push(
                    context
                        .send_publish(
                            self.subject.clone(),
                            PublishMessage::build().message_id(id).payload(payload.clone()),
                        )
                        .await?
                        .into_future(),
                );
            }
            futures_util::future::try_join_all(receipts).await.map(drop)
        };
        self.broker.patiently(format!("cannot publish to {}", self.subject), send).await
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

    fn encode(&self, rows: &Rows, failures: &mut Failures) -> Payload {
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
    fn stage(&self, _: &Staging, _: bool) -> Result<Box<dyn Sink>, Fault> {
        Ok(Box::new(Spool(self.address.clone(), BufWriter::new(tempfile::tempfile().or_fault(STAGING)?))))
    }
}

struct Spool(Address, BufWriter<File>);

impl Sink for Spool {
    fn write(&mut self, rows: Payload) -> Result<(), Fault> {
        self.1.write_all(rows.bytes(0..rows.len())).or_fault(STAGING)
    }

    fn finish(self: Box<Self>) -> Result<Option<Box<dyn Participant>>, Fault> {
        let (address, mut file) = (self.0, self.1.into_inner().or_fault(STAGING)?);
        file.rewind().or_fault(STAGING)?;
        Ok(Some(Box::new(crate::files::Send(
            address.subject.clone(),
            Some(Box::new(move || {
                let (mut lines, phase) = (BufReader::new(file).split(b'\n').zip(0u64..), uuid::Uuid::new_v4().simple());
                loop {
                    let (mut window, mut bytes) = (Vec::new(), 0);
                    while window.len() < WINDOW.0
                        && bytes < WINDOW.1
                        && let Some((line, number)) = lines.next()
                    {
                        bytes += window
                            .push_mut((format!("{phase}-{number}"), Bytes::from(line.or_fault(STAGING)?)))
                            .1
                            .len();
                    }
                    if window.is_empty() {
                        return Ok(());
                    }
                    Cancel::default().wait(address.send(&window))??;
                }
            })),
        ))))
    }
}
