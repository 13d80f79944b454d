//! The list of each app's runs. What a run's record holds is the caller's business.

use std::fs::File;
use std::time::UNIX_EPOCH;

use rusqlite::TransactionBehavior;
use weir_expr::Moment;

use super::{RunLog, Store};
use crate::base::{Fault, OrFault};

/// A run's number and its record, as JSON.
pub struct StoredRun {
    pub run: i64,
    pub record: String,
}

impl Store {
    /// Numbers a new run, and opens its log. The run counts as live until the log is dropped.
    pub fn start_run(&self, app: &str, record: &str) -> Result<RunLog, Fault> {
        self.with(|database| {
            let start = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let run: i64 =
                start.query_row("SELECT coalesce(max(run), 0) + 1 FROM runs WHERE app = ?", [app], |row| row.get(0))?;
            start.execute("INSERT INTO runs VALUES (?, ?, ?, ?)", (app, run, Moment::now().seconds, record))?;
            // Locked before the run can be seen, so that it is never taken for dead.
            let log = RunLog::create(self, app, run);
            if log.is_ok() {
                start.commit()?;
            }
            Ok(log)
        })?
    }

    pub fn update_run(&self, app: &str, run: i64, record: &str) -> Result<(), Fault> {
        self.with(|database| {
            database
                .prepare_cached("UPDATE runs SET record = ? WHERE app = ? AND run = ?")?
                .execute((record, app, run))
                .map(drop)
        })
    }

    /// Up to `limit` runs, from number `newest` downwards.
    pub fn runs(&self, app: &str, newest: Option<i64>, limit: usize) -> Result<Vec<StoredRun>, Fault> {
        self.with(|database| {
            let mut query = database
                .prepare_cached("SELECT run, record FROM runs WHERE app = ? AND run <= ? ORDER BY run DESC LIMIT ?")?;
            let range = (app, newest.unwrap_or(i64::MAX), i64::try_from(limit).unwrap_or(i64::MAX));
            query.query_map(range, |row| Ok(StoredRun { run: row.get(0)?, record: row.get(1)? }))?.collect()
        })
    }

    /// The runs that have logged nothing since `time`, but never the latest, from which the next takes its number.
    pub fn runs_before(&self, app: &str, time: Moment) -> Result<Vec<StoredRun>, Fault> {
        let query = "SELECT run, record FROM runs WHERE app = ?1 AND run < coalesce(
            (SELECT run FROM runs WHERE app = ?1 AND started >= ?2 ORDER BY run LIMIT 1), (SELECT max(run) FROM runs WHERE app = ?1))";
        let mut runs: Vec<StoredRun> = self.with(|database| {
            database
                .prepare_cached(query)?
                .query_map((app, time.seconds), |row| Ok(StoredRun { run: row.get(0)?, record: row.get(1)? }))?
                .collect()
        })?;
        // A long run started long ago, however recent its last entries are.
        let has_logged_since = |run: i64| {
            let written = self.segments(app, run, "log").last_written();
            let written = written.and_then(|written| written.duration_since(UNIX_EPOCH).ok());
            written.is_some_and(|written| written.as_nanos() as i128 > time.to_nanos())
        };
        runs.retain(|stored| !has_logged_since(stored.run));
        Ok(runs)
    }

    /// Whether a process still holds the run's log.
    pub fn is_live(&self, app: &str, run: i64) -> bool {
        File::open(self.path(app, &run.to_string(), "log")).is_ok_and(|log| log.try_lock_shared().is_err())
    }

    /// Removes a run with its log and error rows.
    pub fn remove_run(&self, app: &str, run: i64) -> Result<(), Fault> {
        let log = self.segments(app, run, "log");
        log.remove_all_but_first().or_fault(format_args!("cannot remove the segments of {}", log.first.display()))?;
        for path in ["log", "errors"]
            .map(|extension| self.path(app, &run.to_string(), extension))
            .iter()
            .filter(|path| path.exists())
        {
            std::fs::remove_file(path).or_fault(format_args!("cannot remove {}", path.display()))?;
        }
        self.with(|database| {
            database.execute(
                "DELETE FROM state WHERE app = ? AND kind IN ('published', 'replayed', 'repair', 'counts') AND name LIKE ? || '.%'",
                (app, run),
            )?;
            database.execute("DELETE FROM runs WHERE app = ? AND run = ?", (app, run)).map(drop)
        })
    }
}
