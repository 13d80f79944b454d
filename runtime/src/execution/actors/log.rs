//! The log actor: it merges the lanes' entries into record order, and stores them and the error rows.

use std::sync::Arc;

use actix::prelude::*;
use async_channel::Receiver;
use weir_expr::Level;

use super::Stop;
use super::log_merge::{LogMerge, Merged};
use super::outcomes::{LogOutcome, Outcome, Reporter};
use crate::base::{Fault, Secrets};
use crate::execution::FlowMetrics;
use crate::execution::commit::LogMessage;
use crate::planning::Plan;
use crate::store::{ErrorRow, LogFrame, RunLog};

const FRAME_BYTES: usize = 256 << 10;
const MOST_SAMPLES: usize = 5;

/// Stores what has been merged.
pub(super) struct LogWriter {
    run_log: Arc<RunLog>,
    flow: String,
    plan: Arc<Plan>,
    secrets: Arc<Secrets>,
    metrics: FlowMetrics,
    frame: Option<LogFrame>,
    /// How many entries of each level `frame` has.
    levels: [u64; 3],
    error_rows: Vec<ErrorRow>,
    outcome: LogOutcome,
}

impl LogWriter {
    pub fn new(
        run_log: Arc<RunLog>,
        flow: String,
        plan: Arc<Plan>,
        secrets: Arc<Secrets>,
        metrics: FlowMetrics,
    ) -> Self {
        let (frame, levels, error_rows, outcome) = Default::default();
        LogWriter { run_log, flow, plan, secrets, metrics, frame, levels, error_rows, outcome }
    }

    fn write(&mut self, merged: Merged) {
        match merged {
            Merged::Entry { level, block, record, message, may_hold_secrets } => {
                let scrubbed = may_hold_secrets.then(|| self.secrets.scrub(message));
                self.entry(level, Some((block, record)), scrubbed.as_deref().unwrap_or(message));
            }
            Merged::Line { level, message } => {
                if level == Level::Warning {
                    // Weir's own warnings say more than one more of the flow's.
                    self.outcome.samples.truncate(MOST_SAMPLES - 1);
                }
                self.entry(level, None, &self.secrets.scrub(&message));
            }
            Merged::ErrorRow(row) => {
                self.sample(|| format!("error row: {}", row.message()));
                self.error_rows.push(*row);
            }
            Merged::Sync(answer) => {
                self.sync();
                // Whoever asked waits for the answer, so the channel has room.
                let _ = answer.try_send(self.outcome.fault.clone().map_or(Ok(()), Err));
            }
        }
    }

    fn entry(&mut self, level: Level, origin: Option<(u32, u64)>, message: &str) {
        if level == Level::Warning {
            self.sample(|| match origin {
                Some((_, record)) => format!("warning at record {record}: {message}"),
                None => format!("warning: {message}"),
            });
        }
        self.levels[level as usize] += 1;
        let frame = self.frame.get_or_insert_with(|| LogFrame::new(Some(&self.flow)));
        let (block, record) = origin.unzip();
        frame.push(level, block.map(|block| self.plan.label(block)), record, message);
        if frame.size() > FRAME_BYTES {
            self.flush();
        }
    }

    fn sample(&mut self, text: impl FnOnce() -> String) {
        if self.outcome.samples.len() < MOST_SAMPLES {
            self.outcome.samples.push(text());
        }
    }

    fn flush(&mut self) {
        if let Some(frame) = self.frame.take() {
            for (counter, count) in self.metrics.log_entries.iter().zip(std::mem::take(&mut self.levels)) {
                counter.increment(count);
            }
            self.store(|log| log.write(&frame));
        }
        if !self.error_rows.is_empty() {
            let rows = std::mem::take(&mut self.error_rows);
            self.store(|log| log.keep(rows));
        }
    }

    fn sync(&mut self) {
        self.flush();
        self.store(RunLog::sync);
    }

    /// After a fault nothing more is stored, and the next sync fails the flow.
    fn store(&mut self, work: impl FnOnce(&RunLog) -> Result<(), Fault>) {
        if self.outcome.fault.is_none() {
            self.outcome.fault = work(&self.run_log).err();
        }
    }
}

pub(super) struct LogActor {
    pub messages: Box<Receiver<LogMessage>>,
    pub merge: LogMerge,
    pub writer: LogWriter,
    pub reporter: Reporter,
}

impl LogActor {
    fn receive(&mut self, message: LogMessage) {
        let secrets = self.writer.secrets.clone();
        self.merge.receive(message, |text| secrets.may_be_in(text), |merged| self.writer.write(merged));
        self.writer.flush();
    }
}

impl Actor for LogActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.add_stream(Receiver::clone(&self.messages));
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.messages.close();
    }
}

impl StreamHandler<LogMessage> for LogActor {
    fn handle(&mut self, message: LogMessage, _: &mut Context<Self>) {
        self.receive(message);
    }

    /// It ends only when the supervisor says so.
    fn finished(&mut self, _: &mut Context<Self>) {}
}

impl Handler<Stop> for LogActor {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        while let Ok(message) = self.messages.try_recv() {
            self.receive(message);
        }
        self.reporter.send(Outcome::Log(std::mem::take(&mut self.writer.outcome)));
        context.terminate();
    }
}
