//! The options of a CSV source or target.

use std::sync::Arc;

use encoding_rs::Encoding;
use weir_expr::Notation;
use weir_runtime::Discovery;
use weir_runtime::config::{Diagnostic, Key, Node, Shape};

use crate::files::header::Heading;
use crate::files::options;

/// For reading and writing.
pub(in crate::files) const KEYS: &[Key] = &[
    Key::optional("delimiter", Shape::Text, "The character between fields, or `tab`. A source's is found in the file."),
    Key::optional("quote", Shape::Text, "The character round fields, or for a source `none`. Default: `\"`."),
    Key::optional(
        "header",
        Shape::Either(&[Shape::Flag, Shape::List(&Shape::Text)]),
        "`false` if there is no header: a source's columns are then `column_1` and so on, or a list can name them.",
    ),
    Key::optional("encoding", Shape::Text, "Such as `windows-1252`. Default: UTF-8, or what a byte-order mark says."),
    Key::optional("decimal", Shape::Text, "The decimal mark: `.` or `,`."),
    Key::optional("thousands", Shape::Text, "The mark between groups of digits."),
    Key::optional("date_format", Shape::Text, "A `strftime` pattern, such as `%d/%m/%Y`."),
    Key::optional(
        "nulls",
        Shape::List(&Shape::Scalar),
        "Texts that mean null, such as `NA`. A target writes the first.",
    ),
];

pub(in crate::files) const READING_KEYS: &[Key] = &[
    Key::optional(
        "skip_lines",
        Shape::Count(0),
        "The lines above the header. Without it, titles are found and skipped.",
    ),
    Key::optional("comment", Shape::Text, "Lines that start with this character are skipped."),
    Key::optional(
        "escape",
        Shape::Text,
        "The character, such as `\\`, that makes text of a quote, a delimiter, a line end or itself.",
    ),
];

const DELIMITERS: &[u8] = b",;\t|";

/// What the app file says; the rest is found in the file.
#[derive(Clone)]
pub(super) struct Options {
    pub delimiter: Option<u8>,
    /// The delimiter that the file's extension suggests.
    pub usual_delimiter: u8,
    pub quote: Option<u8>,
    pub comment: Option<u8>,
    pub escape: Option<u8>,
    pub heading: Heading,
    pub encoding: Option<&'static Encoding>,
    pub notation: Option<Arc<Notation>>,
    pub nulls: Vec<String>,
}

impl Options {
    pub fn plain(usual_delimiter: u8) -> Options {
        let (delimiter, comment, heading, encoding, notation, nulls) = Default::default();
        Options {
            delimiter,
            usual_delimiter,
            quote: Some(b'"'),
            comment,
            escape: None,
            heading,
            encoding,
            notation,
            nulls,
        }
    }

    pub fn possible_delimiters(&self) -> &[u8] {
        self.delimiter.as_ref().map_or(DELIMITERS, std::slice::from_ref)
    }

    pub fn bind(node: &Node, discovery: &mut Discovery, usual_delimiter: u8) -> Options {
        let mut character = |key: &str| match node.text(key)?.as_bytes() {
            b"tab" | b"\\t" => Some(b'\t'),
            [byte] if !b"\r\n".contains(byte) => Some(*byte),
            _ => discovery.report(Diagnostic::error(node.place_of(key), format!("`{key}` is one ASCII character"))),
        };
        let quote =
            if matches!(node.text("quote"), Some("" | "none")) { None } else { character("quote").or(Some(b'"')) };
        let (delimiter, comment) = (character("delimiter"), character("comment"));
        // A quote that is escaped by a quote is the standard form.
        let escape = character("escape").filter(|&escape| Some(escape) != quote);
        if escape.is_some_and(|escape| escape == delimiter.unwrap_or(usual_delimiter)) {
            discovery.note(Diagnostic::error(node.place_of("escape"), "`escape` and `delimiter` must differ"));
        }
        if delimiter.is_some() && delimiter == quote {
            discovery.note(Diagnostic::error(node.place_of("delimiter"), "`delimiter` and `quote` must differ"));
        }
        let nulls = node
            .get("nulls")
            .map_or(&[][..], |nulls| if nulls.is_null() { std::slice::from_ref(nulls) } else { nulls.items() });
        Options {
            delimiter,
            usual_delimiter,
            quote,
            comment,
            escape,
            heading: Heading::of(node),
            encoding: options::encoding(node, discovery),
            notation: options::notation(node, discovery),
            nulls: nulls.iter().filter_map(|null| Some(null.as_text()?.to_owned())).collect(),
        }
    }
}
