//! Joins columns of text row by row: the inner loop of every text format, of `&` and of keys.

use std::sync::Arc;

use crate::{Span, Texts};

/// The start of a span whose text is the next in [`RowPart::replacements`].
const REPLACED: u32 = u32::MAX - 1;
/// Texts are copied in blocks of up to this size and then cut, which is quicker than a copy of the exact length.
const WIDEST: usize = 64;
/// Room after each row of a tile for what a block copies too much.
const GAP: usize = WIDEST + 24;
/// As many rows as stay in the nearest cache.
const TILE_ROWS: usize = 64;

/// One column's part of each row, with the bytes that go round it.
pub struct RowPart {
    buffer: Arc<String>,
    spans: Vec<Span>,
    /// The texts that stand in for some of the buffer's, end to end.
    replacements: Vec<u8>,
    /// What goes before a text, and what stands for a null.
    prefixes: [Vec<u8>; 2],
    /// What goes after a text.
    closing: Option<u8>,
}

impl RowPart {
    /// The texts as they are, with nothing for null.
    pub fn new(texts: Texts) -> RowPart {
        let Texts { buffer, spans, .. } = texts;
        RowPart { buffer, spans, replacements: Vec::new(), prefixes: Default::default(), closing: None }
    }

    /// The texts, with what `escape` writes in place of each that has a special byte.
    #[inline]
    pub fn escaped(mut texts: Texts, is_special: impl Fn(u8) -> bool, escape: impl Fn(&str, &mut Vec<u8>)) -> RowPart {
        // With no early exit inside a block, this compiles to vector compares.
        let has_special = |bytes: &[u8]| bytes.iter().fold(false, |found, &byte| found | is_special(byte));
        let needs_escape = |text: &str| text.as_bytes().chunks(256).any(has_special);
        if texts.buffer.len() <= 2 * texts.text_bytes() && !needs_escape(&texts.buffer) {
            return RowPart::new(texts);
        }
        // The texts now lie in row order, so only the rows that overlap a block with a special byte are searched.
        texts = texts.compacted();
        let mut part = RowPart::new(texts.clone());
        let mut row = 0;
        let (blocks, tail) = texts.buffer.as_bytes().as_chunks::<32>();
        let marked = blocks.iter().map(|block| has_special(block)).chain([has_special(tail)]);
        for (number, _) in marked.enumerate().filter(|(_, is_marked)| *is_marked) {
            let block = 32 * number..32 * number + 32;
            while let Some(span) = texts.spans.get(row)
                && (span.is_null() || span.range().start < block.end)
            {
                if let Some(text) = texts.get(row)
                    && span.range().end > block.start
                    && needs_escape(text)
                {
                    part.replace(row, |out| escape(text, out));
                }
                row += 1;
            }
        }
        part
    }

    /// Puts what `write` appends in a row's place. Rows are replaced in rising order.
    pub fn replace(&mut self, row: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.replacements.len();
        write(&mut self.replacements);
        self.spans[row] = Span { start: REPLACED, len: (self.replacements.len() - start) as u32 };
    }

    /// Puts each text between two bytes.
    pub fn between(mut self, opening: u8, closing: u8) -> RowPart {
        self.prefixes[0].push(opening);
        RowPart { closing: Some(closing), ..self }
    }

    pub fn or_null(mut self, null: &[u8]) -> RowPart {
        self.prefixes[1].extend(null);
        self
    }

    /// Puts `prefix` before each text and each null.
    pub fn after(mut self, prefix: &[u8]) -> RowPart {
        for own in &mut self.prefixes {
            own.splice(..0, prefix.iter().copied());
        }
        self
    }
}

/// What goes round a text or a null, in the form that is quick to copy.
#[derive(Clone, Copy)]
struct Framing {
    /// The prefix's first bytes.
    prefix: [u8; 16],
    prefix_len: usize,
    closing_len: usize,
}

