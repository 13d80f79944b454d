//! What must hold at a history's end: every target has each record exactly once.
//!
//! No target ever has a record twice, except standard output. A target may lack one only for a reason that the docs
//! give, and `Expected` collects those reasons as the history goes.

use std::collections::{BTreeMap, BTreeSet};

use super::app::{App, Target};
use super::records::{Id, Record};
use super::targets::Targets;

#[derive(Default)]
pub struct Expected {
    /// Records that a target need not have.
    excused: BTreeSet<(Target, Id)>,
    /// Records that no target need have.
    withdrawn: BTreeSet<Id>,
    /// Records that may have been error rows.
    pub rejected: BTreeSet<Id>,
    /// Records that a replay has published, and so were error rows.
    pub replayed: BTreeSet<Id>,
    /// The second app's records.
    pub others: Vec<Id>,
    /// What a reader has found in each replaced target after the starts that succeeded.
    found: BTreeMap<Target, BTreeSet<Id>>,
    /// The records of each killed run that may have been complete. The next run replaces them before anyone looks.
    killed_loads: Vec<Vec<Id>>,
    /// Whether two records with one key may have been read by runs that do not share their unique keys.
    pub may_forget_keys: bool,
}

impl Expected {
    pub fn excuse(&mut self, targets: impl IntoIterator<Item = Target>, ids: impl IntoIterator<Item = Id> + Clone) {
        for target in targets {
            self.excused.extend(ids.clone().into_iter().map(|id| (target, id)));
        }
    }

    pub fn withdraw(&mut self, ids: impl IntoIterator<Item = Id>) {
        self.withdrawn.extend(ids);
    }

    pub fn is_withdrawn(&self, id: Id) -> bool {
        self.withdrawn.contains(&id)
    }

    pub fn note_killed_load(&mut self, ids: &[Id]) {
        self.killed_loads.push(ids.to_vec());
    }

    /// Looks at the replaced targets after a run that succeeded.
    pub fn look_after_run(&mut self, app: &App, targets: &Targets) -> Result<(), String> {
        let killed_loads = std::mem::take(&mut self.killed_loads);
        for &target in app.targets.iter().filter(|target| target.is_replaced()) {
            let ids = once_each(target, targets.ids(target)?)?;
            let found = self.found.entry(target).or_default();
            for load in &killed_loads {
                // A load is replaced whole or not at all.
                if !load.iter().any(|id| ids.contains(id) && !found.contains(id)) {
                    self.excused.extend(load.iter().map(|id| (target, *id)));
                }
            }
            found.extend(ids);
        }
        Ok(())
    }

    /// A replay adds to replaced targets, which may hold a part of an unfinished run too.
    pub fn look_after_replay(&mut self, app: &App, targets: &Targets) -> Result<(), String> {
        for &target in app.targets.iter().filter(|target| target.is_replaced()) {
            let ids = once_each(target, targets.ids(target)?)?;
            self.found.entry(target).or_default().extend(ids.intersection(&self.rejected));
        }
        Ok(())
    }

    /// What holds even after a refusal.
    pub fn check_nothing_is_doubled(&self, app: &App, targets: &Targets) -> Result<(), String> {
        for &target in app.targets.iter().filter(|target| **target != Target::Printed) {
            once_each(target, targets.ids(target)?)?;
            if let Some(parent) = target.parent() {
                let given = targets.given_ids(parent)?;
                if let Some((id, _)) = targets.given_ids(target)?.iter().find(|pair| !given.contains(pair)) {
                    return Err(format!(
                        "a stored id is wrong: {target:?} has one for record {id} that it was not given"
                    ));
                }
            }
        }
        once_each("errors.to", targets.error_ids()?).map(drop)
    }

    /// The records that each target should have and does not.
    pub fn lacking(&self, app: &App, records: &[Record], targets: &Targets) -> Result<Vec<(Target, Id)>, String> {
        let set_aside = targets.ids(Target::Duplicates)?;
        let mut lacking = Vec::new();
        let mut is_past_exception = false;
        for &target in &app.targets {
            let mut has = targets.ids(target)?;
            if target.is_replaced() {
                has = self.found.get(&target).into_iter().flatten().copied().collect();
            }
            let mut wanted: Vec<Id> = match target {
                Target::Duplicates if self.may_forget_keys => Vec::new(),
                Target::Duplicates => records.iter().filter(|it| it.code != it.id).map(|it| it.id).collect(),
                _ => {
                    records.iter().map(|it| it.id).filter(|id| !(is_past_exception && set_aside.contains(id))).collect()
                }
            };
            if target == Target::Appended {
                wanted.extend(&self.others);
            }
            wanted.retain(|id| {
                !has.contains(id) && !self.withdrawn.contains(id) && !self.excused.contains(&(target, *id))
            });
            lacking.extend(wanted.into_iter().map(|id| (target, id)));
            is_past_exception |= target == Target::Duplicates;
        }
        Ok(lacking)
    }

    /// Only records with a repeated key are set aside, and `errors.to` has the error rows and no others.
    pub fn check_side_targets(&self, app: &App, records: &[Record], targets: &Targets) -> Result<(), String> {
        let is_unique = |id: &&Id| records.iter().any(|record| record.id == **id && record.code == record.id);
        if let Some(id) = targets.ids(Target::Duplicates)?.iter().find(is_unique) {
            return Err(format!("a record is taken for its own duplicate: record {id}"));
        }
        let errors = targets.error_ids()?;
        if let Some(id) = errors.iter().find(|id| !self.rejected.contains(id)) {
            return Err(format!("a sound record is an error row: errors.to has record {id}"));
        }
        match self.replayed.iter().find(|id| app.publishes_errors && !errors.contains(id)) {
            Some(id) => Err(format!("an error row is lost: errors.to lacks record {id}")),
            None => Ok(()),
        }
    }
}

fn once_each(target: impl std::fmt::Debug, ids: Vec<Id>) -> Result<BTreeSet<Id>, String> {
    let distinct = BTreeSet::from_iter(ids.iter().copied());
    if distinct.len() < ids.len() {
        return Err(format!("a record is doubled in {target:?}: it has {ids:?}"));
    }
    Ok(distinct)
}
