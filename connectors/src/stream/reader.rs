//! Gathers messages into pieces.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use bytes::Bytes;
use tokio::time::Instant;
use weir_runtime::source::{Piece, Reader};
use weir_runtime::{Cancel, Fault, RecordId};

use crate::files::json::{Layout, Messages, Records};

/// How long a piece waits for more messages once it has one.
const LINGER: Duration = Duration::from_millis(2);

pub(super) struct Message {
    /// Its sequence number in the stream.
    pub number: u64,
    /// When the stream stored it, in nanoseconds.
    pub time: i128,
    pub payload: Bytes,
    /// Where its acknowledgement goes, if it came through the consumer.
    pub reply: Option<Subject>,
}

/// The messages that are to become records.
pub(super) trait MessageSource: Send {
    /// `None` if none has come by the deadline.
    async fn next(&mut self, deadline: Option<Instant>) -> Result<Option<Message>, Fault>;
}

pub(super) struct MessageReader<F> {
    pub messages: F,
    pub stream: String,
    pub layout: Arc<Layout>,
    pub stop: Cancel,
}

impl<F: MessageSource> MessageReader<F> {
    async fn gather(&mut self, bytes: usize) -> Result<Messages, Fault> {
        let mut records = Records { buffer: Vec::new(), spans: Vec::new(), layout: self.layout.clone() };
        let mut ids = Vec::new();
        let mut deadline = None;
        while records.buffer.len() + records.spans.len() < bytes {
            let Some(message) = self.messages.next(deadline).await? else { break };
            // A stream that is made anew gives its numbers out again.
            let parts = [self.stream.as_bytes(), &message.number.to_le_bytes(), &message.payload];
            ids.push(RecordId::of(&parts.concat()));
            records.spans.push(records.buffer.len()..records.buffer.len() + message.payload.len());
            records.buffer.extend_from_slice(&message.payload);
            deadline.get_or_insert_with(|| Instant::now() + LINGER);
        }
        Ok(Messages { records, ids })
    }
}

impl<F: MessageSource> Reader for MessageReader<F> {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        Ok(Some(Box::new(self.stop.clone().wait(self.gather(bytes))??)))
    }
}
