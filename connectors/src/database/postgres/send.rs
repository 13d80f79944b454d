//! Sends the statements that write rows, without waiting for each other's answers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio_postgres::{Client, Statement};
use weir_runtime::target::Refusal;

use super::decode::{Received, receive};
use super::link::PostgresLink;
use super::params::Param;
use super::write::{self, Manner};
use crate::database::engine::{Action, Batch, Failure, Outcome, Part, Write};

const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const IN_FLIGHT: usize = 512;

/// What a link remembers of its writes.
#[derive(Default)]
pub(super) struct Writes {
    /// The SQL of each write, by its address.
    sql: HashMap<(usize, Manner), (Arc<Write>, String)>,
    has_refused: bool,
}

impl PostgresLink {
    pub fn send_parts(&mut self, parts: &[Part]) -> Outcome<()> {
        let (mut requests, mut before) = (Vec::new(), 0);
        for part in parts {
            for (manner, rows) in write::segments(part, self.writes.has_refused) {
                let (statement, params) = self.request(part, manner, rows.clone())?;
                requests.push((part, manner, before + rows.start - part.rows.start, rows, statement, params));
            }
            before += part.rows.len();
        }
        if requests.is_empty() {
            return Ok(());
        }
        let written = self.ask(|client| {
            let sent = stream::iter(requests).map(move |(part, manner, first, rows, statement, params)| async move {
                let only = (rows.len() == 1).then_some(0);
                send(client, part, manner, rows, statement, params).await.map_err(|failure| match failure {
                    Failure::Refused(Refusal { at, reason }) => {
                        Failure::Refused(Refusal { at: only.or(at).map(|at| first + at), reason })
                    }
                    fault => fault,
                })
            });
            sent.buffered(IN_FLIGHT).try_collect()
        });
        self.writes.has_refused |= written.is_err();
        written
    }

    pub fn send_returning(&mut self, part: &Part) -> Outcome<Box<dyn Batch>> {
        let (statement, params) = self.request(part, Manner::Returning, part.rows.clone())?;
        let mut stored = Received::new(part.write.table.columns.as_slice().into());
        self.ask(|client| async {
            receive(std::pin::pin!(client.query_raw(&statement, params).await?), &mut stored, usize::MAX).await
        })?;
        let is_unmatched = stored.rows.is_empty() && part.write.action == (Action::Update { must_match: true });
        if is_unmatched { Err(part.write.unmatched(0)) } else { Ok(Box::new(stored)) }
    }

    fn request<'a>(
        &mut self,
        part: &Part<'a>,
        manner: Manner,
        rows: Range<usize>,
    ) -> Outcome<(Statement, Vec<Param<'a>>)> {
        let (params, types) =
            if manner == Manner::Copy { Default::default() } else { write::params(part, manner, rows) };
        let known = self.writes.sql.entry((Arc::as_ptr(part.write).addr(), manner));
        let sql = known.or_insert_with(|| (part.write.clone(), write::sql(part.write, manner))).1.clone();
        // A statement that cannot be prepared is no row's doing.
        Ok((self.prepared(sql, types).map_err(|failure| Failure::Fault(failure.to_string()))?, params))
    }
}

async fn send(
    client: &Client,
    part: &Part<'_>,
    manner: Manner,
    rows: Range<usize>,
    statement: Statement,
    params: Vec<Param<'_>>,
) -> Outcome<()> {
    if manner == Manner::Copy {
        let mut sink = std::pin::pin!(client.copy_in::<_, Bytes>(&statement).await?);
        let sent = sink.send([COPY_HEADER, part.payload.bytes(rows), &[0xff, 0xff]].concat().into()).await;
        return Ok(sink.finish().await.and(sent)?);
    }
    if part.write.action != (Action::Update { must_match: true }) {
        let stored = client.execute_raw(&statement, params).await?;
        if part.write.action == Action::Insert {
            part.write.discards.add((rows.len() as u64).saturating_sub(stored));
        }
        return Ok(());
    }
    let row = std::pin::pin!(client.query_raw(&statement, params).await?).try_next().await?;
    row.map_or(Ok(None), |row| row.try_get::<_, Option<i64>>(0))?
        .map_or(Ok(()), |place| Err(part.write.unmatched(place as usize - 1)))
}
