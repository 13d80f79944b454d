//! Groups and rows on disk, divided by the hash of their keys. Each is numbered as it comes.

use std::sync::Arc;

use weir_expr::Column;
use weir_expr::key::{self, KeyList};
use weir_runtime::{Fault, MemoryBudget};

use super::Layout;
use super::layout::pack_rows;
use super::pages::{Content, Merge, PageFile, PagedRows};
use super::table::GroupState;

/// Each division goes by another byte of the hash, so there can be this many.
pub(super) const MOST_DEPTH: u32 = u64::BITS / u8::BITS;
/// The parts that a partition is divided into when it does not fit in memory.
const PARTS: usize = 16;

pub(super) struct Partitions {
    pub layout: Arc<Layout>,
    pub lists: Vec<PagedRows>,
    page_bytes: usize,
    next_number: u64,
}

#[inline]
fn place_of(key: &[u8], depth: u32, partitions: usize) -> usize {
    let byte = (key::hash(key) >> (depth * u8::BITS)) as u8;
    (usize::from(byte) * partitions) >> u8::BITS
}

impl Partitions {
    pub fn new(layout: Arc<Layout>, memory: &MemoryBudget) -> Result<Partitions, Fault> {
        let file = PageFile::new(memory)?;
        let count = (memory.limit() / 8 / file.page_bytes).clamp(4, Merge::MOST_LISTS);
        let lists = (0..count).map(|_| file.rows()).collect();
        Ok(Partitions { layout, lists, page_bytes: file.page_bytes, next_number: 0 })
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        self.lists.len() * self.page_bytes
    }

    pub fn add_rows(&mut self, columns: &[Column]) -> Result<(), Fault> {
        let keys = KeyList::of_rows(&self.layout.key_columns(columns), columns[0].len());
        let layout = self.layout.clone();
        pack_rows(&layout.rows, columns, |at, row| self.push(Content::Rows, keys.get(at), row))
    }

    pub fn add_groups(&mut self, state: &GroupState) -> Result<(), Fault> {
        let keys = KeyList::of_rows(&state.summaries.key_columns(), state.len());
        self.layout.clone().pack_groups(state, |at, row| self.push(Content::Groups, keys.get(at), row))
    }

    #[inline]
    fn push(&mut self, content: Content, key: &[u8], row: &[u8]) -> Result<(), Fault> {
        let place = place_of(key, 0, self.lists.len());
        self.next_number += 1;
        self.lists[place].push(content, self.next_number, row)
    }
}

/// Divides a partition into those of the next `depth`.
pub(super) fn divide(
    partition: &PagedRows,
    depth: u32,
    layout: &Layout,
    memory: &MemoryBudget,
) -> Result<Vec<PagedRows>, Fault> {
    let file = PageFile::new(memory)?;
    let mut parts: Vec<PagedRows> = (0..PARTS).map(|_| file.rows()).collect();
    partition.read(|content, numbers, rows| {
        let keys = match content {
            Content::Rows => KeyList::of_rows(&layout.key_columns(&layout.rows.read(&mut rows.clone())), rows.len()),
            Content::Groups => {
                KeyList::of_rows(&layout.unpack_groups(rows.clone()).summaries.key_columns(), rows.len())
            }
        };
        for (at, (&number, row)) in numbers.iter().zip(rows).enumerate() {
            parts[place_of(keys.get(at), depth, PARTS)].push(content, number, row)?;
        }
        Ok(true)
    })?;
    parts.iter_mut().try_for_each(PagedRows::flush)?;
    Ok(parts)
}
