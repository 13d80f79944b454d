//! JSON in place: finding and checking values without building a tree, so that they can be copied as they came.

use std::borrow::Cow;
use std::ops::Range;

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 128;

/// Where a scan failed, and why.
#[derive(Debug)]
pub struct SyntaxError {
    pub at: usize,
    pub reason: &'static str,
}

type ScanResult = Result<usize, SyntaxError>;

#[cold]
fn error(text: &[u8], at: usize, reason: &'static str) -> SyntaxError {
    SyntaxError { at, reason: if at >= text.len() { "it ends too soon" } else { reason } }
}

/// The first place at or after `at` that is not white space.
#[inline(always)]
pub fn skip_space(text: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t' | b'\r' | b'\n') = text.get(at) {
        at += 1;
    }
    at
}

/// The first quote, backslash or control character at or after `at`, or the end.
#[inline(always)]
fn find_special(text: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    while let Some(word) = text.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*word);
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        let found = (below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1) | below(word, 0x20)) & (ONES << 7);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while text.get(at).is_some_and(|&byte| byte >= 0x20 && byte != b'"' && byte != b'\\') {
        at += 1;
    }
    at
}

/// Whether text holds a character that a JSON string must escape.
#[inline(always)]
pub fn needs_escapes(text: &[u8]) -> bool {
    find_special(text, 0) < text.len()
}

/// The end of the string that opens at `at`.
#[inline(always)]
pub fn skip_string(text: &[u8], at: usize) -> ScanResult {
    let mut at = at + 1;
    loop {
        at = find_special(text, at);
        match text.get(at) {
            Some(b'"') => return Ok(at + 1),
            Some(b'\\') => at = skip_escape(text, at)?,
            _ => return Err(error(text, at, "a string holds a line break or control character")),
        }
    }
}

fn skip_escape(text: &[u8], at: usize) -> ScanResult {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
    };
    match (text.get(at + 1), unit(at)) {
        (Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't'), _) => Ok(at + 2),
        (_, Some(0xd800..=0xdbff)) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => Ok(at + 12),
        (_, Some(..0xd800 | 0xe000..)) => Ok(at + 6),
        _ => Err(error(text, at, "a string holds an unknown escape")),
    }
}

