//! Sends the statements that write rows, without waiting for each other's answers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio_postgres::{Client, Row, Statement};
use weir_runtime::target::Refusal;

use super::decode::{Received, receive};
use super::link::PostgresLink;
use super::params::Param;
use super::write::{self, Manner};
use super::{describe, statements};
use crate::database::engine::{Action, Batch, Failure, Outcome, Part, Write};

const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const IN_FLIGHT: usize = 512;
/// Each mix of columns that records lack is a write of its own.
const MOST_REMEMBERED: usize = 1000;

/// What a link remembers of its writes.
#[derive(Default)]
pub(super) struct Writes {
    /// The SQL of each write, by its address.
    sql: HashMap<(usize, Manner), (Arc<Write>, String)>,
    /// Whether each table has rules, by its SQL name.
    has_rules: HashMap<String, bool>,
    has_refused: bool,
}

/// A statement that is ready to be sent.
struct Request<'a> {
    part: &'a Part<'a>,
    manner: Manner,
    rows: Range<usize>,
    /// The place of its first row among those of all the parts.
    first: usize,
    statement: Statement,
    params: Vec<Param<'a>>,
}

impl PostgresLink {
    pub fn send_parts(&mut self, parts: &[Part]) -> Outcome<()> {
        let (mut requests, mut before) = (Vec::new(), 0);
        for part in parts {
            let goes_in_steps = self.goes_in_steps(part.write)?;
            for (manner, rows) in write::segments(part, self.writes.has_refused) {
                let first = before + rows.start - part.rows.start;
                if goes_in_steps {
                    self.send_all(std::mem::take(&mut requests))?;
                    let row = Part { rows, ..part.clone() };
                    self.send_in_steps(&row, false).map_err(|failure| placed(failure, first, 1))?;
                } else {
                    let (statement, params) = self.statement(part, manner, rows.clone())?;
                    requests.push(Request { part, manner, rows, first, statement, params });
                }
            }
            before += part.rows.len();
        }
        self.send_all(requests)
    }

    pub fn send_returning(&mut self, part: &Part) -> Outcome<Box<dyn Batch>> {
        if self.goes_in_steps(part.write)? {
            return Ok(Box::new(self.send_in_steps(part, true)?));
        }
        let stored = self.stored_rows(part, Manner::Returning)?;
        if stored.rows.is_empty() {
            match part.write.action {
                Action::Update { must_match: true } => return Err(part.write.unmatched(0)),
                Action::Insert | Action::Upsert => part.write.discards.add(1),
                _ => {}
            }
        }
        Ok(Box::new(stored))
    }

    fn send_all(&mut self, requests: Vec<Request>) -> Outcome<()> {
        if requests.is_empty() {
            return Ok(());
        }
        let written = self.ask(|client| {
            let sent = stream::iter(requests).map(move |request| async move {
                let (first, len) = (request.first, request.rows.len());
                send(client, request).await.map_err(|failure| placed(failure, first, len))
            });
            sent.buffered(IN_FLIGHT).try_collect()
        });
        self.writes.has_refused |= written.is_err();
        written
    }

    /// Whether a row takes several statements, each after the answer to the one before.
    fn goes_in_steps(&mut self, write: &Write) -> Outcome<bool> {
        if !write.table.has_side_effects || write.action == Action::Insert {
            return Ok(false);
        }
        let sql_name = &write.table.sql_name;
        if let Some(known) = self.writes.has_rules.get(sql_name) {
            return Ok(*known);
        }
        let has_rules = self.ask(|client| async { Ok(describe::has_rules(client, sql_name).await?) })?;
        self.writes.has_rules.insert(sql_name.clone(), has_rules);
        Ok(has_rules)
    }

