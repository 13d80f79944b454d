//! Finds where a table starts among a file's first rows, or says why that is not sure.
//!
//! 1. The table's *top* is the first row that most later rows fit, unless a row below it is plainly a header.
//! 2. If that is the file's first row, it is the header, unless it looks like the records under it.
//! 3. Rows above the top are skipped only if they look like titles *and* the top looks like a header.
//!
//! Anything else is ambiguous, because a wrong guess drops rows in silence.

use weir_expr::shown;

use super::SAMPLE_ROWS;
use super::cells::{
    CellKind, extent, filled, fits, is_blank, is_comment, is_labelled, is_lone, is_prose, is_value, is_year,
};

type SampleRows = [Vec<String>];

/// Where a table starts, by the place of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::files) enum TableStart {
    /// This row is the header, and any above it are titles.
    Header(usize),
    /// The first row is a record, and there is no header.
    Record,
    /// This row is the likeliest top.
    Ambiguous(usize, Ambiguity),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::files) enum Ambiguity {
    HeaderOrRecord,
    HeaderOrTitle,
}

impl TableStart {
    pub fn row(self) -> usize {
        match self {
            TableStart::Header(at) | TableStart::Ambiguous(at, _) => at,
            TableStart::Record => 0,
        }
    }
}

impl Ambiguity {
    /// The ambiguity and the options that settle it, given the file's first row and the likeliest top.
    pub fn explained(self, first: &[String], top: &[String]) -> String {
        let spelled = |row: &[String]| shown(&row[..extent(row)].join(","));
        if self == Ambiguity::HeaderOrRecord {
            let row = spelled(first);
            return format!(
                "its first row, {row}, could be a header or a record; give `header: true` or `header: false`"
            );
        }
        let other = if first == top {
            "the rows below it".to_owned()
        } else if first.len() == top.len() {
            format!("the row {}", spelled(top))
        } else {
            format!("the row {}, which has {} fields to its {}", spelled(top), top.len(), first.len())
        };
        format!(
            "it is not clear where its header is: the first row, {}, does not match {other}; give `skip_lines` with \
             the number of lines above the header (0 if it is the first), and `header: [names]` if it lacks names",
            spelled(first)
        )
    }
}

/// `rows` are a file's first ones that are not blank.
pub(in crate::files) fn start_of(rows: &SampleRows) -> TableStart {
    if rows.is_empty() {
        return TableStart::Header(0);
    }
    match top_of(rows) {
        Some(at @ 1..) if is_names(rows, at) => under_titles(rows, at),
        Some(at) => at_first_row(rows, at),
        None => at_first_row(rows, 0),
    }
}

fn most(rows: &SampleRows, is_so: impl Fn(&[String]) -> bool) -> bool {
    2 * rows.iter().filter(|row| is_so(row)).count() > rows.len()
}

fn top_of(rows: &SampleRows) -> Option<usize> {
    let mut top = (0..rows.len()).find(|&at| heads_a_table(rows, at))?;
    // A header that leaves columns unnamed is passed over for the first record.
    if top > 0 && !is_names(rows, top) && is_names(rows, top - 1) && fits(&rows[top], &rows[top - 1]) {
        top -= 1;
    }
    Some((top + 1..rows.len()).find(|&later| outranks(rows, later, top)).unwrap_or(top))
}

/// Whether most later rows fit this one, and have a cell of it above each of theirs. An index may have none.
fn heads_a_table(rows: &SampleRows, at: usize) -> bool {
    let top = &rows[at];
    let body = &rows[at + 1..];
    let is_under_top = |row: &[String]| {
        fits(row, top) && row.iter().zip(top).skip(1).all(|(cell, name)| is_blank(cell) || !is_blank(name))
    };
    !is_lone(top)
        && !is_labelled(top)
        && most(body, is_under_top)
        && (most(body, |row| extent(row) > 1) || named_values(rows, at) > 0)
}

/// Whether the row `later` is plainly a header, although `top` has rows that fit it too.
fn outranks(rows: &SampleRows, later: usize, top: usize) -> bool {
    let above = &rows[top..later];
    let row = &rows[later];
    let body = &rows[later + 1..];
    let is_wider = extent(row) > extent(&rows[top]) && most(body, |row| extent(row) > extent(&rows[top]));
    let follows_titles = above.iter().all(|title| is_title(title, row));
    // Lines of `key,value` above a table of two columns. One line alone may be a header over its units.
    let follows_keys = || {
        let starts_with_value = |row: &[String]| is_value(&row[0]);
        above.len() > 1
            && extent(row) == 2
            && body.first().is_some_and(|first| starts_with_value(first))
            && !above.iter().any(|row| starts_with_value(row))
            && named_values(rows, later) == filled(row)
    };
    let follows_values = || above.len() == 1 && rows[top].iter().any(|cell| is_value(cell) && !is_year(cell));
    (is_wider || follows_titles || follows_keys() || follows_values())
        && is_names(rows, later)
        && named_values(rows, later) > 0
        && heads_a_table(rows, later)
}

