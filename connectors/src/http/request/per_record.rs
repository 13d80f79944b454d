//! A call for each record. The journal is asked first, so that a rerun sends nothing twice.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::future::ready;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};
use reqwest::Method;
use weir_expr::{Column, Formula, Level, Records, Selection, Value, json};
use weir_runtime::calls::{Matching, Recalled, UNANSWERED};
use weir_runtime::{Block, Chunk, Fault, Order, Payload, Writer, locked};

use super::reply::{ReplyRow, ReplySlots};
use crate::http::api::Api;
use crate::http::call::{Call, IDEMPOTENCY_KEY};
use crate::http::headers::insert_sensitive;
use crate::http::journal::{CallError, SavedReply, facts_of, wait_with_grace};
use crate::http::path::PathTemplate;

/// The places in the app file of a flow's blocks that have one method and path.
pub(super) type SimilarBlocks = Mutex<BTreeSet<usize>>;

pub(super) struct Request {
    pub api: Arc<Api>,
    pub method: Method,
    pub path: PathTemplate,
    pub key: Option<Formula>,
    /// `None` for a `get`, which writes no row.
    pub writer: Option<Writer>,
    pub has_body: bool,
    pub reply: Option<ReplySlots>,
    pub concurrency: Option<u32>,
    /// A dry run sends no call that changes anything.
    pub is_skipped: bool,
    /// The reply of a skipped call is null, so a path that it leaves incomplete is no record's fault.
    pub may_use_skipped_reply: bool,
    pub is_in_loop: bool,
    pub similar_blocks: Arc<SimilarBlocks>,
    /// Whether what it sends differs from run to run.
    pub is_volatile: bool,
}

/// A live record's call.
struct RecordCall {
    /// The record's place among the live ones.
    at: usize,
    call: Call,
    /// The reply that an earlier run got, which is used in place of a new one.
    saved: Option<SavedReply>,
}

impl Block for Request {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let path_values = chunk.eval_all(&self.path.formulas);
        let keys = self.key.as_ref().map(|key| chunk.eval(key));
        let bodies = self.writer.as_ref().map(|writer| writer.encode(chunk));
        let calls = self.build_calls(chunk, &path_values, keys.as_deref(), bodies.as_ref());
        let calls = if self.is_skipped { Vec::new() } else { self.journal_calls(chunk, calls)? };

        let can_repeat = calls.iter().all(|record| record.call.can_repeat());
        let stop = chunk.stop().clone();
        let replies = wait_with_grace(&stop, can_repeat, self.send_all(chunk, calls))?;
        if let Some(slots) = &self.reply {
            slots.set(chunk, &replies);
        }
        if let (Some(writer), Some(bodies)) = (&self.writer, bodies) {
            writer.give(chunk, bodies);
        }
        Ok(())
    }

    fn order(&self) -> Order {
        if self.concurrency.is_some() { Order::Chunks } else { Order::Records }
    }

    fn concurrency(&self) -> Option<u32> {
        self.concurrency
    }
}

impl Request {
    /// A record whose call cannot be made becomes an error row.
    fn build_calls(
        &self,
        chunk: &mut Chunk,
        path_values: &[Arc<Column>],
        keys: Option<&Column>,
        bodies: Option<&Payload>,
    ) -> Vec<RecordCall> {
        let build = |at: usize| -> Result<Call, String> {
            let url = self.path.url(&self.api.base, path_values.iter().map(|column| column.texts().get(at)))?;
            let mut call = Call::new(self.method.clone(), url);
            if let Some(bodies) = bodies
                && self.has_body
            {
                call.body = Some(bodies.bytes(at..at + 1).to_vec().into());
            }
            if let Some(keys) = keys {
                let key = keys.texts().get(at).ok_or("the idempotency key is null")?;
                insert_sensitive(&mut call.headers, IDEMPOTENCY_KEY, key)?;
            }
            Ok(call)
        };
        let mut calls = Vec::new();
        for (at, &row) in chunk.live.clone().iter().enumerate() {
            match build(at) {
                Ok(call) if !chunk.has_ended(row) => calls.push(RecordCall { at, call, saved: None }),
                Err(why) if !self.may_use_skipped_reply => chunk.fail(row, why),
                _ => {}
            }
        }
        calls
    }

    /// Keeps the calls that the journal allows, up to the first record that stops the flow.
    fn journal_calls(&self, chunk: &mut Chunk, calls: Vec<RecordCall>) -> Result<Vec<RecordCall>, Fault> {
        let rows = chunk.live.clone();
        let mut first_stop = chunk.first_stop();
        let mut allowed = Vec::new();
        for mut record in calls {
            let row = rows[record.at];
            if row >= first_stop {
                break;
            }
            if self.method != Method::GET {
                self.journal_call(chunk, row, &mut record)?;
            }
            if chunk.has_ended(row) {
                // This error row may be one more than the flow tolerates.
                first_stop = chunk.first_stop();
            } else {
                allowed.push(record);
            }
        }
        Ok(allowed)
    }

