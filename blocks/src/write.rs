//! `write`: gives records to a file.

use weir_runtime::config::{Node, Shape, Spec};
use weir_runtime::{Binder, BlockKind, Role};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "write",
        doc: "Writes the record to a file. Blocks that name one file share it, and it has all their columns.",
        shape: Shape::Target(Some("file"), &[]),
        beside: &[],
        example: "write: {file: out.csv, fields: {id: id, total: qty * price}}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = node.get("write")?;
    let (kind, columns) = (binder.registry().target_for(settings, Some("file"))?, binder.columns(settings));
    let writer = binder.writer(kind, settings, columns, Role::Target)?;
    binder.push(writer)
}
