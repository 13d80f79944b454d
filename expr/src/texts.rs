//! A column of text: spans into one shared buffer, so that picking rows copies no text.

use std::sync::Arc;

use crate::{NO_ROW, Notation, Notations, bytes};

/// Where one text lies in its buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    pub const NULL: Span = Span { start: u32::MAX, len: 0 };

    #[inline]
    pub fn between(start: usize, end: usize) -> Span {
        Span { start: start as u32, len: (end - start) as u32 }
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.start == u32::MAX
    }

    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

/// Texts, some of which may be null.
#[derive(Clone, Debug, Default)]
pub struct Texts {
    pub buffer: Arc<String>,
    pub spans: Vec<Span>,
    pub notations: Notations,
}

impl Texts {
    /// The most text that one column can hold.
    pub const MAX_BYTES: usize = 3 << 30;

    /// Refuses a computed text of `size` bytes, after `before` others, that is past the limits.
    #[inline]
    pub fn check_size(size: usize, before: usize) -> Result<(), String> {
        let fits = size <= 64 << 20 && before + size <= Texts::MAX_BYTES;
        if fits { Ok(()) } else { Err("the text would be longer than the limit of 64 MiB".into()) }
    }

    pub fn new(buffer: Arc<String>, spans: Vec<Span>) -> Texts {
        Texts { buffer, spans, notations: Notations::default() }
    }

    /// The texts as a source spells them.
    pub fn in_notation(self, notation: &Option<Arc<Notation>>) -> Texts {
        Texts { notations: Notations::All(notation.clone()), ..self }
    }

    /// JSON values as a source spells its strings. Its numbers are real ones, which have one spelling.
    pub fn strings_in_notation(mut self, notation: &Option<Arc<Notation>>) -> Texts {
        if notation.is_some() {
            let of =
                |value: Option<&str>| notation.clone().filter(|_| value.is_some_and(|value| value.starts_with('"')));
            self.notations = Notations::Each(self.iter().map(of).collect());
        }
        self
    }

    /// Builds texts from a writer that appends each one's UTF-8, or returns `false` for null.
    #[inline]
    pub fn write_each<T>(
        items: impl ExactSizeIterator<Item = T>,
        mut write: impl FnMut(T, &mut Vec<u8>) -> bool,
    ) -> Texts {
        let mut buffer = Vec::with_capacity(items.len() * 24 + 64);
        let each = |item| {
            let start = buffer.len();
            if write(item, &mut buffer) { Span::between(start, buffer.len()) } else { Span::NULL }
        };
        let spans = items.map(each).collect();
        Texts::of_bytes(buffer, spans)
    }

