//! `sort`: holds the records, and passes them on in order.

use weir_expr::varint;
use weir_runtime::config::{Diagnostic, FormulaText, Node, Setting, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault};

use crate::sorting::{SortKeys, Sorter};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "sort",
        doc: "Holds the records, and passes them on in the order of these keys; add ` desc` to reverse one. Equal records keep their order, and nulls come last.",
        shape: Vec::<FormulaText>::SHAPE,
        beside: &[],
        example: "sort: [Text(name), Int(qty) desc]",
    },
    bind,
};

struct Sort {
    keys: SortKeys,
    outlet: usize,
}

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let items = Vec::<FormulaText>::of_key(node, "sort")?;
    if items.is_empty() {
        return binder.report(
            Diagnostic::error(&node.at, "`sort` needs a key").help("list them, as in `sort: [region, amount desc]`"),
        );
    }
    let keys = SortKeys::bind(items.iter().map(|item| &item.0), binder);
    binder.hold(|context| Box::new(Sorter::new(context)), |outlet| Sort { keys, outlet })
}

impl Block for Sort {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let values = self.keys.eval(chunk);
        let mut key = Vec::new();
        chunk.hold(self.outlet, |at, out| {
            values.key_of(at, &mut key);
            varint::write_bytes(&key, out);
        });
        Ok(())
    }
}
