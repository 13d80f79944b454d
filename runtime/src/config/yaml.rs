//! Reads YAML into [`Node`]s.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput, Tag};

use super::{Content, Diagnostic, Node, traps};

const MAX_DEPTH: usize = 200;
/// Counted after aliases are expanded.
const MAX_NODES: usize = 500_000;

/// Reads one YAML document. Mistakes that leave the rest readable go to `found`.
pub fn parse(text: &str, found: &mut Vec<Diagnostic>) -> Result<Node, Box<Diagnostic>> {
    let offsets = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
    let mut reader =
        Reader { text, offsets, events: Parser::new_from_str(text), anchors: HashMap::new(), nodes: 0, found };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, at) => return Ok(root.unwrap_or(Node { content: Content::Map(Vec::new()), at })),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (_, at) if root.is_some() => {
                return Err(Diagnostic::error(&at, "a file holds one app; remove the second `---`").into());
            }
            event => root = Some(reader.node(event, 0)?),
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    /// The byte at which each character starts; the parser counts characters.
    offsets: Vec<usize>,
    events: Parser<'a, StrInput<'a>>,
    /// Each anchored node, with its count of nodes.
    anchors: HashMap<usize, (Node, usize)>,
    nodes: usize,
    found: &'a mut Vec<Diagnostic>,
}

type PlacedEvent<'a> = (Event<'a>, Range<usize>);

fn depth_of(node: &Node) -> usize {
    match &node.content {
        Content::Scalar { .. } => 0,
        Content::List(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Content::Map(entries) => 1 + entries.iter().map(|(_, value)| depth_of(value)).max().unwrap_or(0),
    }
}

impl<'a> Reader<'a> {
    fn byte(&self, character: usize) -> usize {
        self.offsets.get(character).copied().unwrap_or(self.text.len())
    }

    fn next(&mut self) -> Result<PlacedEvent<'a>, Box<Diagnostic>> {
        match self.events.next_event() {
            Some(Ok((event, Span { start, end, .. }))) => Ok((event, self.byte(start.index())..self.byte(end.index()))),
            Some(Err(error)) => Err(traps::explain(self.text, self.byte(error.marker().index()), error.info()).into()),
            None => Ok((Event::StreamEnd, self.text.len()..self.text.len())),
        }
    }

    fn node(&mut self, (event, at): PlacedEvent<'a>, depth: usize) -> Result<Node, Box<Diagnostic>> {
        let before = self.nodes;
        let aliased = if let Event::Alias(anchor) = &event { self.anchors.get(anchor) } else { None };
        self.nodes += aliased.map_or(1, |(_, nodes)| *nodes);
        if depth + aliased.map_or(0, |(node, _)| depth_of(node)) > MAX_DEPTH || self.nodes > MAX_NODES {
            let limits = format!("the app is past the limit of {MAX_DEPTH} levels of nesting or {MAX_NODES} values");
            return Err(Diagnostic::error(&at, limits).into());
        }
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                (self.scalar(text.into_owned(), style, tag.as_deref(), at), anchor)
            }
            Event::SequenceStart(anchor, _) => {
                let (mut items, at) = self.children(at, depth)?;
                traps::rejoin_list(self.text, &mut items, self.found);
                (Node { content: Content::List(items), at }, anchor)
            }
            Event::MappingStart(anchor, _) => {
                let (flat, at) = self.children(at, depth)?;
                (Node { content: Content::Map(self.entries(flat)), at }, anchor)
            }
            _ => {
                return aliased
                    .map(|(node, _)| node.clone())
                    .ok_or_else(|| Diagnostic::error(&at, "an alias cannot refer to itself").into());
            }
        };
        if anchor > 0 {
            self.anchors.insert(anchor, (node.clone(), self.nodes - before));
        }
        Ok(node)
    }

    fn children(&mut self, open: Range<usize>, depth: usize) -> Result<(Vec<Node>, Range<usize>), Box<Diagnostic>> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd, close) => {
                    let is_bracketed = self.text[open.start..].starts_with(['[', '{']);
                    let end = if is_bracketed {
                        close.end
                    } else {
                        children.last().map_or(open.end, |last: &Node| last.at.end)
                    };
                    return Ok((children, open.start..end.max(open.start)));
                }
                event => children.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn scalar(&mut self, text: String, style: ScalarStyle, tag: Option<&Tag>, at: Range<usize>) -> Node {
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return traps::restore_tag(self.text, &at, text.is_empty(), self.found);
        }
        let start = self.text.get(at.clone()).and_then(|raw| raw.find(&text)).map(|offset| at.start + offset);
        let quoted = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
        Node { content: Content::Scalar { text, quoted, start }, at }
    }

    fn entries(&mut self, flat: Vec<Node>) -> Vec<(Node, Node)> {
        let mut flat = flat.into_iter();
        let mut entries: Vec<_> = std::iter::from_fn(|| flat.next().zip(flat.next())).collect();
        traps::rejoin_map(self.text, &mut entries, self.found);
        let (merges, mut entries): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(key, _)| key.as_text() == Some("<<"));
        let mut seen = HashSet::new();
        entries.retain(|(key, _)| {
            let mistake = match key.as_text() {
                Some(name) if seen.insert(name.to_owned()) => return true,
                Some(name) => format!("`{name}` is given twice"),
                None => "a key must be plain text; a value that starts with `{` or `[` needs quotes".to_owned(),
            };
            self.found.push(Diagnostic::error(&key.at, mistake));
            false
        });
        let merged = merges.iter().flat_map(|(_, maps)| maps.items()).flat_map(Node::entries);
        entries.extend(
            merged
                .filter(|(name, ..)| seen.insert((*name).to_owned()))
                .map(|(_, key, value)| (key.clone(), value.clone())),
        );
        entries
    }
}
