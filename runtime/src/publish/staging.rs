//! What a sink needs in order to stage rows.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use super::ParticipantKind;
use crate::base::{Fault, OrFault};
use crate::environment::Environment;

/// Holds the flow's lock, and lists there every place where rows are staged, so that a crash leaves none for good.
pub struct Staging {
    lock: File,
    /// A private folder, for staged rows that have no better place and must outlast a crash.
    pub folder: PathBuf,
    /// Whether the rows will be discarded.
    pub is_dry_run: bool,
    /// How many threads a sink may use for encoding.
    pub threads: usize,
}

impl Staging {
    pub(crate) fn new(lock: File, folder: PathBuf, is_dry_run: bool, threads: usize) -> Staging {
        Staging { lock, folder, is_dry_run, threads }
    }

    /// Lists a path or URL for [`super::ParticipantKind::sweep`]. Call it before anything is made there.
    pub fn list(&self, place: &[u8]) -> io::Result<()> {
        (&self.lock).write_all(&[place, b"\0"].concat())
    }

    /// Removes what is left at the listed places. No intent may be waiting for any of it.
    pub(crate) fn sweep(&self, kinds: &[&ParticipantKind], environment: &Environment) -> Result<(), Fault> {
        let mut lock = &self.lock;
        let mut listed = Vec::new();
        lock.rewind().and_then(|()| lock.read_to_end(&mut listed)).or_fault("cannot read the flow's lock")?;
        if listed.is_empty() {
            return Ok(());
        }
        for place in listed.split(|&byte| byte == 0) {
            for kind in kinds {
                (kind.sweep)(place, environment);
            }
        }
        lock.set_len(0).or_fault("cannot write the flow's lock")
    }
}
