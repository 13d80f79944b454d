//! Writes Parquet with Snappy. The columns of a row group are shared among threads of their own.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal64Array, Decimal128Array, Float64Array, Int64Array,
    TimestampMicrosecondArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Schema, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use weir_expr::{Column, Decimal, Failures, Moment, Texts, Type};
use weir_runtime::publish::Participant;
use weir_runtime::source::Field;
use weir_runtime::target::{RowsToEncode, Sink};
use weir_runtime::{Fault, OrFault, Payload};

use crate::files::format::FormatWriter;
use crate::files::output::Output;

const GROUP_BYTES: usize = 32 << 20;
/// Larger pages compress little better, and each column holds several copies of its own.
const PAGE_BYTES: usize = 32 << 10;

pub(super) struct ParquetWriter(Vec<Field>);

impl ParquetWriter {
    pub fn new(given: &[Field]) -> ParquetWriter {
        let stored = |ty| match ty {
            // A Parquet column has one scale.
            Type::Decimal => Type::Fixed(38, 18),
            Type::Untyped | Type::Json | Type::Null => Type::Text,
            other => other,
        };
        ParquetWriter(given.iter().map(|field| Field::new(&field.name, stored(field.ty))).collect())
    }
}

fn data_type(ty: Type) -> DataType {
    match ty {
        Type::Int => DataType::Int64,
        Type::Fixed(digits @ ..=18, places) => DataType::Decimal64(digits, places as i8),
        Type::Fixed(digits, places) => DataType::Decimal128(digits, places as i8),
        Type::Float => DataType::Float64,
        Type::Bool => DataType::Boolean,
        Type::Date => DataType::Date32,
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => DataType::Utf8,
    }
}

struct SharedText(Arc<String>);

impl AsRef<[u8]> for SharedText {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// As bytes, so that they are not checked again: it is the file's schema that calls them text.
fn strings(texts: &Texts) -> Result<BinaryArray> {
    let texts = texts.compacted();
    let offsets = OffsetBuffer::try_from_lengths(texts.spans.iter().map(|span| span.len as usize))
        .map_err(|_| ParquetError::General("a column of one chunk has more than 2 GiB of text".into()))?;
    let valid = NullBuffer::new(BooleanBuffer::collect_bool(texts.len(), |at| !texts.spans[at].is_null()));
    Ok(BinaryArray::try_new(
        offsets,
        bytes::Bytes::from_owner(SharedText(texts.buffer)).into(),
        Some(valid).filter(|valid| valid.null_count() > 0),
    )?)
}

fn array_of(column: &Column) -> Result<ArrayRef> {
    let data = data_type(column.ty);
    let decimals = || column.values::<Decimal>().iter();
    Ok(match data {
        DataType::Int64 => Arc::new(Int64Array::from_iter(column.values::<i64>())),
        DataType::Decimal64(_, places) => Arc::new(
            Decimal64Array::from_iter(decimals().map(|value| Some((*value)?.units_at(places as u32)? as i64)))
                .with_data_type(data),
        ),
        DataType::Decimal128(_, places) => Arc::new(
            Decimal128Array::from_iter(decimals().map(|value| (*value)?.units_at(places as u32))).with_data_type(data),
        ),
        DataType::Float64 => Arc::new(Float64Array::from_iter(column.values::<f64>())),
        DataType::Boolean => Arc::new(BooleanArray::from_iter(column.values::<bool>())),
        DataType::Date32 => {
            Arc::new(Date32Array::from_iter(column.values::<i64>().iter().map(|days| days.map(|days| days as i32))))
        }
        DataType::Timestamp(..) => Arc::new(
            TimestampMicrosecondArray::from_iter(column.values::<Moment>().iter().map(|at| (*at)?.to_micros()))
                .with_data_type(data),
        ),
        _ => Arc::new(strings(column.texts())?),
    })
}

impl FormatWriter for ParquetWriter {
    fn columns(&self) -> &[Field] {
        &self.0
    }

    fn encode(&self, rows: &RowsToEncode, failures: &mut Failures) -> Payload {
        let column = |(at, field): (usize, &Field)| {
            let column = rows.column(at, field.ty).into_owned().compacted();
            for (row, moment) in column.as_values::<Moment>().unwrap_or_default().iter().enumerate() {
                if let Some(moment) = moment
                    && moment.to_micros().is_none()
                {
                    failures.push((row as u32, format!("column {}: {moment} is finer than a microsecond", field.name)));
                }
            }
            column
        };
        Payload::Columns(self.0.iter().enumerate().map(column).collect())
    }

