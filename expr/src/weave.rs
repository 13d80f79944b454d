//! Joins columns of text row by row: the inner loop of every text format, of `&` and of keys.

use std::sync::Arc;

use crate::{Span, Texts};

/// The start of a span whose text is the next in [`Strand::aside`].
const ASIDE: u32 = u32::MAX - 1;
/// Texts are copied in blocks of up to this size and then cut, which is quicker than a copy of the exact length.
const WIDEST: usize = 64;
const GAP: usize = WIDEST + 24;
/// As many rows as stay in the nearest cache.
const BAND: usize = 64;

/// One column of the result.
pub struct Strand {
    buffer: Arc<String>,
    spans: Vec<Span>,
    /// The texts that stand in for some of the buffer's, end to end.
    aside: Vec<u8>,
    /// What goes before a text, and what stands for a null.
    leads: [Vec<u8>; 2],
    /// What goes after a text.
    closing: Option<u8>,
}

impl Strand {
    /// The texts as they are, with nothing for null.
    pub fn new(texts: Texts) -> Strand {
        Strand { buffer: texts.buffer, spans: texts.spans, aside: Vec::new(), leads: Default::default(), closing: None }
    }

    /// The texts, with what `escape` writes in place of each that has a special byte.
    #[inline]
    pub fn escaped(mut texts: Texts, is_special: impl Fn(u8) -> bool, escape: impl Fn(&str, &mut Vec<u8>)) -> Strand {
        // With no early exit inside a block, this compiles to vector compares.
        let has_special = |bytes: &[u8]| bytes.iter().fold(false, |found, &byte| found | is_special(byte));
        let is_clean = |texts: &Texts| !texts.buffer.as_bytes().chunks(256).any(has_special);
        if texts.buffer.len() <= 2 * texts.text_bytes() && is_clean(&texts) {
            return Strand::new(texts);
        }
        texts = texts.compacted();
        let (mut strand, mut row) = (Strand::new(texts.clone()), 0);
        let (blocks, tail) = texts.buffer.as_bytes().as_chunks::<32>();
        let marked = blocks.iter().map(|block| has_special(block)).chain([has_special(tail)]);
        for (number, _) in marked.enumerate().filter(|(_, is_marked)| *is_marked) {
            while let Some(span) =
                texts.spans.get(row).filter(|span| span.is_null() || span.range().start < 32 * number + 32)
            {
                let is_near =
                    |text: &&str| span.range().end > 32 * number && text.as_bytes().chunks(256).any(has_special);
                if let Some(text) = texts.get(row).filter(is_near) {
                    strand.replace(row, |out| escape(text, out));
                }
                row += 1;
            }
        }
        strand
    }

    /// Puts what `write` appends in a row's place. Rows are replaced in rising order.
    pub fn replace(&mut self, row: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.aside.len();
        write(&mut self.aside);
        self.spans[row] = Span { start: ASIDE, len: (self.aside.len() - start) as u32 };
    }

    /// Puts each text between two bytes.
    pub fn between(mut self, opening: u8, closing: u8) -> Strand {
        self.leads[0].push(opening);
        Strand { closing: Some(closing), ..self }
    }

    pub fn or_null(mut self, null: &[u8]) -> Strand {
        self.leads[1].extend(null);
        self
    }

    /// Puts `lead` before each text and each null.
    pub fn after(mut self, lead: &[u8]) -> Strand {
        self.leads.iter_mut().for_each(|own| drop(own.splice(..0, lead.iter().copied())));
        self
    }
}

/// Where a strand has got to in the rows of a band.
struct Pen<'a> {
    strand: &'a Strand,
    aside: &'a [u8],
    /// The size of the blocks that suit its texts.
    width: usize,
    has_null: bool,
    /// For a text and for a null: the first bytes of its lead, and how many bytes go round it.
    leads: [([u8; 16], usize, usize); 2],
}

