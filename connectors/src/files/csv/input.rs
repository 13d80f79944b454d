//! Decoded CSV: the bytes as they came, and where each field is.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use weir_expr::{Column, Notation, Selection, Span, Texts, TextsBuilder, Type, bytes, json};
use weir_runtime::source::{Decoded, Input, Origin, Piece};
use weir_runtime::{Fault, RecordId};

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
        let (text, bad_byte) = match bytes::into_string(cut.bytes) {
            Ok(text) => (text, None),
            Err((bytes, valid)) => {
                (String::from_utf8_lossy(&bytes[..valid]).into_owned(), (!cut.is_too_long).then(|| bytes[valid]))
            }
        };
        let (scan, misquoted) = quotes::scan(text.as_bytes(), layout.dialect);
        let (mut rows, mut broken) = rows_of(&scan, &text, &layout);
        if !misquoted.is_empty() {
            break_misquoted(&scan, &misquoted, &mut rows, &mut broken);
        }
        let unfinished = || {
            count_lines(
                &text.as_bytes()[..scan.line_ends.last().map_or(0, |(entry, _)| scan.starts[*entry as usize] as usize)],
            )
        };
        let fault = match bad_byte {
            Some(byte) => Some((scan.lines, super::not_utf8(byte))),
            None if cut.is_too_long => {
                let cause = if scan.ends_in_quotes { "; it has a quote that does not close" } else { "" };
                Some((unfinished(), format!("the record is longer than the limit of 64 MiB{cause}")))
            }
            None if scan.ends_in_quotes => Some((
                unfinished(),
                "the record has a quote that never closes; close it, or double it if it is text".into(),
            )),
            None => None,
        };
        let origin = Origin { ends_file: origin.ends_file && fault.is_none(), ..origin };
        let input =
            Arc::new(CsvInput { text: Arc::new(text), scan, rows, layout, origin, offset, row_lines: OnceLock::new() });
        Decoded { input, broken, fault: fault.map(|(line, message)| (Some(line), Fault::new(message))) }
    }
}

