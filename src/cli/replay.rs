//! `weir replay`.

use std::io::Write;
use std::path::PathBuf;

use super::Subject;
use super::run::How;
use super::terminal::{json_line, say};
use crate::history::{History, RowState};
use crate::repair::{Mended, Replay};
use crate::{Error, RunRecord, Status};

/// Send a run's error rows through today's flow
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    subject: Subject,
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
    how: How,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (app, history) = arguments.subject.history()?;
    let replays = plan(&arguments, &history)?;
    if replays.is_empty() {
        return nothing_waits(&arguments, &history, out);
    }
    let mut options = arguments.how.options(&arguments.subject)?;
    options.settings.force = arguments.force;
    if replays.len() > 1 && arguments.how.metrics.is_some() {
        return Err(Error::usage("several runs have waiting rows, and --metrics serves one run; choose it with --run"));
    }
    // A refusal comes before anything is written.
    if replays.len() > 1 {
        replays.iter().try_for_each(|replay| replay.ready(&app, options.clone()).map(drop))?;
    }
    for replay in &replays {
        let code = arguments.how.carry_out(replay.ready(&app, options.clone())?, |run| replay.work(run), out)?;
        if code != 0 {
            return Ok(if replay.was_refused() { 2 } else { code });
        }
    }
    Ok(0)
}

fn plan(arguments: &Arguments, history: &History) -> Result<Vec<Replay>, Error> {
    let mended =
        arguments.from.as_deref().map(Mended::read).transpose().map_err(|fault| Error::Usage(fault.message))?;
    if arguments.run.is_some() || mended.is_some() {
        return Ok(Replay::plan(history, arguments.run, mended)?.into_iter().collect());
    }
    let mut replays = Vec::new();
    for run in history.waiting_runs()? {
        replays.extend(Replay::plan(history, Some(run), None)?);
    }
    Ok(replays)
}

fn nothing_waits(arguments: &Arguments, history: &History, out: &mut dyn Write) -> Result<u8, Error> {
    let record = history.run(arguments.run)?;
    say("no error row waits for a replay");
    // Reading them all also reports any that are damaged.
    let mut has_unpublished = false;
    for kept in history.error_rows(&record)? {
        has_unpublished |= kept?.state == RowState::Unpublished;
    }
    if has_unpublished {
        say(&format!(
            "run {} has error rows, but it did not finish, and their records are still to be read",
            record.run
        ));
    }
    if arguments.how.json {
        let mut nothing = RunRecord { status: Status::Succeeded, ..RunRecord::default() }.to_json();
        (nothing["run"], nothing["started"]) = Default::default();
        json_line(&nothing, out)?;
    }
    Ok(0)
}
