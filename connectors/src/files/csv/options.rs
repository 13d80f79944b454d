//! The options of a CSV source or target.

use weir_runtime::Binder;
use weir_runtime::config::{Diagnostic, Key, Node, Shape};

use super::Dialect;

/// For reading and writing.
pub(in crate::files) const KEYS: &[Key] = &[
    Key::optional("delimiter", Shape::Text, "The character between fields, or `tab`."),
    Key::optional("quote", Shape::Text, "The character round fields. Default: `\"`."),
];

pub(in crate::files) const READING_KEYS: &[Key] = &[];

/// What the app file says; the rest is found in the file.
#[derive(Clone, Default)]
pub(super) struct Options {
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
}

impl Options {
    pub fn bind(node: &Node, binder: &mut Binder, delimiter: Option<u8>) -> Options {
        let mut character = |key: &str| match node.text(key)?.as_bytes() {
            b"tab" | b"\\t" => Some(b'\t'),
            [byte] if !b"\r\n".contains(byte) => Some(*byte),
            _ => binder.report(Diagnostic::error(node.place_of(key), format!("`{key}` is one ASCII character"))),
        };
        Options { delimiter: character("delimiter").or(delimiter), quote: character("quote") }
    }

    pub fn dialect(&self) -> Dialect {
        Dialect { delimiter: self.delimiter.unwrap_or(b','), quote: self.quote.or(Some(b'"')) }
    }
}
