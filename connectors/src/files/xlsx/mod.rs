//! Workbooks.

mod cells;
mod merged;
mod numbers;
mod package;
mod read;
mod styles;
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

pub(super) const READING_KEYS: &[Key] = &[Key::optional(
    "merged",
    Shape::Word(&["fill", "first"]),
    "Whether the value of merged cells goes to each of them or only to the first. Without it, they are a fault.",
)];
