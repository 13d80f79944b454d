//! Replacing a file, by renaming the staged one over it.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use weir_runtime::publish::{CommitOrder, Fate, Participant, Recipe};
use weir_runtime::store::frame;
use weir_runtime::{Cancel, Fault};

use super::lock::{PhaseProgress, TargetLock};
use super::recipe::{FILE, FileRecipe};
use super::staged::StagedFile;
use super::stamp::{Stamp, end_of};
use super::sync_folder_of;
use super::target_file::TargetFile;
use crate::files::local::file_id::FileId;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReplacePlan {
    pub target: TargetFile,
    pub staged: PathBuf,
    /// `None` until it is prepared, and in a recipe of version 1.
    pub files: Option<PreparedVersions>,
}

/// The files as the phase found them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct PreparedVersions {
    staged: FileId,
    target: Option<FileId>,
}

pub(in crate::files) struct Replace {
    plan: ReplacePlan,
    /// `None` in a recovery.
    staged: Option<StagedFile>,
    lock: Option<TargetLock>,
    stamp: Option<Stamp>,
}

impl Replace {
    pub fn new(target: TargetFile, staged: StagedFile) -> Replace {
        let plan = ReplacePlan { target, staged: staged.path().to_owned(), files: None };
        Replace { plan, staged: Some(staged), lock: None, stamp: None }
    }

    pub(super) fn recovered(plan: ReplacePlan) -> Replace {
        Replace { plan, staged: None, lock: None, stamp: None }
    }

    fn lock(&mut self, cancel: &Cancel) -> io::Result<&mut TargetLock> {
        let lock = match self.lock.take() {
            Some(lock) => lock,
            None => TargetLock::for_replacing(&self.plan.target.path, &self.plan.staged, cancel)?,
        };
        Ok(self.lock.insert(lock))
    }

    fn note_files(&mut self, cancel: &Cancel) -> io::Result<()> {
        let Some(staged) = &mut self.staged else { return Ok(()) };
        let file = staged.sync()?;
        let staged = FileId::of(&file.metadata()?);
        self.stamp = Some(Stamp::new(staged.len, &end_of(file, 0, staged.len)?));
        let lock = self.lock(cancel)?;
        lock.is_kept = false;
        lock.note(PhaseProgress::Renaming(staged))?;
        self.plan.files = Some(PreparedVersions { staged, target: FileId::at(&self.plan.target.path)? });
        Ok(())
    }

    fn rename(&mut self, cancel: &Cancel) -> io::Result<()> {
        let staged = FileId::of(&self.plan.staged.metadata()?);
        if !matches!(self.lock(cancel)?.progress(), Some(PhaseProgress::Renaming(_))) {
            self.lock(cancel)?.note(PhaseProgress::Renaming(staged))?;
        }
        std::fs::rename(&self.plan.staged, &self.plan.target.path)?;
        sync_folder_of(&self.plan.target.path)?;
        self.lock(cancel)?.note(PhaseProgress::Renamed)
    }

    fn is_renamed(&self) -> io::Result<bool> {
        if matches!(self.lock.as_ref().and_then(TargetLock::progress), Some(PhaseProgress::Renamed)) {
            return Ok(true);
        }
        Ok(match self.plan.files {
            Some(files) => FileId::at(&self.plan.target.path)? == Some(files.staged),
            None => !self.plan.staged.try_exists()?,
        })
    }

    fn find_fate(&mut self, cancel: &Cancel) -> io::Result<Fate> {
        self.lock(cancel)?;
        if self.is_renamed()? {
            return Ok(Fate::Committed);
        }
        let ReplacePlan { target, staged, files: Some(files) } = &self.plan else { return Ok(Fate::Pending) };
        if FileId::at(staged)?.is_none_or(|staged| staged.len != files.staged.len) {
            return Ok(Fate::Lost(format!("the staged rows of {} are gone", target.shown)));
        }
        let now = FileId::at(&target.path)?;
        if now.is_some() && now != files.target {
            return Ok(Fate::Lost(format!("{} has been written since, and may have newer rows", target.shown)));
        }
        Ok(Fate::Pending)
    }
}

impl Participant for Replace {
    fn name(&self) -> String {
        self.plan.target.shown.clone()
    }

    fn lock_order(&self) -> String {
        self.plan.target.path.display().to_string()
    }

    fn commit_order(&self) -> CommitOrder {
        CommitOrder::Final
    }

    fn prepare(&mut self, cancel: &Cancel) -> Result<Option<Recipe>, Fault> {
        self.note_files(cancel).map_err(|error| self.plan.target.fault(error))?;
        Recipe::new(&FILE, &FileRecipe::Replace(self.plan.clone())).map(Some)
    }

    fn stamp(&self) -> Option<Vec<u8>> {
        frame::encode(&self.stamp?).ok()
    }

    fn is_atomic(&self) -> bool {
        true
    }

    fn commit(&mut self, cancel: &Cancel) -> Result<(), Fault> {
        self.rename(cancel).map_err(|error| self.plan.target.fault(error))?;
        self.plan.target.set_stamp(self.stamp);
        Ok(())
    }

    fn fate(&mut self, cancel: &Cancel) -> Result<Fate, Fault> {
        self.find_fate(cancel).map_err(|error| self.plan.target.fault(error))
    }

    fn abort(&mut self) -> Result<bool, Fault> {
        Ok(!self.is_renamed().map_err(|error| self.plan.target.fault(error))?)
    }

    fn keep(&mut self) {
        if let Some(staged) = &mut self.staged {
            staged.keep();
        }
        if let Some(lock) = &mut self.lock {
            lock.is_kept = true;
        }
    }
}
