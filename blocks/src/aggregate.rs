//! `aggregate`: groups of records, which run blocks of their own once they are complete.

use std::sync::Arc;

use weir_expr::{Column, Formula, same_name};
use weir_runtime::config::{Blocks, Diagnostic, Entries, FormulaText, Node, Placed, Required, Setting, Spec};
use weir_runtime::source::Field;
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Payload, settings};

use crate::groups::Groups;
use crate::summary::{Operation, Summary};
use crate::window::{Window, WindowSettings};

settings! {
    struct AggregateSettings {
        /// The fields whose values make a group.
        by: Vec<Placed<String>>,
        /// What to work out for each group. Nulls are left out.
        fields: Entries<SummarySettings>,
        /// Groups by time too. Its `do` can name `window_start` and `window_end`.
        window: Option<WindowSettings>,
        /// The blocks for each group, whose fields are `by` and then `fields`.
        r#do: Required<Blocks>,
    }
}

settings! {
    struct SummarySettings {
        /// The total.
        sum: Option<FormulaText>,
        /// The least value.
        min: Option<FormulaText>,
        /// The greatest value.
        max: Option<FormulaText>,
        /// The number of values.
        count: Option<FormulaText>,
        /// The mean.
        avg: Option<FormulaText>,
        /// The first value.
        first: Option<FormulaText>,
        /// The last value.
        last: Option<FormulaText>,
    }
}

impl SummarySettings {
    fn operations(&self) -> [(Operation, &Option<FormulaText>); 7] {
        [
            (Operation::Sum, &self.sum),
            (Operation::Min, &self.min),
            (Operation::Max, &self.max),
            (Operation::Count, &self.count),
            (Operation::Avg, &self.avg),
            (Operation::First, &self.first),
            (Operation::Last, &self.last),
        ]
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "aggregate",
        doc: "Summarises groups of records, which pass on unchanged. Each group runs `do`, in first-seen order, when the source ends or exits, or its window closes.",
        shape: AggregateSettings::SHAPE,
        beside: &[],
        example: "aggregate: {by: [name], fields: {total: {sum: qty * price}}, do: [{write: {file: totals.csv}}]}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    if binder.leaves_out_of_replay() {
        return Some(());
    }
    let settings = AggregateSettings::of_key(node, "aggregate")?;
    let mut groups = Groups::default();
    let mut formulas = Vec::new();
    for name in &settings.by {
        let formula = binder.named_field(name, &name.at)?;
        groups.table.by.push(Summary::first(name, formula.ty()));
        formulas.push(formula);
    }
    for (name, summary) in settings.fields.iter() {
        if groups.table.by.iter().any(|by| same_name(&by.name, name)) {
            let message = format!("`{}` is under `by` too", name.value);
            binder.note(Diagnostic::error(&name.at, message).help("give it another name"));
        }
        let (summary, formula) = Summary::bind(name, &summary.operations(), &summary.place, binder)?;
        groups.table.sums.push(summary);
        formulas.push(formula);
    }
    let window = match &settings.window {
        Some(window) => Some(Window::bind(window, binder)?),
        None => None,
    };
    if formulas.is_empty() {
        return binder.report(Diagnostic::error(&settings.place, "`aggregate` needs `by` or `fields`"));
    }
    if let Some(window) = &window {
        groups.table.edges = ["window_start", "window_end"].map(|name| Summary::first(name, window.ty())).into();
    } else if binder.is_endless() {
        let message = "`aggregate` needs a `window` in an endless flow, or its groups would never close";
        return binder.report(Diagnostic::error(&settings.place, message));
    }
    let fields = groups.table.all().map(|summary| Field::new(&summary.name, summary.ty)).collect();
    let outlet = binder.fold(move || Box::new(groups.clone()));
    let written = formulas.len();
    binder.push(Gather { formulas, window, outlet });
    binder.fold_body(outlet, fields, written, &settings.r#do);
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
