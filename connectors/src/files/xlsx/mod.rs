//! Workbooks.

mod cells;
mod read;
mod write;

use weir_runtime::config::{Key, Shape};

use super::format::Format;

pub(super) const FORMATS: &[Format] = &[Format {
    name: "xlsx",
    extensions: &["xlsx", "xlsm"],
    can_append: false,
    reading: read::bind,
    writing: |node, _, columns, _| Some(write::bind(node, columns)),
}];

/// The options of a workbook, to read or to write.
pub(super) const KEYS: &[Key] = &[Key::optional(
    "sheet",
    Shape::Text,
    "A workbook's sheet, by name or by number from 1. Default: the first that is not hidden.",
)];
