//! `weir replay`.

use std::io::Write;
use std::path::PathBuf;

use super::Subject;
use super::run::How;
use super::terminal::{json_line, say};
use crate::repair::{Mended, Replay};
use crate::{Error, RunRecord, Status};

/// Send a run's error rows through today's flow
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// The run [default: the one that --from names, or else the latest with rows waiting]
    #[arg(long, value_name = "N")]
    run: Option<i64>,
    /// Replay just the rows of this file, which `weir errors` exported, with its values
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (app, history) = arguments.subject.history()?;
    let mended = arguments.from.as_deref().map(Mended::read).transpose().map_err(|fault| Error::Usage(fault.0))?;
    let Some(replay) = Replay::plan(&history, arguments.run, mended)? else {
        say("no error row waits for a replay");
        if arguments.how.json {
            let mut nothing = RunRecord { status: Status::Succeeded, ..RunRecord::default() }.to_json();
            (nothing["run"], nothing["started"]) = Default::default();
            json_line(&nothing, out)?;
        }
        return Ok(0);
    };
    let ready = replay.ready(&app, arguments.how.options(&arguments.subject)?)?;
    arguments.how.carry_out(ready, |run| replay.work(run), out)
}
