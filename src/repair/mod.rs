//! Going back over a run: replaying its error rows, or resuming its workflow.

mod edited;
mod refusals;
mod replay;
mod resume;
mod source;

pub(crate) use edited::{EditedRows, export_csv};
pub(crate) use replay::Replay;
pub(crate) use resume::resume;

use weir_expr::Value;
use weir_runtime::config::{Escape, Resolved};
use weir_runtime::{Environment, Variables};

use crate::history::RunRecord;
use crate::{App, Error};

/// A run's params that can be given again, followed by `given`, which win.
fn params_of(app: &App, record: &RunRecord, given: &[(String, String)]) -> Vec<(String, String)> {
    let is_whole = |name: &String| !record.hidden.contains(name) && app.settings.params.by_name(name).is_some();
    let kept =
        record.params.iter().filter(|(name, _)| is_whole(name)).map(|(name, value)| (name.clone(), value.to_string()));
    kept.chain(given.iter().cloned()).collect()
}

/// Refuses if a param held a secret, which the run did not store, and neither `given` nor its default has it again.
fn check_secret_params(app: &App, record: &RunRecord, given: &[(String, String)]) -> Result<(), Error> {
    for (name, _) in record.params.iter().filter(|(name, _)| record.hidden.contains(name)) {
        let Some(default) = app.settings.params.by_name(name) else { continue };
        let had_default = !default.is_null() && !record.given_params.contains(name);
        if !had_default && !given.iter().any(|(given, _)| given == name) {
            return Err(Error::usage(format!(
                "the param `{name}` held a secret, which run {} did not store; give it again with --param",
                record.run
            )));
        }
    }
    Ok(())
}

/// Gives variables values that a run stored. Returns the name of one that held a secret which cannot be had again.
fn restore_variables<'a>(
    record: &RunRecord,
    values: &'a [(String, Value)],
    environment: &mut Environment,
) -> Option<&'a str> {
    let mut lost = None;
    for (name, value) in values.iter().filter(|(_, value)| !value.is_null()) {
        let mut value = value.clone();
        if let Value::Text(text) = &mut value
            && record.hidden.contains(name)
        {
            // What came from the environment is stored as its template.
            match Resolved::fill(text, Escape::None, &Variables::default(), &environment.secrets) {
                Ok(filled) if !text.contains("***") => *text = filled.value,
                _ => {
                    lost = Some(name.as_str());
                    continue;
                }
            }
        }
        if let Some(variable) = environment.variables.get_mut(name).filter(|variable| !variable.is_constant) {
            variable.ty = value.ty();
            variable.value = value;
        }
    }
    lost
}
