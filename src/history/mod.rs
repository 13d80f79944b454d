//! What is kept of an app's runs: their records, logs and error rows.
//!
//! An error row *waits* until it is replayed, discarded or *superseded*: its record, or a newer one with its key, has
//! been published since. A replay must never write a superseded row, so each run keeps account of them.
//!
//! - A *task* is one run of one flow. Its *sequence* number rises with each task of that flow.
//! - A *pass* is one reading of a source from its first record. Tasks that go on from a checkpoint share one.
//! - The *backlog* lists a flow's tasks whose rows wait, and the *key log* the keys written while they do.
//! - A *doubt* is a reason why Weir cannot tell whether rows are superseded. Their replay then needs `--force`.
//!
//! The two observers keep all this up to date, in the same Write phase as the data.

mod app_file;
mod backlog;
mod error_rows;
mod json;
mod key_log;
mod log;
mod outcomes;
mod record;
mod record_set;
mod replay_observer;
mod rereads;
mod run_observer;
mod search;
mod signature;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use error_rows::{ErrorRowJson, RowState, StoredErrorRow};
pub(crate) use json::{RunJson, exact, time_json};
pub(crate) use log::{EntryJson, LogFilter, entry_json};
pub(crate) use outcomes::TaskId;
pub use record::{RunRecord, TakenBranches};
pub(crate) use replay_observer::{ReplayObserver, ReplayOptions};
pub(crate) use run_observer::RunObserver;
pub(crate) use signature::{block_node, is_keyed_block, variable_names, writes_only_by_key};
use weir_expr::Moment;
use weir_runtime::state::PublishedCounts;
use weir_runtime::store::{Kind, StateStore, Store, StoredRun};
use weir_runtime::{Fault, Status};

use crate::{App, Error};

/// One app's part of a store.
#[derive(Clone)]
pub(crate) struct History {
    pub store: Arc<Store>,
    pub app: String,
}

impl History {
    /// `None` if the app's store has not been made.
    pub fn find(app: &App, state: Option<&Path>) -> Result<Option<History>, Fault> {
        Ok(Store::open_existing(&app.state_folder(state))?
            .map(|store| History { store: Arc::new(store), app: app.name.clone() }))
    }

    pub fn open(app: &App, state: Option<&Path>) -> Result<History, Fault> {
        Ok(History { store: Arc::new(Store::open(&app.state_folder(state))?), app: app.name.clone() })
    }

    pub fn state_store(&self, flow: &str) -> StateStore {
        StateStore { store: self.store.clone(), app: self.app.clone(), flow: flow.to_owned() }
    }

    /// Up to `limit` runs, from number `newest` downwards.
    pub fn runs(&self, newest: Option<i64>, limit: usize) -> Result<Vec<RunRecord>, Fault> {
        self.store.runs(&self.app, newest, limit)?.iter().map(|stored| self.read(stored)).collect()
    }

    /// The run of that number, or the latest.
    pub fn run(&self, number: Option<i64>) -> Result<RunRecord, Error> {
        let found = self.runs(number, 1)?.pop().filter(|record| number.is_none_or(|number| number == record.run));
        found.ok_or_else(|| match number {
            Some(number) => Error::usage(format!("{} has no run {number}; `weir history` lists its runs", self.app)),
            None => Error::usage(format!("{} has not run yet", self.app)),
        })
    }

    fn read(&self, stored: &StoredRun) -> Result<RunRecord, Fault> {
        let mut record = RunRecord::decode(stored)?;
        if record.status == Status::Running && !self.store.is_live(&self.app, record.run) {
            // It may have ended since it was read.
            record = self.store.runs(&self.app, Some(record.run), 1)?.first().map_or(Ok(record), RunRecord::decode)?;
            let statuses = record.flows.iter_mut().map(|flow| &mut flow.status).chain([&mut record.status]);
            for status in statuses.filter(|status| **status == Status::Running) {
                *status = Status::Interrupted;
            }
        }
        for (task, flow) in record.flows.iter_mut().enumerate() {
            if !Status::ENDINGS.contains(&flow.status)
                && let Some(PublishedCounts(counts)) =
                    self.state_store(&flow.name).get(Kind::Counts, &format!("{}.{task}", record.run))?
            {
                flow.counts = counts;
            }
        }
        Ok(record)
    }

    /// Whether a run ended with no word that this task of it had published all.
    pub fn was_cut_short(&self, run: i64, task: u32) -> bool {
        let Ok(record) = self.run(Some(run)) else { return false };
        let has_succeeded = record.flows.get(task as usize).is_some_and(|flow| flow.status == Status::Succeeded);
        let was_last = record.flows.len() == task as usize + 1;
        !has_succeeded || (was_last && record.status == Status::Interrupted)
    }

    /// Removes the runs older than `keep`. Returns those that it spared because their error rows wait for a replay.
    pub fn prune(&self, keep: Duration) -> Result<Vec<i64>, Fault> {
        let since = Moment::now().plus_seconds(-(keep.as_secs() as i64)).unwrap_or_default();
        let mut spared = Vec::new();
        for stored in self.store.runs_before(&self.app, since)? {
            let record = self.read(&stored)?;
            if self.has_waiting_rows(&record)? {
                spared.push(record.run);
            } else if record.status != Status::Running {
                self.store.remove_run(&self.app, record.run)?;
            }
        }
        Ok(spared)
    }
}
