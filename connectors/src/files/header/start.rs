//! Finds where a table starts among a file's first rows, or says why that is not sure.
//!
//! 1. The table's *top* is the first row that most later rows fit, unless a row below it is plainly a header.
//! 2. If that is the file's first row, it is the header, unless it looks like the records under it.
//! 3. Rows above the top are skipped only if they look like titles *and* the top looks like a header.
//!
//! Anything else is a doubt, because a wrong guess drops rows in silence.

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
    /// The doubt and the options that settle it, given the file's first row and the likeliest top.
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
    let (top, body) = (&rows[at], &rows[at + 1..]);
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
    let (above, row, body) = (&rows[top..later], &rows[later], &rows[later + 1..]);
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
    let (row, body) = (&rows[at], &rows[at + 1..]);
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

/// Judges a row of names that has other rows above it.
fn under_titles(rows: &SampleRows, at: usize) -> TableStart {
    let (titles, header, body) = (&rows[..at], &rows[at], &rows[at + 1..]);
    let is_like_header = |row: &[String]| fits(row, header) && 2 * filled(row) > filled(header);
    let others: Vec<&Vec<String>> = titles.iter().filter(|row| !is_title(row, header)).collect();
    // One row of several names, as wide as the table, may be the header, over a first record of words such as `absent`.
    if let [only] = titles
        && only.len() == header.len()
        && filled(only) > 1
        && !only.iter().any(|cell| is_value(cell))
    {
        let repeats_a_word = header.windows(2).any(|pair| !is_blank(&pair[0]) && pair[0] == pair[1]);
        if repeats_a_word || (is_labelled(only) && filled(only) == filled(header)) {
            return TableStart::Ambiguous(at, Ambiguity::HeaderOrTitle);
        }
    }
    let is_sure = match named_values(rows, at) {
        // A header with an unnamed column, over records of text.
        0 if !is_title(&rows[0], header) && is_like_header(&rows[0]) && filled(&rows[0]) + 1 >= filled(header) => {
            return TableStart::Header(0);
        }
        // A table of text, which a single column with delimiters in its values must not pass for.
        0 => {
            let are_small = titles.iter().all(|title| is_lone(title) || !is_like_header(title));
            let are_padded = titles.iter().all(|title| title.len() == header.len());
            let has_words = titles[0].iter().any(|cell| cell.trim().contains(' '));
            let signs = [are_padded, has_words, filled(header) > 2].into_iter().filter(|sign| *sign).count();
            let is_regular = body.iter().all(|row| fits(row, header)) && !is_prose(header);
            others.is_empty() && are_small && signs >= 2 && is_regular && !recurs(rows, at)
        }
        1 => others.is_empty(),
        // The header is plain, so the rows above need only be no table themselves.
        _ => {
            let wide = others.iter().filter(|row| filled(row) > 2).count();
            wide <= 1 && !others.iter().any(|row| is_like_header(row) || is_value(&row[0]))
        }
    };
    if is_sure { TableStart::Header(at) } else { TableStart::Ambiguous(at, Ambiguity::HeaderOrTitle) }
}

/// Judges the first row, when no later one looks like a header. `top` is the first that heads a table.
fn at_first_row(rows: &SampleRows, top: usize) -> TableStart {
    let (first, body) = (&rows[0], &rows[1..]);
    let fitting = body.iter().filter(|row| fits(row, first)).count();
    let could_be_title = is_lone(first) || is_labelled(first) || is_comment(first);
    let has_unnamed_columns = is_lone(first) && body.iter().any(|row| fits(row, first) && filled(row) > 2);
    let is_in_doubt = if could_be_title {
        2 * fitting < body.len() || has_unnamed_columns
    } else {
        // Rows that do not fit are error rows, unless they make a table and the first row has none.
        top > 0 && fitting == 0
    };
    // The header may be below all the rows that are looked at.
    let has_only_comments = rows.len() == SAMPLE_ROWS && is_comment(first) && most(body, is_comment);
    if is_in_doubt || has_only_comments {
        return TableStart::Ambiguous(top, Ambiguity::HeaderOrTitle);
    }
    header_or_record(rows)
}

