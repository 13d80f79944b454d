//! Goes through an API's pages, one call at a time.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::BuildHasher;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use reqwest::{Method, StatusCode};
use url::Url;
use weir_expr::json;
use weir_runtime::config::Escape;
use weir_runtime::{Cancel, Fault, OrFault};

use super::api::Api;
use super::call::{Call, Reply};
use super::headers::next_link;
use super::more_pages::FirstReply;
use super::paging::{PageStyle, Paging};

const PAGING_HELP: &str =
    "say with `page` how to get the rest, or write `page: none` if the first page is all that you want";

/// A reply, and where its records are in it.
pub(super) struct Page {
    pub body: Vec<u8>,
    pub records: Vec<Range<usize>>,
}

pub(super) struct Pager {
    api: Arc<Api>,
    paging: Paging,
    first: Url,
    /// A fault in finding it comes after the page before.
    next: Option<Result<Url, Fault>>,
    /// Hashes of the URLs asked for, and of the last page's records.
    requested: HashSet<u64>,
    last_records: u64,
    hasher: foldhash::quality::RandomState,
}

/// The other parameters stay as they are written, since servers differ on `+`, `%24` and a name with no value.
fn with_param(url: &Url, name: &str, value: &str) -> Url {
    let is_other =
        |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(other, _)| other != name);
    let own = format!("{}={}", Escape::Url.apply(name).replace("%24", "$"), Escape::Url.apply(value));
    let pairs: Vec<&str> = url.query().unwrap_or_default().split('&').filter(is_other).chain([own.as_str()]).collect();
    let mut next = url.clone();
    next.set_query(Some(&pairs.join("&")));
    next
}

/// A copy of JSON, of the same length, with another escape in the place of each of a surrogate. Half a surrogate pair is
/// its record's fault, and must not keep the others from being found.
fn without_surrogates(body: &[u8]) -> Vec<u8> {
    let mut copy = body.to_vec();
    let mut at = 0;
    while let Some(found) = memchr::memchr(b'\\', copy.get(at..).unwrap_or_default()) {
        at += found;
        if let [_, b'u', digit @ (b'd' | b'D'), b'8' | b'9' | b'a'..=b'f' | b'A'..=b'F', ..] = &mut copy[at..] {
            *digit = b'e';
        }
        at += 2;
    }
    copy
}

fn has_member(value: &str, is_wanted: impl Fn(&str, &str) -> bool) -> bool {
    let mut is_found = false;
    if value.starts_with('{') {
        let _ = json::members(value.as_bytes(), 0, 0, |key, inner| is_found |= is_wanted(&value[key], &value[inner]));
    }
    is_found
}

/// Some APIs leave out an array that would be empty. A reply that reports an error is no such page.
fn is_empty_page(reply: &str) -> bool {
    let is_content = |key: &str, value: &str| {
        let key = key.to_lowercase();
        let is_report = ["error", "message", "fault", "status", "detail"].iter().any(|word| key.contains(word));
        value.starts_with('[')
            || (is_report && value != "null")
            || (["\"ok\"", "\"success\""].contains(&&*key) && value == "false")
    };
    reply.starts_with('{') && !has_member(reply, is_content)
}

impl Pager {
    pub fn new(api: Arc<Api>, paging: Paging, url: Url) -> Pager {
        let first = match &paging.style {
            PageStyle::Number { param, value } | PageStyle::Offset { param, value } => {
                with_param(&url, param, &value.to_string())
            }
            _ => url,
        };
        Pager {
            api,
            paging,
            next: Some(Ok(first.clone())),
            first,
            requested: HashSet::new(),
            last_records: 0,
            hasher: Default::default(),
        }
    }

