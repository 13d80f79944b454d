//! An API's records as a source. A page is asked for only when the flow has finished the one before.

use std::sync::{Arc, Mutex};

use url::Url;
use weir_runtime::config::{Diagnostic, Flat, Node, Setting, Template};
use weir_runtime::source::{
    Opened, Piece, ReadOptions, Reader, Schema, Source, SourceConfig, SourceKind, SourceProperties,
};
use weir_runtime::{BindMode, Cancel, Discovery, Fault, locked, settings};

use super::api::{Api, ApiName};
use super::pager::{Page, Pager};
use super::paging::{Paging, PagingSettings};
use super::path::PathTemplate;
use crate::files::json::{Layout, Records, schema_of};

pub(super) static KIND: SourceKind = SourceKind {
    selector: "get",
    doc: "The records of an HTTP API, page by page.",
    keys: ApiSourceSettings::KEYS,
    configure,
};

settings! {
    struct ApiSourceSettings {
        api: Flat<ApiName>,
        /// The path and query, under the connection's URL.
        get: Template,
        paging: Flat<PagingSettings>,
    }
}

struct ApiSourceConfig {
    settings: ApiSourceSettings,
    /// `None` after a mistake. The connection and the path are checked all the same.
    paging: Option<Paging>,
}

fn configure(node: &Node, found: &mut Vec<Diagnostic>) -> Option<Box<dyn SourceConfig>> {
    let settings = ApiSourceSettings::read(node)?;
    let paging = settings.paging.paging(found);
    Some(Box::new(ApiSourceConfig { settings, paging }))
}

impl SourceConfig for ApiSourceConfig {
    fn discover(&self, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
        let (api, url) = self.locate(discovery)?;
        let paging = self.paging.clone()?;
        let environment = discovery.environment;
        if environment.mode != BindMode::Run || (discovery.is_replay() && discovery.is_query()) {
            return None;
        }
        let question = format!("the first page of {url}");
        let start = || ApiSource::start(api, paging, url, &environment.cancel);
        let source = discovery.once(&self.settings.get.at, &question, start)?;
        Some(source)
    }
}

impl ApiSourceConfig {
    fn locate(&self, discovery: &mut Discovery) -> Option<(Arc<Api>, Url)> {
        let get = &self.settings.get;
        let api = self.settings.api.find(discovery);
        let path = PathTemplate::compile(get, discovery)?;
        let api = api?;
        if !path.formulas.is_empty() {
            return discovery.report(Diagnostic::error(&get.at, "a source's path takes `${name}`, not `{formula}`"));
        }
        match path.url(&api.base, []) {
            Ok(url) => Some((api, url)),
            Err(why) => discovery.report(Diagnostic::error(&get.at, why)),
        }
    }
}

struct ApiSource {
    api: Arc<Api>,
    paging: Paging,
    url: Url,
    schema: Schema,
    is_empty: bool,
    /// The pager that found the fields, and its first page. The first reader goes on from them.
    started: Mutex<Option<(Pager, Option<Page>)>>,
}

impl ApiSource {
    /// Fetches the first page, which gives the fields.
    fn start(api: Arc<Api>, paging: Paging, url: Url, stop: &Cancel) -> Result<ApiSource, Fault> {
        let mut pager = Pager::new(api.clone(), paging.clone(), url.clone());
        let page = pager.next(stop)?;
        let schema = page.as_ref().and_then(schema_of_first_record);
        Ok(ApiSource {
            api,
            paging,
            url,
            schema: schema.unwrap_or(Schema { fields: Vec::new(), is_open: true }),
            is_empty: page.is_none(),
            started: Mutex::new(Some((pager, page))),
        })
    }
}

fn schema_of_first_record(page: &Page) -> Option<Schema> {
    page.records.iter().find_map(|record| schema_of(str::from_utf8(&page.body[record.clone()]).ok()?).ok())
}

impl Source for ApiSource {
    fn schema(&self) -> Schema {
        self.schema.clone()
    }

    fn properties(&self) -> SourceProperties {
        SourceProperties { is_read_on_demand: true, is_empty: self.is_empty, ..SourceProperties::default() }
    }

    fn open(&self, options: ReadOptions) -> Result<Opened, Fault> {
        let (pager, first) = match locked(&self.started).take() {
            Some(started) => started,
            None => (Pager::new(self.api.clone(), self.paging.clone(), self.url.clone()), None),
        };
        let layout = Arc::new(Layout::new(&options.fields, self.schema.fields.len()));
        Ok(Opened { reader: Box::new(PageReader { pager, first, layout, stop: options.stop }), cursor: None })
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
        let page = match self.first.take() {
            Some(first) => Some(first),
            None => self.pager.next(&self.stop)?,
        };
        let Some(page) = page else { return Ok(None) };
        Ok(Some(Box::new(Records { buffer: page.body, spans: page.records, layout: self.layout.clone() })))
    }
}
