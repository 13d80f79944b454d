//! `request`: an HTTP call for each record, or for each batch.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use reqwest::Method;
use weir_expr::{Column, Formula, Level, Records, Selection, Type, Value, json};
use weir_runtime::calls::{Matching, Recalled, UNANSWERED};
use weir_runtime::config::{Diagnostic, Key, Node, Placed, Setting, Shape, Spec};
use weir_runtime::source::Field;
use weir_runtime::target::FieldChoice;
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Order, Payload, Role, Writer, locked};

use super::api::Api;
use super::auth::put;
use super::endpoint::{BODIES, KeyedRows, method_of};
use super::exchange::{Call, IDEMPOTENCY_KEY};
use super::journaled::{Answer, facts_of, with_grace};
use super::path::Path;
use super::source::CONNECTION;

const MOST_CONCURRENCY: u64 = 1024;

pub(super) static BLOCK: BlockKind = BlockKind {
    spec: Spec {
        name: "request",
        doc: "Calls an API. A call cannot be taken back, so it is sent only once no earlier record can stop the flow. A 4xx about the record makes an error row.",
        shape: Shape::Map(&[
            CONNECTION,
            Key::optional("get", Shape::Template, "A path to get. Its `{formula}` parts are percent-encoded."),
            Key::optional("post", Shape::Template, "A path to post to."),
            Key::optional("put", Shape::Template, "A path to put to."),
            Key::optional("patch", Shape::Template, "A path to patch."),
            Key::optional("delete", Shape::Template, "A path to delete."),
            FieldChoice::KEYS[0],
            Key::optional("as", Shape::Text, "Gives later blocks `name.status` and `name.body`."),
            Key::optional(
                "idempotency_key",
                Shape::Formula,
                "Sent as `Idempotency-Key`, which lets a POST or PATCH be tried again. A batch sends a hash of its rows and their keys.",
            ),
            Key::optional("batch", Shape::Count(1), "Sends arrays of this many rows; an exit drops those still held."),
            Key::optional(
                "concurrency",
                Shape::Count(1),
                "How many calls may be under way at once, up to 1024. Results keep record order.",
            ),
        ]),
        beside: &[],
        example: "request: {connection: crm, put: \"/people/{id}\", fields: [name], as: reply}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = node.get("request")?;
    let Some((method, place)) = method_of(settings) else {
        return binder.report(Diagnostic::error(
            &settings.at,
            "`request` needs just one of `get`, `post`, `put`, `patch` and `delete`",
        ));
    };
    let offline = binder.offline();
    let (api, path) = (
        offline
            .is_none()
            .then(|| binder.discovery().connection::<Api>(&Placed::of_key(settings, "connection")?, "an HTTP API"))
            .flatten(),
        Path::bind(place, &mut binder.discovery()),
    );
    let key = settings.get("idempotency_key").map(|key| binder.formula_of(key, Type::Text));
    let (is_get, is_batched) = (method == Method::GET, settings.get("batch").is_some());
    let has_body = settings.get("fields").is_some() || !(is_get || method == Method::DELETE);
    let concurrency = settings.count("concurrency").filter(|calls| *calls > 1);
    let clashes = [
        (is_get && (is_batched || has_body), "`get` sends no body, so it takes no `fields` or `batch`"),
        (
            is_batched && settings.get("as").or(settings.get("concurrency")).is_some(),
            "`batch` cannot be used with `as` or `concurrency`",
        ),
        (
            is_batched && path.as_ref().is_some_and(|path| !path.formulas.is_empty()),
            "a batch goes to one path, which can have no `{formula}`",
        ),
        (concurrency > Some(MOST_CONCURRENCY), "`concurrency` is at most 1024"),
    ];
    clashes
        .into_iter()
        .filter(|(clashes, _)| *clashes)
        .for_each(|(_, why)| binder.note(Diagnostic::error(&settings.at, why)));
    binder.can_fail();
    let columns = if has_body || is_batched { binder.columns(settings) } else { Vec::new() };
    let writer = if is_get { None } else { binder.writer(&BODIES, settings, columns, Role::Target) };
    let reply = settings
        .text("as")
        .map(|name| binder.define_row(name, Some(&[Field::new("status", Type::Int), Field::new("body", Type::Json)])));
    if is_batched || offline.is_some() {
        match (writer, key.filter(|_| offline.is_none())) {
            (Some(writer), Some(key)) => binder.push(KeyedRows(writer, key)),
            (writer, _) => writer.and_then(|writer| binder.push(writer)),
        };
        return binder.push(GivenReply(reply?, offline?.reply(settings.text("as")?)));
    }
    let is_left_out = binder.environment.dry_run && !is_get;
    let concurrency = concurrency.map(|calls| calls.min(MOST_CONCURRENCY) as u32);
    // The reply of a call that a dry run has left out is null, which is no record's fault.
    let lacks_reply = binder.environment.dry_run && place.as_text().is_some_and(|path| path.contains(".body"));
    let alike = binder
        .discovery()
        .resource(&format!("calls to {method} {}", place.as_text()?), Mutex::<BTreeSet<usize>>::default);
    locked(&alike).insert(node.at.start);
    let text = settings.to_json().to_lowercase();
    let is_volatile = ["now(", "today(", "runid(", "uuid("].iter().any(|function| text.contains(function));
    binder.push(Request {
        is_in_loop: binder.is_in_loop(),
        alike,
        is_volatile,
        lacks_reply,
        api: api?,
        method,
        path: path?,
        key,
        writer,
        has_body,
        reply,
        concurrency,
        is_left_out,
    })
}

/// Sets, for each live record: that there is a reply, its status and its body.
fn set_replies(chunk: &mut Chunk, (is_there, slots): &(usize, Vec<usize>), replies: &[Option<[Value; 3]>]) {
    for (part, (slot, ty)) in [is_there].into_iter().chain(slots).zip([Type::Bool, Type::Int, Type::Json]).enumerate() {
        let values = replies.iter().map(|reply| reply.as_ref().map_or(&Value::Null, |reply| &reply[part]));
        chunk.set(*slot, Arc::new(Column::from_values(ty, values)));
    }
}

/// The reply that a user's test gives.
struct GivenReply((usize, Vec<usize>), Value);

impl Block for GivenReply {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        set_replies(
            chunk,
            &self.0,
            &vec![Some([Value::Bool(true), Value::Int(200), self.1.clone()]); chunk.live.len()],
        );
        Ok(())
    }
}

