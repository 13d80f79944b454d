//! Text encodings by their names.

use encoding_rs::{Encoding, UTF_8, WINDOWS_874, WINDOWS_1252, WINDOWS_1254};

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

/// The encoding that has this name, in any of its usual spellings.
pub(super) fn named(name: &str) -> Option<&'static Encoding> {
    // The library would take it for windows-1252, in which no byte is wrong.
    if is_ascii(name) {
        return Some(UTF_8);
    }
    let labels =
        [name.to_owned(), name.replace('_', "-").trim_end_matches("-sig").into(), name.replace(['-', '_'], "")];
    labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
}
