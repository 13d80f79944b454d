//! The settings that say how an API's pages follow one another.

use weir_runtime::config::{Count, Diagnostic, Either, Placed};
use weir_runtime::{settings, words};

settings! {
    pub(super) struct PagingSettings {
        /// The path in the reply of the array of records. Default: the reply itself.
        records: Option<String>,
        /// How to get the next page: by one of `cursor`, `next`, `link`, `number` and `offset`. A page's size goes in
        /// `get`. `none` takes just the first page, even if it shows that more follow.
        page: Option<Placed<Either<PageWord, PageSettings>>>,
    }
}

words! {
    enum PageWord { Link = "link", None = "none" }
}

settings! {
    struct PageSettings {
        /// The path in the reply of a cursor, which is sent back as `param`.
        cursor: Option<String>,
        /// The query parameter for the cursor. Default: `cursor`.
        param: Option<String>,
        /// The path in the reply of the next page's URL.
        next: Option<String>,
        /// Follows the `Link` header's `next`.
        link: bool,
        /// The query parameter for the page's number. An empty page is the end.
        number: Option<String>,
        /// The query parameter for how many records to skip. An empty page is the end.
        offset: Option<String>,
        /// The first number (default 1) or offset (default 0).
        start: Option<Count<0>>,
        /// The path in the reply of a flag that is false on the last page.
        more: Option<String>,
    }
}

#[derive(Clone)]
pub(super) enum PageStyle {
    /// No `page` is given, so the first reply must be the only one.
    Single,
    /// `page: none`.
    FirstOnly,
    Cursor {
        path: String,
        param: String,
    },
    NextUrl {
        path: String,
    },
    LinkHeader,
    /// `value` is that of the page to ask for.
    Number {
        param: String,
        value: u64,
    },
    Offset {
        param: String,
        value: u64,
    },
}

#[derive(Clone)]
pub(super) struct Paging {
    pub style: PageStyle,
    /// The path in a reply of a flag that is false on the last page.
    pub more: Option<String>,
    /// The path in a reply of its records.
    pub records: Option<String>,
}

impl PagingSettings {
    pub fn paging(&self, found: &mut Vec<Diagnostic>) -> Option<Paging> {
        let mut paging = Paging { style: PageStyle::Single, more: None, records: self.records.clone() };
        let Some(page) = &self.page else { return Some(paging) };
        match &page.value {
            Either::First(PageWord::Link) => paging.style = PageStyle::LinkHeader,
            Either::First(PageWord::None) => paging.style = PageStyle::FirstOnly,
            Either::Second(settings) => {
                let Ok([style]) = <[PageStyle; 1]>::try_from(settings.styles()) else {
                    let message = "`page` needs just one of `cursor`, `next`, `link`, `number` and `offset`";
                    found.push(Diagnostic::error(&page.at, message));
                    return None;
                };
                paging.style = style;
                paging.more = settings.more.clone();
            }
        }
        Some(paging)
    }
}

impl PageSettings {
    /// Every style that it names.
    fn styles(&self) -> Vec<PageStyle> {
        let PageSettings { cursor, param, next, link, number, offset, start, .. } = self.clone();
        let start = start.map(|start| start.0);
        let styles = [
            cursor.map(|path| PageStyle::Cursor { path, param: param.unwrap_or("cursor".into()) }),
            next.map(|path| PageStyle::NextUrl { path }),
            link.then_some(PageStyle::LinkHeader),
            number.map(|param| PageStyle::Number { param, value: start.unwrap_or(1) }),
            offset.map(|param| PageStyle::Offset { param, value: start.unwrap_or(0) }),
        ];
        styles.into_iter().flatten().collect()
    }
}
