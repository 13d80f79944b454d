//! `group`: blocks under one label.

use weir_runtime::BlockKind;
use weir_runtime::config::{Blocks, Setting, Shape, Spec};

use crate::comment::Pass;

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "group",
        doc: "Runs its blocks in turn. It gives them one label, and lets them be disabled together.",
        shape: Shape::Blocks,
        beside: &[],
        example: "{label: Clean up, group: [{set: {name: Trim(name)}}]}",
    },
    bind: |node, binder| {
        binder.push(Pass);
        binder.blocks(&Blocks::of_key(node, "group")?);
        Some(())
    },
};
