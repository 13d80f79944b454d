//! A regular file that a flow publishes to.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use weir_runtime::store::frame;
use weir_runtime::{Fault, locked};

use super::stamp::Stamp;
use crate::files::compression::Compression;
use crate::files::storage::AllowedChanges;

/// A target, with what the flow expects to find there. Its clones share the stamp.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::files) struct TargetFile {
    pub(super) path: PathBuf,
    pub(super) shown: String,
    pub(super) allowed: AllowedChanges,
    /// The file as the flow's last Write phase left it.
    stamp: Arc<Mutex<Option<Stamp>>>,
}

impl TargetFile {
    pub fn new(path: PathBuf, shown: String, allowed: AllowedChanges) -> TargetFile {
        TargetFile { path, shown, allowed, stamp: Arc::default() }
    }

    pub fn compression(&self) -> Option<Compression> {
        Compression::of(&self.path.to_string_lossy()).0
    }

    pub(super) fn fault(&self, error: impl Display) -> Fault {
        Fault::new(format!("cannot write {}: {error}", self.shown))
    }

    pub(super) fn last_stamp(&self) -> Option<Stamp> {
        *locked(&self.stamp)
    }

    pub(super) fn set_stamp(&self, stamp: Option<Stamp>) {
        *locked(&self.stamp) = stamp;
    }

    /// Checks the file against the stamp of an earlier run, which the next Write phase then expects too.
    pub fn verify(&self, saved: &[u8]) -> Result<(), Fault> {
        let stamp = frame::decode(saved)?;
        self.check_against(&stamp)?;
        self.set_stamp(Some(stamp));
        Ok(())
    }

    /// Checks that the rows of earlier checkpoints are still there.
    pub(super) fn check(&self) -> Result<(), Fault> {
        self.last_stamp().map_or(Ok(()), |stamp| self.check_against(&stamp))
    }

    fn check_against(&self, stamp: &Stamp) -> Result<(), Fault> {
        match self.allowed.violation(&self.path, stamp).map_err(|error| self.fault(error))? {
            Some(violation) => Err(Fault::new(format!("{} {violation} since the flow's last checkpoint", self.shown))),
            None => Ok(()),
        }
    }
}
