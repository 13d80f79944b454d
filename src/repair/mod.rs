//! Going back over a run: replaying its error rows, or resuming its workflow.

mod mended;
mod replay;
mod resume;
mod source;

pub(crate) use mended::{Mended, export_csv};
pub(crate) use replay::Replay;
pub(crate) use resume::resume;

use crate::history::RunRecord;

/// A run's params that can be given again, followed by `given`, which win.
fn params_of(app: &crate::App, record: &RunRecord, given: &[(String, String)]) -> Vec<(String, String)> {
    let is_whole =
        |name: &String| !record.hidden.contains(name) && app.root.map("params").any(|(known, ..)| known == name);
    let kept =
        record.params.iter().filter(|(name, _)| is_whole(name)).map(|(name, value)| (name.clone(), value.to_string()));
    kept.chain(given.iter().cloned()).collect()
}

/// Gives variables the values that they had when a run ended.
fn restore_variables(record: &RunRecord, variables: &mut weir_runtime::Variables) {
    for (name, value) in
        record.variables.iter().filter(|(name, value)| !record.hidden.contains(name) && !value.is_null())
    {
        if let Some(variable) = variables.get_mut(name).filter(|variable| !variable.is_constant) {
            (variable.value, variable.ty) = (value.clone(), value.ty());
        }
    }
}
