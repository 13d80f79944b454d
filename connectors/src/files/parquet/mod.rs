//! Parquet.

mod arrays;
mod column_groups;
mod kinds;
mod read;
mod schema;
mod widths;
mod write;

pub(super) use read::ParquetOptions;
use weir_runtime::source::SourceValues;

use super::format::Format;

pub(super) const FORMATS: &[Format] = &[Format {
    name: "parquet",
    extensions: &["parquet", "pq"],
    can_append: false,
    values: SourceValues::Typed,
    open: |content, options| read::open(content, &options.parquet),
    writer: |setup, _| Some(Box::new(write::ParquetWriter::new(setup.columns))),
}];