impl<'a> Pen<'a> {
    fn new(strand: &'a Strand) -> Pen<'a> {
        let lead = |at: usize| {
            let bytes = &strand.leads[at];
            let closes = usize::from(at == 0 && strand.closing.is_some());
            (std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)), bytes.len(), closes)
        };
        let (lens, has_null) =
            strand.spans.iter().fold((0, false), |(lens, null), span| (lens | span.len, null | span.is_null()));
        let width = (lens as usize + 1).next_power_of_two();
        Pen { strand, aside: &strand.aside, width, has_null, leads: [lead(0), lead(1)] }
    }

    fn measure(&self, sizes: &mut [usize]) {
        let [text, null] = self.leads.map(|(_, lead, closes)| lead + closes);
        for (size, span) in sizes.iter_mut().zip(&self.strand.spans) {
            *size += span.len as usize + if span.is_null() { null } else { text };
        }
    }

    /// Writes the texts from row `first` on, each at its place, which it moves on.
    #[inline(never)]
    fn write<const N: usize, const HAS_NULL: bool>(&mut self, first: usize, places: &mut [usize], out: &mut [u8]) {
        let (buffer, closing, [text, null]) =
            (self.strand.buffer.as_bytes(), self.strand.closing.unwrap_or(0), self.leads);
        let (blocks, leads) = (if text.1.max(null.1) <= 16 { buffer } else { &[] }, [text, null]);
        for (place, span) in places.iter_mut().zip(&self.strand.spans[first..]) {
            let is_null = HAS_NULL && span.is_null();
            let (start, len) = (if is_null { 0 } else { span.start as usize }, span.len as usize);
            let (lead, lead_len, closes) = if HAS_NULL { leads[usize::from(is_null)] } else { text };
            let to = &mut out[*place..];
            *place += lead_len + len + closes;
            match (to.get_mut(..17 + N), blocks.get(start..start + N)) {
                (Some(to), Some(block)) if len <= N => {
                    to[..16].copy_from_slice(&lead);
                    to[lead_len.min(16)..][..N].copy_from_slice(block);
                    to[lead_len.min(16) + len] = closing;
                }
                _ => self.write_exactly(*span, to),
            }
        }
    }

    /// The text of the next row, which has this span.
    #[inline]
    fn text(&mut self, span: Span) -> &'a [u8] {
        let text = if span.start == ASIDE {
            self.aside.split_off(..span.len as usize)
        } else {
            self.strand.buffer.as_bytes().get(span.range())
        };
        text.unwrap_or_default()
    }

    #[inline(never)]
    fn write_exactly(&mut self, span: Span, out: &mut [u8]) {
        let (lead, text) = (&self.strand.leads[usize::from(span.is_null())], self.text(span));
        out[..lead.len()].copy_from_slice(lead);
        out[lead.len()..][..text.len()].copy_from_slice(text);
        out[lead.len() + text.len()] = self.strand.closing.unwrap_or(0);
    }
}

/// Each of `len` rows' texts and then `ending`, all end to end; and where each row ends.
///
/// A band of rows is written a strand at a time, with a gap after each row for what a block copies too much. Then
/// the gaps are closed.
pub fn weave(strands: &[Strand], len: usize, ending: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut pens, mut ends): (Vec<_>, _) = (strands.iter().map(Pen::new).collect(), vec![ending.len(); len]);
    pens.iter().for_each(|pen| pen.measure(&mut ends));
    // Long texts that start their rows are spared the way through the band.
    let is_long = |pen: &Pen| pen.width > WIDEST && pen.strand.leads.iter().all(Vec::is_empty);
    let mut opening = pens.first().is_some_and(is_long).then(|| pens.remove(0));
    let (mut data, mut band) = (Vec::with_capacity(ends.iter().sum::<usize>() + GAP), Vec::new());
    for (sizes, first) in ends.chunks_mut(BAND).zip((0..).step_by(BAND)) {
        let (mut places, mut room) = ([0; BAND], 0);
        let places = &mut places[..sizes.len()];
        let openings = opening.as_ref().map_or(&[][..], |pen| &pen.strand.spans[first..]);
        for (at, (place, size)) in places.iter_mut().zip(&mut *sizes).enumerate() {
            *size -= openings.get(at).map_or(0, |span| span.len as usize);
            (*place, room) = (room, room + *size + GAP);
        }
        band.resize(band.len().max(room), 0);
        for pen in &mut pens {
            let write = match (pen.width, pen.has_null) {
                (..=16, false) => Pen::write::<16, false>,
                (..=16, true) => Pen::write::<16, true>,
                (32, false) => Pen::write::<32, false>,
                (_, false) => Pen::write::<WIDEST, false>,
                (_, true) => Pen::write::<WIDEST, true>,
            };
            write(pen, first, places, &mut band);
        }
        for (at, &byte) in ending.iter().enumerate() {
            places.iter().for_each(|place| band[place + at] = byte);
        }
        for (at, (place, size)) in places.iter().zip(sizes).enumerate() {
            if let Some(pen) = &mut opening {
                data.extend_from_slice(pen.text(openings[at]));
            }
            crate::bytes::append(&mut data, &band, place + ending.len() - *size, *size);
            *size = data.len();
        }
    }
    (data, ends)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_joining_each_row_would() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let (len, longest) = (random.usize(..40), random.usize(1..100));
            let mut text =
                || (0..random.usize(..longest)).map(|_| if random.u8(..60) == 0 { '!' } else { 'a' }).collect();
            let rows: Vec<Option<String>> = (0..len).map(|row| (row % 7 != 3).then(&mut text)).collect();
            let (texts, lead) = (rows.iter().cloned().collect::<Texts>(), "k".repeat(longest / 4));
            let escaped = Strand::escaped(
                texts.clone(),
                |byte| byte == b'!',
                |text, out| out.extend(text.replace('!', "!!").bytes()),
            );
            let strands = [Strand::new(texts), escaped.between(b'<', b'>').or_null(b"null").after(lead.as_bytes())];
            let line = |text: &Option<String>| match text {
                Some(text) => format!("{text}{lead}<{}>\n", text.replace('!', "!!")),
                None => format!("{lead}null\n"),
            };
            assert_eq!(
                String::from_utf8(weave(&strands, len, b"\n").0).unwrap(),
                rows.iter().map(line).collect::<String>()
            );
        }
    }
}
