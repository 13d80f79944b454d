//! A YAML value that knows its place. Its getters are lenient, because a [`super::Shape`] reports wrong shapes.

use std::ops::Range;
use std::time::Duration;

use weir_expr::{Decimal, Value};

const CENTURY_SECONDS: f64 = 3.2e9;

/// A value of the app file.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub content: Content,
    /// Its bytes in the file.
    pub at: Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// `start` is where `text` stands in the file, if it stands there unchanged.
    Scalar {
        text: String,
        quoted: bool,
        start: Option<usize>,
    },
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// The text of a scalar, as written.
    pub fn as_text(&self) -> Option<&str> {
        if let Content::Scalar { text, .. } = &self.content { Some(text) } else { None }
    }

    pub fn is_quoted(&self) -> bool {
        matches!(self.content, Content::Scalar { quoted: true, .. })
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    pub fn is_null(&self) -> bool {
        !self.is_quoted() && matches!(self.as_text(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// A scalar as YAML types it. A number with a leading zero, such as a postcode, is text.
    pub fn as_value(&self) -> Option<Value> {
        let text = self.as_text()?;
        let is_padded = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
        let number =
            || text.parse().map(Value::Int).ok().or_else(|| Decimal::parse(text.as_bytes()).map(Value::Decimal));
        Some(match text {
            _ if self.is_null() => Value::Null,
            _ if self.is_quoted() || is_padded => Value::Text(text.into()),
            "true" | "True" | "TRUE" => Value::Bool(true),
            "false" | "False" | "FALSE" => Value::Bool(false),
            _ => number().unwrap_or_else(|| Value::Text(text.into())),
        })
    }

    pub fn as_flag(&self) -> Option<bool> {
        if let Value::Bool(flag) = self.as_value()? { Some(flag) } else { None }
    }

    pub fn as_count(&self) -> Option<u64> {
        self.as_text()?.replace('_', "").parse().ok()
    }

    pub fn as_duration(&self) -> Option<Duration> {
        parse_duration(self.as_text()?)
    }

    /// A list's items. Any other value but null is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// A map's keys, as text and as nodes, with their values.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Node, &Node)> + Clone {
        let entries = if let Content::Map(entries) = &self.content { &entries[..] } else { &[] };
        entries.iter().map(|(key, value)| (key.as_text().unwrap_or_default(), key, value))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().find(|(name, ..)| *name == key).map(|(.., value)| value)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_text()
    }

    /// Whether `key` is set to true.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(Node::as_flag) == Some(true)
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_count()
    }

    pub fn duration(&self, key: &str) -> Option<Duration> {
        self.get(key)?.as_duration()
    }

    /// The items under `key`, or none.
    pub fn list(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Node::items)
    }

    /// The entries under `key`, or none.
    pub fn map(&self, key: &str) -> impl Iterator<Item = (&str, &Node, &Node)> + Clone {
        self.get(key).into_iter().flat_map(Node::entries)
    }

    /// The place of `key`'s value, or else of this node.
    pub fn place_of(&self, key: &str) -> &Range<usize> {
        &self.get(key).unwrap_or(self).at
    }

    /// The place in the file of some bytes of this scalar.
    pub fn place_within(&self, part: &Range<usize>) -> Range<usize> {
        match self.content {
            Content::Scalar { start: Some(start), .. } => start + part.start..start + part.end,
            _ => self.at.clone(),
        }
    }

    /// The value as JSON text, which does not depend on layout or comments.
    pub fn to_json(&self) -> String {
        match &self.content {
            Content::Scalar { .. } => self.as_value().unwrap_or_default().to_json(),
            Content::List(items) => format!("[{}]", items.iter().map(Node::to_json).collect::<Vec<_>>().join(",")),
            Content::Map(_) => weir_expr::json::object(self.entries().map(|(name, _, value)| (name, value.to_json()))),
        }
    }
}

/// Reads `250ms`, `10s`, `1.5m`, `1h30m`, `45d` or `2w`, up to a century.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let mut rest = text.trim();
    let mut seconds = 0.0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c: char| c.is_alphabetic())?);
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0), ("w", 604_800.0)];
        seconds += number.trim().parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1;
        rest = after;
        if rest.is_empty() {
            return if seconds < CENTURY_SECONDS { Duration::try_from_secs_f64(seconds).ok() } else { None };
        }
    }
}
