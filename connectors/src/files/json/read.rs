//! Reads a JSON file in pieces of whole records.

use std::io::{self, Read};
use std::sync::Arc;

use encoding_rs::Encoding;
use weir_expr::{Notation, Type, json};
use weir_runtime::source::{Decoded, Field, Origin, Piece, ReadOptions, Schema};
use weir_runtime::{Cancel, Fault, OrFault};

use super::input::{FilePosition, JsonInput, Layout, schema_of};
use super::keys;
use super::split::{Framing, JsonBytes, Splitter};
use crate::files::format::{Content, FileReader};
use crate::files::offset::Offset;
use crate::files::stream::{Bytes, Lookahead, as_utf8};

/// How much text is searched for a first record that is not broken.
const SEARCHED_BYTES: usize = 1 << 20;
const STEP_BYTES: usize = 4 << 10;

#[derive(Clone, Default)]
pub(in crate::files) struct JsonOptions {
    pub encoding: Option<&'static Encoding>,
    pub notation: Option<Arc<Notation>>,
}

/// `is_document` is whether the content is named as one JSON value rather than as lines.
pub(super) fn open(
    content: &dyn Content,
    options: &JsonOptions,
    is_document: bool,
) -> Result<Box<dyn FileReader>, Fault> {
    let reader = start(content.text()?, content, options, is_document);
    Ok(Box::new(reader.or_fault(format_args!("cannot read {}", content.shown()))?))
}

fn start(bytes: Bytes, content: &dyn Content, options: &JsonOptions, is_document: bool) -> io::Result<JsonReader> {
    let mut text = Lookahead::new(as_utf8(bytes, options.encoding)?.0);
    let framing = text.decide(|start, has_ended| framing(start, has_ended, is_document))?;
    // No lines are JSON Lines, but no text is no JSON value: it is what a failed export leaves.
    if is_document && content.is_empty() {
        return Err(io::Error::other("it is empty; JSON with no records is `[]`"));
    }
    let schema = first_schema(&mut text, framing)?;
    Ok(JsonReader {
        splitter: Splitter::new(text.rewound(), framing),
        schema,
        layout: Arc::default(),
        notation: options.notation.clone(),
        origin: Origin { first_line: Some(1), ..content.origin() },
        offset: content.offset(),
        stop: content.stop(),
    })
}

/// Files are often named for another layout than they have, so the first line decides where it is clear.
fn framing(start: &[u8], has_ended: bool, is_document: bool) -> Option<Framing> {
    let text = &start[json::skip_space(start, 0)..];
    let head = &text[..text.len().min(SEARCHED_BYTES)];
    let is_final = has_ended || start.len() > SEARCHED_BYTES;
    let line = memchr::memchr2(b'\n', b'\r', head).map(|end| &head[..end]).or(is_final.then_some(head));
    Some(match (text.first(), line.map(<[u8]>::trim_ascii_end)) {
        (Some(b'['), _) if is_document => Framing::BeforeArray,
        (_, None) => return None,
        (_, Some([b'[', rest @ ..])) if matches!(rest.trim_ascii_start(), [] | [b'{', ..] | [b']']) => {
            Framing::BeforeArray
        }
        (_, Some(b"{")) => Framing::Values,
        (_, Some(line)) if is_document && json::skip_value(line, 0, 0).ok() != Some(line.len()) => Framing::Values,
        _ => Framing::Lines,
    })
}

/// The schema of the first record that is not broken.
fn first_schema(text: &mut Lookahead, framing: Framing) -> io::Result<Schema> {
    let mut splitter = Splitter::new(text, framing);
    let mut searched = 0;
    while searched < SEARCHED_BYTES
        && let Some(mut cut) = splitter.next(STEP_BYTES)?
    {
        let mut spans = cut.records().0.into_iter().take_while(|span| searched + span.start < SEARCHED_BYTES);
        if let Some(schema) = spans.find_map(|span| schema_of(str::from_utf8(&cut.bytes[span]).ok()?).ok()) {
            return Ok(schema);
        }
        searched += cut.bytes.len();
    }
    Ok(Schema { fields: Vec::new(), is_open: true })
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
    cut: JsonBytes,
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
        input.place = Some(FilePosition { origin, lines: lines.into(), row_lines, records_span_lines, starts });
        Decoded { input: Arc::new(input), broken, fault: cut.fault.map(|why| (Some(lines.into()), Fault::new(why))) }
    }
}
