//! Decoded CSV: the bytes as they came, and where each field is.
//!
//! Every field is followed by one separator, so the field of entry `n` in [`Scan::starts`] is the bytes from `starts[n]`
//! up to `starts[n + 1] - 1`. A row is a run of entries. Values are spans of the piece's text, and are copied only if
//! quotes or `nulls` make them differ from it. These loops run for every field, so they avoid branches and allocation.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use weir_expr::{Column, Notation, Selection, Span, Texts, TextsBuilder, Type, bytes, json};
use weir_runtime::held::RawRecords;
use weir_runtime::source::{Decoded, Input, Origin, Piece};
use weir_runtime::{Fault, RecordId};

use super::raw::CsvParser;
use super::scan::{Scan, count_lines};
use super::split::CsvBytes;
use super::{Dialect, quotes};
use crate::files::header::is_blank;
use crate::files::offset::Offset;

/// What the pieces of one file share.
#[derive(Clone)]
pub(super) struct CsvLayout {
    pub dialect: Dialect,
    /// The file's own header.
    pub names: Vec<String>,
    /// The places in `names`, in the order of the names, so that an id does not go by the order of the columns.
    pub by_name: Vec<usize>,
    /// How many empty fields a row may have after those of `names`.
    pub padding: usize,
    /// For each of the flow's fields, its place in `names`.
    pub columns: Vec<Option<usize>>,
    /// Texts that mean null, besides the empty one.
    pub nulls: Vec<String>,
    pub notation: Option<Arc<Notation>>,
}

pub(super) struct CsvPiece {
    pub cut: CsvBytes,
    pub layout: Arc<CsvLayout>,
    pub origin: Origin,
    pub offset: Option<Offset>,
}

#[derive(Clone, Copy)]
pub(super) struct CsvRow {
    /// Its first field's entry in [`Scan::starts`].
    pub first: u32,
    fields: u32,
    pub has_quotes: bool,
    is_misquoted: bool,
}

pub(super) struct CsvInput {
    pub text: Arc<String>,
    pub scan: Scan,
    pub rows: Vec<CsvRow>,
    pub layout: Arc<CsvLayout>,
    origin: Origin,
    offset: Option<Offset>,
    row_lines: OnceLock<Vec<u32>>,
}

impl Piece for CsvPiece {
    fn size(&self) -> usize {
        self.cut.bytes.len()
    }

    fn decode(self: Box<Self>) -> Decoded {
        let CsvPiece { cut, layout, origin, offset } = *self;
        // The records before a byte that is not UTF-8 are still given.
        let mut bad_byte = None;
        let text = match bytes::into_string(cut.bytes) {
            Ok(text) => text,
            Err((bytes, valid)) => {
                // A record that is too long may have been cut inside a character.
                if !cut.is_too_long {
                    bad_byte = Some(bytes[valid]);
                }
                String::from_utf8_lossy(&bytes[..valid]).into_owned()
            }
        };
        let (scan, misquoted) = quotes::scan(text.as_bytes(), layout.dialect);
        let (mut rows, mut broken) = rows_of(&scan, &text, &layout);
        if !misquoted.is_empty() {
            break_misquoted(&scan, &misquoted, &mut rows, &mut broken);
        }
        let fault = match bad_byte {
            Some(byte) => Some((scan.lines, super::not_utf8(byte))),
            None => unfinished_record(&scan, &text, cut.is_too_long),
        };
        let origin = Origin { ends_file: origin.ends_file && fault.is_none(), ..origin };
        let input =
            Arc::new(CsvInput { text: Arc::new(text), scan, rows, layout, origin, offset, row_lines: OnceLock::new() });
        Decoded { input, broken, fault: fault.map(|(line, message)| (Some(line), Fault::new(message))) }
    }
}

/// If the text ends inside a record: that record's line, and why it does not end.
fn unfinished_record(scan: &Scan, text: &str, is_too_long: bool) -> Option<(u64, String)> {
    let why = match (is_too_long, scan.ends_in_quotes) {
        (true, true) => "the record is longer than the limit of 64 MiB; it has a quote that does not close",
        (true, false) => "the record is longer than the limit of 64 MiB",
        (false, true) => "the record has a quote that never closes; close it, or double it if it is text",
        (false, false) => return None,
    };
    let start = scan.line_ends.last().map_or(0, |&(entry, _)| scan.starts[entry as usize] as usize);
    Some((count_lines(&text.as_bytes()[..start]), why.to_owned()))
}

