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

use super::file_id::{FileId, if_found};
use super::rotation::{EarlierFiles, FolderEntry, HeldFile, Rotations, next_after};
use crate::files::offset::Offset;
use crate::files::source::{Opener, RecordsRead, Sequence, SourceFile};
use crate::files::target::path_of;

/// A rotation takes several steps, and the folder makes no sense in between. So a refusal waits for this many looks.
const LOOKS_BEFORE_REFUSAL: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

#[derive(Clone, Default, Serialize, Deserialize)]
struct FollowPosition {
    /// How many files came before this one.
    number: u64,
    inode: u64,
    read: RecordsRead,
    /// Whether the file was read to its end, so that nothing is lost if it is gone.
    is_finished: bool,
    /// `None` at a first start, and in a position of version 1.
    past: Option<EarlierFiles>,
}

impl Stored for FollowPosition {
    const VERSION: u32 = 2;

    fn upgrade(older: Older) -> Result<FollowPosition, Unread> {
        let (inode, read) = older.read()?;
        Ok(FollowPosition { inode, read, ..FollowPosition::default() })
    }
}

impl FollowPosition {
    fn start_of(held: &HeldFile, number: u64) -> FollowPosition {
        FollowPosition { number, inode: held.inode, past: Some(held.past.clone()), ..FollowPosition::default() }
    }
}

/// The starts of the files that the reader has opened and the cursor has not reached. Credits bound it, since each
/// file ends with a piece.
type Starts = Arc<Mutex<VecDeque<FollowPosition>>>;

pub(in crate::files) fn open(file: &SourceFile, opener: Arc<Opener>, position: Option<&[u8]>) -> Result<Opened, Fault> {
    let saved: FollowPosition = position.map(frame::decode).transpose()?.unwrap_or_default();
    let targets = opener.request.targets.iter().filter_map(|target| path_of(&**target)).collect();
    let rotations = Arc::new(Rotations { live: file.path.clone().unwrap_or_default(), targets });
    let folder = LogFolder { followed: file.clone(), rotations, opener };
    let starts = Starts::default();
    let mut cursor = FollowCursor { starts: starts.clone(), position: saved.clone(), has_ended: true };
    let found = folder.look(|files| folder.find_saved(&saved, files))?;
    let mut reader = Follower { folder, present: None, number: saved.number, saved_past: saved.past, starts };
    if let Some(found) = found {
        cursor.position = FollowPosition { read: saved.read, ..FollowPosition::start_of(&found.held, saved.number) };
        cursor.has_ended = false;
        reader.turn_to(found, saved.read.records)?;
    }
    Ok(Opened { reader: Box::new(reader), cursor: Some(Box::new(cursor)) })
}

/// An open file of a followed source.
struct OpenLog {
    file: SourceFile,
    held: Arc<HeldFile>,
}

/// Finds and opens the files of a followed source.
struct LogFolder {
    followed: SourceFile,
    rotations: Arc<Rotations>,
    opener: Arc<Opener>,
}

impl LogFolder {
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
    fn look<T>(&self, choose: impl Fn(&[FolderEntry]) -> Result<T, Fault>) -> Result<T, Fault> {
        let list = || {
            let live = FileId::at(&self.rotations.live).or_fault(self.doing())?;
            let files = self.rotations.list().or_fault(self.doing())?;
            let related = files.iter().filter(|file| self.rotations.may_be_copy(file));
            let mut names: Vec<_> = related.map(|file| (file.path.clone(), file.id.inode)).collect();
            names.extend(live.map(|live| (self.rotations.live.clone(), live.inode)));
            names.sort();
            Ok::<_, Fault>((files, names))
        };
        let mut refusals = 0;
        loop {
            self.opener.request.stop.check()?;
            let (files, names) = list()?;
            match choose(&files) {
                _ if list()?.1 != names => {}
                Err(_) if refusals < LOOKS_BEFORE_REFUSAL => {
                    refusals += 1;
                    self.pause(BETWEEN_LOOKS)?;
                }
                chosen => return chosen,
            }
        }
    }

