//! Goes on with a workflow from the step that did not finish.

use weir_runtime::Status;

use super::{check_secret_params, params_of, restore_variables};
use crate::history::History;
use crate::run::CheckedRun;
use crate::{App, Error, Options};

/// Checks a run that goes on from the app's latest real one.
pub(crate) fn resume(app: &App, history: &History, mut options: Options) -> Result<CheckedRun, Error> {
    let mut earlier = history.run(None)?;
    while earlier.dry_run || earlier.replays.is_some() {
        earlier =
            history.runs(Some(earlier.run - 1), 1)?.pop().ok_or_else(|| Error::usage("there is no run to resume"))?;
    }
    let number = earlier.run;
    match earlier.status {
        Status::Succeeded => {
            return Err(Error::usage(format!("run {number} succeeded, so there is nothing to resume")));
        }
        Status::Running => return Err(Error::usage(format!("run {number} is still running"))),
        _ if earlier.was_terminated => {
            return Err(Error::usage(format!(
                "a `terminate` step ended run {number}, and resuming would only end it again; start over with `weir run`"
            )));
        }
        _ => {}
    }
    check_secret_params(app, &earlier, &options.params)?;
    options.params = params_of(app, &earlier, &options.params);
    options.flow = earlier.only_flow.clone();
    let mut lost = None;
    let mut checked_run = CheckedRun::check_with(app, options, |environment| {
        lost = restore_variables(&earlier, &earlier.settled, environment);
        // The files of finished steps may be gone.
        environment.anything_changed_earlier = true;
    })?;
    if let Some(name) = lost {
        return Err(Error::usage(format!(
            "the variable `{name}` held a secret, which run {number} did not store; start again with `weir run`"
        )));
    }
    if checked_run.record.workflow != earlier.workflow {
        return Err(Error::usage(format!(
            "the workflow has changed since run {number}; put it back, or start again with `weir run`"
        )));
    }
    let record = &mut checked_run.record;
    record.resumes = Some(number);
    record.first_started = earlier.first_started;
    record.finished = earlier.finished;
    record.branches = earlier.branches;
    Ok(checked_run)
}