impl Framing {
    fn new(prefix: &[u8], has_closing: bool) -> Framing {
        Framing {
            prefix: std::array::from_fn(|at| prefix.get(at).copied().unwrap_or(0)),
            prefix_len: prefix.len(),
            closing_len: usize::from(has_closing),
        }
    }
}

/// Writes a part's rows, in rising order.
struct PartWriter<'a> {
    part: &'a RowPart,
    /// Those that are still to be written.
    replacements: &'a [u8],
    /// The size of the blocks that suit its texts.
    width: usize,
    has_null: bool,
    /// For a text and for a null.
    framings: [Framing; 2],
}

impl<'a> PartWriter<'a> {
    fn new(part: &'a RowPart) -> PartWriter<'a> {
        let (len_bits, has_null) =
            part.spans.iter().fold((0, false), |(bits, null), span| (bits | span.len, null | span.is_null()));
        let [text, null] = &part.prefixes;
        PartWriter {
            part,
            replacements: &part.replacements,
            width: (len_bits as usize + 1).next_power_of_two(),
            has_null,
            framings: [Framing::new(text, part.closing.is_some()), Framing::new(null, false)],
        }
    }

    /// Adds its bytes to each row's size.
    fn measure(&self, sizes: &mut [usize]) {
        let [text, null] = self.framings.map(|framing| framing.prefix_len + framing.closing_len);
        for (size, span) in sizes.iter_mut().zip(&self.part.spans) {
            *size += span.len as usize + if span.is_null() { null } else { text };
        }
    }

    /// Writes the texts from row `first` on, each at its place, which it moves on.
    fn write(&mut self, first: usize, places: &mut [usize], out: &mut [u8]) {
        match (self.width, self.has_null) {
            (..=16, false) => self.write_blocks::<16, false>(first, places, out),
            (..=16, true) => self.write_blocks::<16, true>(first, places, out),
            (32, false) => self.write_blocks::<32, false>(first, places, out),
            (_, false) => self.write_blocks::<WIDEST, false>(first, places, out),
            (_, true) => self.write_blocks::<WIDEST, true>(first, places, out),
        }
    }

    #[inline(never)]
    fn write_blocks<const N: usize, const HAS_NULL: bool>(
        &mut self,
        first: usize,
        places: &mut [usize],
        out: &mut [u8],
    ) {
        let closing = self.part.closing.unwrap_or(0);
        let framings @ [text, null] = self.framings;
        // With a longer prefix no block is found, so every row is written exactly.
        let blocks = if text.prefix_len.max(null.prefix_len) <= 16 { self.part.buffer.as_bytes() } else { &[] };
        for (place, span) in places.iter_mut().zip(&self.part.spans[first..]) {
            let is_null = HAS_NULL && span.is_null();
            let start = if is_null { 0 } else { span.start as usize };
            let len = span.len as usize;
            let Framing { prefix, prefix_len, closing_len } =
                if HAS_NULL { framings[usize::from(is_null)] } else { text };
            let to = &mut out[*place..];
            *place += prefix_len + len + closing_len;
            match (to.get_mut(..17 + N), blocks.get(start..start + N)) {
                (Some(to), Some(block)) if len <= N => {
                    to[..16].copy_from_slice(&prefix);
                    to[prefix_len.min(16)..][..N].copy_from_slice(block);
                    to[prefix_len.min(16) + len] = closing;
                }
                _ => self.write_exactly(*span, to),
            }
        }
    }

    /// The text of the next row, which has this span.
    #[inline]
    fn text(&mut self, span: Span) -> &'a [u8] {
        let text = if span.start == REPLACED {
            self.replacements.split_off(..span.len as usize)
        } else {
            self.part.buffer.as_bytes().get(span.range())
        };
        text.unwrap_or_default()
    }

