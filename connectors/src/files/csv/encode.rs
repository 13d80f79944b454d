//! Turns rows into CSV. Neighbouring fields that came from CSV untouched go in one copy.

use std::any::Any;
use std::ops::Range;

use weir_expr::{Texts, bytes};
use weir_runtime::Payload;
use weir_runtime::target::{Cell, Rows};

use super::Dialect;
use super::input::{CsvInput, Row};

/// One or more neighbouring columns of the output.
enum Part<'a> {
    /// Columns of the source's file.
    Raw(&'a CsvInput, Range<usize>),
    /// With whether none of them needs quotes.
    Texts(Texts, bool),
}

fn needs_quotes(text: &[u8], dialect: Dialect) -> bool {
    let is_special =
        |byte: u8| (byte == dialect.delimiter) | (byte == dialect.quote_byte()) | (byte == b'\n') | (byte == b'\r');
    // With no early exit inside a block, this compiles to vector compares.
    text.chunks(256).any(|block| block.iter().fold(false, |found, &byte| found | is_special(byte)))
}

/// Appends a field, quoted if it holds a delimiter, quote, CR or LF.
pub(super) fn write_field(text: &[u8], dialect: Dialect, out: &mut Vec<u8>) {
    let Some(quote) = dialect.quote.filter(|_| needs_quotes(text, dialect)) else { return out.extend_from_slice(text) };
    out.push(quote);
    let mut copied = 0;
    for at in memchr::memchr_iter(quote, text) {
        out.extend_from_slice(&text[copied..=at]);
        copied = at;
    }
    out.extend_from_slice(&text[copied..]);
    out.push(quote);
}

/// Encodes `rows`. `print` gives the text of a column; with `may_copy`, that of an untouched CSV field is its own.
pub(super) fn encode(rows: &Rows, dialect: Dialect, may_copy: bool, mut print: impl FnMut(usize) -> Texts) -> Payload {
    let source = (rows.input as &dyn Any).downcast_ref::<CsvInput>();
    let source = source.filter(|source| may_copy && source.layout.dialect == dialect && source.layout.nulls.is_empty());
    let (mut parts, mut size) = (Vec::new(), rows.cells.len() * rows.rows.len() + 64);
    for (at, cell) in rows.cells.iter().enumerate() {
        let raw = if let Cell::Source(field) = cell {
            source.and_then(|source| Some((source, source.layout.columns[*field]?)))
        } else {
            None
        };
        match (raw, parts.last_mut()) {
            (Some((_, column)), Some(Part::Raw(_, columns))) if columns.end == column => columns.end += 1,
            (Some((source, column)), _) => parts.push(Part::Raw(source, column..column + 1)),
            (None, _) => {
                let mut texts = print(at);
                let text_bytes = texts.text_bytes();
                if texts.buffer.len() > 2 * text_bytes {
                    texts = texts.compacted();
                }
                size += text_bytes;
                let is_bare = !needs_quotes(texts.buffer.as_bytes(), dialect);
                parts.push(Part::Texts(texts, is_bare));
            }
        }
    }
    size += source.map_or(0, |source| source.text.len() / source.rows.len().max(1) * rows.rows.len());
    let (mut data, mut ends) = (Vec::with_capacity(size), Vec::with_capacity(rows.rows.len()));
    for (at, &row) in rows.rows.iter().enumerate() {
        let start = data.len();
        for part in &parts {
            match part {
                Part::Raw(source, columns) => {
                    copy_fields(source, source.rows[row as usize], columns.clone(), &mut data)
                }
                Part::Texts(texts, _) if texts.spans[at].len == 0 => {}
                Part::Texts(texts, true) => bytes::append(
                    &mut data,
                    texts.buffer.as_bytes(),
                    texts.spans[at].start as usize,
                    texts.spans[at].len as usize,
                ),
                Part::Texts(texts, false) => {
                    write_field(&texts.buffer.as_bytes()[texts.spans[at].range()], dialect, &mut data)
                }
            }
            data.push(dialect.delimiter);
        }
        data.truncate(start.max(data.len().saturating_sub(1)));
        // An empty line would be no record.
        if data.len() == start {
            data.extend(dialect.quote.into_iter().chain(dialect.quote));
        }
        data.push(b'\n');
        ends.push(data.len());
    }
    Payload::Bytes { data, ends }
}

#[inline(always)]
fn copy_fields(source: &CsvInput, row: Row, columns: Range<usize>, out: &mut Vec<u8>) {
    let raw = source.raw(row, columns.clone());
    if row.has_quotes {
        return requote_fields(source, row, columns, out);
    }
    bytes::append(out, source.text.as_bytes(), raw.start, raw.len());
}

fn requote_fields(source: &CsvInput, row: Row, columns: Range<usize>, out: &mut Vec<u8>) {
    let (text, dialect) = (source.text.as_bytes(), source.layout.dialect);
    for column in columns {
        let raw = source.raw(row, column..column + 1);
        let quoted = usize::from(text[raw.start] == dialect.quote_byte());
        if !source.scan.is_awkward(raw.clone()) {
            bytes::append(out, text, raw.start + quoted, raw.len() - 2 * quoted);
        } else if quoted == 1 && source.inner(raw.clone()).is_some() {
            bytes::append(out, text, raw.start, raw.len());
        } else {
            write_field(source.field(raw).as_bytes(), dialect, out);
        }
        out.push(dialect.delimiter);
    }
    out.pop();
}
