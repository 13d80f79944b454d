//! A lookup's rows by key: as columns in memory if they fit, and otherwise packed, with what still does not fit on disk.

mod in_memory;
mod load;
mod packed;
mod partitions;
mod rows;

use std::sync::Arc;

use weir_expr::{Column, NO_ROW};
use weir_runtime::Fault;
use weir_runtime::source::Matches;

pub(crate) use in_memory::MemoryIndex;
pub(crate) use load::load;
pub(crate) use packed::{PackedIndex, PackedMatches};
pub(crate) use rows::{Layout, converted};

#[derive(Clone)]
pub(crate) enum Index {
    InMemory(Arc<MemoryIndex>),
    Packed(Arc<PackedIndex>),
}

/// The matches of some records.
pub(crate) enum Found {
    Ready(Matches),
    /// They are read as they are needed, since they may not fit in memory.
    Packed(PackedMatches),
}

/// What a `lookup` needs of each record's matches.
pub(crate) struct FirstMatches {
    pub columns: Arc<[Arc<Column>]>,
    /// The place in `columns` of the first, or [`NO_ROW`].
    pub places: Vec<u32>,
    pub counts: Vec<usize>,
}

impl Index {
    /// The matches of `len` records, given their keys, and their times for `as_of`.
    pub fn find(&self, keys: &[Arc<Column>], time: Option<&Column>, len: usize) -> Found {
        match self {
            Index::InMemory(index) => Found::Ready(index.find(keys, time, len)),
            Index::Packed(index) => Found::Packed(PackedMatches::new(index.clone(), keys, time, len)),
        }
    }
}

impl Found {
    /// Unless it `counts_all`, a count may stop at 1.
    pub fn into_firsts(self, counts_all: bool) -> Result<FirstMatches, Fault> {
        match self {
            Found::Packed(matches) => matches.into_firsts(counts_all),
            Found::Ready(Matches { columns, rows, ranges }) => Ok(FirstMatches {
                columns,
                places: ranges
                    .iter()
                    .map(|range| range.clone().next().map_or(NO_ROW, |at| rows[at as usize]))
                    .collect(),
                counts: ranges.iter().map(|range| range.len()).collect(),
            }),
        }
    }
}
