//! Reads files one after another, from a given record of each.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use weir_expr::{Column, Selection, find_name};
use weir_runtime::source::{Decoded, Field, Input, Origin, Piece, ReadOptions, Reader, Table};
use weir_runtime::{Fault, RecordId};

use super::adapter::Adapter;
use super::format::FileReader;
use super::readings::Readings;
use super::source_file::SourceFile;
use super::unchanged::UnchangedReader;

/// Opens a source's files for one flow.
pub(super) struct Opener {
    pub readings: Arc<Readings>,
    pub request: ReadOptions,
    /// How many of the request's fields the first file has.
    pub known: usize,
    /// Whether the files are of formats whose values have different types.
    pub is_mixed: bool,
}

impl Opener {
    pub fn open(&self, file: &SourceFile) -> Result<Box<dyn FileReader>, Fault> {
        self.fit(self.readings.open(file)?, file)
    }

    /// Matches a file's columns to the flow's fields. A difference that would change the result is a fault.
    fn fit(&self, mut reader: Box<dyn FileReader>, file: &SourceFile) -> Result<Box<dyn FileReader>, Fault> {
        let (own, ReadOptions { fields, used, takes_every_field, .. }) = (reader.schema(), &self.request);
        if !own.is_open && own.fields != *fields {
            let has = |fields: &[Field], name: &str| {
                find_name(fields.iter().map(|field| field.name.as_str()), name).is_some()
            };
            if let Some((field, _)) =
                fields.iter().zip(used).find(|(field, used)| **used && !has(&own.fields, &field.name))
            {
                return Err(Fault::new(format!(
                    "{} has no column `{}`, which the first file has and the flow uses",
                    file.shown, field.name
                )));
            }
            if let Some(field) = own.fields.iter().find(|field| *takes_every_field && !has(fields, &field.name)) {
                let name = &field.name;
                return Err(Fault::new(format!(
                    "{} has a column `{name}` that the first file lacks; list the columns to write under `fields`",
                    file.shown
                )));
            }
        }
        if self.is_mixed {
            reader = Adapter::around(reader, &[]);
        }
        reader.want(&self.request, self.known)?;
        // Text is checked as its bytes are read.
        if self.readings.is_text(file) || file.listed.is_none() {
            return Ok(reader);
        }
        Ok(Box::new(UnchangedReader::new(reader, file)?))
    }
}

pub(super) struct Sequence {
    opener: Arc<Opener>,
    /// Each file, with the records of it that an earlier run has finished.
    waiting: VecDeque<(SourceFile, u64)>,
    open: Option<(Box<dyn FileReader>, u64)>,
    /// While records are skipped: the number of the next line.
    line: u64,
}

impl Sequence {
    /// `first` is the first file, if it is open already.
    pub fn new(
        opener: Arc<Opener>,
        mut waiting: VecDeque<(SourceFile, u64)>,
        first: Option<Box<dyn FileReader>>,
    ) -> Result<Sequence, Fault> {
        let first = first.and_then(|reader| Some((reader, waiting.pop_front()?)));
        let open = first
            .map(|(reader, (file, skipped))| opener.fit(reader, &file).map(|reader| (reader, skipped)))
            .transpose()?;
        Ok(Sequence { opener, waiting, open, line: 1 })
    }
}

impl Reader for Sequence {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        loop {
            let Some((reader, skipped)) = &mut self.open else {
                let Some((file, skipped)) = self.waiting.pop_front() else { return Ok(None) };
                let size = file.size().filter(|size| {
                    *size <= bytes as u64 && skipped == 0 && self.opener.readings.is_text(&file) && file.is_plain()
                });
                if let Some(size) = size {
                    return Ok(Some(Box::new(SmallFile { opener: self.opener.clone(), file, size: size as usize })));
                }
                self.open = Some((self.opener.open(&file)?, skipped));
                continue;
            };
            match reader.read(if *skipped > 0 { bytes.max(64 << 10) } else { bytes })? {
                None => self.open = None,
                Some(piece) if *skipped == 0 => return Ok(Some(piece)),
                Some(piece) => {
                    self.opener.request.stop.check()?;
                    let decoded = piece.decode();
                    let (input, mut origin) = (&decoded.input, decoded.input.origin().cloned().unwrap_or_default());
                    let (first_line, from) =
                        (*origin.first_line.get_or_insert(self.line), (*skipped).min(input.rows().into()));
                    (self.line, *skipped) = (first_line + input.lines(), *skipped - from);
                    if *skipped == 0 || decoded.fault.is_some() {
                        return Ok(Some(Box::new(Tail { whole: decoded, from: from as u32, origin })));
                    }
                }
            }
        }
    }
}

/// A whole file, which a lane opens and reads, so that many small ones are read in parallel.
struct SmallFile {
    opener: Arc<Opener>,
    file: SourceFile,
    size: usize,
}

impl Piece for SmallFile {
    fn size(&self) -> usize {
        self.size
    }

    fn decode(self: Box<Self>) -> Decoded {
        let read = |room: usize| {
            let decoded = self.opener.open(&self.file)?.read(room + 64)?.map(|piece| piece.decode());
            Ok(decoded.filter(|decoded| {
                decoded.fault.is_some() || decoded.input.origin().is_some_and(|origin| origin.ends_file)
            }))
        };
        // Text takes up to three times the room in UTF-8.
        let whole: Result<_, Fault> =
            read(self.size).and_then(|whole| whole.map_or_else(|| read(3 * self.size), |whole| Ok(Some(whole))));
        let whole = whole.and_then(|whole| whole.ok_or_else(|| self.file.changed()));
        whole.unwrap_or_else(|fault| Decoded { fault: Some((None, fault)), ..Decoded::of(Table::default()) })
    }
}

/// A piece's records from row `from` on.
struct Tail {
    whole: Decoded,
    from: u32,
    origin: Origin,
}

impl Piece for Tail {
    fn size(&self) -> usize {
        0
    }

    fn decode(mut self: Box<Self>) -> Decoded {
        let broken =
            self.whole.broken.drain(..).filter_map(|(row, why)| Some((row.checked_sub(self.from)?, why))).collect();
        Decoded { broken, fault: self.whole.fault.take(), input: Arc::new(*self) }
    }
}

impl Input for Tail {
    fn rows(&self) -> u32 {
        self.whole.input.rows() - self.from
    }

    fn column(&self, field: usize, rows: &Selection) -> Column {
        self.whole.input.column(field, &rows.iter().map(|row| row + self.from).collect())
    }

    fn record(&self, row: u32) -> String {
        self.whole.input.record(row + self.from)
    }

    fn fingerprint(&self, row: u32, give: &mut dyn FnMut(&[u8])) {
        self.whole.input.fingerprint(row + self.from, give);
    }

    fn id(&self, row: u32) -> RecordId {
        self.whole.input.id(row + self.from)
    }

    fn key(&self, row: u32) -> Option<RecordId> {
        self.whole.input.key(row + self.from)
    }

    fn unparsed(&self, row: u32) -> Option<String> {
        self.whole.input.unparsed(row + self.from)
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    fn lines(&self) -> u64 {
        self.whole.input.lines()
    }

    fn line(&self, row: u32) -> Option<u64> {
        self.whole.input.line(row + self.from)
    }

    fn stranger(&self, row: u32, columns: &[Field]) -> Option<String> {
        self.whole.input.stranger(row + self.from, columns)
    }

    fn has_field(&self, field: usize, rows: Range<u32>) -> bool {
        self.whole.input.has_field(field, rows.start + self.from..rows.end + self.from)
    }
}
