//! `exit`: Map Exit.

use weir_runtime::config::{Either, Escape, Node, Setting, Spec, Template};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Exit, Fault, settings, words};

settings! {
    struct ExitSettings {
        /// Fails the flow and stops the app. `[BLOCK LABEL]` and `[BLOCK NAME]` in the message are filled in.
        error: Option<Either<bool, Template>>,
        /// What becomes of incomplete batches. Default: `drop`.
        pending: Option<Pending>,
    }
}

words! {
    enum Pending {
        Write = "write",
        Drop = "drop",
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "exit",
        doc: "Stops the flow at this record (a Map Exit), and publishes all that came before it.",
        shape: ExitSettings::SHAPE,
        beside: &[],
        example: "{if: RECNUM() > 1000, then: [{exit: {}}]}",
    },
    bind,
};

struct MapExit(Exit);

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = ExitSettings::of_key(node, "exit")?;
    let writes_pending = settings.pending == Some(Pending::Write);
    let has_error = !matches!(settings.error, None | Some(Either::First(false)));
    binder.exits(&node.at, writes_pending, has_error);
    let error = match settings.error {
        None | Some(Either::First(false)) => None,
        Some(Either::First(true)) => Some("The app was stopped by [BLOCK LABEL].".to_owned()),
        Some(Either::Second(message)) => Some(binder.template(&message, Escape::None)?.shown),
    };
    let block = binder.info();
    let error = error.map(|message| message.replace("[BLOCK NAME]", block.name).replace("[BLOCK LABEL]", &block.label));
    binder.push(MapExit(Exit { error, writes_pending }))
}

impl Block for MapExit {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        chunk.exit(&self.0);
        Ok(())
    }
}
