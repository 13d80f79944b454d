//! The committer's actor: it puts the lanes' chunks back in source order.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use actix::Addr;
use async_channel::Receiver;

use super::Work;
use super::intake::Parcel;
use super::supervisor::{Outcome, Stopping, Supervisor};
use crate::commit::{Committer, Stopped};
use crate::effects::Halt;
use crate::{Cancel, Fault, Live};

pub(super) struct CommitterActor {
    pub committer: Committer,
    pub parcels: Receiver<Box<Parcel>>,
    pub supervisor: Addr<Supervisor>,
    pub cancel: Cancel,
    /// The flag that busy lanes poll.
    pub stop: Cancel,
    pub live: std::sync::Arc<Live>,
}

/// Tells the supervisor, even if the actor ends by a panic, that there will be no other outcome.
struct LastWord(Addr<Supervisor>, Outcome);

impl Drop for LastWord {
    fn drop(&mut self) {
        self.0.do_send(std::mem::take(&mut self.1));
    }
}

impl Work for CommitterActor {
    async fn work(mut self) {
        let mut last_word = LastWord(self.supervisor.clone(), Outcome(None));
        let stopped = self.take_all().await.err();
        self.stop.cancel(crate::Reason::Requested);
        self.supervisor.do_send(Stopping { is_early: stopped.is_some() });
        last_word.1 = Outcome(Some(self.committer.end(stopped)));
    }
}

impl CommitterActor {
    async fn take_all(&mut self) -> Result<(), Stopped> {
        // Credits bound this buffer.
        let (mut early, mut next) = (BTreeMap::new(), 0);
        loop {
            let due = self.committer.next_checkpoint();
            let timer = async {
                tokio::time::sleep_until(due?.into()).await;
                Some(())
            };
            tokio::select! {
                biased;
                _ = self.cancel.canceled() => return Err(Halt::Canceled.into()),
                Some(()) = timer => self.guarded(Committer::checkpoint_if_due)?,
                parcel = self.parcels.recv() => {
                    self.committer.heed_cancel()?;
                    let parcel = parcel.map_err(|_| Fault::new("an actor ended with no outcome"))?;
                    early.insert(parcel.ticket.number, parcel);
                }
            }
            while let Some(mut parcel) = early.remove(&next) {
                self.live.done.fetch_add(parcel.ticket.progress, Ordering::Relaxed);
                let taken = self.guarded(|committer| committer.take(&mut parcel.chunk, parcel.fault.take()));
                // Before its credit goes back, so that nothing more is read.
                taken.inspect_err(|_| self.stop.cancel(crate::Reason::Requested))?;
                if parcel.ticket.is_last {
                    return Ok(());
                }
                next += 1;
            }
        }
    }

    fn guarded(&mut self, work: impl FnOnce(&mut Committer) -> Result<(), Stopped>) -> Result<(), Stopped> {
        Fault::catch("a target", || Ok(work(&mut self.committer)))?
    }
}
