//! `log`: writes to the batch log.

use weir_expr::{Formula, Level, Records, Type};
use weir_runtime::config::{Diagnostic, FormulaText, Node, Setting, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, settings};

settings! {
    struct LogSettings {
        /// A message.
        info: Option<FormulaText>,
        /// A message that counts as a warning.
        warning: Option<FormulaText>,
        /// A message that aborts the flow.
        error: Option<FormulaText>,
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "log",
        doc: "Writes to the batch log, as the function of that name does.",
        shape: LogSettings::SHAPE,
        beside: &[],
        example: "{if: qty > 100, then: [{log: {warning: '\"large order \" & id'}}]}",
    },
    bind,
};

struct Log(Vec<(Level, Formula)>);

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let LogSettings { info, warning, error, .. } = LogSettings::of_key(node, "log")?;
    let given = [(Level::Info, info), (Level::Warning, warning), (Level::Error, error)];
    let mut messages: Vec<_> = given.into_iter().filter_map(|(level, message)| Some((level, message?))).collect();
    // They are logged in the order in which the app gives them.
    messages.sort_by_key(|(_, message)| message.at.start);
    let mut entries = Vec::new();
    for (level, message) in messages {
        if binder.is_reached_by_all() {
            binder.warn_of_sure_log(level, &message.at);
        }
        entries.push((level, binder.formula_of(&message, Type::Text)));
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