struct Request {
    api: Arc<Api>,
    method: Method,
    path: Path,
    key: Option<Formula>,
    /// `None` for a `get`, which writes no row.
    writer: Option<Writer>,
    has_body: bool,
    reply: Option<(usize, Vec<usize>)>,
    concurrency: Option<u32>,
    is_left_out: bool,
    lacks_reply: bool,
    is_in_loop: bool,
    /// The places in the app file of the flow's blocks that have its method and path.
    alike: Arc<Mutex<BTreeSet<usize>>>,
    /// Whether what it sends differs from run to run.
    is_volatile: bool,
}

impl Request {
    /// Each live record's call, by its place. A record whose call cannot be made becomes an error row.
    fn calls(&self, chunk: &mut Chunk) -> (Vec<(usize, Call)>, Option<Payload>) {
        let (values, keys) = (chunk.eval_all(&self.path.formulas), self.key.as_ref().map(|key| chunk.eval(key)));
        let (bodies, mut calls) = (self.writer.as_ref().map(|writer| writer.encode(chunk)), Vec::new());
        for (at, &row) in chunk.live.clone().iter().enumerate() {
            let call =
                self.path.url(&self.api.base, values.iter().map(|column| column.texts().get(at))).and_then(|url| {
                    let body = bodies
                        .as_ref()
                        .filter(|_| self.has_body)
                        .map(|bodies| bodies.bytes(at..at + 1).to_vec().into());
                    let mut call = Call { body, ..Call::new(self.method.clone(), url) };
                    if let Some(keys) = &keys {
                        put(
                            &mut call.headers,
                            IDEMPOTENCY_KEY,
                            keys.texts().get(at).ok_or("the idempotency key is null")?,
                        )?;
                    }
                    Ok(call)
                });
            match call {
                Ok(call) if !chunk.has_ended(row) => calls.push((at, call)),
                Err(why) if !self.lacks_reply => chunk.fail(row, why),
                _ => {}
            }
        }
        (calls, bodies)
    }

    fn body_of(&self, answer: &Answer, call: &Call) -> Result<Value, Fault> {
        if answer.body.is_empty() || self.reply.is_none() {
            return Ok(Value::Null);
        }
        let reply = answer.as_reply(call, &self.api);
        match reply.json() {
            Ok("null") => Ok(Value::Null),
            Ok(text) => Ok(Value::Json(text.to_owned())),
            Err(fault) if answer.claims_json || self.method == Method::GET => Err(fault),
            Err(_) => Ok(Value::Json(json::quoted(&String::from_utf8_lossy(&reply.body)))),
        }
    }

    fn matching(&self) -> Matching {
        let makes_several = self.is_in_loop || locked(&self.alike).len() > 1;
        if makes_several && !self.is_volatile { Matching::ByContent } else { Matching::ByTurn }
    }

