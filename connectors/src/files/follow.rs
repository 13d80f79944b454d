//! `follow: true`: a file without end, and the files that take its place.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_runtime::source::{Cursor, Input, Mark, Opened, Piece, Reader};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Fault, locked};

use super::cursor::Progress;
use super::file_id::FileId;
use super::sequence::{Opener, Sequence};
use super::source_file::SourceFile;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    inode: u64,
    read: Progress,
}

impl Stored for Position {
    const VERSION: u32 = 1;
}

/// The files that have been opened and not finished. Credits bound it, since each ends with a piece.
type Opening = Arc<Mutex<VecDeque<SourceFile>>>;

pub(super) fn open(file: &SourceFile, opener: Arc<Opener>, position: Option<&[u8]>) -> Result<Opened, Fault> {
    let saved: Position = position.map(frame::decode).transpose()?.unwrap_or_default();
    let path = file.path.clone().unwrap_or_default();
    // It may have been rotated while no one was reading: by a rename, or by a copy beside it.
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    let beside = path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let mut candidates: Vec<_> = beside
        .filter_map(|entry| {
            Some((FileId::of(&entry.metadata().ok().filter(|file| file.is_file() && file.len() > 0)?).inode, entry))
        })
        .filter(|(inode, entry)| {
            saved.read.records > 0 && (*inode == saved.inode || entry.file_name().as_encoded_bytes().starts_with(stem))
        })
        .map(|(inode, entry)| (inode != saved.inode, entry.path()))
        .collect();
    candidates.sort();
    let mut candidates = candidates.into_iter().map(|(_, other)| SourceFile {
        follows: other == path,
        path: Some(other),
        ..file.anew()
    });
    let earlier = candidates.find(|other| saved.read.is_start_of(other, &opener).unwrap_or(false));
    if let Some(warn) = opener.request.warn.as_ref().filter(|_| earlier.is_none() && saved.read.records > 0) {
        warn(format!(
            "{} is a new file, and the one before is not beside it: whatever followed its record {} is not read",
            file.shown, saved.read.records
        ));
    }
    let read = if earlier.is_some() { saved.read } else { Progress::default() };
    let (first, opening) = (earlier.unwrap_or_else(|| file.anew()), Opening::default());
    locked(&opening).push_back(first.clone());
    let present = Sequence::new(opener.clone(), [(first, read.records)].into(), None)?;
    let reader = Box::new(Follower { file: file.clone(), opener, present, opening: opening.clone() });
    Ok(Opened { reader, cursor: Some(Box::new(FollowCursor { opening, position: Position { read, ..saved } })) })
}

struct Follower {
    file: SourceFile,
    opener: Arc<Opener>,
    present: Sequence,
    opening: Opening,
}

impl Reader for Follower {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        loop {
            if let Some(piece) = self.present.read(bytes)? {
                return Ok(Some(piece));
            }
            while self.file.size().unwrap_or(0) == 0 {
                self.opener.request.stop.wait(async { tokio::time::sleep(Duration::from_millis(20)).await })?;
            }
            let next = self.file.anew();
            locked(&self.opening).push_back(next.clone());
            self.present = Sequence::new(self.opener.clone(), [(next, 0)].into(), None)?;
        }
    }
}

struct FollowCursor {
    opening: Opening,
    position: Position,
}

impl Cursor for FollowCursor {
    fn advance(&mut self, input: &dyn Input, rows: Range<u32>) {
        let (mut opening, ends_file) =
            (locked(&self.opening), input.origin().is_some_and(|origin| origin.ends_file) && rows.end == input.rows());
        self.position.inode = opening.front().and_then(|file| file.stamp.get()).map_or(0, |stamp| stamp.inode);
        self.position.read.pass(input, rows);
        if ends_file {
            opening.pop_front();
            self.position = Position::default();
        }
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        Ok(Mark { position: Some(frame::encode(&self.position)?), ..Mark::default() })
    }
}
