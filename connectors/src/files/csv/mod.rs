//! CSV and its kin. Fields are found with SIMD, decoded only when used, and copied as they came when untouched.

mod comments;
mod encode;
mod escapes;
mod head;
mod input;
mod options;
mod quotes;
mod raw;
mod read;
mod sample;
mod scan;
mod split;
pub mod spreadsheet;
mod write;

pub(super) use options::CsvOptions;
use weir_runtime::source::SourceValues;

use super::format::Format;

pub(super) const FORMATS: &[Format] = &[
    Format {
        name: "csv",
        extensions: &["csv"],
        can_append: true,
        values: SourceValues::Text,
        open: |content, options| read::open(content, &options.csv, b','),
        writer: |setup, discovery| write::writer(setup, b',', discovery),
    },
    Format {
        name: "tsv",
        extensions: &["tsv", "tab"],
        can_append: true,
        values: SourceValues::Text,
        open: |content, options| read::open(content, &options.csv, b'\t'),
        writer: |setup, discovery| write::writer(setup, b'\t', discovery),
    },
];

/// The characters that give a file its structure. Both are ASCII.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// `None` if no character quotes.
    pub quote: Option<u8>,
}

impl Dialect {
    /// The quote, or else a byte that no UTF-8 holds.
    #[inline]
    fn quote_byte(self) -> u8 {
        self.quote.unwrap_or(0xff)
    }

    #[inline]
    fn ends_field(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    /// Whether nothing but spaces stands between the last separator and `at`, so that a quote there opens a field.
    fn starts_field(self, bytes: &[u8], at: usize) -> bool {
        let before = bytes[..at].iter().rfind(|&&byte| byte != b' ' || byte == self.delimiter);
        before.is_none_or(|&byte| self.ends_field(byte))
    }
}

fn not_utf8(byte: u8) -> String {
    format!("the byte 0x{byte:02X} is not UTF-8; name the file's encoding, such as `encoding: windows-1252`")
}