    /// Asks the journal about a record's call. Returns the answer that an earlier run got, if one did.
    fn recall(&self, chunk: &mut Chunk, row: u32, call: &mut Call) -> Result<Option<Answer>, Fault> {
        if self.method == Method::GET {
            return Ok(None);
        }
        let facts = facts_of(
            call,
            &self.path.template(&self.api.base),
            call.body.as_deref().unwrap_or_default(),
            self.matching(),
        );
        let shown = || format!("{} {}", call.method, self.api.show(&call.url));
        match chunk.recall_call(row, &facts)? {
            Recalled::New => call.journal = chunk.open_call(row, facts)?.map(Arc::new),
 Recalled::Unmatched => chunk.fail(row, format!("an earlier run sent other calls for this record, and Weir cannot tell whether {} is one of them; let the record make those first, as they were, or forget them with `weir state APP --reset calls`", shown())),
            Recalled::Unanswered => {
                chunk.fail(row, format!("an earlier run sent {} and got no answer; {UNANSWERED}", shown()))
            }
            Recalled::Answered { reply, has_changed } => {
                if has_changed {
                    let message =
                        format!("an earlier run sent this record's {} with other values; its reply is used", shown());
                    chunk.log(Level::Info, &Selection::range(row..row + 1), &[Some(&*message)].into_iter().collect());
                }
                return Answer::decode(&reply).map(Some);
            }
        }
        Ok(None)
    }

    /// Sends the calls that have no answer yet, and gives each record its reply, in order.
    async fn send(&self, chunk: &mut Chunk, calls: Vec<Pending>, replies: &mut [Option<[Value; 3]>]) {
        let (rows, has_stopped) = (chunk.live.clone(), AtomicBool::new(false));
        let unsent = futures_util::stream::iter(calls).take_while(|_| ready(!has_stopped.load(Ordering::Relaxed)));
        let answers = unsent.map(|Pending { at, call, recalled }| async move {
            let answer = match recalled {
                Some(answer) => Ok(Ok(answer)),
                None => Answer::fetch(&self.api, &call).await,
            };
            (at, call, answer)
        });
        let mut answers = answers.buffered(self.concurrency.unwrap_or(1) as usize);
        while let Some((at, call, answer)) = answers.next().await {
            if has_stopped.load(Ordering::Relaxed) {
                continue;
            }
            let reply = answer.and_then(|answer| {
                let answer = match answer {
                    Ok(answer) => answer,
                    Err(refusal) => return Ok(Err(refusal)),
                };
                match self.body_of(&answer, &call) {
                    Ok(body) => Ok(Ok([Value::Bool(true), Value::Int(answer.status.into()), body])),
                    // The journal will give the same reply to every later run, so a fault would never pass.
                    Err(fault) if self.method != Method::GET => Ok(Err(fault.message)),
                    Err(fault) => Err(fault),
                }
            });
            match reply {
                Ok(Ok(reply)) => {
                    replies[at] = Some(reply);
                    continue;
                }
                Ok(Err(refusal)) => chunk.fail(rows[at], refusal),
                Err(fault) => chunk.fault_at(rows[at], fault),
            }
            if chunk.first_stop() <= rows[at] {
                // Calls that are under way are waited for, so that the journal gets their answers.
                has_stopped.store(true, Ordering::Relaxed);
                if call.can_repeat() {
                    break;
                }
            }
        }
    }
}

/// A live record's call, by the record's place.
struct Pending {
    at: usize,
    call: Call,
    recalled: Option<Answer>,
}

impl Block for Request {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let ((calls, bodies), rows) = (self.calls(chunk), chunk.live.clone());
        let mut first_stop = if self.is_left_out { 0 } else { chunk.first_stop() };
        let mut pending = Vec::new();
        for (at, mut call) in calls {
            if rows[at] >= first_stop {
                break;
            }
            let recalled = self.recall(chunk, rows[at], &mut call)?;
            if chunk.has_ended(rows[at]) {
                first_stop = chunk.first_stop();
            } else {
                pending.push(Pending { at, call, recalled });
            }
        }
        let mut replies = vec![None; rows.len()];
        let can_repeat = pending.iter().all(|pending| pending.call.can_repeat());
        with_grace(&chunk.stop().clone(), can_repeat, self.send(chunk, pending, &mut replies))?;
        self.reply.iter().for_each(|slots| set_replies(chunk, slots, &replies));
        self.writer.iter().zip(bodies).for_each(|(writer, bodies)| writer.give(chunk, bodies));
        Ok(())
    }

    fn order(&self) -> Order {
        if self.concurrency.is_some() { Order::Chunks } else { Order::Records }
    }

    fn concurrency(&self) -> Option<u32> {
        self.concurrency
    }
}
