//! Finds the header among a table's first rows, for CSV and workbooks alike.

use std::collections::HashSet;

use weir_expr::shown;

/// As many as a sheet has.
pub(super) const MOST_COLUMNS: usize = 16_384;
/// How many rows are looked at.
pub(super) const SAMPLE_ROWS: usize = 60;

pub(super) fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !is_blank(cell)).count()
}

/// The length of a row less its blank end; a title that stands alone has one cell, wherever that is.
fn extent(row: &[String]) -> usize {
    if filled(row) == 1 { 1 } else { row.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1) }
}

/// Whether a cell starts as a number or a date does.
fn is_value(cell: &str) -> bool {
    cell.trim().trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit())
}

fn is_year(cell: &str) -> bool {
    cell.trim().parse().is_ok_and(|year: u16| (1900..2100).contains(&year))
}

/// The place of the header among rows that are not blank. Rows above it are titles only on good evidence: otherwise
/// the first row is the header, and rows that do not fit it become error rows where they are seen.
pub(super) fn find(rows: &[Vec<String>]) -> usize {
    let count = |width: usize| rows.iter().filter(|row| row.len() == width).count();
    let width = rows.iter().map(Vec::len).max_by_key(|&width| (count(width), width)).unwrap_or(0);
    let used = (0..width).filter(|&at| rows.iter().any(|row| row.len() == width && !is_blank(&row[at]))).count();
    let is_full = |row: &Vec<String>| row.len() == width && filled(row) + usize::from(is_blank(&row[0])) >= used;
    let Some(at) = rows.iter().position(is_full).filter(|&at| at > 0) else { return 0 };
    let (titles, header, body) = (&rows[..at], &rows[at], rows[at + 1..].iter().filter(|row| row.len() == width));
    let is_names =
        header.iter().all(|cell| !is_value(cell) || is_year(cell)) && !header.iter().all(|cell| is_value(cell));
    let has_values =
        body.clone().any(|row| row.iter().zip(header).any(|(cell, name)| is_value(cell) && !is_value(name)));
    // A line of prose that commas have split has a space after each.
    let is_prose = header[1..].iter().all(|cell| cell.starts_with(' '));
    let are_bare = titles.iter().all(|title| filled(title) == 1) && !is_prose;
    let are_few = titles.len() <= body.clone().count() && !header.iter().any(|cell| is_value(cell));
    // A table whose last column is seldom filled also starts with rows that are not full.
    let widest_title = titles.iter().map(|title| extent(title)).max().unwrap_or(0);
    let is_wider = 2 * body.clone().filter(|row| extent(row) > widest_title).count() > body.count();
    let is_labelled = |title: &[String]| title[0].trim_end().ends_with(':');
    let are_a_table = titles.iter().filter(|title| 2 * filled(title) > used && !is_labelled(title)).count() > 1;
    if is_names && is_wider && !are_a_table && (has_values || (are_bare && (are_few || used > 2))) { at } else { 0 }
}

/// The columns' names, less unnamed ones at the end under which `body` has nothing.
pub(super) fn names(header: &[String], body: &[Vec<String>]) -> Result<Vec<String>, String> {
    let is_used =
        |at: &usize| !is_blank(&header[*at]) || body.iter().any(|row| row.get(*at).is_some_and(|cell| !is_blank(cell)));
    let header = &header[..(0..header.len()).rfind(is_used).map_or(0, |last| last + 1)];
    let unnamed = header.len() - filled(header);
    if header.len() > MOST_COLUMNS {
        return Err(format!("it has {} columns, past the limit of {MOST_COLUMNS}", header.len()));
    }
    if unnamed > 1 && filled(header) == 1 {
        return Err(format!(
            "its first row, {}, looks like a title; say where the header is with `skip_lines`",
            shown(header.concat().trim())
        ));
    }
    let name = |(at, cell): (usize, &String)| {
        if is_blank(cell) && unnamed > 1 { numbered(at) } else { cell.trim().to_owned() }
    };
    let (names, mut seen): (Vec<String>, _) = (header.iter().enumerate().map(name).collect(), HashSet::new());
    match names.iter().find(|name| !seen.insert(*name)) {
        Some(twin) => Err(format!(
            "the header has the name {} twice (a duplicate); rename one, or give `header: [names]` with `skip_lines: 1`",
            shown(twin)
        )),
        None => Ok(names),
    }
}

/// The name of a column that has none.
pub(super) fn numbered(at: usize) -> String {
    format!("column_{}", at + 1)
}

/// What `header` and `skip_lines` say.
#[derive(Clone, Default)]
pub(super) struct Heading {
    pub skipped_lines: u64,
    /// Whether either is given, so that no title is looked for.
    pub is_stated: bool,
    /// For a table with no header: the names, or none to number the columns.
    pub names: Option<Vec<String>>,
}

impl Heading {
    pub fn of(node: &weir_runtime::config::Node) -> Heading {
        let names = node.get("header").and_then(|header| match header.as_flag() {
            Some(has_header) => (!has_header).then(Vec::new),
            None => Some(header.items().iter().filter_map(|name| Some(name.as_text()?.to_owned())).collect()),
        });
        let is_stated = node.get("header").or(node.get("skip_lines")).is_some();
        Heading { skipped_lines: node.count("skip_lines").unwrap_or(0), is_stated, names }
    }

    /// How many of `rows` come before the records, and the columns' names.
    pub fn apply(&self, rows: &[Vec<String>]) -> Result<(usize, Vec<String>), String> {
        match (&self.names, rows.first()) {
            (Some(given), _) if !given.is_empty() => Ok((0, names(given, &[])?)),
            (_, None) => Err("it is empty: it has no header".into()),
            (Some(_), Some(first)) => Ok((0, names(&(0..first.len()).map(numbered).collect::<Vec<_>>(), &[])?)),
            (None, _) => {
                let at = if self.is_stated { 0 } else { find(rows) };
                Ok((at + 1, names(&rows[at], &rows[at + 1..])?))
            }
        }
    }
}
