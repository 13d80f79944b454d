//! `exit`: Map Exit.

use weir_runtime::config::{Escape, Key, Node, Shape, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Exit, Fault};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "exit",
        doc: "Map Exit: stops the flow at this record, and publishes all that came before it.",
        shape: Shape::Map(&[
            Key::optional(
                "error",
                Shape::Either(&[Shape::Flag, Shape::Template]),
                "Fails the flow and stops the app. `[BLOCK LABEL]` and `[BLOCK NAME]` in the message are filled in.",
            ),
            Key::optional(
                "pending",
                Shape::Word(&["write", "drop"]),
                "What becomes of incomplete batches. Default: `drop`.",
            ),
        ]),
        beside: &[],
        example: "{if: RECNUM() > 1000, then: [{exit: {}}]}",
    },
    bind,
};

struct MapExit(Exit);

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = node.get("exit")?;
    let writes_pending = settings.text("pending") == Some("write");
    let has_error = settings.get("error").is_some_and(|error| error.as_flag() != Some(false));
    binder.exits(&node.at, writes_pending, has_error);
    let error = match settings.get("error").map(|error| (error, error.as_flag())) {
        None | Some((_, Some(false))) => None,
        Some((_, Some(true))) => Some("The app was stopped by [BLOCK LABEL].".to_owned()),
        Some((message, None)) => Some(binder.template(message, Escape::None)?.shown),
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
