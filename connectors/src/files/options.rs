//! The options that more than one format takes.

use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, WINDOWS_874, WINDOWS_1252, WINDOWS_1254};
use weir_expr::Notation;
use weir_runtime::config::{Diagnostic, Node};
use weir_runtime::{Discovery, ValueFormat};

/// What a named encoding lacks of the wider one that stands in for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subset {
    Whole,
    /// ASCII, for which UTF-8 stands in.
    Ascii,
    /// A part of ISO 8859, for which a Windows code page stands in. The page has more letters at 0x80 to 0x9F.
    Iso8859,
}

impl Subset {
    pub fn of(name: &str, encoding: &'static Encoding) -> Subset {
        let is_code_page = [WINDOWS_1252, WINDOWS_1254, WINDOWS_874].contains(&encoding);
        if is_ascii(name) {
            Subset::Ascii
        } else if is_code_page && !name.ends_with(encoding.name().trim_start_matches("windows-")) {
            Subset::Iso8859
        } else {
            Subset::Whole
        }
    }

    pub fn has(self, encoded: &[u8]) -> bool {
        match self {
            Subset::Whole => true,
            Subset::Ascii => encoded.is_ascii(),
            Subset::Iso8859 => !encoded.iter().any(|byte| (0x80..0xa0).contains(byte)),
        }
    }
}

fn is_ascii(name: &str) -> bool {
    ["ascii", "usascii", "ansix3.41968"].contains(&name.trim().to_lowercase().replace(['-', '_'], "").as_str())
}

/// The `encoding`, if one is named.
pub(super) fn encoding(node: &Node, discovery: &mut Discovery) -> Option<&'static Encoding> {
    let name = node.text("encoding")?;
    // The library would take it for windows-1252, in which no byte is wrong.
    if is_ascii(name) {
        return Some(UTF_8);
    }
    let labels =
        [name.to_owned(), name.replace('_', "-").trim_end_matches("-sig").into(), name.replace(['-', '_'], "")];
    labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())).or_else(|| {
        let mistake = Diagnostic::error(node.place_of("encoding"), format!("there is no encoding `{name}`"));
        discovery.report(mistake.help("common ones are utf-8, utf-16le, windows-1252, iso-8859-2 and shift_jis"))
    })
}

/// What `decimal`, `thousands` and `date_format` say, if anything.
pub(super) fn notation(node: &Node, discovery: &mut Discovery) -> Option<Arc<Notation>> {
    let mut mark = |key: &str, marks: &str| {
        node.text(key)?.parse().ok().filter(|mark: &char| marks.contains(*mark)).or_else(|| {
            let marks: Vec<String> = marks.chars().map(|mark| format!("\"{mark}\"")).collect();
            discovery.report(Diagnostic::error(node.place_of(key), format!("`{key}` is one of {}", marks.join(" "))))
        })
    };
    let (decimal, thousands) = (mark("decimal", ".,"), mark("thousands", ",. '’_"));
    if decimal.is_some() && decimal == thousands {
        discovery.note(Diagnostic::error(node.place_of("thousands"), "`decimal` and `thousands` must differ"));
    }
    value_format(node).notation
}

pub(super) fn value_format(source: &Node) -> ValueFormat {
    let mark = |key| source.text(key)?.parse().ok();
    let notation = Notation {
        decimal: mark("decimal"),
        thousands: mark("thousands"),
        date_format: source.text("date_format").map(str::to_owned),
        ..Notation::default()
    };
    let nulls = source.list("nulls").iter().filter_map(|null| null.as_text().map(str::to_owned)).collect();
    ValueFormat { notation: (notation != Notation::default()).then(|| Arc::new(notation)), nulls }
}
