//! `filter`: lets only some records go on.

use weir_expr::{Formula, Type};
use weir_runtime::config::{Node, Shape, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "filter",
        doc: "The record (inside a `do`, this iteration) goes no further unless the condition holds. That is no error.",
        shape: Shape::Formula,
        beside: &[],
        example: "filter: qty > 0",
    },
    bind,
};

struct Filter(Formula);

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let condition = binder.formula_of(node.get("filter")?, Type::Bool);
    binder.filters();
    binder.push(Filter(condition))
}

impl Block for Filter {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        chunk.keep(&self.0);
        Ok(())
    }
}
