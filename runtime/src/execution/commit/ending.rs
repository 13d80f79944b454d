//! How a flow ends: the last Write phase if there is one, and the report.

use super::{Committer, Stopped};
use crate::base::{Fault, FlowReport, Reason, Status};
use crate::planning::Role;
use crate::state::decision::Occasion;
use crate::traits::effects::Halt;

impl Committer {
    /// Ends the flow, whose source has ended or which has been stopped.
    pub fn end(mut self, stopped: Option<Stopped>) -> FlowReport {
        let mut report = FlowReport::default();
        let mut stopped = stopped;
        if let Err(fault) = Fault::catch("the committer", || {
            stopped = self.last_phase(stopped.take(), &mut report).err();
            Ok(())
        }) {
            stopped = Some(fault.into());
        }
        self.judge_ending(stopped, &mut report);
        self.show_progress();
        self.with.ledger.close();
        if let Err(fault) =
            self.warn_of_dropped_exceptions().and_then(|()| self.log_left_out()).and_then(|()| self.with.journal.sync())
        {
            report.error.get_or_insert(fault.message);
        }
        let (ledger, samples) = (&self.with.ledger, std::mem::take(&mut self.with.journal.samples));
        FlowReport { counts: ledger.counts, blocks: ledger.blocks.clone(), outputs: self.outputs(), samples, ..report }
    }

    /// Publishes if the ending allows it. `Ok` is plain success.
    fn last_phase(&mut self, stopped: Option<Stopped>, report: &mut FlowReport) -> Result<(), Stopped> {
        let plan = self.with.plan.clone();
        let mut exit = match stopped {
            None => None,
            Some(Stopped { halt: Halt::Exit(exit), block }) => Some((exit, block)),
            Some(Stopped { halt: Halt::Canceled, .. }) if plan.properties.is_endless => {
                self.complete_batches(|_| true)?;
                self.write_phase(Occasion::Pause)?;
                report.was_paused = true;
                return if matches!(self.with.cancel.reason(), Some(Reason::Signal(_))) {
                    Ok(())
                } else {
                    Err(Halt::Canceled.into())
                };
            }
            Some(stopped) => return Err(stopped),
        };
        // An exiting record that has given nothing may be mended or removed before it is read again.
        let is_left_out = self.exit_record.is_some() && !self.exit_record_has_written;
        self.drained_after = Some(self.records.saturating_sub(is_left_out.into()));
        match self.drain_folds(true) {
            Ok(()) => {}
            Err(Stopped { halt: Halt::Exit(inner), block }) => {
                exit = exit.filter(|(outer, _)| outer.error.is_some()).or(Some((inner, block)))
            }
            Err(stopped) => return Err(stopped),
        }
        if exit.is_none() {
            self.check_groups_are_matched()?;
        }
        report.exited = exit.is_some();
        report.ends_app = exit.as_ref().is_some_and(|(exit, _)| exit.error.is_some());
        report.stopped_by =
            exit.as_ref().and_then(|(_, block)| *block).map(|block| plan.blocks[block as usize].unique_label.clone());
        for field in std::mem::take(&mut self.unseen)
            .into_iter()
            .filter(|_| self.with.ledger.counts.source_rows > 0)
            .collect::<std::collections::BTreeSet<_>>()
        {
            self.with.journal.warn(&format!("no record had the field `{}`", plan.fields[field].name))?;
        }
        // No record is read again for an error row's sake, so an exit does not drop those.
        let writes_pending = exit.as_ref().is_none_or(|(exit, _)| exit.writes_pending);
        self.complete_batches(|outlet| writes_pending || outlet.role() == Some(Role::Errors))?;
        self.write_phase(match &exit {
            None => Occasion::End,
            Some((exit, _)) if exit.error.is_some() => Occasion::ExitWithError,
            Some(_) => Occasion::Exit,
        })?;
        match exit {
            Some((exit, block)) if exit.error.is_some() => Err(Stopped { halt: Halt::Exit(exit), block }),
            _ => Ok(()),
        }
    }

    /// They are no target rows, so `dropped_rows` leaves them out.
    fn warn_of_dropped_exceptions(&mut self) -> Result<(), Fault> {
        let outlets = self.with.plan.outlets.iter().zip(&self.holdings);
        let published =
            outlets.filter(|(outlet, _)| outlet.role() == Some(Role::Exception)).map(|(_, holding)| holding.published);
        match self.with.ledger.counts.exception_load_count.saturating_sub(published.sum()) {
            dropped if dropped == 0 || self.with.staging.is_dry_run => Ok(()),
            dropped => self
                .with
                .journal
                .warn(&format!("{dropped} exception rows were dropped: they were set aside and not published")),
        }
    }

    fn judge_ending(&self, stopped: Option<Stopped>, report: &mut FlowReport) {
        let Some(Stopped { halt, block }) = stopped else { return report.status = Status::Succeeded };
        // A wait that a cancel has cut short comes back as a fault.
        let was_cut_short =
            matches!(halt, Halt::Fault(_)) && self.with.context.stop.reason().is_some() && !self.is_half_published;
        let (status, error) = match if was_cut_short { Halt::Canceled } else { halt } {
            Halt::Canceled => {
                report.can_retry = self.with.cancel.reason() == Some(Reason::Timeout);
                Status::of_cancel(self.with.cancel.reason())
            }
            Halt::Exit(exit) => (Status::Failed, exit.error.unwrap_or_default()),
            Halt::Abort(message) => (Status::Aborted, message),
            Halt::Rule(message) => (Status::Failed, message),
            Halt::Fault(fault) => {
                report.cause = Some(fault.cause);
                report.can_retry = fault.cause.can_retry() && !self.is_half_published && !report.ends_app;
                (Status::Failed, fault.message)
            }
        };
        (report.status, report.error) = (status, Some(self.with.journal.scrub(&error)));
        report.stopped_by =
            block.filter(|_| !was_cut_short).map(|block| self.with.plan.blocks[block as usize].unique_label.clone());
    }
}
