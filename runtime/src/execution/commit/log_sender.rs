//! The committer's side of the batch log: it tells the log actor which entries stand, and sends it the error rows.

use std::sync::Arc;

use async_channel::Sender;
use weir_expr::Level;

use crate::base::{Cause, Fault};
use crate::store::ErrorRow;
use crate::traits::chunk::RecordNumbers;
use crate::traits::effects::Effects;
use crate::traits::log_entries::LogEntries;
use crate::traits::{Chunk, Position};

const MOST_PENDING_BYTES: usize = 256 << 10;

/// What the log actor is sent.
pub(crate) enum LogMessage {
    /// All that a lane has logged for a chunk, in order. Some of it may never be released.
    FromLane {
        chunk: u64,
        entries: Arc<LogEntries>,
    },
    FromCommitter(Vec<LogItem>),
}

/// What the committer adds to the log, in order.
pub(crate) enum LogItem {
    Release(Release),
    /// One of Weir's own lines.
    Line {
        level: Level,
        message: String,
    },
    ErrorRow(Box<ErrorRow>),
    /// Answer, once everything before is stored, with the first fault.
    Sync(Sender<Result<(), Fault>>),
}

/// A chunk's entries stand as far as a position.
pub(crate) struct Release {
    /// The chunk's number, if its lane has sent entries.
    pub chunk: Option<u64>,
    pub numbers: RecordNumbers,
    pub up_to: Position,
    /// What the records of these refused rows logged after them is left out.
    pub refused: Vec<Position>,
    /// The entries of steps that the committer has run itself.
    pub own: LogEntries,
}

pub(crate) struct LogSender {
    log_actor: Sender<LogMessage>,
    pending: Vec<LogItem>,
    pending_bytes: usize,
    is_synced: bool,
}

impl LogSender {
    pub fn new(log_actor: Sender<LogMessage>) -> LogSender {
        LogSender { log_actor, pending: Vec::new(), pending_bytes: 0, is_synced: true }
    }

    /// Releases a chunk's entries up to a position. `effects` are those of its records since the last release.
    pub fn release(&mut self, chunk: &Chunk, effects: &Effects, up_to: Position) -> Result<(), Fault> {
        let number = chunk.sent_log.as_ref().map(|(number, _)| *number);
        if number.is_none() && effects.log.is_empty() {
            return Ok(());
        }
        // Records that go one at a time would otherwise each make an item.
        let goes_on =
            matches!(self.pending.last(), Some(LogItem::Release(last)) if number.is_some() && last.chunk == number);
        if !goes_on {
            let (refused, own) = Default::default();
            self.pending.push(LogItem::Release(Release {
                chunk: number,
                numbers: chunk.record_numbers(),
                up_to,
                refused,
                own,
            }));
            self.pending_bytes += size_of::<LogItem>();
        }
        if let Some(LogItem::Release(release)) = self.pending.last_mut() {
            release.up_to = up_to;
            release.refused.extend(&effects.refused);
            let standing = effects.log.entries.partition_point(|entry| entry.at <= up_to);
            release.own.extend_from(&effects.log, 0..standing);
        }
        self.note_size(effects.log.size())
    }

    /// One of Weir's own lines.
    pub fn line(&mut self, level: Level, message: impl Into<String>) {
        self.pending.push(LogItem::Line { level, message: message.into() });
    }

    pub fn error_row(&mut self, row: ErrorRow) -> Result<(), Fault> {
        let size = row.fields.len() + row.reason.len();
        self.pending.push(LogItem::ErrorRow(Box::new(row)));
        self.note_size(size)
    }

    fn note_size(&mut self, bytes: usize) -> Result<(), Fault> {
        self.pending_bytes += bytes;
        if self.pending_bytes > MOST_PENDING_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<(), Fault> {
        if self.pending.is_empty() {
            return Ok(());
        }
        self.pending_bytes = 0;
        self.is_synced = false;
        let items = std::mem::take(&mut self.pending);
        self.log_actor.send_blocking(LogMessage::FromCommitter(items)).map_err(|_| log_actor_ended())
    }

    /// Waits until everything is stored. Nothing is published before its error rows are.
    pub fn sync(&mut self) -> Result<(), Fault> {
        if self.is_synced && self.pending.is_empty() {
            return Ok(());
        }
        let (answer, answered) = async_channel::bounded(1);
        self.pending.push(LogItem::Sync(answer));
        self.flush()?;
        self.is_synced = true;
        answered.recv_blocking().unwrap_or_else(|_| Err(log_actor_ended()))
    }
}

fn log_actor_ended() -> Fault {
    Fault::of(Cause::Bug, "the log actor has ended")
}
