//! The options that more than one format takes.

use std::sync::Arc;

use encoding_rs::Encoding;
use weir_expr::Notation;
use weir_runtime::config::{Diagnostic, Node};
use weir_runtime::{Binder, Spelling};

/// The `encoding`, if one is named.
pub(super) fn encoding(node: &Node, binder: &mut Binder) -> Option<&'static Encoding> {
    let name = node.text("encoding")?;
    let labels =
        [name.to_owned(), name.replace('_', "-").trim_end_matches("-sig").into(), name.replace(['-', '_'], "")];
    labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())).or_else(|| {
        let mistake = Diagnostic::error(node.place_of("encoding"), format!("there is no encoding `{name}`"));
        binder.report(mistake.help("common ones are utf-8, utf-16le, windows-1252, iso-8859-2 and shift_jis"))
    })
}

/// What `decimal`, `thousands` and `date_format` say, if anything.
pub(super) fn notation(node: &Node, binder: &mut Binder) -> Option<Arc<Notation>> {
    let mut mark = |key: &str, marks: &str| {
        node.text(key)?.parse().ok().filter(|mark: &char| marks.contains(*mark)).or_else(|| {
            let marks: Vec<String> = marks.chars().map(|mark| format!("\"{mark}\"")).collect();
            binder.report(Diagnostic::error(node.place_of(key), format!("`{key}` is one of {}", marks.join(" "))))
        })
    };
    let (decimal, thousands) = (mark("decimal", ".,"), mark("thousands", ",. '’_"));
    if decimal.is_some() && decimal == thousands {
        binder.note(Diagnostic::error(node.place_of("thousands"), "`decimal` and `thousands` must differ"));
    }
    Spelling::of(node).notation
}
