//! Reads a sheet. Each cell keeps its own type, as a JSON value does; dates are ISO text.

use std::collections::VecDeque;
use std::sync::Arc;

use weir_expr::{Column, Notation, Selection, Texts, Type, find_name, json};
use weir_runtime::config::Node;
use weir_runtime::source::{Decoded, Field, Input, Origin, Piece, ReadOptions, Schema};
use weir_runtime::{Discovery, Fault, OrFault};

use super::cells::{Row, Rows, Sheet};
use super::merged::{Meaning, Merges};
use super::package::Package;
use crate::files::at::At;
use crate::files::format::{FileReader, Reading};
use crate::files::header::{Heading, SAMPLE_ROWS};
use crate::files::options;
use crate::files::source_file::SourceFile;

struct Options {
    sheet: Option<String>,
    merged: Option<Meaning>,
    heading: Heading,
    notation: Option<Arc<Notation>>,
    nulls: Vec<String>,
}

pub(super) fn bind(node: &Node, discovery: &mut Discovery) -> Option<Arc<dyn Reading>> {
    let nulls = node.list("nulls").iter().filter_map(|null| null.as_text().map(json::quoted)).collect();
    Some(Arc::new(Options {
        sheet: node.text("sheet").map(str::to_owned),
        merged: node.text("merged").map(|word| if word == "fill" { Meaning::Fill } else { Meaning::First }),
        heading: Heading::bind(node, discovery),
        notation: options::notation(node, discovery),
        nulls,
    }))
}

#[derive(Clone)]
struct Layout {
    names: Vec<String>,
    /// The sheet's column at which the table starts.
    left: usize,
    /// For each of the flow's fields, its place in `names`.
    columns: Vec<Option<usize>>,
    notation: Option<Arc<Notation>>,
    nulls: Vec<String>,
}

struct SheetReader {
    /// `None` after the last row.
    coming: Option<Rows>,
    ready: VecDeque<Row>,
    layout: Arc<Layout>,
    origin: Origin,
    package: Package,
    sheet: String,
    /// The number of the last row above the records.
    header_row: u64,
    merged: Option<Meaning>,
    /// Found at the first read, since that takes unpacking the whole sheet.
    merges: Option<Merges>,
}

impl SheetReader {
    fn apply_merges(&mut self, rows: &mut [Row]) -> Result<(), String> {
        let merges = match &mut self.merges {
            Some(merges) => merges,
            none => {
                let ranges = self.package.merged_ranges(&self.sheet).map_err(|error| error.to_string())?;
                let table = self.layout.left..self.layout.left + self.layout.names.len();
                none.insert(Merges::new(ranges, table, self.header_row, self.merged))
            }
        };
        rows.iter_mut().try_for_each(|row| merges.apply(row))
    }

    fn receive(coming: &mut Option<Rows>, ready: &mut VecDeque<Row>) -> Result<(), Fault> {
        let rows = coming
            .as_ref()
            .map_or(Ok(Ok(Vec::new())), Rows::recv_blocking)
            .or_fault("the workbook's reader has ended")??;
        coming.take_if(|_| rows.is_empty());
        ready.extend(rows);
        Ok(())
    }
}

impl Reading for Options {
    fn open(&self, file: &SourceFile) -> Result<Box<dyn FileReader>, Fault> {
        let doing = format!("cannot read {}", file.shown);
        let book = At::start_of(file.seekable()?);
        let mut package = Package::open(&book).or_fault(&doing)?;
        let mut sheet =
            Fault::catch(&doing, || Sheet::open(&book, &mut package, self.sheet.as_deref()).or_fault(&doing))?;
        let name = sheet.name.clone();
        let others = if self.sheet.is_none() { sheet.others() } else { Vec::new() };
        let (mut coming, mut ready) = (Some(sheet.start(doing.clone())?), VecDeque::new());
        while coming.is_some() && ready.len() < SAMPLE_ROWS {
            SheetReader::receive(&mut coming, &mut ready)?;
            ready.retain(|(number, _)| *number > self.heading.skipped_lines);
        }
        // A few lines of one cell each may be a list, or just notes about the sheets that follow.
        let is_note = |(_, cells): &Row| cells.iter().filter(|cell| !cell.is_empty()).count() == 1;
        if !others.is_empty() && ready.len() < SAMPLE_ROWS && ready.iter().all(is_note) {
            let others = others.join(", ");
            return Err(Fault::new(format!(
                "{doing}: its first sheet, {name}, may be only a cover; choose it or one of {others} with `sheet`"
            )));
        }
        let sample = || ready.iter().take(SAMPLE_ROWS).map(|(_, cells)| cells);
        let width = sample().map(Vec::len).max().unwrap_or(0);
        let texts = |left: usize| -> Vec<Vec<String>> {
            sample()
                .map(|cells| {
                    (left..width)
                        .map(|at| cells.get(at).map_or(String::new(), |cell| json::unquote(cell).into()))
                        .collect()
                })
                .collect()
        };
        let margin = |from: usize| {
            sample().skip(from).filter_map(|cells| cells.iter().position(|cell| !cell.is_empty())).min().unwrap_or(0)
        };
        let left = margin(if self.heading.is_stated { 0 } else { crate::files::header::find(&texts(margin(0))) });
        let (titles, rows) = (sample().take_while(|cells| cells.len() <= left).count(), texts(left));
        let (above, names) = self.heading.apply(&rows[titles..]).or_fault(&doing)?;
        let header_row = ready.drain(..titles + above).next_back().map_or(0, |(number, _)| number);
        let layout = Arc::new(Layout {
            names,
            left,
            columns: Vec::new(),
            notation: self.notation.clone(),
            nulls: self.nulls.clone(),
        });
        Ok(Box::new(SheetReader {
            coming,
            ready,
            layout,
            package,
            sheet: name,
            header_row,
            merged: self.merged,
            merges: None,
            origin: Origin { first_line: Some(0), titles: titles + above.saturating_sub(1), ..file.origin() },
        }))
    }
}

