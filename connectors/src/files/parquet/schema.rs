//! A Parquet file's schema, with what Arrow's types would lose of it.

use std::sync::Arc;

use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::errors::Result;
use parquet::file::metadata::ParquetStatisticsPolicy;
use parquet::file::reader::ChunkReader;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

/// What a column's bytes mean.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hint {
    None,
    Json,
    Uuid,
    /// Its values of 12 bytes, at any depth, are Spark's timestamps: the nanoseconds of the day, then the Julian day.
    Int96,
}

/// The file's metadata, and a hint for each column.
pub(super) fn load(file: &impl ChunkReader) -> Result<(ArrowReaderMetadata, Vec<Hint>)> {
    let options = ArrowReaderOptions::new()
        .with_skip_arrow_metadata(true)
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let metadata = ArrowReaderMetadata::load(file, options.clone())?;
    let root = metadata.parquet_schema().root_schema_ptr();
    let hint = |column: &TypePtr| match column.get_basic_info().logical_type_ref() {
        Some(LogicalType::Json) => Hint::Json,
        Some(LogicalType::Uuid) => Hint::Uuid,
        _ if int96_as_bytes(column) != *column => Hint::Int96,
        _ => Hint::None,
    };
    let hints: Vec<Hint> = root.get_fields().iter().map(hint).collect();
    if !hints.contains(&Hint::Int96) {
        return Ok((metadata, hints));
    }
    let schema = Arc::new(SchemaDescriptor::new(int96_as_bytes(&root)));
    Ok((ArrowReaderMetadata::load(file, options.with_parquet_schema(schema))?, hints))
}

/// As timestamps, the library would wrap round those before 1677 and after 2262.
fn int96_as_bytes(ty: &TypePtr) -> TypePtr {
    let basic_info = ty.get_basic_info().clone();
    match **ty {
        Type::GroupType { ref fields, .. } => {
            Arc::new(Type::GroupType { basic_info, fields: fields.iter().map(int96_as_bytes).collect() })
        }
        Type::PrimitiveType { physical_type: Physical::INT96, scale, precision, .. } => Arc::new(Type::PrimitiveType {
            basic_info,
            physical_type: Physical::FIXED_LEN_BYTE_ARRAY,
            type_length: 12,
            scale,
            precision,
        }),
        _ => ty.clone(),
    }
}
