//! Guards a format that reads its file at any place and in any lane, as Parquet does, against a rewritten file.

use std::sync::Arc;

use weir_runtime::Fault;
use weir_runtime::source::{Decoded, Piece, ReadOptions, Schema, Table};

use super::file::SourceFile;
use crate::files::format::FileReader;
use crate::files::storage::OpenFile;

/// The open file, which still tells of a change once it has been renamed or removed.
struct Watched {
    source: SourceFile,
    file: Arc<dyn OpenFile>,
}

impl Watched {
    fn check(&self) -> Result<(), Fault> {
        self.source.check_unchanged(&*self.file)
    }
}

pub(super) struct UnchangedReader {
    reader: Box<dyn FileReader>,
    watched: Arc<Watched>,
}

impl UnchangedReader {
    pub fn new(reader: Box<dyn FileReader>, source: &SourceFile) -> Result<UnchangedReader, Fault> {
        Ok(UnchangedReader { reader, watched: Arc::new(Watched { file: source.open()?, source: source.clone() }) })
    }
}

impl FileReader for UnchangedReader {
    fn schema(&self) -> Schema {
        self.reader.schema()
    }

    fn want(&mut self, request: &ReadOptions, known: usize) -> Result<(), Fault> {
        self.reader.want(request, known)
    }

    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        match self.reader.read(bytes) {
            Ok(Some(piece)) => Ok(Some(Box::new(UnchangedPiece { piece, watched: self.watched.clone() }))),
            Ok(None) => Ok(None),
            // A change is the better explanation of damage.
            Err(fault) => self.watched.check().and(Err(fault)),
        }
    }
}

struct UnchangedPiece {
    piece: Box<dyn Piece>,
    watched: Arc<Watched>,
}

impl Piece for UnchangedPiece {
    fn size(&self) -> usize {
        self.piece.size()
    }

    fn progress(&self) -> u64 {
        self.piece.progress()
    }

    fn decode(self: Box<Self>) -> Decoded {
        let decoded = self.piece.decode();
        match self.watched.check() {
            Ok(()) => decoded,
            Err(fault) => Decoded { fault: Some((None, fault)), ..Decoded::of(Table::default()) },
        }
    }
}
