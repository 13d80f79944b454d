//! What a Write phase saves, as a pure function of its occasion and a few facts.

/// Why a Write phase takes place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Occasion {
    Checkpoint,
    /// An endless flow's last checkpoint.
    Pause,
    /// The source has ended.
    End,
    Exit,
    ExitWithError,
}

/// How a source tells a later run where to go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    /// By a checkpoint, or not at all.
    InCheckpoint,
    /// Its finished files are moved away. Only a checkpoint holds a place inside one.
    DropFolder,
    /// By a mark, which every Write phase saves.
    Mark,
}

/// What an exit leaves unpublished.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unpublished {
    Nothing,
    /// Some rows of the last few records: those in a dropped batch, or those of the record that exits.
    LastRecords,
    /// A spared target's rows, or groups. Any record since the last Write phase may have a part in them.
    SinceLastPhase,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    pub occasion: Occasion,
    pub place: Place,
    pub unpublished: Unpublished,
    /// Whether the flow has `commit`, or goes on from a checkpoint.
    pub has_checkpoints: bool,
    pub is_endless: bool,
    pub is_replay: bool,
}

/// Where the source is left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rewind {
    /// After the last finished record.
    No,
    /// Before the first record that is not wholly published.
    ToFirstUnpublished,
    /// Where the last Write phase left it, or where the run began.
    ToLastPhase,
}