    /// Opens an entry for a new call, or finds an earlier run's reply, or makes the record an error row.
    fn journal_call(&self, chunk: &mut Chunk, row: u32, record: &mut RecordCall) -> Result<(), Fault> {
        let call = &record.call;
        let body = call.body.as_deref().unwrap_or_default();
        let facts = facts_of(call, &self.path.pattern(&self.api.base), body, self.matching());
        let shown = || self.api.describe(call);
        match chunk.recall_call(row, &facts)? {
            Recalled::New => record.call.journal = chunk.open_call(row, facts)?.map(Arc::new),
            Recalled::Unmatched => {
                let why = format!(
                    "an earlier run sent other calls for this record, and Weir cannot tell whether {} is one of them; \
                     let the record make those first, as they were, or forget them with `weir state APP --reset calls`",
                    shown()
                );
                chunk.fail(row, why);
            }
            Recalled::Unanswered => {
                chunk.fail(row, format!("an earlier run sent {} and got no answer; {UNANSWERED}", shown()));
            }
            Recalled::Answered { reply, has_changed } => {
                if has_changed {
                    let message =
                        format!("an earlier run sent this record's {} with other values; its reply is used", shown());
                    chunk.log(Level::Info, &Selection::range(row..row + 1), &[Some(message)].into_iter().collect());
                }
                record.saved = Some(SavedReply::decode(&reply)?);
            }
        }
        Ok(())
    }

    /// A record's several calls to one path are told apart by what they send, unless that changes from run to run.
    fn matching(&self) -> Matching {
        let makes_several = self.is_in_loop || locked(&self.similar_blocks).len() > 1;
        if makes_several && !self.is_volatile { Matching::ByContent } else { Matching::ByTurn }
    }

    /// Gives an entry for each live record. Replies are taken in record order, and none after a stop.
    async fn send_all(&self, chunk: &mut Chunk, calls: Vec<RecordCall>) -> Vec<Option<ReplyRow>> {
        let rows = chunk.live.clone();
        let has_stopped = Cell::new(false);
        let mut results = stream::iter(calls)
            .take_while(|_| ready(!has_stopped.get()))
            .map(|RecordCall { at, call, saved }| async move {
                let result = self.fetch(&call, saved).await;
                (at, call, result)
            })
            .buffered(self.concurrency.unwrap_or(1) as usize);
        let mut replies = vec![None; rows.len()];
        while let Some((at, call, result)) = results.next().await {
            if has_stopped.get() {
                continue;
            }
            match result {
                Ok(reply) => {
                    replies[at] = Some(reply);
                    continue;
                }
                Err(CallError::Refused(why)) => chunk.fail(rows[at], why),
                Err(CallError::Fault(fault)) => chunk.fault_at(rows[at], fault),
            }
            if chunk.first_stop() <= rows[at] {
                if call.can_repeat() {
                    break;
                }
                // Calls that are under way are waited for, so that the journal gets their answers.
                has_stopped.set(true);
            }
        }
        replies
    }

    async fn fetch(&self, call: &Call, saved: Option<SavedReply>) -> Result<ReplyRow, CallError> {
        let reply = match saved {
            Some(saved) => saved,
            None => SavedReply::fetch(&self.api, call).await?,
        };
        let status = reply.status;
        match self.body_of(reply, call) {
            Ok(body) => Ok(ReplyRow { status, body }),
            Err(fault) if self.method == Method::GET => Err(CallError::Fault(fault)),
            // The journal will give the same reply to every later run, so a fault would never pass.
            Err(fault) => Err(CallError::Refused(fault.message)),
        }
    }

    /// A body that is not JSON, and need not be, becomes a JSON string.
    fn body_of(&self, saved: SavedReply, call: &Call) -> Result<Value, Fault> {
        if saved.body.is_empty() || self.reply.is_none() {
            return Ok(Value::Null);
        }
        let must_be_json = saved.claims_json || self.method == Method::GET;
        let reply = saved.into_reply(call, &self.api);
        match reply.json() {
            Ok("null") => Ok(Value::Null),
            Ok(text) => Ok(Value::Json(text.to_owned())),
            Err(fault) if must_be_json => Err(fault),
            Err(_) => Ok(Value::Json(json::quoted(&String::from_utf8_lossy(&reply.body)))),
        }
    }
}
