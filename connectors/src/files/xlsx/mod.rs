//! Workbooks.

mod cells;
mod merged;
mod numbers;
mod package;
mod read;
mod styles;
mod write;

pub(super) use merged::MergedCells;
pub(super) use read::SheetOptions;
use weir_runtime::source::SourceValues;

use super::format::Format;

pub(super) const FORMATS: &[Format] = &[Format {
    name: "xlsx",
    extensions: &["xlsx", "xlsm"],
    can_append: false,
    values: SourceValues::Cells,
    open: |content, options| read::open(content, &options.xlsx),
    writer: |setup, _| Some(write::writer(setup)),
}];