/// The rows that are not blank, and the reason of each that does not fit the header.
fn rows_of(scan: &Scan, text: &str, layout: &CsvLayout) -> (Vec<CsvRow>, Vec<(u32, String)>) {
    let width = layout.names.len();
    let mut rows = Vec::with_capacity(scan.line_ends.len());
    let mut broken = Vec::new();
    let mut first = 0;
    let mut quotes_before = 0;
    for &(entry, quotes) in &scan.line_ends {
        let mut row = CsvRow { first, fields: entry - first, has_quotes: quotes != quotes_before, is_misquoted: false };
        first = entry;
        quotes_before = quotes;

        if row.fields == 1 {
            let line = scan.starts[row.first as usize] as usize..scan.starts[entry as usize] as usize - 1;
            // In a file of one column, spaces are a value.
            if line.is_empty() || (width > 1 && text[line].trim().is_empty()) {
                continue;
            }
        }
        if row.fields as usize != width {
            if is_padded(scan, text, row, layout) {
                row.fields = width as u32;
            } else {
                broken.push((rows.len() as u32, misfit(row.fields, width)));
            }
        }
        rows.push(row);
    }
    (rows, broken)
}

/// Whether a row is wider than the header only by the empty fields that the file's rows end in.
fn is_padded(scan: &Scan, text: &str, row: CsvRow, layout: &CsvLayout) -> bool {
    let first = row.first as usize;
    let fields = row.fields as usize;
    let width = layout.names.len();
    let is_empty = |entry: usize| {
        let field = &text[scan.bytes_of(entry..entry + 1)];
        field.is_empty() || quotes::unquoted(field, layout.dialect).is_some_and(|value| is_blank(&value))
    };
    (width..=width + layout.padding).contains(&fields) && (first + width..first + fields).all(is_empty)
}

/// Makes error rows of those that start at the bytes `misquoted`. That reason takes the place of any other.
#[cold]
fn break_misquoted(scan: &Scan, misquoted: &[usize], rows: &mut [CsvRow], broken: &mut Vec<(u32, String)>) {
    const REASON: &str = "a quoted field does not end at its closing quote; double each quote that is text, or give \
                          `escape: '\\'` if the file has `\\\"` for one, or `quote: none` if it quotes nothing";
    for row in rows.iter_mut() {
        row.is_misquoted = misquoted.binary_search(&(scan.starts[row.first as usize] as usize)).is_ok();
        row.has_quotes |= row.is_misquoted;
    }
    broken.retain(|(at, _)| !rows[*at as usize].is_misquoted);
    for (row, at) in rows.iter().zip(0..) {
        if row.is_misquoted {
            broken.push((at, REASON.to_owned()));
        }
    }
    broken.sort_by_key(|(at, _)| *at);
}

#[cold]
fn misfit(fields: u32, width: usize) -> String {
    format!("the row has {fields} fields, and the header has {width}")
}

impl CsvInput {
    /// The bytes of some neighbouring fields, with the delimiters between them.
    #[inline]
    pub fn raw(&self, row: CsvRow, columns: Range<usize>) -> Range<usize> {
        let starts = &self.scan.starts[row.first as usize..];
        starts[columns.start] as usize..starts[columns.end] as usize - 1
    }

    /// As [`CsvInput::raw`] for each of `rows`; empty for one that is too short.
    pub fn raw_spans(&self, rows: &[u32], columns: Range<usize>) -> Vec<Span> {
        let all = &self.rows[..];
        let starts = &self.scan.starts[..];
        let span = move |&row: &u32| match all[row as usize] {
            row if (row.fields as usize) < columns.end => Span::between(0, 0),
            CsvRow { first, .. } => Span::between(
                starts[first as usize + columns.start] as usize,
                starts[first as usize + columns.end] as usize - 1,
            ),
        };
        rows.iter().map(span).collect()
    }