/// Who goes on from where the source is left, and so needs the targets' positions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Successor {
    /// The next run starts afresh.
    Nobody,
    /// Only `weir resume`.
    Resume,
    AnyRun,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CheckpointChange {
    Leave,
    Forget,
    Save,
    /// The run has finished, but a file is half read: the next run is a new one that starts inside it.
    SavePlaceOnly,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Decision {
    pub rewind: Rewind,
    pub successor: Successor,
    pub checkpoint: CheckpointChange,
    /// Whether persisted outputs and system outputs are saved.
    pub saves_outputs: bool,
    /// Whether the workflow's step is done, so that `resume` passes it.
    pub finishes_step: bool,
    /// Whether it counts as the flow's last success.
    pub is_success: bool,
}

pub(crate) fn decide(facts: Facts) -> Decision {
    let Facts { occasion, place, unpublished, has_checkpoints, is_endless, is_replay } = facts;
    let rewind = match unpublished {
        Unpublished::Nothing => Rewind::No,
        Unpublished::LastRecords => Rewind::ToFirstUnpublished,
        Unpublished::SinceLastPhase => Rewind::ToLastPhase,
    };
    if is_replay {
        // A replay moves nothing on but its own rows.
        return Decision {
            rewind,
            successor: Successor::AnyRun,
            checkpoint: CheckpointChange::Leave,
            saves_outputs: false,
            finishes_step: false,
            is_success: false,
        };
    }

    let has_failed = occasion == Occasion::ExitWithError;
    let is_unfinished = is_endless || has_failed || matches!(occasion, Occasion::Checkpoint | Occasion::Pause);
    let keeps_place = place != Place::InCheckpoint;
    let checkpoint = if !has_checkpoints {
        CheckpointChange::Leave
    } else if is_unfinished || (keeps_place && rewind == Rewind::ToLastPhase) {
        // In the second case the groups that were open at the last checkpoint are still to be published.
        CheckpointChange::Save
    } else if place == Place::DropFolder && occasion == Occasion::Exit {
        CheckpointChange::SavePlaceOnly
    } else {
        CheckpointChange::Forget
    };
    let successor = if keeps_place || checkpoint == CheckpointChange::Save {
        Successor::AnyRun
    } else if has_failed {
        Successor::Resume
    } else {
        Successor::Nobody
    };
    Decision {
        // With no saved place, a resumed flow reads from its first record.
        rewind: if successor == Successor::Resume { Rewind::ToLastPhase } else { rewind },
        successor,
        checkpoint,
        saves_outputs: matches!(occasion, Occasion::End | Occasion::Pause),
        finishes_step: !is_unfinished,
        is_success: !has_failed && (is_endless || occasion != Occasion::Checkpoint),
    }
}

#[cfg(test)]
mod tests {
    use super::CheckpointChange::{Forget, Leave, Save, SavePlaceOnly};
    use super::Occasion::{Checkpoint, End, Exit, ExitWithError, Pause};
    use super::Place::{DropFolder, InCheckpoint, Mark};
    use super::Rewind::{No, ToFirstUnpublished, ToLastPhase};
    use super::Successor::{AnyRun, Nobody, Resume};
    use super::Unpublished::{LastRecords, Nothing, SinceLastPhase};
    use super::*;

    fn facts(occasion: Occasion, place: Place, has_checkpoints: bool, unpublished: Unpublished) -> Facts {
        Facts { occasion, place, unpublished, has_checkpoints, is_endless: false, is_replay: false }
    }

    #[test]
    fn where_the_next_run_starts() {
        let table = [
            ((End, InCheckpoint, false, Nothing), (No, Nobody, Leave)),
            ((End, InCheckpoint, true, Nothing), (No, Nobody, Forget)),
            ((End, DropFolder, true, Nothing), (No, AnyRun, Forget)),
            ((End, Mark, false, Nothing), (No, AnyRun, Leave)),
            ((Checkpoint, InCheckpoint, true, Nothing), (No, AnyRun, Save)),
            ((Checkpoint, Mark, true, Nothing), (No, AnyRun, Save)),
            ((Exit, InCheckpoint, false, LastRecords), (ToFirstUnpublished, Nobody, Leave)),
            ((Exit, InCheckpoint, true, SinceLastPhase), (ToLastPhase, Nobody, Forget)),
            ((Exit, DropFolder, false, Nothing), (No, AnyRun, Leave)),
            ((Exit, DropFolder, true, LastRecords), (ToFirstUnpublished, AnyRun, SavePlaceOnly)),
            ((Exit, DropFolder, true, SinceLastPhase), (ToLastPhase, AnyRun, Save)),
            ((Exit, Mark, false, LastRecords), (ToFirstUnpublished, AnyRun, Leave)),
            ((Exit, Mark, true, LastRecords), (ToFirstUnpublished, AnyRun, Forget)),
            ((Exit, Mark, true, SinceLastPhase), (ToLastPhase, AnyRun, Save)),
            ((ExitWithError, InCheckpoint, false, Nothing), (ToLastPhase, Resume, Leave)),
            ((ExitWithError, InCheckpoint, true, LastRecords), (ToFirstUnpublished, AnyRun, Save)),
            ((ExitWithError, InCheckpoint, true, SinceLastPhase), (ToLastPhase, AnyRun, Save)),
            ((ExitWithError, DropFolder, false, Nothing), (No, AnyRun, Leave)),
            ((ExitWithError, Mark, false, SinceLastPhase), (ToLastPhase, AnyRun, Leave)),
        ];
        for ((occasion, place, has_checkpoints, unpublished), wanted) in table {
            let facts = facts(occasion, place, has_checkpoints, unpublished);
            let decision = decide(facts);
            assert_eq!((decision.rewind, decision.successor, decision.checkpoint), wanted, "{facts:?}");
        }
    }

    #[test]
    fn what_counts_as_done() {
        // The occasion and whether the flow is endless; then `saves_outputs`, `finishes_step` and `is_success`.
        let table = [
            (End, false, [true, true, true]),
            (Exit, false, [false, true, true]),
            (ExitWithError, false, [false, false, false]),
            (Checkpoint, false, [false, false, false]),
            (Checkpoint, true, [false, false, true]),
            (Pause, true, [true, false, true]),
            (Exit, true, [false, false, true]),
            (ExitWithError, true, [false, false, false]),
        ];
        for (occasion, is_endless, wanted) in table {
            let decision = decide(Facts { is_endless, ..facts(occasion, Mark, true, Nothing) });
            assert_eq!([decision.saves_outputs, decision.finishes_step, decision.is_success], wanted, "{occasion:?}");
            assert!(!is_endless || decision.checkpoint == Save);
        }
    }

    #[test]
    fn a_replay_leaves_the_flows_own_state() {
        for occasion in [End, Exit, ExitWithError] {
            let decision = decide(Facts { is_replay: true, ..facts(occasion, InCheckpoint, true, LastRecords) });
            assert_eq!((decision.rewind, decision.checkpoint), (ToFirstUnpublished, Leave));
            assert!(!decision.saves_outputs && !decision.finishes_step && !decision.is_success);
        }
    }
}
