//! Where in a followed source a record is. A log may have the same line twice, and each is a record of its own.

use weir_runtime::RecordId;

/// The start of a piece.
#[derive(Clone, Copy)]
pub(super) struct Offset {
    /// How many files the flow has followed before this one.
    file: u64,
    byte: u64,
}

impl Offset {
    pub fn start_of(file: u64) -> Offset {
        Offset { file, byte: 0 }
    }

    /// Moves past a piece of `len` bytes, and returns its start.
    pub fn pass(&mut self, len: usize) -> Offset {
        let start = *self;
        self.byte += len as u64;
        start
    }

    /// The id of the record at byte `at` of the piece, given that of its content.
    pub fn id(self, at: usize, content: RecordId) -> RecordId {
        let byte = self.byte + at as u64;
        RecordId::of(&[&content.0[..], &self.file.to_le_bytes(), &byte.to_le_bytes()].concat())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Arc;

    use weir_runtime::Cancel;
    use weir_runtime::source::ReadOptions;

    use super::*;
    use crate::files::format::Format;
    use crate::files::local::LocalStorage;
    use crate::files::options::ReaderOptions;
    use crate::files::source::SourceFile;

    fn ids(format: &Format, text: &str, number: u64, piece_bytes: usize) -> Vec<RecordId> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let storage = Arc::new(LocalStorage::new("".as_ref()));
        let mut source = SourceFile::new(storage, Some(file.path().to_owned()), "log", &Cancel::default());
        source.offset = Some(Offset::start_of(number));
        let mut reader = (format.open)(&source, &ReaderOptions::default()).unwrap();
        reader.want(&ReadOptions::whole(reader.schema().fields, Cancel::default()), 1).unwrap();
        let mut ids = Vec::new();
        while let Some(piece) = reader.read(piece_bytes).unwrap() {
            let input = piece.decode().input;
            ids.extend((0..input.rows()).map(|row| input.id(row)));
        }
        ids
    }

    #[test]
    fn equal_lines_have_their_own_ids_at_any_piece_size() {
        let logs = [
            (Format::of_path("a.csv").unwrap(), format!("n\n{}", "1\r\n\n".repeat(9))),
            (Format::of_path("a.jsonl").unwrap(), "{\"n\":1}\r\n".repeat(9)),
        ];
        for (format, text) in logs {
            let first = ids(format, &text, 0, 1000);
            for bytes in 1..20 {
                assert_eq!(ids(format, &text, 0, bytes), first);
            }
            let all: HashSet<RecordId> = first.into_iter().chain(ids(format, &text, 1, 1000)).collect();
            assert_eq!(all.len(), 18);
        }
    }
}
