//! Cuts CSV at record boundaries, which a quoted line break is not, while looking at few of its bytes.

use std::io::{self, Read};

use memchr::{memchr, memrchr, memrchr2};

use super::Dialect;
use crate::files::stream::{MAX_RECORD_BYTES, fill};

/// Whole records, each with its line end; or, with `is_too_long`, the start of one that is past the limit.
#[derive(Default)]
pub(super) struct CsvBytes {
    pub bytes: Vec<u8>,
    pub is_last: bool,
    pub is_too_long: bool,
}

pub(super) struct Splitter {
    from: Option<Box<dyn Read + Send>>,
    dialect: Dialect,
    /// What was read past the last cut.
    rest: Vec<u8>,
}

impl Splitter {
    pub fn new(from: Box<dyn Read + Send>, dialect: Dialect) -> Splitter {
        Splitter { from: Some(from), dialect, rest: Vec::new() }
    }

    /// About `size` bytes of records.
    pub fn next(&mut self, size: usize) -> io::Result<Option<CsvBytes>> {
        let Some(from) = &mut self.from else { return Ok(None) };
        let mut bytes = Vec::with_capacity(self.rest.len() + size + 1);
        bytes.append(&mut self.rest);
        let mut len = bytes.len() + size;
        loop {
            let is_last = fill(from, &mut bytes, len)?;
            if is_last {
                bytes.push(b'\n');
            }
            // A CR at the very end may be half of a CRLF.
            let whole = last_boundary(bytes.strip_suffix(b"\r").unwrap_or(&bytes), self.dialect);
            let is_full = bytes.len() > MAX_RECORD_BYTES;
            let end = match without_empty_rows(&bytes[..whole], self.dialect) {
                _ if is_last && whole < bytes.len() => bytes.len(),
                0 if is_full => whole,
                end => end,
            };
            if end > 0 || is_last || is_full {
                let is_too_long = end == 0 && !is_last;
                self.rest.extend(bytes.drain(if is_too_long { bytes.len() } else { end }..));
                if is_last || is_too_long {
                    self.from = None;
                }
                return Ok(Some(CsvBytes { bytes, is_last, is_too_long }));
            }
            len = len.max(bytes.len() * 2).min(MAX_RECORD_BYTES + 1);
        }
    }
}

/// The length of `records` less the rows of only separators that end it. They count only if a real record follows.
fn without_empty_rows(records: &[u8], dialect: Dialect) -> usize {
    let Some(last) = records.iter().rposition(|&byte| !dialect.ends_field(byte)) else { return 0 };
    let end = memchr::memchr2(b'\r', b'\n', &records[last..]).map_or(records.len(), |at| last + at + 1);
    end + usize::from(records[end - 1] == b'\r' && records.get(end) == Some(&b'\n'))
}

/// The end of the last whole record of `bytes`, which start at a record's start; 0 if there is none.
pub(super) fn last_boundary(bytes: &[u8], dialect: Dialect) -> usize {
    let quote = dialect.quote_byte();
    let mut end = memrchr2(b'\r', b'\n', bytes).map_or(0, |at| at + 1);
    while end > 0 {
        let from = surely_outside(&bytes[..end], dialect);
        let mut at = from;
        let mut boundary = None;
        while at < end {
            let open = memchr(quote, &bytes[at..end]).map_or(end, |found| at + found);
            boundary = memrchr2(b'\r', b'\n', &bytes[at..open]).map(|found| at + found + 1).or(boundary);
            let opens_field = dialect.starts_field(bytes, open);
            at = if opens_field && open < end { past_closing_quote(&bytes[..end], open, quote) } else { open + 1 };
        }
        match boundary {
            Some(boundary) => return boundary,
            None => end = memrchr2(b'\r', b'\n', &bytes[..from]).map_or(0, |at| at + 1),
        }
    }
    0
}

/// The last place that is outside quotes whatever came before it, or else 0.
///
/// An odd run of quotes after an ordinary character either closes a quoted field or is part of an unquoted one.
fn surely_outside(bytes: &[u8], dialect: Dialect) -> usize {
    let quote = dialect.quote_byte();
    let mut end = bytes.len();
    while let Some(last) = memrchr(quote, &bytes[..end]) {
        end = bytes[..last].iter().rposition(|&byte| byte != quote).map_or(0, |before| before + 1);
        if (last - end).is_multiple_of(2) && !dialect.starts_field(bytes, end) {
            return last + 1;
        }
    }
    0
}

fn past_closing_quote(bytes: &[u8], open: usize, quote: u8) -> usize {
    let mut at = open + 1;
    while let Some(found) = memchr(quote, &bytes[at..]) {
        if bytes.get(at + found + 1) != Some(&quote) {
            return at + found + 1;
        }
        at += found + 2;
    }
    bytes.len()
}
