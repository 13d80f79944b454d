//! What an intent records of a staged file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use weir_runtime::publish::{Participant, ParticipantKind};
use weir_runtime::store::frame::{self, Older, Stored, Unread};
use weir_runtime::{Environment, Fault};

use super::append::{Append, AppendPlan};
use super::replace::{Replace, ReplacePlan};
use super::target_file::TargetFile;
use crate::files::storage::AllowedChanges;

pub(in crate::files) static FILE: ParticipantKind = ParticipantKind { name: "file", recover, sweep };

#[derive(Serialize, Deserialize)]
pub(super) enum FileRecipe {
    Replace(ReplacePlan),
    Append(AppendPlan),
    /// An append of version 1: the whole staged file, at this length of the target.
    BareAppend(TargetFile, PathBuf, u64),
}

impl Stored for FileRecipe {
    const VERSION: u32 = 2;

    /// Version 1 had no preconditions.
    fn upgrade(older: Older) -> Result<FileRecipe, Unread> {
        let (staged, path, shown, append_at): (PathBuf, PathBuf, String, Option<u64>) = older.read()?;
        let target = TargetFile::new(path, shown, AllowedChanges::Anything);
        Ok(match append_at {
            Some(at) => FileRecipe::BareAppend(target, staged, at),
            None => FileRecipe::Replace(ReplacePlan { target, staged, files: None }),
        })
    }
}

fn recover(saved: &[u8], _: &Environment) -> Result<Box<dyn Participant>, Fault> {
    Ok(match frame::decode(saved)? {
        FileRecipe::Replace(plan) => Box::new(Replace::recovered(plan)),
        FileRecipe::Append(plan) => Box::new(Append::recovered(plan)),
        FileRecipe::BareAppend(target, staged, at) => {
            Box::new(Append::recovered(AppendPlan::of_whole_file(target, staged, at)?))
        }
    })
}

/// What cannot be removed is only a hidden file, and fails no flow.
fn sweep(place: &[u8], environment: &Environment) {
    if place.starts_with(b"/") && place.ends_with(super::staged::SUFFIX.as_bytes()) {
        let _ = std::fs::remove_file(OsStr::from_bytes(place));
    } else {
        let _ = super::lock::sweep(place, &environment.cancel);
    }
}
