//! Where a format's bytes go until the Write phase.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::PathBuf;

use weir_runtime::publish::{CommitOrder, Participant};
use weir_runtime::target::Sink;
use weir_runtime::{Cancel, Fault, OrFault, Payload};

use super::compression::Packer;
use super::staged::{Published, StagedFile};

/// The message of a fault that is no news: whoever read standard output has gone.
pub const CLOSED_PIPE: &str = "standard output was closed";

pub(super) enum Destination {
    File(StagedFile),
    /// A nameless file that is copied to a pipe or device, or with no path to standard output.
    Spool(BufWriter<File>, Option<PathBuf>),
}

/// Staged bytes.
pub(super) struct Output {
    pub destination: Packer<Destination>,
    pub shown: String,
    /// Whether the bytes start the file, and so need any header.
    pub is_new: bool,
    /// How many threads the format may use.
    pub threads: usize,
}

impl Output {
    /// Names the file in an error.
    pub fn fault(&self, error: impl std::fmt::Display) -> Fault {
        Fault(format!("cannot write {}: {error}", self.shown))
    }

    pub fn finish(self) -> Result<Option<Box<dyn Participant>>, Fault> {
        let doing = format!("cannot write {}", self.shown);
        let (mut spool, path) = match self.destination.finish().or_fault(&doing)? {
            Destination::File(file) => return Ok(Some(Box::new(Published { staged: Some(file), change: None }))),
            Destination::Spool(spool, path) => (spool.into_inner().or_fault(&doing)?, path),
        };
        spool.rewind().or_fault(&doing)?;
        Ok(Some(Box::new(Send(
            self.shown,
            Some(Box::new(move || {
                let copied = match path {
                    Some(path) => File::options()
                        .append(true)
                        .open(path)
                        .and_then(|mut device| io::copy(&mut spool, &mut device))
                        .map(drop),
                    None => io::copy(&mut spool, &mut io::stdout().lock()).and_then(|_| io::stdout().flush()),
                };
                match copied {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Fault::new(CLOSED_PIPE)),
                    copied => copied.or_fault(doing),
                }
            })),
        ))))
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Destination::File(file) => file.write(bytes),
            Destination::Spool(spool, _) => spool.write(bytes),
        }
    }

    /// The Write phase flushes it.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.destination.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.destination.writer().flush()
    }
}

/// The sink of a format whose rows are lines, ready as the lanes encoded them.
pub(super) struct Lines(Output);

impl Lines {
    /// `header` goes first if the file is new.
    pub fn start(mut output: Output, header: &[u8]) -> Result<Box<dyn Sink>, Fault> {
        if output.is_new {
            output.write_all(header).map_err(|error| output.fault(error))?;
        }
        Ok(Box::new(Lines(output)))
    }
}

impl Sink for Lines {
    fn write(&mut self, rows: Payload) -> Result<(), Fault> {
        self.0.write_all(rows.bytes(0..rows.len())).map_err(|error| self.0.fault(error))
    }

    fn finish(self: Box<Self>) -> Result<Option<Box<dyn Participant>>, Fault> {
        self.0.finish()
    }
}

/// Something that cannot be taken back.
pub(crate) struct Send(pub String, pub Option<Box<dyn FnOnce() -> Result<(), Fault> + std::marker::Send>>);

impl Participant for Send {
    fn name(&self) -> String {
        self.0.clone()
    }

    fn commit_order(&self) -> CommitOrder {
        CommitOrder::Message
    }

    fn commit(&mut self, _: &Cancel) -> Result<(), Fault> {
        self.1.take().map_or(Ok(()), |send| send())
    }

    fn abort(&mut self) -> Result<bool, Fault> {
        Ok(self.1.is_some())
    }
}
