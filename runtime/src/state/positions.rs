//! Each target's own position: the rows that it has from records which the source will give again.
//!
//! A position lists one record id for each such row. When those records come again, as many of their rows as are listed
//! are left out. So it does not matter in which order they come, or what has come between them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Params;
pub(crate) use super::trail::StoredRow;
use super::trail::{Trail, TrailEntry};
use crate::base::record_id::{FileId, Passed, RowOrigin};
use crate::base::{Fault, RecordId};
use crate::store::frame::Stored;
use crate::store::{Change, Kind, StateStore};

/// A row that an outlet has.
#[derive(Clone, Serialize, Deserialize)]
struct PublishedRow {
    is_group: bool,
    id: RecordId,
    file: FileId,
    stored: Option<Box<StoredRow>>,
    /// The record of this run that has been matched with it.
    #[serde(skip)]
    matched: Option<u64>,
    /// Whether that record has become an error row.
    #[serde(skip)]
    is_rejected: bool,
}

impl PublishedRow {
    fn is_passed(&self, passed: Passed) -> bool {
        self.matched.is_some_and(|record| {
            passed.has(RowOrigin { record, id: self.id, is_group: self.is_group, file: self.file })
        })
    }
}

/// One outlet's position, as it is stored.
#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// The workflow step whose `resume` it is for, if it is not for any run.
    only_for: Option<String>,
    rows: Vec<PublishedRow>,
    /// After how many of the records to come the groups among `rows` were given out.
    drains: Vec<u64>,
    /// Rows of records that have since become error rows. Only a replay goes by these.
    of_error_rows: Vec<PublishedRow>,
}

impl Stored for Position {
    const VERSION: u32 = 1;
}

/// One outlet of this run.
#[derive(Default)]
struct Outlet {
    /// The name under which its position is stored.
    name: String,
    /// The rows to leave out, sorted by id. Those of one id are matched in order.
    rows: Vec<PublishedRow>,
    /// In a run, the rows that are a replay's to match; in a replay, the position that is a run's.
    other: Position,
    is_stored: bool,
    /// How many rows have been left out.
    left_out: u64,
}

impl Outlet {
    /// The rows of one record that are not matched yet.
    fn unmatched(&mut self, origin: RowOrigin) -> &mut [PublishedRow] {
        let key = (origin.is_group, origin.id);
        let start = self.rows.partition_point(|row| ((row.is_group, row.id), row.matched.is_none()) < (key, true));
        let end = self.rows.partition_point(|row| (row.is_group, row.id) <= key);
        &mut self.rows[start..end]
    }
}

/// What a Write phase leaves for those who read the source again.
#[derive(Clone, Copy)]
pub(crate) struct Leaving<'a> {
    pub passed: Passed,
    /// For each outlet, whether the rows that it has taken in this phase are published and stay there.
    pub keeps_rows: &'a [bool],
    /// Whether records of earlier runs that have not come yet may still come.
    pub awaits_unmatched: bool,
    /// Whether those of files that this run has not met may, as a file that is out of its drop folder to be mended.
    pub awaits_other_files: bool,
    /// Whether the groups that were published will be made again, whole, to take the place of their rows.
    pub remakes_groups: bool,
    /// The record after which all open groups were given out, if they were.
    pub drained_after: Option<u64>,
    pub only_for: Option<&'a str>,
    /// For each outlet, whether it publishes this phase's rows and a replay would give it an error row's again.
    pub is_replayed_to: &'a [bool],
}

/// The positions of all of a flow's outlets.
#[derive(Default)]
pub(crate) struct Positions {
    outlets: Vec<Outlet>,
    /// The records after which an earlier run gave out its groups, and this one must too.
    drains: Vec<u64>,
    /// How many of those have been reached.
    drains_done: usize,
    /// The names of stored positions that no outlet has any more, each with whether this run would have gone by it.
    orphans: Vec<(String, bool)>,
    /// The files that this run has read, if some outlet is ahead.
    files: HashSet<FileId>,
    /// `None` in a flow that never goes back past a published row.
    trail: Option<Trail>,
    /// The error rows since the last Write phase, if there is a trail. One that a batch has refused is in other targets.
    rejected: HashSet<(u64, RecordId)>,
    /// For the record that is being run: what its blocks with `as` have stored so far.
    stored: Vec<(usize, StoredRow)>,
    is_replay: bool,
}

