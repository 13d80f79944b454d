//! `follow: true`: a file without end, and the files that take its place.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_runtime::source::{Cursor, Input, Mark, Opened, Piece, Reader};
use weir_runtime::store::frame::{self, Older, Stored, Unread};
use weir_runtime::{Fault, OrFault, locked};

use super::cursor::Progress;
use super::file_id::{FileId, if_found};
use super::offset::Offset;
use super::rotation::{Neighbour, Past, Rotations, Trail, next_after};
use super::sequence::{Opener, Sequence};
use super::source_file::SourceFile;

/// A rotation takes several steps, and the folder makes no sense in between. So a refusal waits for this many looks.
const LOOKS_BEFORE_REFUSAL: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    /// How many files came before this one.
    number: u64,
    inode: u64,
    read: Progress,
    /// Whether the file was read to its end, so that nothing is lost if it is gone.
    is_finished: bool,
    /// `None` at a first start, and in a position of version 1.
    past: Option<Past>,
}

impl Stored for Position {
    const VERSION: u32 = 2;

    fn upgrade(older: Older) -> Result<Position, Unread> {
        let (inode, read) = older.read()?;
        Ok(Position { inode, read, ..Position::default() })
    }
}

impl Position {
    fn start_of(trail: &Trail, number: u64) -> Position {
        Position { number, inode: trail.inode, past: Some(trail.past.clone()), ..Position::default() }
    }
}

/// The starts of the files that the reader has opened and the cursor has not reached. Credits bound it, since each
/// file ends with a piece.
type Starts = Arc<Mutex<VecDeque<Position>>>;

pub(super) fn open(file: &SourceFile, opener: Arc<Opener>, position: Option<&[u8]>) -> Result<Opened, Fault> {
    let saved: Position = position.map(frame::decode).transpose()?.unwrap_or_default();
    let targets = opener.request.targets.iter().filter_map(|target| super::target::path_of(&**target)).collect();
    let rotations = Arc::new(Rotations { live: file.path.clone().unwrap_or_default(), targets });
    let folder = Folder { followed: file.clone(), rotations, opener };
    let starts = Starts::default();
    let mut cursor = FollowCursor { starts: starts.clone(), position: saved.clone(), has_ended: true };
    let found = folder.look(|files| folder.find_saved(&saved, files))?;
    let mut reader = Follower { folder, present: None, number: saved.number, saved_past: saved.past, starts };
    if let Some(found) = found {
        cursor.position = Position { read: saved.read, ..Position::start_of(&found.trail, saved.number) };
        cursor.has_ended = false;
        reader.turn_to(found, saved.read.records)?;
    }
    Ok(Opened { reader: Box::new(reader), cursor: Some(Box::new(cursor)) })
}

/// An open file of a followed source.
struct Found {
    file: SourceFile,
    trail: Arc<Trail>,
}

/// Finds and opens the files of a followed source.
struct Folder {
    followed: SourceFile,
    rotations: Arc<Rotations>,
    opener: Arc<Opener>,
}

impl Folder {
    fn doing(&self) -> String {
        format!("cannot follow {}", self.followed.shown)
    }

    fn refusal(&self, why: &str) -> Fault {
        Fault::new(format!(
            "{}: {why}; put the files back, or run with --restart to read only the present one",
            self.doing()
        ))
    }

    fn pause(&self, time: Duration) -> Result<(), Fault> {
        self.opener.request.stop.wait(async { tokio::time::sleep(time).await })
    }

    /// Gives the folder's files to `choose`, again if they were rotated meanwhile.
    fn look<T>(&self, choose: impl Fn(&[Neighbour]) -> Result<T, Fault>) -> Result<T, Fault> {
        let list = || {
            let live = FileId::at(&self.rotations.live).or_fault(self.doing())?;
            let files = self.rotations.list().or_fault(self.doing())?;
            let related = files.iter().filter(|file| self.rotations.may_be_copy(file));
            let mut layout: Vec<_> = related.map(|file| (file.path.clone(), file.id.inode)).collect();
            layout.extend(live.map(|live| (self.rotations.live.clone(), live.inode)));
            layout.sort();
            Ok::<_, Fault>((files, layout))
        };
        let mut refusals = 0;
        loop {
            self.opener.request.stop.check()?;
            let (files, layout) = list()?;
            match choose(&files) {
                _ if list()?.1 != layout => {}
                Err(_) if refusals < LOOKS_BEFORE_REFUSAL => {
                    refusals += 1;
                    self.pause(BETWEEN_LOOKS)?;
                }
                chosen => return chosen,
            }
        }
    }

    fn source(&self, path: &Path, file: File, past: Past) -> Result<Found, Fault> {
        let trail = Arc::new(Trail::new(file, past, self.rotations.clone()).or_fault(self.doing())?);
        let mut file = SourceFile { path: Some(path.to_owned()), trail: Some(trail.clone()), ..self.followed.clone() };
        // A compressed rotation grows no more.
        file.follows = path == self.rotations.live || file.compression().is_none();
        Ok(Found { file, trail })
    }

    fn open_rotation(&self, file: &Neighbour, past: Past) -> Result<Found, Fault> {
        self.source(&file.path, File::open(&file.path).or_fault(self.doing())?, past)
    }

    /// The file that has the followed name, unless it is missing or empty. It comes after all of `files`.
    fn open_live(&self, files: &[Neighbour]) -> Result<Option<Found>, Fault> {
        let live = &self.rotations.live;
        let Some(file) = if_found(File::open(live)).or_fault(self.doing())? else { return Ok(None) };
        let id = FileId::of(&file.metadata().or_fault(self.doing())?);
        if id.len == 0 {
            return Ok(None);
        }
        self.source(live, file, Past::new(id.modified, files)).map(Some)
    }

