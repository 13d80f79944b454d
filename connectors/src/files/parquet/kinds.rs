//! What happens when a later file stores a column in another type than the first.

use weir_expr::{Column, Failures, Type, convert};

/// Whether values of one type can be given as the other with no declaration. Text is no number, since `01234` would
/// change, and a time with a zone is not one without.
pub(super) fn are_alike(stored: Type, wanted: Type) -> bool {
    let is_local_time = |ty: Type| matches!(ty, Type::Date | Type::Timestamp);
    stored == wanted
        || wanted.is_loose()
        || (stored.is_number() && wanted.is_number())
        || (is_local_time(stored) && is_local_time(wanted))
}

/// Converts a column to a type that is alike. A value that would change is listed in `failures`.
pub(super) fn convert_exactly(stored: &Column, to: Type, failures: &mut Failures) -> Column {
    let mut failed = Vec::new();
    let converted = convert::widen(stored, to, &mut failed);
    if to.is_loose() {
        failures.append(&mut failed);
        return converted;
    }
    let back = convert::convert(&converted, stored.ty, &mut failed);
    for row in (0..stored.len()).filter(|&row| !stored.is_null(row) && back.value(row) != stored.value(row)) {
        let value = stored.value(row);
        failures.push((
            row as u32,
            format!("{value} does not fit {to}, its type in the first file; choose one under `types`"),
        ));
    }
    converted
}
