//! A CSV target: its columns, its header, and how it spells values.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use weir_expr::{Column, Failures, Moment, Texts, Type, convert, find_name, shown};
use weir_runtime::config::{Diagnostic, Node};
use weir_runtime::source::Field;
use weir_runtime::target::{RowsToEncode, Sink};
use weir_runtime::{Discovery, Fault, Payload};

use super::Dialect;
use super::encode::{encode, write_field};
use super::head::Head;
use super::options::Options;
use super::spreadsheet::{guarded, unguarded};
use crate::files::format::Writing;
use crate::files::options::Subset;
use crate::files::output::{Lines, Output};
use crate::files::source_file::SourceFile;

/// The blocks whose files are meant for people, who will open them in a spreadsheet.
const FOR_PEOPLE: [&str; 2] = ["errors", "exception"];

struct CsvWriting {
    dialect: Dialect,
    encoding: &'static Encoding,
    /// The encoding as the app names it.
    encoding_name: String,
    subset: Subset,
    columns: Vec<Field>,
    options: Options,
    guards_formulas: bool,
}

pub(super) fn bind(
    node: &Node,
    discovery: &mut Discovery,
    given: &[Field],
    existing: Option<&SourceFile>,
    delimiter: u8,
) -> Option<Box<dyn Writing>> {
    let options = Options::bind(node, discovery, delimiter);
    if options.quote.is_none() {
        return discovery.report(Diagnostic::error(node.place_of("quote"), "a target needs a `quote`"));
    }
    if options.heading.names.as_ref().is_some_and(|names| !names.is_empty()) {
        return discovery.report(Diagnostic::error(
            node.place_of("header"),
            "a target's `header` is true or false; its names come from `fields`",
        ));
    }
    let dialect = Dialect { delimiter: options.delimiter.unwrap_or(delimiter), quote: options.quote };
    let guards_formulas = FOR_PEOPLE.contains(&discovery.block_name());
    let encoding = options.encoding.unwrap_or(UTF_8);
    let encoding_name = node.text("encoding").unwrap_or(encoding.name()).to_owned();
    let subset = Subset::of(&encoding_name, encoding);
    let mut writing =
        CsvWriting { dialect, encoding, encoding_name, subset, columns: given.to_vec(), options, guards_formulas };
    if let Some(file) = existing.filter(|_| writing.options.heading.names.is_none()) {
        let Head { dialect, names, encoding, .. } = discovery.reach(Head::read(file, &writing.options), &node.at)?;
        let type_of = |name: &str| {
            find_name(given.iter().map(|field| field.name.as_str()), name).map_or(Type::Untyped, |at| given[at].ty)
        };
        writing.dialect = dialect;
        // The file's byte-order mark outranks the name.
        if encoding != writing.encoding {
            writing.encoding = encoding;
            writing.encoding_name = encoding.name().to_owned();
            writing.subset = Subset::Whole;
        }
        let names = names.iter().map(|name| if guards_formulas { unguarded(name) } else { name });
        writing.columns = names.map(|name| Field::new(name, type_of(name))).collect();
    }
    if !writing.encoding.is_ascii_compatible()
        && (existing.is_some() || node.flag("append") || discovery.has_checkpoints())
    {
        return discovery.report(Diagnostic::error(
            &node.at,
            format!("a file in {} cannot be added to; use UTF-8", writing.encoding.name()),
        ));
    }
    Some(Box::new(writing))
}

/// A plain number with these marks.
fn respelled(number: &str, decimal: char, thousands: Option<char>) -> String {
    let (whole, fraction) = number.split_once('.').map_or((number, None), |(whole, fraction)| (whole, Some(fraction)));
    let (mut text, is_plain) = (String::new(), whole.bytes().skip(1).all(|byte| byte.is_ascii_digit()));
    for (at, c) in whole.char_indices() {
        let starts_group = (whole.len() - at).is_multiple_of(3) && text.ends_with(|c: char| c.is_ascii_digit());
        text.extend(thousands.filter(|_| is_plain && starts_group).into_iter().chain([c]));
    }
    text + &fraction.map_or(String::new(), |digits| format!("{decimal}{digits}"))
}

impl CsvWriting {
    fn print(&self, column: &Column, failures: &mut Failures) -> Texts {
        let mut texts = convert::to_text(column).into_owned();
        if self.guards_formulas && !column.ty.is_number() && !column.ty.is_time() {
            texts = texts.iter().map(|text| text.map(guarded)).collect();
        }
        let notation = self.options.notation.as_deref();
        if let Some(marks) =
            notation.filter(|marks| column.ty.is_number() && marks.decimal.or(marks.thousands).is_some())
        {
            let decimal = marks.decimal.unwrap_or(if marks.thousands == Some('.') { ',' } else { '.' });
            texts = texts.iter().map(|text| text.map(|number| respelled(number, decimal, marks.thousands))).collect();
        }
        if let Some(pattern) =
            notation.and_then(|notation| notation.date_format.as_ref()).filter(|_| column.ty.is_time())
        {
            // A pattern for dates alone must not cut the time of day.
            let has_time = ["%H", "%I", "%T", "%R", "%s", "%-H", "%-I"].iter().any(|part| pattern.contains(part));
            let pattern =
                if column.ty == Type::Date || has_time { pattern.clone() } else { format!("{pattern} %H:%M:%S%.f") };
            let moments = convert::convert(column, Type::Timestamp, failures);
            let each = |(at, moment): (usize, &Option<Moment>)| {
                let text = jiff::fmt::strtime::format(&pattern, (*moment)?.to_civil());
                text.map_err(|why| failures.push((at as u32, format!("date_format: {why}")))).ok()
            };
            texts = moments.values().iter().enumerate().map(each).collect();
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

impl Writing for CsvWriting {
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
        let (mut data, mut ends) = (Vec::new(), Vec::new());
        for at in 0..lines.len() {
            failures.extend(self.transcoded(lines.bytes(at..at + 1), &mut data).err().map(|why| (at as u32, why)));
            ends.push(data.len());
        }
        Payload::Bytes { data, ends }
    }

    fn start(&self, output: Output) -> Result<Box<dyn Sink>, Fault> {
        let (mut header, mut bytes) = (Vec::new(), Vec::new());
        for column in self.columns.iter().filter(|_| self.options.heading.names.is_none()) {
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