    /// Takes the quotes off each field that could do without. Returns whether any other is quoted.
    pub fn drop_needless_quotes(&self, spans: &mut [Span]) -> bool {
        let bytes = self.text.as_bytes();
        let quote = self.layout.dialect.quote_byte();
        let mut is_any_left = false;
        for span in spans.iter_mut().filter(|span| (bytes.get(span.start as usize) == Some(&quote)) & (span.len > 0)) {
            if self.scan.is_awkward(span.range()) {
                is_any_left = true;
            } else {
                *span = Span { start: span.start + 1, len: span.len - 2 };
            }
        }
        is_any_left
    }

    /// The places in `rows` of those that have a quote.
    pub fn quoted_places(&self, rows: &[u32]) -> Vec<u32> {
        let mut places = vec![0; rows.len()];
        let mut count = 0;
        for (&row, place) in rows.iter().zip(0..) {
            // Written always and kept only if it counts, which needs no branch.
            places[count] = place;
            count += usize::from(self.rows[row as usize].has_quotes);
        }
        places.truncate(count);
        places
    }

    /// Where a field's text stands unchanged, if it does: not if it has doubled quotes. No quote may be loose.
    #[inline]
    fn inner(&self, raw: Range<usize>) -> Option<Range<usize>> {
        let bytes = self.text.as_bytes();
        let quote = self.layout.dialect.quote_byte();
        if bytes[raw.start] != quote {
            return Some(raw);
        }
        let inner = raw.start + 1..raw.end - 1;
        (!self.scan.is_awkward(raw) || memchr::memchr(quote, &bytes[inner.clone()]).is_none()).then_some(inner)
    }

    /// A field's value. One whose quotes are wrong is given as it came.
    pub fn field(&self, raw: Range<usize>) -> Cow<'_, str> {
        if !self.scan.has_loose_quotes
            && let Some(inner) = self.inner(raw.clone())
        {
            return Cow::Borrowed(&self.text[inner]);
        }
        let field = &self.text[raw];
        quotes::unquoted(field, self.layout.dialect).unwrap_or(field.into())
    }

    fn value(&self, row: CsvRow, column: usize) -> Option<Cow<'_, str>> {
        if column >= row.fields as usize {
            return None;
        }
        let text = self.field(self.raw(row, column..column + 1));
        self.is_value(&text).then_some(text)
    }

    fn is_value(&self, text: &str) -> bool {
        !text.is_empty() && !self.layout.nulls.iter().any(|null| null == text.trim())
    }

    fn texts(&self, column: usize, rows: &Selection) -> Texts {
        if self.scan.has_loose_quotes {
            return rows.iter().map(|&row| self.value(self.rows[row as usize], column)).collect();
        }
        let mut spans = self.raw_spans(rows, column..column + 1);
        let mut needs_copy = !self.layout.nulls.is_empty();
        if self.drop_needless_quotes(&mut spans) {
            for span in spans.iter_mut().filter(|span| span.len > 0) {
                match self.inner(span.range()) {
                    Some(inner) => *span = Span::between(inner.start, inner.end),
                    None => needs_copy = true,
                }
            }
        }
        // An empty field is null.
        for span in &mut spans {
            span.start |= if span.len == 0 { Span::NULL.start } else { 0 };
        }
        if needs_copy { self.copied_texts(spans) } else { Texts::new(self.text.clone(), spans) }
    }

    /// The values of spans among which are doubled quotes, or texts that mean null.
    fn copied_texts(&self, spans: Vec<Span>) -> Texts {
        let quote = self.layout.dialect.quote_byte();
        let mut texts = TextsBuilder::default();
        for span in spans {
            let text = match self.text.get(span.range()) {
                // A span that still has its quotes is one whose text is not in the file as it is.
                Some(text) if text.as_bytes()[0] == quote => Some(self.field(span.range())),
                text => text.map(Cow::Borrowed),
            };
            texts.push(text.as_deref().filter(|text| self.is_value(text)));
        }
        texts.finish()
    }

    /// Each row's line in the piece, from 0.
    fn count_row_lines(&self) -> Vec<u32> {
        let start = |row: CsvRow| self.scan.starts[row.first as usize] as usize;
        let mut row_lines = Vec::with_capacity(self.rows.len());
        let mut line = 0;
        let mut previous: Option<CsvRow> = None;
        for &row in &self.rows {
            line += match previous {
                // No line end is inside that row, or between it and this one.
                Some(previous) if !previous.has_quotes && previous.first + previous.fields == row.first => 1,
                _ => count_lines(&self.text.as_bytes()[previous.map_or(0, start)..start(row)]) as u32,
            };
            row_lines.push(line);
            previous = Some(row);
        }
        row_lines
    }
}

