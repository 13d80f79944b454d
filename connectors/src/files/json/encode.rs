//! Turns rows into JSON objects. A whole record keeps its own keys in their order, and new ones follow them.

use std::any::Any;
use std::sync::Arc;

use weir_expr::{Column, RowPart, Texts, Type, bytes, concat_rows, convert, json};
use weir_runtime::Payload;
use weir_runtime::source::Field;
use weir_runtime::target::{Cell, KeyChanges, RowsToEncode};

use super::input::{JsonInput, Layout};

/// Encodes rows that have these columns.
pub struct Encoder {
    columns: Arc<Layout>,
    /// What goes before and after each object.
    wrapping: [&'static [u8]; 2],
}

/// One column of some rows, ready to be written.
struct Values {
    column: usize,
    /// A comma, the key and a colon, padded so that it can be copied at a fixed size.
    lead: (Vec<u8>, usize),
    texts: Texts,
    /// Whether the texts are strings that have yet to be quoted.
    is_text: bool,
    /// Whether a null stays out of a record that did not have the key.
    is_optional: bool,
    /// For a field that stands for a removed key: the rows that do not have it.
    is_lacking: Vec<bool>,
}

impl Values {
    fn new(column: usize, name: &str, values: &Column, is_optional: bool) -> Values {
        let mut lead = format!(",{}:", json::quoted(name)).into_bytes();
        let len = lead.len();
        lead.resize(len.max(64), 0);
        let is_text = matches!(values.ty, Type::Text | Type::Untyped) || values.ty.is_time();
        let texts =
            if is_text { convert::to_text(values).into_owned() } else { convert::to_json(values).texts().clone() };
        Values { column, lead: (lead, len), texts, is_text, is_optional, is_lacking: Vec::new() }
    }

    /// Each member, with `before` in place of its comma.
    fn part(self, before: &[u8]) -> RowPart {
        let part = if self.is_text {
            let escape = |text: &str, out: &mut Vec<u8>| {
                let start = out.len();
                json::quote(text, out);
                out.remove(start);
                out.pop();
            };
            RowPart::escaped(self.texts, |byte| (byte < 0x20) | (byte == b'"') | (byte == b'\\'), escape)
                .between(b'"', b'"')
        } else {
            RowPart::escaped(
                self.texts,
                |byte| (byte == b'\n') | (byte == b'\r'),
                |value, out| json::minify(value.as_bytes(), out),
            )
        };
        part.or_null(b"null").after(&[before, &self.lead.0[1..self.lead.1]].concat())
    }

    #[inline(always)]
    fn write_member(&self, at: usize, out: &mut Vec<u8>) {
        bytes::append(out, &self.lead.0, 0, self.lead.1);
        self.write(at, out);
    }

    #[inline(always)]
    fn write(&self, at: usize, out: &mut Vec<u8>) {
        let span = self.texts.spans[at];
        let buffer = self.texts.buffer.as_bytes();
        if span.is_null() {
            out.extend_from_slice(b"null");
        } else if !self.is_text {
            write_value(buffer, span.range(), out);
        } else if json::needs_escapes(&buffer[span.range()]) {
            json::quote(&self.texts.buffer[span.range()], out);
        } else {
            out.push(b'"');
            bytes::append(out, buffer, span.start as usize, span.len as usize);
            out.push(b'"');
        }
    }
}

/// Appends a JSON value as it is, unless it is spread over lines.
#[inline(always)]
fn write_value(text: &[u8], value: std::ops::Range<usize>, out: &mut Vec<u8>) {
    match &text[value.clone()] {
        nested @ [b'{' | b'[', ..] if memchr::memchr2(b'\n', b'\r', nested).is_some() => json::minify(nested, out),
        _ => bytes::append(out, text, value.start, value.len()),
    }
}

impl Encoder {
    /// Gives one bare object for each row.
    pub fn new(columns: &[Field]) -> Encoder {
        Encoder::wrapped(columns, [b"", b""])
    }

