//! A CSV target: its columns, its header, and how it spells values.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use weir_expr::{Column, Failures, Moment, Texts, TextsBuilder, Type, convert, find_name, shown};
use weir_runtime::config::Diagnostic;
use weir_runtime::source::Field;
use weir_runtime::target::{RowsToEncode, Sink};
use weir_runtime::{Discovery, Fault, Payload};

use super::Dialect;
use super::encode::{encode, write_field};
use super::head::Head;
use super::options::CsvOptions;
use super::spreadsheet::{guarded, unguarded};
use crate::files::encoding::Subset;
use crate::files::format::{FormatWriter, WriterSetup};
use crate::files::options::TextSettings;
use crate::files::output::{Lines, Output};

/// The blocks whose files are meant for people, who will open them in a spreadsheet.
const FOR_PEOPLE: [&str; 2] = ["errors", "exception"];

struct CsvWriter {
    dialect: Dialect,
    encoding: &'static Encoding,
    /// The encoding as the app names it.
    encoding_name: String,
    subset: Subset,
    columns: Vec<Field>,
    options: CsvOptions,
    guards_formulas: bool,
}

pub(super) fn writer(
    setup: &WriterSetup,
    usual_delimiter: u8,
    discovery: &mut Discovery,
) -> Option<Box<dyn FormatWriter>> {
    let settings = &setup.settings.text;
    let options = CsvOptions { usual_delimiter, ..checked_options(settings, discovery)? };
    let encoding = options.encoding.unwrap_or(UTF_8);
    let encoding_name = settings.encoding.as_ref().map_or(encoding.name(), |name| name.as_str()).to_owned();
    let mut writer = CsvWriter {
        dialect: Dialect { delimiter: options.delimiter.unwrap_or(usual_delimiter), quote: options.quote },
        encoding,
        subset: Subset::of(&encoding_name, encoding),
        encoding_name,
        columns: setup.columns.to_vec(),
        options,
        guards_formulas: FOR_PEOPLE.contains(&discovery.block_name()),
    };
    if writer.has_header()
        && let Some(existing) = setup.existing
    {
        let head = discovery.reach(Head::read(existing, &writer.options), &settings.place)?;
        writer.conform_to(&head);
    }
    let may_append = setup.existing.is_some() || setup.appends || discovery.has_checkpoints();
    if may_append && !writer.encoding.is_ascii_compatible() {
        let message = format!("a file in {} cannot be added to; use UTF-8", writer.encoding.name());
        return discovery.report(Diagnostic::error(&settings.place, message));
    }
    Some(Box::new(writer))
}

fn checked_options(settings: &TextSettings, discovery: &mut Discovery) -> Option<CsvOptions> {
    let mut mistakes = Vec::new();
    let options = CsvOptions::new(settings, &mut mistakes);
    for mistake in mistakes {
        discovery.note(mistake);
    }
    if let Some(quote) = &settings.quote
        && options.quote.is_none()
    {
        return discovery.report(Diagnostic::error(&quote.at, "a target needs a `quote`"));
    }
    if let Some(header) = &settings.header
        && options.header.names.as_ref().is_some_and(|names| !names.is_empty())
    {
        let message = "a target's `header` is true or false; its names come from `fields`";
        return discovery.report(Diagnostic::error(&header.at, message));
    }
    Some(options)
}

/// A plain number with these marks.
fn respelled(number: &str, decimal: char, thousands: Option<char>) -> String {
    let (whole, fraction) = number.split_once('.').map_or((number, None), |(whole, fraction)| (whole, Some(fraction)));
    let is_plain = whole.bytes().skip(1).all(|byte| byte.is_ascii_digit());
    let mut text = String::new();
    for (at, c) in whole.char_indices() {
        let starts_group = (whole.len() - at).is_multiple_of(3) && text.ends_with(|c: char| c.is_ascii_digit());
        if is_plain
            && starts_group
            && let Some(mark) = thousands
        {
            text.push(mark);
        }
        text.push(c);
    }
    if let Some(digits) = fraction {
        text.push(decimal);
        text.push_str(digits);
    }
    text
}

/// Dates or timestamps by a `date_format`.
fn formatted_times(column: &Column, pattern: &str, failures: &mut Failures) -> Texts {
    // A pattern for dates alone must not cut the time of day.
    let has_time = ["%H", "%I", "%T", "%R", "%s", "%-H", "%-I"].iter().any(|part| pattern.contains(part));
    let pattern =
        if column.ty == Type::Date || has_time { pattern.to_owned() } else { format!("{pattern} %H:%M:%S%.f") };
    let moments = convert::convert(column, Type::Timestamp, failures);
    let mut texts = TextsBuilder::default();
    for (at, moment) in moments.values::<Moment>().iter().enumerate() {
        match moment.map(|moment| jiff::fmt::strtime::format(&pattern, moment.to_civil())).transpose() {
            Ok(text) => texts.push(text.as_deref()),
            Err(why) => {
                failures.push((at as u32, format!("date_format: {why}")));
                texts.push(None);
            }
        }
    }
    texts.finish()
}

