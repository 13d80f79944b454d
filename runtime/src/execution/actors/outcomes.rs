//! What each actor tells the supervisor when it ends, and the flow's status that follows from them all.

use actix::prelude::*;

use super::supervisor::Supervisor;
use crate::base::{Cause, Fault, FlowReport, Reason, Status};
use crate::execution::commit::{CommitterOutcome, Stopped};
use crate::traits::effects::Halt;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Lane,
    Committer,
    Log,
}

pub(super) enum Outcome {
    LaneStopped,
    Committer(Box<CommitterOutcome>),
    Log(LogOutcome),
    /// The actor ended without being told to, which takes a panic.
    Lost(Role),
}

impl Message for Outcome {
    type Result = ();
}

#[derive(Default)]
pub(super) struct LogOutcome {
    /// Why it could not store everything.
    pub fault: Option<Fault>,
    /// The first few warnings and error rows.
    pub samples: Vec<String>,
}

/// Sends the supervisor exactly one outcome for an actor, even if that ends by a panic.
pub(super) struct Reporter {
    role: Role,
    supervisor: Option<Addr<Supervisor>>,
}

impl Reporter {
    pub fn new(role: Role, supervisor: &Addr<Supervisor>) -> Reporter {
        Reporter { role, supervisor: Some(supervisor.clone()) }
    }

    pub fn send(&mut self, outcome: Outcome) {
        if let Some(supervisor) = self.supervisor.take() {
            supervisor.do_send(outcome);
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.send(Outcome::Lost(self.role));
    }
}

pub(super) fn lost_actor() -> Fault {
    Fault::of(Cause::Bug, "an actor ended with no outcome")
}

/// The outcomes so far, which may come in any order.
#[derive(Default)]
pub(super) struct Outcomes {
    pub running_lane_actors: usize,
    has_lost_actor: bool,
    /// `Some(None)` if it was lost.
    committer: Option<Option<CommitterOutcome>>,
    log: Option<LogOutcome>,
}

impl Outcomes {
    pub fn add(&mut self, outcome: Outcome) {
        self.has_lost_actor |= matches!(outcome, Outcome::Lost(_));
        match outcome {
            Outcome::LaneStopped | Outcome::Lost(Role::Lane) => self.running_lane_actors -= 1,
            Outcome::Committer(outcome) => self.committer = Some(Some(*outcome)),
            Outcome::Lost(Role::Committer) => self.committer = Some(None),
            Outcome::Log(outcome) => self.log = Some(outcome),
            Outcome::Lost(Role::Log) => self.log = Some(LogOutcome { fault: Some(lost_actor()), samples: Vec::new() }),
        }
    }

    pub fn has_committer_ended(&self) -> bool {
        self.committer.is_some()
    }

    pub fn are_all_in(&self) -> bool {
        self.running_lane_actors == 0 && self.committer.is_some() && self.log.is_some()
    }

    /// The flow's report, with its status. `cancel` is why the flow was asked to stop, if it was.
    pub fn decide(self, cancel: Option<Reason>) -> Result<FlowReport, Fault> {
        let committer =
            self.committer.flatten().ok_or_else(|| Fault::of(Cause::Bug, "the committer ended with no outcome"))?;
        let log = self.log.unwrap_or_default();
        let mut report = FlowReport { samples: log.samples, ..committer.report };
        let Some(Stopped { mut halt, .. }) = committer.stopped else {
            // Its rows are published, so a log that fails now fails nothing.
            let error = report.error.take().or(log.fault.map(|fault| fault.message));
            return Ok(FlowReport { status: Status::Succeeded, error, ..report });
        };

        // A wait that a cancel or a lost actor has ended comes back as a fault of its own.
        if matches!(halt, Halt::Fault(_)) && !committer.is_half_published {
            if committer.was_interrupted {
                halt = Halt::Canceled;
                report.stopped_by = None;
            } else if self.has_lost_actor {
                halt = Halt::Fault(lost_actor());
            }
        }
        let (status, error) = match halt {
            Halt::Canceled => {
                report.can_retry = cancel == Some(Reason::Timeout);
                Status::of_cancel(cancel)
            }
            Halt::Exit(exit) => (Status::Failed, exit.error.unwrap_or_default()),
            Halt::Abort(message) => (Status::Aborted, message),
            Halt::Rule(message) => (Status::Failed, message),
            Halt::Fault(fault) => {
                report.cause = Some(fault.cause);
                report.can_retry = fault.cause.can_retry() && !committer.is_half_published && !report.ends_app;
                (Status::Failed, fault.message)
            }
        };
        Ok(FlowReport { status, error: Some(error), ..report })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn committer(halt: Option<Halt>) -> CommitterOutcome {
        let stopped = halt.map(Stopped::from);
        CommitterOutcome { stopped, report: FlowReport::default(), was_interrupted: false, is_half_published: false }
    }

    /// Gives the outcomes of two lane actors, the log actor and the committer, in every rotation of their order.
    fn decided(
        lane: fn() -> Outcome,
        committer: impl Fn() -> CommitterOutcome,
        cancel: Option<Reason>,
    ) -> (Status, Option<String>, bool) {
        let mut verdicts = Vec::new();
        for turns in 0..4 {
            let mut all = [
                Outcome::LaneStopped,
                lane(),
                Outcome::Committer(Box::new(committer())),
                Outcome::Log(LogOutcome::default()),
            ];
            all.rotate_left(turns);
            let mut outcomes = Outcomes { running_lane_actors: 2, ..Outcomes::default() };
            for outcome in all {
                assert!(!outcomes.are_all_in());
                outcomes.add(outcome);
            }
            assert!(outcomes.are_all_in());
            let report = outcomes.decide(cancel).unwrap();
            verdicts.push((report.status, report.error, report.can_retry));
        }
        verdicts.dedup();
        assert_eq!(verdicts.len(), 1);
        verdicts.remove(0)
    }

    const STOPPED: fn() -> Outcome = || Outcome::LaneStopped;
    const LOST: fn() -> Outcome = || Outcome::Lost(Role::Lane);

    fn failed_by_disk() -> CommitterOutcome {
        committer(Some(Halt::Fault(Fault::new("disk"))))
    }

    #[test]
    fn the_status_does_not_depend_on_the_order_of_the_outcomes() {
        assert_eq!(decided(STOPPED, || committer(None), None), (Status::Succeeded, None, false));
        assert_eq!(decided(STOPPED, failed_by_disk, None), (Status::Failed, Some("disk".into()), true));
        let aborted = || committer(Some(Halt::Abort("no".into())));
        assert_eq!(decided(STOPPED, aborted, None), (Status::Aborted, Some("no".into()), false));
    }

    #[test]
    fn a_fault_that_a_cancel_caused_is_the_cancel_unless_something_is_half_published() {
        let interrupted = || CommitterOutcome { was_interrupted: true, ..failed_by_disk() };
        assert_eq!(decided(STOPPED, interrupted, Some(Reason::Requested)).0, Status::Canceled);
        let torn = || CommitterOutcome { is_half_published: true, ..interrupted() };
        assert_eq!(decided(STOPPED, torn, Some(Reason::Requested)), (Status::Failed, Some("disk".into()), false));
    }

    #[test]
    fn a_lost_actor_is_the_fault_unless_the_flow_had_published() {
        assert_eq!(decided(LOST, failed_by_disk, None), (Status::Failed, Some(lost_actor().message), false));
        assert_eq!(decided(LOST, || committer(None), None).0, Status::Succeeded);
    }
}
