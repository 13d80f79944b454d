//! One call's requests: it follows redirects, renews a refused token, and says which failures are transient.

use std::time::Duration;

use reqwest::header::{LOCATION, RETRY_AFTER};
use reqwest::{Method, StatusCode};
use weir_runtime::calls::UNANSWERED;
use weir_runtime::{Cause, Fault};

use super::api::Api;
use super::call::{Call, Reply};
use super::headers::retry_after;
use super::transport::{self, TransportError};

const MOST_REDIRECTS: usize = 10;
const MOST_TOKEN_RENEWALS: usize = 3;

/// A try that failed. It is made again only if its fault is transient.
pub(super) struct FailedTry {
    pub fault: Fault,
    /// The wait that the server asked for.
    pub retry_after: Option<Duration>,
}

impl From<Fault> for FailedTry {
    fn from(fault: Fault) -> FailedTry {
        FailedTry { fault, retry_after: None }
    }
}

fn transient(why: String, retry_after: Option<Duration>) -> FailedTry {
    FailedTry { fault: Fault::of(Cause::Transient, why), retry_after }
}

/// What a call has learned so far. It lasts through all its tries.
pub(super) struct Exchange<'a> {
    api: &'a Api,
    /// As the last redirect left it.
    call: Call,
    redirects: usize,
    /// The `303 See Other` by which the server accepted what was sent.
    accepted: Option<Reply>,
    refused_token: Option<String>,
    token_renewals: usize,
    /// Whether an earlier try may have done what the call asks.
    may_be_done: bool,
}

/// Whether a status says that the server has not acted on the call.
fn had_no_effect(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301 | 307 | 308 | 400..=499 | 501 | 503)
}

impl<'a> Exchange<'a> {
    pub fn new(api: &'a Api, call: Call) -> Exchange<'a> {
        Exchange { api, call, redirects: 0, accepted: None, refused_token: None, token_renewals: 0, may_be_done: false }
    }

    /// One try. A redirect or a new token does not count as another.
    pub async fn attempt(&mut self) -> Result<Reply, FailedTry> {
        loop {
            let token = self.token().await?;
            let reply = match self.send(token.as_deref()).await? {
                Ok(reply) => reply,
                Err(error) => return self.classify_error(error),
            };
            match reply.status.as_u16() {
                301..=303 | 307 | 308 if self.redirects < MOST_REDIRECTS => self.follow_redirect(reply)?,
                401 if token.is_some() && self.token_renewals < MOST_TOKEN_RENEWALS => {
                    self.refused_token = token;
                    self.token_renewals += 1;
                }
                _ => return self.classify_reply(reply),
            }
        }
    }

    async fn token(&self) -> Result<Option<String>, Fault> {
        let Some(oauth) = &self.api.oauth else { return Ok(None) };
        if self.call.is_token_request || !self.api.is_own_origin(&self.call.url) {
            return Ok(None);
        }
        oauth.token(self.api, self.refused_token.as_deref()).await.map(Some)
    }

    /// For the journal, a request may have arrived from before it is sent until it is known to have had no effect.
    async fn send(&self, token: Option<&str>) -> Result<Result<Reply, TransportError>, Fault> {
        self.api.rate.acquire().await;
        if let Some(journal) = &self.call.journal {
            journal.sending()?;
        }
        let sent = transport::send(self.api, &self.call, token).await;
        if let Some(journal) = &self.call.journal {
            match &sent {
                Err(TransportError::CannotConnect(_) | TransportError::Unsendable(_)) => journal.never_left()?,
                Ok(reply) if had_no_effect(reply.status) => journal.had_no_effect()?,
                _ => {}
            }
        }
        Ok(sent)
    }

    fn classify_error(&mut self, error: TransportError) -> Result<Reply, FailedTry> {
        let call = self.api.describe(&self.call);
        match error {
            TransportError::Unsendable(why) | TransportError::Unreadable(why) => {
                Err(Fault::new(format!("{call}: {why}")).into())
            }
            TransportError::CannotConnect(why) => Err(transient(format!("{call}: cannot connect: {why}"), None)),
            TransportError::Interrupted(why) if self.call.journal.is_some() && !self.call.can_repeat() => {
                Ok(Reply::missing(self.call.url.clone(), format!("{call} got no answer: {why}; {UNANSWERED}")))
            }
            TransportError::Interrupted(why) => Err(self.may_have_arrived(format!("{call}: {why}"), None)),
        }
    }

    fn classify_reply(&mut self, reply: Reply) -> Result<Reply, FailedTry> {
        if reply.status.is_success() {
            return Ok(reply);
        }
        let why = format!("{}{}", reply.shown, reply.excerpt());
        let wait = retry_after(&reply.headers);
        match reply.status.as_u16() {
            500 | 502.. => Err(self.may_have_arrived(why, wait)),
            408 | 429 => Err(transient(why, wait)),
            403 if reply.headers.contains_key(RETRY_AFTER) => Err(transient(why, wait)),
            // The earlier try is still being worked on, under the same key.
            409 if self.may_be_done && self.call.has_idempotency_key() => Err(transient(why, wait)),
            // The earlier try has deleted it.
            404 | 410 if self.may_be_done && self.call.method == Method::DELETE => {
                Ok(Reply { body: Vec::new(), ..reply })
            }
            // No record could do better.
            401 | 403 | 405 | 407 if !self.call.is_token_request => Err(Fault::new(why).into()),
            // What was sent has been taken, even if the page that it led to is not there.
            400..500 => Ok(self.accepted.take().unwrap_or(Reply { refusal: Some(why), ..reply })),
            _ => Err(Fault::new(why).into()),
        }
    }

    /// A failure after which the server may have acted is transient only for a call that can be repeated.
    fn may_have_arrived(&mut self, why: String, retry_after: Option<Duration>) -> FailedTry {
        self.may_be_done = true;
        if self.call.can_repeat() {
            return transient(why, retry_after);
        }
        Fault::new(format!("{why}; it may have arrived, so it is not sent again without an `idempotency_key`")).into()
    }

    fn follow_redirect(&mut self, reply: Reply) -> Result<(), Fault> {
        let Some(url) = reply.header(LOCATION).and_then(|location| self.call.url.join(location).ok()) else {
            return Err(Fault::new(format!("{}, with no `Location` to go to", reply.shown)));
        };
        self.redirects += 1;
        let keeps_method = matches!(reply.status.as_u16(), 307 | 308) && url.origin() == self.call.url.origin();
        if keeps_method || self.call.method == Method::GET {
            self.call.url = url;
        } else if reply.status == StatusCode::SEE_OTHER && !self.call.is_token_request {
            self.call = Call::new(Method::GET, url);
            self.accepted = Some(Reply { body: Vec::new(), ..reply });
        } else {
            return Err(Fault::new(format!(
                "{}, to {}; Weir sends data only where the app says, so change its URL",
                reply.shown,
                self.api.show(&url)
            )));
        }
        Ok(())
    }
}
