//! What is saved with the data. A message that comes again, because a crash came before its acknowledgement, is known
//! by it and left out.

use std::time::Duration;

use async_nats::jetstream::consumer::Info;
use async_nats::jetstream::stream::State;
use serde::{Deserialize, Serialize};
use weir_runtime::Fault;
use weir_runtime::source::ReadOptions;
use weir_runtime::store::frame::{self, Older, Stored, Unread};

use super::sequences::SequenceSet;

/// A broker notes the time of a consumer's making twice, and reports the later one after a restart.
const USUAL_DRIFT: Duration = Duration::from_millis(100);
/// On a slow disk, or between the clocks of a cluster.
const MOST_DRIFT: Duration = Duration::from_secs(10);

/// Times are the broker's, in nanoseconds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct StreamPosition {
    /// When the consumer was made.
    pub created: i128,
    pub finished: SequenceSet,
    /// The latest time of any message that was read. A later message with a known number is another message.
    pub newest: Option<i128>,
}

impl Stored for StreamPosition {
    const VERSION: u32 = 2;

    fn upgrade(older: Older) -> Result<StreamPosition, Unread> {
        let (created, finished) = older.read()?;
        Ok(StreamPosition { created, finished, newest: None })
    }
}

impl StreamPosition {
    pub fn saved(options: &ReadOptions) -> Result<Option<StreamPosition>, Fault> {
        options.position.as_deref().map(frame::decode).transpose()
    }

    /// Whether the stream's first message has a number that was read, and is later than every message that was.
    pub fn is_of_earlier_stream(&self, stream: &State) -> bool {
        let is_later = self.newest.is_some_and(|newest| stream.first_timestamp.unix_timestamp_nanos() > newest);
        stream.messages > 0 && is_later && self.finished.contains(stream.first_sequence)
    }
}

/// Whether the consumer is another than the one of the same name that was made at `created`.
pub(super) fn is_recreated(consumer: &Info, created: i128) -> bool {
    let drift = consumer.created.unix_timestamp_nanos().abs_diff(created);
    if consumer.delivered.consumer_sequence == 0 {
        return drift > USUAL_DRIFT.as_nanos();
    }
    // One that has acknowledged messages goes on from them, whichever it is.
    consumer.ack_floor.consumer_sequence == 0 && drift > MOST_DRIFT.as_nanos()
}
