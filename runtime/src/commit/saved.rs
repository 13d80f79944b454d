//! What a flow saves with its data, so that a later run can go on from there.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Committer;
use crate::source::{Mark, Positioning, Schema};
use crate::store::frame::Stored;
use crate::store::{Change, Kind, Shelf};
use crate::{BlockInfo, Fault, Plan};

/// A run that has published a part of its source.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub records: u64,
    /// The name of the source's mark, if it keeps one.
    mark: Option<String>,
    /// The position of a source that does not.
    position: Option<Vec<u8>>,
    memories: Vec<Memory>,
    schema: Schema,
    /// The files that it has replaced, and goes on adding to.
    replaced: Vec<String>,
}

impl Stored for Checkpoint {
    const VERSION: u32 = 1;
}

/// The workflow step that the flow last finished, with its report.
#[derive(Serialize, Deserialize)]
pub(crate) struct Finished(pub String, pub crate::FlowReport);

impl Stored for Finished {
    const VERSION: u32 = 1;
}

/// What a fold or a block remembers.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Memory {
    /// Its block's name and unique label.
    name: String,
    label: String,
    saved: Vec<u8>,
}

/// The checkpoint to go on from, if any, and the source's position.
type StartingPoint = (Option<Arc<Checkpoint>>, Option<Vec<u8>>);

impl Checkpoint {
    /// The source's fields.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Whether a target that replaces has done so, and is added to from now on.
    pub fn has_replaced(&self, target: &str) -> bool {
        self.replaced.iter().any(|name| name == target)
    }

    /// Refuses a target that would replace its file with just the rest of the records.
    pub(crate) fn check_targets(&self, plan: &Plan) -> Result<(), Fault> {
        match plan.replaced().into_iter().find(|name| !self.has_replaced(name)) {
            Some(name) if !plan.nature.is_endless && !self.replaced.is_empty() => Err(Fault(format!(
                "an earlier run wrote its first {} records to {} and did not finish, so {name} would lack them; write there again, or run with --restart",
                self.records,
                self.replaced.join(", ")
            ))),
            _ => Ok(()),
        }
    }

    /// Where the flow starts, given the checkpoint that is saved.
    pub(crate) fn starting_point(
        shelf: &Shelf,
        plan: &Plan,
        checkpoint: Option<Arc<Checkpoint>>,
        restart: bool,
    ) -> Result<StartingPoint, Fault> {
        match (&plan.nature.positioning, checkpoint) {
            // Acknowledged messages do not come again, so the files that hold them are kept.
            (Positioning::Lasting(name), _) if restart && plan.nature.is_endless && plan.nature.is_consumed => {
                let position = shelf.frame(Kind::Mark, name)?;
                Ok((
                    position
                        .as_ref()
                        .map(|_| Arc::new(Checkpoint { replaced: plan.replaced(), ..Checkpoint::default() })),
                    position,
                ))
            }
            (_, _) if restart && plan.nature.is_endless => Ok((None, None)),
            (Positioning::Lasting(name), checkpoint) => Ok((
                checkpoint.filter(|checkpoint| checkpoint.mark.as_ref() == Some(name)),
                shelf.frame(Kind::Mark, name)?,
            )),
            (_, None) => Ok((None, None)),
            (Positioning::Resumable, Some(checkpoint)) if checkpoint.position.is_some() => {
                Ok((Some(checkpoint.clone()), checkpoint.position.clone()))
            }
            (_, Some(checkpoint)) => Err(Fault(format!(
                "an earlier run published {} records and did not finish, and this source has no position to go on from; \
                 run with --restart to start again from the first record",
                checkpoint.records
            ))),
        }
    }
}

/// The flow between two records.
pub(super) struct Snapshot {
    pub mark: Mark,
    pub checkpoint: Checkpoint,
}

