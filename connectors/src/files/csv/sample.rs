//! A file's first rows, and the delimiter that they show.

use std::cmp::Reverse;
use std::io::Read;

use super::escapes::{WithoutEscapes, rewritten_quote};
use super::options::CsvOptions;
use super::{Dialect, quotes};
use crate::files::header::{self, SAMPLE_ROWS, TableStart, is_blank};

/// The first rows that are not blank, as one delimiter splits them.
pub(super) struct Sample {
    pub dialect: Dialect,
    pub rows: Vec<Vec<String>>,
    /// The byte after each row's line end, in a text that has no escapes.
    pub ends: Vec<usize>,
    /// Whether the first row has a quote that never closes.
    pub ends_in_quotes: bool,
}

/// How well a delimiter fits. The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    /// Whether the header is sure, and most rows fit it.
    is_sure: bool,
    /// Of the table's rows, how many in a thousand fit its first.
    share: usize,
    titles: Reverse<usize>,
}

impl Sample {
    fn of(text: &[u8], dialect: Dialect, escape: Option<u8>) -> Sample {
        let mut sample = Sample { dialect, rows: Vec::new(), ends: Vec::new(), ends_in_quotes: false };
        let Some(escape) = escape else {
            sample.split(text, dialect);
            return sample;
        };
        let mut plain = Vec::new();
        // It fails only on a field that is too long, which the reader then reports.
        let _ = WithoutEscapes::new(text, dialect, escape).read_to_end(&mut plain);
        sample.split(&plain, Dialect { quote: Some(rewritten_quote(dialect)), ..dialect });
        sample
    }

    fn split(&mut self, text: &[u8], dialect: Dialect) {
        let ended = [text, b"\n"].concat();
        let (scan, _) = quotes::scan(&ended, dialect);
        let cell = |entry: usize| {
            let field = String::from_utf8_lossy(&ended[scan.bytes_of(entry..entry + 1)]);
            quotes::unquoted(&field, dialect).as_deref().unwrap_or(&field).to_owned()
        };
        for record in scan.records() {
            let end = text.len().min(scan.bytes_of(record.clone()).end + 1);
            let row: Vec<String> = record.map(cell).collect();
            if !row.iter().all(|cell| is_blank(cell)) {
                self.rows.push(row);
                self.ends.push(end);
            }
            if self.rows.len() == SAMPLE_ROWS {
                return;
            }
        }
        // An open quote in a later row is reported with its line, when that is read.
        self.ends_in_quotes = scan.ends_in_quotes && self.rows.is_empty();
    }

    /// `None` if the delimiter makes no table.
    fn fit(&self, options: &CsvOptions) -> Option<Fit> {
        let start = if options.header.is_stated { TableStart::Header(0) } else { header::start_of(&self.rows) };
        let table = &self.rows[start.row()..];
        let first = table.first().filter(|first| first.len() > 1)?;
        let fitting = table.iter().filter(|row| header::fits(row, first)).count();
        let is_ambiguous = matches!(start, TableStart::Ambiguous(..));
        // A few lines of a single column may have another delimiter in their text.
        if is_ambiguous && self.dialect.delimiter != options.usual_delimiter && 2 * fitting <= self.rows.len() {
            return None;
        }
        let is_sure = !is_ambiguous && 2 * fitting > table.len();
        Some(Fit { is_sure, share: 1000 * fitting / table.len(), titles: Reverse(start.row()) })
    }

    fn width(&self) -> Option<usize> {
        self.rows.iter().map(Vec::len).max()
    }

    /// The sample by the delimiter that fits best. Of several that fit equally, it must be the sniffer's and the widest.
    pub fn best(text: &[u8], given: Option<u8>, options: &CsvOptions) -> Result<Sample, String> {
        let by = |delimiter| Sample::of(text, Dialect { delimiter, quote: options.quote }, options.escape);
        if let Some(delimiter) = given {
            return Ok(by(delimiter));
        }
        let present = options.possible_delimiters().iter().filter(|delimiter| text.contains(delimiter));
        let fitted = |sample: Sample| Some((sample.fit(options)?, sample));
        let fits: Vec<(Fit, Sample)> = present.filter_map(|&delimiter| fitted(by(delimiter))).collect();
        let best = fits.iter().map(|(fit, _)| *fit).max();
        let mut tables: Vec<Sample> =
            fits.into_iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, sample)| sample).collect();
        if tables.len() <= 1 {
            return Ok(tables.pop().unwrap_or_else(|| by(options.usual_delimiter)));
        }
        let end = tables[0].ends.last().map_or(0, |&end| end.min(16 << 10).min(text.len()));
        let sniffed = csv_nose::Sniffer::new().sniff_bytes(&text[..end]).map(|found| found.dialect.delimiter).ok();
        let marks: Vec<String> =
            tables.iter().map(|sample| format!("{:?}", char::from(sample.dialect.delimiter))).collect();
        let widths: Vec<_> = tables.iter().map(Sample::width).collect();
        let is_chosen = |sample: &Sample| {
            let is_widest = widths.iter().filter(|width| **width >= sample.width()).count() == 1;
            // With no names among them, the commas may all be decimal marks.
            let has_names = matches!(header::start_of(&sample.rows), TableStart::Header(_));
            Some(sample.dialect.delimiter) == sniffed && is_widest && (has_names || sniffed != Some(b','))
        };
        tables
            .into_iter()
            .find(is_chosen)
            .ok_or_else(|| format!("its separator is ambiguous: it could be {}; give `delimiter`", marks.join(" or ")))
    }

    /// How many empty fields may follow a row's `width`, given how many rows are `above` the records.
    ///
    /// They are those that end the header, or else those that end most rows. An empty field too many in one row alone
    /// is no padding: a delimiter in its text may have moved its values.
    pub fn padding(&self, above: usize, width: usize) -> usize {
        let (head, body) = self.rows.split_at(above);
        let of_header = head.last().map_or(0, |header| header.len().saturating_sub(width));
        let Some(first) = body.first().filter(|first| first.len() > width) else { return of_header };
        let is_padded = |row: &&Vec<String>| row.len() == first.len() && row[width..].iter().all(|cell| is_blank(cell));
        if 2 * body.iter().filter(is_padded).count() > body.len() {
            return of_header.max(first.len() - width);
        }
        of_header
    }
}