    /// Writes one row. What it gives is empty unless `is_returning`.
    fn send_in_steps(&mut self, part: &Part, is_returning: bool) -> Outcome<Received> {
        let mut stored = Received::new(part.write.table.columns.as_slice().into());
        let (statement, params) = self.statement(part, Manner::Find, part.rows.clone())?;
        let found = self.ask(|client| only_row(client, &statement, params))?;
        let (is_there, is_unchanged): (bool, bool) = (found.try_get(0)?, found.try_get(1)?);
        let manner = match part.write.action {
            _ if is_there => Manner::Change { is_returning },
            Action::Upsert => Manner::Insert { is_returning },
            Action::Update { must_match: true } => return Err(part.write.unmatched(0)),
            _ => return Ok(stored),
        };
        let is_written = if is_returning {
            stored = self.stored_rows(part, manner)?;
            !stored.rows.is_empty()
        } else {
            let (statement, params) = self.statement(part, manner, part.rows.clone())?;
            self.ask(|client| async { Ok(client.execute_raw(&statement, params).await?) })? > 0
        };
        if !is_written && !is_unchanged {
            part.write.discards.add(1);
        }
        Ok(stored)
    }

    fn stored_rows(&mut self, part: &Part, manner: Manner) -> Outcome<Received> {
        let (statement, params) = self.statement(part, manner, part.rows.clone())?;
        let mut stored = Received::new(part.write.table.columns.as_slice().into());
        self.ask(|client| async {
            receive(std::pin::pin!(client.query_raw(&statement, params).await?), &mut stored, usize::MAX).await
        })?;
        Ok(stored)
    }

    fn statement<'a>(
        &mut self,
        part: &Part<'a>,
        manner: Manner,
        rows: Range<usize>,
    ) -> Outcome<(Statement, Vec<Param<'a>>)> {
        let (params, types) =
            if manner == Manner::Copy { Default::default() } else { write::params(part, manner, rows) };
        if self.writes.sql.len() >= MOST_REMEMBERED {
            self.writes.sql.clear();
        }
        let known = self.writes.sql.entry((Arc::as_ptr(part.write).addr(), manner));
        let sql = known.or_insert_with(|| (part.write.clone(), statements::sql(part.write, manner))).1.clone();
        // A statement that cannot be prepared is no row's doing.
        Ok((self.prepared(sql, types).map_err(|failure| Failure::Fault(failure.to_string()))?, params))
    }
}

/// Counts a refusal's place over all the parts, for a statement of `len` rows from `first` on.
fn placed(failure: Failure, first: usize, len: usize) -> Failure {
    let Failure::Refused(Refusal { at, reason }) = failure else { return failure };
    let at = if len == 1 { Some(0) } else { at };
    Failure::Refused(Refusal { at: at.map(|at| first + at), reason })
}

async fn only_row(client: &Client, statement: &Statement, params: Vec<Param<'_>>) -> Outcome<Row> {
    // A failure may come after the row, from a trigger or a foreign key.
    let mut rows: Vec<Row> = client.query_raw(statement, params).await?.try_collect().await?;
    rows.pop().ok_or_else(|| Failure::Fault("the server gave no answer to a write".into()))
}

async fn send(client: &Client, request: Request<'_>) -> Outcome<()> {
    let Request { part, manner, rows, statement, params, .. } = request;
    let write = part.write;
    if manner == Manner::Copy {
        let mut sink = std::pin::pin!(client.copy_in::<_, Bytes>(&statement).await?);
        let sent = sink.send([COPY_HEADER, &write::copied(part, rows), &[0xff, 0xff]].concat().into()).await;
        return Ok(sink.finish().await.and(sent)?);
    }
    if !statements::reports(write) {
        let stored = client.execute_raw(&statement, params).await?;
        if write.action == Action::Insert {
            write.discards.add((rows.len() as u64).saturating_sub(stored));
        }
        return Ok(());
    }
    let report = only_row(client, &statement, params).await?;
    write.discards.add(report.try_get::<_, i64>(1)? as u64);
    match report.try_get::<_, Option<i64>>(0)? {
        Some(place) if write.action == (Action::Update { must_match: true }) => {
            Err(write.unmatched(place as usize - 1))
        }
        _ => Ok(()),
    }
}
