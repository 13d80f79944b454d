//! `output`: the flow's user-defined outputs.

use std::sync::Arc;

use weir_expr::{Column, Formula, Value};
use weir_runtime::config::{Diagnostic, Entries, FormulaText, Node, Scalar, Setting, Spec};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Fold, OutputInfo, Payload, Segments, settings};

use crate::summary::{Operation, Summary};

settings! {
    struct OutputSettings {
        /// The total; null over no rows.
        sum: Option<FormulaText>,
        /// The least value.
        min: Option<FormulaText>,
        /// The greatest value.
        max: Option<FormulaText>,
        /// The number of values; 0 over no rows.
        count: Option<FormulaText>,
        /// Saves it when the flow succeeds with no exit. The next run has it as `$name`.
        persist: bool,
        /// `$name` before any value is saved.
        initial: Option<Scalar>,
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "output",
        doc: "Summarises the records that reach it, as outputs of the flow. Nulls are left out.",
        shape: Entries::<OutputSettings>::SHAPE,
        beside: &[],
        example: "output: {total: {sum: qty * price}, last_id: {max: Int(id), persist: true, initial: 0}}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let mut summaries = Vec::new();
    let mut formulas = Vec::new();
    for (name, settings) in Entries::<OutputSettings>::of_key(node, "output")?.iter() {
        let operations = [
            (Operation::Sum, &settings.sum),
            (Operation::Min, &settings.min),
            (Operation::Max, &settings.max),
            (Operation::Count, &settings.count),
        ];
        let Some((mut summary, formula)) = Summary::bind(name, &operations, &settings.place, binder) else { continue };
        let initial = initial_value(settings, &summary, binder).unwrap_or_default();
        let output =
            OutputInfo { name: name.value.clone(), ty: summary.ty, initial: settings.persist.then_some(initial) };
        binder.output(output, &name.at);
        summary.resize(1);
        summaries.push(summary);
        formulas.push(formula);
    }
    let outlet = binder.fold(move || Box::new(Outputs(summaries.clone())));
    binder.push(GiveValues { formulas, outlet })
}

fn initial_value(settings: &OutputSettings, summary: &Summary, binder: &mut Binder) -> Option<Value> {
    let initial = settings.initial.as_ref()?;
    if !settings.persist {
        return binder.report(Diagnostic::error(&initial.at, "`initial` needs `persist: true`"));
    }
    match summary.initial(initial) {
        Ok(value) => Some(value),
        Err(why) => binder.report(Diagnostic::error(&initial.at, why)),
    }
}

/// Gives the values of formulas to a fold.
struct GiveValues {
    formulas: Vec<Formula>,
    outlet: usize,
}

impl Block for GiveValues {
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
