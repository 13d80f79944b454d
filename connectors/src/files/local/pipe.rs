//! Reading standard input, a FIFO or a device.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use weir_runtime::{Cancel, locked};

const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// It gives `WouldBlock` while the pipe has nothing, so that the records before need not wait.
pub(in crate::files) struct PipeReader {
    file: File,
    stop: Arc<Mutex<Cancel>>,
}

impl PipeReader {
    /// With no path, it is standard input.
    pub fn open(path: Option<&Path>, stop: Arc<Mutex<Cancel>>) -> io::Result<PipeReader> {
        let file = match path {
            Some(path) => super::open_without_waiting(path)?,
            None => File::from(io::stdin().as_fd().try_clone_to_owned()?),
        };
        Ok(PipeReader { file, stop })
    }
}

impl Read for PipeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        locked(&self.stop).check().map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&POLL_TIMEOUT))? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => self.file.read(buffer),
        }
    }
}
