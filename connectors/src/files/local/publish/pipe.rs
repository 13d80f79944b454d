//! Sending staged bytes to standard output, a FIFO or a device. Nothing tells what their reader has, so after a crash
//! they are sent again from the start.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use weir_runtime::publish::{CommitOrder, Fate, Participant, ParticipantKind, Recipe};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Cancel, Cause, Fault, OrFault};

use super::spool::Spool;
use super::wait::Wait;

/// The message of a fault that is no news: whoever read standard output has gone.
pub const CLOSED_PIPE: &str = "standard output was closed";
/// A pipe that `poll` says has room takes this much without blocking.
const PIPE_BYTES: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };

pub(in crate::files) static PIPE: ParticipantKind = ParticipantKind {
    name: "pipe",
    recover: |saved, _| Ok(Box::new(frame::decode::<Pipe>(saved)?)),
    sweep: Spool::sweep,
};

#[derive(Serialize, Deserialize)]
pub(in crate::files) struct Pipe {
    spool: Spool,
    /// `None` for standard output.
    path: Option<PathBuf>,
    shown: String,
    /// Whether this process has seen its reader go.
    #[serde(skip)]
    is_closed: bool,
}

impl Stored for Pipe {
    const VERSION: u32 = 1;
}

/// Opens it so that no write blocks, once it has a reader.
fn open(path: &Path, wait: &Wait) -> io::Result<File> {
    loop {
        match File::options().append(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path) {
            Err(error)
                if Errno::from_io_error(&error) == Some(Errno::NXIO) && path.metadata()?.file_type().is_fifo() =>
            {
                wait.pause().map_err(io::Error::other)?;
            }
            opened => return opened,
        }
    }
}

/// Writes at most `most` bytes at a time, and only when there is room.
fn copy(from: File, mut to: File, most: usize, wait: &mut Wait) -> io::Result<()> {
    let mut from = BufReader::with_capacity(128 << 10, from);
    while let bytes @ [_, ..] = from.fill_buf()? {
        let moment = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
        let written = match poll(&mut [PollFd::new(&to, PollFlags::OUT)], Some(&moment)) {
            Ok(0) | Err(Errno::INTR) => Ok(0),
            _ => to.write(&bytes[..bytes.len().min(most)]),
        };
        match written {
            Ok(0) => wait.check().map_err(io::Error::other)?,
            Ok(written) => {
                from.consume(written);
                wait.note_progress();
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                wait.pause().map_err(io::Error::other)?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Pipe {
    pub fn new(spool: Spool, path: Option<PathBuf>, shown: String) -> Pipe {
        Pipe { spool, path, shown, is_closed: false }
    }

    fn send(&self, cancel: &Cancel) -> io::Result<()> {
        let mut wait = Wait::new(cancel);
        if let Some(path) = &self.path {
            let to = open(path, &wait)?;
            wait.note_progress();
            self.spool.note_sent(0)?;
            copy(self.spool.open()?, to, usize::MAX, &mut wait)?;
        } else {
            // Other processes share its flags, so it must stay blocking.
            let mut output = io::stdout().lock();
            output.flush()?;
            let to = File::from(output.as_fd().try_clone_to_owned()?);
            let most = if to.metadata()?.is_file() { usize::MAX } else { PIPE_BYTES };
            self.spool.note_sent(0)?;
            copy(self.spool.open()?, to, most, &mut wait)?;
        }
        self.spool.note_sent(self.spool.len)
    }

    fn doing(&self) -> String {
        format!("cannot write {}", self.shown)
    }
}

impl Participant for Pipe {
    fn name(&self) -> String {
        self.shown.clone()
    }

    fn commit_order(&self) -> CommitOrder {
        CommitOrder::Message
    }

    fn prepare(&mut self, _: &Cancel) -> Result<Option<Recipe>, Fault> {
        Recipe::new(&PIPE, self).map(Some)
    }

    /// Alone and with no state to save, it is better run again: an intent would give the next reader two outputs.
    fn is_atomic(&self) -> bool {
        true
    }

    fn commit(&mut self, cancel: &Cancel) -> Result<(), Fault> {
        let sent = self.send(cancel);
        self.is_closed = sent.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if self.is_closed { Err(Fault::of(Cause::OutputClosed, CLOSED_PIPE)) } else { sent.or_fault(self.doing()) }
    }

    fn fate(&mut self, _: &Cancel) -> Result<Fate, Fault> {
        if self.is_closed {
            return Ok(Fate::Lost(format!("{} was closed", self.shown)));
        }
        let fate = self.spool.fate(&self.shown).or_fault(self.doing())?;
        if fate == Fate::Pending && self.path.as_ref().is_some_and(|path| !path.exists()) {
            return Ok(Fate::Lost(format!("{} is gone", self.shown)));
        }
        Ok(fate)
    }

    fn abort(&mut self) -> Result<bool, Fault> {
        Ok(self.spool.len == 0 || self.spool.sent().or_fault(self.doing())?.is_none())
    }

    fn keep(&mut self) {
        self.spool.keep();
    }
}
