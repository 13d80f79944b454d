//! Reads just the columns of a Parquet file that the flow uses.

use std::io::{BufReader, Read};
use std::sync::{Arc, OnceLock};

use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::file::reader::{ChunkReader, Length};
use weir_expr::{Column, Failures, Selection, convert, find_name, same_name};
use weir_runtime::source::{Decoded, Field, Input, Origin, Piece, ReadOptions, Schema, Table};
use weir_runtime::{Fault, OrFault};

use super::arrays::{column_of, type_of};
use super::column_groups::ColumnGroups;
use super::kinds;
use super::schema::{self, Hint};
use super::widths::widest_row;
use crate::files::format::{Content, FileReader};
use crate::files::header::MOST_COLUMNS;
use crate::files::range_reader::RangeReader;

/// A batch of nothing but the longest values may be this many times the size that was asked for. With less, one long
/// value would make every batch of its file small.
const LEEWAY: usize = 16;
/// The most that is decoded at once to show a batch's error rows whole.
const MOST_WHOLE_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
pub(in crate::files) struct ParquetOptions {
    /// The names under `types`.
    pub declared: Vec<String>,
}

impl Length for RangeReader {
    fn len(&self) -> u64 {
        self.size().unwrap_or(0)
    }
}

impl ChunkReader for RangeReader {
    type T = BufReader<RangeReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.starting_at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        let mut buffer = vec![0; length.min(Length::len(self) as usize)];
        self.starting_at(start).read_exact(&mut buffer)?;
        Ok(buffer.into())
    }
}

#[derive(Clone)]
struct ParquetFile {
    file: RangeReader,
    metadata: ArrowReaderMetadata,
    own: Vec<Field>,
    hints: Vec<Vec<Hint>>,
    /// For each of `own`, whether `types` names it.
    is_declared: Vec<bool>,
    /// The flow's fields, each with its place in `own` if it is used.
    wanted: Vec<(Field, Option<usize>)>,
    /// The places in `own` that are read, in rising order.
    read: Vec<usize>,
    rows: usize,
    /// Roughly the memory that a row needs.
    row_bytes: usize,
    /// The most that a row needs with every column.
    whole_row_bytes: OnceLock<usize>,
    origin: Origin,
}

impl ParquetFile {
    fn builder(&self) -> ParquetRecordBatchReaderBuilder<RangeReader> {
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), self.metadata.clone())
    }

    /// Checks that a column of this file can be given as the first file's `field`.
    fn check_kind(&self, at: usize, field: &Field) -> Result<(), Fault> {
        let stored = self.own[at].ty;
        let has_only_nulls = self.metadata.schema().field(at).data_type().is_null();
        if self.is_declared[at] || has_only_nulls || kinds::are_alike(stored, field.ty) {
            return Ok(());
        }
        let file = &self.origin.shown;
        let Field { name, ty } = field;
        Err(Fault::new(format!(
            "the column `{name}` is {stored} in {file} and {ty} in the first file; say which it is to be, such as `types: {{{name}: text}}`"
        )))
    }

    fn widest_row(&self, is_read: impl Fn(usize) -> bool) -> usize {
        let measure = || Ok(widest_row(&Arc::new(self.file.clone()), self.metadata.metadata(), is_read));
        // The library panics on some damaged files, which is reported when their rows are read.
        Fault::catch("the file", measure).unwrap_or(0)
    }

    /// Every column of some rows, for error rows.
    fn whole(&self, first: usize, len: usize) -> Option<Table> {
        let sizes: Vec<usize> =
            self.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as usize).collect();
        let mut group = 0;
        let mut offset = first;
        while offset >= *sizes.get(group)? {
            offset -= sizes[group];
            group += 1;
        }
        let builder = self.builder().with_row_groups((group..sizes.len()).collect());
        let batch = builder.with_offset(offset).with_limit(len).with_batch_size(len).build().ok()?.next()?.ok()?;
        let columns =
            batch.columns().iter().zip(&self.hints).map(|(array, hints)| column_of(array, hints, &mut Vec::new()));
        Some(Table {
            names: self.own.iter().map(|field| field.name.clone()).collect(),
            columns: columns.collect(),
            origin: None,
        })
    }
}

