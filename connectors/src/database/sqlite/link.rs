//! An open SQLite file.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::{CachedStatement, Connection, ErrorCode, OpenFlags, Result};
use weir_runtime::Cancel;

use super::read::Gathering;
use super::write::{self, Plan};
use super::{Sqlite, describe, journal, proof, values};
use crate::database::engine::{
    Batch, Batches, Cascade, DbColumn, Failure, Link, Outcome, Part, Proof, Query, TableInfo, Write,
};

const MOST_PLANS: usize = 512;

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Failure {
        Failure::Fault(match (error.sqlite_error_code(), error) {
            (Some(ErrorCode::DatabaseBusy), _) => {
                "the database is locked by another program; `lock_timeout` sets how long to wait".into()
            }
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, error) => error.to_string(),
        })
    }
}

pub(super) struct SqliteLink {
    database: Connection,
    cancel: Cancel,
    file: Sqlite,
    /// That of the file which it opened.
    inode: Option<u64>,
    /// Whether opening it made the file.
    has_made_file: bool,
    /// Whether it made the file, and has yet to choose its journal mode.
    wants_wal: bool,
    /// Whether a transaction has begun that has not needed the write lock yet.
    is_lock_due: bool,
    plans: Vec<(Arc<Write>, Plan)>,
    /// What its proofs are known by, once it has given one.
    writer: Option<String>,
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.ino())
}

/// A file that it made is removed if nothing was ever committed to it, unless another is writing it.
impl Drop for SqliteLink {
    fn drop(&mut self) {
        if !self.has_made_file {
            return;
        }
        if !self.database.is_autocommit() {
            let _ = self.database.execute_batch("ROLLBACK");
        }
        self.choose_journal_mode();
        if self.is_empty() && self.database.execute_batch("BEGIN EXCLUSIVE").is_ok() && self.is_empty() {
            let _ = std::fs::remove_file(&self.file.path);
        }
    }
}

impl SqliteLink {
    pub fn open(file: &Sqlite, cancel: &Cancel, may_create: bool) -> Outcome<SqliteLink> {
        let is_missing = !file.path.exists();
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut database = match () {
            _ if is_missing && !may_create => return Err(Failure::Fault("its file does not exist".into())),
            _ if is_missing && file.is_dry_run => Connection::open_with_flags("", flags)?,
            _ => Connection::open_with_flags(&file.path, flags)
                .map_err(|_| Failure::Fault("its file cannot be opened; check its folder and permissions".into()))?,
        };
        // Short, so that a wait can heed a cancel between tries.
        database.busy_timeout(Duration::from_millis(50))?;
        database.set_prepared_statement_cache_capacity(128);
        let stop = cancel.clone();
        database.progress_handler(100_000, Some(move || stop.reason().is_some()))?;
        values::add_functions(&database)?;
        let mut link = SqliteLink {
            database,
            cancel: cancel.clone(),
            file: file.clone(),
            inode: inode(&file.path),
            has_made_file: is_missing && !file.is_dry_run,
            wants_wal: is_missing && !file.is_dry_run,
            is_lock_due: false,
            plans: Vec::new(),
            writer: None,
        };
        link.run("PRAGMA foreign_keys = ON; PRAGMA cache_size = -16000; PRAGMA journal_size_limit = 67108864")?;
        Ok(link)
    }

    fn is_empty(&self) -> bool {
        self.file.path.metadata().is_ok_and(|file| file.len() == 0)
    }

    /// Only after the first commit: until then there is nothing to read, and a log would have each page written twice.
    fn choose_journal_mode(&mut self) {
        if self.wants_wal && !self.is_empty() {
            self.wants_wal = !journal::prefer_wal(&self.database, &self.file.path);
        }
    }

    /// Takes the write lock at a transaction's first use, so that a flow which waits for records keeps nobody waiting.
    /// A lookup counts as a use, since what it finds may decide what is written.
    fn lock_if_due(&mut self) -> Outcome<()> {
        if !self.is_lock_due {
            return Ok(());
        }
        let mut locked = self.patiently(|database| database.execute_batch("BEGIN IMMEDIATE"));
        let is_same_file = self.inode.is_some() && self.inode == inode(&self.file.path);
        if !is_same_file && !self.file.is_dry_run {
            // It was removed or replaced, as by another flow that made it and failed. Rows written to it would be lost.
            self.has_made_file = false;
            *self = SqliteLink::open(&self.file, &self.cancel, true)?;
            locked = self.run("BEGIN IMMEDIATE");
        }
        self.is_lock_due = locked.is_err();
        locked
    }

