//! `aggregate`: groups of records, which run blocks of their own once they are complete.

use std::ops::Range;
use std::sync::Arc;

use weir_expr::{Column, Formula, same_name};
use weir_runtime::config::{Blocks, Diagnostic, Entries, FormulaText, Node, Placed, Required, Setting, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Payload, settings};

use crate::groups::{Collect, CollectionSpec, Groups, Layout, Summaries};
use crate::pivot::{Pivot, PivotSettings};
use crate::summary::{Operation, Summary};
use crate::window::{Window, WindowSettings};

settings! {
    struct AggregateSettings {
        /// The fields whose values make a group.
        by: Vec<Placed<String>>,
        /// What to work out for each group. Nulls are left out.
        fields: Entries<SummarySettings>,
        /// Works out `fields` apart for each of some values, which turns rows into columns.
        pivot: Option<PivotSettings>,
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
        /// The number of different values.
        count_distinct: Option<FormulaText>,
        /// The values, in source order, as a JSON array.
        list: Option<FormulaText>,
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

/// What is worked out for each group, and what each record gives for it.
#[derive(Default)]
struct GroupFields {
    summaries: Summaries,
    collections: Vec<CollectionSpec>,
    /// The names so far, in the order of the group's fields.
    names: Vec<String>,
    by: Vec<Formula>,
    summed: Vec<Formula>,
    collected: Vec<Formula>,
}

impl GroupFields {
    /// Adds a field for each of `names`, all of one formula.
    fn add(&mut self, name: &str, names: Vec<String>, settings: &SummarySettings, binder: &mut Binder) -> Option<()> {
        let operations = settings.operations();
        let collects = [(Collect::List, &settings.list), (Collect::CountDistinct, &settings.count_distinct)];
        let mut collects = collects.into_iter().filter_map(|(collect, value)| Some((collect, value.as_ref()?)));
        if let Some((collect, value)) = collects.next() {
            if collects.next().is_some() || operations.iter().any(|(_, value)| value.is_some()) {
                return binder.report(Summary::needs_one_operation(name, &settings.place));
            }
            self.collected.push(binder.formula(value));
            for (name, place) in names.iter().zip(self.names.len()..) {
                self.collections.push(CollectionSpec { name: name.clone(), collect, place });
            }
        } else {
            let (summary, formula) = Summary::bind(name, &operations, &settings.place, binder)?;
            self.summed.push(formula);
            for name in &names {
                self.summaries.sums.push_mut(summary.clone()).name.clone_from(name);
            }
        }
        self.names.extend(names);
        Some(())
    }

    fn check_free(&self, names: &[String], at: &Range<usize>, binder: &mut Binder) {
        for (nth, name) in names.iter().enumerate() {
            let taken = self.names.iter().chain(&names[..nth]).position(|taken| same_name(taken, name));
            let Some(taken) = taken else { continue };
            let why = if taken < self.by.len() { "is under `by` too" } else { "would be the name of two fields" };
            binder.note(Diagnostic::error(at, format!("`{name}` {why}")).help("give it another name"));
        }
    }
}

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    if binder.leaves_out_of_replay() {
        return Some(());
    }
    let settings = AggregateSettings::of_key(node, "aggregate")?;
    let mut fields = GroupFields::default();
    for name in &settings.by {
        let formula = binder.named_field(name, &name.at)?;
        fields.summaries.by.push(Summary::first(name, formula.ty()));
        fields.names.push(name.value.clone());
        fields.by.push(formula);
    }
    let pivot = match &settings.pivot {
        Some(pivot) if settings.fields.is_empty() => {
            let mistake = Diagnostic::error(&pivot.place, "`pivot` needs `fields` to work out for each value");
            return binder.report(mistake.help("add some, as in `fields: {total: {sum: qty}}`"));
        }
        Some(pivot) => Some(Pivot::bind(pivot, binder)?),
        None => None,
    };
    for (name, summary) in settings.fields.iter() {
        let names = match &pivot {
            Some(pivot) => pivot.suffixes.iter().map(|suffix| format!("{}_{suffix}", name.value)).collect(),
            None => vec![name.value.clone()],
        };
        fields.check_free(&names, &name.at, binder);
        fields.add(name, names, summary, binder)?;
    }
    let window = match &settings.window {
        Some(window) => Some(Window::bind(window, binder)?),
        None => None,
    };
    let GroupFields { mut summaries, collections, names, by, mut summed, collected } = fields;
    if names.is_empty() {
        return binder.report(Diagnostic::error(&settings.place, "`aggregate` needs `by` or `fields`"));
    }
    if let Some(window) = &window {
        summaries.edges = ["window_start", "window_end"].map(|name| Summary::first(name, window.ty())).into();
    } else if binder.is_endless() {
        let message = "`aggregate` needs a `window` in an endless flow, or its groups would never close";
        return binder.report(Diagnostic::error(&settings.place, message));
    }
    summed.extend(collected);
    let copies = pivot.as_ref().map_or(1, |pivot| pivot.suffixes.len());
    let value_types = summed.iter().flat_map(|value| std::iter::repeat_n(value.ty(), copies));
    let inputs = by.iter().map(Formula::ty).chain(value_types).collect();
    let layout = Arc::new(Layout::new(summaries, collections, inputs));
    let group_fields = layout.fields.clone();
    let outlet = binder.fold(move || Box::new(Groups::new(layout.clone())));
    binder.push(Gather { by, values: summed, pivot, window, outlet });
    binder.fold_body(outlet, group_fields, names.len(), &settings.r#do);
    Some(())
}

/// Gives the fold a column for each of `by`, each summary and each collection, and then the three of a window.
struct Gather {
    by: Vec<Formula>,
    values: Vec<Formula>,
    pivot: Option<Pivot>,
    window: Option<Window>,
    outlet: usize,
}

impl Block for Gather {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        // Texts in a buffer of their own spare the committer from fetching the whole piece from another core.
        let compacted = |column: Arc<Column>| Arc::unwrap_or_clone(column).compacted();
        let mut columns: Vec<Column> = chunk.eval_all(&self.by).into_iter().map(compacted).collect();
        let pivot_places = self.pivot.as_ref().map(|pivot| pivot.places(chunk));
        for values in chunk.eval_all(&self.values).into_iter().map(compacted) {
            match &pivot_places {
                // Each value's field sees a null for the records of the other values, and leaves it out.
                Some(each) => columns.extend(each.iter().map(|places| values.take(places))),
                None => columns.push(values),
            }
        }
        columns.extend(self.window.iter().flat_map(|window| window.place(chunk)));
        chunk.give(self.outlet, Payload::Columns(columns));
        Ok(())
    }
}
