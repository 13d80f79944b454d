//! A run's error rows, and which of them still wait for a replay.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::value::RawValue;
use weir_runtime::source::Schema;
use weir_runtime::store::{Change, Kind, PublishedRows, ReplayedRows};
use weir_runtime::{ErrorRow, Fault};

use super::{History, RunRecord};

/// The numbers of a task's error rows that have been replayed.
pub(crate) type Replayed = BTreeSet<u64>;

/// An error row, under the run and task that first kept it.
pub(crate) struct Kept {
    pub run: i64,
    pub row: ErrorRow,
    /// Whether the records round it were published. If not, the next run reads it again.
    pub is_published: bool,
    pub is_replayed: bool,
}

impl Kept {
    pub fn is_waiting(&self) -> bool {
        self.is_published && !self.is_replayed && !self.row.is_group
    }

    /// The form that `weir errors --json` prints.
    pub fn to_json(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Shown<'a> {
            flow: &'a str,
            block: &'a str,
            record: u64,
            line: Option<u64>,
            message: String,
            fields: Option<&'a RawValue>,
            file: Option<&'a str>,
            unparsed: Option<&'a str>,
            run: i64,
            task: u32,
            replayed: bool,
            replayable: bool,
        }
        let ErrorRow { flow, block, record, line, task, fields, file, unparsed, .. } = &self.row;
        Shown {
            flow,
            block,
            record: *record,
            line: *line,
            message: self.row.message(),
            fields: serde_json::from_str(fields).ok(),
            file: file.as_deref(),
            unparsed: unparsed.as_deref(),
            run: self.run,
            task: *task,
            replayed: self.is_replayed,
            replayable: self.is_waiting(),
        }
    }
}

impl History {
    /// The last record that a task with error rows has published, and the fields that its source had.
    pub fn published(&self, flow: &str, run: i64, task: u32) -> Result<(u64, Schema), Fault> {
        let published: PublishedRows =
            self.shelf(flow).get(Kind::Published, &format!("{run}.{task}"))?.unwrap_or_default();
        Ok((published.last_record, published.schema))
    }

    pub fn replayed(&self, flow: &str, run: i64, task: u32) -> Result<Replayed, Fault> {
        Ok(self.shelf(flow).get::<ReplayedRows>(Kind::Replayed, &format!("{run}.{task}"))?.unwrap_or_default().0)
    }

    /// The run's error rows in order, with a fault in the place of any that cannot be read.
    pub fn error_rows(
        &self,
        record: &RunRecord,
    ) -> Result<impl Iterator<Item = Result<Kept, Fault>> + Send + use<>, Fault> {
        let run = record.replays.unwrap_or(record.run);
        let mut tasks = Vec::new();
        for (at, flow) in record.flows.iter().enumerate() {
            let task = record.repaired_tasks.get(at).copied().unwrap_or(at as u32);
            tasks.push((task, self.published(&flow.name, run, task)?.0, self.replayed(&flow.name, run, task)?));
        }
        let kept = move |row: ErrorRow| match tasks.get(row.task as usize) {
            Some((task, published, replayed)) => Kept {
                run,
                is_published: row.record <= *published,
                is_replayed: replayed.contains(&row.record),
                row: ErrorRow { task: *task, ..row },
            },
            None => Kept { run, row, is_published: false, is_replayed: false },
        };
        Ok(self.store.error_rows(&self.app, record.run).flat_map(move |frame| match frame {
            Ok(rows) => rows.into_iter().map(|row| Ok(kept(row))).collect(),
            Err(fault) => vec![Err(fault)],
        }))
    }

    /// A replay's own error rows are copies, so they do not count.
    pub fn has_waiting_rows(&self, record: &RunRecord) -> Result<bool, Fault> {
        Ok(record.replays.is_none() && self.error_rows(record)?.flatten().any(|kept| kept.is_waiting()))
    }

    /// Gives up on a run's waiting rows, so that it can be pruned. Returns how many there were.
    pub fn discard(&self, record: &RunRecord) -> Result<usize, Fault> {
        let mut tasks = std::collections::BTreeMap::<_, Replayed>::new();
        for Kept { run, row, .. } in self.error_rows(record)?.flatten().filter(Kept::is_waiting) {
            tasks.entry((row.flow, run, row.task)).or_default().insert(row.record);
        }
        for ((flow, run, task), numbers) in &tasks {
            let (shelf, all) = (self.shelf(flow), numbers | &self.replayed(flow, *run, *task)?);
            let _idle = shelf.lock()?;
            shelf.change(&[Change::save(Kind::Replayed, &format!("{run}.{task}"), &ReplayedRows(all))?], true)?;
        }
        Ok(tasks.values().map(Replayed::len).sum())
    }
}
