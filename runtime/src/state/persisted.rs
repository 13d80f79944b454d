//! The groups that a block carries from one run into the next.
//!
//! They are kept apart from the checkpoint, which they outlast. Every Write phase saves them with the source's position,
//! so they hold just the records that no later run goes on to read.

use serde::{Deserialize, Serialize};

use super::Series;
use crate::base::Fault;
use crate::store::frame::Stored;
use crate::store::{Change, Kind, StateStore};

/// A block's groups at one Write phase. The default is that of a block which has saved none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// See [`crate::traits::Fold::save`].
    pub head: Option<Vec<u8>>,
    pub series: Series,
    pub groups: u64,
}

/// What is stored for one block, under its unique label.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Persisted {
    /// The settings under which the groups were made.
    pub definition: String,
    pub latest: Snapshot,
    /// For a source that keeps no position: the groups before its first record, for a run that starts the load over.
    pub before_load: Option<Snapshot>,
    /// Whether `latest` has records which a run that ignores the checkpoint reads again.
    pub needs_checkpoint: bool,
}

impl Stored for Persisted {
    const VERSION: u32 = 1;
}

impl Persisted {
    pub fn series(&self) -> impl Iterator<Item = Series> {
        std::iter::once(&self.latest).chain(&self.before_load).map(|snapshot| snapshot.series)
    }
}

/// One block's persisted groups, as users are shown them.
pub struct PersistedGroups {
    pub label: String,
    pub definition: String,
    pub groups: u64,
    /// The changes that forget them.
    pub reset: Vec<Change>,
}

pub fn persisted_groups(state_store: &StateStore) -> Result<Vec<PersistedGroups>, Fault> {
    let segments = state_store.names(Kind::Segment)?;
    let mut all = Vec::new();
    for (label, persisted) in state_store.all::<Persisted>(Kind::Persisted)? {
        let own = segments.iter().filter(|name| persisted.series().any(|series| series.has(name)));
        let mut reset: Vec<Change> = own.map(|name| Change::forget(Kind::Segment, name)).collect();
        reset.push(Change::forget(Kind::Persisted, &label));
        all.push(PersistedGroups { label, definition: persisted.definition, groups: persisted.latest.groups, reset });
    }
    Ok(all)
}

/// The changes that forget a checkpoint, and leave the persisted groups.
pub fn forget_checkpoint(state_store: &StateStore) -> Result<Vec<Change>, Fault> {
    let persisted = state_store.all::<Persisted>(Kind::Persisted)?;
    let in_use: Vec<Series> = persisted.iter().flat_map(|(_, persisted)| persisted.series()).collect();
    let mut changes = super::forget_other_segments(state_store, &in_use)?;
    changes.push(Change::forget(Kind::Checkpoint, ""));
    Ok(changes)
}

/// The changes that give another store the persisted groups, for a preview that has the marks but no checkpoint.
pub fn copy_persisted(state_store: &StateStore) -> Result<Vec<Change>, Fault> {
    let segments = state_store.names(Kind::Segment)?;
    let mut changes = Vec::new();
    for (label, persisted) in state_store.all::<Persisted>(Kind::Persisted)? {
        let latest = match persisted.before_load {
            Some(before_load) if persisted.needs_checkpoint => before_load,
            _ => persisted.latest,
        };
        for name in segments.iter().filter(|name| latest.series.has(name)) {
            changes.push(Change {
                kind: Kind::Segment,
                name: name.clone(),
                frame: state_store.frame(Kind::Segment, name)?,
            });
        }
        let copy = Persisted { definition: persisted.definition, latest, ..Persisted::default() };
        changes.push(Change::save(Kind::Persisted, &label, &copy)?);
    }
    Ok(changes)
}
