//! `fetch`: an iteration for each matching row.

use std::sync::Arc;

use weir_runtime::config::{Flat, Node, Setting, Shape, Spec};
use weir_runtime::target::Target;
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Order, settings};

use crate::iterations::{BodySettings, LoopBody};
use crate::matcher::{MatchSettings, MatchedRow, Matcher};

settings! {
    struct FetchSettings {
        matching: Flat<MatchSettings>,
        body: Flat<BodySettings>,
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "fetch",
        doc: "Runs its blocks for each matching row, in the source's order unless `order_by` is given.",
        shape: Shape::Source(FetchSettings::KEYS),
        beside: &[],
        example: "fetch: {as: line, file: lines.csv, match: {order: id}, do: [{write: {file: out.csv, fields: {id: id, sku: line.sku}}}]}",
    },
    bind,
};

struct Fetch(Matcher, MatchedRow, LoopBody);

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let source = node.get("fetch")?;
    let FetchSettings { matching, body, .. } = FetchSettings::read(source)?;
    let matcher = Matcher::bind(source, &matching, None, true, true, binder);
    let (row, body) =
        LoopBody::bind(&body, binder, |binder| MatchedRow::define(&matching.r#as, matcher.as_ref(), binder));
    binder.push(Fetch(matcher?, row, body))
}

impl Block for Fetch {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let Fetch(matcher, row, body) = self;
        let (matches, _) = matcher.find(chunk)?;
        body.run_over(chunk, &matches.ranges, |chunk, items| {
            row.set(chunk, &matches, items.into_iter().map(|at| matches.rows[at as usize]).collect());
        })
    }

    fn prepare(&self, targets: &[Arc<dyn Target>]) {
        self.0.prepare(targets);
    }

    fn waits(&self) -> bool {
        self.0.waits()
    }

    fn order(&self) -> Order {
        self.0.order()
    }
}
