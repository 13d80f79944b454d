//! `weir resume`.

use std::io::Write;

use super::Subject;
use super::run::How;
use crate::Error;
use crate::repair::resume;
use crate::run::Run;

/// Go on with a failed or interrupted workflow from the step that did not finish
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (app, history) = arguments.subject.history()?;
    let ready = resume(&app, &history, arguments.how.options(&arguments.subject)?)?;
    arguments.how.carry_out(ready, Run::workflow, out)
}
