//! `fetch`: an iteration for each matching row.

use std::sync::Arc;

use weir_runtime::config::{Flat, Node, Setting, Shape, Spec};
use weir_runtime::source::Matches;
use weir_runtime::target::Target;
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Order, settings};

use crate::index::{Found, PackedMatches};
use crate::iterations::{BodySettings, LoopBody, keep_with_item};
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

struct Fetch {
    matcher: Matcher,
    row: MatchedRow,
    body: LoopBody,
}

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let source = node.get("fetch")?;
    let FetchSettings { matching, body, .. } = FetchSettings::read(source)?;
    let matcher = Matcher::bind(source, &matching, None, true, true, binder);
    let (row, body) =
        LoopBody::bind(&body, binder, |binder| MatchedRow::define(&matching.r#as, matcher.as_ref(), binder));
    binder.push(Fetch { matcher: matcher?, row, body })
}

impl Fetch {
    /// Reads the matches a window at a time, as the iterations reach them.
    fn run_by_windows(&self, chunk: &mut Chunk, mut matches: PackedMatches) -> Result<(), Fault> {
        let all = chunk.live.clone();
        let window_len = matches.window_len();
        let mut window = Ok(Matches { columns: Arc::default(), rows: Arc::default(), ranges: Vec::new() });
        self.body.run(chunk, |chunk, iteration| {
            let records = chunk.live.places_in(&all);
            if iteration.is_multiple_of(window_len) {
                window = matches.next_window(&records);
            }
            match &window {
                Ok(window) => {
                    let items = keep_with_item(chunk, &records, &window.ranges, iteration % window_len);
                    self.give(chunk, window, items);
                }
                Err(fault) => chunk.live.clone().iter().for_each(|&row| chunk.fault_at(row, fault.clone())),
            }
        })
    }

    fn give(&self, chunk: &mut Chunk, matches: &Matches, items: Vec<u32>) {
        self.row.set(chunk, &matches.columns, items.into_iter().map(|at| matches.rows[at as usize]).collect());
    }
}

impl Block for Fetch {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        match self.matcher.find(chunk)?.0 {
            Found::Ready(matches) => {
                self.body.run_over(chunk, &matches.ranges, |chunk, items| self.give(chunk, &matches, items))
            }
            Found::Packed(matches) => self.run_by_windows(chunk, matches),
        }
    }

    fn prepare(&self, targets: &[Arc<dyn Target>]) {
        self.matcher.prepare(&self.row, targets);
    }

    fn waits(&self) -> bool {
        self.matcher.waits()
    }

    fn order(&self) -> Order {
        self.matcher.order()
    }
}
