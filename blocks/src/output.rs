//! `output`: the flow's user-defined outputs.

use std::sync::Arc;

use weir_expr::{Column, Formula, Value};
use weir_runtime::config::{Diagnostic, Key, Node, Shape, Spec};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Fold, OutputInfo, Payload, Segments};

use crate::summary::Summary;

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "output",
        doc: "Sums up the records that reach it, as outputs of the flow. Nulls are left out.",
        shape: Shape::Named(&Shape::Map(&[
            Key::optional("sum", Shape::Formula, "The total; null over no rows."),
            Key::optional("min", Shape::Formula, "The least value."),
            Key::optional("max", Shape::Formula, "The greatest value."),
            Key::optional("count", Shape::Formula, "The number of values; 0 over no rows."),
            Key::optional(
                "persist",
                Shape::Flag,
                "Saves it when the flow succeeds with no exit. The next run has it as `$name`.",
            ),
            Key::optional("initial", Shape::Scalar, "`$name` before any value is saved."),
        ])),
        beside: &[],
        example: "output: {total: {sum: qty * price}, last_id: {max: Int(id), persist: true, initial: 0}}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let (mut summaries, mut formulas) = (Vec::new(), Vec::new());
    for (name, key, settings) in node.map("output") {
        let Some((mut summary, formula)) = Summary::bind(name, settings, binder) else { continue };
        let initial = settings.get("initial").and_then(|initial| match summary.initial(initial) {
            _ if !settings.flag("persist") => {
                binder.report(Diagnostic::error(&initial.at, "`initial` needs `persist: true`"))
            }
            Ok(value) => Some(value),
            Err(why) => binder.report(Diagnostic::error(&initial.at, why)),
        });
        let initial = settings.flag("persist").then(|| initial.unwrap_or_default());
        binder.output(OutputInfo { name: name.to_owned(), ty: summary.ty, initial }, key);
        summary.resize(1);
        summaries.push(summary);
        formulas.push(formula);
    }
    let outlet = binder.fold(move || Box::new(Outputs(summaries.clone())));
    binder.push(Feed { formulas, outlet })
}

/// Gives the values of formulas to a fold.
struct Feed {
    formulas: Vec<Formula>,
    outlet: usize,
}

impl Block for Feed {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let columns = chunk.eval_all(&self.formulas).into_iter().map(Arc::unwrap_or_clone).collect();
        chunk.give(self.outlet, Payload::Columns(columns));
        Ok(())
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Outputs(Vec<Summary>);

impl Stored for Outputs {
    const VERSION: u32 = 1;
}

impl Fold for Outputs {
    fn add(&mut self, columns: &[Column]) -> Result<(), Fault> {
        self.0.iter_mut().zip(columns).try_for_each(|(summary, values)| summary.add(std::iter::repeat(0), values))
    }

    fn outputs(&self) -> Vec<(String, Value)> {
        self.0.iter().map(|summary| (summary.name.clone(), summary.results(&[0]).value(0))).collect()
    }

    fn save(&mut self, _: &mut Segments) -> Result<Vec<u8>, Fault> {
        frame::encode(self)
    }

    fn restore(&mut self, head: &[u8], _: &Segments) -> Result<(), Fault> {
        let Outputs(saved) = frame::decode(head)?;
        Summary::are_alike(saved.iter(), self.0.iter()).map(|()| self.0 = saved)
    }
}
