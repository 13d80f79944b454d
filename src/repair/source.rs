//! One task's waiting error rows, as a flow's source.

use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use weir_runtime::source::{Cursor, Field, Input, Mark, Opened, Origin, Piece, ReadOptions, Reader, Schema, Source};
use weir_runtime::store::{Change, Kind, ReplayedRows};
use weir_runtime::{ErrorRow, ErrorRowInput, Fault, ValueFormat};

use super::EditedRows;
use crate::history::{History, TaskId};

type RowIterator = Box<dyn Iterator<Item = Result<ErrorRow, Fault>> + Send>;

pub(super) struct ErrorRowSource {
    pub history: History,
    pub flow: String,
    pub task: TaskId,
    pub edited: Option<Arc<EditedRows>>,
    pub schema: Schema,
    pub value_format: ValueFormat,
}

impl Source for ErrorRowSource {
    fn schema(&self) -> Schema {
        self.schema.clone()
    }

    /// The flow's lock is held by now, so which rows wait cannot change.
    fn open(&self, request: ReadOptions) -> Result<Opened, Fault> {
        let waiting = self.history.waiting_rows(&self.flow, self.task)?;
        let rows: RowIterator = match self.edited.clone() {
            Some(edited) => Box::new(waiting.filter_map(move |row| row.map(|row| edited.apply(row)).transpose())),
            None => Box::new(waiting),
        };
        let reader = RowReader {
            rows: rows.peekable(),
            fields: request.fields,
            known: self.schema.fields.len(),
            value_format: self.value_format.clone(),
        };
        let name = self.task.to_string();
        let done = self.history.state_store(&self.flow).get(Kind::Replayed, &name)?.unwrap_or_default();
        Ok(Opened { reader: Box::new(reader), cursor: Some(Box::new(ReplayCursor { name, done })) })
    }
}

struct RowReader {
    rows: Peekable<RowIterator>,
    fields: Vec<Field>,
    known: usize,
    value_format: ValueFormat,
}

impl Reader for RowReader {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let Some(first) = self.rows.next().transpose()? else { return Ok(None) };
        let file = first.file.clone();
        let mut size = first.fields.len();
        let mut rows = vec![first];
        while let Some(Ok(row)) =
            self.rows.next_if(|row| size < bytes && row.as_ref().is_ok_and(|row| row.file == file))
        {
            size += row.fields.len();
            rows.push(row);
        }
        let origin = file.map(|file| {
            let name = file.rsplit('/').next().unwrap_or_default().into();
            Origin { shown: file.into(), name, first_line: Some(0), ..Origin::default() }
        });
        Ok(Some(Box::new(ErrorRowInput {
            fields: self.fields.clone(),
            known: self.known,
            rows,
            value_format: self.value_format.clone(),
            origin,
        })))
    }
}

/// The rows that have gone through, which is saved with their data. It is a cursor so that an exit can send it back.
struct ReplayCursor {
    name: String,
    done: ReplayedRows,
}

impl Cursor for ReplayCursor {
    fn advance(&mut self, input: &dyn Input, rows: Range<u32>) {
        self.done.0.extend(rows.filter_map(|row| input.original_number(row)));
    }

    fn reject(&mut self, record: u64) {
        self.done.0.remove(&record);
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        Ok(Mark { changes: vec![Change::save(Kind::Replayed, &self.name, &self.done)?], ..Mark::default() })
    }
}
