//! The start of a CSV file: its encoding, its dialect and its header.

use std::io::{self, Cursor, Read};

use encoding_rs::Encoding;
use weir_runtime::{Fault, OrFault};

use super::Dialect;
use super::comments::WithoutComments;
use super::options::Options;
use super::scan::count_lines;
use super::split::last_boundary;
use crate::files::header::{self, SAMPLE_ROWS, is_blank};
use crate::files::source_file::{MAX_RECORD_BYTES, SourceFile, fill};
use crate::files::stream::{Bytes, as_utf8};

const DELIMITERS: &[u8] = b",;\t|";
/// Once it has a whole record, the sample grows no larger than this.
const SAMPLE_BYTES: usize = 256 << 10;

/// A file whose header has been read.
pub(super) struct Head {
    pub encoding: &'static Encoding,
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The empty fields that end the header.
    pub padding: usize,
    pub titles: usize,
    /// The number of the line on which `rest` starts.
    pub line: u64,
    /// The records, in UTF-8.
    pub rest: Bytes,
}

/// The first rows that are not blank, as one delimiter splits them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Vec<String>>,
    ends: Vec<usize>,
}

impl Sample {
    fn of(text: &[u8], dialect: Dialect) -> Sample {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(dialect.delimiter).quote(dialect.quote_byte()).has_headers(false).flexible(true);
        let (mut reader, mut record) = (builder.from_reader(text), csv::ByteRecord::new());
        let mut sample = Sample { dialect, rows: Vec::new(), ends: Vec::new() };
        while sample.rows.len() < SAMPLE_ROWS && reader.read_byte_record(&mut record).unwrap_or(false) {
            let row: Vec<String> = record.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
            if !row.iter().all(|cell| is_blank(cell)) {
                sample.rows.push(row);
                sample.ends.push(reader.position().byte() as usize);
            }
        }
        sample
    }

    /// How well the delimiter fits, if it makes a table at all: the share of rows as wide as the header.
    fn fit(&self, options: &Options) -> Option<usize> {
        let at = if options.heading.is_stated { 0 } else { header::find(&self.rows) };
        let (width, table) = (self.rows.get(at)?.len(), &self.rows[at..]);
        (width > 1).then(|| {
            1000 * table.iter().filter(|row| row.len() == width).count() / table.len() * SAMPLE_ROWS + SAMPLE_ROWS - at
        })
    }

    fn width(&self) -> Option<usize> {
        self.rows.iter().map(Vec::len).max()
    }

    /// The sample by the delimiter that fits best. Of several that fit equally, it must be the sniffer's and the widest.
    fn best(text: &[u8], given: Option<u8>, options: &Options) -> Result<Sample, String> {
        let by = |delimiter| Sample::of(text, Dialect { delimiter, quote: options.quote });
        let present = DELIMITERS.iter().filter(|delimiter| given.is_none() && text.contains(delimiter));
        let mut tables: Vec<Sample> = present.map(|&delimiter| by(delimiter)).collect();
        let best = tables.iter().filter_map(|sample| sample.fit(options)).max();
        tables.retain(|sample| best.is_some() && sample.fit(options) == best);
        if tables.len() <= 1 {
            return Ok(tables.pop().unwrap_or_else(|| by(given.unwrap_or(options.usual_delimiter))));
        }
        let end = tables[0].ends.last().map_or(0, |&end| end.min(16 << 10));
        let sniffed = csv_nose::Sniffer::new().sniff_bytes(&text[..end]).map(|found| found.dialect.delimiter).ok();
        let marks: Vec<String> =
            tables.iter().map(|sample| format!("{:?}", char::from(sample.dialect.delimiter))).collect();
        let widths: Vec<_> = tables.iter().map(Sample::width).collect();
        let is_widest = |sample: &Sample| widths.iter().filter(|width| **width >= sample.width()).count() == 1;
        let chosen = tables.into_iter().find(|sample| Some(sample.dialect.delimiter) == sniffed && is_widest(sample));
        chosen
            .ok_or_else(|| format!("its separator is ambiguous: it could be {}; give `delimiter`", marks.join(" or ")))
    }
}

