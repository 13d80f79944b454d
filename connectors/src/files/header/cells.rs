//! What the cells of a row look like. These are the signs by which a header is told from titles and records.

pub(in crate::files) fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

pub(super) fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !is_blank(cell)).count()
}

/// The length of a row less its blank end.
pub(super) fn extent(row: &[String]) -> usize {
    row.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1)
}

/// Whether a row is as wide as the header, but for blank cells at the end of either.
pub(in crate::files) fn fits(row: &[String], header: &[String]) -> bool {
    extent(row) <= header.len() && extent(header) <= row.len()
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CellKind {
    /// Blank, or a mark such as `NA` or `?`, which may stand in a column of any kind.
    Missing,
    Text,
    Number,
    /// A date, a time, or other digits with marks between them.
    Date,
}

impl CellKind {
    pub fn of(cell: &str) -> CellKind {
        let cell = cell.trim();
        let is_null_word = ["na", "n/a", "nan", "null", "none"].iter().any(|word| word.eq_ignore_ascii_case(cell));
        if is_null_word || cell.chars().all(|c| "-?.*:".contains(c)) {
            return CellKind::Missing;
        }
        let digits = cell.trim_start_matches(['-', '−', '+', '.', '(', '$', '£', '€']);
        if !digits.starts_with(|c: char| c.is_ascii_digit()) {
            return CellKind::Text;
        }
        let has_only =
            |marks: &str| digits.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || marks.contains(c));
        if digits.parse::<f64>().is_ok() || has_only(".,')%€") {
            CellKind::Number
        } else if has_only("-/.:+TZ") {
            CellKind::Date
        } else {
            CellKind::Text
        }
    }

    pub fn is_value(self) -> bool {
        matches!(self, CellKind::Number | CellKind::Date)
    }

    /// The kind of most cells in a column, leaving out missing ones.
    pub fn of_column(rows: &[Vec<String>], column: usize) -> CellKind {
        let kinds = rows.iter().filter_map(|row| row.get(column)).map(|cell| CellKind::of(cell));
        let kinds: Vec<CellKind> = kinds.filter(|kind| *kind != CellKind::Missing).collect();
        let is_most = |kind: &CellKind| 2 * kinds.iter().filter(|other| *other == kind).count() > kinds.len();
        [CellKind::Text, CellKind::Number, CellKind::Date].into_iter().find(is_most).unwrap_or(CellKind::Missing)
    }
}

pub(super) fn is_value(cell: &str) -> bool {
    CellKind::of(cell).is_value()
}

pub(super) fn is_year(cell: &str) -> bool {
    cell.trim().parse().is_ok_and(|year: u16| (1800..=2100).contains(&year))
}

/// Whether a row has one cell only. `,total` is not such a row, but the header of an index and one column.
pub(super) fn is_lone(row: &[String]) -> bool {
    filled(row) == 1 && !(row.len() == 2 && is_blank(&row[0]))
}

/// Whether a row is like `Account:,123`.
pub(super) fn is_labelled(row: &[String]) -> bool {
    let is_label = |cell: &String| cell.trim_end().ends_with(':');
    row.first().is_some_and(is_label) && !row.get(1).is_some_and(is_label)
}

/// Whether a row is a sentence that its commas have split, which leaves a space after each.
pub(super) fn is_prose(row: &[String]) -> bool {
    extent(row) > 1 && row[1..extent(row)].iter().all(|cell| cell.starts_with(' '))
}

pub(super) fn is_comment(row: &[String]) -> bool {
    row.first().is_some_and(|cell| cell.starts_with("# ") || cell.starts_with("##"))
}
