//! An open connection to a server. Statements are sent without waiting for each other's answers.

mod redo;
mod scope;

use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::future::Fuse;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type as PgType;
use tokio_postgres::{Client, RowStream, Statement};
use weir_runtime::{Cancel, locked};

use super::conflict::{Conflict, made_final};
use super::connect::{self, Connected, SILENT, Traffic, close};
use super::decode::{Received, castable, receive};
use super::params::{Param, literal_type};
use super::send::Writes;
use super::settings::{Settings, Wanted};
use super::waiter::Waiter;
use super::{activity, describe, proof};
use crate::database::engine::{
    Activity, Batch, Batches, Cascade, DbColumn, Failure, Link, Outcome, Part, Proof, Query, TableInfo,
};
use redo::Redo;

pub(super) struct PostgresLink {
    client: Client,
    traffic: Traffic,
    waiter: Waiter,
    /// See [`Connected::last_words`].
    last_words: Arc<OnceLock<String>>,
    is_in_transaction: bool,
    /// Those of the open transaction.
    statements: HashMap<(String, Vec<PgType>), Statement>,
    temporary_tables: Vec<String>,
    /// Whether the driver has prepared queries of its own, to learn of a type that is not built in. It counts on them
    /// for good, so the next transaction needs a new client.
    has_type_queries: bool,
    redo: Redo,
    /// Why the transaction is lost. What is left of it must never be committed, so the link does nothing more.
    lost: Option<String>,
    pub writes: Writes,
    queued: String,
    /// See [`proof::database_id`].
    database_id: Option<String>,
    /// Whether the server may still be at work on something that nobody waits for.
    is_busy: bool,
}

impl Drop for PostgresLink {
    fn drop(&mut self) {
        if self.is_busy || self.waiter.cancel.reason().is_some() {
            let (token, tls) = (self.client.cancel_token(), self.waiter.tls.clone());
            let _ = Cancel::default()
                .wait(async { tokio::time::timeout(Duration::from_millis(500), token.cancel_query(tls)).await });
        } else {
            close(std::mem::replace(&mut self.traffic, Fuse::terminated()));
        }
    }
}

/// Whether a script may commit a part of itself, which must then not be done again.
fn may_commit(sql: &str) -> bool {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word.eq_ignore_ascii_case("commit"))
        || sql.split(';').any(|statement| statement.trim().eq_ignore_ascii_case("end"))
}

/// Starts a statement that has no name. A named one would last as long as any of its rows.
async fn unprepared(client: &Client, query: &Query, columns: &[DbColumn]) -> Outcome<RowStream> {
    let params = query.params.iter().map(|value| (Param::of(value), literal_type(value)));
    Ok(client.query_typed_raw(&castable(query, columns), params).await?)
}

/// Takes rows until they pass `most_bytes`, and says whether that is all of them.
async fn collect(
    mut rows: Pin<&mut RowStream>,
    mut received: Received,
    most_bytes: usize,
) -> Outcome<(Received, bool)> {
    let is_all = receive(rows.as_mut(), &mut received, most_bytes).await?;
    // A statement's failure may come after its first rows.
    while !is_all && rows.try_next().await?.is_some() {}
    Ok((received, is_all))
}

impl PostgresLink {
    pub fn open(settings: Arc<Settings>, cancel: &Cancel) -> Outcome<PostgresLink> {
        let Connected { client, traffic, last_words, server, tls } = cancel.wait(connect::to_any(&settings))??;
        Ok(PostgresLink {
            client,
            traffic,
            waiter: Waiter { settings, server, tls, cancel: cancel.clone() },
            last_words,
            is_in_transaction: false,
            statements: HashMap::new(),
            temporary_tables: Vec::new(),
            has_type_queries: false,
            redo: Redo::default(),
            lost: None,
            writes: Writes::default(),
            queued: String::new(),
            database_id: None,
            is_busy: false,
        })
    }

    fn reconnect(&mut self) -> Outcome<()> {
        let Waiter { settings, server, tls, cancel } = &self.waiter;
        let connected = cancel.wait(connect::to(server.clone(), tls, settings, Wanted::Any))?;
        let connected = connected.map_err(|missed| Failure::Fault(missed.message(settings)))?;
        self.client = connected.client;
        close(std::mem::replace(&mut self.traffic, connected.traffic));
        self.last_words = connected.last_words;
        self.has_type_queries = false;
        self.database_id = None;
        Ok(())
    }

    /// Sends what is queued and then `work`, and waits for both.
    pub fn ask<'a, T, F: Future<Output = Outcome<T>>>(&'a mut self, work: impl FnOnce(&'a Client) -> F) -> Outcome<T> {
        if let Some(why) = &self.lost {
            return Err(Failure::Fault(why.clone()));
        }
        let (queued, client) = (std::mem::take(&mut self.queued), &self.client);
        let answer = self.waiter.wait(&mut self.traffic, async {
            let first = async { if queued.is_empty() { Ok(()) } else { client.batch_execute(&queued).await } };
            let (first, done) = futures_util::future::join(first, work(client)).await;
            first.map_err(|error| Failure::Fault(Failure::from(error).to_string())).and(done)
        });
        match (answer, self.last_words.get()) {
            (Err(_), Some(why)) => Err(Failure::Fault(format!("the server has closed the connection: {why}"))),
            (answer, _) => answer,
        }
    }

