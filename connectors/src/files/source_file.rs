//! One file to read, as a stream of bytes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use weir_runtime::source::Origin;
use weir_runtime::{Cancel, Fault, OrFault, locked};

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
}

impl SourceFile {
    pub fn new(path: Option<PathBuf>, shown: &str, stop: &Cancel) -> SourceFile {
        let shown = if path.is_some() { shown } else { "standard input" }.to_owned();
        SourceFile { path, shown, stop: Arc::new(Mutex::new(stop.clone())) }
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
        Origin { shown: self.shown.as_str().into(), name: name.into(), first_line: None, ends_file: false }
    }

    /// The file itself, for formats that need to seek.
    pub fn open(&self) -> Result<File, Fault> {
        let file =
            self.path.as_ref().map_or_else(|| io::stdin().as_fd().try_clone_to_owned().map(File::from), File::open);
        file.or_fault(format_args!("cannot read {}", self.shown))
    }

    /// Its bytes. A pipe that has nothing for now gives `WouldBlock`, so that what came before need not wait.
    pub fn bytes(&self) -> Result<Box<dyn Read + Send>, Fault> {
        let file = self.open()?;
        Ok(match self.size() {
            Some(size) => Box::new(Whole { file, left: size }),
            None => Box::new(Pipe { file, stop: self.stop.clone() }),
        })
    }
}

/// A file that must not shrink while it is read.
struct Whole {
    file: File,
    left: u64,
}

impl Read for Whole {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        if read == 0
            && !buffer.is_empty()
            && self.left > 0
            && self.file.metadata()?.len() < io::Seek::stream_position(&mut self.file)? + self.left
        {
            return Err(io::Error::other("it was cut short while it was being read"));
        }
        self.left = self.left.saturating_sub(read as u64);
        Ok(read)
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
