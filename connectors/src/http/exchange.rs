//! One call, with its retries and redirects.

use std::error::Error;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION, RETRY_AFTER,
};
use reqwest::{Method, StatusCode};
use url::Url;
use weir_expr::json;
use weir_runtime::Fault;
use weir_runtime::calls::{OpenCall, UNANSWERED};

use super::api::Api;
use super::headers::retry_after;

const MOST_REPLY_BYTES: usize = 64 << 20;
const MOST_REDIRECTS: usize = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";

#[derive(Clone)]
pub(super) struct Call {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// Whether it fetches a token, and so carries none.
    pub is_sign_in: bool,
    /// For a call that changes something: the journal's entry, which is told of each try.
    pub journal: Option<Arc<OpenCall>>,
}

impl Call {
    pub fn new(method: Method, url: Url) -> Call {
        Call { method, url, headers: HeaderMap::new(), body: None, is_sign_in: false, journal: None }
    }

    /// Whether it does no harm to send it twice.
    pub fn can_repeat(&self) -> bool {
        self.method.is_idempotent() || self.is_sign_in || self.headers.contains_key(IDEMPOTENCY_KEY)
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
    fn missing(url: Url, why: String) -> Reply {
        let status = StatusCode::GATEWAY_TIMEOUT;
        Reply { status, headers: HeaderMap::new(), body: Vec::new(), url, shown: why.clone(), refusal: Some(why) }
    }

    pub fn json(&self) -> Result<&str, Fault> {
        let text = str::from_utf8(&self.body).map_err(|_| "it is not UTF-8");
        let checked =
            text.and_then(|text| json::validate(text.trim_start_matches('\u{feff}')).map_err(|broken| broken.reason));
        checked
            .map_err(|why| Fault::new(format!("{}, but the reply is not JSON ({why}){}", self.shown, self.excerpt())))
    }

    pub fn header(&self, name: reqwest::header::HeaderName) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    pub fn excerpt(&self) -> String {
        // Cut between words, so that no part of a secret is left where it could not be found and hidden.
        let (text, mut len) = (String::from_utf8_lossy(&self.body[..self.body.len().min(8 << 10)]), 0);
        let words = text.split_inclusive([' ', '\n', '"', ',']).take_while(|word| {
            len += word.len();
            len <= 500
        });
        let excerpt = words.collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ");
        if excerpt.is_empty() { excerpt } else { format!(": {excerpt}") }
    }
}

/// Why a try got no whole reply.
enum Lost {
    BeforeSending(String),
    AfterSending(String),
    /// It was not sent, and no other try would be.
    Unsendable(String),
    /// It was answered, and no other try would give a better answer.
    Unreadable(String),
}

fn too_large(status: StatusCode) -> Lost {
    Lost::Unreadable(format!("the reply ({status}) is larger than the limit of 64 MiB; ask for smaller pages"))
}

/// A body without its `Content-Encoding`. The limit holds for what it unpacks to.
fn decoded(body: Vec<u8>, headers: &HeaderMap, status: StatusCode) -> Result<Vec<u8>, Lost> {
    let coding = headers.get(CONTENT_ENCODING).map(|coding| coding.as_bytes().trim_ascii().to_ascii_lowercase());
    let decoder: Box<dyn Read> = match coding.as_deref() {
        _ if body.is_empty() => return Ok(body),
        Some(b"gzip" | b"x-gzip") => Box::new(flate2::read::MultiGzDecoder::new(&body[..])),
        Some(b"deflate") => Box::new(flate2::read::ZlibDecoder::new(&body[..])),
        _ => return Ok(body),
    };
    let mut plain = Vec::new();
    let read = decoder.take(MOST_REPLY_BYTES as u64 + 1).read_to_end(&mut plain);
    read.map_err(|why| Lost::AfterSending(format!("the reply ({status}) cannot be unpacked: {why}")))?;
    if plain.len() > MOST_REPLY_BYTES { Err(too_large(status)) } else { Ok(plain) }
}

/// Whether a status says that the server has not acted on the call.
fn had_no_effect(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301 | 307 | 308 | 400..=499 | 501 | 503)
}

fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let deepest = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    if error.is_timeout() { "it timed out".into() } else { deepest.map(ToString::to_string).unwrap_or_default() }
}

impl Api {
    /// A reply that succeeded or is a refusal. Anything else is no record's doing, and is a fault.
    pub async fn call(&self, call: &Call) -> Result<Reply, Fault> {
        let (mut call, mut refused_token, mut accepted) = (call.clone(), None, None);
        let (mut tries, mut redirects, mut sign_ins) = (0, 0, 0);
        // Whether an earlier try may have done what the call asks.
        let mut may_be_done = false;
        loop {
            let is_own = call.url.origin() == self.base.origin() && !call.is_sign_in;

            let token = match self.oauth.as_ref().filter(|_| is_own) {
                Some(oauth) => Some(oauth.token(self, refused_token.as_deref()).await?),
                None => None,
            };
            self.take_turn().await;
            let doing = format!("{} {}", call.method, self.show(&call.url));
            call.journal.as_ref().map(|journal| journal.sending()).transpose()?;
            let tried = self.try_once(&call, token.as_deref(), &doing).await;
            match (&call.journal, &tried) {
                (Some(journal), Err(Lost::BeforeSending(_) | Lost::Unsendable(_))) => journal.never_left()?,
                (Some(journal), Ok(reply)) if had_no_effect(reply.status) => journal.had_no_effect()?,
                _ => {}
            }
            let (why, may_have_arrived, asked_wait) = match tried {
                Err(Lost::AfterSending(why)) if call.journal.is_some() && !call.can_repeat() => {
                    return Ok(Reply::missing(call.url, format!("{doing} got no answer: {why}; {UNANSWERED}")));
                }
                Err(Lost::Unsendable(why) | Lost::Unreadable(why)) => {
                    return Err(Fault::new(format!("{doing}: {why}")));
                }
                Err(Lost::BeforeSending(why)) => (format!("{doing}: cannot connect: {why}"), false, None),
                Err(Lost::AfterSending(why)) => (format!("{doing}: {why}"), true, None),
                Ok(reply) => {
                    let why = || format!("{}{}", reply.shown, reply.excerpt());
                    match reply.status.as_u16() {
                        200..=299 => return Ok(reply),
                        301..=303 | 307 | 308 if redirects < MOST_REDIRECTS => {
                            let is_done = reply.status == StatusCode::SEE_OTHER && call.method != Method::GET;
                            (call, redirects) = (self.redirected(call, &reply)?, redirects + 1);
                            accepted = accepted.or(is_done.then(|| Reply { body: Vec::new(), ..reply }));
                            continue;
                        }
                        401 if token.is_some() && sign_ins < 3 => {
                            (refused_token, sign_ins) = (token, sign_ins + 1);
                            continue;
                        }
                        status @ (408 | 429 | 500 | 502..) => (why(), status >= 500, retry_after(&reply.headers)),
                        403 if reply.headers.contains_key(RETRY_AFTER) => (why(), false, retry_after(&reply.headers)),
                        // The earlier try is still being worked on, under the same key.
                        409 if may_be_done && call.headers.contains_key(IDEMPOTENCY_KEY) => {
                            (why(), false, retry_after(&reply.headers))
                        }
                        404 | 410 if may_be_done && call.method == Method::DELETE => {
                            return Ok(Reply { body: Vec::new(), ..reply });
                        }
                        401 | 403 | 405 | 407 if !call.is_sign_in => return Err(Fault::new(why())),
                        // What was sent has been taken, even if the page that it led to is not there.
                        400..500 => return Ok(accepted.unwrap_or(Reply { refusal: Some(why()), ..reply })),
                        _ => return Err(Fault::new(why())),
                    }
                }
            };
            may_be_done |= may_have_arrived;
            if may_have_arrived && !call.can_repeat() {
                return Err(Fault::new(format!(
                    "{why}; it may have arrived, so it is not sent again without an `idempotency_key`"
                )));
            }
            // A server that says when to come back is throttling, not failing, so it gets more tries.
            tries += if asked_wait.is_some() { 1 } else { 4 };
            if tries > self.retries.saturating_mul(4) || asked_wait > Some(LONGEST_WAIT) {
                return Err(Fault::new(format!("{why}{}", if tries > 4 { "; every retry failed too" } else { "" })));
            }
            let backoff = self.first_wait.saturating_mul(1 << ((tries - 1) / 4).min(8)).min(Duration::from_secs(60));
            asked_wait.inspect(|wait| self.hold_back(*wait));
            if asked_wait.is_none_or(|wait| wait.is_zero()) {
                tokio::time::sleep(backoff.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
            }
        }
    }

    fn redirected(&self, call: Call, reply: &Reply) -> Result<Call, Fault> {
        let url = reply.header(LOCATION).and_then(|location| call.url.join(location).ok());
        let url = url.ok_or_else(|| Fault::new(format!("{}, with no `Location` to go to", reply.shown)))?;
        let keeps_method = matches!(reply.status.as_u16(), 307 | 308) && url.origin() == call.url.origin();
        match () {
            _ if keeps_method || call.method == Method::GET => Ok(Call { url, ..call }),
            _ if reply.status == StatusCode::SEE_OTHER && !call.is_sign_in => Ok(Call::new(Method::GET, url)),
            _ => Err(Fault::new(format!(
                "{}, to {}; Weir sends data only where the app says, so change its URL",
                reply.shown,
                self.show(&url)
            ))),
        }
    }

    async fn try_once(&self, call: &Call, token: Option<&str>, doing: &str) -> Result<Reply, Lost> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        headers.extend(call.body.as_ref().map(|_| (CONTENT_TYPE, HeaderValue::from_static("application/json"))));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        // A gateway in front of the API stands in front of its token URL too.
        if call.url.origin() == self.base.origin() {
            headers.extend(self.credentials.clone());
        }
        headers.extend(call.headers.clone());
        let client = self.client().map_err(|fault| Lost::Unsendable(fault.message))?;
        let mut request = client.request(call.method.clone(), call.url.clone()).headers(headers).timeout(self.timeout);
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if let Some(body) = &call.body {
            request = request.body(body.clone());
        }
        let mut response =
            request.send().await.map_err(|error| match (error.is_builder(), error.is_connect(), causes(error)) {
                (true, _, why) => Lost::Unsendable(why),
                (_, true, why) if why.contains("certificate") => {
                    Lost::Unsendable(format!("{why}; `ca` names a private authority"))
                }
                (_, true, why) => Lost::BeforeSending(why),
                (_, _, why) => Lost::AfterSending(why),
            })?;
        let (status, mut body) = (response.status(), Vec::new());
        let cut_short = |error| Lost::AfterSending(format!("the reply ({status}) was cut short: {}", causes(error)));
        while let Some(part) = response.chunk().await.map_err(cut_short)? {
            if (body.len() + part.len()).max(response.content_length().unwrap_or(0) as usize) > MOST_REPLY_BYTES {
                return Err(too_large(status));
            }
            body.extend_from_slice(&part);
        }
        let (headers, shown) = (std::mem::take(response.headers_mut()), format!("{doing} answered {status}"));
        let body = decoded(body, &headers, status)?;
        Ok(Reply { status, headers, body, url: call.url.clone(), shown, refusal: None })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_gzipped_reply_is_unpacked_up_to_the_limit() {
        let headers = HeaderMap::from_iter([(CONTENT_ENCODING, HeaderValue::from_static("GZIP"))]);
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(&[b' '; 1 << 20]).unwrap();
        let member = packer.finish().unwrap();
        let unpacked = |body: Vec<u8>| decoded(body, &headers, StatusCode::OK).map(|plain| plain.len());
        assert!(matches!(unpacked(member.repeat(2)), Ok(len) if len == 2 << 20));
        assert!(matches!(unpacked(member.repeat(65)), Err(Lost::Unreadable(_))));
        assert!(matches!(unpacked(member[..99].to_vec()), Err(Lost::AfterSending(_))));
    }
}
