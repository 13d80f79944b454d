//! One task's waiting error rows, as a flow's source.

use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use weir_runtime::source::{Cursor, Field, Input, Mark, Opened, Origin, Piece, Reader, Request, Schema, Source};
use weir_runtime::store::{Change, Kind, ReplayedRows};
use weir_runtime::{ErrorRow, Fault, KeptRows, Spelling};

use super::Mended;
use crate::history::{History, Replayed, RunRecord};

type Rows = Peekable<Box<dyn Iterator<Item = Result<ErrorRow, Fault>> + Send>>;

pub(super) struct ErrorRows {
    pub history: History,
    pub origin: Arc<RunRecord>,
    pub task: u32,
    pub mended: Option<Arc<Mended>>,
    pub schema: Schema,
    pub spelling: Spelling,
}

impl ErrorRows {
    fn rows(&self) -> Result<Rows, Fault> {
        let (task, mended, mut seen) = (self.task, self.mended.clone(), Replayed::new());
        let waiting = self.history.error_rows(&self.origin)?.filter_map(move |kept| match kept {
            Ok(kept) if kept.row.task != task || !kept.is_waiting() || !seen.insert(kept.row.record) => None,
            Ok(kept) => mended.as_ref().map_or(Some(kept.row.clone()), |mended| mended.apply(kept.row)).map(Ok),
            Err(fault) => Some(Err(fault)),
        });
        Ok((Box::new(waiting) as Box<dyn Iterator<Item = _> + Send>).peekable())
    }
}

impl Source for ErrorRows {
    fn schema(&self) -> Schema {
        self.schema.clone()
    }

    /// The flow's lock is held by now, so what has been replayed cannot change.
    fn open(&self, request: Request) -> Result<Opened, Fault> {
        let (run, flow) = (self.origin.run, self.origin.flows.get(self.task as usize).map_or("", |flow| &flow.name));
        let done = self.history.replayed(flow, run, self.task)?;
        Ok(Opened {
            reader: Box::new(RowReader {
                rows: self.rows()?,
                fields: request.fields,
                known: self.schema.fields.len(),
                spelling: self.spelling.clone(),
            }),
            cursor: Some(Box::new(Tally { name: format!("{run}.{}", self.task), done })),
        })
    }
}

struct RowReader {
    rows: Rows,
    fields: Vec<Field>,
    known: usize,
    spelling: Spelling,
}

impl Reader for RowReader {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let Some(first) = self.rows.next().transpose()? else { return Ok(None) };
        let (file, mut size, mut rows) = (first.file.clone(), first.fields.len(), vec![first]);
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
        Ok(Some(Box::new(KeptRows {
            fields: self.fields.clone(),
            known: self.known,
            rows,
            spelling: self.spelling.clone(),
            origin,
        })))
    }
}

/// The rows that have gone through, which is saved with their data.
struct Tally {
    name: String,
    done: Replayed,
}

impl Cursor for Tally {
    fn advance(&mut self, input: &dyn Input, rows: Range<u32>) {
        self.done.extend(rows.filter_map(|row| input.original_number(row)));
    }

    fn reject(&mut self, record: u64) {
        self.done.remove(&record);
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        Ok(Mark {
            changes: vec![Change::save(Kind::Replayed, &self.name, &ReplayedRows(self.done.clone()))?],
            ..Mark::default()
        })
    }
}