/// Which stored positions a run goes by.
#[derive(Clone, Copy)]
pub(crate) enum Reading<'a> {
    /// It goes on after this many records, as this step of a workflow.
    GoesOn {
        records: u64,
        step: Option<&'a str>,
    },
    Restart,
    Replay,
}

impl Positions {
    /// `names` has one for each outlet. As with marks, each set of values of the source's params has its own positions.
    pub fn load(
        state_store: &StateStore,
        names: Vec<String>,
        params: &Params,
        reading: Reading,
        may_go_back: bool,
    ) -> Result<Positions, Fault> {
        let suffix = params.suffix();
        let mut positions = Positions {
            outlets: names.into_iter().map(|name| Outlet { name: name + &suffix, ..Outlet::default() }).collect(),
            trail: may_go_back.then(Trail::default),
            is_replay: matches!(reading, Reading::Replay),
            ..Positions::default()
        };
        for (name, mut position) in state_store.all::<Position>(Kind::Position)? {
            let applies = match reading {
                Reading::GoesOn { step, .. } => position.only_for.is_none() || position.only_for.as_deref() == step,
                Reading::Restart | Reading::Replay => false,
            };
            let Some(outlet) = positions.outlets.iter_mut().find(|outlet| outlet.name == name) else {
                if Params::suffix_of(&name) == suffix && !positions.is_replay {
                    positions.orphans.push((name, applies && !position.rows.is_empty()));
                }
                continue;
            };
            match reading {
                Reading::Replay => outlet.rows = std::mem::take(&mut position.of_error_rows),
                Reading::GoesOn { records, .. } if applies => {
                    outlet.rows = std::mem::take(&mut position.rows);
                    positions.drains.extend(position.drains.iter().map(|after| records + after));
                }
                Reading::GoesOn { .. } | Reading::Restart => position.rows = Vec::new(),
            }
            outlet.rows.sort_by_key(|row| (row.is_group, row.id));
            outlet.other = position;
            outlet.is_stored = true;
        }
        positions.drains.sort_unstable();
        positions.drains.dedup();
        Ok(positions)
    }

    /// The name of a target that is ahead of the source, and that the flow no longer has under that name.
    pub fn stray(&self) -> Option<&str> {
        self.orphans.iter().find(|(_, applies)| *applies).map(|(name, _)| name.as_str())
    }

    /// The outlet starts from nothing in this run, so what it had is of no account.
    pub fn clear(&mut self, outlet: usize) {
        self.outlets[outlet].rows.clear();
    }

    pub fn note_file(&mut self, name: &str) {
        if self.outlets.iter().any(|outlet| outlet.is_stored) {
            self.files.insert(FileId::of(Some(name)));
        }
    }

    /// Whether it has a use for the ids of records.
    pub fn is_in_use(&self) -> bool {
        self.is_noting() || (0..self.outlets.len()).any(|outlet| self.is_ahead(outlet))
    }

    pub fn is_stored(&self) -> bool {
        !self.orphans.is_empty() || self.outlets.iter().any(|outlet| outlet.is_stored)
    }

    pub fn is_noting(&self) -> bool {
        self.trail.is_some()
    }

    /// Whether an outlet has rows of records that may come again.
    pub fn is_ahead(&self, outlet: usize) -> bool {
        self.outlets.get(outlet).is_some_and(|outlet| !outlet.rows.is_empty())
    }

