//! The source as the lanes share it. Each reads its own piece, so that the bytes stay in its core's cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Mutex, Semaphore};

use super::in_flight::PiecePlace;
use crate::base::{Cancel, Fault, OrFault};
use crate::planning::Plan;
use crate::planning::pipeline::Pipeline;
use crate::traits::held::{HeldPiece, HeldRecords, RecordPacker};
use crate::traits::source::{Piece, Reader};

/// A chunk whose records fan out is sized so that its effects come to about this many pieces' worth.
const FAN_OUT: usize = 16;
const CACHED_ROWS: usize = 4096;
/// Each bulk write to a database has a cost of its own, which outweighs the cache.
const BULK_SCALE: usize = 6;

/// What the lanes read in one pass.
pub(super) enum PassInput {
    Source(Box<dyn Reader>),
    Held(Box<dyn HeldRecords>, Arc<RecordPacker>),
}

/// Some records of a [`PassInput`], which a lane has yet to decode.
pub(super) enum InputPiece {
    Source(Box<dyn Piece>),
    Held(Box<dyn HeldPiece>, Arc<RecordPacker>),
}

/// A piece, or `None` at the input's end.
pub(super) type Read = Result<Option<InputPiece>, Fault>;

impl PassInput {
    fn read(&mut self, bytes: usize) -> Read {
        Ok(match self {
            PassInput::Source(reader) => reader.read(bytes)?.map(InputPiece::Source),
            PassInput::Held(records, packer) => {
                records.next(bytes)?.map(|piece| InputPiece::Held(piece, packer.clone()))
            }
        })
    }
}

struct State {
    /// `None` once it has given its end or a fault.
    reader: Option<PassInput>,
    next_number: u64,
}

pub(super) struct SharedReader {
    state: Mutex<State>,
    /// One for each `chunk_bytes` in flight. They are taken in source order, so the oldest chunk never waits for one.
    credits: Arc<Semaphore>,
    most_credits: usize,
    chunk_bytes: usize,
    most_rows: usize,
    next_bytes: AtomicUsize,
    fans_out: bool,
    /// Whether a lane may hold other chunks while it reads, which a read that waits must not hold up.
    reads_aside: bool,
    stop: Cancel,
}

impl SharedReader {
    pub fn new(
        reader: PassInput,
        plan: &Plan,
        pipeline: &Pipeline,
        lanes: usize,
        chunk_bytes: usize,
        stop: Cancel,
    ) -> SharedReader {
        let writes_tables = plan.outlets.iter().any(|outlet| outlet.transaction().is_some());
        let is_bulk = writes_tables && !pipeline.is_always_serial() && !plan.fans_out;
        let scale = if is_bulk { BULK_SCALE } else { 1 };
        let chunk_bytes = chunk_bytes.saturating_mul(scale);
        let most_credits = if plan.properties.is_read_on_demand && matches!(reader, PassInput::Source(_)) {
            1
        } else if !plan.fans_out && !is_bulk {
            4 * lanes + 4
        } else if pipeline.may_wait() {
            2 * lanes + 1
        } else {
            lanes + 1
        };
        SharedReader {
            state: Mutex::new(State { reader: Some(reader), next_number: 0 }),
            credits: Arc::new(Semaphore::new(most_credits)),
            most_credits,
            chunk_bytes,
            most_rows: CACHED_ROWS * scale,
            next_bytes: AtomicUsize::new(if plan.fans_out { 1 } else { chunk_bytes }),
            fans_out: plan.fans_out,
            reads_aside: pipeline.may_wait(),
            stop,
        }
    }

    /// The next piece, or the end or a fault in its place. `None` once one of those has been given.
    pub async fn next(&self) -> Option<(PiecePlace, Read)> {
        let mut state = self.state.lock().await;
        let reader = state.reader.take()?;
        let mut credit = self.credits.clone().acquire_owned().await.ok()?;
        let (reader, read) = self.read(reader).await;
        state.reader = reader;
        let (bytes, progress) = match &read {
            Ok(Some(InputPiece::Source(piece))) => (piece.size(), piece.progress()),
            Ok(Some(InputPiece::Held(piece, _))) => (piece.size(), 0),
            _ => (0, 0),
        };
        let more_credits = (bytes / self.chunk_bytes).clamp(1, self.most_credits) - 1;
        credit.merge(self.credits.clone().acquire_many_owned(more_credits as u32).await.ok()?);
        let number = state.next_number;
        state.next_number += 1;
        Some((PiecePlace { number, is_last: state.reader.is_none(), bytes, progress, _credit: Some(credit) }, read))
    }

    /// Gives the reader back if it has more.
    async fn read(&self, mut reader: PassInput) -> (Option<PassInput>, Read) {
        let bytes = self.next_bytes.load(Ordering::Relaxed);
        let stop = self.stop.clone();
        let read = move || {
            let read = stop.check().and_then(|()| Fault::catch("the source", || reader.read(bytes)));
            (matches!(read, Ok(Some(_))).then_some(reader), read)
        };
        if !self.reads_aside {
            return read();
        }
        tokio::task::spawn_blocking(read)
            .await
            .or_fault("cannot read the source")
            .unwrap_or_else(|fault| (None, Err(fault)))
    }

    /// Sizes the next pieces by one of `bytes`, which had `rows` and gave `effect_bytes`.
    pub fn adapt(&self, bytes: usize, rows: usize, effect_bytes: impl FnOnce() -> usize) {
        if bytes == 0 {
            return;
        }
        let fitting = if self.fans_out {
            // It grows by steps, in case later records give more.
            (bytes.saturating_mul(FAN_OUT * self.chunk_bytes) / effect_bytes().max(1)).min(bytes * 4)
        } else {
            // Short records are kept to as many as leave their columns in the processor's cache.
            (bytes.saturating_mul(self.most_rows) / rows.max(1)).max(self.chunk_bytes / 8)
        };
        self.next_bytes.store(fitting.clamp(1, self.chunk_bytes), Ordering::Relaxed);
    }
}
