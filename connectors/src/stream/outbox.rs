//! The messages of one Write phase. Each has an id that a retry or a recovery repeats, so the stream drops copies.

use std::any::Any;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::sync::Arc;

use async_nats::jetstream::message::PublishMessage;
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use weir_runtime::config::Unresolved;
use weir_runtime::publish::{CommitOrder, Fate, Participant, ParticipantKind, Recipe, crash_point};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Cancel, Environment, Fault, OrFault};

use super::broker::Broker;
use crate::files::Spool;

/// This many messages, or bytes, are sent before their receipts are awaited.
const WINDOW_MESSAGES: usize = 1024;
const WINDOW_BYTES: u64 = 8 << 20;
const READING: &str = "cannot use the staged messages";

pub(super) static MESSAGES: ParticipantKind = ParticipantKind { name: "nats", recover, sweep: Spool::sweep };

#[derive(Serialize, Deserialize)]
struct SavedOutbox {
    /// By name, so that no password is stored.
    connection: String,
    subject: String,
    /// One message a line.
    spool: Spool,
}

impl Stored for SavedOutbox {
    const VERSION: u32 = 1;
}

pub(super) struct Outbox {
    /// In a recovery, the app may have lost the connection. That matters only if messages are left.
    broker: Result<Arc<Broker>, Fault>,
    saved: SavedOutbox,
}

fn recover(bytes: &[u8], environment: &Environment) -> Result<Box<dyn Participant>, Fault> {
    let saved: SavedOutbox = frame::decode(bytes)?;
    let broker = match environment.connections.get(&saved.connection, environment) {
        Ok(connection) => (connection as Arc<dyn Any + Send + Sync>)
            .downcast()
            .map_err(|_| Fault::new(format!("`{}` is no longer a NATS broker", saved.connection))),
        Err(Unresolved::Mistake(why, _) | Unresolved::Missing(why)) => Err(Fault::new(why)),
    };
    Ok(Box::new(Outbox { broker, saved }))
}

impl Outbox {
    pub fn new(broker: Arc<Broker>, connection: String, subject: String, spool: Spool) -> Outbox {
        Outbox { broker: Ok(broker), saved: SavedOutbox { connection, subject, spool } }
    }

    /// The next messages with their ids. `at` is the place of `lines` in the spool, and moves with it.
    fn next_window(&self, lines: &mut impl BufRead, at: &mut u64) -> io::Result<Vec<(String, Bytes)>> {
        let end = self.saved.spool.len.min(*at + WINDOW_BYTES);
        let mut window = Vec::new();
        while *at < end && window.len() < WINDOW_MESSAGES {
            let id = format!("{}-{at}", self.saved.spool.id);
            let mut line = Vec::new();
            *at += lines.read_until(b'\n', &mut line)? as u64;
            if line.pop() != Some(b'\n') {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            window.push((id, line.into()));
        }
        Ok(window)
    }

    async fn send(&self, broker: &Broker, messages: &[(String, Bytes)]) -> Result<(), Fault> {
        let context = broker.context().await?;
        let subject = &self.saved.subject;
        let send = async || {
            let mut receipts = Vec::new();
            for (id, payload) in messages {
                let message = PublishMessage::build().message_id(id).payload(payload.clone());
                receipts.push(context.send_publish(subject.clone(), message).await?.into_future());
            }
            try_join_all(receipts).await.map(drop)
        };
        broker.with_retries(format!("cannot publish to {subject}"), send).await
    }
}

impl Participant for Outbox {
    fn name(&self) -> String {
        format!("the subject {}", self.saved.subject)
    }

    fn commit_order(&self) -> CommitOrder {
        CommitOrder::Message
    }

    fn prepare(&mut self, _: &Cancel) -> Result<Option<Recipe>, Fault> {
        self.saved.spool.sync().or_fault(READING)?;
        Recipe::new(&MESSAGES, &self.saved).map(Some)
    }

    /// The broker's timeout ends each wait, so a signal does not cut the phase short.
    fn commit(&mut self, _: &Cancel) -> Result<(), Fault> {
        let broker = self.broker.clone()?;
        let spool = &self.saved.spool;
        // A stream remembers ids only for a while, so what it has acknowledged is not sent again.
        let mut at = spool.sent().or_fault(READING)?.unwrap_or(0);
        let mut lines = BufReader::new(spool.open().or_fault(READING)?);
        lines.seek(SeekFrom::Start(at)).or_fault(READING)?;
        // From here on the phase cannot be undone, as a message may have gone.
        spool.note_sent(at).or_fault(READING)?;
        while at < spool.len {
            let window = self.next_window(&mut lines, &mut at).or_fault(READING)?;
            Cancel::default().wait(self.send(&broker, &window))??;
            crash_point("sending");
            spool.note_sent(at).or_fault(READING)?;
        }
        Ok(())
    }

    fn fate(&mut self, _: &Cancel) -> Result<Fate, Fault> {
        self.saved.spool.fate(&self.name()).or_fault(READING)
    }

    fn abort(&mut self) -> Result<bool, Fault> {
        Ok(self.saved.spool.sent().or_fault(READING)?.is_none())
    }

    fn keep(&mut self) {
        self.saved.spool.keep();
    }
}
