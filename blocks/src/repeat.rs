//! `loop`, and the `continue` and `break` that end a turn.

use weir_expr::{Formula, Records, Selection, Type};
use weir_runtime::config::{Diagnostic, Key, Node, Shape, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault};

use crate::turns::{DO, Turns};

pub(crate) static LOOP: BlockKind = BlockKind {
    spec: Spec {
        name: "loop",
        doc: "Runs its blocks again and again while a condition holds.",
        shape: Shape::Map(&[
            Key::required("while", Shape::Formula, "Tested before each turn."),
            Key::optional("max", Shape::Count(0), "A record that needs more turns is an error row. Default: 10000."),
            DO,
        ]),
        beside: &[],
        example: "loop: {while: qty > 10, do: [{set: {qty: qty - 10}}]}",
    },
    bind: bind_loop,
};

pub(crate) static CONTINUE: BlockKind = BlockKind {
    spec: Spec {
        name: "continue",
        doc: "Goes to the next turn of the nearest `loop`, `fetch` or `for_each_child`; outside them, to the next record.",
        shape: Shape::Map(&[]),
        beside: &[],
        example: "{if: qty == 0, then: [{continue: {}}]}",
    },
    bind: |_, binder| {
        binder.filters();
        binder.push(EndTurn { is_last: false })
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
        binder.push(EndTurn { is_last: true })
    },
};

struct Loop {
    condition: Formula,
    most: u64,
    turns: Turns,
}

fn bind_loop(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = node.get("loop")?;
    let condition = settings.get("while")?;
    binder.can_fail();
    let (condition, turns) = Turns::bind(settings, binder, |binder| binder.formula_of(condition, Type::Bool));
    binder.push(Loop { condition, most: settings.count("max").unwrap_or(10_000), turns })
}

impl Block for Loop {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        self.turns.run(chunk, |chunk, turn| {
            chunk.keep(&self.condition);
            if turn as u64 == self.most {
                let reason = format!("the loop has not ended after its `max` of {turn} turns");
                chunk.live.clone().iter().for_each(|&row| chunk.fail(row, reason.clone()));
            }
        })
    }
}

struct EndTurn {
    is_last: bool,
}

impl Block for EndTurn {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let leaving: Selection = std::mem::take(&mut chunk.live);
        if self.is_last {
            chunk.broken_out = chunk.broken_out.union(&leaving);
        }
        Ok(())
    }
}
