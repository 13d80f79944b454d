//! The hidden file beside a target, `.NAME.weir-lock`. It is the lock that a Write phase holds, and it says how far each
//! unfinished phase has got. It lies with the target because the next writer may have another state folder.
//!
//! Whoever takes the lock first resolves what a kill has left: a torn append is cut off, and a whole one is noted as
//! done. So no later write can be mistaken for it. The file is removed when no phase is unfinished.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use weir_runtime::Cancel;
use weir_runtime::store::frame::{self, Stored, Unread};

use super::placement::{AppendState, Digest, Placement};
use super::staged::create_like;
use super::wait::Wait;
use crate::files::local::file_id::{FileId, if_found};

/// How long another writer may hold the lock while the target does not change.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// Starts a phase's entry among the places that a flow lists.
const LISTED: &[u8] = b"lock:";

/// How far a Write phase has got with the target.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum PhaseProgress {
    /// The target has none of its rows.
    Waiting,
    /// With the staged file's id.
    Renaming(FileId),
    Renamed,
    /// With the states in which a kill could leave the present write. Once resolved, only a mixed append is here.
    Appending(Placement, Vec<Digest>),
    Appended(Placement),
}

/// By the name of each one's staged file.
#[derive(Default, Serialize, Deserialize)]
struct Phases(BTreeMap<String, PhaseProgress>);

impl Stored for Phases {
    const VERSION: u32 = 1;
}

/// One phase's hold on a target.
pub(super) struct TargetLock {
    file: File,
    target: PathBuf,
    phases: Phases,
    own: String,
    /// The target itself, which an append locks too, for the sake of other programs that do.
    _appended: Option<File>,
    /// Whether the phase's progress must outlast this hold.
    pub is_kept: bool,
}

fn lock_path(target: &Path) -> PathBuf {
    let name = target.file_name().unwrap_or_default();
    // A name has at most 255 bytes.
    let short = match name.to_str() {
        Some(name) if name.len() <= 240 => name.to_owned(),
        _ => format!("{:08x}", crc32fast::hash(name.as_bytes())),
    };
    target.with_file_name(format!(".{short}.weir-lock"))
}

/// Takes the lock of an open file.
fn wait_for(file: &File, target: &Path, timeout: Duration, cancel: &Cancel) -> io::Result<()> {
    let mut wait = Wait::new(cancel);
    let mut seen = None;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => {}
            // Some network file systems have no locks.
            Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => return Ok(()),
            Err(TryLockError::Error(error)) if Errno::from_io_error(&error) == Some(Errno::NOLCK) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        if wait.stalled_for() >= timeout {
            return Err(io::Error::other(format!("another writer has held its lock for {} s", timeout.as_secs())));
        }
        wait.pause().map_err(io::Error::other)?;
        let now = FileId::at(target)?;
        if now != seen && cancel.reason().is_none() {
            seen = now;
            wait.note_progress();
        }
    }
}

fn open_and_lock(target: &Path, timeout: Duration, cancel: &Cancel) -> io::Result<File> {
    let path = lock_path(target);
    loop {
        let opened = match create_like(&path, target.metadata().ok().as_ref()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let no_links = OFlags::NOFOLLOW.bits() as i32;
                if_found(File::options().read(true).write(true).custom_flags(no_links).open(&path))?
            }
            made => Some(made?),
        };
        let Some(file) = opened else { continue };
        wait_for(&file, target, timeout, cancel)?;
        // Its last holder may have removed it.
        let inode = file.metadata()?.ino();
        if FileId::at(&path)?.is_some_and(|now| now.inode == inode) {
            return Ok(file);
        }
    }
}

fn read_phases(mut file: &File) -> io::Result<Phases> {
    match frame::read(&mut file) {
        Ok(phases) => Ok(phases.unwrap_or_default()),
        // Each phase's recipe says where to look for its rows.
        Err(Unread::Torn | Unread::Damaged) => Ok(Phases::default()),
        Err(unread) => Err(io::Error::other(format!("its lock file cannot be read: {unread}"))),
    }
}

