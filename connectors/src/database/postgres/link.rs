//! An open connection to a server. Statements are sent without waiting for each other's answers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::future::Fuse;
use tokio_postgres::types::Type as PgType;
use tokio_postgres::{Client, Statement};
use weir_runtime::Cancel;

use super::decode::{Received, castable, receive};
use super::params::{Param, literal_type};
use super::send::Writes;
use super::settings::Settings;
use super::waiter::{SILENT, Traffic, Waiter, close};
use super::{activity, describe, proof, tls};
use crate::database::engine::{
    Activity, Batch, Batches, Cascade, DbColumn, Failure, Link, Outcome, Part, Proof, Query, TableInfo,
};

/// A commit that the server may yet lose must not be taken for done. `is_local` limits the change to the transaction.
fn wait_for_disk(is_local: bool) -> String {
    format!(
        "SELECT set_config('synchronous_commit', 'on', {is_local}) WHERE current_setting('synchronous_commit') = 'off'"
    )
}

/// Takes an advisory lock on the full name that a table has, or will have. Its first key spells "Weir".
const TAKE_TURN: &str = "
    SELECT pg_advisory_xact_lock(1466263922, hashtext(name[cardinality(name)] || ' ' || coalesce(
        (SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)),
        name[cardinality(name) - 1], current_schema(), '')))
    FROM parse_ident($1) name";

pub(super) struct PostgresLink {
    client: Client,
    traffic: Traffic,
    waiter: Waiter,
    statements: HashMap<(String, Vec<PgType>), Statement>,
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

impl PostgresLink {
    pub fn open(settings: Arc<Settings>, cancel: &Cancel) -> Outcome<PostgresLink> {
        let waiter = Waiter { tls: tls::connector(&settings)?, settings, cancel: cancel.clone() };
        let (client, traffic) = cancel.wait(waiter.connect())??;
        let queued = format!(
            "BEGIN; SET lock_timeout = {}; SET TIME ZONE 'UTC'; SET bytea_output = hex; SET jit = off; {}; COMMIT;",
            waiter.settings.lock_timeout_millis(),
            wait_for_disk(false)
        );
        Ok(PostgresLink {
            client,
            traffic,
            waiter,
            statements: HashMap::new(),
            writes: Writes::default(),
            queued,
            database_id: None,
            is_busy: false,
        })
    }

    /// Sends what is queued and then `work`, and waits for both.
    pub fn ask<'a, T, F: Future<Output = Outcome<T>>>(&'a mut self, work: impl FnOnce(&'a Client) -> F) -> Outcome<T> {
        let (queued, client) = (std::mem::take(&mut self.queued), &self.client);
        self.waiter.wait(&mut self.traffic, async {
            let first = async { if queued.is_empty() { Ok(()) } else { client.batch_execute(&queued).await } };
            let (first, done) = futures_util::future::join(first, work(client)).await;
            first.map_err(|error| Failure::Fault(Failure::from(error).to_string())).and(done)
        })
    }

    pub fn prepared(&mut self, sql: String, types: Vec<PgType>) -> Outcome<Statement> {
        let key = (sql, types);
        if let Some(statement) = self.statements.get(&key) {
            return Ok(statement.clone());
        }
        let statement = self.ask(|client| async { Ok(client.prepare_typed(&key.0, &key.1).await?) })?;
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
}

impl Link for PostgresLink {
    fn run(&mut self, sql: &str) -> Outcome<()> {
        self.ask(|client| async { Ok(client.batch_execute(sql).await?) })
    }

    fn queue(&mut self, sql: &str) -> Outcome<()> {
        self.queued.extend([sql, ";"]);
        if self.queued.len() > 4096 { self.run("") } else { Ok(()) }
    }

    /// It waits for the first statement, because servers end a transaction that stays idle.
    fn begin(&mut self) -> Outcome<()> {
        self.queue("BEGIN")
    }

    fn commit(&mut self) -> Result<(), (Failure, bool)> {
        // Behind a pooler, the session's setting may be on another connection.
        let sql = format!("{}; SELECT; COMMIT", wait_for_disk(true));
        // In a transaction that has failed, `COMMIT` alone would roll back and call that success.
        self.run(&sql).map_err(|failure| {
            let is_sure = !failure.to_string().starts_with(SILENT) && self.run("ROLLBACK").is_ok();
            (failure, is_sure)
        })
    }

    fn table(&mut self, name: &str) -> Outcome<Option<TableInfo>> {
        self.ask(|client| async { Ok(describe::table(client, name).await?) })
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
        Ok(self.start(query, &[])?.0.columns().iter().map(described).collect())
    }

    fn rows(&mut self, query: &Query, columns: &[DbColumn], most_bytes: usize) -> Outcome<(Box<dyn Batch>, bool)> {
        let (statement, params) = self.start(query, columns)?;
        self.ask(|client| async {
            let mut rows = std::pin::pin!(client.query_raw(&statement, params).await?);
            let mut received = Received::new(columns.into());
            let is_all = receive(rows.as_mut(), &mut received, most_bytes).await?;
            // A statement's failure may come after its first rows.
            while !is_all && rows.try_next().await?.is_some() {}
            Ok((Box::new(received) as _, is_all))
        })
    }

    fn stream(mut self: Box<Self>, query: Query, columns: Vec<DbColumn>, _: bool) -> Outcome<Batches> {
        self.run("SET synchronize_seqscans = off; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        let (statement, params) = self.start(&query, &columns)?;
        self.is_busy = true;
        let mut rows = Box::pin(self.ask(|client| async { Ok(client.query_raw(&statement, params).await?) })?);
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
            std::mem::take(&mut link.is_busy).then(|| link.run("COMMIT")).transpose().map(|_| None)
        }))
    }

    fn write(&mut self, parts: &[Part]) -> Outcome<()> {
        self.send_parts(parts)
    }

    fn write_returning(&mut self, part: &Part) -> Outcome<Box<dyn Batch>> {
        self.send_returning(part)
    }

    fn take_turn(&mut self, sql_names: &[&str]) -> Outcome<()> {
        if sql_names.is_empty() {
            return Ok(());
        }
        // At a stricter level, it would not see what was committed while it waited.
        self.queue("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
        if !self.waiter.settings.has_lock_timeout {
            self.queue("SET LOCAL lock_timeout = 0")?;
        }
        // In one order, so that two flows never wait for each other.
        for name in BTreeSet::from_iter(sql_names) {
            self.ask(|client| async { Ok(client.query_typed(TAKE_TURN, &[(name, PgType::TEXT)]).await?) })?;
        }
        self.queue(&format!("SET LOCAL lock_timeout = {}", self.waiter.settings.lock_timeout_millis()))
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
        if self.database_id.is_none() {
            self.database_id = Some(self.ask(proof::database_id)?);
        }
        Ok(Proof { database: self.database_id.clone(), text: self.ask(proof::sign)? })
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
