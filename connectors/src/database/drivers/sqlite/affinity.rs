//! What a column's affinity does to a value: in most columns, SQLite stores a text that looks like a number as one.

/// See <https://www.sqlite.org/datatype3.html#determination_of_column_affinity>.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Affinity {
    Text,
    /// It converts nothing.
    Blob,
    Real,
    /// `INTEGER` too, which stores values in the same way.
    Numeric,
}

/// A `REAL` keeps any number of this many digits.
const REAL_DIGITS: usize = 15;

impl Affinity {
    pub fn of(declared: &str) -> Affinity {
        let lower = declared.to_ascii_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| lower.contains(word));
        if has(&["int"]) {
            Affinity::Numeric
        } else if has(&["char", "clob", "text"]) {
            Affinity::Text
        } else if has(&["blob"]) || lower.is_empty() {
            Affinity::Blob
        } else if has(&["real", "floa", "doub"]) {
            Affinity::Real
        } else {
            Affinity::Numeric
        }
    }

    pub fn makes_numbers(self) -> bool {
        matches!(self, Affinity::Real | Affinity::Numeric)
    }

    /// Whether a text is read back as it was written.
    pub fn keeps(self, text: &str) -> bool {
        if !self.makes_numbers() {
            return true;
        }
        let Some(number) = as_number(text) else { return true };
        if self == Affinity::Numeric && text.parse::<i64>().is_ok_and(|whole| whole.to_string() == text) {
            return true;
        }
        let digits = text.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
        digits <= REAL_DIGITS && text != "-0" && weir_expr::Value::Float(number).to_string() == text
    }
}

/// The number that SQLite takes a text for.
fn as_number(text: &str) -> Option<f64> {
    let bare = text.trim_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    // Rust would read `inf` and `nan` too.
    if !bare.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
        return None;
    }
    bare.parse().ok()
}

#[cfg(test)]
mod tests {
    use rusqlite::types::Value;

    use super::*;

    #[test]
    fn it_foresees_what_sqlite_stores() {
        let texts = "|0|-0|7|-7|+7|007|1.5|1.50|1.0|.5|5.|0.5|1e3|1E3|1e|e1|.|-| 7|7 |\t7\n|7 7|0x10|inf|NaN|1e999|09:30|\
                     0.000001|0.00000001|9223372036854775807|9223372036854775808|1234567890.1234567891|1_000|٣";
        for declared in ["", "STRING", "UUID", "POINT TEXT", "VARCHAR(9)", "BLOB", "BINARY", "JSON", "JSON REAL"] {
            let database = rusqlite::Connection::open_in_memory().unwrap();
            database.execute_batch(&format!("CREATE TABLE t (v {declared})")).unwrap();
            for text in texts.split('|') {
                database.execute("REPLACE INTO t (rowid, v) VALUES (1, ?)", [text]).unwrap();
                let stored = match database.query_row("SELECT v FROM t", [], |row| row.get(0)).unwrap() {
                    Value::Integer(whole) => whole.to_string(),
                    Value::Real(real) => weir_expr::Value::Float(real).to_string(),
                    Value::Text(text) => text,
                    other => format!("{other:?}"),
                };
                assert_eq!(Affinity::of(declared).keeps(text), stored == text, "{text:?} in {declared}");
            }
        }
    }
}
