//! `lookup`: one matching row of a file, table or query.

use std::sync::Arc;

use weir_expr::Records;
use weir_runtime::config::{Entries, Flat, FormulaText, Node, Placed, Setting, Shape, Spec};
use weir_runtime::target::Target;
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Order, settings};

use crate::index::FirstMatches;
use crate::matcher::{MatchSettings, MatchedRow, Matcher};

settings! {
    struct LookupSettings {
        matching: Flat<MatchSettings>,
        /// One column, with a value. Of the matches, it keeps the one whose column is greatest without being after the value.
        as_of: Option<Placed<Entries<FormulaText>>>,
        /// Makes a record with no match an error row.
        required: bool,
        /// Takes the first of several matches.
        first: bool,
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "lookup",
        doc: "Finds one matching row. With none, its name is null; several make an error row. A null value matches nothing, and the literal `null` matches null.",
        shape: Shape::Source(LookupSettings::KEYS),
        beside: &[],
        example: "lookup: {as: customer, file: customers.csv, match: {id: id}, required: true}",
    },
    bind,
};

struct Lookup {
    matcher: Matcher,
    row: MatchedRow,
    name: String,
    is_required: bool,
    takes_first: bool,
}

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let source = node.get("lookup")?;
    let LookupSettings { matching, as_of, required, first, .. } = LookupSettings::read(source)?;
    let matcher = Matcher::bind(source, &matching, as_of.as_ref(), first, !required, binder);
    let row = MatchedRow::define(&matching.r#as, matcher.as_ref(), binder);
    binder.push(Lookup { matcher: matcher?, row, name: matching.0.r#as, is_required: required, takes_first: first })
}

impl Block for Lookup {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let (found, keys) = self.matcher.find(chunk)?;
        let FirstMatches { columns, places, counts } = found.into_firsts(!self.takes_first)?;
        for (at, count) in counts.into_iter().enumerate() {
            let wanted = || self.matcher.wanted(&keys, at);
            let reason = match count {
                0 if self.is_required => format!("`{}` has no match for {}", self.name, wanted()),
                2.. if !self.takes_first => {
                    format!("`{}` has {count} matches for {}; use `first: true`, or `fetch`", self.name, wanted())
                }
                _ => continue,
            };
            chunk.fail(chunk.live[at], reason);
        }
        self.row.set(chunk, &columns, places);
        Ok(())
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
