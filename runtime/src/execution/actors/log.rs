//! The log actor: it stores the entries and error rows that the committer releases, off the committer's thread.

use std::sync::Arc;

use async_channel::Receiver;

use super::Work;
use crate::execution::commit::LogWork;
use crate::store::RunLog;

pub(super) struct LogActor {
    pub log: Arc<RunLog>,
    pub work: Receiver<LogWork>,
}

impl Work for LogActor {
    async fn work(self) {
        let mut stored = Ok(());
        while let Ok(work) = self.work.recv().await {
            match work {
                LogWork::Entries(entries) => stored = stored.and_then(|()| self.log.write(&entries)),
                LogWork::ErrorRows(rows) => stored = stored.and_then(|()| self.log.keep(rows)),
                LogWork::Sync(answer) => drop(answer.try_send(stored.clone().and_then(|()| self.log.sync()))),
            }
        }
    }
}
