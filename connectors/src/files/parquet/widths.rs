//! How long a Parquet file's rows can be once they are decoded. Its own sizes are those of the encoded pages, in which
//! a long value that is repeated takes a few bits.

use std::sync::Arc;

use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::ByteArrayType;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

/// A column chunk that decodes to no more than this needs no closer look.
const SMALL_CHUNK_BYTES: usize = 4 << 20;
const SAMPLED_ROWS: usize = 16;

/// The decoded bytes to allow for a row of the top-level columns that `is_read` takes.
pub(super) fn widest_row<R: ChunkReader + 'static>(
    file: &Arc<R>,
    metadata: &ParquetMetaData,
    is_read: impl Fn(usize) -> bool,
) -> usize {
    let schema = metadata.file_metadata().schema_descr();
    let of_group = |group: &RowGroupMetaData| {
        let chunks = group.columns().iter().enumerate().filter(|(leaf, _)| is_read(schema.get_column_root_idx(*leaf)));
        chunks.map(|(_, chunk)| width(file, chunk, count(group.num_rows()).max(1))).fold(0, usize::saturating_add)
    };
    metadata.row_groups().iter().map(of_group).max().unwrap_or(0)
}

fn count(stored: i64) -> usize {
    usize::try_from(stored).unwrap_or(0)
}

fn width<R: ChunkReader + 'static>(file: &Arc<R>, chunk: &ColumnChunkMetaData, rows: usize) -> usize {
    let value_bytes = match chunk.column_type() {
        // A page that is damaged is reported when its rows are read.
        Physical::BYTE_ARRAY => text_bytes(file, chunk, rows).unwrap_or(0),
        Physical::FIXED_LEN_BYTE_ARRAY => count(chunk.column_descr().type_length().into()),
        _ => 0,
    };
    // A list has many values in a row.
    let values = count(chunk.num_values()).div_ceil(rows);
    values.saturating_mul(value_bytes.saturating_add(8))
}

/// The bytes to allow for a value of any length.
fn text_bytes<R: ChunkReader + 'static>(file: &Arc<R>, chunk: &ColumnChunkMetaData, rows: usize) -> Result<usize> {
    // Only recent writers state it.
    let decoded = chunk.unencoded_byte_array_data_bytes().map(count);
    let mean = decoded.unwrap_or(count(chunk.uncompressed_size())) / count(chunk.num_values()).max(1);
    let has = |wanted: Encoding| chunk.encodings().any(|encoding| encoding == wanted);
    // Such a value is stored less the start that it shares with the one before, and some writers count only the rest.
    let shares_starts = has(Encoding::DELTA_BYTE_ARRAY);
    if !shares_starts && decoded.is_some_and(|bytes| bytes <= SMALL_CHUNK_BYTES) {
        return Ok(mean);
    }
    let pages = || SerializedPageReader::new(file.clone(), chunk, rows, None);
    let mut longest = 0;
    if (has(Encoding::RLE_DICTIONARY) || has(Encoding::PLAIN_DICTIONARY))
        && let Some(Page::DictionaryPage { buf, .. }) = pages()?.get_next_page()?
    {
        longest = longest_entry(&buf);
    }
    if shares_starts {
        let mut reader = ColumnReaderImpl::<ByteArrayType>::new(chunk.column_descr_ptr(), Box::new(pages()?));
        let mut values = Vec::new();
        reader.read_records(SAMPLED_ROWS, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut values)?;
        longest = values.iter().map(|value| value.len()).fold(longest, usize::max);
    }
    Ok(longest.max(mean))
}

/// Each entry of a dictionary is a length of four bytes, and then that many bytes.
fn longest_entry(mut dictionary: &[u8]) -> usize {
    let mut longest = 0;
    while let Some((len, rest)) = dictionary.split_first_chunk()
        && let Some((entry, rest)) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)
    {
        longest = longest.max(entry.len());
        dictionary = rest;
    }
    longest
}
