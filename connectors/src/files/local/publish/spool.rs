//! Bytes that wait in the flow's own folder until a Write phase sends them to a pipe or a broker.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use weir_runtime::Environment;
use weir_runtime::publish::{Fate, Staging};

use crate::files::local::file_id::{FileId, if_found};

const EXTENSION: &str = "weir-spool";
/// That of the file beside a spool which says how much of it has been sent. It is made when sending starts.
const SENT_EXTENSION: &str = "weir-sent";

/// A spool that is being filled.
pub(crate) struct SpoolWriter {
    file: BufWriter<File>,
    spool: Spool,
}

impl SpoolWriter {
    pub fn new(staging: &Staging) -> io::Result<SpoolWriter> {
        let id = uuid::Uuid::new_v4().simple().to_string();
        let path = std::path::absolute(staging.folder.join(&id).with_extension(EXTENSION))?;
        staging.list(path.as_os_str().as_bytes())?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let spool = Spool { id, path, len: 0, is_temporary: true };
        Ok(SpoolWriter { file: BufWriter::with_capacity(32 << 10, file), spool })
    }

    pub fn finish(mut self) -> io::Result<Spool> {
        self.spool.len = self.file.stream_position()?;
        self.file.flush()?;
        Ok(self.spool)
    }
}

impl Write for SpoolWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Spool {
    /// No other spool has it.
    pub id: String,
    path: PathBuf,
    pub len: u64,
    /// Whether dropping it removes its files. Those of a recovered one are left to the sweep.
    #[serde(skip)]
    is_temporary: bool,
}

impl Spool {
    pub fn open(&self) -> io::Result<File> {
        File::open(&self.path)
    }

    /// Makes it outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        self.open()?.sync_data()?;
        super::sync_folder_of(&self.path)
    }

    /// How many bytes are known to have arrived; `None` if sending has not started.
    pub fn sent(&self) -> io::Result<Option<u64>> {
        let note = if_found(std::fs::read(self.path.with_extension(SENT_EXTENSION)))?;
        Ok(note.map(|bytes| bytes.try_into().map_or(0, u64::from_le_bytes)))
    }

    pub fn note_sent(&self, bytes: u64) -> io::Result<()> {
        let path = self.path.with_extension(SENT_EXTENSION);
        File::options().write(true).create(true).truncate(false).open(path)?.write_all_at(&bytes.to_le_bytes(), 0)
    }

    /// `name` is that of its target.
    pub fn fate(&self, name: &str) -> io::Result<Fate> {
        Ok(if self.sent()? == Some(self.len) {
            Fate::Committed
        } else if FileId::at(&self.path)?.is_some_and(|file| file.len == self.len) {
            Fate::Pending
        } else {
            Fate::Lost(format!("the staged rows of {name} are gone"))
        })
    }

    pub fn keep(&mut self) {
        self.is_temporary = false;
    }

    pub fn sweep(place: &[u8], _: &Environment) {
        let path = Path::new(OsStr::from_bytes(place));
        if path.is_absolute() && path.extension().is_some_and(|extension| extension == EXTENSION) {
            remove(path);
        }
    }
}

fn remove(spool: &Path) {
    let _ = std::fs::remove_file(spool);
    let _ = std::fs::remove_file(spool.with_extension(SENT_EXTENSION));
}

impl Drop for Spool {
    fn drop(&mut self) {
        if self.is_temporary {
            remove(&self.path);
        }
    }
}
