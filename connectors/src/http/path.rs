//! A path under a connection's URL, which no value can take elsewhere.

use url::Url;
use weir_expr::{Formula, Type};
use weir_runtime::Discovery;
use weir_runtime::config::{Content, Diagnostic, Escape, Node};

/// The text of a path, with a formula between each two parts.
pub(super) struct Path {
    parts: Vec<String>,
    pub formulas: Vec<Formula>,
}

impl Path {
    /// `None` if it has a mistake, or a value that is not known yet.
    pub fn bind(node: &Node, discovery: &mut Discovery) -> Option<Path> {
        let (text, mut start) = (node.as_text()?, 0);
        let (mut parts, mut formulas) = (Vec::new(), Vec::new());
        let piece = |text: String, at: std::ops::Range<usize>| {
            let at = node.place_within(&at);
            Node { content: Content::Scalar { text, quoted: false, start: None }, at }
        };
        let opens = |from: usize| {
            text[from..].match_indices('{').map(|(at, _)| from + at).find(|&at| !text[..at].ends_with('$'))
        };
        while let Some(open) = opens(start) {
            let Some(close) = text[open..].find('}').map(|len| open + len) else {
                return discovery.report(Diagnostic::error(&node.at, "`{` has no closing `}`"));
            };
            // The mark keeps a part that is just one value from being taken for a whole URL.
            parts.push(
                discovery
                    .template(&piece(format!("~{}", &text[start..open]), start..open), Escape::Url)
                    .map(|part| part.value[1..].to_owned()),
            );
            formulas.push(discovery.formula_of(&piece(text[open + 1..close].to_owned(), open + 1..close), Type::Text));
            start = close + 1;
        }
        let mark = if start > 0 { "~" } else { "" };
        let last = discovery.template(&piece(format!("{mark}{}", &text[start..]), start..text.len()), Escape::Url);
        parts.push(last.map(|part| part.value[mark.len()..].to_owned()));
        Some(Path { parts: parts.into_iter().collect::<Option<_>>()?, formulas })
    }

    /// What all its URLs share.
    pub fn template(&self, base: &Url) -> String {
        format!("{}{} {}", base.origin().ascii_serialization(), base.path(), self.parts.join("{}"))
    }

    /// The URL with one value for each formula.
    pub fn url<'a>(&self, base: &Url, values: impl Iterator<Item = Option<&'a str>>) -> Result<Url, String> {
        let mut text = self.parts[0].clone();
        for (value, after) in values.map(Option::unwrap_or_default).zip(&self.parts[1..]) {
            if value.is_empty() && !text.contains('?') {
                return Err("a value in the path is null or empty, so the call would go to another resource".into());
            }
            text = text + &Escape::Url.apply(value) + after;
        }
        let (path, query) = text.split_once('?').map_or((&*text, None), |(path, query)| (path, Some(query)));
        if path.split(['/', '\\']).any(|segment| matches!(&*segment.to_lowercase().replace("%2e", "."), "." | "..")) {
            return Err("`.` and `..` cannot be parts of a path".into());
        }
        if path.starts_with("http://") || path.starts_with("https://") {
            let url = Url::parse(&text).ok().filter(|url| url.origin() == base.origin());
            return url.ok_or_else(|| "a whole URL must be on the connection's own host; give just the path".into());
        }
        let mut url = base.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}/{}", base.path().trim_end_matches('/'), path.strip_prefix('/').unwrap_or(path)));
        }
        let queries: Vec<&str> = base.query().into_iter().chain(query).collect();
        url.set_query((!queries.is_empty()).then(|| queries.join("&")).as_deref());
        Ok(url)
    }
}
