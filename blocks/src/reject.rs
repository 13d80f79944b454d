//! `reject`: makes error rows.

use weir_expr::{Formula, Records, Type};
use weir_runtime::config::{Node, Shape, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "reject",
        doc: "Makes the record an error row with that message.",
        shape: Shape::Formula,
        beside: &[],
        example: "{if: qty < 0, then: [{reject: '\"negative quantity \" & qty'}]}",
    },
    bind,
};

struct Reject(Formula);

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let message = binder.formula_of(node.get("reject")?, Type::Text);
    binder.can_fail();
    binder.push(Reject(message))
}

impl Block for Reject {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let (rows, messages) = (chunk.live.clone(), chunk.eval(&self.0));
        rows.iter()
            .zip(messages.texts().iter())
            .for_each(|(&row, message)| chunk.fail(row, message.unwrap_or("rejected").to_owned()));
        Ok(())
    }
}
