//! `drop`: takes fields out of the record.

use weir_runtime::config::{Diagnostic, Node, Placed, Setting, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "drop",
        doc: "Takes fields out of the record, so that later blocks neither see nor write them.",
        shape: Vec::<String>::SHAPE,
        beside: &[],
        example: "drop: [price]",
    },
    bind,
};

/// The binder does the work. This step is there so that the block's records are counted.
struct Dropped;

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let names = Vec::<Placed<String>>::of_key(node, "drop")?;
    if names.is_empty() {
        return binder
            .report(Diagnostic::error(&node.at, "`drop` needs a field").help("list them, as in `drop: [note]`"));
    }
    binder.drop_fields(&names)?;
    binder.push(Dropped)
}

impl Block for Dropped {
    fn run(&self, _: &mut Chunk) -> Result<(), Fault> {
        Ok(())
    }
}