    fn execute(&mut self, sql: &str) -> Outcome<()> {
        self.ask(|client| async { Ok(client.batch_execute(sql).await?) })
    }

    fn may_answer_after(&self, failure: &Failure) -> bool {
        !failure.to_string().starts_with(SILENT) && self.waiter.cancel.reason().is_none()
    }

    /// A statement that lasts to the end of the open transaction.
    pub fn prepared(&mut self, sql: String, types: Vec<PgType>) -> Outcome<Statement> {
        let key = (sql, types);
        if let Some(statement) = self.statements.get(&key) {
            return Ok(statement.clone());
        }
        let statement = self.ask(|client| async { Ok(client.prepare_typed(&key.0, &key.1).await?) })?;
        let mut types = statement.params().iter().chain(statement.columns().iter().map(|column| column.type_()));
        self.has_type_queries |= types.any(|ty| PgType::from_oid(ty.oid()).is_none());
        // Each mix of nulls in an `execute` is a statement of its own.
        if self.statements.len() >= 1000 {
            self.statements.clear();
        }
        Ok(self.statements.entry(key).or_insert(statement).clone())
    }

    fn start(&mut self, query: &Query, columns: &[DbColumn]) -> Outcome<(Statement, Vec<Param<'static>>)> {
        let statement = self.prepared(castable(query, columns), query.params.iter().map(literal_type).collect())?;
        Ok((statement, query.params.iter().map(Param::of).collect()))
    }

    /// Runs a statement in the open transaction.
    fn read(&mut self, query: &Query, columns: &[DbColumn], most_bytes: usize) -> Outcome<(Received, bool)> {
        let (statement, params) = self.start(query, columns)?;
        self.ask(|client| async {
            let rows = pin!(client.query_raw(&statement, params).await?);
            collect(rows, Received::new(columns.into()), most_bytes).await
        })
    }

    /// Runs a statement in a transaction of its own, or in none if it must, as `VACUUM` does.
    fn read_alone(&mut self, query: &Query, columns: &[DbColumn], most_bytes: usize) -> Outcome<(Received, bool)> {
        const NOT_IN_A_TRANSACTION: [SqlState; 2] =
            [SqlState::ACTIVE_SQL_TRANSACTION, SqlState::INVALID_TRANSACTION_TERMINATION];
        let read = |link: &mut Self, needs_none: &mut bool| {
            link.ask(|client| async {
                let mut rows = pin!(unprepared(client, query, columns).await?);
                let first = rows.try_next().await;
                let code = first.as_ref().err().and_then(|error| error.code());
                *needs_none = code.is_some_and(|code| NOT_IN_A_TRANSACTION.contains(code));
                let mut received = Received::new(columns.into());
                let Some(first) = first? else { return Ok((received, true)) };
                received.push(first);
                collect(rows, received, most_bytes).await
            })
        };
        let mut needs_none = false;
        let outcome = self.in_a_transaction(|link| read(link, &mut needs_none));
        if needs_none { read(self, &mut needs_none).map_err(made_final) } else { outcome }
    }
}

impl Link for PostgresLink {
    fn run(&mut self, sql: &str) -> Outcome<()> {
        if sql == "ROLLBACK" {
            return self.roll_back();
        }
        let made = sql.strip_prefix("CREATE TABLE pg_temp.weir_").and_then(|rest| rest.split(' ').next());
        self.temporary_tables.extend(made.map(|name| format!("pg_temp.weir_{name}")));
        if may_commit(sql) {
            self.redo.give_up();
            return self.in_a_transaction(|link| link.execute(sql)).map_err(made_final);
        }
        self.in_a_transaction(|link| {
            link.despite_conflicts(|link| link.execute(sql))?;
            link.redo.keep_sql(sql);
            Ok(())
        })
    }

    fn queue(&mut self, sql: &str) -> Outcome<()> {
        self.queued.extend([sql, ";"]);
        self.redo.keep_sql(sql);
        if self.queued.len() > 4096 { self.despite_conflicts(|link| link.execute("")) } else { Ok(()) }
    }

    fn begin(&mut self) -> Outcome<()> {
        self.open_writing()?;
        self.redo.start();
        Ok(())
    }

    /// A conflict is passed on, since the proof that has been saved is this transaction's.
    fn commit(&mut self) -> Result<(), (Failure, bool)> {
        let Err(failure) = self.commit_transaction() else {
            locked(&self.waiter.settings.turns).conflicts_since_commit = 0;
            return Ok(());
        };
        if let Some(conflict) = Conflict::of(&failure) {
            self.note_conflict(conflict);
        }
        let is_sure = self.may_answer_after(&failure) && self.roll_back().is_ok();
        Err((failure, is_sure))
    }

