//! `comment`: words for people.

use weir_runtime::config::{Shape, Spec};
use weir_runtime::{Block, BlockKind, Chunk, Fault};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "comment",
        doc: "Does nothing.",
        shape: Shape::Scalar,
        beside: &[],
        example: "comment: Prices include tax",
    },
    bind: |_, binder| binder.push(Pass),
};

/// A step that is there only so that the records which reach its block are counted.
pub(crate) struct Pass;

impl Block for Pass {
    fn run(&self, _: &mut Chunk) -> Result<(), Fault> {
        Ok(())
    }
}
