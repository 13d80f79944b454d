//! A call to an API, and its reply.

use std::sync::Arc;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Method, StatusCode};
use url::Url;
use weir_expr::json;
use weir_runtime::Fault;
use weir_runtime::calls::OpenCall;

pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";
const EXCERPT_BYTES: usize = 500;

#[derive(Clone)]
pub(super) struct Call {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// Whether it fetches a token, and so carries none.
    pub is_token_request: bool,
    /// For a call that changes something: the journal's entry, which is told of each try.
    pub journal: Option<Arc<OpenCall>>,
}

impl Call {
    pub fn new(method: Method, url: Url) -> Call {
        Call { method, url, headers: HeaderMap::new(), body: None, is_token_request: false, journal: None }
    }

    pub fn has_idempotency_key(&self) -> bool {
        self.headers.contains_key(IDEMPOTENCY_KEY)
    }

    /// Whether it does no harm to send it twice.
    pub fn can_repeat(&self) -> bool {
        self.method.is_idempotent() || self.is_token_request || self.has_idempotency_key()
    }
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Where it came from, after any redirect.
    pub url: Url,
    /// The call and the status, for a message.
    pub shown: String,
    /// The server's reason, if it refused what it was sent.
    pub refusal: Option<String>,
}

impl Reply {
    /// Stands for an answer that never came, and makes an error row as a refusal does.
    pub fn missing(url: Url, why: String) -> Reply {
        let status = StatusCode::GATEWAY_TIMEOUT;
        Reply { status, headers: HeaderMap::new(), body: Vec::new(), url, shown: why.clone(), refusal: Some(why) }
    }

    pub fn json(&self) -> Result<&str, Fault> {
        let not_json = |why| Fault::new(format!("{}, but the reply is not JSON ({why}){}", self.shown, self.excerpt()));
        let text = str::from_utf8(&self.body).map_err(|_| not_json("it is not UTF-8"))?;
        json::validate(text.trim_start_matches('\u{feff}')).map_err(|error| not_json(error.reason))
    }

    pub fn header(&self, name: HeaderName) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// The start of the body after a colon, for the end of a message. Empty if there is no body.
    pub fn excerpt(&self) -> String {
        let text = String::from_utf8_lossy(&self.body[..self.body.len().min(8 << 10)]);
        // Cut between words, so that no part of a secret is left where it could not be found and hidden.
        let mut len = 0;
        for word in text.split_inclusive([' ', '\n', '"', ',']) {
            if len + word.len() > EXCERPT_BYTES {
                break;
            }
            len += word.len();
        }
        let excerpt = text[..len].split_whitespace().collect::<Vec<_>>().join(" ");
        if excerpt.is_empty() { excerpt } else { format!(": {excerpt}") }
    }
}
