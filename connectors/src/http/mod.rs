//! HTTP APIs.

use weir_runtime::Registry;

pub(crate) fn register(_: &mut Registry) {}

pub fn post_webhook(
    _: &weir_runtime::config::Resolved,
    _: String,
    _: &weir_runtime::Cancel,
) -> Result<(), weir_runtime::Fault> {
    todo!()
}
