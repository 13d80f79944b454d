//! Quotes that are not as the standard has them: with spaces round them, or with text after the closing one.

use std::borrow::Cow;
use std::ops::Range;

use super::Dialect;
use super::scan::Scan;

/// Stands for a quote that a scan must not see. It is not ASCII, so it is no delimiter.
const HIDDEN_QUOTE: u8 = 0x80;

/// A field's value. `None` if it opens a quote and does not end with the closing one.
pub(super) fn unquoted(field: &str, dialect: Dialect) -> Option<Cow<'_, str>> {
    let Some(quote) = dialect.quote.map(char::from) else { return Some(field.into()) };
    let Some(opened) = field.trim_start_matches(' ').strip_prefix(quote) else { return Some(field.into()) };
    let mut rest = opened.trim_end_matches([' ', '\t']).strip_suffix(quote)?;
    let mut value = String::new();
    while let Some((before, after)) = rest.split_once(quote) {
        value.push_str(before);
        value.push(quote);
        rest = after.strip_prefix(quote)?;
    }
    Some(if value.is_empty() { rest.into() } else { (value + rest).into() })
}

/// Scans whole records. Also gives the first byte of each row whose quotes are wrong, in rising order.
///
/// A quote that is left open runs on to the next one, which then has text after it. So that the rows between are not
/// lost in one field, such a record is cut at its line ends.
pub(super) fn scan(bytes: &[u8], dialect: Dialect) -> (Scan, Vec<usize>) {
    let scan = Scan::of(bytes, dialect);
    if !scan.has_loose_quotes {
        return (scan, Vec::new());
    }
    let mut misquoted = Vec::new();
    let mut hidden = Vec::new();
    for record in scan.records().filter(|record| is_misquoted(bytes, &scan, record.clone(), dialect)) {
        let lines = lines_of(bytes, scan.bytes_of(record));
        if let [line] = &lines[..] {
            misquoted.push(line.start);
            continue;
        }
        // Otherwise the later lines may be the rest of one value, and must not pass for records.
        let are_records = lines.iter().skip(1).all(|line| is_plain_record(&bytes[line.clone()], dialect));
        for line in lines.iter().take(if are_records { 1 } else { lines.len() }) {
            misquoted.push(line.start);
            hidden.extend(line.clone().filter(|&at| bytes[at] == dialect.quote_byte()));
        }
    }
    if hidden.is_empty() {
        return (scan, misquoted);
    }
    let mut copy = bytes.to_vec();
    for &at in &hidden {
        copy[at] = HIDDEN_QUOTE;
    }
    let mut scan = Scan::of(&copy, dialect);
    for &at in &hidden {
        scan.add_loose_quote(at);
    }
    (scan, misquoted)
}

fn is_misquoted(bytes: &[u8], scan: &Scan, record: Range<usize>, dialect: Dialect) -> bool {
    let mut awkward =
        record.map(|entry| scan.bytes_of(entry..entry + 1)).filter(|field| scan.is_awkward(field.clone()));
    awkward.any(|field| unquoted(&String::from_utf8_lossy(&bytes[field]), dialect).is_none())
}

/// The lines of a record that are not empty.
fn lines_of(bytes: &[u8], record: Range<usize>) -> Vec<Range<usize>> {
    let mut lines = Vec::new();
    let mut start = record.start;
    for line in bytes[record].split(|byte| b"\r\n".contains(byte)) {
        if !line.is_empty() {
            lines.push(start..start + line.len());
        }
        start += line.len() + 1;
    }
    lines
}

/// Whether a line, read alone, is a whole record in which every quote belongs to a quoted field.
fn is_plain_record(line: &[u8], dialect: Dialect) -> bool {
    let line = [line, b"\n"].concat();
    let scan = Scan::of(&line, dialect);
    let is_plain = |entry: usize| {
        let field = String::from_utf8_lossy(&line[scan.bytes_of(entry..entry + 1)]);
        let has_quote = field.as_bytes().contains(&dialect.quote_byte());
        unquoted(&field, dialect).is_some_and(|value| !has_quote || value != field)
    };
    !scan.ends_in_quotes && scan.records().flatten().all(is_plain)
}