    fn start(&self, output: Output) -> Result<Box<dyn Sink>, Fault> {
        let fields: Vec<_> =
            self.0.iter().map(|field| arrow_schema::Field::new(&field.name, data_type(field.ty), true)).collect();
        let schema = Arc::new(Schema::new(fields));
        let shown = output.shown.clone();
        let threads = output.threads;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(48 << 10)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        // A dictionary is given up at about 6,000 values.
        let properties = self.0.iter().filter(|field| field.ty == Type::Text).fold(properties, |properties, field| {
            properties.set_column_dictionary_page_size_limit(field.name.as_str().into(), 128 << 10)
        });
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let writer =
            ArrowWriter::try_new_with_options(output, schema, options).and_then(ArrowWriter::into_serialized_writer);
        let (file, factory) = writer.map_err(|error| Fault::new(format!("cannot write {shown}: {error}")))?;
        let encoders = (0..threads.min(self.0.len())).map(|_| ColumnEncoder::start()).collect::<std::io::Result<_>>();
        let encoders = encoders.or_fault("cannot start a thread")?;
        Ok(Box::new(ParquetSink { file, factory, shown, encoders, bytes: None }))
    }
}

/// Some of a row group's columns, each with its place.
type Writers = Vec<(usize, ArrowColumnWriter)>;

enum Job {
    Begin(Writers),
    Add(Arc<Payload>),
    Close,
}

/// A thread that encodes its share of the columns as their rows come.
struct ColumnEncoder {
    jobs: SyncSender<Job>,
    closed: Receiver<Result<Vec<(usize, ArrowColumnChunk)>>>,
}

impl ColumnEncoder {
    fn start() -> std::io::Result<ColumnEncoder> {
        let (jobs, waiting) = sync_channel(4);
        let (close, closed) = sync_channel(1);
        let work = move || {
            let mut group = Ok(Writers::new());
            for job in waiting {
                match job {
                    Job::Begin(writers) => group = Ok(writers),
                    Job::Add(rows) => group = group.and_then(|writers| add(writers, &rows)),
                    Job::Close => {
                        let _ = close.send(std::mem::replace(&mut group, Ok(Writers::new())).and_then(chunks));
                    }
                }
            }
        };
        std::thread::Builder::new().name("weir-parquet".into()).spawn(work).map(|_| ColumnEncoder { jobs, closed })
    }
}

fn add(mut writers: Writers, rows: &Payload) -> Result<Writers> {
    for (at, writer) in &mut writers {
        let array = array_of(&rows.columns()[*at])?;
        let field = arrow_schema::Field::new("", array.data_type().clone(), true);
        for leaf in compute_leaves(&field, &array)? {
            writer.write(&leaf)?;
        }
    }
    Ok(writers)
}

fn chunks(writers: Writers) -> Result<Vec<(usize, ArrowColumnChunk)>> {
    writers.into_iter().map(|(at, writer)| Ok((at, writer.close()?))).collect()
}

fn has_ended<E>(_: E) -> ParquetError {
    ParquetError::General("an encoder has ended".into())
}

struct ParquetSink {
    file: SerializedFileWriter<Output>,
    factory: ArrowRowGroupWriterFactory,
    shown: String,
    encoders: Vec<ColumnEncoder>,
    /// The size of the rows in the row group, if one is begun.
    bytes: Option<usize>,
}

impl ParquetSink {
    fn add(&mut self, rows: Payload) -> Result<()> {
        if self.bytes.is_none() {
            let mut shares: Vec<Writers> = self.encoders.iter().map(|_| Vec::new()).collect();
            for (at, writer) in self.factory.create_column_writers(0)?.into_iter().enumerate() {
                shares[at % self.encoders.len()].push((at, writer));
            }
            for (encoder, share) in self.encoders.iter().zip(shares) {
                encoder.jobs.send(Job::Begin(share)).map_err(has_ended)?;
            }
        }
        let bytes = self.bytes.unwrap_or(0) + rows.size();
        let rows = Arc::new(rows);
        self.bytes = Some(bytes);
        for encoder in &self.encoders {
            encoder.jobs.send(Job::Add(rows.clone())).map_err(has_ended)?;
        }
        if bytes < GROUP_BYTES { Ok(()) } else { self.close_group() }
    }

    fn close_group(&mut self) -> Result<()> {
        if self.bytes.take().is_none() {
            return Ok(());
        }
        for encoder in &self.encoders {
            encoder.jobs.send(Job::Close).map_err(has_ended)?;
        }
        let mut chunks = Vec::new();
        for encoder in &self.encoders {
            chunks.extend(encoder.closed.recv().map_err(has_ended)??);
        }
        chunks.sort_by_key(|(at, _)| *at);
        let mut group = self.file.next_row_group()?;
        for (_, chunk) in chunks {
            chunk.append_to_row_group(&mut group)?;
        }
        group.close().map(drop)
    }
}

impl Sink for ParquetSink {
    fn write(&mut self, rows: Payload) -> Result<(), Fault> {
        self.add(rows).or_fault(format_args!("cannot write {}", self.shown))
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Box<dyn Participant>>, Fault> {
        let doing = format!("cannot write {}", self.shown);
        self.close_group().or_fault(&doing)?;
        self.file.into_inner().or_fault(doing)?.finish()
    }
}