/// The first row is a record if it has a number or a date wherever the rows below it do, and those are no labels.
fn header_or_record(rows: &SampleRows) -> TableStart {
    let (first, body) = (&rows[0], &rows[1..]);
    let values: Vec<&String> = first.iter().filter(|cell| is_value(cell)).collect();
    if values.is_empty() || is_names(rows, 0) {
        return TableStart::Header(0);
    }
    let has_words = values.len() < filled(first);
    let kinds: Vec<(CellKind, CellKind)> = first
        .iter()
        .enumerate()
        .map(|(column, cell)| (CellKind::of(cell), CellKind::of_column(body, column)))
        .collect();
    let is_like_column = |&(own, below): &(CellKind, CellKind)| own.is_value() && own == below;
    if !kinds.iter().any(is_like_column) && (has_words || !body.is_empty()) {
        return TableStart::Header(0);
    }
    let is_name = |&(own, below): &(CellKind, CellKind)| own != CellKind::Missing && below.is_value() && own != below;
    if kinds.iter().any(is_name) && !is_like_column(&kinds[0]) {
        return TableStart::Header(0);
    }
    // Some of its cells speak for a header, and some for a record.
    if kinds.iter().any(is_name) || kinds.iter().any(|&(own, below)| own.is_value() && below == CellKind::Text) {
        return TableStart::Ambiguous(0, Ambiguity::HeaderOrRecord);
    }
    if recurs(rows, 0) {
        return TableStart::Record;
    }
    // Numbers that label columns rise from left to right, as in `age,0,1,2` and `size,10,20`.
    let numbers: Vec<f64> = values.iter().filter_map(|cell| cell.trim().parse().ok()).collect();
    let all_pairs = |is_so: fn(f64, f64) -> bool| {
        numbers.len() == values.len() && numbers.windows(2).all(|pair| is_so(pair[0], pair[1]))
    };
    let counts = all_pairs(|a, b| b == a + 1.0);
    let has_corner = !is_value(&first[0]);
    if has_corner && counts && numbers.len() > 2 {
        return TableStart::Header(0);
    }
    let could_be_labels = match (has_corner, &numbers[..]) {
        (_, [only]) => *only == 0.0 && (has_corner || !has_words),
        (true, _) => all_pairs(|a, b| a < b),
        (false, _) => counts && !has_words,
    };
    let is_lone_year = is_lone(first) && is_year(values[0]);
    if could_be_labels || is_lone_year {
        TableStart::Ambiguous(0, Ambiguity::HeaderOrRecord)
    } else {
        TableStart::Record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows are parted by ` / `.
    fn start(text: &str) -> TableStart {
        let rows: Vec<Vec<String>> = text.split(" / ").map(|row| row.split(',').map(String::from).collect()).collect();
        start_of(&rows)
    }

    #[test]
    fn the_first_row_is_the_header() {
        for text in [
            "a,b",
            "n / 1 / 2",
            "name,city / Ann,Oslo / Bo,Rome",
            "a,b / 1,2,3 / 4,5,6 / 7,8",
            "a,b / 1,2, / 3,4,",
            "a,b, / 1,2,3 / 4,5,6",
            "a,,c / x,y,z / p,q,r",
            ",total / a,1 / b,2",
            "name, / Ann, / Bob,left / Cy,",
            "sku,qty, / A1,1, / A2,none,check / A3,3,",
            "day,flow / -,m3 / 2024-01-01,5 / 2024-01-02,6",
            "country,2020,2021 / NZ,1,2 / AU,3,4",
            "2020,2021 / 1,2 / 3,4",
            "place,1/22/20,1/23/20 / Oslo,0,1",
            "age,0,1,2 / men,5,9,3",
            "id,5,10 / 1,2,3",
            "area,2011-12,2012-13 / a,low, / b,high,",
            "# x,y / 1,2 / 3,4",
            "Name:,Age: / Ann,3",
            "name / Ann / Smith, Bo / Cy",
        ] {
            assert_eq!(start(text), TableStart::Header(0), "{text}");
        }
    }

    #[test]
    fn titles_are_skipped() {
        for (text, titles) in [
            ("Sales / id,qty / a,2", 1),
            ("Sales / country,2020,2021 / NZ,1,2 / AU,3,4", 1),
            ("Staff list / name,city,role / Ann,Oslo,cook", 1),
            ("Visits,,,, / Name,Date,Host,, / Ana,Oct-14,Mill,, / ,,Quay,, / ,,Ford,,", 1),
            (",,Sales / a,b,c / 1,2,3", 1),
            ("Sales,,, / id,,b,c / 1,2,3,4 / 5,6,7,8", 1),
            ("Sample 22, by the lab, on Saturday / wave,share / 1.5,2 / 2.5,3", 1),
            ("Sales, May / wave,share / 1.5,2 / 2.5,3", 1),
            ("Account:,1 / From:,x / To:,y / Sum:,2 / Date,Payee,Amount / 2024-01-15,Shop,-1", 4),
            ("Site,Mill / Lat,51.2 / Lon,0.4 / Alt,9 / Unit,m / Day,Low,High / 2024-01-15,1,2", 5),
            ("# a / # b, c / # d / x,y / 1,2", 3),
        ] {
            assert_eq!(start(text), TableStart::Header(titles), "{text}");
        }
    }

    #[test]
    fn a_first_row_like_the_others_is_a_record() {
        for text in [
            "399.19,74.3 / 400.21,75.1",
            "5.1,3.5,setosa / 4.9,3.0,setosa",
            "1,Ann,34 / 2,Bo,35",
            "Ann,34,Oslo / Bo,35,Rome",
            "2024-01-01,5 / 2024-01-02,6",
            "Ann,1990 / Bo,1985",
            "17 / 42",
            "1,Ann,? / 2,Bo,5",
        ] {
            assert_eq!(start(text), TableStart::Record, "{text}");
        }
    }

    #[test]
    fn what_could_be_read_two_ways_is_a_doubt() {
        for text in [
            "tags / red / red,blue / green,blue / red,green / blue,pink",
            "name / Smith, Ann / Jones, Bo",
            "price / 1,5 / 2,5",
            "Name:,Age / Ann,unknown / Bob,30 / Cy,40",
            "Name,Scores,, / Ann,abs,abs,abs / Bob,4,5,6 / Cy,6,7,8",
            "Report,2024-01-01,x / name,qty,price / Ann,1,2 / Bo,3,4",
            "name, / Ann,left / Bo,right",
            "id,name / A1,Ann,Oslo,vip / A2,Bob,Rome,7 / A3,Cy,Bern,8",
            "a,b / r1,1,2 / r2,3,4",
            "Sales,, / 1,2,3 / 4,5,6",
            "id,name / 1,Ann / 2,Bo / day,low,high / 2024-01-15,1,2 / 2024-01-16,1,2",
            "Site,Mill / Lat,51.2 / Day,Flow / 2024-01-15,1 / 2024-01-16,2",
        ] {
            assert!(
                matches!(start(text), TableStart::Ambiguous(_, Ambiguity::HeaderOrTitle)),
                "{text}: {:?}",
                start(text)
            );
        }
        for text in ["0,1,2 / 5,3,9", "size,10,20 / a,1,2", "word,0 / the,5", "1,Ann,unknown / 2,Bo,5 / 3,Cy,6"] {
            assert_eq!(start(text), TableStart::Ambiguous(0, Ambiguity::HeaderOrRecord), "{text}");
        }
    }
}
