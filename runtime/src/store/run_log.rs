//! A run's batch log and error rows, as files of frames.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_expr::{Level, Moment};

use super::Store;
use super::frame::{self, Stored, Unread};
use super::segments::{self, SegmentFiles, SegmentWriter};
use crate::base::{Fault, OrFault, locked};
use crate::store::ErrorRow;

/// Neighbouring entries of one flow, or of the app itself.
#[derive(Default, Serialize, Deserialize)]
pub struct LogFrame {
    pub flow: Option<String>,
    pub time: Moment,
    blocks: Vec<String>,
    /// Each entry's level, place in `blocks`, record, and length in `text`.
    entries: Vec<(Level, Option<u32>, Option<u64>, u32)>,
    text: String,
}

impl Stored for LogFrame {
    const VERSION: u32 = 1;
}

/// One line of the batch log.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Entry<'a> {
    pub level: Level,
    pub flow: Option<&'a str>,
    pub block: Option<&'a str>,
    /// `None` for Weir's own lines.
    pub record: Option<u64>,
    pub message: &'a str,
}

impl LogFrame {
    pub fn new(flow: Option<&str>) -> LogFrame {
        LogFrame { flow: flow.map(str::to_owned), time: Moment::now(), ..LogFrame::default() }
    }

    pub fn push(&mut self, level: Level, block: Option<&str>, record: Option<u64>, message: &str) {
        let block = block.map(|label| {
            self.blocks.iter().rposition(|known| known == label).unwrap_or_else(|| {
                self.blocks.push(label.to_owned());
                self.blocks.len() - 1
            }) as u32
        });
        self.text.push_str(message);
        self.entries.push((level, block, record, message.len() as u32));
    }

    /// Roughly the memory that it holds.
    pub(crate) fn size(&self) -> usize {
        self.text.len() + size_of_val(&self.entries[..])
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = self.text.as_str();
        self.entries.iter().map_while(move |&(level, block, record, len)| {
            let message;
            (message, rest) = rest.split_at_checked(len as usize)?;
            let block = block.and_then(|at| self.blocks.get(at as usize)).map(String::as_str);
            Some(Entry { level, flow: self.flow.as_deref(), block, record, message })
        })
    }
}

/// Where a live run writes. Its flows share it.
pub struct RunLog {
    pub run: i64,
    log: Mutex<SegmentWriter>,
    errors: Mutex<Option<File>>,
    errors_path: PathBuf,
}

impl RunLog {
    pub(super) fn create(store: &Store, app: &str, run: i64) -> Result<RunLog, Fault> {
        let errors_path = store.path(app, &run.to_string(), "errors");
        let log = store
            .lock(app, &run.to_string(), "log")?
            .ok_or_else(|| Fault::new(format!("the log of run {run} is in use")))?;
        // Left by a run that a power cut took out of the history.
        let log = SegmentWriter::new(store.segments(app, run, "log"), log).or_fault("cannot start the batch log")?;
        let _ = std::fs::remove_file(&errors_path);
        Ok(RunLog { run, log: Mutex::new(log), errors: Mutex::new(None), errors_path })
    }

    pub fn write(&self, entries: &LogFrame) -> Result<(), Fault> {
        let frame = frame::encode(entries)?;
        locked(&self.log).write(&frame).or_fault("cannot write the batch log")
    }

    /// Removes entries older than `keep`. Those written between two calls go together, once the newest is that old.
    pub fn trim(&self, keep: Duration) -> Result<(), Fault> {
        let mut log = locked(&self.log);
        log.remove_older_than(keep).and_then(|()| log.rotate()).or_fault("cannot trim the batch log")
    }

    /// Writes one of Weir's own lines.
    pub fn say(&self, level: Level, flow: Option<&str>, message: &str) -> Result<(), Fault> {
        let mut entries = LogFrame::new(flow);
        entries.push(level, None, None, message);
        self.write(&entries)
    }

    pub(crate) fn keep(&self, rows: Vec<ErrorRow>) -> Result<(), Fault> {
        let frame = frame::encode(&rows)?;
        let mut errors = locked(&self.errors);
        let file = match &mut *errors {
            Some(file) => Ok(file),
            none => File::create(&self.errors_path).map(|file| none.insert(file)),
        };
        file.and_then(|file| file.write_all(&frame)).or_fault("cannot keep the error rows")
    }

