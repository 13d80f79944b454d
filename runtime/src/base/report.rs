//! How a flow's run ended.

use serde::{Deserialize, Serialize};
use weir_expr::{Moment, Value};

use super::{Cause, Reason};

/// The status of a flow or of a whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Succeeded,
    #[default]
    Failed,
    Aborted,
    Canceled,
    Running,
    /// Its process died.
    Interrupted,
}

impl Status {
    /// The ways in which a flow can end.
    pub const ENDINGS: [Status; 4] = [Status::Succeeded, Status::Failed, Status::Aborted, Status::Canceled];

    /// The status and message of work that was canceled.
    pub fn of_cancel(reason: Option<Reason>) -> (Status, String) {
        match reason {
            Some(Reason::Timeout) => (Status::Failed, "it timed out".into()),
            Some(Reason::Signal(signal)) => (Status::Canceled, format!("canceled by signal {signal}")),
            _ => (Status::Canceled, "canceled on request".into()),
        }
    }

    pub fn name(self) -> &'static str {
        ["succeeded", "failed", "aborted", "canceled", "running", "interrupted"][self as usize]
    }
}

/// A flow's system outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub source_rows: u64,
    pub target_rows: u64,
    pub error_rows: u64,
    pub dropped_rows: u64,
    pub warnings: u64,
    pub exception_load_count: u64,
    /// Calls that change something outside, and were sent in this run.
    #[serde(default)]
    pub calls_sent: u64,
}

impl Counts {
    /// From the counts that were stored before calls were counted.
    pub(crate) fn from_first_six(counts: [u64; 6]) -> Counts {
        let [source_rows, target_rows, error_rows, dropped_rows, warnings, exception_load_count] = counts;
        Counts { source_rows, target_rows, error_rows, dropped_rows, warnings, exception_load_count, calls_sent: 0 }
    }

    pub fn named(&self) -> [(&'static str, u64); 7] {
        [
            ("source_rows", self.source_rows),
            ("target_rows", self.target_rows),
            ("error_rows", self.error_rows),
            ("dropped_rows", self.dropped_rows),
            ("warnings", self.warnings),
            ("exception_load_count", self.exception_load_count),
            ("calls_sent", self.calls_sent),
        ]
    }
}

/// The records that reached a block, and the time that it took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockCount {
    /// Unique in its flow.
    pub block: String,
    pub rows: u64,
    pub error_rows: u64,
    pub warnings: u64,
    pub busy_seconds: f64,
}

/// The outcome of one run of a flow.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FlowReport {
    pub name: String,
    pub status: Status,
    pub exited: bool,
    /// Whether it met an exit with an error, which stops the app whatever `on_failure` says.
    pub ends_app: bool,
    /// Whether it is endless, and took a last checkpoint when asked to stop.
    pub was_paused: bool,
    /// Whether it did nothing but report what an earlier run had published before it was interrupted.
    #[serde(default)]
    pub was_published_earlier: bool,
    pub counts: Counts,
    pub outputs: Vec<(String, Value)>,
    /// Persisted and system outputs as they stood before the run.
    pub persisted: Vec<(String, Value)>,
    pub error: Option<String>,
    /// The unique label of the block that stopped the flow.
    pub stopped_by: Option<String>,
    /// Whether it failed by a fault and left nothing half published, so that it can be tried again.
    pub can_retry: bool,
    /// The cause of the fault that failed it, if one did. It is not stored.
    #[serde(skip)]
    pub cause: Option<Cause>,
    pub started: Moment,
    pub ended: Moment,
    pub blocks: Vec<BlockCount>,
    /// The first few warnings and error rows, for a summary.
    pub samples: Vec<String>,
}

impl FlowReport {
    /// Whether it failed only by a [conflict](crate::Cause::Conflict), and can be tried again.
    pub fn met_conflict(&self) -> bool {
        self.can_retry && self.cause == Some(Cause::Conflict)
    }
}
