//! Splits a pipeline's steps into stages.

use super::pipeline::{LaneStep, Pace, Pipeline, SerialStage, Stage, StageKind};
use crate::traits::{Order, Step};

/// A group holds this many times a block's `concurrency`.
const GROUP_ROUNDS: usize = 8;

/// A pipeline's steps as they are bound.
#[derive(Default)]
pub(super) struct Draft {
    /// The steps outside any loop.
    pub steps: Vec<Step>,
    /// Every step, those inside loops included.
    pub members: Vec<Member>,
    /// The points between blocks, outside any branch, where the serial stage could start.
    boundaries: Vec<Boundary>,
    /// How many members came before the first target or fold that may refuse a record.
    first_refusal: Option<usize>,
    pub has_refusing_fold: bool,
}

pub(super) struct Member {
    pub step: Step,
    /// The place in [`Draft::steps`] of itself, or of the loop that it is in.
    pub outermost: usize,
    pub is_in_loop: bool,
    /// Whether no branch, loop or filter stands before it.
    pub is_reached_by_all: bool,
}

#[derive(Clone, Copy, Default)]
struct Boundary {
    steps: usize,
    members: usize,
}

/// Where a step must run.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Need {
    AnyLane,
    LanesInTurn,
    CommitterInGroups,
    CommitterOneAtATime,
}

impl Draft {
    pub fn mark_boundary(&mut self) {
        self.boundaries.push(Boundary { steps: self.steps.len(), members: self.members.len() });
    }

    /// Says that the next step gives rows to something that may refuse them.
    pub fn note_refusal(&mut self) {
        self.first_refusal.get_or_insert(self.members.len());
    }

    fn need_of(&self, at: usize) -> Need {
        let Member { step, is_in_loop, .. } = &self.members[at];
        let follows_refusal = self.first_refusal.is_some_and(|first| first <= at);
        let makes_calls = step.block.concurrency().is_some();
        match step.block.order() {
            Order::Any => Need::AnyLane,
            Order::Records => Need::CommitterOneAtATime,
            // It must see each record's turns together, and no record that has been refused on its way there.
            Order::Chunks if *is_in_loop || follows_refusal => Need::CommitterOneAtATime,
            Order::Chunks if makes_calls && self.has_refusing_fold => Need::CommitterOneAtATime,
            Order::Chunks if makes_calls => Need::CommitterInGroups,
            Order::Chunks => Need::LanesInTurn,
        }
    }

    /// The step with the highest `concurrency`, and that number.
    pub fn most_concurrent(&self) -> Option<(u32, &Step)> {
        let concurrent = self.members.iter().filter_map(|it| Some((it.step.block.concurrency()?, &it.step)));
        concurrent.max_by_key(|(calls, _)| *calls)
    }

    /// `can_exit` is whether the flow has an exit. `may_speculate` is false if a step must not run twice.
    pub fn split(&self, can_exit: bool, may_speculate: bool) -> Pipeline {
        let needs: Vec<Need> = (0..self.members.len()).map(|at| self.need_of(at)).collect();
        let Some(first_serial) = needs.iter().position(|need| *need >= Need::CommitterInGroups) else {
            return Pipeline { stages: self.lane_stages(self.steps.len(), &needs), serial: None };
        };

        let mut latest_start = first_serial;
        let pace = if needs.contains(&Need::CommitterOneAtATime) {
            // Such a record is written or refused as it goes, so all that can refuse it must be in the stage.
            latest_start = latest_start.min(self.first_refusal.unwrap_or(usize::MAX));
            Pace::OneAtATime
        } else {
            // Calls overlap best in a large group, but the rest of a group is sent past a later block's exit.
            let calls = self.most_concurrent().map_or(1, |(calls, _)| calls as usize);
            Pace::Groups(if can_exit { calls } else { calls * GROUP_ROUNDS })
        };
        let boundary = self.boundaries.iter().rfind(|boundary| boundary.members <= latest_start);
        let start = boundary.copied().unwrap_or_default();

        let mut stages = self.lane_stages(start.steps, &needs);
        let mut in_stage = self.members.iter().zip(&needs).skip(start.members);
        let defers_all = in_stage.any(|(member, need)| *need != Need::AnyLane && member.is_reached_by_all);
        if may_speculate && !defers_all {
            let steps = (start.steps..self.steps.len()).map(|at| self.lane_step(at, &needs)).collect();
            stages.push(Stage { kind: StageKind::Speculative, steps });
        }
        Pipeline { stages, serial: Some(SerialStage { steps: self.steps[start.steps..].to_vec(), pace }) }
    }

