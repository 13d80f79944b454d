//! Keeps a spreadsheet from running the text of a CSV file that is meant for people.

use std::borrow::Cow;

use weir_expr::Decimal;

/// Whether a spreadsheet would take the text, less any apostrophes before it, for a formula.
fn looks_like_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['=', '+', '-', '@', '\t', '\r']) && Decimal::parse(text.as_bytes()).is_none()
}

/// The text, after an apostrophe if a spreadsheet would take it for a formula.
pub fn guarded(text: &str) -> Cow<'_, str> {
    if looks_like_formula(text) { format!("'{text}").into() } else { text.into() }
}

/// The text that [`guarded`] was given.
pub fn unguarded(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| looks_like_formula(rest)).unwrap_or(text)
}
