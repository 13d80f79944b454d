//! A batch log as a row of files, so that its old entries can be removed while it grows.
//!
//! The first segment is the log's own file. Later ones are in a folder beside it, each named by the number of bytes
//! that the log had before it, so an offset in the log keeps its meaning when segments are removed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// Where the segments of one log are.
pub(super) struct SegmentFiles {
    pub first: PathBuf,
}

impl SegmentFiles {
    fn folder(&self) -> PathBuf {
        self.first.with_added_extension("segments")
    }

    pub fn path(&self, start: u64) -> PathBuf {
        if start == 0 { self.first.clone() } else { self.folder().join(start.to_string()) }
    }

    /// The offset at which each starts, in rising order.
    pub fn starts(&self) -> io::Result<Vec<u64>> {
        let mut starts = vec![0];
        for entry in unless_missing(self.folder().read_dir())?.into_iter().flatten() {
            starts.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u64>().ok()));
        }
        starts.sort_unstable();
        Ok(starts)
    }

    pub fn last_written(&self) -> Option<SystemTime> {
        self.path(self.starts().ok()?.pop()?).metadata().ok()?.modified().ok()
    }

    pub fn remove_all_but_first(&self) -> io::Result<()> {
        unless_missing(std::fs::remove_dir_all(self.folder())).map(drop)
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// `None` if there is no such file.
pub(super) fn open(path: &Path) -> io::Result<Option<File>> {
    unless_missing(File::open(path))
}

/// Writes a log.
pub(super) struct SegmentWriter {
    segments: SegmentFiles,
    /// Its lock says that the run is live, so it is emptied and never removed.
    first: File,
    /// The segment being written, if that is not the first, and where it starts.
    later: Option<File>,
    start: u64,
    /// The start of each earlier segment that is still there, and when it was closed.
    closed: VecDeque<(u64, Instant)>,
}

impl SegmentWriter {
    /// Starts the log afresh.
    pub fn new(segments: SegmentFiles, first: File) -> io::Result<SegmentWriter> {
        first.set_len(0)?;
        segments.remove_all_but_first()?;
        Ok(SegmentWriter { segments, first, later: None, start: 0, closed: VecDeque::new() })
    }

    fn current(&self) -> &File {
        self.later.as_ref().unwrap_or(&self.first)
    }

    pub fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        self.current().write_all(frame)
    }

    /// Closes the segment being written, unless it is empty, and starts the next.
    pub fn rotate(&mut self) -> io::Result<()> {
        let len = self.current().metadata()?.len();
        if len == 0 {
            return Ok(());
        }
        super::private_folder(&self.segments.folder())?;
        self.later = Some(File::create(self.segments.path(self.start + len))?);
        self.closed.push_back((self.start, Instant::now()));
        self.start += len;
        Ok(())
    }

    pub fn remove_older_than(&mut self, age: Duration) -> io::Result<()> {
        while let Some(&(start, closed)) = self.closed.front()
            && closed.elapsed() >= age
        {
            if start == 0 {
                self.first.set_len(0)?;
            } else {
                unless_missing(std::fs::remove_file(self.segments.path(start)))?;
            }
            self.closed.pop_front();
        }
        Ok(())
    }
}
