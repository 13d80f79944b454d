//! Where a format's bytes go until the Write phase.

use std::io::{self, Write};
use std::path::PathBuf;

use weir_runtime::publish::Participant;
use weir_runtime::target::Sink;
use weir_runtime::{Fault, OrFault, Payload};

use super::compression::{Compression, Packer};
use super::publish::{Append, Header, Pipe, Replace, SpoolWriter, StagedFile, TargetFile};

pub(super) enum Destination {
    Replacement {
        staged: StagedFile,
        target: TargetFile,
    },
    Addition {
        staged: StagedFile,
        target: TargetFile,
        header: Header,
        /// The header as the staged file has it.
        packed_header: Vec<u8>,
    },
    Pipe {
        spool: SpoolWriter,
        /// `None` for standard output.
        path: Option<PathBuf>,
        /// Whether an earlier checkpoint has sent the header.
        is_begun: bool,
    },
}

/// Staged bytes.
pub(super) struct Output {
    destination: Packer<Destination>,
    pub shown: String,
    /// How many threads the format may use.
    pub threads: usize,
}

impl Output {
    pub fn new(to: Destination, compression: Option<Compression>, shown: &str, threads: usize) -> Result<Self, Fault> {
        let destination = Packer::new(to, compression).or_fault(format_args!("cannot write {shown}"))?;
        Ok(Output { destination, shown: shown.to_owned(), threads })
    }

    /// Names the file in an error.
    pub fn fault(&self, error: impl std::fmt::Display) -> Fault {
        Fault::new(format!("cannot write {}: {error}", self.shown))
    }

    /// Call it before anything else is written.
    fn write_header(&mut self, line: &[u8]) -> io::Result<()> {
        match self.destination.destination() {
            // It is packed apart from the rows, because the Write phase may leave it out.
            Destination::Addition { staged, target, header, packed_header } => {
                if !line.is_empty() {
                    header.line = line.to_vec();
                    *packed_header = Compression::pack(target.compression(), line)?;
                    staged.write_all(packed_header)?;
                }
                staged.start_checksum();
                Ok(())
            }
            Destination::Pipe { is_begun: true, .. } => Ok(()),
            Destination::Pipe { .. } | Destination::Replacement { .. } => self.write_all(line),
        }
    }

    pub fn finish(self) -> Result<Option<Box<dyn Participant>>, Fault> {
        let doing = format!("cannot write {}", self.shown);
        Ok(Some(match self.destination.finish().or_fault(&doing)? {
            Destination::Replacement { staged, target } => Box::new(Replace::new(target, staged)),
            Destination::Addition { staged, target, header, packed_header } => {
                Box::new(Append::new(target, staged, header, &packed_header))
            }
            Destination::Pipe { spool, path, .. } => {
                Box::new(Pipe::new(spool.finish().or_fault(&doing)?, path, self.shown))
            }
        }))
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Destination::Replacement { staged, .. } | Destination::Addition { staged, .. } => staged.write(bytes),
            Destination::Pipe { spool, .. } => spool.write(bytes),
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
        output.write_header(header).map_err(|error| output.fault(error))?;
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
