//! Follows the flow through the unacknowledged messages, and acknowledges them once their Write phase is over.

use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;
use weir_runtime::source::{Cursor, Input, Mark};
use weir_runtime::store::frame;
use weir_runtime::{Fault, locked};

use super::position::StreamPosition;
use super::sequences::SequenceSet;
use super::worker::{Session, Unacked, Worker};

/// A checkpoint is due when this many messages wait for one.
const MOST_WAITING: usize = 50_000;

/// The session's unacknowledged messages are in record order, so the finished ones are always the first.
pub(super) struct AckCursor {
    worker: Arc<Worker>,
    /// How many of the unacknowledged messages the flow has finished.
    finished: usize,
    /// What is published, and those messages. `None` while there are none.
    position: Option<StreamPosition>,
}

impl AckCursor {
    pub fn new(worker: Arc<Worker>) -> AckCursor {
        AckCursor { worker, finished: 0, position: None }
    }

    fn add(session: &Session, set: &mut SequenceSet, numbers: impl Iterator<Item = u64>) {
        if session.subscription.is_shared {
            for number in numbers {
                set.insert(number);
            }
        } else if let Some(highest) = numbers.max() {
            // One worker reads in order, so no lower number is left for it.
            set.fill_to(highest);
        }
    }
}

impl Cursor for AckCursor {
    fn advance(&mut self, _: &dyn Input, rows: Range<u32>) {
        let session = &self.worker.session;
        let progress = locked(&session.progress);
        let position = self.position.get_or_insert_with(|| progress.published.clone());
        let messages = progress.unacked.range(self.finished..self.finished + rows.len());
        Self::add(session, &mut position.finished, messages.map(|unacked| unacked.number));
        position.newest = progress.published.newest;
        self.finished += rows.len();
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        let position = match &self.position {
            Some(position) => frame::encode(position)?,
            None => frame::encode(&locked(&self.worker.session.progress).published)?,
        };
        Ok(Mark { position: Some(position), ..Mark::default() })
    }

    fn is_full(&self) -> bool {
        let most = match usize::try_from(self.worker.session.consumer.cached_info().config.max_ack_pending) {
            Ok(limit) => limit.div_ceil(2).clamp(1, MOST_WAITING),
            Err(_) => MOST_WAITING,
        };
        self.finished >= most
    }

    fn published(&mut self, mark: &Mark) -> Result<(), Fault> {
        let reached: StreamPosition = frame::decode(mark.position.as_deref().unwrap_or_default())?;
        let session = &self.worker.session;
        let mut progress = locked(&session.progress);
        let finished = progress.unacked.iter().take(self.finished);
        let count = finished.take_while(|unacked| reached.finished.contains(unacked.number)).count();
        let done: Vec<Unacked> = progress.unacked.drain(..count).collect();
        Self::add(session, &mut progress.published.finished, done.iter().map(|unacked| unacked.number));
        if progress.unacked.is_empty() {
            progress.since = None;
        } else {
            progress.since = Some(Instant::now());
        }
        drop(progress);
        self.finished -= count;
        self.position = None;
        self.worker.acknowledge(done.into_iter().filter_map(|unacked| unacked.reply).collect())
    }
}