impl Snapshot {
    /// The changes that save it. The checkpoint is kept only for a run that has not finished.
    pub fn changes(&self, plan: &Plan, is_unfinished: bool, replaced: Vec<String>) -> Result<Vec<Change>, Fault> {
        let (mut changes, mut checkpoint) = (Vec::new(), self.checkpoint.clone());
        match (&plan.nature.positioning, self.mark.position.clone()) {
            (Positioning::Lasting(name), frame) => {
                changes.extend(frame.map(|frame| Change { kind: Kind::Mark, name: name.clone(), frame: Some(frame) }));
                checkpoint.mark = Some(name.clone());
            }
            (_, position) => checkpoint.position = position,
        }
        if is_unfinished {
            (checkpoint.schema, checkpoint.replaced) = (plan.schema(), replaced);
            changes.push(Change::save(Kind::Checkpoint, "", &checkpoint)?);
        }
        Ok(changes)
    }
}

impl Committer {
    pub(super) fn memories(&self) -> Result<Vec<Memory>, Fault> {
        let (plan, mut memories) = (&self.with.plan, Vec::new());
        let memory = |block: u32, saved| {
            let BlockInfo { name, unique_label, .. } = &plan.blocks[block as usize];
            Memory { name: name.to_string(), label: unique_label.clone(), saved }
        };
        if plan.commit.is_some() {
            for (outlet, holding) in plan.outlets.iter().zip(&self.holdings) {
                memories.extend(
                    holding.fold.as_ref().map(|fold| fold.save()).transpose()?.map(|saved| memory(outlet.block, saved)),
                );
            }
            for step in &plan.all {
                memories.extend(step.block.save(self.records)?.map(|saved| memory(step.id, saved)));
            }
        }
        Ok(memories)
    }

    /// An exit goes back to an earlier record. Its last groups are published all the same, and must not come again.
    pub(super) fn keep_changes_since(&mut self, before: &[Memory]) -> Result<(), Fault> {
        let now = self.memories()?;
        let earlier = self.holdings.iter_mut().filter_map(|holding| holding.before_batch.as_mut());
        for snapshot in earlier.chain(&mut self.before_exit) {
            let each = snapshot.checkpoint.memories.iter_mut().zip(&now).zip(before);
            each.filter(|((_, now), before)| now != before).for_each(|((saved, now), _)| saved.clone_from(now));
        }
        Ok(())
    }

    pub(super) fn snapshot(&mut self) -> Result<Snapshot, Fault> {
        let memories = self.memories()?;
        let mark = self.with.cursor.as_mut().map(|cursor| cursor.mark()).transpose()?.unwrap_or_default();
        Ok(Snapshot { mark, checkpoint: Checkpoint { records: self.records, memories, ..Checkpoint::default() } })
    }

    /// Gives each memory to the block of its label, or else, since labels change, to one of its kind that has none.
    pub(super) fn restore(&mut self, checkpoint: &Checkpoint) -> Result<(), Fault> {
        let (mut keepers, mut strays) = (self.memories()?, Vec::new());
        for Memory { name, label, saved } in &checkpoint.memories {
            match keepers.extract_if(.., |keeper| keeper.label == *label && keeper.name == *name).next() {
                Some(_) => self.give_back(label, saved).map_err(|fault| {
                    Fault(format!("`{label}` cannot go on from the last run's checkpoint: {fault}; run with --restart"))
                })?,
                None => strays.push((name, label, saved)),
            }
        }
        for (name, label, saved) in strays {
            let takes_it = |keeper: &mut Memory| keeper.name == *name && self.give_back(&keeper.label, saved).is_ok();
            if keepers.extract_if(.., takes_it).next().is_none() {
                self.with.journal.warn(&format!(
                    "`{label}` is no longer in the flow, so what it held at the last checkpoint is dropped"
                ))?;
            }
        }
        Ok(())
    }

    fn give_back(&mut self, label: &str, saved: &[u8]) -> Result<(), Fault> {
        let plan = &self.with.plan;
        let is_its = |block: u32| plan.blocks[block as usize].unique_label == label;
        let mut folds = plan
            .outlets
            .iter()
            .zip(&mut self.holdings)
            .filter(|(outlet, _)| is_its(outlet.block))
            .filter_map(|(_, holding)| holding.fold.as_mut());
        match folds.next() {
            Some(fold) => fold.restore(saved),
            None => plan.all.iter().filter(|step| is_its(step.id)).try_for_each(|step| step.block.restore(saved)),
        }
    }
}
