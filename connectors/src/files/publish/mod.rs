//! The files' participants in a Write phase: a replacement, an append, a pipe's output, and moves of source files.

mod append;
mod header;
mod lock;
mod moves;
mod pipe;
mod placement;
mod recipe;
mod replace;
mod spool;
mod staged;
mod stamp;
mod target_file;
mod wait;

use std::fs::File;
use std::io;
use std::path::Path;

pub(super) use append::Append;
pub(super) use header::{FileStart, Header};
pub(super) use moves::{MOVE, Move, Moves};
pub use pipe::CLOSED_PIPE;
pub(super) use pipe::{PIPE, Pipe};
pub(super) use recipe::FILE;
pub(super) use replace::Replace;
pub(crate) use spool::{Spool, SpoolWriter};
pub(super) use staged::StagedFile;
pub(super) use stamp::Keeping;
pub(super) use target_file::TargetFile;

/// Makes a new or changed name in a folder outlast a power cut.
fn sync_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
