//! `fetch`: a turn for each matching row.

use std::sync::Arc;

use weir_runtime::config::{Node, Shape, Spec};
use weir_runtime::target::Target;
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Order};

use crate::matcher::{AS, MATCH, Matcher, ORDER_BY, REFRESH, Row};
use crate::turns::{DO, Turns};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "fetch",
        doc: "Runs its blocks for each matching row, in the source's order unless `order_by` is given.",
        shape: Shape::Source(&[AS, MATCH, ORDER_BY, REFRESH, DO]),
        beside: &[],
        example: "fetch: {as: line, file: lines.csv, match: {order: id}, do: [{write: {file: out.csv, fields: {id: id, sku: line.sku}}}]}",
    },
    bind,
};

struct Fetch(Matcher, Row, Turns);

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = node.get("fetch")?;
    let matcher = Matcher::bind(settings, true, binder);
    let (row, turns) = Turns::bind(settings, binder, |binder| Row::define(settings, matcher.as_ref(), binder));
    binder.push(Fetch(matcher?, row, turns))
}

impl Block for Fetch {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let Fetch(matcher, row, turns) = self;
        let (matches, _) = matcher.find(chunk)?;
        turns.run_over(chunk, &matches.ranges, |chunk, items| {
            row.set(chunk, &matches, items.into_iter().map(|at| matches.rows[at as usize]).collect());
        })
    }

    fn prepare(&self, targets: &[Arc<dyn Target>]) {
        self.0.prepare(targets);
    }

    fn order(&self) -> Order {
        self.0.order()
    }
}
