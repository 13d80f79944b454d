//! Goes through an API's pages, one call at a time.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use reqwest::{Method, StatusCode};
use url::Url;
use weir_expr::json;
use weir_runtime::config::{Diagnostic, Escape, Key, Node, Shape};
use weir_runtime::{Cancel, Discovery, Fault};

use super::api::Api;
use super::exchange::{Call, Reply};
use super::headers::next_link;
use super::unfollowed::FirstReply;

pub(super) const KEY: Key = Key::optional(
    "page",
    Shape::Either(&[
        Shape::Word(&["link", "none"]),
        Shape::Map(&[
            Key::optional("cursor", Shape::Text, "The path in the reply of a cursor, which is sent back as `param`."),
            Key::optional("param", Shape::Text, "The query parameter for the cursor. Default: `cursor`."),
            Key::optional("next", Shape::Text, "The path in the reply of the next page's URL."),
            Key::optional("link", Shape::Flag, "Follows the `Link` header's `next`."),
            Key::optional(
                "number",
                Shape::Text,
                "The query parameter for the page's number. An empty page is the end.",
            ),
            Key::optional(
                "offset",
                Shape::Text,
                "The query parameter for how many records to skip. An empty page is the end.",
            ),
            Key::optional("start", Shape::Count(0), "The first number (default 1) or offset (default 0)."),
            Key::optional("more", Shape::Text, "The path in the reply of a flag that is false on the last page."),
        ]),
    ]),
    "How to get the next page: by one of `cursor`, `next`, `link`, `number` and `offset`. A page's size goes in `get`. `none` takes just the first page, even if it shows that more follow.",
);

const PAGING_HELP: &str =
    "say with `page` how to get the rest, or write `page: none` if the first page is all that you want";

#[derive(Clone)]
enum Style {
    /// No `page` is given, so the first reply must be the only one.
    Single,
    /// `page: none`.
    FirstOnly,
    Cursor {
        path: String,
        param: String,
    },
    Next(String),
    Link,
    Number(String, u64),
    Offset(String, u64),
}

#[derive(Clone)]
pub(super) struct Paging {
    style: Style,
    more: Option<String>,
    records: Option<String>,
}

impl Paging {
    pub fn bind(node: &Node, discovery: &mut Discovery) -> Option<Paging> {
        let records = node.text("records").map(str::to_owned);
        let Some(page) = node.get("page") else { return Some(Paging { style: Style::Single, more: None, records }) };
        let (text, start) = (|key| page.text(key).map(str::to_owned), page.count("start"));
        let styles = [
            text("cursor").map(|path| Style::Cursor { path, param: text("param").unwrap_or("cursor".into()) }),
            text("next").map(Style::Next),
            (page.as_text() == Some("none")).then_some(Style::FirstOnly),
            (page.flag("link") || page.as_text() == Some("link")).then_some(Style::Link),
            text("number").map(|param| Style::Number(param, start.unwrap_or(1))),
            text("offset").map(|param| Style::Offset(param, start.unwrap_or(0))),
        ];
        match &styles.into_iter().flatten().collect::<Vec<_>>()[..] {
            [style] => Some(Paging { style: style.clone(), more: text("more"), records }),
            _ => discovery.report(Diagnostic::error(
                &page.at,
                "`page` needs just one of `cursor`, `next`, `link`, `number` and `offset`",
            )),
        }
    }
}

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
    asked: HashSet<u64>,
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
    let is_news = |key: &str, value: &str| {
        let key = key.to_lowercase();
        let is_report = ["error", "message", "fault", "status", "detail"].iter().any(|word| key.contains(word));
        value.starts_with('[')
            || (is_report && value != "null")
            || (["\"ok\"", "\"success\""].contains(&&*key) && value == "false")
    };
    reply.starts_with('{') && !has_member(reply, is_news)
}

impl Pager {
    pub fn new(api: Arc<Api>, paging: Paging, url: Url) -> Pager {
        let first = match &paging.style {
            Style::Number(param, start) | Style::Offset(param, start) => with_param(&url, param, &start.to_string()),
            _ => url,
        };
        Pager {
            api,
            paging,
            next: Some(Ok(first.clone())),
            first,
            asked: HashSet::new(),
            last_records: 0,
            hasher: Default::default(),
        }
    }

