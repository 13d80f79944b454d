//! An API's records as a source. A page is asked for only when the flow has finished the one before.

use std::sync::{Arc, Mutex};

use url::Url;
use weir_runtime::config::{Diagnostic, Key, Node, Placed, Setting, Shape};
use weir_runtime::source::{
    Opened, Piece, ReadOptions, Reader, Schema, Source, SourceConfig, SourceKind, SourceProperties,
};
use weir_runtime::{BindMode, Cancel, Discovery, Fault, locked};

use super::api::Api;
use super::pager::{self, Page, Pager, Paging};
use super::path::Path;
use crate::files::json::{Layout, Records, schema_of};

pub(super) const CONNECTION: Key = Key::required("connection", Shape::Text, "The API, from `connections`.");

pub(super) static KIND: SourceKind = SourceKind {
    selector: "get",
    doc: "The records of an HTTP API, page by page.",
    keys: &[
        CONNECTION,
        Key::required("get", Shape::Template, "The path and query, under the connection's URL."),
        Key::optional(
            "records",
            Shape::Text,
            "The path in the reply of the array of records. Default: the reply itself.",
        ),
        pager::KEY,
    ],
    configure: |node, _| Some(Box::new(Config(node.clone()))),
};

/// The first page, which gives the fields. A flow is bound more than once.
type Peeked = Mutex<Option<(Pager, Option<Page>)>>;

struct ApiSource {
    api: Arc<Api>,
    paging: Paging,
    url: Url,
    schema: Schema,
    is_empty: bool,
    peeked: Arc<Peeked>,
}

struct Config(Node);

impl SourceConfig for Config {
    fn discover(&self, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
        bind(&self.0, discovery)
    }
}

fn bind(node: &Node, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
    let (place, environment) = (node.get("get")?, discovery.environment);
    let (api, paging, path) = (
        discovery.connection::<Api>(&Placed::of_key(node, "connection")?, "an HTTP API"),
        Paging::bind(node, discovery),
        Path::bind(place, discovery),
    );
    let (api, paging, path) = (api?, paging?, path?);
    let url = if path.formulas.is_empty() {
        path.url(&api.base, [].into_iter())
    } else {
        Err("a source's path takes `${name}`, not `{formula}`".into())
    };
    let url = url.map_err(|why| discovery.note(Diagnostic::error(&place.at, why))).ok()?;
    if environment.mode != BindMode::Run || (discovery.is_replay() && discovery.is_query()) {
        return None;
    }
    let peeked = discovery.resource(&format!("pages at {} {url}", node.at.start), Peeked::default);
    let (schema, is_empty) = {
        let mut held = locked(&peeked);
        if held.is_none() {
            let mut pager = Pager::new(api.clone(), paging.clone(), url.clone());
            let page = discovery.reach(pager.next(&environment.cancel), &place.at)?;
            *held = Some((pager, page));
        }
        let page = held.as_ref().and_then(|(_, page)| page.as_ref());
        let first = page.and_then(|page| {
            page.records.iter().find_map(|record| schema_of(str::from_utf8(&page.body[record.clone()]).ok()?).ok())
        });
        (first.unwrap_or(Schema { fields: Vec::new(), is_open: true }), page.is_none())
    };
    Some(Arc::new(ApiSource { api, paging, url, schema, is_empty, peeked }))
}

impl Source for ApiSource {
    fn schema(&self) -> Schema {
        self.schema.clone()
    }

    fn properties(&self) -> SourceProperties {
        SourceProperties { is_read_on_demand: true, is_empty: self.is_empty, ..SourceProperties::default() }
    }

    fn open(&self, request: ReadOptions) -> Result<Opened, Fault> {
        let (pager, first) = locked(&self.peeked)
            .take()
            .unwrap_or_else(|| (Pager::new(self.api.clone(), self.paging.clone(), self.url.clone()), None));
        let layout = Arc::new(Layout::new(&request.fields, self.schema.fields.len()));
        Ok(Opened { reader: Box::new(PageReader { pager, first, layout, stop: request.stop }), cursor: None })
    }
}

struct PageReader {
    pager: Pager,
    first: Option<Page>,
    layout: Arc<Layout>,
    stop: Cancel,
}

impl Reader for PageReader {
    fn read(&mut self, _: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let page = self.first.take().map_or_else(|| self.pager.next(&self.stop), |first| Ok(Some(first)))?;
        Ok(page
            .map(|page| Box::new(Records { buffer: page.body, spans: page.records, layout: self.layout.clone() }) as _))
    }
}