    /// Tries again while another holds a lock.
    fn patiently<T>(&self, mut work: impl FnMut(&Connection) -> Result<T>) -> Outcome<T> {
        let mut first_refusal = None;
        loop {
            match work(&self.database) {
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                        && first_refusal.get_or_insert_with(Instant::now).elapsed() < self.file.lock_timeout =>
                {
                    self.cancel.check()?;
                    std::thread::sleep(Duration::from_millis(5));
                }
                done => return Ok(done?),
            }
        }
    }

    fn plan_of(&mut self, write: &Arc<Write>) -> Outcome<usize> {
        if let Some(at) = self.plans.iter().position(|(known, _)| Arc::ptr_eq(known, write)) {
            return Ok(at);
        }
        if self.plans.len() == MOST_PLANS {
            self.plans.clear();
        }
        self.plans.push((write.clone(), Plan::of(&self.database, write)?));
        Ok(self.plans.len() - 1)
    }

    /// Reads on a thread of its own, since rows borrow their statement. It reads one batch for each size that it is sent.
    fn serve(
        self,
        query: &Query,
        columns: Arc<[DbColumn]>,
        sizes: &async_channel::Receiver<usize>,
        batches: &Outbox,
    ) -> Outcome<()> {
        // This takes the read lock, which is then held to the end.
        self.patiently(|database| database.execute_batch("BEGIN"))?;
        self.patiently(|database| {
            if query.text.contains("temp.weir_snapshot") {
                Ok(())
            } else {
                database.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))
            }
        })?;
        let mut statement = bound(&self.database, query)?;
        let mut rows = statement.raw_query();
        while let Ok(bytes) = sizes.recv_blocking() {
            let mut batch = Gathering::new(&columns);
            // A failure waits for the rows before it, one of which may stop the flow.
            let has_ended = batch.take(&mut rows, bytes);
            if (!batch.is_empty() && batches.send_blocking(Ok(Some(Box::new(batch)))).is_err()) || has_ended? {
                let _ = batches.send_blocking(Ok(None));
                break;
            }
        }
        Ok(())
    }
}

type Outbox = async_channel::Sender<Outcome<Option<Box<dyn Batch>>>>;

fn bound<'a>(database: &'a Connection, query: &Query) -> Result<CachedStatement<'a>> {
    let mut statement = database.prepare_cached(&query.text)?;
    query.params.iter().enumerate().try_for_each(|(at, value)| values::bind_loose(&mut statement, at + 1, value))?;
    Ok(statement)
}

/// Ends the reading thread, and waits until it has let go of the file.
struct Reading(async_channel::Sender<usize>, Option<std::thread::JoinHandle<()>>);

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.close();
        self.1.take().map(|thread| thread.join());
    }
}

impl Link for SqliteLink {
    fn run(&mut self, sql: &str) -> Outcome<()> {
        self.lock_if_due()?;
        self.patiently(|database| database.execute_batch(sql))
    }

    fn queue(&mut self, sql: &str) -> Outcome<()> {
        self.lock_if_due()?;
        Ok(self.database.prepare_cached(sql)?.raw_execute().map(drop)?)
    }

    fn begin(&mut self) -> Outcome<()> {
        self.is_lock_due = true;
        Ok(())
    }

    fn commit(&mut self) -> Result<(), (Failure, bool)> {
        self.run("COMMIT").map_err(|failure| (failure, !self.database.is_autocommit()))?;
        self.choose_journal_mode();
        Ok(())
    }

    fn table(&mut self, name: &str) -> Outcome<Option<TableInfo>> {
        self.lock_if_due()?;
        self.patiently(|database| describe::table(database, name))
    }