    /// Makes the error rows outlast a power cut, as the rows beside them are about to.
    pub(crate) fn sync(&self) -> Result<(), Fault> {
        locked(&self.errors).as_ref().map_or(Ok(()), File::sync_data).or_fault("cannot keep the error rows")
    }
}

/// Reads a file of frames, through all of its segments. After a damaged one it goes on with the next that is whole.
pub struct Frames<T> {
    segments: SegmentFiles,
    open: Option<OpenSegment>,
    has_failed: bool,
    /// Where the next frame starts.
    pub offset: u64,
    /// Where the frame that was last given starts.
    pub last_offset: u64,
    /// Whether the file is still being written, so that a frame cut short is no damage.
    pub is_growing: bool,
    /// Set when it passes over frames that were removed for their age.
    pub has_skipped: bool,
    holds: PhantomData<T>,
}

struct OpenSegment {
    file: BufReader<File>,
    start: u64,
    /// Where the next segment starts, once one has been seen. Nothing is added to this one after that.
    next: Option<u64>,
}

impl<T: Stored> Frames<T> {
    /// The last segment that starts at or before the offset and is still there.
    fn open_segment(&self) -> std::io::Result<Option<OpenSegment>> {
        for start in self.segments.starts()?.into_iter().rev().filter(|start| *start <= self.offset) {
            if let Some(file) = segments::open(&self.segments.path(start))? {
                return Ok(Some(OpenSegment { file: BufReader::new(file), start, next: None }));
            }
        }
        Ok(None)
    }

    fn read(&mut self) -> std::io::Result<Option<Result<T, String>>> {
        loop {
            if self.open.is_none() {
                self.open = self.open_segment()?;
            }
            let Some(segment) = &mut self.open else { return Ok(None) };
            self.last_offset = self.offset;
            let from = segment.file.seek(SeekFrom::Start(self.offset - segment.start))?;
            let unread = match frame::read(&mut segment.file) {
                Ok(Some(value)) => {
                    self.offset = segment.start + segment.file.stream_position()?;
                    return Ok(Some(Ok(value)));
                }
                Ok(None) => None,
                Err(Unread::Io(error)) => return Err(error),
                Err(why) => Some(why),
            };
            if segment.next.is_none() {
                segment.next = self.segments.starts()?.into_iter().find(|start| *start > segment.start);
                if segment.next.is_some() {
                    // It may have grown between the read and its closing.
                    continue;
                }
            }
            let len = segment.file.get_ref().metadata()?.len();
            match (unread, segment.next) {
                (Some(Unread::Torn), None) if self.is_growing => return Ok(None),
                (Some(why), _) if from < len => {
                    segment.file.seek(SeekFrom::Start(from + 1))?;
                    let to = frame::bytes_before_magic(&mut segment.file)?.map_or(len, |skipped| from + 1 + skipped);
                    self.offset = segment.start + to;
                    let path = self.segments.path(segment.start);
                    return Ok(Some(Err(format!("bytes {from} to {to} of {} cannot be read: {why}", path.display()))));
                }
                (_, None) => return Ok(None),
                (_, Some(next)) => {
                    self.has_skipped |= self.offset < next;
                    self.offset = self.offset.max(next);
                    self.open = None;
                }
            }
        }
    }
}

impl<T: Stored> Iterator for Frames<T> {
    type Item = Result<T, Fault>;

    fn next(&mut self) -> Option<Result<T, Fault>> {
        if self.has_failed {
            return None;
        }
        match self.read() {
            Ok(next) => next.map(|frame| frame.map_err(Fault::new)),
            Err(error) => {
                self.has_failed = true;
                Some(Err(Fault::new(format!("cannot read {}: {error}", self.segments.first.display()))))
            }
        }
    }
}

impl Store {
    pub(super) fn segments(&self, app: &str, run: i64, extension: &str) -> SegmentFiles {
        SegmentFiles { first: self.path(app, &run.to_string(), extension) }
    }

    fn frames<T>(&self, app: &str, run: i64, extension: &str) -> Frames<T> {
        Frames {
            segments: self.segments(app, run, extension),
            open: None,
            has_failed: false,
            offset: 0,
            last_offset: 0,
            has_skipped: false,
            is_growing: self.is_live(app, run),
            holds: PhantomData,
        }
    }

    pub fn log(&self, app: &str, run: i64) -> Frames<LogFrame> {
        self.frames(app, run, "log")
    }

    pub fn error_rows(&self, app: &str, run: i64) -> Frames<Vec<ErrorRow>> {
        self.frames(app, run, "errors")
    }
}
