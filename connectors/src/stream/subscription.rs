//! Which messages a flow reads.

use std::sync::Arc;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::GetStreamErrorKind::JetStream;
use async_nats::jetstream::stream::Stream;
use weir_runtime::Fault;

use super::broker::Broker;

#[derive(Clone)]
pub(super) struct Subscription {
    pub broker: Arc<Broker>,
    pub stream: String,
    pub consumer: String,
    pub subject: Option<String>,
    /// Whether the app names the consumer, which may then have a filter of its own.
    pub is_named: bool,
    /// Whether the app says `workers: many`.
    pub is_shared: bool,
}

impl Subscription {
    /// The start of a fault of the stream.
    pub fn cannot_read(&self) -> String {
        format!("cannot read the stream {}", self.stream)
    }

    /// The start of a fault of the consumer.
    pub fn cannot_use_consumer(&self) -> String {
        format!("cannot use the consumer {}", self.consumer)
    }

    pub async fn find_stream(&self) -> Result<Stream, Fault> {
        let context = self.broker.context().await?;
        let find = async || match context.get_stream(&self.stream).await {
            Err(error) if matches!(error.kind(), JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND) => {
                Ok(None)
            }
            found => found.map(Some),
        };
        let found = self.broker.with_retries(self.cannot_read(), find).await?;
        found.ok_or_else(|| self.broker.fault(self.cannot_read(), "it does not exist"))
    }

    pub fn second_worker(&self) -> Fault {
        let why = "another worker reads from it; stop that one, or let them share it with `workers: many`";
        self.broker.fault(self.cannot_use_consumer(), why)
    }
}
