//! What Weir keeps between runs, in one private folder: a SQLite database, and files of frames.

mod error_row;
pub mod frame;
mod history;
mod run_log;
mod segments;
mod state;

use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rusqlite::{Connection, TransactionBehavior};

pub use error_row::ErrorRow;
pub use history::StoredRun;
pub use run_log::{Entry, Frames, LogFrame, RunLog};
pub use state::{Change, Kind, LastSuccess, PublishedRows, ReplayedRows, StateStore};

use crate::base::{Fault, OrFault, locked};

/// Version 2 has the tables of version 1. It holds kinds of state, such as the call journal, that a Weir which reads only
/// version 1 would pass over.
const VERSION: i64 = 2;
const SCHEMA: &str = "
    CREATE TABLE runs (
        app TEXT NOT NULL, run INTEGER NOT NULL, started INTEGER NOT NULL, record TEXT NOT NULL, PRIMARY KEY (app, run));
    CREATE TABLE state (
        app TEXT NOT NULL, flow TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (app, flow, kind, name));";
const FILE_NAME_SAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A state folder. Apps and processes can share it.
pub struct Store {
    folder: PathBuf,
    database: Mutex<Connection>,
}

impl Store {
    /// Opens the store in `folder` if there is one.
    pub fn open_existing(folder: &Path) -> Result<Option<Store>, Fault> {
        folder.join("store.db").exists().then(|| Store::open(folder)).transpose()
    }

    /// Opens the store in `folder`, making it if need be. One from a newer Weir is refused untouched.
    pub fn open(folder: &Path) -> Result<Store, Fault> {
        let doing = format!("cannot open the store in {}", folder.display());
        if !folder.exists() {
            private_folder(folder).and_then(|()| std::fs::write(folder.join(".gitignore"), "*\n")).or_fault(&doing)?;
        }
        let path = folder.join("store.db");
        let mut database = Connection::open(&path).or_fault(&doing)?;
        database.busy_timeout(Duration::from_secs(30)).or_fault(&doing)?;
        let version = version_of(&database).or_fault(&doing)?;
        if version > VERSION {
            return Err(Fault::new(format!(
                "{doing}: a newer Weir wrote it (format {version}; this one reads {VERSION}); upgrade Weir"
            )));
        }
        database.pragma_update(None, "synchronous", "NORMAL").or_fault(&doing)?;
        if version == 0 {
            // SQLite does not wait for others who are changing the journal mode.
            let folder_lock = File::open(folder).or_fault(&doing)?;
            folder_lock.lock().or_fault(&doing)?;
            std::fs::set_permissions(&path, Permissions::from_mode(0o600)).or_fault(&doing)?;
            create_tables(&mut database).or_fault(&doing)?;
        }
        if version == 1 {
            database.pragma_update(None, "user_version", VERSION).or_fault(&doing)?;
        }
        Ok(Store { folder: folder.to_owned(), database: Mutex::new(database) })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, Fault> {
        work(&mut locked(&self.database)).or_fault(format_args!("cannot use the store in {}", self.folder.display()))
    }

    fn folder_of(&self, app: &str) -> PathBuf {
        self.folder.join("apps").join(utf8_percent_encode(app, FILE_NAME_SAFE).to_string())
    }

    /// The path of one of an app's files.
    fn path(&self, app: &str, name: &str, extension: &str) -> PathBuf {
        self.folder_of(app).join(format!("{}.{extension}", utf8_percent_encode(name, FILE_NAME_SAFE)))
    }

    /// Opens one of an app's files and locks it; `None` if another holds the lock.
    pub fn lock(&self, app: &str, name: &str, extension: &str) -> Result<Option<File>, Fault> {
        let path = self.path(app, name, extension);
        let open = || {
            private_folder(&self.folder_of(app))?;
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            match file.try_lock() {
                Ok(()) => Ok(Some(file)),
                Err(std::fs::TryLockError::WouldBlock) => Ok(None),
                Err(std::fs::TryLockError::Error(error)) => Err(error),
            }
        };
        open().or_fault(format_args!("cannot open {}", path.display()))
    }
}

fn version_of(database: &Connection) -> rusqlite::Result<i64> {
    database.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Another process may have made them since the version was read.
fn create_tables(database: &mut Connection) -> rusqlite::Result<()> {
    database.pragma_update(None, "journal_mode", "WAL")?;
    let creation = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if version_of(&creation)? == 0 {
        creation.execute_batch(SCHEMA)?;
        creation.pragma_update(None, "user_version", VERSION)?;
    }
    creation.commit()
}

fn private_folder(folder: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
