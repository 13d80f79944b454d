//! HTTP calls as the call journal knows them.

use std::pin::pin;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use serde::{Deserialize, Serialize};
use weir_runtime::calls::{CallFacts, Matching};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Cancel, Fault, RecordId};

use super::api::Api;
use super::call::{Call, Reply};

/// How long a flow that is stopped waits for answers to calls that it could not send again.
const GRACE: Duration = Duration::from_secs(2);

/// `pattern` is what all the calls of the block share.
pub(super) fn facts_of(call: &Call, pattern: &str, body: &[u8], matching: Matching) -> CallFacts {
    let method = call.method.as_str().as_bytes();
    let url = call.url.as_str().as_bytes();
    CallFacts {
        block: RecordId::of(&[method, pattern.as_bytes()].join(&0)),
        resource: RecordId::of(url),
        content: RecordId::of(&[method, url, body].join(&0)),
        is_idempotent: call.method.is_idempotent(),
        can_repeat: call.can_repeat(),
        matching,
    }
}

/// Why a record's call gave no reply to use.
pub(super) enum CallError {
    /// It makes the record an error row.
    Refused(String),
    Fault(Fault),
}

impl From<Fault> for CallError {
    fn from(fault: Fault) -> CallError {
        CallError::Fault(fault)
    }
}

/// What a flow can use of a reply that succeeded.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedReply {
    pub status: u16,
    pub claims_json: bool,
    pub body: Vec<u8>,
}

impl Stored for SavedReply {
    const VERSION: u32 = 1;
}

impl SavedReply {
    /// Makes a call, and journals its reply as soon as that comes.
    pub async fn fetch(api: &Api, call: &Call) -> Result<SavedReply, CallError> {
        let reply = api.call(call).await?;
        if let Some(refusal) = reply.refusal {
            return Err(CallError::Refused(refusal));
        }
        let claims_json = reply.header(CONTENT_TYPE).is_some_and(|kind| kind.contains("json"));
        let saved = SavedReply { status: reply.status.as_u16(), claims_json, body: reply.body };
        if let Some(journal) = &call.journal {
            journal.answered(&frame::encode(&saved)?)?;
        }
        Ok(saved)
    }

    /// A row that was sent in a batch has no reply of its own.
    pub fn decode(journaled: &[u8]) -> Result<SavedReply, Fault> {
        if journaled.is_empty() {
            Ok(SavedReply { status: 200, claims_json: false, body: Vec::new() })
        } else {
            frame::decode(journaled)
        }
    }

    pub fn into_reply(self, call: &Call, api: &Api) -> Reply {
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        let shown = format!("{} answered {status}", api.describe(call));
        Reply { status, headers: HeaderMap::new(), body: self.body, url: call.url.clone(), shown, refusal: None }
    }
}

/// Waits for calls until the flow is stopped. Unless they can be sent again, it then waits a little for their answers.
pub(super) fn wait_with_grace<F: Future>(stop: &Cancel, can_repeat: bool, calls: F) -> Result<F::Output, Fault> {
    let mut calls = pin!(calls);
    let result = stop.wait(&mut calls);
    if result.is_err() && !can_repeat {
        let _ = Cancel::default().wait(async { tokio::time::timeout(GRACE, &mut calls).await });
    }
    result
}
