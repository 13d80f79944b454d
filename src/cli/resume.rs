//! `weir resume`.

use std::io::Write;

use super::AppArguments;
use super::run::RunArguments;
use crate::Error;
use crate::repair::resume;
use crate::run::Run;

/// Go on with a failed or interrupted workflow from the step that did not finish
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    app_arguments: AppArguments,
    #[command(flatten)]
    run_arguments: RunArguments,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (app, history) = arguments.app_arguments.history()?;
    let checked_run = resume(&app, &history, arguments.run_arguments.options(&arguments.app_arguments)?)?;
    arguments.run_arguments.execute(checked_run, Run::workflow, out)
}
