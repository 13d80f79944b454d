//! A table's header, for CSV and workbooks alike: what the options say of it, and the names that it gives.

mod cells;
mod start;

use std::collections::{HashMap, HashSet};

use weir_expr::RepeatedNames;

pub(super) use cells::{fits, is_blank};
pub(super) use start::{TableStart, start_of};

/// As many as a sheet has.
pub(super) const MOST_COLUMNS: usize = 16_384;
/// How many rows are looked at.
pub(super) const SAMPLE_ROWS: usize = 60;

/// The place of the table's first row among rows that are not blank, or the likeliest one if that is not sure.
pub(super) fn find(rows: &[Vec<String>]) -> usize {
    start_of(rows).row()
}

/// The columns' names, less unnamed ones at the end under which `body` has nothing.
fn names(header: &[String], body: &[Vec<String>]) -> Result<Vec<String>, String> {
    let has_cells = |at: usize| body.iter().any(|row| row.get(at).is_some_and(|cell| !is_blank(cell)));
    let last_used = (0..header.len()).rfind(|&at| !is_blank(&header[at]) || has_cells(at));
    let header = &header[..last_used.map_or(0, |last| last + 1)];
    if header.len() > MOST_COLUMNS {
        return Err(format!("it has {} columns, past the limit of {MOST_COLUMNS}", header.len()));
    }
    // One column may stay unnamed, as an index does. Several could not be told apart.
    let unnamed = header.len() - cells::filled(header);
    let name = |(at, cell): (usize, &String)| {
        if is_blank(cell) && unnamed > 1 { numbered(at) } else { cell.trim().to_owned() }
    };
    Ok(header.iter().enumerate().map(name).collect())
}

/// Numbers each name that has come before, as `x_2`, past any number that is taken. Returns the names that repeat.
fn number_repeats(names: &mut [String]) -> Vec<String> {
    let given: HashSet<String> = names.iter().map(|name| name.to_lowercase()).collect();
    let mut last_numbers: HashMap<String, usize> = HashMap::new();
    for name in names {
        let number = last_numbers.entry(name.clone()).or_default();
        *number += 1;
        if *number > 1 {
            while given.contains(&format!("{name}_{number}").to_lowercase()) {
                *number += 1;
            }
            *name = format!("{name}_{number}");
        }
    }
    last_numbers.into_iter().filter(|(_, number)| *number > 1).map(|(name, _)| name).collect()
}

/// The name of a column that has none.
pub(super) fn numbered(at: usize) -> String {
    format!("column_{}", at + 1)
}

/// What `header` and `skip_lines` say.
#[derive(Clone, Default)]
pub(super) struct HeaderOptions {
    pub skipped_lines: u64,
    /// Whether either is given, so that no title is looked for.
    pub is_stated: bool,
    /// For a table with no header: the names, or none to number the columns.
    pub names: Option<Vec<String>>,
    /// Where to report the names that come more than once.
    pub repeated: RepeatedNames,
}

impl HeaderOptions {
    /// How many of `rows` come before the records, and the columns' names.
    pub fn apply(&self, rows: &[Vec<String>]) -> Result<(usize, Vec<String>), String> {
        let (above, mut names) = self.find_names(rows)?;
        self.repeated.report(number_repeats(&mut names));
        Ok((above, names))
    }

    fn find_names(&self, rows: &[Vec<String>]) -> Result<(usize, Vec<String>), String> {
        if let Some(given) = &self.names
            && !given.is_empty()
        {
            return Ok((0, names(given, &[])?));
        }
        let Some(first) = rows.first() else { return Err("it is empty: it has no header".into()) };
        let start = if self.names.is_some() {
            TableStart::Record
        } else if self.is_stated {
            TableStart::Header(0)
        } else {
            start_of(rows)
        };
        match start {
            TableStart::Header(at) => Ok((at + 1, names(&rows[at], &rows[at + 1..])?)),
            TableStart::Record => {
                let numbers: Vec<String> = (0..first.len()).map(numbered).collect();
                Ok((0, names(&numbers, &[])?))
            }
            TableStart::Ambiguous(at, ambiguity) => Err(ambiguity.explained(first, &rows[at])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows are parted by ` / `.
    fn apply(options: &HeaderOptions, text: &str) -> (usize, String) {
        let rows: Vec<Vec<String>> = text.split(" / ").map(|row| row.split(',').map(String::from).collect()).collect();
        let (above, names) = options.apply(&rows).unwrap();
        (above, names.join(","))
    }

    #[test]
    fn unnamed_columns_are_dropped_if_empty_and_numbered_if_several() {
        let stated = HeaderOptions { is_stated: true, ..HeaderOptions::default() };
        assert_eq!(apply(&stated, "a,b,, / 1,2,,"), (1, "a,b".into()));
        assert_eq!(apply(&stated, ",b / 1,2"), (1, ",b".into()));
        assert_eq!(apply(&stated, ",b, / 1,2,3"), (1, "column_1,b,column_3".into()));
    }

    #[test]
    fn the_options_outrank_what_the_rows_look_like() {
        let text = "Sales / id,qty / a,2";
        let named = |names: Vec<String>| HeaderOptions { names: Some(names), ..HeaderOptions::default() };
        assert_eq!(apply(&HeaderOptions::default(), text), (2, "id,qty".into()));
        assert_eq!(apply(&named(Vec::new()), text), (0, "column_1".into()));
        assert_eq!(apply(&named(vec!["x".into(), "y".into()]), text), (0, "x,y".into()));
    }

    #[test]
    fn a_repeated_name_takes_a_number_that_no_column_has() {
        let mut names = ["x", "x", "X_2", "y", "x"].map(String::from);
        assert_eq!(number_repeats(&mut names), ["x"]);
        assert_eq!(names, ["x", "x_3", "X_2", "y", "x_4"]);
    }
}
