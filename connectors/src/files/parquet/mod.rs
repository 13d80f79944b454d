//! Parquet.

use super::format::Format;

pub(super) const FORMATS: &[Format] = &[];