    /// The file that a position is in. `None` if it is gone or has nothing yet, and no record is lost by that.
    fn find_saved(&self, saved: &Position, files: &[Neighbour]) -> Result<Option<Found>, Fault> {
        let past_of = |file: &Neighbour| {
            let older = files.iter().filter(|other| other.id.modified < file.id.modified);
            saved.past.clone().unwrap_or_else(|| Past::new(file.id.modified, older))
        };
        let renamed = files.iter().find(|file| file.id.inode == saved.inode && !file.is_empty());
        if saved.read.records == 0 {
            // With no record to know it by, a file of another name may only have been given its inode.
            return match renamed.filter(|file| self.rotations.may_be_copy(file)) {
                Some(file) => self.open_rotation(file, past_of(file)).map(Some),
                None if saved.past.is_none() => self.open_live(files),
                None => Ok(None),
            };
        }
        let is_it = |found: &Found| saved.read.is_start_of(&found.file, &self.opener).unwrap_or(false);
        let mut live = if saved.is_finished { None } else { self.open_live(files)? };
        if let Some(same) = live.take_if(|live| live.trail.inode == saved.inode).filter(is_it) {
            return Ok(Some(same));
        }
        let is_new = |file: &Neighbour| saved.past.as_ref().is_none_or(|past| past.is_new(file));
        let copies = files.iter().filter(|file| self.rotations.may_be_copy(file) && is_new(file) && !file.is_empty());
        for file in renamed.into_iter().chain(copies) {
            if let Some(found) = self.open_rotation(file, past_of(file)).ok().filter(is_it) {
                return Ok(Some(found));
            }
        }
        // A folder that is restored from a copy has new inodes.
        let live = live.filter(is_it);
        if live.is_none() && !saved.is_finished {
            let records = saved.read.records;
            return Err(self.refusal(&format!(
                "the file of which {records} records were read is not beside it, and whatever followed them would be lost"
            )));
        }
        Ok(live)
    }

    /// The next file with something in it, if there is one yet.
    fn open_next(
        &self,
        finished: Option<&Neighbour>,
        files: &[Neighbour],
        past: &Past,
    ) -> Result<Option<Found>, Fault> {
        let mut past = past.clone();
        let mut finished = finished;
        loop {
            let next = next_after(finished, files, &past).map_err(|why| self.refusal(&why))?;
            finished.inspect(|file| past.add(file));
            match next {
                None => return self.open_live(files),
                Some(file) if file.is_empty() => finished = Some(file),
                Some(file) => return self.open_rotation(file, past).map(Some),
            }
        }
    }
}

struct Follower {
    folder: Folder,
    /// `None` until a first file is open.
    present: Option<(Arc<Trail>, Sequence)>,
    /// See [`Position::number`].
    number: u64,
    saved_past: Option<Past>,
    starts: Starts,
}

impl Follower {
    fn turn_to(&mut self, Found { file, trail }: Found, skipped: u64) -> Result<(), Fault> {
        let file = SourceFile { offset: Some(Offset::start_of(self.number)), ..file };
        self.present = Some((trail, Sequence::new(self.folder.opener.clone(), [(file, skipped)].into(), None)?));
        Ok(())
    }

    fn wait_for_next(&self) -> Result<Found, Fault> {
        let folder = &self.folder;
        let choose = |files: &[Neighbour]| match (&self.present, &self.saved_past) {
            (Some((trail, _)), _) => folder.open_next(trail.find(files), files, &trail.past),
            (None, Some(past)) => folder.open_next(None, files, past),
            (None, None) => folder.open_live(files),
        };
        loop {
            let state = || {
                [&folder.rotations.live, &folder.rotations.live.with_file_name(".")].map(|path| FileId::at(path).ok())
            };
            let before = state();
            if let Some(next) = folder.look(choose)? {
                return Ok(next);
            }
            // A look may read a whole compressed file, so the next waits for a change, or for a long while.
            for _ in 0..500 {
                folder.pause(Duration::from_millis(20))?;
                if state() != before {
                    break;
                }
            }
        }
    }
}

impl Reader for Follower {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        loop {
            if let Some((_, sequence)) = &mut self.present
                && let Some(piece) = sequence.read(bytes)?
            {
                return Ok(Some(piece));
            }
            let next = self.wait_for_next()?;
            if self.present.is_some() || self.saved_past.is_some() {
                self.number += 1;
            }
            locked(&self.starts).push_back(Position::start_of(&next.trail, self.number));
            self.turn_to(next, 0)?;
        }
    }
}

struct FollowCursor {
    starts: Starts,
    position: Position,
    /// Whether the next records are another file's.
    has_ended: bool,
}

impl Cursor for FollowCursor {
    fn advance(&mut self, input: &dyn Input, rows: Range<u32>) {
        if self.has_ended
            && let Some(start) = locked(&self.starts).pop_front()
        {
            self.position = start;
        }
        self.has_ended = input.origin().is_some_and(|origin| origin.ends_file) && rows.end == input.rows();
        self.position.is_finished = self.has_ended;
        self.position.read.pass(input, rows);
    }

    fn mark(&mut self) -> Result<Mark, Fault> {
        Ok(Mark { position: Some(frame::encode(&self.position)?), ..Mark::default() })
    }
}
