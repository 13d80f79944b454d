//! Reads a JSON file in pieces of whole records.

use std::io::Read;
use std::sync::Arc;

use encoding_rs::Encoding;
use weir_expr::{Notation, Type, json};
use weir_runtime::config::Node;
use weir_runtime::source::{Decoded, Field, Origin, Piece, ReadOptions, Schema};
use weir_runtime::{Cancel, Discovery, Fault, OrFault, locked};

use super::input::{JsonInput, Layout, Place, schema_of};
use super::keys;
use super::split::{Cut, Framing, Splitter};
use crate::files::format::{FileReader, Reading};
use crate::files::offset::Offset;
use crate::files::options;
use crate::files::source_file::SourceFile;
use crate::files::stream::{Lookahead, as_utf8};

/// How much text is searched for a first record that is not broken.
const SEARCHED_BYTES: usize = 1 << 20;
const STEP_BYTES: usize = 4 << 10;

#[derive(Default)]
struct Options {
    /// Whether the file is named as one JSON value rather than as lines.
    is_document: bool,
    encoding: Option<&'static Encoding>,
    notation: Option<Arc<Notation>>,
}

pub(super) fn bind(node: &Node, discovery: &mut Discovery, is_document: bool) -> Option<Arc<dyn Reading>> {
    let (encoding, notation) = (options::encoding(node, discovery), options::notation(node, discovery));
    Some(Arc::new(Options { is_document, encoding, notation }))
}

pub(in crate::files) fn plain(is_document: bool) -> Arc<dyn Reading> {
    Arc::new(Options { is_document, ..Options::default() })
}

impl Options {
    /// Files are often named for another layout than they have, so the first line decides where it is clear.
    fn framing(&self, start: &[u8], has_ended: bool) -> Option<Framing> {
        let text = &start[json::skip_space(start, 0)..];
        let head = &text[..text.len().min(SEARCHED_BYTES)];
        let is_final = has_ended || start.len() > SEARCHED_BYTES;
        let line = memchr::memchr2(b'\n', b'\r', head).map(|end| &head[..end]).or(is_final.then_some(head));
        Some(match (text.first(), line.map(<[u8]>::trim_ascii_end)) {
            (Some(b'['), _) if self.is_document => Framing::BeforeArray,
            (_, None) => return None,
            (_, Some([b'[', rest @ ..])) if matches!(rest.trim_ascii_start(), [] | [b'{', ..] | [b']']) => {
                Framing::BeforeArray
            }
            (_, Some(b"{")) => Framing::Values,
            (_, Some(line)) if self.is_document && json::skip_value(line, 0, 0).ok() != Some(line.len()) => {
                Framing::Values
            }
            _ => Framing::Lines,
        })
    }

    fn start(&self, file: &SourceFile, bytes: Box<dyn Read + Send>) -> std::io::Result<JsonReader> {
        let mut text = Lookahead::new(as_utf8(bytes, self.encoding)?.0);
        let framing = text.decide(|start, has_ended| self.framing(start, has_ended))?;
        // No lines are JSON Lines, but no text is no JSON value: it is what a failed export leaves.
        if self.is_document && file.size() == Some(0) {
            return Err(std::io::Error::other("it is empty; JSON with no records is `[]`"));
        }
        let (mut ahead, mut searched, mut schema) = (Splitter::new(&mut text, framing), 0, None);
        while schema.is_none()
            && searched < SEARCHED_BYTES
            && let Some(mut cut) = ahead.next(STEP_BYTES)?
        {
            let spans = cut.records().0.into_iter().take_while(|span| searched + span.start < SEARCHED_BYTES);
            schema = spans.into_iter().find_map(|span| schema_of(str::from_utf8(&cut.bytes[span]).ok()?).ok());
            searched += cut.bytes.len();
        }
        Ok(JsonReader {
            splitter: Splitter::new(text.rewound(), framing),
            schema: schema.unwrap_or(Schema { fields: Vec::new(), is_open: true }),
            layout: Arc::default(),
            notation: self.notation.clone(),
            origin: Origin { first_line: Some(1), ..file.origin() },
            offset: file.offset,
            stop: locked(&file.stop).clone(),
        })
    }
}

impl Reading for Options {
    fn open(&self, file: &SourceFile) -> Result<Box<dyn FileReader>, Fault> {
        Ok(Box::new(self.start(file, file.bytes()?).or_fault(format_args!("cannot read {}", file.shown))?))
    }
}

struct JsonReader {
    splitter: Splitter<Box<dyn Read + Send>>,
    schema: Schema,
    layout: Arc<Layout>,
    notation: Option<Arc<Notation>>,
    origin: Origin,
    offset: Option<Offset>,
    stop: Cancel,
}

impl FileReader for JsonReader {
    fn schema(&self) -> Schema {
        self.schema.clone()
    }

    fn all_fields(self: Box<Self>) -> Vec<Field> {
        keys::of(self.splitter, &self.stop).into_iter().map(|key| Field::new(key, Type::Json)).collect()
    }

    fn want(&mut self, request: &ReadOptions, known: usize) -> Result<(), Fault> {
        let mut layout = Layout::new(&request.fields, known);
        layout.notation = self.notation.clone();
        self.layout = Arc::new(layout);
        Ok(())
    }

    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let Some(cut) = self.splitter.next(bytes).or_fault(format_args!("cannot read {}", self.origin.shown))? else {
            return Ok(None);
        };
        let origin =
            Origin { first_line: self.origin.first_line.take(), ends_file: cut.is_last, ..self.origin.clone() };
        let offset = self.offset.as_mut().map(|offset| offset.pass(cut.bytes.len()));
        Ok(Some(Box::new(JsonPiece { cut, layout: self.layout.clone(), origin, offset })))
    }
}

struct JsonPiece {
    cut: Cut,
    layout: Arc<Layout>,
    origin: Origin,
    offset: Option<Offset>,
}

impl Piece for JsonPiece {
    fn size(&self) -> usize {
        self.cut.bytes.len()
    }

    fn decode(self: Box<Self>) -> Decoded {
        let JsonPiece { mut cut, layout, origin, offset } = *self;
        let records_span_lines = cut.spans.is_some();
        let (spans, row_lines, lines) = cut.records();
        // Parsing moves the records if some are not UTF-8.
        let starts = offset.map(|offset| (offset, spans.iter().map(|span| span.start).collect()));
        let (mut input, broken) = JsonInput::parse(cut.bytes, spans, layout);
        input.place = Some(Place { origin, lines: lines.into(), row_lines, records_span_lines, starts });
        Decoded { input: Arc::new(input), broken, fault: cut.fault.map(|why| (Some(lines.into()), Fault::new(why))) }
    }
}