    fn source(&self, path: &Path, file: File, past: EarlierFiles) -> Result<OpenLog, Fault> {
        let held = Arc::new(HeldFile::new(file, past, self.rotations.clone()).or_fault(self.doing())?);
        let mut file = SourceFile { path: Some(path.to_owned()), held: Some(held.clone()), ..self.followed.clone() };
        // A compressed rotation grows no more.
        file.follows = path == self.rotations.live || file.compression().is_none();
        Ok(OpenLog { file, held })
    }

    fn open_rotation(&self, file: &FolderEntry, past: EarlierFiles) -> Result<OpenLog, Fault> {
        self.source(&file.path, File::open(&file.path).or_fault(self.doing())?, past)
    }

    /// The file that has the followed name, unless it is missing or empty. It comes after all of `files`.
    fn open_live(&self, files: &[FolderEntry]) -> Result<Option<OpenLog>, Fault> {
        let live = &self.rotations.live;
        let Some(file) = if_found(File::open(live)).or_fault(self.doing())? else { return Ok(None) };
        let id = FileId::of(&file.metadata().or_fault(self.doing())?);
        if id.len == 0 {
            return Ok(None);
        }
        self.source(live, file, EarlierFiles::new(id.modified, files)).map(Some)
    }

    /// The file that a position is in. `None` if it is gone or has nothing yet, and no record is lost by that.
    fn find_saved(&self, saved: &FollowPosition, files: &[FolderEntry]) -> Result<Option<OpenLog>, Fault> {
        let past_of = |file: &FolderEntry| {
            let older = files.iter().filter(|other| other.id.modified < file.id.modified);
            saved.past.clone().unwrap_or_else(|| EarlierFiles::new(file.id.modified, older))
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
        let is_it = |found: &OpenLog| saved.read.is_start_of(&found.file, &self.opener).unwrap_or(false);
        let mut live = if saved.is_finished { None } else { self.open_live(files)? };
        if let Some(same) = live.take_if(|live| live.held.inode == saved.inode).filter(is_it) {
            return Ok(Some(same));
        }
        let is_new = |file: &FolderEntry| saved.past.as_ref().is_none_or(|past| past.is_new(file));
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
    fn open_next<'a>(
        &self,
        mut finished: Option<&'a FolderEntry>,
        files: &'a [FolderEntry],
        past: &EarlierFiles,
    ) -> Result<Option<OpenLog>, Fault> {
        let mut past = past.clone();
        loop {
            let next = next_after(finished, files, &past).map_err(|why| self.refusal(&why))?;
            if let Some(file) = finished {
                past.add(file);
            }
            match next {
                None => return self.open_live(files),
                Some(file) if file.is_empty() => finished = Some(file),
                Some(file) => return self.open_rotation(file, past).map(Some),
            }
        }
    }
}

struct Follower {
    folder: LogFolder,
    /// `None` until a first file is open.
    present: Option<(Arc<HeldFile>, Sequence)>,
    /// See [`FollowPosition::number`].
    number: u64,
    saved_past: Option<EarlierFiles>,
    starts: Starts,
}

impl Follower {
    fn turn_to(&mut self, OpenLog { file, held }: OpenLog, skipped: u64) -> Result<(), Fault> {
        let file = SourceFile { offset: Some(Offset::start_of(self.number)), ..file };
        self.present = Some((held, Sequence::new(self.folder.opener.clone(), [(file, skipped)].into(), None)?));
        Ok(())
    }

    fn wait_for_next(&self) -> Result<OpenLog, Fault> {
        let folder = &self.folder;
        let choose = |files: &[FolderEntry]| match (&self.present, &self.saved_past) {
            (Some((held, _)), _) => folder.open_next(held.find(files), files, &held.past),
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
            locked(&self.starts).push_back(FollowPosition::start_of(&next.held, self.number));
            self.turn_to(next, 0)?;
        }
    }
}

struct FollowCursor {
    starts: Starts,
    position: FollowPosition,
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