    /// Texts whose bytes should be UTF-8.
    pub fn of_bytes(buffer: Vec<u8>, spans: Vec<Span>) -> Texts {
        match bytes::into_string(buffer) {
            Ok(buffer) => Texts::new(Arc::new(buffer), spans),
            Err((buffer, _)) => {
                let lossy = |span: &Span| buffer.get(span.range()).map(String::from_utf8_lossy);
                spans.iter().map(lossy).collect()
            }
        }
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn get(&self, at: usize) -> Option<&str> {
        self.buffer.get(self.spans[at].range())
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<&str>> + Clone {
        let buffer = self.buffer.as_str();
        self.spans.iter().map(move |span| buffer.get(span.range()))
    }

    /// As [`Texts::iter`], without the checks for character boundaries.
    #[inline]
    pub fn bytes(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> + Clone {
        let buffer = self.buffer.as_bytes();
        self.spans.iter().map(move |span| buffer.get(span.range()))
    }

    /// The first `N` bytes of a text and of what follows it, unless it is null or too near the buffer's end.
    #[inline(always)]
    pub(crate) fn start_of<const N: usize>(buffer: &[u8], span: Span) -> Option<[u8; N]> {
        buffer.get(span.start as usize..span.start as usize + N)?.try_into().ok()
    }

    /// Whether each text equals the one at its place in `other`. Short ones need no branch on their bytes.
    pub(crate) fn equals(&self, other: &Texts) -> impl Iterator<Item = bool> {
        let ours = self.buffer.as_bytes();
        let theirs = other.buffer.as_bytes();
        self.spans.iter().zip(&other.spans).map(move |(&a, &b)| {
            match (Texts::start_of(ours, a), Texts::start_of(theirs, b)) {
                (Some(our), Some(their)) if a.len.min(b.len) <= 16 => {
                    (a.len == b.len)
                        & ((u128::from_le_bytes(our) ^ u128::from_le_bytes(their)).trailing_zeros() / 8 >= a.len)
                }
                _ => ours.get(a.range()) == theirs.get(b.range()),
            }
        })
    }

    /// Other spans into the same buffer, each for the text at its place.
    pub fn with_spans(&self, spans: Vec<Span>) -> Texts {
        Texts { buffer: self.buffer.clone(), spans, notations: self.notations.clone() }
    }

    /// The same texts in a buffer of their own, end to end.
    pub fn compacted(&self) -> Texts {
        let from = self.buffer.as_bytes();
        let size = self.text_bytes();
        let follows = |end: u32, span: &Span| (span.start == end || span.is_null()).then_some(end + span.len);
        if size == from.len() && self.spans.iter().try_fold(0, follows).is_some() {
            return self.clone();
        }
        let mut buffer = vec![0; size + 32];
        let mut spans = self.spans.clone();
        let mut end = 0;
        let out = &mut buffer[..];
        for span in &mut spans {
            let start = if span.is_null() { 0 } else { span.start as usize };
            let len = span.len as usize;
            // A block of a fixed size is quicker to copy than the exact length, and the next text overwrites the rest.
            if let Some(block) = from.get(start..start + 32) {
                out[end..end + 32].copy_from_slice(block);
            }
            if len > 32 || start + 32 > from.len() {
                out[end..end + len].copy_from_slice(&from[start..start + len]);
            }
            span.start = if span.is_null() { span.start } else { end as u32 };
            end += len;
        }
        buffer.truncate(size);
        Texts { notations: self.notations.clone(), ..Texts::of_bytes(buffer, spans) }
    }

    pub(crate) fn take(&self, places: &[u32]) -> Texts {
        let pick = |&at: &u32| if at == NO_ROW { Span::NULL } else { self.spans[at as usize] };
        Texts {
            buffer: self.buffer.clone(),
            spans: places.iter().map(pick).collect(),
            notations: self.notations.take(places),
        }
    }

    /// The first text, `len` times.
    pub(crate) fn repeat(&self, len: usize) -> Texts {
        // Room after the text lets it be read in whole blocks.
        let buffer = Arc::new(format!("{}{}", self.get(0).unwrap_or_default(), " ".repeat(64)));
        let span = if self.spans[0].is_null() { Span::NULL } else { Span { start: 0, ..self.spans[0] } };
        Texts::new(buffer, vec![span; len])
    }

    /// Copies `other`'s texts to the end of this buffer, and gives each one's new span to `place`.
    fn adopt(&mut self, other: &Texts, mut place: impl FnMut(&mut Vec<Span>, usize, Span)) {
        if self.buffer.is_empty() {
            self.buffer = other.buffer.clone();
        }
        if Arc::ptr_eq(&self.buffer, &other.buffer) {
            other.spans.iter().enumerate().for_each(|(at, span)| place(&mut self.spans, at, *span));
            return;
        }
        if Arc::get_mut(&mut self.buffer).is_none() {
            *self = self.compacted();
        }
        let buffer = Arc::make_mut(&mut self.buffer);
        for (at, text) in other.iter().enumerate() {
            let span = text.map_or(Span::NULL, |text| {
                buffer.push_str(text);
                Span::between(buffer.len() - text.len(), buffer.len())
            });
            place(&mut self.spans, at, span);
        }
    }

    pub(crate) fn append(&mut self, other: &Texts) {
        self.notations.put(self.len(), self.len()..self.len() + other.len(), &other.notations);
        self.adopt(other, |spans, _, span| spans.push(span));
    }

    pub(crate) fn scatter(&mut self, places: &[u32], other: &Texts) {
        self.notations.put(self.len(), places.iter().map(|&at| at as usize), &other.notations);
        let room = self.buffer.capacity();
        self.adopt(other, |spans, at, span| spans[places[at] as usize] = span);
        // A loop overwrites the same places again and again; shed the old texts whenever the buffer has had to grow.
        if self.buffer.capacity() > room.max(1 << 20) && self.buffer.len() > 2 * self.text_bytes() {
            *self = self.compacted();
        }
    }

    /// The total length of the texts.
    pub fn text_bytes(&self) -> usize {
        self.spans.iter().map(|span| span.len as usize).sum()
    }
}

impl<T: AsRef<str>> FromIterator<Option<T>> for Texts {
    fn from_iter<I: IntoIterator<Item = Option<T>>>(items: I) -> Texts {
        let mut builder = TextsBuilder::default();
        items.into_iter().for_each(|text| builder.push(text.as_ref().map(AsRef::as_ref)));
        builder.finish()
    }
}

/// Builds [`Texts`] one at a time.
#[derive(Default)]
pub struct TextsBuilder {
    buffer: String,
    spans: Vec<Span>,
}

impl TextsBuilder {
    #[inline]
    pub fn push(&mut self, text: Option<&str>) {
        self.write(|out| text.map(|text| out.push_str(text)).is_some());
    }

    /// Adds what `write` appends, or null if it returns `false`.
    #[inline]
    pub fn write(&mut self, write: impl FnOnce(&mut String) -> bool) {
        let start = self.buffer.len();
        if write(&mut self.buffer) {
            self.spans.push(Span::between(start, self.buffer.len()));
        } else {
            self.buffer.truncate(start);
            self.spans.push(Span::NULL);
        }
    }

    pub fn finish(self) -> Texts {
        Texts::new(Arc::new(self.buffer), self.spans)
    }
}
