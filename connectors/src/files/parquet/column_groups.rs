//! Lets several lanes decode one Parquet file: each takes whichever columns no other is at work on.

use std::collections::BTreeMap;
use std::sync::Mutex;

use arrow_array::{ArrayRef, RecordBatch};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::errors::Result;
use weir_runtime::locked;

const MOST_GROUPS: usize = 16;

pub(super) struct ColumnGroups(Vec<Mutex<ColumnGroup>>);

/// Some neighbouring columns, which can only be read from front to back.
struct ColumnGroup {
    reader: ParquetRecordBatchReader,
    next_row: usize,
    /// Batches that were read on the way to a later one, by their first rows. Each has a piece in flight.
    waiting: BTreeMap<usize, RecordBatch>,
    /// Why the batch at `next_row` cannot be read.
    failure: Option<String>,
}

impl ColumnGroup {
    fn batch(&mut self, first: usize, len: usize) -> Result<RecordBatch, String> {
        const MISCOUNTED: &str = "a column does not have the rows that the file says";
        while self.next_row <= first && self.failure.is_none() {
            // It stands if the library panics.
            self.failure = Some(MISCOUNTED.into());
            match self.reader.next() {
                Some(Ok(batch)) => {
                    let next_row = self.next_row + batch.num_rows();
                    self.waiting.insert(self.next_row, batch);
                    self.next_row = next_row;
                    self.failure = None;
                }
                Some(Err(error)) => self.failure = Some(error.to_string()),
                None => {}
            }
        }
        let batch = self.waiting.remove(&first).filter(|batch| batch.num_rows() == len);
        batch.ok_or_else(|| self.failure.as_deref().unwrap_or(MISCOUNTED).into())
    }
}

impl ColumnGroups {
    /// `reader` gives a reader of some of the columns at `places`, from `first_row` on.
    pub fn new(
        places: &[usize],
        first_row: usize,
        reader: impl Fn(&[usize]) -> Result<ParquetRecordBatchReader>,
    ) -> Result<ColumnGroups> {
        let group = |places| {
            Ok(Mutex::new(ColumnGroup {
                reader: reader(places)?,
                next_row: first_row,
                waiting: BTreeMap::new(),
                failure: None,
            }))
        };
        places.chunks(places.len().div_ceil(MOST_GROUPS).max(1)).map(group).collect::<Result<_>>().map(ColumnGroups)
    }

    /// Every column of the batch that starts at row `first`.
    pub fn arrays(&self, first: usize, len: usize) -> Result<Vec<ArrayRef>, String> {
        let if_free = |group: &Mutex<ColumnGroup>| group.try_lock().ok().map(|mut group| group.batch(first, len));
        let tried = self.0.iter().map(if_free).collect::<Vec<_>>();
        let mut arrays = Vec::new();
        for (group, batch) in self.0.iter().zip(tried) {
            arrays.extend_from_slice(batch.unwrap_or_else(|| locked(group).batch(first, len))?.columns());
        }
        Ok(arrays)
    }
}