    /// If the outlet already has this row: what it stored. The row is then to be left out.
    pub fn already_has(&mut self, outlet: usize, origin: RowOrigin) -> Option<StoredRow> {
        let outlet = self.outlets.get_mut(outlet)?;
        let row = outlet.unmatched(origin).first_mut()?;
        row.matched = Some(origin.record);
        let stored = row.stored.as_deref().cloned().unwrap_or_default();
        outlet.left_out += 1;
        Some(stored)
    }

    /// How many rows have been left out for an outlet.
    pub fn left_out(&self, outlet: usize) -> u64 {
        self.outlets.get(outlet).map_or(0, |outlet| outlet.left_out)
    }

    pub fn start_record(&mut self) {
        self.stored.clear();
    }

    /// A block with `as` has stored a row of the record that is being run.
    pub fn note_stored(&mut self, outlet: usize, row: StoredRow) {
        self.stored.push((outlet, row));
    }

    /// An outlet has taken a row.
    pub fn note(&mut self, outlet: usize, origin: RowOrigin) -> Result<(), Fault> {
        let Some(trail) = &mut self.trail else { return Ok(()) };
        let stored = self.stored.iter().position(|(its, _)| *its == outlet).map(|at| self.stored.remove(at).1);
        trail.push(&TrailEntry { outlet, origin, stored })
    }

    /// A record has become an error row. Its replay must not write again what an earlier run has published of it.
    /// `is_replayed_to` says which outlets a replay gives rows to.
    pub fn reject(&mut self, origin: RowOrigin, is_replayed_to: impl Fn(usize) -> bool) {
        if self.trail.is_some() && !origin.is_group {
            self.rejected.insert((origin.record, origin.id));
        }
        for (_, outlet) in self.outlets.iter_mut().enumerate().filter(|(at, _)| is_replayed_to(*at)) {
            let key = (origin.is_group, origin.id);
            let start = outlet.rows.partition_point(|row| (row.is_group, row.id) < key);
            let of_its_id = outlet.rows[start..].iter_mut().take_while(|row| (row.is_group, row.id) == key);
            let mut own: Vec<&mut PublishedRow> =
                of_its_id.filter(|row| row.matched.is_none_or(|by| by == origin.record)).collect();
            // If it had got as far as this outlet, the unmatched rows are those of an equal record.
            if own.iter().any(|row| row.matched.is_some()) {
                own.retain(|row| row.matched.is_some());
            }
            for row in own {
                row.matched = Some(origin.record);
                row.is_rejected = true;
            }
        }
    }

    /// The next record after which all open groups must be given out, as an earlier run's exit gave them.
    pub fn next_drain(&self) -> Option<u64> {
        self.drains.get(self.drains_done).copied()
    }

    pub fn pass_drain(&mut self) {
        self.drains_done += 1;
    }

    /// An outlet that has groups which this run has not made again, once it should have.
    pub fn unmatched_groups(&self) -> Option<usize> {
        self.outlets.iter().position(|outlet| outlet.rows.iter().any(|row| row.is_group && row.matched.is_none()))
    }

    /// Whether an outlet has rows of records that have not reached it in this run.
    pub fn has_unmatched(&self, outlet: usize) -> bool {
        self.outlets.get(outlet).is_some_and(|outlet| outlet.rows.iter().any(|row| row.matched.is_none()))
    }