pub(super) fn open(content: &dyn Content, options: &ParquetOptions) -> Result<Box<dyn FileReader>, Fault> {
    let file = content.seekable()?;
    let doing = format!("cannot read {}", content.shown());
    let (metadata, hints) = Fault::catch(&doing, || schema::load(&file).or_fault(&doing))?;
    let field = |(field, hints): (&arrow_schema::FieldRef, &Vec<Hint>)| {
        Field::new(field.name(), type_of(field.data_type(), hints))
    };
    let own: Vec<Field> = metadata.schema().fields().iter().zip(&hints).map(field).collect();
    if own.len() > MOST_COLUMNS {
        return Err(Fault::new(format!("{doing}: it has more columns than the limit of {MOST_COLUMNS}")));
    }
    let groups = metadata.metadata().row_groups().iter();
    let rows = groups.clone().fold(0, |rows: usize, group| rows.saturating_add(group.num_rows().max(0) as usize));
    let widest = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
    let shared = Arc::new(ParquetFile {
        rows,
        row_bytes: widest.max(0) as usize + 8 * own.len() + 8,
        whole_row_bytes: OnceLock::new(),
        is_declared: own.iter().map(|field| options.declared.iter().any(|name| same_name(name, &field.name))).collect(),
        file,
        metadata,
        own,
        hints,
        wanted: Vec::new(),
        read: Vec::new(),
        origin: content.origin(),
    });
    Ok(Box::new(ParquetReader { shared, column_groups: None, next_row: Some(0) }))
}

struct ParquetReader {
    shared: Arc<ParquetFile>,
    /// With the rows in a batch.
    column_groups: Option<(Arc<ColumnGroups>, usize)>,
    /// `None` after the end.
    next_row: Option<usize>,
}

impl FileReader for ParquetReader {
    fn schema(&self) -> Schema {
        Schema { fields: self.shared.own.clone(), is_open: false }
    }

    fn want(&mut self, request: &ReadOptions, _: usize) -> Result<(), Fault> {
        let shared = Arc::make_mut(&mut self.shared);
        let place = |field: &Field| find_name(shared.own.iter().map(|own| own.name.as_str()), &field.name);
        let mut wanted = Vec::new();
        for (field, &is_used) in request.fields.iter().zip(&request.used) {
            wanted.push(match place(field) {
                Some(at) if is_used => {
                    shared.check_kind(at, field)?;
                    (field.clone(), Some(at))
                }
                // A checkpoint's checksum takes every column.
                Some(at) if request.has_checkpoints => (Field::new(&field.name, shared.own[at].ty), Some(at)),
                _ => (field.clone(), None),
            });
        }
        shared.wanted = wanted;
        shared.read =
            (0..shared.own.len()).filter(|at| shared.wanted.iter().any(|(_, place)| *place == Some(*at))).collect();
        let widest = shared.widest_row(|column| shared.read.binary_search(&column).is_ok());
        shared.row_bytes = shared.row_bytes.max(widest / LEEWAY);
        Ok(())
    }

    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let Some(first) = self.next_row else { return Ok(None) };
        let doing = format!("cannot read {}", self.shared.origin.shown);
        let shared = self.shared.clone();
        let rows = (bytes / shared.row_bytes).clamp(1, 8192);
        // A flow that fans out starts with one row and then asks for more. New readers must skip to their place, so
        // the old ones stay while their batches are near enough in size.
        self.column_groups.take_if(|(_, present)| rows >= 2 * *present || rows < *present / 16);
        let (column_groups, rows) = match &mut self.column_groups {
            Some(column_groups) => column_groups,
            none => {
                let reader = |places: &[usize]| {
                    let columns = ProjectionMask::roots(shared.metadata.parquet_schema(), places.iter().copied());
                    let builder = shared.builder().with_projection(columns).with_batch_size(rows);
                    if first == 0 { builder.build() } else { builder.with_offset(first).build() }
                };
                let column_groups =
                    Fault::catch(&doing, || ColumnGroups::new(&shared.read, first, reader).or_fault(&doing))?;
                none.insert((Arc::new(column_groups), rows))
            }
        };
        let len = (*rows).min(shared.rows - first);
        self.next_row = (len > 0).then_some(first + len);
        if len == 0 {
            return Ok(Some(Box::new(Table {
                origin: Some(Origin { ends_file: true, ..shared.origin.clone() }),
                ..Table::default()
            })));
        }
        Ok(Some(Box::new(ParquetPiece { column_groups: column_groups.clone(), shared, first, len })))
    }
}

