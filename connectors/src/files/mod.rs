//! Files: finding and opening them, and the formats that read and write them.

mod csv;
mod format;
pub mod json;
mod options;
mod output;
mod parquet;
mod records;
mod source;
mod source_file;
mod stream;
mod target;
mod xlsx;

pub use output::CLOSED_PIPE;
pub use records::read_records;
use weir_runtime::Registry;

pub(crate) fn register(registry: &mut Registry) {
    registry.sources.push(&source::KIND);
    registry.targets.push(&target::KIND);
}
