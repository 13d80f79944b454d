//! One file to read: a storage, a path and a version.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use weir_runtime::source::Origin;
use weir_runtime::{Cancel, Fault, OrFault, locked};

use super::partitions::Partition;
use crate::files::compression::Compression;
use crate::files::format::Content;
use crate::files::local::{GrowingReader, HeldFile, PipeReader};
use crate::files::offset::Offset;
use crate::files::range_reader::RangeReader;
use crate::files::signature::TextOnly;
use crate::files::storage::{OpenFile, Stat, Storage, Version};
use crate::files::stream::{Bytes, fill};

const CHANGED: &str = "it has changed or been cut short since the flow found it; `settle: 10s` leaves out files that \
                       are still being written, and `follow` reads one that grows";

/// A file, a pipe or standard input.
#[derive(Clone)]
pub(in crate::files) struct SourceFile {
    pub storage: Arc<dyn Storage>,
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// The file as it was when it was listed, which it must stay until it has been read.
    pub version: Option<Version>,
    pub shown: String,
    /// The fields that the names of its folders give.
    pub partitions: Vec<Partition>,
    /// Ends a wait for a pipe. The flow's own token takes its place once the flow starts.
    pub stop: Arc<Mutex<Cancel>>,
    /// Whether its end comes only when another file takes its place.
    pub follows: bool,
    /// For a followed file that is open already.
    pub held: Option<Arc<HeldFile>>,
    /// For a followed file: its start among all that the flow has followed.
    pub offset: Option<Offset>,
}

impl SourceFile {
    pub fn new(storage: Arc<dyn Storage>, path: Option<PathBuf>, shown: &str, stop: &Cancel) -> SourceFile {
        SourceFile {
            shown: if path.is_some() { shown } else { "standard input" }.to_owned(),
            storage,
            path,
            version: None,
            partitions: Vec::new(),
            stop: Arc::new(Mutex::new(stop.clone())),
            follows: false,
            held: None,
            offset: None,
        }
    }

    /// See [`Storage::identity`]. `None` for standard input.
    pub fn identity(&self) -> Option<String> {
        Some(self.storage.identity(self.path.as_ref()?))
    }

    /// The version of the regular file that has its path by now.
    pub fn current_version(&self) -> Option<Version> {
        Some(self.storage.file_at(self.path.as_ref()?)?.version)
    }

    /// Whatever file has its path by now.
    pub fn refreshed(&self) -> SourceFile {
        let version = if self.version.is_some() { self.current_version() } else { None };
        SourceFile { version, ..self.clone() }
    }

    pub fn size(&self) -> Option<u64> {
        Some(self.current_version()?.len)
    }

    pub fn compression(&self) -> Option<Compression> {
        Compression::of(&self.path.as_ref()?.to_string_lossy()).0
    }

    /// Whether its size is that of its content.
    pub fn is_plain(&self) -> bool {
        !self.follows && self.compression().is_none()
    }

    /// Whether what is read from it is gone.
    pub fn is_pipe(&self) -> bool {
        let Some(path) = &self.path else { return true };
        let is_regular = self.version.is_some() || self.held.is_some();
        !is_regular && matches!(self.storage.stat(path), Ok(Some(Stat::Pipe)))
    }

    /// Opens a regular file, which must be the version that was listed.
    pub fn open(&self) -> Result<Arc<dyn OpenFile>, Fault> {
        self.open_regular().or_fault(format_args!("cannot read {}", self.shown))
    }

    fn open_regular(&self) -> io::Result<Arc<dyn OpenFile>> {
        let file = match (&self.held, &self.path) {
            (Some(held), _) => Arc::new(held.reopen()?),
            (None, Some(path)) => self.storage.open(path)?,
            (None, None) => return Err(io::ErrorKind::NotSeekable.into()),
        };
        check_version(&*file, self.version)?;
        Ok(file)
    }

    pub fn changed(&self) -> Fault {
        Fault::new(format!("cannot read {}: {CHANGED}", self.shown))
    }

    /// Checks that the open file is the version that was listed.
    pub fn check_unchanged(&self, file: &dyn OpenFile) -> Result<(), Fault> {
        check_version(file, self.version).or_fault(format_args!("cannot read {}", self.shown))
    }

    fn decompressed_bytes(&self) -> io::Result<Bytes> {
        Compression::padded_content(self.compression(), self.stored_bytes()?)
    }

    fn stored_bytes(&self) -> io::Result<Bytes> {
        let stop = self.stop.clone();
        if self.is_pipe() {
            return Ok(Box::new(PipeReader::open(self.path.as_deref(), stop)?));
        }
        if self.follows
            && let Some(path) = &self.path
        {
            let held = match &self.held {
                Some(held) => held.clone(),
                // Only its start is read, for its fields.
                None => Arc::new(HeldFile::alone(path)?),
            };
            return Ok(Box::new(GrowingReader::new(held, stop)));
        }
        Ok(Box::new(VersionReader { file: self.open_regular()?, offset: 0, version: self.version }))
    }

    fn temporary_copy(&self) -> io::Result<Arc<dyn OpenFile>> {
        let mut bytes = self.decompressed_bytes()?;
        let mut copy = tempfile::tempfile()?;
        let mut buffer = Vec::new();
        loop {
            buffer.clear();
            let has_ended = fill(&mut bytes, &mut buffer, 256 << 10)?;
            copy.write_all(&buffer)?;
            if has_ended {
                return Ok(Arc::new(copy));
            }
        }
    }
}

impl Content for SourceFile {
    fn shown(&self) -> &str {
        &self.shown
    }

    fn origin(&self) -> Origin {
        let name =
            self.path.as_ref().and_then(|path| path.file_name()).map_or("-".into(), |name| name.to_string_lossy());
        Origin { shown: self.shown.as_str().into(), name: name.into(), ..Origin::default() }
    }

    fn text(&self) -> Result<Bytes, Fault> {
        let bytes = self.decompressed_bytes().or_fault(format_args!("cannot read {}", self.shown))?;
        Ok(Box::new(TextOnly::new(bytes)))
    }

    fn seekable(&self) -> Result<RangeReader, Fault> {
        let file = if self.is_plain() && !self.is_pipe() { self.open_regular() } else { self.temporary_copy() };
        file.map(RangeReader::new).or_fault(format_args!("cannot read {}", self.shown))
    }

    fn is_empty(&self) -> bool {
        self.size() == Some(0)
    }

    fn offset(&self) -> Option<Offset> {
        self.offset
    }

    fn stop(&self) -> Cancel {
        locked(&self.stop).clone()
    }
}

fn check_version(file: &dyn OpenFile, listed: Option<Version>) -> io::Result<()> {
    match listed {
        Some(listed) if file.version()? != listed => Err(io::Error::other(CHANGED)),
        _ => Ok(()),
    }
}

/// Reads a file from start to end, and fails if it changes meanwhile.
struct VersionReader {
    file: Arc<dyn OpenFile>,
    offset: u64,
    version: Option<Version>,
}

impl Read for VersionReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.offset)?;
        self.offset += read as u64;
        // A write sets the file's time before its bytes, so what was read is the listed version's if that is still so.
        check_version(&*self.file, self.version)?;
        Ok(read)
    }
}
