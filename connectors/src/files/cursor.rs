//! How far a flow has got in its files: for checkpoints, and to move the files that it has finished.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use weir_runtime::Fault;
use weir_runtime::source::{Cursor, Input, Mark};
use weir_runtime::store::frame::{self, Stored};

use super::file_id::FileId;
use super::publish::{Move, Moves};
use super::sequence::Opener;
use super::source_file::SourceFile;

/// The records of one file that are finished.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub records: u64,
    checksum: u32,
}

impl Progress {
    pub fn pass(&mut self, input: &dyn Input, rows: Range<u32>) {
        let mut checksum = crc32fast::Hasher::new_with_initial(self.checksum);
        self.records += rows.len() as u64;
        rows.for_each(|row| input.fingerprint(row, &mut |bytes| checksum.update(bytes)));
        self.checksum = checksum.finalize();
    }

    /// Whether a file starts with just these records.
    pub fn is_start_of(self, file: &SourceFile, opener: &Opener) -> Result<bool, Fault> {
        let (mut reader, mut again) =
            (opener.open(&SourceFile { follows: false, ..file.clone() })?, Progress::default());
        while again.records < self.records
            && let Some(piece) = reader.read(256 << 10)?
        {
            opener.request.stop.check()?;
            let input = piece.decode().input;
            again.pass(&*input, 0..(self.records - again.records).min(input.rows().into()) as u32);
        }
        Ok(again == self)
    }
}

/// By name, each with whether it was read to its end.
#[derive(Default, Serialize, Deserialize)]
struct Position(BTreeMap<String, (Progress, bool)>);

impl Stored for Position {
    const VERSION: u32 = 1;
}

pub(super) struct FileCursor {
    files: Vec<SourceFile>,
    /// The place of the file being read. Those before it are finished.
    present: usize,
    /// How many records of that file are finished.
    present_records: u64,
    /// How many of the finished files have been dealt with by a Write phase.
    moved: usize,
    /// By name, each with whether it was read to its end. Kept only for checkpoints.
    progress: Option<BTreeMap<String, (Progress, bool)>>,
    move_to: Option<PathBuf>,
}

impl FileCursor {
    pub fn new(
        files: &[SourceFile],
        move_to: Option<PathBuf>,
        counts: bool,
        position: Option<&[u8]>,
        opener: &Opener,
    ) -> Result<FileCursor, Fault> {
        let Position(mut progress) = position.map(frame::decode).transpose()?.unwrap_or_default();
        for (name, (read, is_whole)) in &progress {
            let file = files.iter().find(|file| file.shown == *name);
            if !file.map_or(Ok(*is_whole), |file| read.is_start_of(file, opener))? {
                return Err(Fault::new(format!(
                    "an earlier run published {} records of {name} and did not finish, and that file has changed or is gone; put it back, or run with --restart",
                    read.records
                )));
            }
        }
        progress.retain(|name, _| files.iter().any(|file| file.shown == *name));
        Ok(FileCursor {
            files: files.to_vec(),
            present: 0,
            present_records: 0,
            moved: 0,
            progress: counts.then_some(progress),
            move_to,
        })
    }

    /// Each file, with the records to skip.
    pub fn plan(&self) -> VecDeque<(SourceFile, u64)> {
        let finished = |file: &SourceFile| self.progress.as_ref()?.get(&file.shown).map(|(read, _)| read.records);
        self.files.iter().map(|file| (file.clone(), finished(file).unwrap_or(0))).collect()
    }
}

impl Cursor for FileCursor {
    fn advance(&mut self, input: &dyn Input, rows: Range<u32>) {
        let (Some(origin), Some(file)) = (input.origin(), self.files.get(self.present)) else { return };
        let ends_file = origin.ends_file && rows.end == input.rows();
        self.present_records = if ends_file { 0 } else { self.present_records + rows.len() as u64 };
        if let Some(progress) = &mut self.progress {
            let (read, is_whole) = progress.entry(file.shown.clone()).or_default();
            read.pass(input, rows);
            *is_whole = ends_file;
        }
        self.present += usize::from(ends_file);
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        let mut moves = Vec::new();
        let mut progress = self.progress.clone();
        for file in &self.files[self.moved..self.present] {
            let (Some(folder), Some(path)) = (&self.move_to, &file.path) else { break };
            match (file.listed, FileId::at(path).ok().flatten()) {
                (Some(read), Some(now)) if read == now => moves.push(Move::new(path, folder, read)),
                (Some(read), Some(now)) if read.inode == now.inode => return Err(file.changed()),
                // Another file has arrived under its name, and waits for the next run.
                _ => {}
            }
            if let Some(progress) = &mut progress {
                progress.remove(&file.shown);
            }
        }
        let position = progress.map(|progress| frame::encode(&Position(progress))).transpose()?;
        let rereads = if position.is_none() { self.present_records } else { 0 };
        let consumer = (!moves.is_empty()).then(|| Box::new(Moves(moves)) as _);
        Ok(Mark { position, consumer, rereads, ..Mark::default() })
    }

    fn published(&mut self, _: &Mark) -> Result<(), Fault> {
        let finished = &self.files[std::mem::replace(&mut self.moved, self.present)..self.present];
        if let Some(progress) = self.progress.as_mut().filter(|_| self.move_to.is_some()) {
            for file in finished {
                progress.remove(&file.shown);
            }
        }
        Ok(())
    }
}
