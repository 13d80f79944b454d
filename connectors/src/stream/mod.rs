//! Message streams.

use weir_runtime::Registry;

pub(crate) fn register(_: &mut Registry) {}
