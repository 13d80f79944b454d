//! One file to read, as a stream of bytes.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use weir_runtime::source::Origin;
use weir_runtime::{Cancel, Fault, OrFault, locked};

use super::compression::Compression;
use super::file_id::FileId;
use super::offset::Offset;
use super::partitions::Partition;
use super::rotation::{Growing, Past, Rotations, Trail};
use super::signature::TextOnly;

/// The most that one record may take up.
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;

/// A file, a pipe or standard input.
#[derive(Clone)]
pub(super) struct SourceFile {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    pub shown: String,
    /// Ends a wait for a pipe. The flow's own token takes its place once the flow starts.
    pub stop: Arc<Mutex<Cancel>>,
    /// Whether its end comes only when another file takes its place.
    pub follows: bool,
    /// For a followed file that is open already.
    pub trail: Option<Arc<Trail>>,
    /// For a followed file: its start among all that the flow has followed.
    pub offset: Option<Offset>,
    /// The file as it was when it was listed, which it must stay until it has been read.
    pub listed: Option<FileId>,
    /// The fields that the names of its folders give.
    pub partitions: Vec<Partition>,
}

const CHANGED: &str = "it has changed or been cut short since the flow found it; `settle: 10s` leaves out files that \
                       are still being written, and `follow` reads one that grows";

impl SourceFile {
    pub fn new(path: Option<PathBuf>, shown: &str, stop: &Cancel) -> SourceFile {
        let shown = if path.is_some() { shown } else { "standard input" }.to_owned();
        SourceFile {
            path,
            shown,
            stop: Arc::new(Mutex::new(stop.clone())),
            follows: false,
            trail: None,
            offset: None,
            listed: None,
            partitions: Vec::new(),
        }
    }

    /// Whatever file has this path by now.
    pub fn anew(&self) -> SourceFile {
        let listed = self.listed.and(self.path.as_deref()).and_then(|path| FileId::at(path).ok()?);
        SourceFile { listed, ..self.clone() }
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
        self.path.as_ref().is_none_or(|path| path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir()))
    }

    pub fn size(&self) -> Option<u64> {
        self.path.as_ref()?.metadata().ok().filter(|file| file.is_file()).map(|file| file.len())
    }

    pub fn origin(&self) -> Origin {
        let name =
            self.path.as_ref().and_then(|path| path.file_name()).map_or("-".into(), |name| name.to_string_lossy());
        Origin { shown: self.shown.as_str().into(), name: name.into(), ..Origin::default() }
    }

    pub fn open(&self) -> Result<File, Fault> {
        let file = match (&self.trail, &self.path) {
            (Some(trail), _) => trail.reopen(),
            // Without the flag, opening a FIFO would wait for a writer where nothing can stop it.
            (None, Some(path)) => File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path),
            (None, None) => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        };
        let file = file.or_fault(format_args!("cannot read {}", self.shown))?;
        self.check_unchanged(&file).map(|()| file)
    }

    pub fn changed(&self) -> Fault {
        Fault::new(format!("cannot read {}: {CHANGED}", self.shown))
    }

    /// Checks that the open file is the one that was listed.
    pub fn check_unchanged(&self, file: &File) -> Result<(), Fault> {
        check_unchanged(file, self.listed).or_fault(format_args!("cannot read {}", self.shown))
    }

    /// Its content as a file, for formats that need to seek.
    pub fn seekable(&self) -> Result<File, Fault> {
        if self.is_plain() && !self.is_pipe() {
            return self.open();
        }
        let (mut bytes, mut buffer) = (self.content()?, Vec::new());
        let mut copy = || {
            let (mut copy, mut has_ended) = (tempfile::tempfile()?, false);
            while !has_ended {
                buffer.clear();
                has_ended = fill(&mut bytes, &mut buffer, 256 << 10)?;
                io::Write::write_all(&mut copy, &buffer)?;
            }
            copy.rewind().map(|()| copy)
        };
        copy().or_fault(format_args!("cannot read {}", self.shown))
    }

    /// The bytes of its text. A pipe that has nothing for now gives `WouldBlock`, so that what came before need not wait.
    pub fn bytes(&self) -> Result<Box<dyn Read + Send>, Fault> {
        Ok(Box::new(TextOnly::new(self.content()?)))
    }

    fn content(&self) -> Result<Box<dyn Read + Send>, Fault> {
        let file = self.open()?;
        let bytes = self.raw_bytes(file).and_then(|bytes| Compression::padded_content(self.compression(), bytes));
        bytes.or_fault(format_args!("cannot read {}", self.shown))
    }

    fn raw_bytes(&self, file: File) -> io::Result<Box<dyn Read + Send>> {
        let stop = self.stop.clone();
        let path = match &self.path {
            Some(path) if file.metadata()?.is_file() => path,
            _ => return Ok(Box::new(Pipe { file, stop })),
        };
        if !self.follows {
            return Ok(Box::new(Whole { file, listed: self.listed }));
        }
        let trail = match &self.trail {
            Some(trail) => trail.clone(),
            // Only its start is read, for its fields.
            None => {
                let rotations = Arc::new(Rotations { live: path.clone(), targets: Vec::new() });
                Arc::new(Trail::new(file, Past::default(), rotations)?)
            }
        };
        Ok(Box::new(Growing::new(trail, stop)))
    }
}

fn check_unchanged(file: &File, listed: Option<FileId>) -> io::Result<()> {
    match listed {
        Some(listed) if FileId::of(&file.metadata()?) != listed => Err(io::Error::other(CHANGED)),
        _ => Ok(()),
    }
}

/// A file that must not change while it is read.
struct Whole {
    file: File,
    listed: Option<FileId>,
}

impl Read for Whole {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        // A write sets the file's time before its bytes, so what was read is the listed file's if that is still so.
        check_unchanged(&self.file, self.listed).map(|()| read)
    }
}

struct Pipe {
    file: File,
    stop: Arc<Mutex<Cancel>>,
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        locked(&self.stop).check().map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&Timespec { tv_sec: 0, tv_nsec: 20_000_000 }))? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => self.file.read(buffer),
        }
    }
}

/// Reads until `buffer` has `len` bytes, or has grown and no more is ready. Returns whether the bytes have ended.
pub(super) fn fill(from: &mut dyn Read, buffer: &mut Vec<u8>, len: usize) -> io::Result<bool> {
    let (before, mut filled) = (buffer.len(), buffer.len());
    buffer.resize(len.max(before), 0);
    let has_ended = loop {
        if filled == buffer.len() {
            break Ok(false);
        }
        match from.read(&mut buffer[filled..]) {
            Ok(0) => break Ok(true),
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && filled > before => break Ok(false),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            Err(error) => break Err(error),
        }
    };
    buffer.truncate(filled);
    has_ended
}