    fn columns(&mut self, query: &Query) -> Outcome<Vec<DbColumn>> {
        let described = |column: rusqlite::Column| {
            let column = describe::column(column.name(), column.decl_type().unwrap_or_default());
            // Its collation is not known.
            DbColumn { is_plain: column.ty == weir_expr::Type::Int, ..column }
        };
        self.patiently(|database| Ok(database.prepare(&query.text)?.columns().map(described).collect()))
    }

    fn rows(&mut self, query: &Query, columns: &[DbColumn], most_bytes: usize) -> Outcome<(Box<dyn Batch>, bool)> {
        self.lock_if_due()?;
        let columns = columns.into();
        let (rows, is_all) =
            self.patiently(|database| Gathering::of(&mut bound(database, query)?.raw_query(), &columns, most_bytes))?;
        Ok((Box::new(rows), is_all))
    }

    fn stream(self: Box<Self>, mut query: Query, columns: Vec<DbColumn>, stands_aside: bool) -> Outcome<Batches> {
        if stands_aside {
            let names = (0..columns.len()).map(|at| format!("c{at}")).collect::<Vec<_>>().join(", ");
            query.text = format!("INSERT INTO temp.weir_snapshot {}", query.text);
            self.patiently(|database| database.execute_batch(&format!("CREATE TABLE temp.weir_snapshot ({names})")))?;
            self.patiently(|database| bound(database, &query)?.raw_execute())?;
            query = Query { text: "SELECT * FROM temp.weir_snapshot".into(), params: Vec::new() };
        }
        let ((ask, sizes), (outbox, batches)) = (async_channel::bounded(2), async_channel::bounded(4));
        let serve = move || {
            drop(self.serve(&query, columns.into(), &sizes, &outbox).map_err(|failure| outbox.try_send(Err(failure))))
        };
        let thread = std::thread::Builder::new()
            .name("weir-sqlite".into())
            .spawn(serve)
            .map_err(|error| Failure::Fault(error.to_string()))?;
        let (reading, mut is_ahead) = (Reading(ask, Some(thread)), false);
        Ok(Box::new(move |bytes| {
            // One batch is always being read ahead.
            let reading = &reading;
            for _ in 0..if std::mem::replace(&mut is_ahead, true) { 1 } else { 2 } {
                let _ = reading.0.send_blocking(bytes);
            }
            batches.recv_blocking().unwrap_or_else(|_| Err(Failure::Fault("its reader ended with no outcome".into())))
        }))
    }

    fn write(&mut self, parts: &[Part]) -> Outcome<()> {
        self.lock_if_due()?;
        let mut before = 0;
        for part in parts {
            let plan = self.plan_of(part.write)?;
            write::write(&self.database, &self.plans[plan].1, part, before)?;
            before += part.rows.len();
        }
        Ok(())
    }

    fn write_returning(&mut self, part: &Part) -> Outcome<Box<dyn Batch>> {
        self.lock_if_due()?;
        let plan = self.plan_of(part.write)?;
        Ok(Box::new(write::write_returning(&self.database, &self.plans[plan].1, part)?))
    }

    fn cascades(&mut self, parent: &TableInfo) -> Outcome<Vec<Cascade>> {
        self.lock_if_due()?;
        self.patiently(|database| describe::cascades(database, &parent.sql_name))
    }

    fn prove(&mut self) -> Outcome<Proof> {
        self.lock_if_due()?;
        let writer = self.writer.get_or_insert_with(|| uuid::Uuid::new_v4().to_string());
        Ok(Proof { database: Some(self.file.place.clone()), text: proof::write(&self.database, writer)? })
    }

    fn discard_proofs(&mut self) {
        if let Some(writer) = self.writer.take() {
            // A row that stays is evicted in time.
            let _ = proof::remove(&self.database, &writer);
        }
    }

    fn was_committed(&mut self, proof: &Proof) -> Outcome<bool> {
        let is_elsewhere = match &proof.database {
            Some(place) => *place != self.file.place,
            None => uuid::Uuid::parse_str(&proof.text).is_err(),
        };
        match self.patiently(|database| proof::find(database, &proof.text))? {
            Some(true) => Ok(true),
            _ if is_elsewhere => Err(Proof::of_another_database()),
            Some(false) => Ok(false),
            None => Err(Failure::Fault("the last run's commit is too old for `_weir_commits` to tell of it".into())),
        }
    }
}