    fn table(&mut self, name: &str) -> Outcome<Option<TableInfo>> {
        self.in_a_transaction(|link| link.ask(|client| async { Ok(describe::table(client, name).await?) }))
    }

    fn columns(&mut self, query: &Query) -> Outcome<Vec<DbColumn>> {
        let described = |column: &tokio_postgres::Column| {
            let (ty, name) = (column.type_(), crate::database::sql::quoted);
            let built_in = Some(ty).filter(|ty| ty.schema() == "pg_catalog");
            describe::column(
                column.name(),
                built_in,
                column.type_modifier(),
                &format!("{}.{}", name(ty.schema()), name(ty.name())),
            )
        };
        self.in_a_transaction(|link| Ok(link.start(query, &[])?.0.columns().iter().map(described).collect()))
    }

    fn rows(&mut self, query: &Query, columns: &[DbColumn], most_bytes: usize) -> Outcome<(Box<dyn Batch>, bool)> {
        let (received, is_all) = if self.is_in_transaction {
            self.despite_conflicts(|link| link.read(query, columns, most_bytes))?
        } else {
            self.read_alone(query, columns, most_bytes)?
        };
        self.redo.keep_read(query, columns, most_bytes, &received);
        Ok((Box::new(received), is_all))
    }

    fn stream(mut self: Box<Self>, query: Query, columns: Vec<DbColumn>, _: bool) -> Outcome<Batches> {
        self.open_transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL synchronize_seqscans = off")?;
        self.is_busy = true;
        let mut rows = Box::pin(self.ask(|client| unprepared(client, &query, &columns))?);
        let (columns, mut has_ended) = (Arc::<[DbColumn]>::from(columns), Ok(false));
        Ok(Box::new(move |bytes| {
            let (link, mut received) = (&mut *self, Received::new(columns.clone()));
            if matches!(has_ended, Ok(false)) {
                has_ended = link.waiter.wait(&mut link.traffic, receive(rows.as_mut(), &mut received, bytes));
            }
            if !received.rows.is_empty() {
                // A failure waits for the rows before it, one of which may stop the flow.
                return Ok(Some(Box::new(received) as _));
            }
            std::mem::replace(&mut has_ended, Ok(true))?;
            std::mem::take(&mut link.is_busy).then(|| link.commit_transaction()).transpose().map(|_| None)
        }))
    }

    /// Rows that are refused are undone, so they need not be kept.
    fn write(&mut self, parts: &[Part]) -> Outcome<()> {
        self.redo.note_tables(parts);
        self.despite_conflicts(|link| {
            let sent = link.send_parts(parts);
            if sent.as_ref().is_err_and(|failure| Conflict::of(failure).is_some()) {
                parts.iter().for_each(|part| part.write.discards.end_savepoint(false));
            }
            sent
        })?;
        self.redo.keep_write(parts);
        Ok(())
    }

    fn write_returning(&mut self, part: &Part) -> Outcome<Box<dyn Batch>> {
        self.redo.note_tables(std::slice::from_ref(part));
        let stored = self.despite_conflicts(|link| link.send_returning(part))?;
        // The flow goes on with the stored row, whose serial number would not be given again.
        self.redo.give_up();
        Ok(stored)
    }

    fn take_turn(&mut self, sql_names: &[&str]) -> Outcome<()> {
        if sql_names.is_empty() {
            return Ok(());
        }
        self.run(&scope::taking_turn(sql_names.iter().copied().collect(), &self.waiter.settings))
    }

    fn lock(&mut self, table: &TableInfo) -> Outcome<()> {
        self.run(&format!("LOCK TABLE {} IN EXCLUSIVE MODE", table.sql_name))
    }

    fn cascades(&mut self, parent: &TableInfo) -> Outcome<Vec<Cascade>> {
        self.ask(|client| async { Ok(describe::cascades(client, &parent.sql_name).await?) })
    }

    fn activity(&mut self, known: &[&str]) -> Outcome<Activity> {
        self.ask(|client| async { Ok(activity::activity(client, known).await?) })
    }

    fn check_deferred(&mut self) -> Outcome<()> {
        self.run("SET CONSTRAINTS ALL IMMEDIATE")
    }

    fn prove(&mut self) -> Outcome<Proof> {
        let proof = self.despite_conflicts(|link| {
            if link.database_id.is_none() {
                link.database_id = Some(link.ask(proof::database_id)?);
            }
            Ok(Proof { database: link.database_id.clone(), text: link.ask(proof::sign)? })
        })?;
        self.redo.give_up();
        if !proof.text.contains('@') {
            self.temporary_tables.push("pg_temp.weir_signature".into());
        }
        Ok(proof)
    }

    fn was_committed(&mut self, proof: &Proof) -> Outcome<bool> {
        let started = Instant::now();
        while started.elapsed() < 3 * self.waiter.settings.lock_timeout.max(Duration::from_millis(1)) {
            if let Some(was_committed) = self.ask(|client| proof::was_committed(client, proof))? {
                return Ok(was_committed);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(Failure::Fault("the last run's transaction is still in progress".into()))
    }
}
