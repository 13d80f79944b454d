//! `for_each_child`: a turn for each element of a JSON array.

use std::sync::Arc;

use weir_expr::{Column, Formula, Records, Span, Type, json, shown};
use weir_runtime::config::{Key, Node, Shape, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault};

use crate::turns::{DO, Turns};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "for_each_child",
        doc: "Runs its blocks for each element of a JSON array. Null has none, and any other value makes an error row.",
        shape: Shape::Map(&[
            Key::required("in", Shape::Formula, "The array."),
            Key::required("as", Shape::Text, "The name of the element, whose keys are `name.key`."),
            DO,
        ]),
        beside: &[],
        example: "for_each_child: {in: lines, as: line, do: [{write: {file: out.csv, fields: {id: id, sku: line.sku}}}]}",
    },
    bind,
};

struct Children {
    arrays: Formula,
    slot: usize,
    turns: Turns,
}

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = node.get("for_each_child")?;
    let (arrays, name) = (binder.formula_of(settings.get("in")?, Type::Json), settings.text("as")?);
    binder.can_fail();
    let (slot, turns) = Turns::bind(settings, binder, |binder| binder.define_hidden(name, Type::Json));
    binder.push(Children { arrays, slot, turns })
}

impl Block for Children {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let (arrays, mut spans, mut stretches) = (chunk.eval(&self.arrays), Vec::new(), Vec::new());
        let (arrays, bytes) = (arrays.texts(), arrays.texts().buffer.as_bytes());
        for (at, span) in arrays.spans.iter().enumerate() {
            let first = spans.len() as u32;
            let each = |child: std::ops::Range<usize>| {
                spans.push(if bytes[child.start] == b'n' { Span::NULL } else { Span::between(child.start, child.end) });
            };
            if let Some(text) = arrays.get(at)
                && !(text.starts_with('[') && json::elements(bytes, span.start as usize, 0, each).is_ok())
            {
                chunk.fail(chunk.live[at], format!("{} is not a JSON array", shown(text)));
            }
            stretches.push(first..spans.len() as u32);
        }
        let children = Arc::new(Column::of_texts(Type::Json, arrays.with_spans(spans)));
        self.turns
            .run_over(chunk, &stretches, |chunk, items| chunk.set_from(self.slot, children.clone(), Arc::new(items)))
    }
}