    /// The next page that has records.
    pub fn next(&mut self, stop: &Cancel) -> Result<Option<Page>, Fault> {
        while let Some(url) = self.next.take().transpose()? {
            if !self.asked.insert(self.hasher.hash_one(url.as_str())) {
                return Err(Fault::new(format!(
                    "{} gave the same cursor or next page twice, so its pages would repeat without end",
                    self.api.show(&url)
                )));
            }
            let mut reply = stop.wait(self.api.call(&Call::new(Method::GET, url)))??;
            if let Some(why) = reply.refusal {
                return Err(Fault::new(why));
            }
            if reply.status == StatusCode::PARTIAL_CONTENT && matches!(self.paging.style, Style::Single) {
                return Err(Fault::new(format!("{}, which is only a part of the records; {PAGING_HELP}", reply.shown)));
            }
            let mut as_it_came = None;
            if reply.status != StatusCode::NO_CONTENT && reply.json().is_err() {
                let copy = without_surrogates(&reply.body);
                as_it_came = Some(std::mem::replace(&mut reply.body, copy));
            }
            let text = if reply.status == StatusCode::NO_CONTENT { "[]" } else { reply.json()? };
            let records = self.records_of(text, &reply)?;
            let hash =
                self.hasher.hash_one(records.iter().map(|record| &reply.body[record.clone()]).collect::<Vec<_>>());
            if matches!(self.paging.style, Style::Number(..) | Style::Offset(..))
                && std::mem::replace(&mut self.last_records, hash) == hash
            {
                return Err(Fault::new(format!(
                    "{} with the same page twice; check the parameter that `page` names",
                    reply.shown
                )));
            }
            self.next = self.after(text, &reply, records.len() as u64);
            if self.next.is_none() {
                self.next = self.unfollowed(text, &reply, records.len() as u64).map(Err);
            }
            if !records.is_empty() {
                return Ok(Some(Page { body: as_it_came.unwrap_or(reply.body), records }));
            }
        }
        Ok(None)
    }

    fn records_of(&self, text: &str, reply: &Reply) -> Result<Vec<Range<usize>>, Fault> {
        let mut records = Vec::new();
        if reply.status == StatusCode::NO_CONTENT {
            return Ok(records);
        }
        let path = self.paging.records.as_deref().unwrap_or_default();
        let start = |value: &str| value.as_ptr().addr() - reply.body.as_ptr().addr();
        let problem: Cow<str> = match json::path(text, path).map(|value| (value, value.as_bytes()[0])) {
            Some((array, b'[')) => {
                drop(json::elements(&reply.body, start(array), 0, |record| records.push(record)));
                return Ok(records);
            }
            Some((object, b'{')) => {
                records.push(start(object)..start(object) + object.len());
                return Ok(records);
            }
            None if self.asked.len() > 1 && is_empty_page(text) => return Ok(records),
            Some(("null", _)) => "its records are null, which is not the same as having none".into(),
            _ => format!("the reply has no array at `{path}`; check `records`").into(),
        };
        Err(Fault::new(format!("{}, but {problem}{}", reply.shown, reply.excerpt())))
    }

    /// A fault if the pages seem to end at this reply only because `page` does not fit the API.
    fn unfollowed(&self, text: &str, reply: &Reply, count: u64) -> Option<Fault> {
        let Paging { style, more, records } = &self.paging;
        let has_own_flag = more.as_deref().is_some_and(|path| json::path(text, path).is_some());
        if self.asked.len() > 1 || has_own_flag || matches!(style, Style::FirstOnly) {
            return None;
        }
        let lacks_path = match style {
            // The reply has said in the flow's own terms that it is the last.
            Style::Cursor { path, .. } | Style::Next(path) if json::path(text, path).is_some() => return None,
            Style::Cursor { .. } | Style::Next(_) => true,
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

    fn after(&mut self, text: &str, reply: &Reply, count: u64) -> Option<Result<Url, Fault>> {
        let value = |path: &str| {
            json::path(text, path).filter(|value| !["null", "false", "\"\""].contains(value)).map(json::unquote)
        };
        // A reply that lacks the flag says nothing by it.
        let more = self.paging.more.as_deref().filter(|path| json::path(text, path).is_some());
        more.map_or(Some("".into()), value).filter(|flag| !["0", "false"].contains(&&**flag))?;
        let linked = |link: &str| {
            reply
                .url
                .join(link)
                .map_err(|why| Fault::new(format!("{}, but its next page is no URL: {why}", reply.shown)))
        };
        let counted = |param: &str, at: &mut u64, step: u64| {
            *at += step;
            (count > 0).then(|| Ok(with_param(&self.first, param, &at.to_string())))
        };
        let next = match &mut self.paging.style {
            Style::Single | Style::FirstOnly => None,
            Style::Cursor { path, param } => value(path).map(|cursor| Ok(with_param(&self.first, param, &cursor))),
            Style::Next(path) => value(path).map(|link| linked(&link)),
            Style::Link => next_link(&reply.headers).map(|link| linked(&link)),
            Style::Number(param, number) => counted(param, number, 1),
            Style::Offset(param, offset) => counted(param, offset, count),
        };
        let unfound = |path| {
            Fault::new(format!("{}, and `{path}` says that more follows, but `page` finds no next page", reply.shown))
        };
        next.or(more.map(|path| Err(unfound(path))))
    }
}
