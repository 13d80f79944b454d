//! Merged cells. Only the first cell of a range holds its value, and a sheet does not say whether that is meant for all.

use std::ops::{Range, RangeInclusive};

use super::cells::SheetRow;

weir_runtime::words! {
    /// What `merged` says.
    pub(in crate::files) enum MergedCells {
        Fill = "fill",
        First = "first",
    }
}

struct Merge {
    /// Such as `A2:A3`.
    name: String,
    rows: RangeInclusive<u64>,
    columns: Range<usize>,
    /// Its first cell, once that has been read among the records.
    value: String,
}

/// The merged ranges of a table, which is read from the top down.
pub(super) struct Merges {
    /// Those that start further down, the nearest last.
    coming: Vec<Merge>,
    open: Vec<Merge>,
    header_row: u64,
    setting: Option<MergedCells>,
}

impl Merges {
    /// `table` is the sheet's columns that have names.
    pub fn new(ranges: Vec<String>, table: Range<usize>, header_row: u64, setting: Option<MergedCells>) -> Merges {
        let in_table = |name: String| {
            let (first, last) = name.split_once(':')?;
            let (top, left) = place(first)?;
            let (bottom, right) = place(last)?;
            let columns = left..table.end.min(right + 1);
            let is_several = bottom > top || columns.len() > 1;
            (is_several && table.contains(&left)).then(|| Merge {
                name,
                rows: top..=bottom,
                columns,
                value: String::new(),
            })
        };
        let mut coming: Vec<Merge> = ranges.into_iter().filter_map(in_table).collect();
        coming.sort_by_key(|merge| std::cmp::Reverse(*merge.rows.start()));
        Merges { coming, open: Vec::new(), header_row, setting }
    }

    /// Gives the merged cells of the next row their values.
    pub fn apply(&mut self, (number, cells): &mut SheetRow) -> Result<(), String> {
        while let Some(mut merge) = self.coming.pop_if(|merge| *merge.rows.start() <= *number) {
            if self.setting.is_none() && merge.rows.contains(&self.header_row) && merge.columns.len() > 1 {
                return Err(format!(
                    "the cells {} are merged, so the row that was taken for the header may be a title; give the rows \
                     above the header as `skip_lines`, or `merged: first` if it is the header",
                    merge.name
                ));
            }
            if *merge.rows.start() == *number {
                merge.value = cells.get(merge.columns.start).cloned().unwrap_or_default();
            }
            self.open.push(merge);
        }
        self.open.retain(|merge| merge.rows.contains(number));
        for Merge { name, rows, columns, value } in &self.open {
            if self.setting.is_none() && rows.contains(&self.header_row) {
                return Err(format!(
                    "the cells {name} are merged, so the header takes up more than one row; name the columns with \
                     `header: [names]`, and give the rows above the records as `skip_lines`"
                ));
            }
            if self.setting.is_none() && !value.is_empty() {
                return Err(format!(
                    "the cells {name} are merged; `merged: fill` gives each of them the value {value}, and \
                     `merged: first` only the first"
                ));
            }
            cells.resize(cells.len().max(columns.end), String::new());
            for column in columns.clone() {
                let is_first = rows.start() == number && column == columns.start;
                let has_value = is_first || self.setting == Some(MergedCells::Fill);
                cells[column] = if has_value { value.clone() } else { String::new() };
            }
        }
        Ok(())
    }
}

/// The row's number and the column's place from 0, of a cell such as `AB12`.
fn place(cell: &str) -> Option<(u64, usize)> {
    let cell = cell.replace('$', "");
    let (letters, digits) = cell.split_at(cell.find(|c: char| !c.is_ascii_alphabetic()).filter(|&len| len <= 3)?);
    let column =
        letters.bytes().fold(0, |column, letter| column * 26 + usize::from(letter.to_ascii_uppercase() - b'@'));
    Some((digits.parse().ok()?, column.checked_sub(1)?))
}
