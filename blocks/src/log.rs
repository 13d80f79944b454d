//! `log`: writes to the batch log.

use weir_expr::{Formula, Level, Records, Type};
use weir_runtime::config::{Diagnostic, Key, Node, Shape, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "log",
        doc: "Writes to the batch log, as the function of that name does.",
        shape: Shape::Map(&[
            Key::optional("info", Shape::Formula, "A message."),
            Key::optional("warning", Shape::Formula, "A message that counts as a warning."),
            Key::optional("error", Shape::Formula, "A message that aborts the flow."),
        ]),
        beside: &[],
        example: "{if: qty > 100, then: [{log: {warning: '\"large order \" & id'}}]}",
    },
    bind,
};

struct Log(Vec<(Level, Formula)>);

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let mut entries = Vec::new();
    for (name, key, message) in node.map("log") {
        let level = Level::ALL.into_iter().find(|level| level.name() == name)?;
        if binder.is_reached_by_all() {
            binder.warn_of_sure_log(level, &key.at);
        }
        entries.push((level, binder.formula_of(message, Type::Text)));
    }
    if entries.is_empty() {
        return binder.report(Diagnostic::error(&node.at, "`log` needs one of `info`, `warning` and `error`"));
    }
    if entries.iter().any(|(level, _)| *level == Level::Error) {
        binder.only_stops();
    }
    binder.push(Log(entries))
}

impl Block for Log {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        for (level, message) in &self.0 {
            let (rows, messages) = (chunk.live.clone(), chunk.eval(message));
            chunk.log(*level, &rows, messages.texts());
        }
        Ok(())
    }
}