impl Input for CsvInput {
    fn rows(&self) -> u32 {
        self.rows.len() as u32
    }

    fn column(&self, field: usize, rows: &Selection) -> Column {
        let Some(column) = self.layout.columns[field] else { return Column::nulls(Type::Untyped, rows.len()) };
        Column::of_texts(Type::Untyped, self.texts(column, rows).in_notation(&self.layout.notation))
    }

    fn record(&self, row: u32) -> String {
        let row = self.rows[row as usize];
        let names = &self.layout.names;
        let mut record = vec![b'{'];
        for column in 0..names.len().max(row.fields as usize) {
            if column > 0 {
                record.push(b',');
            }
            match names.get(column) {
                Some(name) => json::quote(name, &mut record),
                None => json::quote(&format!("_extra{}", column + 1 - names.len()), &mut record),
            }
            record.push(b':');
            match self.value(row, column) {
                Some(text) => json::quote(&text, &mut record),
                None => record.extend_from_slice(b"null"),
            }
        }
        record.push(b'}');
        String::from_utf8_lossy(&record).into_owned()
    }

    fn fingerprint(&self, row: u32, give: &mut dyn FnMut(&[u8])) {
        let row = self.rows[row as usize];
        give(self.text[self.raw(row, 0..row.fields as usize)].as_bytes());
    }

    /// By its file's name and its values, each after a byte that no UTF-8 holds.
    fn id(&self, row: u32) -> RecordId {
        let row = self.rows[row as usize];
        let line = &self.text.as_bytes()[self.raw(row, 0..row.fields as usize)];
        let mut bytes = Vec::with_capacity(self.origin.shown.len() + 1 + line.len());
        bytes.extend_from_slice(self.origin.shown.as_bytes());
        for at in 0..row.fields as usize {
            let column = if row.fields as usize == self.layout.by_name.len() { self.layout.by_name[at] } else { at };
            let field = self.raw(row, column..column + 1);
            bytes.push(0xff);
            if row.has_quotes {
                bytes.extend_from_slice(self.field(field).as_bytes());
            } else {
                bytes.extend_from_slice(&self.text.as_bytes()[field]);
            }
        }
        let id = RecordId::of(&bytes);
        self.offset.map_or(id, |offset| offset.id(self.raw(row, 0..1).start, id))
    }

    fn unparsed(&self, row: u32) -> Option<String> {
        let row = self.rows[row as usize];
        (row.is_misquoted || row.fields as usize != self.layout.names.len())
            .then(|| self.text[self.raw(row, 0..row.fields as usize)].to_owned())
    }

    fn raw_records(&self, rows: &Selection) -> Option<RawRecords> {
        // The id of a followed file's record goes by its place too.
        if self.offset.is_some() {
            return None;
        }
        let span = |&row: &u32| {
            let row = self.rows[row as usize];
            let bytes = self.raw(row, 0..row.fields as usize);
            Span::between(bytes.start, bytes.end)
        };
        let parser = Arc::new(CsvParser { layout: self.layout.clone(), origin: self.origin.clone() });
        Some(RawRecords { texts: Texts::new(self.text.clone(), rows.iter().map(span).collect()), parser })
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    fn lines(&self) -> u64 {
        self.scan.lines
    }

    fn line(&self, row: u32) -> Option<u64> {
        if self.scan.lines == self.rows.len() as u64 {
            return Some(row.into());
        }
        Some(self.row_lines.get_or_init(|| self.count_row_lines())[row as usize].into())
    }
}

#[cfg(test)]
mod tests;
