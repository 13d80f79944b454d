//! A path under a connection's URL, which no value can take elsewhere.

use std::ops::Range;

use url::Url;
use weir_expr::{Formula, Type};
use weir_runtime::Discovery;
use weir_runtime::config::{Content, Diagnostic, Escape, Node};

/// The text of a path, with a formula between each two parts.
pub(super) struct PathTemplate {
    parts: Vec<String>,
    pub formulas: Vec<Formula>,
}

/// The place of the next `{` that does not belong to a `${name}`.
fn find_formula(text: &str, from: usize) -> Option<usize> {
    text[from..].match_indices('{').map(|(at, _)| from + at).find(|&at| !text[..at].ends_with('$'))
}

/// A node that stands for a part of another's text, so that a mistake in it has its own place.
fn scalar_within(node: &Node, text: String, part: &Range<usize>) -> Node {
    Node { content: Content::Scalar { text, quoted: false, start: None }, at: node.place_within(part) }
}

fn fill_part(node: &Node, part: Range<usize>, discovery: &mut Discovery) -> Option<String> {
    let text = node.as_text()?;
    // A template that is just one value is taken for a whole URL, and is not escaped. The mark prevents that.
    let mark = if part.len() == text.len() { "" } else { "~" };
    let template = scalar_within(node, format!("{mark}{}", &text[part.clone()]), &part);
    let filled = discovery.template(&template, Escape::Url)?;
    Some(filled.value[mark.len()..].to_owned())
}

impl PathTemplate {
    /// `None` if it has a mistake, or a value that is not known yet.
    pub fn compile(node: &Node, discovery: &mut Discovery) -> Option<PathTemplate> {
        let text = node.as_text()?;
        let mut parts = Vec::new();
        let mut formulas = Vec::new();
        let mut start = 0;
        while let Some(open) = find_formula(text, start) {
            let Some(close) = text[open..].find('}').map(|len| open + len) else {
                return discovery.report(Diagnostic::error(&node.at, "`{` has no closing `}`"));
            };
            parts.push(fill_part(node, start..open, discovery));
            let formula = scalar_within(node, text[open + 1..close].to_owned(), &(open + 1..close));
            formulas.push(discovery.formula_of(&formula, Type::Text));
            start = close + 1;
        }
        parts.push(fill_part(node, start..text.len(), discovery));
        Some(PathTemplate { parts: parts.into_iter().collect::<Option<_>>()?, formulas })
    }

    /// What all its URLs share.
    pub fn pattern(&self, base: &Url) -> String {
        format!("{}{} {}", base.origin().ascii_serialization(), base.path(), self.parts.join("{}"))
    }

    /// The URL with one value for each formula.
    pub fn url<'a>(&self, base: &Url, values: impl IntoIterator<Item = Option<&'a str>>) -> Result<Url, String> {
        let mut text = self.parts[0].clone();
        for (value, after) in values.into_iter().map(Option::unwrap_or_default).zip(&self.parts[1..]) {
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
        if !queries.is_empty() {
            url.set_query(Some(&queries.join("&")));
        }
        Ok(url)
    }
}
