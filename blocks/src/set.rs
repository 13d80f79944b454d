//! `set`: gives fields new values.

use weir_expr::Formula;
use weir_runtime::bind::Carry;
use weir_runtime::config::{Node, Shape, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "set",
        doc: "Sets fields in order; a later one sees an earlier one. New fields go last.",
        shape: Shape::Named(&Shape::Formula),
        beside: &[],
        example: "set: {total: qty * price, size: 'total >= 1000 ? \"large\" : \"small\"'}",
    },
    bind,
};

struct Set(Vec<(Formula, usize, Vec<Carry>)>);

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let mut assignments = Vec::new();
    for (name, _, value) in node.map("set") {
        let formula = binder.formula(value);
        if !binder.alias(name, &formula) {
            let (slot, carries) = binder.define(name, formula.ty());
            assignments.push((formula, slot, carries));
        }
    }
    binder.push(Set(assignments))
}

impl Block for Set {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        for (formula, slot, carries) in &self.0 {
            let values = chunk.eval(formula);
            chunk.set(*slot, values);
            carries.iter().for_each(|carry| carry.update(chunk));
        }
        Ok(())
    }
}