fn name_of(staged: &Path) -> String {
    staged.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// What has become of a rename or an append that was begun. `None` if it stays as it is noted.
fn resolve(progress: &PhaseProgress, target: &Path, staged: &Path) -> io::Result<Option<PhaseProgress>> {
    Ok(match progress {
        PhaseProgress::Renaming(renamed) if FileId::at(target)? == Some(*renamed) => Some(PhaseProgress::Renamed),
        PhaseProgress::Renaming(_) => Some(PhaseProgress::Waiting),
        PhaseProgress::Appending(placement, torn_digests) => match placement.state_in(target, staged, torn_digests)? {
            AppendState::Nothing => Some(PhaseProgress::Waiting),
            AppendState::Torn => {
                placement.cut(target)?;
                Some(PhaseProgress::Waiting)
            }
            AppendState::Whole => {
                File::open(target)?.sync_data()?;
                Some(PhaseProgress::Appended(placement.clone()))
            }
            AppendState::Mixed => None,
        },
        PhaseProgress::Waiting | PhaseProgress::Renamed | PhaseProgress::Appended(_) => None,
    })
}

impl TargetLock {
    pub fn for_replacing(target: &Path, staged: &Path, cancel: &Cancel) -> io::Result<TargetLock> {
        let file = open_and_lock(target, LOCK_TIMEOUT, cancel)?;
        TargetLock::load(file, target, name_of(staged))
    }

    pub fn for_appending(target: &Path, staged: &Path, cancel: &Cancel) -> io::Result<TargetLock> {
        let mut lock = TargetLock::for_replacing(target, staged, cancel)?;
        if let Some(file) = if_found(File::options().append(true).open(target))? {
            wait_for(&file, target, LOCK_TIMEOUT, cancel)?;
            lock._appended = Some(file);
        }
        Ok(lock)
    }

    fn load(file: File, target: &Path, own: String) -> io::Result<TargetLock> {
        let phases = read_phases(&file)?;
        let mut lock = TargetLock { file, target: target.to_owned(), phases, own, _appended: None, is_kept: true };
        lock.resolve_interrupted()?;
        Ok(lock)
    }

    /// Finds out what has become of every rename and append that was begun, and cuts off a torn append.
    pub fn resolve_interrupted(&mut self) -> io::Result<()> {
        let mut has_changed = false;
        for (name, progress) in &mut self.phases.0 {
            if let Some(resolved) = resolve(progress, &self.target, &self.target.with_file_name(name))? {
                *progress = resolved;
                has_changed = true;
            }
        }
        if has_changed {
            self.save()?;
            self.sync()?;
        }
        Ok(())
    }

    /// `None` if the phase has noted nothing, or the file has been removed since.
    pub fn progress(&self) -> Option<&PhaseProgress> {
        self.phases.0.get(&self.own)
    }

    pub fn note(&mut self, progress: PhaseProgress) -> io::Result<()> {
        self.phases.0.insert(self.own.clone(), progress);
        self.save()
    }

    /// Where some phase's torn append starts, if it could not be cut off.
    pub fn mixed_from(&self) -> Option<u64> {
        self.phases.0.values().find_map(|progress| match progress {
            PhaseProgress::Appending(placement, _) => Some(placement.at),
            _ => None,
        })
    }

    /// Makes what has been noted outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// One small write, which a kill does not tear. A frame knows its length, so older bytes may follow it.
    fn save(&self) -> io::Result<()> {
        self.file.write_all_at(&frame::encode(&self.phases).map_err(io::Error::other)?, 0)
    }
}

impl Drop for TargetLock {
    /// What fails here is left to the flow's next sweep.
    fn drop(&mut self) {
        let is_forgotten = !self.is_kept && self.phases.0.remove(&self.own).is_some();
        let is_removed = self.phases.0.is_empty() && std::fs::remove_file(lock_path(&self.target)).is_ok();
        if is_forgotten && !is_removed {
            let _ = self.save();
        }
    }
}

/// What a flow lists, so that [`sweep`] finds the phase of this staged file. The target's path starts with a slash.
pub(super) fn listed(target: &Path, staged: &Path) -> Vec<u8> {
    [LISTED, name_of(staged).as_bytes(), target.as_os_str().as_bytes()].concat()
}

/// Forgets a phase that has ended, if `place` is one.
pub(super) fn sweep(place: &[u8], cancel: &Cancel) -> io::Result<()> {
    let Some(place) = place.strip_prefix(LISTED) else { return Ok(()) };
    let (name, target) = place.split_at(memchr::memchr(b'/', place).unwrap_or_default());
    let name = String::from_utf8_lossy(name).into_owned();
    let target = Path::new(OsStr::from_bytes(target));
    // A lock file without this phase is worth no wait: its holder removes it.
    let is_noted = read_phases(&File::open(lock_path(target))?)?.0.contains_key(&name);
    let file = open_and_lock(target, if is_noted { LOCK_TIMEOUT } else { Duration::ZERO }, cancel)?;
    // Dropping it then forgets the phase.
    let mut lock = TargetLock::load(file, target, name)?;
    lock.is_kept = false;
    Ok(())
}