fn rows_of(scan: &Scan, text: &str, layout: &CsvLayout) -> (Vec<CsvRow>, Vec<(u32, String)>) {
    let width = layout.names.len();
    let (mut rows, mut broken, mut before) = (Vec::with_capacity(scan.line_ends.len()), Vec::new(), (0, 0));
    for &(entry, quotes) in &scan.line_ends {
        let mut row =
            CsvRow { first: before.0, fields: entry - before.0, has_quotes: quotes != before.1, is_misquoted: false };
        before = (entry, quotes);

        if row.fields == 1 {
            let line = scan.starts[row.first as usize] as usize..scan.starts[entry as usize] as usize - 1;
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
    let (first, fields, width) = (row.first as usize, row.fields as usize, layout.names.len());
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
    broken.extend(rows.iter().zip(0..).filter(|(row, _)| row.is_misquoted).map(|(_, at)| (at, REASON.to_owned())));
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
        let (all, starts) = (&self.rows[..], &self.scan.starts[..]);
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
        let (bytes, quote, mut is_any_left) = (self.text.as_bytes(), self.layout.dialect.quote_byte(), false);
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
        let (mut places, mut count) = (vec![0; rows.len()], 0);
        for (&row, place) in rows.iter().zip(0..) {
            places[count] = place;
            count += usize::from(self.rows[row as usize].has_quotes);
        }
        places.truncate(count);
        places
    }

    /// Where a field's text stands unchanged, if it does: not if it has doubled quotes. No quote may be loose.
    #[inline]
    fn inner(&self, raw: Range<usize>) -> Option<Range<usize>> {
        let (bytes, quote) = (self.text.as_bytes(), self.layout.dialect.quote_byte());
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
        let text = (column < row.fields as usize).then(|| self.field(self.raw(row, column..column + 1)))?;
        self.is_value(&text).then_some(text)
    }

    fn is_value(&self, text: &str) -> bool {
        !text.is_empty() && !self.layout.nulls.iter().any(|null| null == text.trim())
    }

    fn texts(&self, column: usize, rows: &Selection) -> Texts {
        if self.scan.has_loose_quotes {
            return rows.iter().map(|&row| self.value(self.rows[row as usize], column)).collect();
        }
        let (mut spans, mut needs_copy) = (self.raw_spans(rows, column..column + 1), !self.layout.nulls.is_empty());
        let quote = self.layout.dialect.quote_byte();
        if self.drop_needless_quotes(&mut spans) {
            for span in spans.iter_mut().filter(|span| span.len > 0) {
                match self.inner(span.range()) {
                    Some(inner) => *span = Span::between(inner.start, inner.end),
                    None => needs_copy = true,
                }
            }
        }
        spans.iter_mut().for_each(|span| span.start |= if span.len == 0 { Span::NULL.start } else { 0 });
        if !needs_copy {
            return Texts::new(self.text.clone(), spans);
        }
        let mut texts = TextsBuilder::default();
        for span in spans {
            // A span that still has its quotes is one whose text is not in the file as it is.
            let text = self
                .text
                .get(span.range())
                .map(|text| if text.as_bytes()[0] == quote { self.field(span.range()) } else { text.into() });
            texts.push(text.as_deref().filter(|text| self.is_value(text)));
        }
        texts.finish()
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
        let (row, names) = (self.rows[row as usize], &self.layout.names);
        let mut record = vec![b'{'];
        for column in 0..names.len().max(row.fields as usize) {
            record.extend((column > 0).then_some(b','));
            json::quote(
                &names.get(column).map_or_else(|| Cow::Owned(format!("_extra{}", column + 1 - names.len())), Cow::from),
                &mut record,
            );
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
        let start = |row: &CsvRow| self.scan.starts[row.first as usize] as usize;
        let count = |(last, lines): &mut (Option<CsvRow>, u32), row: &CsvRow| {
            *lines += match last.replace(*row) {
                Some(last) if !last.has_quotes && last.first + last.fields == row.first => 1,
                last => count_lines(&self.text.as_bytes()[last.as_ref().map_or(0, start)..start(row)]) as u32,
            };
            Some(*lines)
        };
        Some(self.row_lines.get_or_init(|| self.rows.iter().scan((None, 0), count).collect())[row as usize].into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::csv::split::Splitter;

    /// Every record's fields as Weir finds them, or `None` for a quote that never closes. A misquoted one has none.
    fn ours(text: &str, size: usize) -> Option<Vec<Vec<String>>> {
        let dialect = Dialect { delimiter: b',', quote: Some(b'"') };
        let layout = Arc::new(CsvLayout {
            dialect,
            names: vec![String::new()],
            by_name: Vec::new(),
            padding: 0,
            columns: Vec::new(),
            nulls: Vec::new(),
            notation: None,
        });
        let (mut splitter, mut records) =
            (Splitter::new(Box::new(std::io::Cursor::new(text.to_owned())), dialect), Vec::new());
        while let Some(cut) = splitter.next(size).unwrap() {
            let decoded =
                Box::new(CsvPiece { cut, layout: layout.clone(), origin: Origin::default(), offset: None }).decode();
            let input: &CsvInput =
                (&*decoded.input as &dyn std::any::Any).downcast_ref().filter(|_| decoded.fault.is_none())?;
            let fields = |&row: &CsvRow| {
                let fields = (0..row.fields as usize).map(|at| input.field(input.raw(row, at..at + 1)).into_owned());
                let fields: Vec<String> = fields.collect();
                if row.is_misquoted { Vec::new() } else { fields }
            };
            records.extend(input.rows.iter().map(fields));
        }
        Some(records)
    }

    fn id(file: &str, line: &str, delimiter: u8) -> RecordId {
        let dialect = Dialect { delimiter, quote: Some(b'"') };
        let names = vec![String::new(); 3];
        let layout = CsvLayout {
            dialect,
            names,
            by_name: Vec::new(),
            padding: 0,
            columns: Vec::new(),
            nulls: Vec::new(),
            notation: None,
        };
        let cut = Splitter::new(Box::new(std::io::Cursor::new(line.to_owned())), dialect).next(99).unwrap().unwrap();
        let origin = Origin { shown: file.into(), ..Origin::default() };
        Box::new(CsvPiece { cut, layout: Arc::new(layout), origin, offset: None }).decode().input.id(0)
    }

    #[test]
    fn an_id_goes_by_the_file_and_the_values_and_not_by_their_spelling() {
        let plain = id("a", "1;x,y;\n", b';');
        assert_eq!(plain, id("a", "\"1\",\"x,y\",\"\"\r\n", b','));
        assert_eq!(plain, id("a", "1\tx,y\t", b'\t'));
        assert_ne!(plain, id("a", "1,x,y\n", b','));
        assert_ne!(plain, id("b", "1;x,y;\n", b';'));
    }

    #[test]
    fn any_text_at_any_piece_size_reads_as_the_csv_crate_reads_it() {
        let mut random = fastrand::Rng::with_seed(7);
        let seconds = std::env::var("WEIR_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
        let started = std::time::Instant::now();
        for _ in (0u64..).take_while(|round| *round < 4000 || started.elapsed().as_secs() < seconds) {
            let parts =
                ["a", "bc", "é", ",", ",", "\"", "\"\"", "\n", "\r\n", "\r", ",\"", "\",", "long plain stretch"];
            let text =
                (0..random.usize(..90)).map(|_| parts[random.usize(..parts.len())]).collect::<String>() + "\nend\n";
            let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
            let theirs: Vec<Vec<String>> =
                reader.into_records().map(|record| record.unwrap().iter().map(String::from).collect()).collect();
            let closes = theirs.last().is_some_and(|last| last == &["end"]);
            let read = ours(&text, random.usize(1..200));
            // The crate takes text after a closing quote for more of the field.
            if !read.iter().flatten().any(Vec::is_empty) {
                assert_eq!(read, closes.then_some(theirs), "{text:?}");
            }
        }
    }

    #[test]
    fn loose_quotes_read_the_same_at_any_piece_size() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..4000 {
            let parts = ["a", "é", " ", " ", ",", "\"", "\"\"", "\n", "\r\n", ", \"", "\",", "long plain stretch"];
            let text =
                (0..random.usize(..60)).map(|_| parts[random.usize(..parts.len())]).collect::<String>() + "\nend\n";
            assert_eq!(ours(&text, random.usize(1..40)), ours(&text, 10_000), "{text:?}");
        }
    }

    #[test]
    fn a_quote_that_is_left_open_costs_only_its_own_row() {
        let read = |text| ours(text, 5).unwrap().iter().map(|row| row.join("|")).collect::<Vec<_>>();
        assert_eq!(read("1,\"6\\\"\"\n2,x\n3,\"y\"\n4, \"a,\nb\" \n"), ["", "2|x", "3|y", "4|a,\nb"]);
        assert_eq!(read("\"a\nsays \"hi\" there\",1\nb,2\n"), ["", "", "b|2"]);
    }
}