    /// The changes that save every outlet's position, each with its outlet if it has one.
    pub fn changes(&mut self, leaving: Leaving) -> Result<Vec<(Option<usize>, Change)>, Fault> {
        let mut new_rows = vec![Vec::new(); self.outlets.len()];
        let mut of_error_rows = new_rows.clone();
        if let Some(trail) = &mut self.trail
            && (leaving.keeps_rows.contains(&true) || !self.rejected.is_empty())
        {
            trail.read(|TrailEntry { outlet, origin, stored }| {
                let RowOrigin { is_group, id, file, record } = origin;
                let row = PublishedRow {
                    is_group,
                    id,
                    file,
                    stored: stored.map(Box::new),
                    matched: None,
                    is_rejected: false,
                };
                if !leaving.passed.has(origin) {
                    if leaving.keeps_rows[outlet] && !(is_group && leaving.remakes_groups) {
                        new_rows[outlet].push(row);
                    }
                } else if leaving.is_replayed_to[outlet] && self.rejected.contains(&(record, id)) {
                    of_error_rows[outlet].push(row);
                }
            })?;
        }
        for (outlet, mut rows) in self.outlets.iter_mut().zip(of_error_rows) {
            outlet.is_stored |= !rows.is_empty();
            outlet.other.of_error_rows.append(&mut rows);
        }
        let mut changes = Vec::new();
        for (at, (outlet, new_rows)) in self.outlets.iter().zip(new_rows).enumerate() {
            if !outlet.is_stored && new_rows.is_empty() {
                continue;
            }
            let position = self.position_of(outlet, new_rows, leaving);
            let change = if position.rows.is_empty() && position.of_error_rows.is_empty() {
                Change::forget(Kind::Position, &outlet.name)
            } else {
                Change::save(Kind::Position, &outlet.name, &position)?
            };
            changes.push((Some(at), change));
        }
        changes.extend(self.orphans.iter().map(|(name, _)| (None, Change::forget(Kind::Position, name))));
        Ok(changes)
    }

    fn position_of(&self, outlet: &Outlet, mut new_rows: Vec<PublishedRow>, leaving: Leaving) -> Position {
        let mut rows = Vec::new();
        let mut of_error_rows = outlet.other.of_error_rows.clone();
        for row in &outlet.rows {
            let is_elsewhere = row.file != FileId::of(None) && !self.files.contains(&row.file);
            let may_come = leaving.awaits_unmatched || (leaving.awaits_other_files && is_elsewhere);
            if !row.is_passed(leaving.passed) && (row.matched.is_some() || may_come) {
                rows.push(row.clone());
            } else if row.is_rejected {
                of_error_rows.push(row.clone());
            }
        }
        rows.append(&mut new_rows);
        if self.is_replay {
            of_error_rows.append(&mut rows);
            let Position { only_for, rows, drains, .. } = &outlet.other;
            return Position { only_for: only_for.clone(), rows: rows.clone(), drains: drains.clone(), of_error_rows };
        }
        let mut drains = Vec::new();
        if rows.iter().any(|row| row.is_group) {
            let all = self.drains.iter().copied().chain(leaving.drained_after);
            drains.extend(all.filter_map(|record| record.checked_sub(leaving.passed.records)));
        }
        Position { only_for: leaving.only_for.map(str::to_owned), rows, drains, of_error_rows }
    }

    /// After a checkpoint: forgets what it has passed.
    pub fn move_on(&mut self, passed: Passed) {
        for outlet in &mut self.outlets {
            let done = outlet.rows.extract_if(.., |row| row.is_passed(passed));
            outlet.other.of_error_rows.extend(done.filter(|row| row.is_rejected));
        }
        self.rejected.clear();
        self.drains.drain(..std::mem::take(&mut self.drains_done));
        if let Some(trail) = &mut self.trail {
            *trail = Trail::default();
        }
    }
}

/// The changes that forget which groups a flow's targets have, so that they are published again.
pub fn forget_groups(state_store: &StateStore) -> Result<Vec<Change>, Fault> {
    let mut changes = Vec::new();
    for (name, mut position) in state_store.all::<Position>(Kind::Position)? {
        if position.rows.extract_if(.., |row| row.is_group).count() > 0 {
            position.drains.clear();
            changes.push(Change::save(Kind::Position, &name, &position)?);
        }
    }
    Ok(changes)
}

/// For each of a flow's targets that is ahead of its source: its name, and by how many rows.
pub fn targets_ahead(state_store: &StateStore) -> Result<Vec<(String, usize)>, Fault> {
    let positions = state_store.all::<Position>(Kind::Position)?.into_iter();
    Ok(positions.map(|(name, position)| (name, position.rows.len() + position.of_error_rows.len())).collect())
}
