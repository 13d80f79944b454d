//! `aggregate`: groups of records, which run blocks of their own once they are complete.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_expr::key::Keys;
use weir_expr::{Column, Formula, Moment, same_name};
use weir_runtime::config::{Diagnostic, Key, Node, Shape, Spec};
use weir_runtime::source::Field;
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Fold, Payload, Position, Screened};

use crate::summary::Summary;
use crate::window::{self, Window};

/// Groups go through `do` this many at a time.
const SLICE: usize = 4096;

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
        groups.saved.by.push(Summary::first(item.as_text()?, formula.ty()));
        formulas.push(formula);
    }
    for (name, key, operation) in settings.map("fields") {
        if groups.saved.by.iter().any(|by| same_name(&by.name, name)) {
            binder.note(Diagnostic::error(&key.at, format!("`{name}` is under `by` too")).help("give it another name"));
        }
        let (summary, formula) = Summary::bind(name, operation, binder)?;
        groups.saved.sums.push(summary);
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
    groups.saved.edges.extend(
        window.iter().flat_map(|window| ["window_start", "window_end"].map(|name| Summary::first(name, window.ty()))),
    );
    let fields = groups.saved.all().map(|summary| Field::new(&summary.name, summary.ty)).collect();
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

#[derive(Clone, Default, Serialize, Deserialize)]
struct Saved {
    by: Vec<Summary>,
    sums: Vec<Summary>,
    /// The window's start and end, if there is one.
    edges: Vec<Summary>,
    count: u32,
    /// Windows that start before this are closed.
    horizon: Option<Moment>,
}

impl Stored for Saved {
    const VERSION: u32 = 1;
}

impl Saved {
    fn all(&self) -> impl Iterator<Item = &Summary> {
        self.by.iter().chain(&self.sums).chain(&self.edges)
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Summary> {
        self.by.iter_mut().chain(&mut self.sums).chain(&mut self.edges)
    }
}

#[derive(Clone, Default)]
struct Groups {
    saved: Saved,
    keys: Keys,
    has_closed_a_window: bool,
    /// While groups are given out: those that are ready, how many of them have gone, and those that stay.
    leaving: Option<(Vec<u32>, usize, Vec<u32>)>,
}

impl Groups {
    fn rebuild_keys(&mut self) {
        let all: Vec<u32> = (0..self.saved.count).collect();
        let columns: Vec<Column> =
            self.saved.by.iter().chain(self.saved.edges.first()).map(|by| by.results(&all)).collect();
        self.keys = Keys::default();
        self.keys.insert_rows(&columns, all.len());
    }

    /// The groups that are ready, and the others.
    fn sorted_out(&self, at_end: bool) -> (Vec<u32>, Vec<u32>) {
        let all: Vec<u32> = (0..self.saved.count).collect();
        let Some(starts) = self.saved.edges.first().filter(|_| !at_end).map(|starts| starts.results(&all)) else {
            return (all, Vec::new());
        };
        all.into_iter().partition(|&group| starts.values::<Moment>()[group as usize] < self.saved.horizon)
    }
}

impl Fold for Groups {
    fn screen(
        &self,
        columns: &[Column],
        positions: &[Position],
        from: usize,
        stands: &dyn Fn(u32) -> bool,
    ) -> Screened {
        let mut screened = Screened::default();
        let Some([starts, ends, horizons]) = columns.last_chunk().filter(|_| !self.saved.edges.is_empty()) else {
            return screened;
        };
        for (at, Position { row, .. }) in positions.iter().enumerate().skip(from).filter(|(_, at)| stands(at.row)) {
            if screened.pause_after.is_some_and(|last| last < *row) {
                break;
            } else if starts.values::<Moment>()[at] < self.saved.horizon {
                let (start, end) = (starts.value(at), ends.value(at));
                screened.refused.push((at, format!("the record is too late: its window, {start} to {end}, has closed; `late` keeps windows open longer")));
            } else if horizons.values::<Moment>()[at] > self.saved.horizon {
                screened.pause_after = Some(*row);
            }
        }
        screened
    }

    fn add(&mut self, columns: &[Column]) -> Result<(), Fault> {
        let saved = &mut self.saved;
        let (by, rest) = columns.split_at(saved.by.len());
        let (values, window) = rest.split_at(saved.sums.len());
        let key_columns: Vec<&Column> = by.iter().chain(window.first()).collect();
        let (groups, new_places) = self.keys.insert_rows(&key_columns, columns[0].len());
        let new_groups = saved.count as usize..self.keys.len();
        saved.count = self.keys.len() as u32;
        saved.all_mut().for_each(|summary| summary.resize(new_groups.end));
        for (summary, column) in saved.by.iter_mut().zip(by).chain(saved.edges.iter_mut().zip(window)) {
            summary.add(new_groups.clone(), &column.take(&new_places))?;
        }
        for (summary, column) in saved.sums.iter_mut().zip(values) {
            summary.add(groups.iter().map(|&group| group as usize), column)?;
        }
        let horizon = window.last().and_then(|horizons| horizons.values::<Moment>().iter().copied().max()?);
        self.has_closed_a_window |= horizon > saved.horizon;
        saved.horizon = saved.horizon.max(horizon);
        Ok(())
    }

    fn drain(&mut self, at_end: bool) -> Result<Option<Vec<Column>>, Fault> {
        if self.leaving.is_none() && (std::mem::take(&mut self.has_closed_a_window) || at_end) {
            let (ready, staying) = self.sorted_out(at_end);
            self.leaving = Some((ready, 0, staying));
        }
        let Some((ready, gone, staying)) = self.leaving.take() else { return Ok(None) };
        if gone == ready.len() {
            self.saved.all_mut().for_each(|summary| summary.retain(&staying));
            self.saved.count = staying.len() as u32;
            self.rebuild_keys();
            return Ok(None);
        }
        let end = ready.len().min(gone + SLICE);
        let columns = self.saved.all().map(|summary| summary.results(&ready[gone..end])).collect();
        self.leaving = Some((ready, end, staying));
        Ok(Some(columns))
    }

    fn save(&self) -> Result<Vec<u8>, Fault> {
        frame::encode(&self.saved)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), Fault> {
        let saved: Saved = frame::decode(saved)?;
        Summary::are_alike(saved.all(), self.saved.all())?;
        self.saved = saved;
        self.rebuild_keys();
        Ok(())
    }
}
