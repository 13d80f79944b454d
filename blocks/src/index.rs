//! A lookup's rows in memory, by key.

use std::ops::Range;
use std::sync::Arc;

use weir_expr::key::{self, Keys};
use weir_expr::{Column, Selection, Type, convert, order};
use weir_runtime::source::{Field, Matches, ReadOptions, Search, Source};
use weir_runtime::{Cancel, Fault};

use crate::as_of::Timeline;

pub(crate) struct Index {
    columns: Arc<[Arc<Column>]>,
    keys: Keys,
    /// Places in `columns`, those of one key together.
    rows: Arc<Vec<u32>>,
    /// Where each key's stretch of `rows` starts, and then the end of the last.
    starts: Vec<u32>,
    timeline: Option<Timeline>,
}

/// Converts a column of a lookup's source. `place` names a row.
pub(crate) fn converted(column: &Column, name: &str, ty: Type, place: impl Fn(u32) -> String) -> Result<Column, Fault> {
    let mut failures = Vec::new();
    let column = convert::convert(column, ty, &mut failures);
    failures.first().map_or(Ok(column), |(row, why)| Err(Fault::new(format!("{}: {name}: {why}", place(*row)))))
}

/// Every row of a source, in the types of `fields`. A bad row is a fault, because it is no record of the flow.
pub(crate) fn load(source: &dyn Source, fields: &[Field], stop: &Cancel) -> Result<Vec<Column>, Fault> {
    let mut asked = source.schema().fields;
    asked.extend(fields[asked.len()..].iter().map(|field| Field::new(&field.name, Type::Json)));
    let mut reader = source.open(ReadOptions::whole(asked, stop.clone()))?.reader;
    let (mut columns, mut first_line) = (fields.iter().map(|field| Column::nulls(field.ty, 0)).collect::<Vec<_>>(), 1);
    while let Some(piece) = reader.read(256 << 10)? {
        stop.check()?;
        let decoded = piece.decode();
        let (input, origin) = (&*decoded.input, decoded.input.origin());
        first_line = origin.and_then(|origin| origin.first_line).unwrap_or(first_line);
        let at_line = |line: Option<u64>| {
            let file = origin.map_or("the lookup's source", |origin| &origin.shown);
            line.map_or(file.to_owned(), |line| format!("{file} line {}", first_line + line))
        };
        let broken = decoded.broken.into_iter().next().map(|(row, why)| (input.line(row), Fault::new(why)));
        if let Some((line, why)) = broken.or(decoded.fault) {
            return Err(Fault::new(format!("{}: {why}", at_line(line))));
        }
        let rows = Selection::range(0..input.rows());
        for (at, (all, field)) in columns.iter_mut().zip(fields).enumerate().filter(|_| !rows.is_empty()) {
            all.append(&converted(&input.column(at, &rows), &field.name, field.ty, |row| at_line(input.line(row)))?);
            if all.as_texts().is_some_and(|texts| texts.buffer.len() > 2 << 30) {
                return Err(Fault::new(format!(
                    "{} is past the limit of 2 GiB for a column; use a table",
                    at_line(None)
                )));
            }
        }
        first_line += input.lines();
    }
    Ok(columns)
}

impl Index {
    pub fn new(
        columns: Vec<Column>,
        fields: &[Field],
        search: &Search,
        as_of: Option<(usize, Type)>,
    ) -> Result<Index, Fault> {
        let key_column = |&(at, ty): &(usize, Type)| {
            let advice = |why: Fault| Fault::new(format!("{why}; to compare as text, match it with Text(…)"));
            converted(&columns[at], &fields[at].name, ty, |row| format!("row {} of the lookup's source", row + 1))
                .map_err(advice)
        };
        let key_columns = search.equal.iter().map(key_column).collect::<Result<Vec<_>, _>>()?;
        let time_column = |(at, ty): (usize, Type)| {
            converted(&columns[at], &fields[at].name, ty, |row| format!("row {} of the lookup's source", row + 1))
        };
        let times = as_of.map(time_column).transpose()?;
        let (mut keys, mut key, mut numbered) = (Keys::default(), Vec::new(), Vec::new());
        for row in 0..columns.first().map_or(0, Column::len) {
            let can_match = !key_columns.iter().chain(&times).any(|column| column.is_null(row));
            if can_match && search.null.iter().all(|&at| columns[at].is_null(row)) {
                key::of_row(&key_columns, row, &mut key);
                numbered.push((keys.insert(&key).0, row as u32));
            }
        }
        let by_fields = |a: u32, b: u32| {
            let each = search.order_by.iter().map(|&(at, descends)| {
                let (column, a, b) = (&columns[at], a as usize, b as usize);
                let rising = order(column, a, column, b);
                if descends && !column.is_null(a) && !column.is_null(b) { rising.reverse() } else { rising }
            });
            each.fold(std::cmp::Ordering::Equal, std::cmp::Ordering::then)
        };
        numbered.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| by_fields(a.1, b.1)));
        let lengths = numbered.chunk_by(|a, b| a.0 == b.0).map(|rows| rows.len() as u32);
        let starts = [0].into_iter().chain(lengths).scan(0, |end, len| {
            *end += len;
            Some(*end)
        });
        let starts: Vec<u32> = starts.collect();
        let mut rows: Vec<u32> = numbered.iter().map(|(_, row)| *row).collect();
        let stretches = starts.array_windows().map(|&[start, end]| start as usize..end as usize);
        Ok(Index {
            timeline: times.map(|times| Timeline::new(&times, &mut rows, stretches)),
            starts,
            rows: Arc::new(rows),
            columns: columns.into_iter().map(Arc::new).collect(),
            keys,
        })
    }

    pub fn find(&self, keys: &[Arc<Column>], time: Option<&Column>, len: usize) -> Matches {
        let range = |number: Option<u32>| -> Range<u32> {
            number.map_or(0..0, |number| self.starts[number as usize]..self.starts[number as usize + 1])
        };
        let mut ranges: Vec<_> = self.keys.find_rows(keys, len).into_iter().map(range).collect();
        if let Some((timeline, time)) = self.timeline.as_ref().zip(time) {
            timeline.narrow(&mut ranges, time);
        }
        Matches { columns: self.columns.clone(), rows: self.rows.clone(), ranges }
    }
}
