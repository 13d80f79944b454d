//! Where the lanes' chunks are put back in source order and applied, by one thread at a time.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::intake::Parcel;
use crate::base::{Cancel, Fault, Reason, locked};
use crate::execution::FlowProgress;
use crate::execution::commit::{Committer, Stopped};

pub(super) struct Desk {
    /// Credits bound it.
    waiting: Mutex<BTreeMap<u64, Box<Parcel>>>,
    seat: Mutex<Seat>,
    /// The flag that busy lanes poll.
    stop: Cancel,
    live: Arc<FlowProgress>,
}

struct Seat {
    /// `None` once its actor has taken it, to end the flow.
    committer: Option<Committer>,
    next: u64,
    /// Set when no more chunks are taken.
    ending: Option<Result<(), Stopped>>,
}

impl Desk {
    pub fn new(committer: Committer, stop: Cancel, live: Arc<FlowProgress>) -> Desk {
        let seat = Mutex::new(Seat { committer: Some(committer), next: 0, ending: None });
        Desk { waiting: Mutex::default(), seat, stop, live }
    }

    pub fn put(&self, parcel: Box<Parcel>) {
        locked(&self.waiting).insert(parcel.ticket.number, parcel);
    }

    /// Applies every chunk whose turn has come, unless another thread is at it. Returns whether the flow is to end.
    pub fn work_through(&self) -> bool {
        while let Ok(mut seat) = self.seat.try_lock() {
            let Seat { committer: Some(committer), next, ending } = &mut *seat else { return true };
            let take_next = |next: u64| locked(&self.waiting).remove(&next);
            while ending.is_none()
                && let Some(mut parcel) = take_next(*next)
            {
                self.live.done.fetch_add(parcel.ticket.progress, Ordering::Relaxed);
                let taken = guarded(|| committer.take(&mut parcel.chunk, parcel.fault.take()));
                if taken.is_err() || parcel.ticket.is_last {
                    // Before its credit goes back, so that nothing more is read.
                    self.stop.cancel(Reason::Requested);
                    *ending = Some(taken);
                }
                *next += 1;
            }
            let (next, has_ended) = (*next, ending.is_some());
            drop(seat);
            // A chunk may have come just now from a lane that found the seat taken.
            if has_ended || !locked(&self.waiting).contains_key(&next) {
                return has_ended;
            }
        }
        false
    }

    /// Waits for the seat, and works with the committer.
    pub fn with<T: Default>(&self, work: impl FnOnce(&mut Committer) -> Result<T, Stopped>) -> Result<T, Stopped> {
        locked(&self.seat).committer.as_mut().map_or(Ok(T::default()), |committer| guarded(|| work(committer)))
    }

    /// The committer, and how its last chunk ended the flow if it did.
    pub fn close(&self) -> Option<(Committer, Option<Result<(), Stopped>>)> {
        let seat = &mut *locked(&self.seat);
        seat.committer.take().map(|committer| (committer, seat.ending.take()))
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T, Stopped>) -> Result<T, Stopped> {
    Fault::catch("a target", || Ok(work()))?
}