    /// The next page that has records.
    pub fn next(&mut self, stop: &Cancel) -> Result<Option<Page>, Fault> {
        while let Some(url) = self.next.take().transpose()? {
            let reply = self.fetch(url, stop)?;
            let page = self.read_page(reply)?;
            if !page.records.is_empty() {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    fn fetch(&mut self, url: Url, stop: &Cancel) -> Result<Reply, Fault> {
        if !self.requested.insert(self.hasher.hash_one(url.as_str())) {
            return Err(Fault::new(format!(
                "{} gave the same cursor or next page twice, so its pages would repeat without end",
                self.api.show(&url)
            )));
        }
        let reply = stop.wait(self.api.call(&Call::new(Method::GET, url)))??;
        if let Some(why) = reply.refusal {
            return Err(Fault::new(why));
        }
        if reply.status == StatusCode::PARTIAL_CONTENT && matches!(self.paging.style, PageStyle::Single) {
            return Err(Fault::new(format!("{}, which is only a part of the records; {PAGING_HELP}", reply.shown)));
        }
        Ok(reply)
    }

    /// Finds a reply's records, and notes what comes after it.
    fn read_page(&mut self, mut reply: Reply) -> Result<Page, Fault> {
        let has_content = reply.status != StatusCode::NO_CONTENT;
        let mut original_body = None;
        if has_content && reply.json().is_err() {
            let copy = without_surrogates(&reply.body);
            original_body = Some(mem::replace(&mut reply.body, copy));
        }
        let text = if has_content { reply.json()? } else { "[]" };
        let records = if has_content { self.records_of(text, &reply)? } else { Vec::new() };
        self.refuse_repeated_page(&reply, &records)?;
        let count = records.len() as u64;
        self.next = match self.next_url(text, &reply, count) {
            Ok(None) => self.fault_if_more_follows(text, &reply, count).map(Err),
            found => found.transpose(),
        };
        Ok(Page { body: original_body.unwrap_or(reply.body), records })
    }

    /// A server that ignores the parameter for a number or an offset would give its first page without end.
    fn refuse_repeated_page(&mut self, reply: &Reply, records: &[Range<usize>]) -> Result<(), Fault> {
        if !matches!(self.paging.style, PageStyle::Number { .. } | PageStyle::Offset { .. }) {
            return Ok(());
        }
        let texts: Vec<_> = records.iter().map(|record| &reply.body[record.clone()]).collect();
        let hash = self.hasher.hash_one(texts);
        if hash == self.last_records {
            let message = format!("{} with the same page twice; check the parameter that `page` names", reply.shown);
            return Err(Fault::new(message));
        }
        self.last_records = hash;
        Ok(())
    }

    fn records_of(&self, text: &str, reply: &Reply) -> Result<Vec<Range<usize>>, Fault> {
        let mut records = Vec::new();
        let path = self.paging.records.as_deref().unwrap_or_default();
        let start = |value: &str| value.as_ptr().addr() - reply.body.as_ptr().addr();
        let problem = match json::path(text, path).map(|value| (value, value.as_bytes()[0])) {
            Some((array, b'[')) => {
                drop(json::elements(&reply.body, start(array), 0, |record| records.push(record)));
                return Ok(records);
            }
            Some((object, b'{')) => {
                records.push(start(object)..start(object) + object.len());
                return Ok(records);
            }
            None if self.requested.len() > 1 && is_empty_page(text) => return Ok(records),
            Some(("null", _)) => "its records are null, which is not the same as having none".to_owned(),
            _ => format!("the reply has no array at `{path}`; check `records`"),
        };
        Err(Fault::new(format!("{}, but {problem}{}", reply.shown, reply.excerpt())))
    }

    /// A fault if the pages seem to end at this reply only because `page` does not fit the API.
    fn fault_if_more_follows(&self, text: &str, reply: &Reply, count: u64) -> Option<Fault> {
        let Paging { style, more, records } = &self.paging;
        let has_own_flag = more.as_deref().is_some_and(|path| json::path(text, path).is_some());
        if self.requested.len() > 1 || has_own_flag || matches!(style, PageStyle::FirstOnly) {
            return None;
        }
        let lacks_path = match style {
            // The reply has said in the flow's own terms that it is the last.
            PageStyle::Cursor { path, .. } | PageStyle::NextUrl { path } if json::path(text, path).is_some() => {
                return None;
            }
            PageStyle::Cursor { .. } | PageStyle::NextUrl { .. } => true,
            _ => false,
        };
        // With no `records`, an object is one record, unless it wraps some.
        let records = match records {
            Some(path) => json::path(text, path),
            None if has_member(text, |_, value| value.starts_with('[')) && json::member(text, "id").is_none() => None,
            None => Some(text),
        };
        let mut sign = FirstReply { headers: &reply.headers, json: text, records, count, lacks_path }.sign_of_more();
        if reply.status == StatusCode::PARTIAL_CONTENT {
            sign.get_or_insert("its status".into());
        }
        Some(Fault::new(format!(
            "{}, and {} shows a next page that the query does not follow; {PAGING_HELP}",
            reply.shown, sign?
        )))
    }

    /// `None` after the last page.
    fn next_url(&mut self, text: &str, reply: &Reply, count: u64) -> Result<Option<Url>, Fault> {
        // A reply that lacks the flag says nothing by it.
        let more_flag = self.paging.more.as_deref().filter(|path| json::path(text, path).is_some());
        if let Some(path) = more_flag
            && value_at(text, path).is_none_or(|flag| flag == "0" || flag == "false")
        {
            return Ok(None);
        }
        let resolve =
            |link: &str| reply.url.join(link).or_fault(format_args!("{}, but its next page is no URL", reply.shown));
        let next = match &mut self.paging.style {
            PageStyle::Single | PageStyle::FirstOnly => None,
            PageStyle::Cursor { path, param } => {
                value_at(text, path).map(|cursor| with_param(&self.first, param, &cursor))
            }
            PageStyle::NextUrl { path } => value_at(text, path).map(|link| resolve(&link)).transpose()?,
            PageStyle::LinkHeader => next_link(&reply.headers).map(|link| resolve(&link)).transpose()?,
            PageStyle::Number { .. } | PageStyle::Offset { .. } if count == 0 => None,
            PageStyle::Number { param, value } => {
                *value = value.saturating_add(1);
                Some(with_param(&self.first, param, &value.to_string()))
            }
            PageStyle::Offset { param, value } => {
                *value = value.saturating_add(count);
                Some(with_param(&self.first, param, &value.to_string()))
            }
        };
        if let (None, Some(path)) = (&next, more_flag) {
            let message =
                format!("{}, and `{path}` says that more follows, but `page` finds no next page", reply.shown);
            return Err(Fault::new(message));
        }
        Ok(next)
    }
}

/// The text of the value at a path, unless it is null, false or empty.
fn value_at<'a>(reply: &'a str, path: &str) -> Option<Cow<'a, str>> {
    json::path(reply, path).filter(|value| !["null", "false", "\"\""].contains(value)).map(json::unquote)
}