    /// The first `count` steps as parallel and ordered stages.
    fn lane_stages(&self, count: usize, needs: &[Need]) -> Vec<Stage> {
        let mut stages: Vec<Stage> = Vec::new();
        for at in 0..count {
            let is_ordered = self.steps[at].block.order() != Order::Any;
            let kind = if is_ordered { StageKind::Ordered } else { StageKind::Parallel };
            let step = self.lane_step(at, needs);
            match stages.last_mut() {
                Some(last) if last.kind == kind => last.steps.push(step),
                _ => stages.push(Stage { kind, steps: vec![step] }),
            }
        }
        stages
    }

    fn lane_step(&self, at: usize, needs: &[Need]) -> LaneStep {
        let mut may_wait = Vec::new();
        for (member, need) in self.members.iter().zip(needs) {
            if member.outermost == at && *need == Need::AnyLane && member.step.block.waits() {
                may_wait.push(member.step.clone());
            }
        }
        LaneStep { step: self.steps[at].clone(), may_wait }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::StageKind::{Ordered, Parallel, Speculative};
    use super::*;
    use crate::base::Fault;
    use crate::traits::{Block, Chunk};

    struct Fake(Order, Option<u32>);

    impl Block for Fake {
        fn run(&self, _: &mut Chunk) -> Result<(), Fault> {
            Ok(())
        }

        fn order(&self) -> Order {
            self.0
        }

        fn concurrency(&self) -> Option<u32> {
            self.1
        }
    }

    /// Each stage's kind and number of steps, and the same for the serial stage.
    type Stages = (Vec<(StageKind, usize)>, Option<(Pace, usize)>);

    /// One word for each block. A `?` puts it under a condition.
    fn split(blocks: &str) -> Stages {
        let mut draft = Draft::default();
        for word in blocks.split(' ') {
            draft.mark_boundary();
            let block = match word.trim_end_matches('?') {
                "unique" => Fake(Order::Chunks, None),
                "calls" => Fake(Order::Chunks, Some(4)),
                "as" => Fake(Order::Records, None),
                "insert" => {
                    draft.note_refusal();
                    Fake(Order::Any, None)
                }
                _ => Fake(Order::Any, None),
            };
            let step = Step { block: Arc::new(block), id: 0, counts: true };
            let outermost = draft.steps.len();
            draft.steps.push(step.clone());
            draft.members.push(Member { step, outermost, is_in_loop: false, is_reached_by_all: !word.ends_with('?') });
        }
        let pipeline = draft.split(false, true);
        let stages = pipeline.stages.iter().map(|stage| (stage.kind, stage.steps.len())).collect();
        (stages, pipeline.serial.map(|serial| (serial.pace, serial.steps.len())))
    }

    #[test]
    fn blocks_after_an_ordered_one_are_parallel_again() {
        assert_eq!(split("set set unique set insert"), (vec![(Parallel, 2), (Ordered, 1), (Parallel, 2)], None));
    }

    #[test]
    fn a_block_with_a_memory_waits_for_earlier_refusals() {
        assert_eq!(split("set insert unique set"), (vec![(Parallel, 1)], Some((Pace::OneAtATime, 3))));
    }

    #[test]
    fn records_that_may_avoid_the_serial_stage_try_it_in_the_lanes() {
        assert_eq!(split("set insert as? set"), (vec![(Parallel, 1), (Speculative, 3)], Some((Pace::OneAtATime, 3))));
    }

    #[test]
    fn concurrent_calls_go_in_groups() {
        assert_eq!(split("set calls insert"), (vec![(Parallel, 1)], Some((Pace::Groups(32), 2))));
    }
}