/// The length of the first line, with its end.
fn line_len(text: &[u8]) -> usize {
    memchr::memchr2(b'\r', b'\n', text)
        .map_or(text.len(), |at| at + if text[at..].starts_with(b"\r\n") { 2 } else { 1 })
}

/// Reads enough whole lines to judge by. A pipe's first rows are not kept waiting for more.
fn read_start(bytes: &mut Bytes, options: &Options) -> io::Result<(Vec<u8>, usize)> {
    let mut text = Vec::new();
    loop {
        let wanted = (4 * text.len()).clamp(8 << 10, MAX_RECORD_BYTES + 1);
        let has_ended = fill(bytes, &mut text, wanted)?;
        let whole = last_boundary(
            text.strip_suffix(b"\r").unwrap_or(&text),
            Dialect { delimiter: options.delimiter.unwrap_or(b','), quote: options.quote },
        );
        let lines = text[..whole].split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()).count();
        let is_enough = lines > SAMPLE_ROWS / 2 || text.len() < wanted || text.len() > SAMPLE_BYTES;
        if has_ended || (is_enough && lines > 0 && count_lines(&text[..whole]) > options.heading.skipped_lines) {
            let len = if has_ended { text.len() } else { whole };
            return Ok((text, len));
        }
        if text.len() > MAX_RECORD_BYTES {
            return Err(io::Error::other(
                "its first record is longer than the limit of 64 MiB, or has a quote that never closes",
            ));
        }
    }
}

impl Head {
    pub fn read(file: &SourceFile, options: &Options) -> Result<Head, Fault> {
        let doing = format!("cannot read {}", file.shown);
        let (mut bytes, encoding) = as_utf8(file.bytes()?, options.encoding).or_fault(&doing)?;
        if let Some(comment) = options.comment {
            bytes = Box::new(WithoutComments::new(
                bytes,
                comment,
                options.delimiter.as_ref().map_or(DELIMITERS, std::slice::from_ref),
                options.quote,
            ));
        }
        let (mut text, whole) = read_start(&mut bytes, options).or_fault(&doing)?;
        let mut start = 0;
        for _ in 0..options.heading.skipped_lines.min(whole as u64) {
            start += line_len(&text[start..whole]);
        }
        let first_line = &text[start..start + line_len(&text[start..whole])];
        let announced = match first_line.strip_prefix(b"\"").unwrap_or(first_line) {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', mark, rest @ ..]
                if mark.is_ascii() && rest.iter().all(|byte| b"\"\r\n".contains(byte) || byte == mark) =>
            {
                Some(*mark)
            }
            _ => None,
        };
        start += announced.map_or(0, |_| first_line.len());
        let sample = Sample::best(&text[start..whole], options.delimiter.or(announced), options).or_fault(&doing)?;
        let (above, names) = options.heading.apply(&sample.rows).or_fault(&doing)?;
        let mut end = start + sample.ends[..above].last().unwrap_or(&0);
        end += usize::from(text[..end].ends_with(b"\r") && text.get(end) == Some(&b'\n'));
        if let Err(error) = str::from_utf8(&text[start..end]) {
            let byte = text[start + error.valid_up_to()];
            return Err(Fault(format!(
                "{} line {}: {}",
                file.shown,
                1 + count_lines(&text[..start + error.valid_up_to()]),
                super::not_utf8(byte)
            )));
        }
        let header = &text[start + sample.ends[..above.saturating_sub(1)].last().unwrap_or(&0)..end];
        if super::scan::Scan::of(header, sample.dialect).ends_in_quotes {
            return Err(Fault(format!("{doing}: its header has a quote that never closes")));
        }
        let line = 1 + count_lines(&text[..end]);
        let padding = sample.rows[..above].last().map_or(0, |header| header.len() - names.len());
        Ok(Head {
            padding,
            titles: above.saturating_sub(1),
            encoding,
            dialect: sample.dialect,
            names,
            line,
            rest: Box::new(Cursor::new(text.split_off(end)).chain(bytes)),
        })
    }
}
