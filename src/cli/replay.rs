//! `weir replay`.

use std::io::Write;
use std::path::PathBuf;

use super::AppArguments;
use super::run::RunArguments;
use super::terminal::{json_line, print_message};
use crate::history::{History, RowState};
use crate::repair::{EditedRows, Replay};
use crate::{Error, RunRecord, Status};

/// Send a run's error rows through the current flow
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    app_arguments: AppArguments,
    /// The run [default: the one that --from names, or else each with rows waiting, oldest first]
    #[arg(long, value_name = "N")]
    run: Option<i64>,
    /// Replay just the rows of this file, which `weir errors` exported, with its values
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Replay even where Weir cannot tell that it is safe
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    run_arguments: RunArguments,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (app, history) = arguments.app_arguments.history()?;
    let replays = plan(&arguments, &history)?;
    if replays.is_empty() {
        return nothing_waits(&arguments, &history, out);
    }
    let mut options = arguments.run_arguments.options(&arguments.app_arguments)?;
    options.settings.force = arguments.force;
    if replays.len() > 1 && arguments.run_arguments.metrics.is_some() {
        return Err(Error::usage("several runs have waiting rows, and --metrics serves one run; choose it with --run"));
    }
    // A refusal comes before anything is written.
    if replays.len() > 1 {
        replays.iter().try_for_each(|replay| replay.check(&app, options.clone()).map(drop))?;
    }
    for replay in &replays {
        let code =
            arguments.run_arguments.execute(replay.check(&app, options.clone())?, |run| replay.work(run), out)?;
        if code != 0 {
            return Ok(if replay.was_refused() { 2 } else { code });
        }
    }
    Ok(0)
}

fn plan(arguments: &Arguments, history: &History) -> Result<Vec<Replay>, Error> {
    let edited =
        arguments.from.as_deref().map(EditedRows::read).transpose().map_err(|fault| Error::Usage(fault.message))?;
    if arguments.run.is_some() || edited.is_some() {
        return Ok(Replay::plan(history, arguments.run, edited)?.into_iter().collect());
    }
    let mut replays = Vec::new();
    for run in history.waiting_runs()? {
        replays.extend(Replay::plan(history, Some(run), None)?);
    }
    Ok(replays)
}

fn nothing_waits(arguments: &Arguments, history: &History, out: &mut dyn Write) -> Result<u8, Error> {
    let record = history.run(arguments.run)?;
    print_message("no error row waits for a replay");
    // Reading them all also reports any that are damaged.
    let mut has_unpublished = false;
    for kept in history.error_rows(&record)? {
        has_unpublished |= kept?.state == RowState::Unpublished;
    }
    if has_unpublished {
        print_message(&format!(
            "run {} has error rows, but it did not finish, and their records are still to be read",
            record.run
        ));
    }
    if arguments.run_arguments.json {
        let mut nothing = RunRecord { status: Status::Succeeded, ..RunRecord::default() }.to_json();
        nothing["run"] = serde_json::Value::Null;
        nothing["started"] = serde_json::Value::Null;
        json_line(&nothing, out)?;
    }
    Ok(0)
}
