//! Cuts JSON at record boundaries, without checking the records.

use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr_iter, memchr2, memchr2_iter, memrchr2};
use weir_expr::json::skip_space;

use crate::files::stream::{MAX_RECORD_BYTES, fill};

const TOO_LONG: &str = "the record is longer than the limit of 64 MiB";

/// How records are laid out, and for an array what may come next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Lines,
    /// One value after another, each on any number of lines.
    Values,
    BeforeArray,
    BeforeFirst,
    AfterElement,
    AfterComma,
    AfterArray,
}

/// Whole records.
pub(super) struct JsonBytes {
    pub bytes: Vec<u8>,
    /// `None` for lines, which a lane can find.
    pub spans: Option<Vec<Range<usize>>>,
    pub is_last: bool,
    /// What is wrong with the text that follows `bytes`.
    pub fault: Option<&'static str>,
}

impl JsonBytes {
    /// Each record's span and line, and the number of line ends.
    pub fn records(&mut self) -> (Vec<Range<usize>>, Vec<u32>, u32) {
        let bytes = &self.bytes;
        let mut lines = 0;
        let mut start = 0;
        if let Some(spans) = self.spans.take() {
            let mut line_at = |at: usize| {
                lines += memchr_iter(b'\n', &bytes[std::mem::replace(&mut start, at)..at]).count() as u32;
                lines
            };
            let row_lines = spans.iter().map(|span| line_at(span.start)).collect();
            return (spans, row_lines, line_at(bytes.len()));
        }
        let mut spans = Vec::new();
        let mut row_lines = Vec::new();
        for end in memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]) {
            if skip_space(&bytes[..end], start) < end {
                spans.push(start..end);
                row_lines.push(lines);
            }
            lines += u32::from(end < bytes.len() && !bytes[end..].starts_with(b"\r\n"));
            start = end + 1;
        }
        (spans, row_lines, lines)
    }
}

pub(super) struct Splitter<R> {
    from: Option<R>,
    framing: Framing,
    /// What was read past the last cut.
    rest: Vec<u8>,
}

impl<R: Read> Splitter<R> {
    pub fn new(from: R, framing: Framing) -> Splitter<R> {
        Splitter { from: Some(from), framing, rest: Vec::new() }
    }

    /// About `size` bytes of records.
    pub fn next(&mut self, size: usize) -> io::Result<Option<JsonBytes>> {
        let Some(from) = &mut self.from else { return Ok(None) };
        let mut bytes = Vec::with_capacity(self.rest.len() + size);
        bytes.append(&mut self.rest);
        let mut len = bytes.len() + size;
        loop {
            let is_last = fill(from, &mut bytes, len)?;
            let mut spans = (self.framing != Framing::Lines).then(Vec::new);
            let (end, fault) = match &mut spans {
                Some(spans) => find_values(&bytes, is_last, &mut self.framing, spans),
                None if is_last => (bytes.len(), None),
                // A CR at the very end may be half of a CRLF.
                None => {
                    (memrchr2(b'\n', b'\r', bytes.strip_suffix(b"\r").unwrap_or(&bytes)).map_or(0, |at| at + 1), None)
                }
            };
            let fault = fault.or((end == 0 && bytes.len() > MAX_RECORD_BYTES).then_some(TOO_LONG));
            if end > 0 || is_last || fault.is_some() {
                self.rest.extend_from_slice(&bytes[end..]);
                bytes.truncate(end);
                if is_last || fault.is_some() {
                    self.from = None;
                }
                return Ok(Some(JsonBytes { bytes, spans, is_last: is_last && fault.is_none(), fault }));
            }
            len = len.max(bytes.len() * 2).min(MAX_RECORD_BYTES + 1);
        }
    }
}

/// Lists the whole values of `bytes`. Returns how far it got, and why if it can get no further.
fn find_values(
    bytes: &[u8],
    is_last: bool,
    framing: &mut Framing,
    spans: &mut Vec<Range<usize>>,
) -> (usize, Option<&'static str>) {
    use Framing::*;
    let mut at = 0;
    loop {
        at = skip_space(bytes, at);
        (*framing, at) = match (*framing, bytes.get(at)) {
            (Values | AfterArray, None) => return (at, None),
            (_, None) => return (at, is_last.then_some("the file ends before its array does")),
            (BeforeArray | AfterArray, Some(b'[')) => (BeforeFirst, at + 1),
            (BeforeArray | AfterArray, _) => return (at, Some("more follows the end of the array")),
            (BeforeFirst | AfterElement | AfterComma, Some(b']')) => (AfterArray, at + 1),
            (AfterElement, Some(b',')) => (AfterComma, at + 1),
            (AfterElement, _) => return (at, Some("expected a comma or the end of the array")),
            (_, Some(b',' | b']' | b'}')) => return (at, Some("expected a record")),
            _ => {
                let Some(end) = value_end(bytes, at) else {
                    return (at, is_last.then_some("the file ends inside the record that starts here"));
                };
                spans.push(at..end);
                (if *framing == Values { Values } else { AfterElement }, end)
            }
        };
    }
}

/// Where the value at `at` ends, going only by its brackets and quotes.
fn value_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    if !b"{[\"".contains(&bytes[at]) {
        return bytes[at..].iter().position(|byte| b",]}\r\n".contains(byte)).map(|len| at + len);
    }
    let mut depth = 0usize;
    loop {
        match bytes.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => at = weir_expr::json::skip_string(bytes, at).ok().or_else(|| bad_string_end(bytes, at))? - 1,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

#[cold]
fn bad_string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += 1 + memchr2(b'"', b'\\', bytes.get(at + 1..)?)?;
        if bytes[at] == b'"' {
            return Some(at + 1);
        }
        at += 1;
    }
}
