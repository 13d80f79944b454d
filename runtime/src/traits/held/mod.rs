//! What a block that holds records implements, such as a sort.
//!
//! Such a block ends a pipeline. The lanes pack each record as bytes, and the committer gives those that stand to a
//! [`Holder`]. Once its input has ended, the holder gives them back in its own order, as the input of the next pipeline.

mod input;
mod packer;

use std::any::Any;
use std::sync::Arc;

use weir_expr::Texts;

pub(crate) use packer::{Packing, RecordPacker, SourcePacker};

use super::source::Input;
use crate::base::{Cancel, Fault, MemoryBudget, Payload};

/// What a [`Holder`] works with.
#[derive(Clone)]
pub struct HolderContext {
    pub memory: MemoryBudget,
    /// How many threads it may use at once. The lanes are idle while it does.
    pub threads: usize,
    /// Long work must heed it.
    pub stop: Cancel,
}

/// Keeps records until their input has ended.
pub trait Holder: Send {
    /// Takes some records, in order. Each row is what the block wrote for [`crate::Chunk::hold`], and then the record.
    fn add(&mut self, rows: Payload) -> Result<(), Fault>;

    fn finish(self: Box<Self>) -> Result<Box<dyn HeldRecords>, Fault>;
}

/// The records that a holder passes on, in their new order.
pub trait HeldRecords: Send {
    /// How many there are in all.
    fn count(&self) -> u64;

    /// About `bytes` of the next records, or `None` at their end.
    fn next(&mut self, bytes: usize) -> Result<Option<Box<dyn HeldPiece>>, Fault>;
}

/// Some neighbouring records. Work that is left to [`HeldPiece::records`] is done in a lane.
pub trait HeldPiece: Send {
    /// The bytes that its records take up.
    fn size(&self) -> usize;

    /// Each record, without what its block wrote before it.
    fn records(&self) -> Vec<&[u8]>;
}

/// Records as their source spelled them, which is the quickest and smallest way to hold them whole.
pub struct RawRecords {
    pub texts: Texts,
    pub parser: Arc<dyn RawParser>,
}

/// Reads [`RawRecords`] of one file again.
pub trait RawParser: Any + Send + Sync {
    /// The records as they first were, with the same fields and ids.
    fn parse(&self, records: &[&[u8]]) -> Arc<dyn Input>;

    /// Whether it would give the same fields for the records of `other`.
    fn reads_like(&self, other: &dyn RawParser) -> bool;
}
