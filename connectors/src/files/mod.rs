//! Files: finding and opening them, and the formats that read and write them.

mod compression;
mod csv;
mod cursor;
mod follow;
mod format;
mod header;
pub mod json;
mod listing;
mod options;
mod output;
mod parquet;
mod publication;
mod records;
mod sequence;
mod source;
mod source_file;
mod staged;
mod stream;
mod target;
mod xlsx;

pub use csv::spreadsheet;
pub use format::format_of;
pub use listing::matching;
pub use output::CLOSED_PIPE;
pub(crate) use output::Send;
pub use records::read_records;
use weir_runtime::Registry;

pub(crate) fn register(registry: &mut Registry) {
    registry.sources.push(&source::KIND);
    registry.participants.extend([&staged::FILE, &publication::MOVE]);
    registry.targets.push(&target::KIND);
}
