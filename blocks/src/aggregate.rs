//! `aggregate`: groups of records, which run blocks of their own once they are complete.

use std::sync::Arc;

use weir_expr::{Column, Formula, same_name};
use weir_runtime::config::{Diagnostic, Key, Node, Shape, Spec};
use weir_runtime::source::Field;
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Payload};

use crate::groups::Groups;
use crate::summary::Summary;
use crate::window::{self, Window};

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "aggregate",
        doc: "Sums up groups of records, which pass on unchanged. Each group runs `do`, in first-seen order, when the source ends or exits, or its window closes.",
        shape: Shape::Map(&[
            Key::optional("by", Shape::List(&Shape::Text), "The fields whose values make a group."),
            Key::optional(
                "fields",
                Shape::Named(&Shape::Map(&[
                    Key::optional("sum", Shape::Formula, "The total."),
                    Key::optional("min", Shape::Formula, "The least value."),
                    Key::optional("max", Shape::Formula, "The greatest value."),
                    Key::optional("count", Shape::Formula, "The number of values."),
                    Key::optional("avg", Shape::Formula, "The mean."),
                    Key::optional("first", Shape::Formula, "The first value."),
                    Key::optional("last", Shape::Formula, "The last value."),
                ])),
                "What to work out for each group. Nulls are left out.",
            ),
            window::KEY,
            Key::required("do", Shape::Blocks, "The blocks for each group, whose fields are `by` and then `fields`."),
        ]),
        beside: &[],
        example: "aggregate: {by: [name], fields: {total: {sum: qty * price}}, do: [{write: {file: totals.csv}}]}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    if binder.leaves_out_of_replay() {
        return Some(());
    }
    let settings = node.get("aggregate")?;
    let (mut groups, mut formulas) = (Groups::default(), Vec::new());
    for item in settings.list("by") {
        let formula = binder.named_field(item.as_text()?, &item.at)?;
        groups.table.by.push(Summary::first(item.as_text()?, formula.ty()));
        formulas.push(formula);
    }
    for (name, key, operation) in settings.map("fields") {
        if groups.table.by.iter().any(|by| same_name(&by.name, name)) {
            binder.note(Diagnostic::error(&key.at, format!("`{name}` is under `by` too")).help("give it another name"));
        }
        let (summary, formula) = Summary::bind(name, operation, binder)?;
        groups.table.sums.push(summary);
        formulas.push(formula);
    }
    let window = settings.get("window").map(|window| Window::bind(window, binder).ok_or(())).transpose().ok()?;
    if formulas.is_empty() || (window.is_none() && binder.is_endless()) {
        let lack = if formulas.is_empty() {
            "`by` or `fields`"
        } else {
            "a `window` in an endless flow, or its groups would never close"
        };
        return binder.report(Diagnostic::error(&settings.at, format!("`aggregate` needs {lack}")));
    }
    groups.table.edges.extend(
        window.iter().flat_map(|window| ["window_start", "window_end"].map(|name| Summary::first(name, window.ty()))),
    );
    let fields = groups.table.all().map(|summary| Field::new(&summary.name, summary.ty)).collect();
    let outlet = binder.fold(move || Box::new(groups.clone()));
    let written = formulas.len();
    binder.push(Gather { formulas, window, outlet });
    binder.fold_body(outlet, fields, written, settings);
    Some(())
}

/// Gives the fold a column for each of `by` and `fields`, and then the three of a window.
struct Gather {
    formulas: Vec<Formula>,
    window: Option<Window>,
    outlet: usize,
}

impl Block for Gather {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        // Texts in a buffer of their own spare the committer from fetching the whole piece from another core.
        let mut columns: Vec<Column> =
            chunk.eval_all(&self.formulas).into_iter().map(|column| Arc::unwrap_or_clone(column).compacted()).collect();
        columns.extend(self.window.iter().flat_map(|window| window.place(chunk)));
        chunk.give(self.outlet, Payload::Columns(columns));
        Ok(())
    }
}