impl FileReader for SheetReader {
    fn schema(&self) -> Schema {
        Schema { fields: self.layout.names.iter().map(|name| Field::new(name, Type::Json)).collect(), is_open: false }
    }

    fn want(&mut self, request: &ReadOptions, _: usize) -> Result<(), Fault> {
        let layout = Arc::make_mut(&mut self.layout);
        layout.columns = request
            .fields
            .iter()
            .map(|field| find_name(layout.names.iter().map(String::as_str), &field.name))
            .collect();
        Ok(())
    }

    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        if self.origin.ends_file {
            return Ok(None);
        }
        if self.ready.is_empty() {
            SheetReader::receive(&mut self.coming, &mut self.ready)?;
        }
        let mut rows: Vec<Row> = self.ready.drain(..self.ready.len().min(bytes.div_ceil(64))).collect();
        self.apply_merges(&mut rows).or_fault(format_args!("cannot read {}", self.origin.shown))?;
        self.origin.ends_file = self.ready.is_empty() && self.coming.is_none();
        let origin = Origin { titles: std::mem::take(&mut self.origin.titles), ..self.origin.clone() };
        Ok(Some(Box::new(SheetRows { rows, layout: self.layout.clone(), origin })))
    }
}

struct SheetRows {
    rows: Vec<Row>,
    layout: Arc<Layout>,
    origin: Origin,
}

impl SheetRows {
    fn cell(&self, row: u32, column: usize) -> Option<&String> {
        self.rows[row as usize]
            .1
            .get(self.layout.left + column)
            .filter(|cell| !cell.is_empty() && !self.layout.nulls.contains(cell))
    }

    /// The cells of a row that lie outside the table.
    fn strays(&self, row: u32) -> impl Iterator<Item = &String> {
        let table = self.layout.left..self.layout.left + self.layout.names.len();
        self.rows[row as usize]
            .1
            .iter()
            .enumerate()
            .filter(move |(at, cell)| !table.contains(at) && !cell.is_empty())
            .map(|(_, cell)| cell)
    }
}

impl Piece for SheetRows {
    fn size(&self) -> usize {
        self.rows.iter().flat_map(|(_, cells)| cells).map(|cell| cell.len() + 24).sum()
    }

    fn decode(self: Box<Self>) -> Decoded {
        let broken = (0..self.rows())
            .filter_map(|row| Some((row, format!("the cell {} is under no header", self.strays(row).next()?))))
            .collect();
        Decoded { broken, ..Decoded::of(*self) }
    }
}

impl Input for SheetRows {
    fn rows(&self) -> u32 {
        self.rows.len() as u32
    }

    fn column(&self, field: usize, rows: &Selection) -> Column {
        let texts: Texts = rows.iter().map(|&row| self.cell(row, self.layout.columns[field]?)).collect();
        Column::of_texts(Type::Json, texts.strings_in_notation(&self.layout.notation))
    }

    fn record(&self, row: u32) -> String {
        let extras: Vec<_> =
            self.strays(row).zip(1..).map(|(cell, number)| (format!("_extra{number}"), cell.as_str())).collect();
        let own = self
            .layout
            .names
            .iter()
            .enumerate()
            .map(|(at, name)| (name.as_str(), self.cell(row, at).map_or("null", String::as_str)));
        json::object(own.chain(extras.iter().map(|(name, cell)| (name.as_str(), *cell))))
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    fn line(&self, row: u32) -> Option<u64> {
        Some(self.rows[row as usize].0)
    }
}
