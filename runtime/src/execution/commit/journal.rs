//! The committer's side of the batch log: it gathers entries and error rows, and releases them to the log actor.

use std::sync::Arc;

use async_channel::Sender;
use weir_expr::Level;

use crate::base::{Fault, Secrets};
use crate::execution::FlowMetrics;
use crate::store::{ErrorRow, LogFrame};

const FRAME_BYTES: usize = 256 << 10;
const MOST_SAMPLES: usize = 5;

/// What the log actor is asked to do.
pub(crate) enum LogWork {
    Entries(LogFrame),
    ErrorRows(Vec<ErrorRow>),
    /// Answer, once everything before is stored, with the first fault.
    Sync(Sender<Result<(), Fault>>),
}

pub(crate) struct Journal {
    pub task: u32,
    pub samples: Vec<String>,
    flow: String,
    pub secrets: Arc<Secrets>,
    meters: FlowMetrics,
    log_actor: Sender<LogWork>,
    entries: Option<LogFrame>,
    levels: [u64; 3],
    error_rows: Vec<ErrorRow>,
    error_bytes: usize,
    is_synced: bool,
}

impl Journal {
    pub fn new(
        flow: &str,
        task: u32,
        secrets: Arc<Secrets>,
        meters: FlowMetrics,
        log_actor: Sender<LogWork>,
    ) -> Journal {
        let (samples, error_rows) = Default::default();
        Journal {
            task,
            samples,
            flow: flow.to_owned(),
            secrets,
            meters,
            log_actor,
            entries: None,
            levels: [0; 3],
            error_rows,
            error_bytes: 0,
            is_synced: true,
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        self.secrets.scrub(text)
    }

    pub fn entry(
        &mut self,
        level: Level,
        block: Option<&str>,
        record: Option<u64>,
        message: &str,
    ) -> Result<(), Fault> {
        if level == Level::Warning && self.samples.len() < MOST_SAMPLES {
            self.samples.push(
                record.map_or(format!("warning: {message}"), |record| format!("warning at record {record}: {message}")),
            );
        }
        self.levels[level as usize] += 1;
        let entries = self.entries.get_or_insert_with(|| LogFrame::new(Some(&self.flow)));
        entries.push(level, block, record, message);
        if entries.size() > FRAME_BYTES { self.flush() } else { Ok(()) }
    }

    /// One of Weir's own warnings.
    pub fn warn(&mut self, message: &str) -> Result<(), Fault> {
        let message = self.scrub(message);
        self.samples.truncate(MOST_SAMPLES - 1);
        self.entry(Level::Warning, None, None, &message)
    }

    pub fn error_row(&mut self, row: ErrorRow) -> Result<(), Fault> {
        if self.samples.len() < MOST_SAMPLES {
            self.samples.push(format!("error row: {}", row.message()));
        }
        self.error_bytes += row.fields.len() + row.reason.len();
        self.error_rows.push(row);
        if self.error_bytes > FRAME_BYTES { self.flush() } else { Ok(()) }
    }

    fn send(&mut self, work: LogWork) -> Result<(), Fault> {
        self.is_synced = matches!(work, LogWork::Sync(_));
        self.log_actor.send_blocking(work).map_err(|_| Fault::new("the log actor has ended"))
    }

    pub fn flush(&mut self) -> Result<(), Fault> {
        if let Some(entries) = self.entries.take() {
            self.meters
                .log_entries
                .iter()
                .zip(std::mem::take(&mut self.levels))
                .for_each(|(meter, count)| meter.increment(count));
            self.send(LogWork::Entries(entries))?;
        }
        if std::mem::take(&mut self.error_bytes) > 0 {
            let rows = std::mem::take(&mut self.error_rows);
            self.send(LogWork::ErrorRows(rows))?;
        }
        Ok(())
    }

    /// Waits until everything is stored. Nothing is published before its error rows are.
    pub fn sync(&mut self) -> Result<(), Fault> {
        self.flush()?;
        if self.is_synced {
            return Ok(());
        }
        let (answer, answered) = async_channel::bounded(1);
        self.send(LogWork::Sync(answer))?;
        answered.recv_blocking().unwrap_or_else(|_| Err(Fault::new("the log actor has ended")))
    }
}
