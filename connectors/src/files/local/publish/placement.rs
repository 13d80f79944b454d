//! The bytes of one append and their place in the target: writing them, and finding how many a kill has left.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};
use weir_runtime::publish::crash_point;

use super::sync_folder_of;
use crate::files::local::file_id::{FileId, if_found};

const CHUNK_BYTES: usize = 256 << 10;
/// A write that is killed ends at a multiple of this.
const PAGE_BYTES: u64 = 4 << 10;

/// The length and checksum of some bytes.
pub(super) type Digest = (u64, u32);

/// `line_end` and then a range of the staged file go to the target at `at`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Placement {
    pub at: u64,
    /// Ends the target's last line, if its writer did not.
    pub line_end: Vec<u8>,
    pub staged: Range<u64>,
    /// Of all that is appended.
    pub checksum: u32,
    /// The target's; `None` if the append makes the file.
    pub inode: Option<u64>,
}

/// How much of an append its target has.
#[derive(Debug, PartialEq)]
pub(super) enum AppendState {
    Nothing,
    /// The file ends with a part of it.
    Torn,
    Whole,
    /// A part, and after it bytes that cannot be shown to be the append's.
    Mixed,
}

pub(super) fn digest(bytes: impl Read) -> io::Result<Digest> {
    let mut bytes = BufReader::with_capacity(CHUNK_BYTES, bytes);
    let mut checksum = Hasher::new();
    let mut len = 0;
    while let chunk @ [_, ..] = bytes.fill_buf()? {
        let read = chunk.len();
        checksum.update(chunk);
        len += read as u64;
        bytes.consume(read);
    }
    Ok((len, checksum.finalize()))
}

/// How many bytes the two have in common at their start.
pub(super) fn common_len(a: impl Read, b: impl Read) -> io::Result<u64> {
    let mut len = 0;
    for (a, b) in BufReader::new(a).bytes().zip(BufReader::new(b).bytes()) {
        if a? != b? {
            break;
        }
        len += 1;
    }
    Ok(len)
}

fn read_range(path: &Path, from: u64, len: u64) -> io::Result<impl Read + use<>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(from))?;
    Ok(file.take(len))
}

impl Placement {
    pub fn len(&self) -> u64 {
        self.line_end.len() as u64 + self.staged.end - self.staged.start
    }

    /// Even an append of nothing makes a file that is missing.
    pub fn changes_target(&self) -> bool {
        self.len() > 0 || self.inode.is_none()
    }

    pub fn end(&self) -> u64 {
        self.at + self.len()
    }

    fn bytes(&self, staged: &Path) -> io::Result<impl Read> {
        Ok(self.line_end.as_slice().chain(read_range(staged, self.staged.start, self.staged.end - self.staged.start)?))
    }

    /// Whether the staged file still has the bytes.
    pub fn is_staged(&self, staged: &Path) -> io::Result<bool> {
        Ok(if_found(self.bytes(staged).and_then(digest))? == Some((self.len(), self.checksum)))
    }

    /// `torn_digests` are those that [`Placement::write`] last announced.
    pub fn state_in(&self, target: &Path, staged: &Path, torn_digests: &[Digest]) -> io::Result<AppendState> {
        let Some(file) = FileId::at(target)? else { return Ok(AppendState::Nothing) };
        let there = digest(read_range(target, self.at, self.len())?)?;
        if there == (self.len(), self.checksum) {
            return Ok(AppendState::Whole);
        }
        let is_other_file = self.inode.is_some_and(|inode| inode != file.inode);
        if file.len < self.at || (file.len == self.at && is_other_file) {
            return Ok(AppendState::Nothing);
        }
        if file.len == self.at || torn_digests.contains(&there) {
            return Ok(AppendState::Torn);
        }
        if self.is_staged(staged)? {
            match common_len(read_range(target, self.at, self.len())?, self.bytes(staged)?)? {
                0 => return Ok(AppendState::Nothing),
                common if common == there.0 => return Ok(AppendState::Torn),
                _ => {}
            }
        }
        Ok(if is_other_file { AppendState::Nothing } else { AppendState::Mixed })
    }

    /// Takes back the end of the target, which must be this append or a part of it.
    pub fn cut(&self, target: &Path) -> io::Result<()> {
        if self.inode.is_none() {
            std::fs::remove_file(target)?;
            return sync_folder_of(target);
        }
        let file = File::options().write(true).open(target)?;
        file.set_len(self.at)?;
        file.sync_data()
    }