struct ParquetPiece {
    shared: Arc<ParquetFile>,
    column_groups: Arc<ColumnGroups>,
    first: usize,
    len: usize,
}

impl Piece for ParquetPiece {
    fn size(&self) -> usize {
        self.len * self.shared.row_bytes
    }

    fn decode(self: Box<Self>) -> Decoded {
        let doing = format!("cannot read {}", self.shared.origin.shown);
        let arrays = match Fault::catch(&doing, || self.column_groups.arrays(self.first, self.len).or_fault(&doing)) {
            Ok(arrays) => arrays,
            Err(fault) => return Decoded { fault: Some((None, fault)), ..Decoded::of(Table::default()) },
        };
        let ParquetPiece { shared, first, len, .. } = *self;
        let mut columns = Vec::with_capacity(shared.wanted.len());
        let mut broken = Vec::new();
        let mut misread = Vec::new();
        for (field, place) in &shared.wanted {
            let Some((place, at)) = place.and_then(|place| Some((place, shared.read.binary_search(&place).ok()?)))
            else {
                columns.push(None);
                continue;
            };
            let mut failures = Vec::new();
            let stored = column_of(&arrays[at], &shared.hints[place], &mut failures);
            let named = |(row, why): &(u32, String)| (*row, format!("{}: {why}", field.name));
            misread.extend(failures.iter().map(named));
            let column = if stored.ty == field.ty {
                stored
            } else if shared.is_declared[place] && !field.ty.is_loose() {
                convert::convert(&stored, field.ty, &mut failures)
            } else {
                kinds::convert_exactly(&stored, field.ty, &mut failures)
            };
            broken.extend(failures.iter().map(named));
            columns.push(Some(column));
        }
        broken.sort_by_key(|(row, _)| *row);
        misread.sort_by_key(|(row, _)| *row);
        let lacks_some = shared.read.len() < shared.own.len() || !broken.is_empty();
        Decoded {
            broken,
            ..Decoded::of(ParquetInput { misread, lacks_some, shared, columns, first, len, whole: OnceLock::new() })
        }
    }
}

struct ParquetInput {
    shared: Arc<ParquetFile>,
    columns: Vec<Option<Column>>,
    first: usize,
    len: usize,
    whole: OnceLock<Option<Table>>,
    /// Whether `columns` lack values that the file has.
    lacks_some: bool,
    /// Stored values that Weir cannot hold.
    misread: Failures,
}

impl Input for ParquetInput {
    fn rows(&self) -> u32 {
        self.len as u32
    }

    fn column(&self, field: usize, rows: &Selection) -> Column {
        match &self.columns[field] {
            Some(column) if rows.len() == self.len => column.clone(),
            Some(column) => column.take(rows),
            None => Column::nulls(self.shared.wanted[field].0.ty, rows.len()),
        }
    }

    fn record(&self, row: u32) -> String {
        let at_hand = || {
            let read = self
                .shared
                .wanted
                .iter()
                .zip(&self.columns)
                .filter_map(|((field, _), column)| Some((field.name.clone(), column.clone()?)));
            let (names, columns): (Vec<_>, _) = read.unzip();
            Table { names: names.into(), columns, origin: None }
        };
        let is_too_large = || {
            let row_bytes = self.shared.whole_row_bytes.get_or_init(|| self.shared.widest_row(|_| true));
            row_bytes.saturating_mul(self.len) > MOST_WHOLE_BYTES
        };
        if self.lacks_some && is_too_large() {
            let alone = self.shared.whole(self.first + row as usize, 1);
            return alone.map_or_else(|| at_hand().record(row), |table| table.record(0));
        }
        let whole = self.whole.get_or_init(|| {
            self.lacks_some.then(|| self.shared.whole(self.first, self.len)).flatten().or_else(|| Some(at_hand()))
        });
        whole.as_ref().map_or("{}".into(), |table| table.record(row))
    }

    /// Its record has a null in place of a value, so it must not be replayed as it is.
    fn unparsed(&self, row: u32) -> Option<String> {
        self.misread.binary_search_by_key(&row, |(row, _)| *row).ok().map(|at| self.misread[at].1.clone())
    }

    fn fingerprint(&self, row: u32, give: &mut dyn FnMut(&[u8])) {
        let mut key = Vec::new();
        for column in self.columns.iter().flatten() {
            weir_expr::key::write(column, row as usize, &mut key);
        }
        give(&key);
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.shared.origin)
    }
}
