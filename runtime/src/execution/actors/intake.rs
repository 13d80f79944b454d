//! The source as the lanes share it. Each reads its own piece, so that the bytes stay in its core's cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, oneshot};

use crate::base::{Cancel, Fault};
use crate::planning::Plan;
use crate::traits::Chunk;
use crate::traits::chunk::Numbering;
use crate::traits::source::{Piece, Reader};

/// A chunk whose records fan out is sized so that its effects come to about this many pieces' worth.
const FAN_OUT: usize = 16;
const CACHED_ROWS: usize = 4096;

/// A chunk with what the committer needs to place it.
pub(super) struct Parcel {
    pub chunk: Chunk,
    pub ticket: Ticket,
    /// A fault that follows its records.
    pub fault: Option<(Option<u64>, Fault)>,
}

/// A piece's place in the source.
pub(super) struct Ticket {
    pub number: u64,
    pub is_last: bool,
    pub bytes: usize,
    pub progress: u64,
    /// The numbers at which it starts, from the previous piece, and the way to tell the next.
    pub relay: Option<(oneshot::Receiver<Numbering>, oneshot::Sender<Numbering>)>,
    /// Given back when the committer is done with it.
    _credit: Option<OwnedSemaphorePermit>,
}

struct Turn {
    reader: Option<Box<dyn Reader>>,
    next: u64,
    numbering: oneshot::Receiver<Numbering>,
}

pub(super) struct Intake {
    turn: Mutex<Turn>,
    /// One for each `chunk_bytes` in flight. They are taken in source order, so the oldest chunk never waits for one.
    credits: Arc<Semaphore>,
    most_credits: usize,
    chunk_bytes: usize,
    most_rows: usize,
    next_bytes: AtomicUsize,
    stop: Cancel,
}

impl Intake {
    pub fn new(
        reader: Box<dyn Reader>,
        first: Numbering,
        plan: &Plan,
        lanes: usize,
        chunk_bytes: usize,
        stop: Cancel,
    ) -> Intake {
        let (tell, numbering) = oneshot::channel();
        let _ = tell.send(first);
        // Each bulk write to a database has a cost of its own, which outweighs the cache.
        let is_bulk = plan.ordered.steps.is_empty()
            && !plan.fans_out
            && plan.outlets.iter().any(|outlet| outlet.transaction().is_some());
        let scale = if is_bulk { 6 } else { 1 };
        let chunk_bytes = chunk_bytes.saturating_mul(scale);
        let most_credits = match () {
            _ if plan.properties.is_read_on_demand => 1,
            _ if plan.fans_out || is_bulk => lanes + 1,
            _ => 4 * lanes + 4,
        };
        let turn = Mutex::new(Turn { reader: Some(reader), next: 0, numbering });
        let next_bytes = AtomicUsize::new(if plan.fans_out { 1 } else { chunk_bytes });
        Intake {
            turn,
            credits: Arc::new(Semaphore::new(most_credits)),
            most_credits,
            chunk_bytes,
            most_rows: CACHED_ROWS * scale,
            next_bytes,
            stop,
        }
    }

    /// The next piece, or the end or a fault in its place. `None` once one of those has been given.
    pub async fn next(&self) -> Option<(Ticket, Result<Option<Box<dyn Piece>>, Fault>)> {
        let mut turn = self.turn.lock().await;
        let mut reader = turn.reader.take()?;
        let mut credit = self.credits.clone().acquire_owned().await.ok();
        let piece = self
            .stop
            .check()
            .and_then(|()| Fault::catch("the source", || reader.read(self.next_bytes.load(Ordering::Relaxed))));
        let (bytes, progress) = piece.iter().flatten().next().map_or((0, 0), |piece| (piece.size(), piece.progress()));
        let more = (bytes / self.chunk_bytes).clamp(1, self.most_credits) - 1;
        if let (Some(credit), Ok(more)) = (&mut credit, self.credits.clone().acquire_many_owned(more as u32).await) {
            credit.merge(more);
        }
        let is_last = !matches!(piece, Ok(Some(_)));
        turn.reader = (!is_last).then_some(reader);
        turn.next += 1;
        let (tell, told) = oneshot::channel();
        let relay = Some((std::mem::replace(&mut turn.numbering, told), tell));
        Some((Ticket { number: turn.next - 1, is_last, bytes, progress, relay, _credit: credit }, piece))
    }

    /// Keeps pieces of short records to as many as leave their columns in the processor's cache.
    pub fn learn_width(&self, read: usize, rows: usize) {
        let fitting = (read.saturating_mul(self.most_rows) / rows.max(1)).max(self.chunk_bytes / 8);
        self.next_bytes.store(fitting.clamp(1, self.chunk_bytes), Ordering::Relaxed);
    }

    /// Sizes the next pieces by how much the last one gave, growing by steps in case later records give more.
    pub fn learn(&self, read: usize, given: usize) {
        let fitting = read.saturating_mul(FAN_OUT * self.chunk_bytes) / given.max(1);
        self.next_bytes.store(fitting.min(read * 4).clamp(1, self.chunk_bytes), Ordering::Relaxed);
    }
}
