//! Files: finding and opening them, and the formats that read and write them.

mod adapter;
mod at;
mod compression;
mod csv;
mod cursor;
mod extension;
mod file_id;
mod follow;
mod format;
mod header;
pub mod json;
mod late_keys;
mod listing;
mod offset;
mod options;
mod output;
mod parquet;
mod partitions;
mod publish;
mod readings;
mod records;
mod rotation;
mod sequence;
mod shard;
mod signature;
mod source;
mod source_file;
mod stream;
mod target;
mod unchanged;
mod xlsx;

pub use csv::spreadsheet;
pub use format::format_of;
pub(crate) use late_keys::{ask_for_late_keys, ask_for_these_keys};
pub use listing::matching;
pub use publish::CLOSED_PIPE;
pub(crate) use publish::{Spool, SpoolWriter};
pub use records::read_records;
use weir_runtime::Registry;

pub(crate) fn register(registry: &mut Registry) {
    registry.sources.push(&source::KIND);
    registry.participants.extend([&publish::FILE, &publish::MOVE, &publish::PIPE]);
    registry.targets.push(&target::KIND);
}
