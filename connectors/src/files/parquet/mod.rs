//! Parquet.

mod arrays;
mod kinds;
mod read;
mod schema;
mod stripes;
mod widths;
mod write;

use std::sync::Arc;

use super::format::Format;

pub(super) const FORMATS: &[Format] = &[Format {
    name: "parquet",
    extensions: &["parquet", "pq"],
    can_append: false,
    reading: |node, _| Some(Arc::new(read::Parquet::bind(node))),
    writing: |_, _, columns, _| Some(Box::new(write::ParquetWriting::new(columns))),
}];
