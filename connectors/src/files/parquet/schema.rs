//! A Parquet file's schema, with what Arrow's types would lose of it.

use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetStatisticsPolicy};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

/// What the stored values of a leaf mean. A plain column is one leaf, and a list, struct or map has those of its members.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hint {
    None,
    Json,
    Uuid,
    /// Bytes that are UTF-8.
    Enum,
    /// Spark's timestamp, in 12 bytes: the nanoseconds of the day, then the Julian day.
    Int96,
    /// Months, days and milliseconds, in 12 bytes.
    Interval,
    /// A part of a value in the binary VARIANT encoding.
    Variant,
    Duration(TimeUnit),
    /// A count from 1970 in a unit that Parquet has no annotation for, and the type that it stands for.
    Time(TimeUnit, weir_expr::Type),
}

/// The file's metadata, and for each column the hints of its leaves.
pub(super) fn load(file: &impl ChunkReader) -> Result<(ArrowReaderMetadata, Vec<Vec<Hint>>)> {
    let options = ArrowReaderOptions::new()
        .with_skip_arrow_metadata(true)
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let mut metadata = ArrowReaderMetadata::load(file, options.clone())?;
    let root = metadata.parquet_schema().root_schema_ptr();
    let mut hints = Vec::new();
    for column in root.get_fields() {
        add_hints(column, false, &mut hints);
    }
    add_arrow_hints(metadata.metadata().file_metadata(), &mut hints);
    if hints.iter().any(|hint| matches!(hint, Hint::Int96 | Hint::Interval)) {
        let schema = Arc::new(SchemaDescriptor::new(with_raw_times(&root)?));
        metadata = ArrowReaderMetadata::load(file, options.with_parquet_schema(schema))?;
    }
    let mut hints = hints.into_iter();
    let columns = metadata.schema().fields().iter();
    let by_column = columns.map(|column| hints.by_ref().take(leaves(column.data_type()).len()).collect()).collect();
    Ok((metadata, by_column))
}

/// The types of a column's leaves, in the file's order.
pub(super) fn leaves(data: &DataType) -> Vec<&DataType> {
    use DataType::*;
    match data {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) | Map(item, _) => {
            leaves(item.data_type())
        }
        Struct(members) => members.iter().flat_map(|member| leaves(member.data_type())).collect(),
        Dictionary(_, values) => leaves(values),
        leaf => vec![leaf],
    }
}

fn add_hints(ty: &Type, is_in_variant: bool, hints: &mut Vec<Hint>) {
    let logical = ty.get_basic_info().logical_type_ref();
    if ty.is_group() {
        let is_variant = is_in_variant || matches!(logical, Some(LogicalType::Variant(_)));
        for member in ty.get_fields() {
            add_hints(member, is_variant, hints);
        }
        return;
    }
    hints.push(match (logical, ty.get_basic_info().converted_type()) {
        _ if is_in_variant => Hint::Variant,
        (Some(LogicalType::Json), _) | (_, ConvertedType::JSON) => Hint::Json,
        (Some(LogicalType::Enum), _) | (_, ConvertedType::ENUM) => Hint::Enum,
        (Some(LogicalType::Uuid), _) => Hint::Uuid,
        (_, ConvertedType::INTERVAL) => Hint::Interval,
        _ if ty.get_physical_type() == Physical::INT96 => Hint::Int96,
        _ => Hint::None,
    });
}

/// Arrow's writers store some types as bare integers, and say what they are in a schema of their own.
fn add_arrow_hints(file: &FileMetaData, hints: &mut [Hint]) {
    let Ok(schema) = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata()) else { return };
    let written = schema.fields().iter().flat_map(|column| leaves(column.data_type()));
    for ((hint, written), stored) in hints.iter_mut().zip(written).zip(file.schema_descr().columns()) {
        if stored.physical_type() != Physical::INT64 {
            continue;
        }
        *hint = match written {
            DataType::Duration(unit) => Hint::Duration(*unit),
            DataType::Timestamp(unit, None) => Hint::Time(*unit, weir_expr::Type::Timestamp),
            DataType::Timestamp(unit, Some(_)) => Hint::Time(*unit, weir_expr::Type::Timestamptz),
            DataType::Date64 => Hint::Time(TimeUnit::Millisecond, weir_expr::Type::Date),
            _ => *hint,
        };
    }
}

/// The schema with times of 12 bytes as just bytes. The library would wrap round timestamps before 1677 and after 2262,
/// and drop an interval's months.
fn with_raw_times(ty: &TypePtr) -> Result<TypePtr> {
    let info = ty.get_basic_info();
    if ty.is_group() {
        let fields = ty.get_fields().iter().map(with_raw_times).collect::<Result<_>>()?;
        return Ok(Arc::new(Type::GroupType { basic_info: info.clone(), fields }));
    }
    if ty.get_physical_type() != Physical::INT96 && info.converted_type() != ConvertedType::INTERVAL {
        return Ok(ty.clone());
    }
    let repetition = if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED };
    let raw = Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY);
    Ok(Arc::new(raw.with_length(12).with_repetition(repetition).build()?))
}
