//! The blocks that remember earlier records.

use super::{Binder, Plan};
use crate::traits::Step;

/// What reaches a block.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BlockInput {
    /// The source's records, in its order.
    Source,
    /// Those records after a block has held them.
    HeldRecords,
    Groups,
}

#[derive(Clone)]
pub(crate) struct RememberingBlock {
    pub step: Step,
    pub input: BlockInput,
    /// Its definition, if it carries its groups into the next run.
    pub persisted_as: Option<String>,
}

impl Plan {
    pub(crate) fn persisting_blocks(&self) -> impl Iterator<Item = &RememberingBlock> {
        self.remembering.iter().filter(|block| block.persisted_as.is_some())
    }

    pub(crate) fn persists_groups(&self) -> bool {
        self.persisting_blocks().next().is_some()
    }
}

impl Binder<'_> {
    pub(super) fn note_memory(&mut self, step: &Step) {
        let input = if self.top_level > 0 {
            BlockInput::Groups
        } else if self.draft > 0 {
            BlockInput::HeldRecords
        } else {
            BlockInput::Source
        };
        self.plan.remembering.push(RememberingBlock { step: step.clone(), input, persisted_as: None });
    }

    /// Says that what the step just pushed [remembers](crate::Block::remembers) goes into the next run.
    ///
    /// `definition` has the settings that decide what that is. A run with another is refused.
    pub fn persists(&mut self, definition: String) {
        if let Some(block) = self.plan.remembering.last_mut() {
            block.persisted_as = Some(definition);
        }
    }
}
