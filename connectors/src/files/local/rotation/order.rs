//! Which rotation comes after the one that has been read. Names give the order, and times must bear it out.

use serde::{Deserialize, Serialize};

use super::names::{FolderEntry, RotationIndex};
use crate::files::local::file_id::{FileId, FileTime};

/// How many of the latest older rotations are remembered.
const REMEMBERED: usize = 32;

/// What came before the file that is being read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::files) struct EarlierFiles {
    /// The time of the last file that was opened under the followed name. No later file is older.
    since: FileTime,
    /// The rotations that were there then, and those that have been read since.
    older: Vec<FileId>,
}

impl EarlierFiles {
    /// That of a file whose time is `since`, and which comes after all of `files`.
    pub fn new<'a>(since: FileTime, files: impl IntoIterator<Item = &'a FolderEntry>) -> EarlierFiles {
        let mut past = EarlierFiles { since, older: Vec::new() };
        for file in files.into_iter().filter(|file| file.label.is_some()) {
            past.add(file);
        }
        past
    }

    pub fn add(&mut self, file: &FolderEntry) {
        self.older.push(file.id);
        if self.older.len() > REMEMBERED {
            self.older.remove(0);
        }
    }

    fn has(&self, file: &FolderEntry) -> bool {
        // Compressing a file keeps only its time.
        let may_be_compressed_since = file.compression.is_some() && file.id.modified <= self.since;
        self.older.iter().any(|old| *old == file.id || (may_be_compressed_since && old.modified == file.id.modified))
    }

    /// Whether it may be the file that is being read, or a later one.
    pub fn is_recent(&self, file: &FolderEntry) -> bool {
        file.id.modified >= self.since
    }

    pub fn is_new(&self, file: &FolderEntry) -> bool {
        self.is_recent(file) && !self.has(file)
    }
}

/// The rotation to read next, `None` for the file that has the followed name, or why records would be missed.
type Next<'a> = Result<Option<&'a FolderEntry>, String>;

/// `finished` is the file that has been read, if it is still among `files`.
pub(in crate::files) fn next_after<'a>(
    finished: Option<&FolderEntry>,
    files: &'a [FolderEntry],
    past: &EarlierFiles,
) -> Next<'a> {
    let others = files.iter().filter(|file| finished.is_none_or(|finished| finished.path != file.path));
    let has_new_records = |file: &FolderEntry| past.is_new(file) && !file.is_empty();
    let Some((finished, label)) = finished.and_then(|file| Some((file, file.label.as_ref()?))) else {
        return match others.into_iter().find(|file| file.is_named_as_rotation() && has_new_records(file)) {
            Some(file) => Err(format!(
                "{} is new, and the file that was read last is not among the rotations, so some may be missing",
                file.name()
            )),
            None => Ok(None),
        };
    };
    let mut series = Vec::new();
    for file in others {
        match &file.label {
            Some(other) if other.is_like(label) => series.push((&other.place, file)),
            Some(other) if !other.is_before_extension && has_new_records(file) => {
                return Err(unordered(finished, file));
            }
            _ => {}
        }
    }
    series.sort_by_key(|(place, _)| *place);
    let (below, above) = series.split_at(series.partition_point(|(place, _)| **place < label.place));
    let files_of = |part: &[(&RotationIndex, &'a FolderEntry)]| part.iter().map(|(_, file)| *file).collect::<Vec<_>>();
    match label.place {
        RotationIndex::Number(_) => {
            next_by_number(finished, files_of(below).pop(), above.first().map(|(_, file)| *file), past)
        }
        RotationIndex::Date(_) => next_by_date(finished, &files_of(below), &files_of(above), past),
        RotationIndex::Other(_) => match series.iter().find(|(_, file)| has_new_records(file)) {
            Some((_, file)) => Err(unordered(finished, file)),
            None => Ok(None),
        },
    }
}

fn unordered(finished: &FolderEntry, other: &FolderEntry) -> String {
    format!("the order of {} and {} cannot be told from their names and times", finished.name(), other.name())
}

/// Whether `other` was written after `finished`. The time of a compressed file may only be that of its compression.
fn is_written_after(other: &FolderEntry, finished: &FolderEntry, past: &EarlierFiles) -> bool {
    past.is_new(other) && other.compression.is_none() && other.id.modified > finished.id.modified
}

fn next_by_date<'a>(
    finished: &FolderEntry,
    earlier: &[&FolderEntry],
    later: &[&'a FolderEntry],
    past: &EarlierFiles,
) -> Next<'a> {
    if let Some(other) = earlier.iter().find(|other| is_written_after(other, finished, past)) {
        return Err(unordered(finished, other));
    }
    match later.iter().find(|other| !past.has(other)) {
        Some(other) if !past.is_new(other) => Err(unordered(finished, other)),
        next => Ok(next.copied()),
    }
}

fn number_of(file: &FolderEntry) -> u64 {
    match file.label.as_ref().map(|label| &label.place) {
        Some(RotationIndex::Number(number)) => *number,
        _ => 0,
    }
}

/// Most tools count down to the newest file, and some count up. `lower` and `higher` have the nearest numbers.
fn next_by_number<'a>(
    finished: &FolderEntry,
    lower: Option<&'a FolderEntry>,
    higher: Option<&'a FolderEntry>,
    past: &EarlierFiles,
) -> Next<'a> {
    let gone = || format!("the rotation that came after {} is gone", finished.name());
    let without_gap = |next: &'a FolderEntry| match number_of(next).abs_diff(number_of(finished)) {
        1 => Ok(Some(next)),
        _ => Err(gone()),
    };
    let higher = higher.filter(|higher| past.is_new(higher));
    match (lower, higher) {
        // It counts up.
        (Some(lower), higher) if past.has(lower) => higher.map_or(Ok(None), without_gap),
        (Some(lower), _) if !past.is_new(lower) => Err(unordered(finished, lower)),
        (Some(_), Some(higher)) if is_written_after(higher, finished, past) => Err(unordered(finished, higher)),
        (Some(lower), _) => without_gap(lower),
        // There was no older file for it to be.
        (None, Some(higher)) if past.older.is_empty() => without_gap(higher),
        (None, _) if number_of(finished) > 1 => Err(gone()),
        (None, Some(higher)) if higher.id.modified > finished.id.modified => {
            // An older file is compressed when the next one is rotated.
            let is_older = higher.compression.is_some() && finished.compression.is_none();
            if is_older { Ok(None) } else { Err(unordered(finished, higher)) }
        }
        (None, _) => Ok(None),
    }
}