    #[inline(never)]
    fn write_exactly(&mut self, span: Span, out: &mut [u8]) {
        let prefix = &self.part.prefixes[usize::from(span.is_null())];
        let text = self.text(span);
        out[..prefix.len()].copy_from_slice(prefix);
        out[prefix.len()..][..text.len()].copy_from_slice(text);
        out[prefix.len() + text.len()] = self.part.closing.unwrap_or(0);
    }
}

/// Each of `len` rows' parts and then `ending`, all end to end; and where each row ends.
///
/// A tile of rows is written a part at a time, with a gap after each row for what a block copies too much. Then the
/// rows are copied out without their gaps.
pub fn concat_rows(parts: &[RowPart], len: usize, ending: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let mut writers: Vec<_> = parts.iter().map(PartWriter::new).collect();
    // Each entry is its row's size until the row is copied out, and its end after that.
    let mut ends = vec![ending.len(); len];
    for writer in &writers {
        writer.measure(&mut ends);
    }
    // Long texts that start their rows are spared the way through the tile.
    let is_long = |writer: &PartWriter| writer.width > WIDEST && writer.part.prefixes.iter().all(Vec::is_empty);
    let mut opening = if writers.first().is_some_and(is_long) { Some(writers.remove(0)) } else { None };
    let mut data = Vec::with_capacity(ends.iter().sum::<usize>() + GAP);
    let mut tile = Vec::new();
    for (sizes, first) in ends.chunks_mut(TILE_ROWS).zip((0..).step_by(TILE_ROWS)) {
        let places = &mut [0; TILE_ROWS][..sizes.len()];
        let openings = opening.as_ref().map_or(&[][..], |writer| &writer.part.spans[first..]);
        let mut tile_len = 0;
        for (at, (place, size)) in places.iter_mut().zip(&mut *sizes).enumerate() {
            *size -= openings.get(at).map_or(0, |span| span.len as usize);
            *place = tile_len;
            tile_len += *size + GAP;
        }
        tile.resize(tile.len().max(tile_len), 0);
        for writer in &mut writers {
            writer.write(first, places, &mut tile);
        }
        for (at, &byte) in ending.iter().enumerate() {
            for place in &*places {
                tile[place + at] = byte;
            }
        }
        for (at, (place, size)) in places.iter().zip(sizes).enumerate() {
            if let Some(writer) = &mut opening {
                data.extend_from_slice(writer.text(openings[at]));
            }
            crate::bytes::append(&mut data, &tile, place + ending.len() - *size, *size);
            *size = data.len();
        }
    }
    (data, ends)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Texts of up to some length, which decides how they are copied. A few have a `!`.
    fn rows() -> impl Strategy<Value = Vec<Option<String>>> {
        (1..100usize).prop_flat_map(|longest| {
            let text = (0..longest, 0..300usize)
                .prop_map(|(len, mark)| (0..len).map(|at| if at == mark { '!' } else { 'a' }).collect::<String>());
            let row = prop::option::weighted(0.95, text);
            prop::collection::vec(row, 0..2 * TILE_ROWS)
        })
    }

    proptest! {
        #![proptest_config(crate::fixed_cases(500))]

        #[test]
        fn it_gives_what_joining_each_row_would(rows in rows(), prefix_len in 0..25usize) {
            let texts: Texts = rows.iter().cloned().collect();
            let prefix = "k".repeat(prefix_len);
            let escape = |text: &str, out: &mut Vec<u8>| out.extend(text.replace('!', "!!").bytes());
            let escaped = RowPart::escaped(texts.clone(), |byte| byte == b'!', escape);
            let parts = [RowPart::new(texts), escaped.between(b'<', b'>').or_null(b"null").after(prefix.as_bytes())];
            let line = |text: &Option<String>| match text {
                Some(text) => format!("{text}{prefix}<{}>\n", text.replace('!', "!!")),
                None => format!("{prefix}null\n"),
            };
            let (joined, _) = concat_rows(&parts, rows.len(), b"\n");
            prop_assert_eq!(String::from_utf8(joined).unwrap(), rows.iter().map(line).collect::<String>());
        }
    }
}