/// Whether a row has names only. A year or a date is one if the cells below it are something else.
fn is_names(rows: &SampleRows, at: usize) -> bool {
    let row = &rows[at];
    let body = &rows[at + 1..];
    let is_name = |(column, cell): (usize, &String)| match CellKind::of(cell) {
        CellKind::Missing | CellKind::Text => true,
        CellKind::Number => is_year(cell) && !most(body, |row| row.get(column).is_some_and(|cell| is_year(cell))),
        CellKind::Date => CellKind::of_column(body, column) == CellKind::Number,
    };
    !is_lone(row) && row.iter().enumerate().all(is_name)
}

/// How many of a row's cells are names over numbers or dates. That is the best sign of a header.
fn named_values(rows: &SampleRows, at: usize) -> usize {
    let is_label = |cell: &str| matches!(CellKind::of(cell), CellKind::Text | CellKind::Date) || is_year(cell);
    let is_named = |(column, cell): &(usize, &String)| {
        if !is_label(cell) {
            return false;
        }
        let below = CellKind::of_column(&rows[at + 1..], *column);
        below.is_value() && (below != CellKind::of(cell) || is_year(cell))
    };
    rows[at].iter().enumerate().filter(is_named).count()
}

/// Whether a word of the row comes again in its column, as a value does and a name does not.
fn recurs(rows: &SampleRows, at: usize) -> bool {
    let comes_again = |column: usize, cell: &String| rows[at + 1..].iter().any(|row| row.get(column) == Some(cell));
    rows[at].iter().enumerate().any(|(column, cell)| CellKind::of(cell) == CellKind::Text && comes_again(column, cell))
}

fn is_title(row: &[String], header: &[String]) -> bool {
    is_lone(row) || is_labelled(row) || is_comment(row) || (is_prose(row) && !is_prose(header))
}

/// Judges a row of names that has other rows above it. The fewer signs it has of a header, the more the rows above must
/// look like titles.
fn under_titles(rows: &SampleRows, at: usize) -> TableStart {
    let above = &rows[..at];
    let header = &rows[at];
    if let [only] = above
        && could_head_words(only, header)
    {
        return TableStart::Ambiguous(at, Ambiguity::HeaderOrTitle);
    }
    let named_columns = named_values(rows, at);
    if named_columns == 0 && lacks_one_name(&rows[0], header) {
        return TableStart::Header(0);
    }
    let non_titles: Vec<&Vec<String>> = above.iter().filter(|row| !is_title(row, header)).collect();
    let is_sure = match named_columns {
        0 => non_titles.is_empty() && is_table_of_text(rows, at),
        1 => non_titles.is_empty(),
        // The header is plain, so the rows above need only be no table themselves.
        _ => {
            let wide = non_titles.iter().filter(|row| filled(row) > 2).count();
            wide <= 1 && !non_titles.iter().any(|row| has_shape_of(row, header) || is_value(&row[0]))
        }
    };
    if is_sure { TableStart::Header(at) } else { TableStart::Ambiguous(at, Ambiguity::HeaderOrTitle) }
}

/// Whether a row is as wide as the header, and more than half as full.
fn has_shape_of(row: &[String], header: &[String]) -> bool {
    fits(row, header) && 2 * filled(row) > filled(header)
}

/// Whether `first` may be the header, and `second` a record of words such as `absent`.
fn could_head_words(first: &[String], second: &[String]) -> bool {
    if first.len() != second.len() || filled(first) < 2 || first.iter().any(|cell| is_value(cell)) {
        return false;
    }
    let repeats_a_word = second.windows(2).any(|pair| !is_blank(&pair[0]) && pair[0] == pair[1]);
    repeats_a_word || (is_labelled(first) && filled(first) == filled(second))
}

/// Whether `first` is a header with an unnamed column, over records of text such as `record`.
fn lacks_one_name(first: &[String], record: &[String]) -> bool {
    !is_title(first, record) && has_shape_of(first, record) && filled(first) + 1 >= filled(record)
}

