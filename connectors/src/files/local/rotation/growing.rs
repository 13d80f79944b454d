//! Reading a file that grows, until it has been rotated.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weir_runtime::{Cancel, locked};

use super::names::{FolderEntry, Rotations};
use super::order::EarlierFiles;
use crate::files::local::file_id::FileId;
use crate::files::stream::Bytes;

/// How many of the last bytes tell a file from another.
const LAST_BYTES: usize = 1024;
const PAUSE: Duration = Duration::from_millis(20);
/// While the followed name has no records, the folder is listed once in this many pauses.
const PAUSES_PER_LISTING: u32 = 10;

/// One file of a followed source, held open so that no rename can put another in its place, and how far it is read.
pub(in crate::files) struct HeldFile {
    file: File,
    pub inode: u64,
    pub past: EarlierFiles,
    rotations: Arc<Rotations>,
    reached: Mutex<ReadSoFar>,
}

#[derive(Clone, Default)]
struct ReadSoFar {
    len: u64,
    last_bytes: Vec<u8>,
    /// Whether the file has been emptied, so that it no longer has what was read.
    is_emptied: bool,
}

impl HeldFile {
    pub fn new(file: File, past: EarlierFiles, rotations: Arc<Rotations>) -> io::Result<HeldFile> {
        Ok(HeldFile { inode: file.metadata()?.ino(), file, past, rotations, reached: Mutex::default() })
    }

    /// For a look at a followed file's start, with no regard to earlier files.
    pub fn alone(path: &Path) -> io::Result<HeldFile> {
        let rotations = Arc::new(Rotations { live: path.to_owned(), targets: Vec::new() });
        HeldFile::new(File::open(path)?, EarlierFiles::default(), rotations)
    }

    /// The file, from its start.
    pub fn reopen(&self) -> io::Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind().map(|()| file)
    }

    /// The file that has what was read: this one under its new name, or a copy.
    pub fn find<'a>(&self, files: &'a [FolderEntry]) -> Option<&'a FolderEntry> {
        if !locked(&self.reached).is_emptied
            && let Some(renamed) = files.iter().find(|file| file.id.inode == self.inode)
        {
            return Some(renamed);
        }
        self.find_copy(files).map(|(copy, _)| copy)
    }

    /// The oldest copy, with its bytes after those that were read.
    fn find_copy<'a>(&self, files: &'a [FolderEntry]) -> Option<(&'a FolderEntry, Bytes)> {
        let ReadSoFar { len, last_bytes, .. } = locked(&self.reached).clone();
        let rest_of = |file: &FolderEntry| {
            let mut bytes = file.content().ok()?;
            io::copy(&mut bytes.by_ref().take(len - last_bytes.len() as u64), &mut io::sink()).ok()?;
            let mut there = vec![0; last_bytes.len()];
            bytes.read_exact(&mut there).ok()?;
            (len > 0 && there == last_bytes).then_some(bytes)
        };
        let mut copies: Vec<&FolderEntry> =
            files.iter().filter(|file| self.rotations.may_be_copy(file) && self.past.is_recent(file)).collect();
        copies.sort_by_key(|file| !self.past.is_new(file));
        copies.into_iter().find_map(|file| Some((file, rest_of(file)?)))
    }

    fn pass(&self, bytes: &[u8]) {
        let reached = &mut *locked(&self.reached);
        reached.len += bytes.len() as u64;
        reached.last_bytes.extend(&bytes[bytes.len().saturating_sub(LAST_BYTES)..]);
        reached.last_bytes.drain(..reached.last_bytes.len().saturating_sub(LAST_BYTES));
    }

    /// False once the file has been emptied, even if it has grown again.
    fn has_last_bytes(&self) -> io::Result<bool> {
        let ReadSoFar { len, last_bytes, .. } = &*locked(&self.reached);
        let mut there = vec![0; last_bytes.len()];
        Ok(self.file.read_at(&mut there, len - last_bytes.len() as u64)? == there.len() && there == *last_bytes)
    }
}

/// A followed file's bytes. They end once it has been emptied, or its writer has turned to another.
pub(in crate::files) struct GrowingReader {
    held: Arc<HeldFile>,
    stop: Arc<Mutex<Cancel>>,
    /// The greatest length that the file has been seen with.
    seen_len: u64,
    pauses: u32,
    is_superseded: bool,
    /// Once it has been emptied: the rest of its copy.
    rest: Option<Bytes>,
}

impl GrowingReader {
    pub fn new(held: Arc<HeldFile>, stop: Arc<Mutex<Cancel>>) -> GrowingReader {
        GrowingReader { held, stop, seen_len: 0, pauses: 0, is_superseded: false, rest: None }
    }

    fn rest_of_copy(&self) -> io::Result<Bytes> {
        locked(&self.held.reached).is_emptied = true;
        if let Some((_, rest)) = self.held.find_copy(&self.held.rotations.list()?) {
            return Ok(rest);
        }
        if self.seen_len > locked(&self.held.reached).len {
            return Err(io::Error::other(
                "it was emptied before all of it was read, and no copy is beside it; run with --restart to go on \
                 without those records",
            ));
        }
        Ok(Box::new(io::empty()))
    }

    /// Whether a later file has something in it.
    fn has_successor(&self) -> io::Result<bool> {
        let HeldFile { inode, past, rotations, .. } = &*self.held;
        match FileId::at(&rotations.live)? {
            Some(live) if live.inode == *inode => Ok(false),
            Some(live) if live.len > 0 => Ok(true),
            _ if !self.pauses.is_multiple_of(PAUSES_PER_LISTING) => Ok(false),
            _ => {
                let is_later = |file: &FolderEntry| file.id.inode != *inode && past.is_new(file) && !file.is_empty();
                Ok(rotations.list()?.iter().any(|file| file.is_named_as_rotation() && is_later(file)))
            }
        }
    }
}

impl Read for GrowingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        locked(&self.stop).check().map_err(io::Error::other)?;
        if let Some(rest) = &mut self.rest {
            let read = rest.read(buffer)?;
            self.held.pass(&buffer[..read]);
            return Ok(read);
        }
        let len = self.held.file.metadata()?.len();
        let at = locked(&self.held.reached).len;
        let read = self.held.file.read_at(buffer, at)?;
        if !self.held.has_last_bytes()? {
            self.rest = Some(self.rest_of_copy()?);
            return self.read(buffer);
        }
        self.seen_len = self.seen_len.max(len);
        if read > 0 || self.is_superseded {
            self.held.pass(&buffer[..read]);
            return Ok(read);
        }
        // Its writer may add a last line before it turns to the new file, so there is one more read.
        self.is_superseded = self.has_successor()?;
        self.pauses = self.pauses.wrapping_add(1);
        std::thread::sleep(PAUSE);
        Err(io::ErrorKind::WouldBlock.into())
    }
}
