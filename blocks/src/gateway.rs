//! `if`: the gateway. It narrows the live records for each branch and restores them afterwards, so a chunk travels one
//! path and no queues fork and join.

use std::sync::Arc;

use weir_expr::{Column, Formula};
use weir_runtime::bind::Merge;
use weir_runtime::config::{Blocks, Node, Setting, Shape, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, settings};

settings! {
    struct Branches {
        /// For records whose condition is true.
        then: Blocks,
        /// For those whose condition is false or null.
        r#else: Blocks,
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "if",
        doc: "Sends each record down one branch. Records rejoin after it in source order.",
        shape: Shape::Formula,
        beside: Branches::KEYS,
        example: "{if: qty > 10, then: [{set: {bulk: true}}], else: [{set: {bulk: false}}]}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let branches = Branches::read(node)?;
    binder.under_condition(node.get("if")?, |binder, condition| {
        binder.push(Split(condition));
        let before = binder.fields.clone();
        binder.branch(&branches.then);
        binder.push(Switch);
        let after_then = std::mem::replace(&mut binder.fields, before);
        binder.branch(&branches.r#else);
        let merges = binder.join(after_then);
        binder.push(Join(merges))
    })
}

/// Parks all the records, then those for `else`.
struct Split(Formula);

impl Block for Split {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let all = chunk.live.clone();
        let truths = chunk.eval(&self.0);
        let truths = truths.values::<bool>();
        let otherwise = all.filter(|at, row| (truths[at] != Some(true)) & !chunk.has_ended(row));
        chunk.live = all.filter(|at, _| truths[at] == Some(true));
        chunk.parked.extend([all, otherwise]);
        Ok(())
    }

    fn runs_when_empty(&self) -> bool {
        true
    }
}

/// Parks the records that came through `then`, and takes up those for `else`.
struct Switch;

impl Block for Switch {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        if let Some(parked) = chunk.parked.last_mut() {
            std::mem::swap(parked, &mut chunk.live);
        }
        Ok(())
    }

    fn runs_when_empty(&self) -> bool {
        true
    }
}

struct Join(Vec<Merge>);

impl Block for Join {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let sides = [chunk.parked.pop().unwrap_or_default(), chunk.live.clone()];
        // The same selection again lets earlier fields be read without a copy.
        let all = chunk.parked.pop().filter(|all| all.len() == sides[0].len() + sides[1].len());
        chunk.live = all.unwrap_or_else(|| sides[0].union(&sides[1]));
        if self.0.is_empty() {
            return Ok(());
        }
        let places = sides.each_ref().map(|side| side.places_in(&chunk.live));
        for Merge { slot, ty, sides: formulas } in &self.0 {
            let values = match sides.iter().position(|side| side.len() == chunk.live.len()) {
                Some(only) => chunk.eval(&formulas[only]),
                None => {
                    let mut values = Column::nulls(*ty, chunk.live.len());
                    (0..2).for_each(|side| values.scatter(&places[side], &formulas[side].eval(chunk, &sides[side])));
                    Arc::new(values)
                }
            };
            chunk.set(*slot, values);
        }
        Ok(())
    }

    fn runs_when_empty(&self) -> bool {
        true
    }
}