#[inline(always)]
fn skip_number(text: &[u8], start: usize) -> ScanResult {
    let digits = |from: usize| {
        let mut at = from;
        while text.get(at).is_some_and(u8::is_ascii_digit) {
            at += 1;
        }
        if at > from { Ok(at) } else { Err(error(text, at, "expected a value")) }
    };
    let mut at = start + usize::from(text.get(start) == Some(&b'-'));
    at = if text.get(at) == Some(&b'0') { at + 1 } else { digits(at)? };
    if text.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if let Some(b'e' | b'E') = text.get(at) {
        at = digits(at + 1 + usize::from(matches!(text.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Ok(at)
}

/// The end of the value that starts at `at`, `depth` levels down.
#[inline(always)]
pub fn skip_value(text: &[u8], at: usize, depth: usize) -> ScanResult {
    match text.get(at) {
        Some(b'"') => skip_string(text, at),
        Some(b'{' | b'[') => skip_nested(text, at, depth),
        Some(b'n') if text[at..].starts_with(b"null") => Ok(at + 4),
        Some(b't') if text[at..].starts_with(b"true") => Ok(at + 4),
        Some(b'f') if text[at..].starts_with(b"false") => Ok(at + 5),
        _ => skip_number(text, at),
    }
}

fn skip_nested(text: &[u8], at: usize, depth: usize) -> ScanResult {
    match text[at] {
        _ if depth >= MAX_DEPTH => Err(error(text, at, "it is nested past the limit of 128 levels")),
        b'{' => members(text, at, depth, |_, _| {}),
        _ => elements(text, at, depth, |_| {}),
    }
}

/// Goes through the items between the bracket at `at` and `close`; `item` returns where each ends.
#[inline(always)]
fn items(text: &[u8], at: usize, close: u8, mut item: impl FnMut(usize) -> ScanResult) -> ScanResult {
    let mut at = skip_space(text, at + 1);
    if text.get(at) == Some(&close) {
        return Ok(at + 1);
    }
    loop {
        at = skip_space(text, item(at)?);
        match text.get(at) {
            Some(b',') => at = skip_space(text, at + 1),
            Some(&byte) if byte == close => return Ok(at + 1),
            _ => return Err(error(text, at, "expected a comma or a closing bracket")),
        }
    }
}

/// Gives the key (with its quotes) and value of each member of the object that opens at `at`, and returns its end.
#[inline(always)]
pub fn members(text: &[u8], at: usize, depth: usize, mut each: impl FnMut(Range<usize>, Range<usize>)) -> ScanResult {
    items(text, at, b'}', |at| {
        if text.get(at) != Some(&b'"') {
            return Err(error(text, at, "expected a key in double quotes"));
        }
        let key = at..skip_string(text, at)?;
        let colon = skip_space(text, key.end);
        if text.get(colon) != Some(&b':') {
            return Err(error(text, colon, "expected a colon"));
        }
        let start = skip_space(text, colon + 1);
        let end = skip_value(text, start, depth + 1)?;
        each(key, start..end);
        Ok(end)
    })
}

/// Gives each element of the array that opens at `at`, and returns its end.
pub fn elements(text: &[u8], at: usize, depth: usize, mut each: impl FnMut(Range<usize>)) -> ScanResult {
    items(text, at, b']', |at| skip_value(text, at, depth + 1).inspect(|&end| each(at..end)))
}

/// The one JSON value that `text` holds, without the space round it.
pub fn validate(text: &str) -> Result<&str, SyntaxError> {
    let bytes = text.as_bytes();
    let start = skip_space(bytes, 0);
    let end = skip_value(bytes, start, 0)?;
    match skip_space(bytes, end) {
        rest if rest < bytes.len() => Err(error(bytes, rest, "more follows the value")),
        _ => Ok(&text[start..end]),
    }
}

/// The value of a key of a valid JSON object, matched like a field's name.
pub fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    let mut exact = None;
    let mut loose = None;
    if object.starts_with('{') {
        let each = |key: Range<usize>, value| match unquote(&object[key]) {
            key if key == name => exact = Some(value),
            key if exact.is_none() && crate::same_name(&key, name) => loose = Some(value),
            _ => {}
        };
        members(object.as_bytes(), 0, 0, each).ok()?;
    }
    exact.or(loose).map(|value| &object[value])
}

/// An element of a valid JSON array, from 0; negative places count from the end.
pub fn element(array: &str, place: i64) -> Option<&str> {
    let mut all = Vec::new();
    array.starts_with('[').then(|| elements(array.as_bytes(), 0, 0, |value| all.push(value)))?.ok()?;
    let place = if place < 0 { all.len() as i64 + place } else { place };
    all.get(usize::try_from(place).ok()?).map(|value| &array[value.clone()])
}

/// Follows a path such as `paging.next` or `$.items[0].sku` into valid JSON, or else takes it as one key.
pub fn path<'a>(value: &'a str, path: &str) -> Option<&'a str> {
    let mut steps = path.strip_prefix('$').unwrap_or(path).split(['.', '[']).filter(|step| !step.is_empty());
    let found = steps.try_fold(value, |value, step| match step.strip_suffix(']') {
        Some(place) => {
            place.parse().map_or_else(|_| member(value, place.trim_matches(['"', '\''])), |at| element(value, at))
        }
        None => member(value, step),
    });
    found.or_else(|| member(value, path))
}

/// The text of a valid JSON string; any other value as it is written.
#[inline]
pub fn unquote(value: &str) -> Cow<'_, str> {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Cow::Borrowed(value),
        Some(inner) if !needs_escapes(inner.as_bytes()) => Cow::Borrowed(inner),
        Some(inner) => serde_json::from_str(value).map_or(Cow::Borrowed(inner), Cow::Owned),
    }
}

/// Appends `text` as a JSON string.
#[inline]
pub fn quote(text: &str, out: &mut Vec<u8>) {
    if !needs_escapes(text.as_bytes()) {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        // Writing a string to a vector cannot fail.
        let _ = serde_json::to_writer(out, text);
    }
}

/// `text` as a JSON string.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A JSON object of names and JSON values.
pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let members = members.into_iter().map(|(name, value)| format!("{}:{}", quoted(name), value.as_ref()));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

/// Appends valid JSON without the white space between its tokens.
pub fn minify(value: &[u8], out: &mut Vec<u8>) {
    let mut at = skip_space(value, 0);
    while at < value.len() {
        let end = if value[at] == b'"' { skip_string(value, at).unwrap_or(value.len()) } else { at + 1 };
        out.extend_from_slice(&value[at..end]);
        at = skip_space(value, end);
    }
}