    pub(crate) fn wrapped(columns: &[Field], wrapping: [&'static [u8]; 2]) -> Encoder {
        Encoder { columns: Arc::new(Layout::new(columns, columns.len())), wrapping }
    }

    pub fn columns(&self) -> &[Field] {
        &self.columns.fields
    }

    pub fn encode(&self, rows: &RowsToEncode) -> Payload {
        let source = if rows.is_whole { (rows.input as &dyn Any).downcast_ref::<JsonInput>() } else { None };
        let mut given = Vec::new();
        for (at, (cell, Field { name, ty })) in rows.cells.iter().zip(self.columns()).enumerate() {
            let is_optional = match (cell, source) {
                (Cell::Absent, _) => continue,
                _ if rows.key_changes.removed.contains(name) => false,
                (Cell::Source(field), Some(source)) if source.layout.fields[*field].name == *name => continue,
                (cell, source) => matches!(cell, Cell::Source(_)) && rows.is_whole && source.is_none(),
            };
            let column = rows.column(at, *ty);
            let mut values = Values::new(at, name, &column, is_optional);
            if rows.key_changes.places[at].is_some() {
                values.is_lacking = (0..column.len()).map(|nth| column.is_null(nth) && rows.lacks(at, nth)).collect();
            }
            given.push(values);
        }
        match source {
            Some(source) => self.whole(source, rows.rows, &given, rows.key_changes),
            None if rows.is_whole => {
                let mut buffer = Vec::new();
                let mut spans = Vec::new();
                for &row in rows.rows.iter() {
                    let start = buffer.len();
                    buffer.extend(rows.input.record(row).bytes());
                    spans.push(start..buffer.len());
                }
                let all: Vec<u32> = (0..spans.len() as u32).collect();
                self.whole(&JsonInput::parse(buffer, spans, Arc::default()).0, &all, &given, rows.key_changes)
            }
            None => {
                let opening = [self.wrapping[0], b"{"].concat();
                let ending = [if given.is_empty() { &opening[..] } else { b"" }, b"}", self.wrapping[1]].concat();
                let part = |(at, values): (usize, Values)| values.part(if at == 0 { &opening } else { b"," });
                let (data, ends) =
                    concat_rows(&given.into_iter().enumerate().map(part).collect::<Vec<_>>(), rows.rows.len(), &ending);
                Payload::Bytes { data, ends }
            }
        }
    }

    /// `members` appends each member of a row after a comma. The first comma then becomes the opening brace.
    #[inline(always)]
    fn objects(
        &self,
        len: usize,
        more: usize,
        given: &[Values],
        mut members: impl FnMut(usize, &mut Vec<u8>),
    ) -> Payload {
        let size: usize = given.iter().map(|values| values.texts.text_bytes() + len * (values.lead.1 + 4)).sum();
        let mut data = Vec::with_capacity(size + more + 4 * len + 64);
        let mut ends = Vec::with_capacity(len);
        for at in 0..len {
            for &byte in self.wrapping[0] {
                data.push(byte);
            }
            let start = data.len();
            members(at, &mut data);
            match data.get_mut(start) {
                Some(first) => *first = b'{',
                None => data.push(b'{'),
            }
            data.push(b'}');
            for &byte in self.wrapping[1] {
                data.push(byte);
            }
            ends.push(data.len());
        }
        Payload::Bytes { data, ends }
    }

    /// The records of `source`, with `given` in place of their own values or after them.
    fn whole(&self, source: &JsonInput, rows: &[u32], given: &[Values], changes: &KeyChanges) -> Payload {
        let text = source.text.as_bytes();
        let mut keys_of = vec![Vec::new(); self.columns().len()];
        let mut is_removed = vec![false; source.keys.len()];
        for (key, at) in source.keys.iter().zip(0..) {
            if let Some(removed) = changes.removed_as(&key.name, self.columns()) {
                is_removed[at as usize] = true;
                for (keys, place) in keys_of.iter_mut().zip(&changes.places) {
                    if place.as_ref() == Some(removed) {
                        keys.push(at);
                    }
                }
                continue;
            }
            for column in self.columns.served_by(&key.name) {
                let place = if self.columns()[column].name == key.name { 0 } else { keys_of[column].len() };
                keys_of[column].insert(place, at);
            }
        }
        let keeps_keys = !is_removed.contains(&true);
        let has_line_breaks = |range| memchr::memchr2(b'\n', b'\r', &text[range]).is_some();
        let may_span_lines = source.place.as_ref().is_none_or(|place| place.records_span_lines);
        // For one row: the places of its members that are given a value, in rising order, and the values that are new.
        let mut changed = Vec::<(usize, &Values)>::new();
        let mut added = Vec::new();
        let mut hints = vec![0; given.len()];
        let size = text.len() / source.rows.len().max(1) * rows.len();
        self.objects(rows.len(), size, given, |at, out| {
            let row = &source.rows[rows[at] as usize];
            let members = source.members(rows[at]);
            changed.clear();
            added.clear();
            for (values, hint) in given.iter().zip(&mut hints) {
                match JsonInput::find(members, &keys_of[values.column], hint) {
                    _ if values.is_lacking.get(at) == Some(&true) => {}
                    Some(_) if !changed.iter().any(|(place, _)| place == hint) => changed.push((*hint, values)),
                    _ if values.is_optional && values.texts.spans[at].is_null() => {}
                    _ => added.push(values),
                }
            }
            if !changed.is_sorted_by_key(|(place, _)| *place) {
                changed.sort_unstable_by_key(|(place, _)| *place);
            }
            if keeps_keys && row.is_compact && !(may_span_lines && has_line_breaks(row.span.range())) {
                let mut copied = row.span.start as usize;
                for (place, values) in &changed {
                    let value = members[*place].value.range();
                    bytes::append(out, text, copied, value.start - copied);
                    values.write(at, out);
                    copied = value.end;
                }
                bytes::append(out, text, copied, row.span.range().end - 1 - copied);
            } else {
                let mut changed = changed.iter().peekable();
                for (place, member) in members.iter().enumerate() {
                    let new_values = changed.next_if(|(changed, _)| *changed == place).map(|(_, values)| values);
                    if is_removed[member.name as usize] {
                        if let Some(values) = new_values {
                            values.write_member(at, out);
                        }
                        continue;
                    }
                    let key = &source.keys[member.name as usize].raw;
                    out.push(b',');
                    bytes::append(out, text, key.start, key.len());
                    out.push(b':');
                    match new_values {
                        Some(values) => values.write(at, out),
                        None => write_value(text, member.value.range(), out),
                    }
                }
            }
            for values in &added {
                values.write_member(at, out);
            }
        })
    }
}
