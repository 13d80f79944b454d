//! HTTP calls as the call journal knows them.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use serde::{Deserialize, Serialize};
use weir_runtime::calls::{CallFacts, Matching};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Cancel, Fault, RecordId};

use super::api::Api;
use super::exchange::{Call, Reply};

/// How long a flow that is stopped waits for answers to calls that it could not send again.
const GRACE: Duration = Duration::from_secs(2);

/// `template` is what all the calls of the block share.
pub(super) fn facts_of(call: &Call, template: &str, body: &[u8], matching: Matching) -> CallFacts {
    let (method, url) = (call.method.as_str().as_bytes(), call.url.as_str().as_bytes());
    CallFacts {
        block: RecordId::of(&[method, template.as_bytes()].join(&0)),
        resource: RecordId::of(url),
        content: RecordId::of(&[method, url, body].join(&0)),
        is_idempotent: call.method.is_idempotent(),
        can_repeat: call.can_repeat(),
        matching,
    }
}

/// What a flow can use of a reply that succeeded.
#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub status: u16,
    pub claims_json: bool,
    pub body: Vec<u8>,
}

impl Stored for Answer {
    const VERSION: u32 = 1;
}

impl Answer {
    /// Makes a call, and journals its answer as soon as that comes. The inner error is the reason for a refusal.
    pub async fn fetch(api: &Api, call: &Call) -> Result<Result<Answer, String>, Fault> {
        let reply = api.call(call).await?;
        if let Some(refusal) = reply.refusal {
            return Ok(Err(refusal));
        }
        let claims_json = reply.header(CONTENT_TYPE).is_some_and(|kind| kind.contains("json"));
        let answer = Answer { status: reply.status.as_u16(), claims_json, body: reply.body };
        if let Some(journal) = &call.journal {
            journal.answered(&frame::encode(&answer)?)?;
        }
        Ok(Ok(answer))
    }

    /// A row that was sent in a batch has no reply of its own.
    pub fn decode(journaled: &[u8]) -> Result<Answer, Fault> {
        if journaled.is_empty() {
            Ok(Answer { status: 200, claims_json: false, body: Vec::new() })
        } else {
            frame::decode(journaled)
        }
    }

    pub fn as_reply(&self, call: &Call, api: &Api) -> Reply {
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        let shown = format!("{} {} answered {status}", call.method, api.show(&call.url));
        Reply {
            status,
            headers: HeaderMap::new(),
            body: self.body.clone(),
            url: call.url.clone(),
            shown,
            refusal: None,
        }
    }
}

/// Waits for calls until the flow is stopped. Unless they can be sent again, it then waits a little for their answers.
pub(super) fn with_grace<F: Future>(stop: &Cancel, can_repeat: bool, calls: F) -> Result<F::Output, Fault> {
    let mut calls = std::pin::pin!(calls);
    stop.wait(&mut calls).inspect_err(|_| {
        if !can_repeat {
            let _ = Cancel::default().wait(async { tokio::time::timeout(GRACE, &mut calls).await });
        }
    })
}
