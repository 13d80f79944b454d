//! Making a value safe for its place in a template.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// How values are made safe for their place.
#[derive(Clone, Copy, PartialEq)]
pub enum Escape {
    None,
    /// Percent-encoded, unless the value is the whole template.
    Url,
}

impl Escape {
    /// A value that is a part of its place.
    pub fn apply(self, value: &str) -> String {
        if self == Escape::Url { utf8_percent_encode(value, UNRESERVED).to_string() } else { value.to_owned() }
    }
}
