//! `loop`, and the `continue` and `break` that end an iteration.

use weir_expr::{Formula, Records, Selection, Type};
use weir_runtime::config::{Count, Diagnostic, Flat, FormulaText, Node, Setting, Shape, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, settings};

use crate::iterations::{BodySettings, LoopBody};

const MOST_ITERATIONS: u64 = 10_000;

settings! {
    struct LoopSettings {
        /// Tested before each iteration.
        r#while: FormulaText,
        /// A record that needs more iterations is an error row. Default: 10000.
        max: Option<Count<0>>,
        body: Flat<BodySettings>,
    }
}

pub(crate) static LOOP: BlockKind = BlockKind {
    spec: Spec {
        name: "loop",
        doc: "Runs its blocks again and again while a condition holds.",
        shape: LoopSettings::SHAPE,
        beside: &[],
        example: "loop: {while: qty > 10, do: [{set: {qty: qty - 10}}]}",
    },
    bind: bind_loop,
};

pub(crate) static CONTINUE: BlockKind = BlockKind {
    spec: Spec {
        name: "continue",
        doc: "Goes to the next iteration of the nearest `loop`, `fetch` or `for_each_child`; outside them, to the next record.",
        shape: Shape::Map(&[]),
        beside: &[],
        example: "{if: qty == 0, then: [{continue: {}}]}",
    },
    bind: |_, binder| {
        binder.filters();
        binder.push(EndIteration { is_last: false })
    },
};

pub(crate) static BREAK: BlockKind = BlockKind {
    spec: Spec {
        name: "break",
        doc: "Leaves the nearest `loop`, `fetch` or `for_each_child`.",
        shape: Shape::Map(&[]),
        beside: &[],
        example: "loop: {while: true, do: [{set: {qty: qty - 10}}, {if: qty < 10, then: [{break: {}}]}]}",
    },
    bind: |node, binder| {
        if !binder.is_in_loop() {
            let mistake = Diagnostic::error(&node.at, "`break` must be inside a `loop`, `fetch` or `for_each_child`");
            return binder.report(mistake.help("`exit` stops the flow, and `continue` goes to the next record"));
        }
        binder.push(EndIteration { is_last: true })
    },
};

struct Loop {
    condition: Formula,
    most: u64,
    body: LoopBody,
}

fn bind_loop(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = LoopSettings::of_key(node, "loop")?;
    binder.can_fail();
    let (condition, body) =
        LoopBody::bind(&settings.body, binder, |binder| binder.formula_of(&settings.r#while, Type::Bool));
    binder.push(Loop { condition, most: settings.max.map_or(MOST_ITERATIONS, |max| max.0), body })
}

impl Block for Loop {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        self.body.run(chunk, |chunk, iteration| {
            chunk.keep(&self.condition);
            if iteration as u64 == self.most {
                let reason = format!("the loop has not ended after its `max` of {iteration} iterations");
                chunk.live.clone().iter().for_each(|&row| chunk.fail(row, reason.clone()));
            }
        })
    }
}

struct EndIteration {
    is_last: bool,
}

impl Block for EndIteration {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let leaving: Selection = std::mem::take(&mut chunk.live);
        if self.is_last {
            chunk.broken_out = chunk.broken_out.union(&leaving);
        }
        Ok(())
    }
}
