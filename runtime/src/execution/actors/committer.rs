//! The committer's actor: it works at the desk when it is called or a checkpoint is due, and it ends the flow.

use std::sync::Arc;

use actix::Addr;
use async_channel::Receiver;

use super::Work;
use super::desk::Desk;
use super::supervisor::{Outcome, Stopping, Supervisor};
use crate::base::{Cancel, Fault};
use crate::execution::commit::{Committer, Stopped};
use crate::traits::effects::Halt;

pub(super) struct CommitterActor {
    pub desk: Arc<Desk>,
    pub bell: Receiver<()>,
    pub last_word: LastWord,
    pub cancel: Cancel,
    /// The flag that busy lanes poll.
    pub stop: Cancel,
}

/// Tells the supervisor, even if the actor ends by a panic, that there will be no other outcome.
pub(super) struct LastWord(pub Addr<Supervisor>, pub Outcome);

impl Drop for LastWord {
    fn drop(&mut self) {
        self.0.do_send(std::mem::take(&mut self.1));
    }
}

impl Work for CommitterActor {
    async fn work(mut self) {
        let attended = self.attend().await;
        self.stop.cancel(crate::base::Reason::Requested);
        let Some((committer, ending)) = self.desk.close() else { return };
        let stopped = ending.unwrap_or(attended).err();
        self.last_word.0.do_send(Stopping { is_early: stopped.is_some() });
        self.last_word.1 = Outcome(Some(committer.end(stopped)));
    }
}

impl CommitterActor {
    async fn attend(&self) -> Result<(), Stopped> {
        let mut due = None;
        loop {
            let timer = async {
                tokio::time::sleep_until(tokio::time::Instant::from_std(due?)).await;
                Some(())
            };
            tokio::select! {
                biased;
                _ = self.cancel.canceled() => return Err(Halt::Canceled.into()),
                Some(()) = timer => self.desk.with(Committer::checkpoint_if_due)?,
                rung = self.bell.recv() => {
                    self.desk.with(|committer| committer.heed_cancel())?;
                    rung.map_err(|_| Fault::new("an actor ended with no outcome"))?;
                    if self.desk.work_through() {
                        return Ok(());
                    }
                }
            }
            due = self.desk.with(|committer| Ok(committer.next_checkpoint()))?;
        }
    }
}
