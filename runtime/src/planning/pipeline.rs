//! The stages that the records of one input go through.

use crate::traits::{Chunk, Step};

/// The steps for one input: the flow's source, the groups of a fold, or error rows.
#[derive(Clone, Default)]
pub(crate) struct Pipeline {
    /// What the lanes run, in turn.
    pub stages: Vec<Stage>,
    /// What follows for the records that need the committer.
    pub serial: Option<SerialStage>,
}

/// Neighbouring steps that need the same order.
#[derive(Clone)]
pub(crate) struct Stage {
    pub kind: StageKind,
    pub steps: Vec<LaneStep>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StageKind {
    /// Every lane runs it at once.
    Parallel,
    /// Chunks pass each step in source order, whichever lanes they are in.
    Ordered,
    /// The serial stage, run in parallel for the records that turn out not to need it.
    Speculative,
}

#[derive(Clone)]
pub(crate) struct LaneStep {
    pub step: Step,
    /// Of itself and the steps inside it, those that may wait for a server.
    pub may_wait: Vec<Step>,
}

impl LaneStep {
    pub fn waits(&self) -> bool {
        self.may_wait.iter().any(|step| step.block.waits())
    }
}

/// Steps that the committer runs, once all earlier records are finished.
#[derive(Clone)]
pub(crate) struct SerialStage {
    pub steps: Vec<Step>,
    pub pace: Pace,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pace {
    /// Each record's rows are written, or refused, before its next block runs.
    OneAtATime,
    /// This many records together, which bounds the calls that are sent past a stop.
    Groups(usize),
}

impl Pipeline {
    fn has(&self, kind: StageKind) -> bool {
        self.stages.iter().any(|stage| stage.kind == kind)
    }

    pub fn has_ordered_stage(&self) -> bool {
        self.has(StageKind::Ordered)
    }

    /// Whether the committer runs steps for every record that gets that far.
    pub fn is_always_serial(&self) -> bool {
        self.serial.is_some() && !self.has(StageKind::Speculative)
    }

    /// Whether some step of the lanes may wait for a server.
    pub fn may_wait(&self) -> bool {
        self.stages.iter().flat_map(|stage| &stage.steps).any(|step| !step.may_wait.is_empty())
    }

    /// Does a lane's work on this thread, for a chunk that the committer has made. `spent` is told each step's time.
    pub fn run_stages(&self, chunk: &mut Chunk, spent: impl Fn(u32, f64)) {
        for stage in &self.stages {
            if stage.kind == StageKind::Speculative {
                chunk.start_speculation();
            }
            for LaneStep { step, .. } in &stage.steps {
                spent(step.id, step.timed(chunk));
            }
        }
        self.end_stages(chunk);
    }

    /// Makes a chunk ready for the committer. The records that stay live are those for the serial stage.
    pub fn end_stages(&self, chunk: &mut Chunk) {
        chunk.end_speculation();
        chunk.effects.sort();
        if self.serial.is_none() || chunk.live.is_empty() {
            chunk.forget_fields();
        }
    }
}