impl CsvWriter {
    fn has_header(&self) -> bool {
        self.options.header.names.is_none()
    }

    /// Takes the dialect, the encoding and the columns of the file that it adds to.
    fn conform_to(&mut self, head: &Head) {
        self.dialect = head.dialect;
        // The file's byte-order mark outranks the name.
        if head.encoding != self.encoding {
            self.encoding = head.encoding;
            self.encoding_name = head.encoding.name().to_owned();
            self.subset = Subset::Whole;
        }
        let given = std::mem::take(&mut self.columns);
        for name in &head.names {
            let name = if self.guards_formulas { unguarded(name) } else { name };
            let place = find_name(given.iter().map(|field| field.name.as_str()), name);
            self.columns.push(Field::new(name, place.map_or(Type::Untyped, |at| given[at].ty)));
        }
    }

    fn print(&self, column: &Column, failures: &mut Failures) -> Texts {
        let mut texts = convert::to_text(column).into_owned();
        if self.guards_formulas && !column.ty.is_number() && !column.ty.is_time() {
            texts = texts.iter().map(|text| text.map(guarded)).collect();
        }
        let notation = self.options.notation.as_deref();
        if column.ty.is_number()
            && let Some(marks) = notation
            && marks.decimal.or(marks.thousands).is_some()
        {
            let decimal = marks.decimal.unwrap_or(if marks.thousands == Some('.') { ',' } else { '.' });
            texts = texts.iter().map(|text| text.map(|number| respelled(number, decimal, marks.thousands))).collect();
        }
        if column.ty.is_time()
            && let Some(pattern) = notation.and_then(|notation| notation.date_format.as_ref())
        {
            texts = formatted_times(column, pattern, failures);
        }
        match self.options.nulls.first() {
            Some(null) => texts.iter().map(|text| text.or(Some(null))).collect(),
            None => texts,
        }
    }

    fn transcoded(&self, line: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let line = String::from_utf8_lossy(line);
        if self.encoding == UTF_16LE || self.encoding == UTF_16BE {
            out.extend(line.encode_utf16().flat_map(if self.encoding == UTF_16LE {
                u16::to_le_bytes
            } else {
                u16::to_be_bytes
            }));
            return Ok(());
        }
        let (bytes, _, is_lossy) = self.encoding.encode(&line);
        out.extend_from_slice(&bytes);
        // Some encoders put one character for another, as Shift_JIS does a backslash for a yen sign.
        let is_changed = !self.encoding.is_single_byte() && self.encoding.decode_without_bom_handling(&bytes).0 != line;
        if is_lossy || is_changed || !self.subset.has(&bytes) {
            Err(format!("{} has a character that {} lacks", shown(line.trim_end()), self.encoding_name))
        } else {
            Ok(())
        }
    }
}

impl FormatWriter for CsvWriter {
    fn columns(&self) -> &[Field] {
        &self.columns
    }

    fn encode(&self, rows: &RowsToEncode, failures: &mut Failures) -> Payload {
        let print = |at| self.print(&rows.column(at, self.columns[at].ty), failures);
        let may_copy = self.options.nulls.is_empty() && !self.guards_formulas;
        let lines = encode(rows, self.dialect, may_copy, print);
        if self.encoding == UTF_8 && self.subset == Subset::Whole {
            return lines;
        }
        let mut data = Vec::new();
        let mut ends = Vec::new();
        for at in 0..lines.len() {
            if let Err(why) = self.transcoded(lines.bytes(at..at + 1), &mut data) {
                failures.push((at as u32, why));
            }
            ends.push(data.len());
        }
        Payload::Bytes { data, ends }
    }

    fn start(&self, output: Output) -> Result<Box<dyn Sink>, Fault> {
        let mut header = Vec::new();
        let mut bytes = Vec::new();
        let named_columns = if self.has_header() { &self.columns[..] } else { &[] };
        for column in named_columns {
            let name = if self.guards_formulas { guarded(&column.name) } else { column.name.as_str().into() };
            write_field(name.as_bytes(), self.dialect, &mut header);
            header.push(self.dialect.delimiter);
        }
        if let Some(last) = header.last_mut() {
            *last = b'\n';
        }
        let mark = if self.encoding == UTF_16LE || self.encoding == UTF_16BE { "\u{feff}" } else { "" };
        self.transcoded(&[mark.as_bytes(), &header].concat(), &mut bytes).map_err(|why| output.fault(why))?;
        Lines::start(output, &bytes)
    }
}