/// Whether the row `at` heads a table with no numbers or dates. A single column with delimiters in its values must not
/// pass for one.
fn is_table_of_text(rows: &SampleRows, at: usize) -> bool {
    let titles = &rows[..at];
    let header = &rows[at];
    let are_small = titles.iter().all(|title| is_lone(title) || !has_shape_of(title, header));
    let are_padded = titles.iter().all(|title| title.len() == header.len());
    let has_words = titles[0].iter().any(|cell| cell.trim().contains(' '));
    let signs = [are_padded, has_words, filled(header) > 2].into_iter().filter(|sign| *sign).count();
    let is_regular = rows[at + 1..].iter().all(|row| fits(row, header)) && !is_prose(header);
    are_small && signs >= 2 && is_regular && !recurs(rows, at)
}

/// Judges the first row, when no later one looks like a header. `top` is the first that heads a table.
fn at_first_row(rows: &SampleRows, top: usize) -> TableStart {
    let first = &rows[0];
    let body = &rows[1..];
    let fitting = body.iter().filter(|row| fits(row, first)).count();
    let could_be_title = is_lone(first) || is_labelled(first) || is_comment(first);
    let has_unnamed_columns = is_lone(first) && body.iter().any(|row| fits(row, first) && filled(row) > 2);
    let is_ambiguous = if could_be_title {
        2 * fitting < body.len() || has_unnamed_columns
    } else {
        // Rows that do not fit are error rows, unless they make a table and the first row has none.
        top > 0 && fitting == 0
    };
    // The header may be below all the rows that are looked at.
    let has_only_comments = rows.len() == SAMPLE_ROWS && is_comment(first) && most(body, is_comment);
    if is_ambiguous || has_only_comments {
        return TableStart::Ambiguous(top, Ambiguity::HeaderOrTitle);
    }
    header_or_record(rows)
}

/// The kind of a cell in the first row, and that of most cells below it.
struct ColumnKinds {
    first: CellKind,
    below: CellKind,
}

impl ColumnKinds {
    fn suggests_record(&self) -> bool {
        self.first.is_value() && self.first == self.below
    }

    fn suggests_header(&self) -> bool {
        self.first != CellKind::Missing && self.below.is_value() && self.first != self.below
    }

    fn is_value_over_text(&self) -> bool {
        self.first.is_value() && self.below == CellKind::Text
    }
}

/// The first row is a record if it has a number or a date wherever the rows below it do, and those are no labels.
fn header_or_record(rows: &SampleRows) -> TableStart {
    let first = &rows[0];
    let body = &rows[1..];
    let values = first.iter().filter(|cell| is_value(cell)).count();
    if values == 0 || is_names(rows, 0) {
        return TableStart::Header(0);
    }
    let kinds =
        |(at, cell): (usize, &String)| ColumnKinds { first: CellKind::of(cell), below: CellKind::of_column(body, at) };
    let columns: Vec<ColumnKinds> = first.iter().enumerate().map(kinds).collect();
    let has_words = values < filled(first);
    if !columns.iter().any(ColumnKinds::suggests_record) && (has_words || !body.is_empty()) {
        return TableStart::Header(0);
    }
    let has_name = columns.iter().any(ColumnKinds::suggests_header);
    if has_name && !columns[0].suggests_record() {
        return TableStart::Header(0);
    }
    // Some of its cells speak for a header, and some for a record.
    if has_name || columns.iter().any(ColumnKinds::is_value_over_text) {
        return TableStart::Ambiguous(0, Ambiguity::HeaderOrRecord);
    }
    if recurs(rows, 0) {
        return TableStart::Record;
    }
    labels_or_record(first)
}

/// Judges a first row that is like the records, and has at least one number or date. Numbers that label columns rise
/// from left to right, as in `age,0,1,2` and `size,10,20`.
fn labels_or_record(first: &[String]) -> TableStart {
    let values: Vec<&String> = first.iter().filter(|cell| is_value(cell)).collect();
    let numbers: Vec<f64> = values.iter().filter_map(|cell| cell.trim().parse().ok()).collect();
    let are_all_numbers = numbers.len() == values.len();
    let are_consecutive = are_all_numbers && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    let are_rising = are_all_numbers && numbers.windows(2).all(|pair| pair[0] < pair[1]);
    let has_words = values.len() < filled(first);
    // Such as `age`, which names the column of the rows' own labels.
    let has_corner = !is_value(&first[0]);
    if has_corner && are_consecutive && numbers.len() > 2 {
        return TableStart::Header(0);
    }
    let could_be_labels = match numbers[..] {
        [only] => only == 0.0 && (has_corner || !has_words),
        _ if has_corner => are_rising,
        _ => are_consecutive && !has_words,
    };
    let is_lone_year = is_lone(first) && is_year(values[0]);
    if could_be_labels || is_lone_year {
        TableStart::Ambiguous(0, Ambiguity::HeaderOrRecord)
    } else {
        TableStart::Record
    }
}

#[cfg(test)]
mod tests;
