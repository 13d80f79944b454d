//! Writes Parquet with Snappy. Row groups are encoded on threads of their own, and joined in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use arrow_array::{
    ArrayRef, BooleanArray, Date32Array, Decimal64Array, Decimal128Array, Float64Array, Int64Array, StringArray,
    TimestampMicrosecondArray,
};
use arrow_schema::{DataType, Schema, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use weir_expr::{Column, Decimal, Failures, Moment, Type};
use weir_runtime::source::Field;
use weir_runtime::target::{Publication, Rows, Sink};
use weir_runtime::{Fault, Payload};

use crate::files::format::Writing;
use crate::files::output::Output;

const GROUP_BYTES: usize = 16 << 20;

pub(super) struct ParquetWriting(Vec<Field>);

impl ParquetWriting {
    pub fn new(given: &[Field]) -> ParquetWriting {
        let stored = |ty| match ty {
            // A Parquet column has one scale.
            Type::Decimal => Type::Fixed(38, 18),
            Type::Untyped | Type::Json | Type::Null => Type::Text,
            other => other,
        };
        ParquetWriting(given.iter().map(|field| Field::new(&field.name, stored(field.ty))).collect())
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

fn array_of(column: &Column) -> ArrayRef {
    let (data, decimals) = (data_type(column.ty), column.values::<Decimal>().iter());
    match data {
        DataType::Int64 => Arc::new(Int64Array::from_iter(column.values::<i64>())),
        DataType::Decimal64(_, places) => Arc::new(
            Decimal64Array::from_iter(decimals.map(|value| Some((*value)?.units_at(places as u32)? as i64)))
                .with_data_type(data),
        ),
        DataType::Decimal128(_, places) => Arc::new(
            Decimal128Array::from_iter(decimals.map(|value| (*value)?.units_at(places as u32))).with_data_type(data),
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
        _ => Arc::new(StringArray::from_iter(column.texts().iter())),
    }
}

impl Writing for ParquetWriting {
    fn columns(&self) -> &[Field] {
        &self.0
    }

    fn encode(&self, rows: &Rows, failures: &mut Failures) -> Payload {
        let column = |(at, field): (usize, &Field)| {
            let column = rows.column(at, field.ty).into_owned();
            for (row, moment) in column.values::<Moment>().iter().enumerate() {
                let too_fine = moment.filter(|moment| moment.to_micros().is_none());
                failures.extend(
                    too_fine.map(|at| (row as u32, format!("column {}: {at} is finer than a microsecond", field.name))),
                );
            }
            column
        };
        Payload::Columns(self.0.iter().enumerate().map(column).collect())
    }

    fn start(&self, output: Output) -> Result<Box<dyn Sink>, Fault> {
        let fields: Vec<_> =
            self.0.iter().map(|field| arrow_schema::Field::new(&field.name, data_type(field.ty), true)).collect();
        let (schema, shown, threads) = (Arc::new(Schema::new(fields)), output.shown.clone(), output.threads);
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.set_dictionary_page_size_limit(128 << 10).build())
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(output, schema.clone(), options)
            .and_then(ArrowWriter::into_serialized_writer);
        let (file, factory) = writer.map_err(|error| Fault(format!("cannot write {shown}: {error}")))?;
        Ok(Box::new(ParquetSink {
            file,
            factory,
            schema,
            shown,
            threads,
            gathered: Vec::new(),
            bytes: 0,
            encoding: VecDeque::new(),
        }))
    }
}

struct ParquetSink {
    file: SerializedFileWriter<Output>,
    factory: ArrowRowGroupWriterFactory,
    schema: Arc<Schema>,
    shown: String,
    threads: usize,
    gathered: Vec<Payload>,
    bytes: usize,
    encoding: VecDeque<JoinHandle<Result<Vec<ArrowColumnChunk>>>>,
}

fn encode_group(
    schema: &Schema,
    mut writers: Vec<ArrowColumnWriter>,
    parts: Vec<Payload>,
) -> Result<Vec<ArrowColumnChunk>> {
    for part in parts {
        for ((writer, field), column) in writers.iter_mut().zip(schema.fields()).zip(part.columns()) {
            compute_leaves(field, &array_of(column))?.iter().try_for_each(|leaf| writer.write(leaf))?;
        }
    }
    writers.into_iter().map(ArrowColumnWriter::close).collect()
}

impl ParquetSink {
    /// Starts on the rows gathered, and writes groups until at most `busy` are being encoded.
    fn advance(&mut self, busy: usize) -> Result<()> {
        if !self.gathered.is_empty() {
            let (schema, writers, parts) =
                (self.schema.clone(), self.factory.create_column_writers(0)?, std::mem::take(&mut self.gathered));
            self.encoding.push_back(std::thread::Builder::new().spawn(move || encode_group(&schema, writers, parts))?);
            self.bytes = 0;
        }
        while self.encoding.len() > busy
            && let Some(thread) = self.encoding.pop_front()
        {
            let chunks = thread.join().map_err(|_| ParquetError::General("an encoder panicked".into()))??;
            let mut group = self.file.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }

    fn fault(&self, error: ParquetError) -> Fault {
        Fault(format!("cannot write {}: {error}", self.shown))
    }
}

impl Sink for ParquetSink {
    fn write(&mut self, rows: Payload) -> Result<(), Fault> {
        // Texts keep the whole of their source's piece alive.
        let columns = rows.columns().iter();
        self.bytes += rows.size().max(columns.map(|column| column.texts().buffer.len()).max().unwrap_or(0));
        self.gathered.push(rows);
        if self.bytes < GROUP_BYTES { Ok(()) } else { self.advance(self.threads).map_err(|error| self.fault(error)) }
    }

    fn finish(mut self: Box<Self>) -> Result<Publication, Fault> {
        self.advance(0).map_err(|error| self.fault(error))?;
        let doing = format!("cannot write {}", self.shown);
        weir_runtime::OrFault::or_fault(self.file.into_inner(), doing)?.finish()
    }
}
