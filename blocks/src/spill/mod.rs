//! Keys and values that outgrow memory, and are still found by key with about one read of the disk.
//!
//! A [`SpillTable`] is for state that changes as records pass. It is made of [hashed runs](run), which never change.

mod bloom;
pub(crate) mod run;
mod table;

pub(crate) use table::SpillTable;
