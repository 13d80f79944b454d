//! Looks through an app's runs, newest first and a page at a time.

use std::ops::ControlFlow;

use weir_runtime::{Fault, FlowReport};

use super::outcomes::TaskId;
use super::{History, RunRecord};

/// Most searches end within the latest few runs.
const FIRST_PAGE: usize = 4;
const LARGEST_PAGE: usize = 256;

impl History {
    /// Shows `look` the runs from the latest down to `oldest`, until it has found what it wants.
    fn search<T>(&self, oldest: i64, mut look: impl FnMut(RunRecord) -> ControlFlow<T>) -> Result<Option<T>, Fault> {
        let mut newest = None;
        let mut limit = FIRST_PAGE;
        loop {
            let page = self.runs(newest, limit)?;
            let is_last = page.len() < limit;
            for record in page {
                if record.run < oldest {
                    return Ok(None);
                }
                newest = Some(record.run - 1);
                if let ControlFlow::Break(found) = look(record) {
                    return Ok(Some(found));
                }
            }
            if is_last {
                return Ok(None);
            }
            limit = LARGEST_PAGE.min(limit * 4);
        }
    }

    /// The latest task from run `oldest` on that `is_wanted` takes, of those that are no dry run or replay.
    pub fn latest_task(
        &self,
        oldest: i64,
        is_wanted: impl Fn(&RunRecord, &FlowReport) -> bool,
    ) -> Result<Option<TaskId>, Fault> {
        self.search(oldest, |record| match record.flows.iter().rposition(|report| is_wanted(&record, report)) {
            Some(task) if !record.dry_run && record.replays.is_none() => {
                ControlFlow::Break(TaskId { run: record.run, task: task as u32 })
            }
            _ => ControlFlow::Continue(()),
        })
    }

    /// The runs whose error rows wait, oldest first.
    pub fn waiting_runs(&self) -> Result<Vec<i64>, Fault> {
        let mut runs = Vec::new();
        let fault = self.search(0, |record| match self.has_waiting_rows(&record) {
            Ok(waits) => {
                if waits {
                    runs.push(record.run);
                }
                ControlFlow::Continue(())
            }
            Err(fault) => ControlFlow::Break(fault),
        })?;
        runs.reverse();
        fault.map_or(Ok(runs), Err)
    }
}
