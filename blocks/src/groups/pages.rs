//! Numbered rows of bytes in a spill file, and their merge by number.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use weir_expr::varint;
use weir_runtime::{Fault, MemoryBudget, Payload, SpillFile};

use super::{SLICE, SLICE_BYTES};

/// What the rows of a page are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    /// Values for a group, or its results.
    Rows,
    /// All that is kept of a group so far.
    Groups,
}

struct Page {
    offset: u64,
    len: usize,
    content: Content,
}

/// A spill file that several lists of rows write their pages to.
#[derive(Clone)]
pub(super) struct PageFile {
    file: Arc<SpillFile>,
    pub page_bytes: usize,
}

impl PageFile {
    pub fn new(memory: &MemoryBudget) -> Result<PageFile, Fault> {
        let page_bytes = (memory.limit() / 2048).clamp(256, 64 << 10);
        Ok(PageFile { file: Arc::new(memory.spill_file()?), page_bytes })
    }

    pub fn rows(&self) -> PagedRows {
        PagedRows { file: self.clone(), pages: Vec::new(), buffer: Vec::new(), content: Content::Rows }
    }
}

/// Rows in the order in which they were pushed, each after its number and its length.
pub(super) struct PagedRows {
    file: PageFile,
    pages: Vec<Page>,
    /// The page that is being filled, and what it holds.
    buffer: Vec<u8>,
    content: Content,
}

impl PagedRows {
    #[inline]
    pub fn push(&mut self, content: Content, number: u64, row: &[u8]) -> Result<(), Fault> {
        const MOST_FRAME_BYTES: usize = 20;
        if content != self.content || self.buffer.len() + row.len() + MOST_FRAME_BYTES > self.buffer.capacity() {
            self.write_page()?;
            self.buffer.shrink_to(self.file.page_bytes);
            self.buffer.reserve_exact(self.file.page_bytes);
            self.content = content;
        }
        varint::write(number, &mut self.buffer);
        varint::write_bytes(row, &mut self.buffer);
        Ok(())
    }

    fn write_page(&mut self) -> Result<(), Fault> {
        if !self.buffer.is_empty() {
            let offset = self.file.file.append(&self.buffer)?;
            self.pages.push(Page { offset, len: self.buffer.len(), content: self.content });
            self.buffer.clear();
        }
        Ok(())
    }

    /// Lets every row so far be read, and frees its memory.
    pub fn flush(&mut self) -> Result<(), Fault> {
        self.write_page()?;
        self.buffer = Vec::new();
        Ok(())
    }

    fn read_page(&self, page: &Page, bytes: &mut Vec<u8>) -> Result<(), Fault> {
        bytes.resize(page.len, 0);
        self.file.file.read_at(page.offset, bytes)
    }

    /// Gives the content, numbers and rows of each page, until `give` returns false. Returns whether it gave them all.
    pub fn read(
        &self,
        mut give: impl FnMut(Content, &[u64], Vec<&[u8]>) -> Result<bool, Fault>,
    ) -> Result<bool, Fault> {
        let mut bytes = Vec::new();
        let mut numbers = Vec::new();
        for page in &self.pages {
            self.read_page(page, &mut bytes)?;
            let mut rest = &bytes[..];
            let mut rows = Vec::with_capacity(numbers.len());
            numbers.clear();
            while !rest.is_empty() {
                numbers.push(varint::read(&mut rest));
                rows.push(varint::read_bytes(&mut rest));
            }
            if !give(page.content, &numbers, rows)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

struct Reader {
    rows: PagedRows,
    next_page: usize,
    page: Vec<u8>,
    at: usize,
}

impl Reader {
    /// Moves past the next row's number, and returns it.
    fn next_number(&mut self) -> Result<Option<u64>, Fault> {
        if self.at == self.page.len() {
            let Some(page) = self.rows.pages.get(self.next_page) else { return Ok(None) };
            self.page.shrink_to(page.len);
            self.rows.read_page(page, &mut self.page)?;
            self.next_page += 1;
            self.at = 0;
        }
        let mut rest = &self.page[self.at..];
        let number = varint::read(&mut rest);
        self.at = self.page.len() - rest.len();
        Ok(Some(number))
    }

    fn next_row(&mut self) -> &[u8] {
        let mut rest = &self.page[self.at..];
        let row = varint::read_bytes(&mut rest);
        self.at = self.page.len() - rest.len();
        row
    }
}

/// The rows of several flushed lists, each in rising order, by their numbers.
pub(super) struct Merge {
    readers: Vec<Reader>,
    /// Each reader's next number, above its place in the low byte. One word compares faster than a pair.
    next: BinaryHeap<Reverse<u64>>,
}

impl Merge {
    pub const MOST_LISTS: usize = 1 << u8::BITS;

    pub fn new(lists: Vec<PagedRows>) -> Result<Merge, Fault> {
        let mut merge = Merge { readers: Vec::new(), next: BinaryHeap::new() };
        for (rows, place) in lists.into_iter().zip(0..) {
            let reader = merge.readers.push_mut(Reader { rows, next_page: 0, page: Vec::new(), at: 0 });
            merge.next.extend(reader.next_number()?.map(|number| Reverse(number << u8::BITS | place)));
        }
        Ok(merge)
    }

    /// Gives the next row, with its number. Returns false at the end.
    #[inline]
    pub fn give_next(&mut self, give: impl FnOnce(u64, &[u8]) -> Result<(), Fault>) -> Result<bool, Fault> {
        let Some(mut least) = self.next.peek_mut() else { return Ok(false) };
        let place = least.0 as u8;
        let reader = &mut self.readers[usize::from(place)];
        give(least.0 >> u8::BITS, reader.next_row())?;
        match reader.next_number()? {
            Some(number) => *least = Reverse(number << u8::BITS | u64::from(place)),
            None => drop(PeekMut::pop(least)),
        }
        Ok(true)
    }

    /// Unpacks the next few thousand rows, if there are any.
    pub fn next_slice<T>(&mut self, unpack: impl FnOnce(Vec<&[u8]>) -> T) -> Result<Option<T>, Fault> {
        let mut data = Vec::new();
        let mut ends = Vec::new();
        let mut has_more = true;
        while has_more && ends.len() < SLICE && data.len() < SLICE_BYTES {
            has_more = self.give_next(|_, row| {
                data.extend_from_slice(row);
                ends.push(data.len());
                Ok(())
            })?;
        }
        let rows = Payload::Bytes { data, ends };
        Ok((!rows.is_empty()).then(|| unpack((0..rows.len()).map(|at| rows.bytes(at..at + 1)).collect())))
    }
}
