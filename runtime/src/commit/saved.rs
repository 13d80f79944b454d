//! What a flow saves with its data, so that a later run can go on from there.

use serde::{Deserialize, Serialize};

use super::Committer;
use crate::source::{Mark, Positioning};
use crate::store::{Change, Kind, Shelf};
use crate::{Fault, Plan};

/// A run that has published a part of its source.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub records: u64,
    /// The name of the source's mark, if it keeps one.
    mark: Option<String>,
    /// The position of a source that does not.
    position: Option<Vec<u8>>,
    /// What folds and blocks remember, by the labels of their blocks.
    memories: Memories,
}

type Memories = Vec<(String, Vec<u8>)>;

impl Checkpoint {
    /// The checkpoint to go on from, if any, and the source's position.
    pub(crate) fn load(
        shelf: &Shelf,
        plan: &Plan,
        restart: bool,
    ) -> Result<(Option<Checkpoint>, Option<Vec<u8>>), Fault> {
        let checkpoint: Option<Checkpoint> = if restart { None } else { shelf.get(Kind::Checkpoint, "")? };
        match (&plan.nature.positioning, checkpoint) {
            // Acknowledged messages do not come again, so the files that hold them are kept.
            (Positioning::Lasting(name), _) if restart && plan.nature.is_endless && plan.nature.is_consumed => {
                let position = shelf.frame(Kind::Mark, name)?;
                Ok((position.as_ref().map(|_| Checkpoint::default()), position))
            }
            (_, _) if restart && plan.nature.is_endless => Ok((None, None)),
            (Positioning::Lasting(name), checkpoint) => Ok((
                checkpoint.filter(|checkpoint| checkpoint.mark.as_ref() == Some(name)),
                shelf.frame(Kind::Mark, name)?,
            )),
            (_, None) => Ok((None, None)),
            (Positioning::Resumable, Some(checkpoint)) if checkpoint.position.is_some() => {
                Ok((Some(checkpoint.clone()), checkpoint.position))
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
    pub fn changes(&self, plan: &Plan, is_unfinished: bool) -> Result<Vec<Change>, Fault> {
        let (mut changes, mut checkpoint) = (Vec::new(), self.checkpoint.clone());
        match (&plan.nature.positioning, self.mark.position.clone()) {
            (Positioning::Lasting(name), frame) => {
                changes.extend(frame.map(|frame| Change { kind: Kind::Mark, name: name.clone(), frame: Some(frame) }));
                checkpoint.mark = Some(name.clone());
            }
            (_, position) => checkpoint.position = position,
        }
        if is_unfinished {
            changes.push(Change::save(Kind::Checkpoint, "", &checkpoint)?);
        }
        Ok(changes)
    }
}

impl Committer {
    pub(super) fn memories(&self) -> Result<Memories, Fault> {
        let plan = &self.with.plan;
        let mut memories = Vec::new();
        if plan.commit.is_some() {
            let name = |block: u32| plan.blocks[block as usize].unique_label.clone();
            for (outlet, holding) in plan.outlets.iter().zip(&self.holdings) {
                memories.extend(
                    holding.fold.as_ref().map(|fold| fold.save()).transpose()?.map(|saved| (name(outlet.block), saved)),
                );
            }
            for step in &plan.all {
                memories.extend(step.block.save(self.records)?.map(|saved| (name(step.id), saved)));
            }
        }
        Ok(memories)
    }

    /// An exit goes back to an earlier record. Its last groups are published all the same, and must not come again.
    pub(super) fn keep_changes_since(&mut self, before: &Memories) -> Result<(), Fault> {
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

    pub(super) fn restore(&mut self, checkpoint: &Checkpoint) -> Result<(), Fault> {
        let plan = &self.with.plan;
        for (name, saved) in &checkpoint.memories {
            let is_its = |block: u32| plan.blocks[block as usize].unique_label == *name;
            let mut folds = plan
                .outlets
                .iter()
                .zip(&mut self.holdings)
                .filter(|(outlet, _)| is_its(outlet.block))
                .filter_map(|(_, holding)| holding.fold.as_mut());
            let restored = match folds.next() {
                Some(fold) => fold.restore(saved),
                None => plan.all.iter().filter(|step| is_its(step.id)).try_for_each(|step| step.block.restore(saved)),
            };
            restored.map_err(|fault| {
                Fault(format!("`{name}` cannot go on from the last run's checkpoint: {fault}; run with --restart"))
            })?;
        }
        Ok(())
    }
}
