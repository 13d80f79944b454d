//! Goes through an API's pages, one call at a time.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use reqwest::Method;
use url::Url;
use weir_expr::json;
use weir_runtime::config::{Diagnostic, Key, Node, Shape};
use weir_runtime::{Binder, Cancel, Fault};

use super::api::Api;
use super::exchange::{Call, Reply};

pub(super) const KEY: Key = Key::optional(
    "page",
    Shape::Either(&[
        Shape::Word(&["link"]),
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
    "How to get the next page: by one of `cursor`, `next`, `link`, `number` and `offset`. A page's size goes in `get`.",
);

#[derive(Clone)]
enum Style {
    Single,
    Cursor { path: String, param: String },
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
    pub fn bind(node: &Node, binder: &mut Binder) -> Option<Paging> {
        let records = node.text("records").map(str::to_owned);
        let Some(page) = node.get("page") else { return Some(Paging { style: Style::Single, more: None, records }) };
        let (text, start) = (|key| page.text(key).map(str::to_owned), page.count("start"));
        let styles = [
            text("cursor").map(|path| Style::Cursor { path, param: text("param").unwrap_or("cursor".into()) }),
            text("next").map(Style::Next),
            (page.flag("link") || page.as_text() == Some("link")).then_some(Style::Link),
            text("number").map(|param| Style::Number(param, start.unwrap_or(1))),
            text("offset").map(|param| Style::Offset(param, start.unwrap_or(0))),
        ];
        match &styles.into_iter().flatten().collect::<Vec<_>>()[..] {
            [style] => Some(Paging { style: style.clone(), more: text("more"), records }),
            _ => binder.report(Diagnostic::error(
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

fn with_param(url: &Url, name: &str, value: &str) -> Url {
    let mut next = url.clone();
    next.query_pairs_mut()
        .clear()
        .extend_pairs(url.query_pairs().filter(|(other, _)| other != name))
        .append_pair(name, value);
    next
}

fn next_link(reply: &Reply) -> Option<&str> {
    let links =
        reply.headers.get_all(reqwest::header::LINK).iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok());
    links.flat_map(|links| links.split('<')).filter_map(|link| link.split_once('>')).find_map(|(url, settings)| {
        let relations = settings
            .split([';', ','])
            .filter_map(|setting| setting.split_once('='))
            .find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"));
        relations?.1.split(['"', ' ']).any(|relation| relation.eq_ignore_ascii_case("next")).then_some(url)
    })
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
                return Err(Fault(format!(
                    "{} gave the same cursor or next page twice, so its pages would repeat without end",
                    self.api.show(&url)
                )));
            }
            let reply = stop.wait(self.api.call(&Call::new(Method::GET, url)))??;
            reply.refusal.clone().map_or(Ok(()), |why| Err(Fault(why)))?;
            let text = if reply.status == reqwest::StatusCode::NO_CONTENT { "null" } else { reply.json()? };
            let records = self.records_of(text, &reply)?;
            let hash =
                self.hasher.hash_one(records.iter().map(|record| &reply.body[record.clone()]).collect::<Vec<_>>());
            if matches!(self.paging.style, Style::Number(..) | Style::Offset(..))
                && std::mem::replace(&mut self.last_records, hash) == hash
            {
                return Err(Fault(format!(
                    "{} with the same page twice; check the parameter that `page` names",
                    reply.shown
                )));
            }
            self.next = self.after(text, &reply, records.len() as u64);
            if !records.is_empty() {
                return Ok(Some(Page { body: reply.body, records }));
            }
        }
        Ok(None)
    }

    fn records_of(&self, text: &str, reply: &Reply) -> Result<Vec<Range<usize>>, Fault> {
        let (path, mut records) = (self.paging.records.as_deref().unwrap_or_default(), Vec::new());
        let found = if text == "null" { Some(text) } else { json::path(text, path) };
        let start = |value: &str| value.as_ptr().addr() - reply.body.as_ptr().addr();
        match found.map(|value| (value, value.as_bytes()[0])) {
            Some(("null", _)) => {}
            Some((array, b'[')) => drop(json::elements(&reply.body, start(array), 0, |record| records.push(record))),
            Some((object, b'{')) => records.push(start(object)..start(object) + object.len()),
            _ => {
                return Err(Fault(format!("{}, but the reply has no array at `{path}`; check `records`", reply.shown)));
            }
        }
        Ok(records)
    }

    fn after(&mut self, text: &str, reply: &Reply, count: u64) -> Option<Result<Url, Fault>> {
        let value = |path: &str| {
            json::path(text, path).filter(|value| !["null", "false", "\"\""].contains(value)).map(json::unquote)
        };
        // A reply that lacks the flag says nothing by it.
        let more = self.paging.more.as_deref().filter(|path| json::path(text, path).is_some());
        more.map_or(Some("".into()), value).filter(|flag| !["0", "false"].contains(&&**flag))?;
        let linked = |link: &str| {
            reply.url.join(link).map_err(|why| Fault(format!("{}, but its next page is no URL: {why}", reply.shown)))
        };
        let counted = |param: &str, at: &mut u64, step: u64| {
            *at += step;
            (count > 0).then(|| Ok(with_param(&self.first, param, &at.to_string())))
        };
        let next = match &mut self.paging.style {
            Style::Single => None,
            Style::Cursor { path, param } => value(path).map(|cursor| Ok(with_param(&self.first, param, &cursor))),
            Style::Next(path) => value(path).map(|link| linked(&link)),
            Style::Link => next_link(reply).map(linked),
            Style::Number(param, number) => counted(param, number, 1),
            Style::Offset(param, offset) => counted(param, offset, count),
        };
        let unfound = |path| {
            Fault(format!("{}, and `{path}` says that more follows, but `page` finds no next page", reply.shown))
        };
        next.or(more.map(|path| Err(unfound(path))))
    }
}
