//! A chunk on its way from the source to the committer.

use metrics::Gauge;
use tokio::sync::OwnedSemaphorePermit;

use crate::base::Fault;
use crate::traits::Chunk;

/// A piece's place in the source.
pub(super) struct PiecePlace {
    /// From 0, with no gaps.
    pub number: u64,
    /// Whether it stands for the source's end, or for a fault in reading it.
    pub is_last: bool,
    pub bytes: usize,
    pub progress: u64,
    /// Given back when the committer is done with the chunk.
    pub _credit: Option<OwnedSemaphorePermit>,
}

pub(super) struct InFlight {
    pub chunk: Chunk,
    pub place: PiecePlace,
    /// A fault that follows its records, with its line in the piece if it has one.
    pub fault: Option<(Option<u64>, Fault)>,
    /// Its place in the queue of the block that it has been sent to.
    pub queued: Option<Queued>,
    /// Keeps the lane from reading another chunk, in a lane that holds one at a time.
    pub lane_permit: Option<OwnedSemaphorePermit>,
}

/// Counts a chunk in a block's queue until it is dropped, so that a stop leaves the gauge at zero.
pub(super) struct Queued(Gauge);

impl Queued {
    pub fn new(gauge: &Gauge) -> Queued {
        gauge.increment(1);
        Queued(gauge.clone())
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}