    /// Appends the bytes. Before each write it announces every state in which a kill could leave them, so that a torn
    /// append can be told from another program's bytes even if the staged file is gone.
    pub fn write(
        &self,
        target: &Path,
        staged: &Path,
        mut announce: impl FnMut(Vec<Digest>) -> io::Result<()>,
    ) -> io::Result<()> {
        // The staged file is all that a new file needs, and a link shows it whole.
        if self.inode.is_none() && std::fs::hard_link(staged, target).is_ok() {
            crash_point("torn");
            return sync_folder_of(target);
        }
        let mut file = File::options().append(true).create(true).open(target)?;
        let mut bytes = self.bytes(staged)?;
        let mut chunk = Vec::new();
        let mut written: Digest = (0, 0);
        while written.0 < self.len() {
            let room = CHUNK_BYTES - chunk.len();
            bytes.by_ref().take(room as u64).read_to_end(&mut chunk)?;
            if chunk.is_empty() {
                return Err(io::Error::other("its staged rows have been cut short"));
            }
            // Whole lines, so that a program which appends without the lock does not split a row.
            let mut len = memchr::memrchr(b'\n', &chunk).map_or(chunk.len(), |at| at + 1);
            // A debug build writes the first chunk in halves, so that a test can kill it in the middle of a line.
            let may_crash = cfg!(debug_assertions) && written.0 == 0;
            if may_crash {
                len = len.div_ceil(2);
            }
            let torn_digests = self.torn_digests(written, &chunk[..len]);
            written = torn_digests.last().copied().unwrap_or(written);
            announce(torn_digests)?;
            file.write_all(&chunk[..len])?;
            chunk.drain(..len);
            if may_crash {
                crash_point("torn");
            }
        }
        file.sync_data()?;
        if self.inode.is_none() { sync_folder_of(target) } else { Ok(()) }
    }

    /// The digest of the append before `chunk`, at each end of a page in it, and after it.
    fn torn_digests(&self, before: Digest, mut chunk: &[u8]) -> Vec<Digest> {
        let mut torn_digests = vec![before];
        let mut len = before.0;
        let mut checksum = Hasher::new_with_initial(before.1);
        while !chunk.is_empty() {
            let to_page_end = PAGE_BYTES - (self.at + len) % PAGE_BYTES;
            let (page, rest) = chunk.split_at(chunk.len().min(to_page_end as usize));
            checksum.update(page);
            len += page.len() as u64;
            torn_digests.push((len, checksum.clone().finalize()));
            chunk = rest;
        }
        torn_digests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: &str = "100\n200\n";

    /// What is found of an append to `n\n`, in a target that has `added` after that.
    fn state(added: &str, is_staged: bool, torn_digests: &[Digest]) -> AppendState {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("target");
        let staged = folder.path().join("staged");
        std::fs::write(&target, format!("n\n{added}")).unwrap();
        if is_staged {
            std::fs::write(&staged, ROWS).unwrap();
        }
        let placement = Placement {
            at: 2,
            line_end: Vec::new(),
            staged: 0..ROWS.len() as u64,
            checksum: crc32fast::hash(ROWS.as_bytes()),
            inode: FileId::at(&target).unwrap().map(|file| file.inode),
        };
        placement.state_in(&target, &staged, torn_digests).unwrap()
    }

    #[test]
    fn only_an_appends_own_bytes_count_as_torn() {
        assert_eq!(state("100\n2", true, &[]), AppendState::Torn);
        assert_eq!(state("100\ntheirs\n", true, &[]), AppendState::Mixed);
        assert_eq!(state("theirs\n", true, &[]), AppendState::Nothing);
        assert_eq!(state("100\n200\ntheirs\n", true, &[]), AppendState::Whole);
    }

    #[test]
    fn without_the_staged_file_only_an_announced_part_is_torn() {
        let announced = digest("100\n".as_bytes()).unwrap();
        assert_eq!(state("100\n", false, &[announced]), AppendState::Torn);
        assert_eq!(state("100\n", false, &[]), AppendState::Mixed);
        assert_eq!(state(ROWS, false, &[]), AppendState::Whole);
    }

    #[test]
    fn a_write_may_be_torn_at_each_end_of_a_page_in_the_target() {
        let placement = Placement { at: PAGE_BYTES - 10, ..Placement::default() };
        let bytes = vec![b'x'; PAGE_BYTES as usize + 15];
        let expected = [0, 10, PAGE_BYTES as usize + 10, bytes.len()].map(|len| digest(&bytes[..len]).unwrap());
        assert_eq!(placement.torn_digests((0, 0), &bytes), expected);
    }
}
