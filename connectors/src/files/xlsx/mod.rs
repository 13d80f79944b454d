//! Workbooks.

use super::format::Format;

pub(super) const FORMATS: &[Format] = &[];
use weir_runtime::config::Key;

/// The options of a workbook, to read or to write.
pub(super) const KEYS: &[Key] = &[];
