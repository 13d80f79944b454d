//! A run's batch log and error rows: two files of frames that only grow.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use weir_expr::{Level, Moment};

use super::Store;
use super::frame::{self, Stored, Unread};
use crate::{ErrorRow, Fault, OrFault, locked};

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
    log: Mutex<File>,
    errors: Mutex<Option<File>>,
    errors_path: PathBuf,
}

impl RunLog {
    pub(super) fn create(store: &Store, app: &str, run: i64) -> Result<RunLog, Fault> {
        let errors_path = store.path(app, &run.to_string(), "errors");
        let log = store
            .lock(app, &run.to_string(), "log")?
            .ok_or_else(|| Fault(format!("the log of run {run} is in use")))?;
        // Left by a run that a power cut took out of the history.
        log.set_len(0).or_fault("cannot start the batch log")?;
        let _ = std::fs::remove_file(&errors_path);
        Ok(RunLog { run, log: Mutex::new(log), errors: Mutex::new(None), errors_path })
    }

    pub fn write(&self, entries: &LogFrame) -> Result<(), Fault> {
        let frame = frame::encode(entries)?;
        locked(&self.log).write_all(&frame).or_fault("cannot write the batch log")
    }

    /// Writes one of Weir's own lines.
    pub fn say(&self, level: Level, flow: Option<&str>, message: &str) -> Result<(), Fault> {
        let mut entries = LogFrame::new(flow);
        entries.push(level, None, None, message);
        self.write(&entries)
    }

    pub(crate) fn keep(&self, rows: Vec<ErrorRow>) -> Result<(), Fault> {
        let (frame, mut errors) = (frame::encode(&rows)?, locked(&self.errors));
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

/// Reads a file of frames. After a damaged one it goes on with the next that is whole.
pub struct Frames<T> {
    path: PathBuf,
    file: Option<BufReader<File>>,
    /// Where the next frame starts.
    pub offset: u64,
    /// Whether the file is still being written, so that a frame cut short is no damage.
    pub is_growing: bool,
    holds: PhantomData<T>,
}

impl<T: Stored> Frames<T> {
    fn read(&mut self) -> std::io::Result<Option<Result<T, String>>> {
        let file = match &mut self.file {
            Some(file) => file,
            None if !self.path.exists() => return Ok(None),
            none => none.insert(BufReader::new(File::open(&self.path)?)),
        };
        let start = file.seek(SeekFrom::Start(self.offset))?;
        match frame::read(file) {
            Ok(value) => {
                self.offset = file.stream_position()?;
                Ok(value.map(Ok))
            }
            Err(Unread::Io(error)) => Err(error),
            Err(Unread::Torn) if self.is_growing => Ok(None),
            Err(why) => {
                file.seek(SeekFrom::Start(start + 1))?;
                let end = file.get_ref().metadata()?.len();
                self.offset = frame::bytes_before_magic(file)?.map_or(end, |skipped| start + 1 + skipped);
                Ok(Some(Err(format!(
                    "bytes {start} to {} of {} cannot be read: {why}",
                    self.offset,
                    self.path.display()
                ))))
            }
        }
    }
}

impl<T: Stored> Iterator for Frames<T> {
    type Item = Result<T, Fault>;

    fn next(&mut self) -> Option<Result<T, Fault>> {
        match self.read() {
            Ok(next) => next.map(|frame| frame.map_err(Fault)),
            Err(error) => {
                let fault = Fault(format!("cannot read {}: {error}", std::mem::take(&mut self.path).display()));
                self.file = None;
                Some(Err(fault))
            }
        }
    }
}

impl Store {
    fn frames<T>(&self, app: &str, run: i64, extension: &str) -> Frames<T> {
        Frames {
            path: self.path(app, &run.to_string(), extension),
            file: None,
            offset: 0,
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
