//! Finds the members of records. Records mostly repeat their keys, so each key is first guessed from the one before.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use weir_expr::json::{self, SyntaxError};
use weir_expr::{Span, shown};

/// One key and value of a record.
#[derive(Clone, Copy)]
pub(super) struct Member {
    /// Its place in [`Parser::names`].
    pub name: u32,
    pub value: Span,
}

/// A distinct key.
pub(super) struct Name<'a> {
    pub text: Cow<'a, str>,
    /// As it was first written, with its quotes.
    pub raw: Range<usize>,
    /// The record that last had it, from 1.
    seen_in: u32,
}

/// The bytes that lead up to a value: a brace or comma, the key, the colon and any space.
#[derive(Clone, Copy)]
struct Prefix<'a> {
    bytes: &'a [u8],
    /// Its first 16 bytes as one word, and which bits of the word they fill.
    word: (u128, u128),
    name: u32,
    is_compact: bool,
    /// The prefix that last followed it; 0 if none has.
    next: usize,
}

impl<'a> Prefix<'a> {
    fn new(bytes: &'a [u8], name: u32, is_compact: bool) -> Prefix<'a> {
        let mut word = [0; 16];
        let mut mask = [0; 16];
        let len = bytes.len().min(16);
        word[..len].copy_from_slice(&bytes[..len]);
        mask[..len].fill(0xff);
        Prefix { bytes, word: (u128::from_le_bytes(word), u128::from_le_bytes(mask)), name, is_compact, next: 0 }
    }

    #[inline(always)]
    fn starts(&self, text: &[u8]) -> bool {
        match text.first_chunk() {
            Some(word) if self.bytes.len() <= 16 => u128::from_le_bytes(*word) & self.word.1 == self.word.0,
            _ => text.starts_with(self.bytes),
        }
    }
}

pub(super) struct Parser<'a> {
    text: &'a str,
    pub members: Vec<Member>,
    pub names: Vec<Name<'a>>,
    name_places: HashMap<Cow<'a, str>, u32>,
    /// The first stands for the start of a record, and matches no UTF-8.
    prefixes: Vec<Prefix<'a>>,
    prefix_places: HashMap<&'a [u8], usize>,
    records: u32,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Parser<'a> {
        Parser {
            text,
            members: Vec::with_capacity(text.len() / 16),
            names: Vec::new(),
            name_places: HashMap::default(),
            prefixes: vec![Prefix::new(&[0xff], 0, false)],
            prefix_places: HashMap::default(),
            records: 0,
        }
    }

    /// Adds a record's members. Returns whether it has no space between them, or why it is no record.
    #[inline]
    pub fn record(&mut self, span: Range<usize>) -> Result<bool, String> {
        let text = &self.text.as_bytes()[..span.end];
        let first = self.members.len();
        let start = json::skip_space(text, span.start);
        self.records += 1;
        let parsed = match text.get(start) {
            Some(b'{') => self.object(text, start),
            None => return Err("the record is empty".into()),
            _ => json::skip_value(text, start, 0)
                .and(Err(SyntaxError { at: start, reason: "a record must be an object" })),
        };
        let reason = match parsed {
            Ok((is_compact, None)) => return Ok(is_compact && start == span.start),
            Ok((_, Some(name))) => format!("the record has the key {} twice", shown(&self.names[name as usize].text)),
            Err(SyntaxError { at, reason }) => {
                let before = &text[span.start..at.min(text.len())];
                let character = before.iter().filter(|&&byte| byte & 0xc0 != 0x80).count() + 1;
                let before = before.trim_ascii_end();
                let rest = &text[at.min(text.len())..];
                format!("bad JSON at character {character} of the record: {reason}{}", finding(before, rest))
            }
        };
        self.members.truncate(first);
        Err(reason)
    }

    /// Returns whether the object is compact, and a name that it repeats.
    #[inline(always)]
    fn object(&mut self, text: &'a [u8], start: usize) -> Result<(bool, Option<u32>), SyntaxError> {
        let mut at = start;
        let mut last = 0;
        let mut is_compact = true;
        let mut repeated = None;
        while at + 1 != text.len() || text[at] != b'}' {
            let mut next = self.prefixes[last].next;
            if !self.prefixes[next].starts(&text[at..]) {
                let Some(found) = self.find_prefix(text, at, at == start)? else { return Ok((false, repeated)) };
                self.prefixes[last].next = found;
                next = found;
            }
            let prefix = &self.prefixes[next];
            let value = json::skip_space(text, at + prefix.bytes.len());
            is_compact &= prefix.is_compact && value == at + prefix.bytes.len();
            at = json::skip_value(text, value, 1)?;
            if std::mem::replace(&mut self.names[prefix.name as usize].seen_in, self.records) == self.records {
                repeated = Some(prefix.name);
            }
            self.members.push(Member { name: prefix.name, value: Span::between(value, at) });
            last = next;
        }
        Ok((is_compact, repeated))
    }

    /// The prefix that starts at `start`, or `None` if the record ends there.
    #[inline(never)]
    fn find_prefix(&mut self, text: &'a [u8], start: usize, is_first: bool) -> Result<Option<usize>, SyntaxError> {
        let broken =
            |at: usize, reason| SyntaxError { at, reason: if at < text.len() { reason } else { "it ends too soon" } };
        let mut at = json::skip_space(text, start + usize::from(is_first));
        match text.get(at) {
            Some(b'}') => {
                let rest = json::skip_space(text, at + 1);
                return if rest == text.len() { Ok(None) } else { Err(broken(rest, "more follows the record")) };
            }
            _ if is_first => {}
            Some(b',') => at = json::skip_space(text, at + 1),
            _ => return Err(broken(at, "expected a comma or a closing bracket")),
        }
        if text.get(at) != Some(&b'"') {
            return Err(broken(at, "expected a key in double quotes"));
        }
        let key = at..json::skip_string(text, at)?;
        let colon = json::skip_space(text, key.end);
        if text.get(colon) != Some(&b':') {
            return Err(broken(colon, "expected a colon"));
        }
        let bytes = &text[start..=colon];
        if let Some(&known) = self.prefix_places.get(bytes) {
            return Ok(Some(known));
        }
        let name = *self.name_places.entry(json::unquote(&self.text[key.clone()])).or_insert_with_key(|text| {
            self.names.push(Name { text: text.clone(), raw: key.clone(), seen_in: 0 });
            self.names.len() as u32 - 1
        });
        self.prefix_places.insert(bytes, self.prefixes.len());
        self.prefixes.push(Prefix::new(bytes, name, bytes.len() == key.len() + 2));
        Ok(Some(self.prefixes.len() - 1))
    }
}

/// What stands where a record breaks, for the end of a message.
#[cold]
fn finding(before: &[u8], rest: &[u8]) -> String {
    const SHOWN_BYTES: usize = 16;
    let cause = match rest {
        [] => return String::new(),
        [b'N', b'a', b'N', ..] | [b'I', b'n', b'f', ..] | [b'-', b'I', b'n', b'f', ..] => {
            "; JSON has no NaN or Infinity, so write null"
        }
        [b'/', b'/' | b'*', ..] | [b'#', ..] => "; JSON has no comments",
        [b'`', b'`', b'`', ..] => "; remove the Markdown fence",
        [b'\'', ..] => "; JSON takes only double quotes",
        [b'}' | b']', ..] if before.ends_with(b",") => "; remove the comma before it",
        _ => "",
    };
    let line = rest.split(|byte| matches!(byte, b'\n' | b'\r')).next().unwrap_or(rest);
    let start = line[..line.len().min(SHOWN_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
    if start.is_empty() { String::new() } else { format!(", at {}{cause}", shown(start)) }
}
