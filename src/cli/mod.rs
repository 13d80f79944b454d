//! The command line: one file for each command.

mod check;
mod describe;
mod errors;
mod history;
mod init;
mod log;
mod preview;
mod progress;
mod replay;
mod resume;
mod run;
mod serve;
mod signals;
mod state;
mod terminal;
mod test;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::history::History;
use crate::{App, Error};

const EXAMPLES: &str = "\
Examples:
  weir init orders.csv --to sqlite:shop.db     write an app for a file
  weir check orders.yaml                       find its mistakes
  weir preview orders.yaml                     see what it would write
  weir run orders.yaml --param limit=50        run it
  weir errors orders.yaml --csv > bad.csv      export its error rows, mend them, then
  weir replay orders.yaml --from bad.csv       send them through again
  weir serve apps/                             run a folder of apps, with a console

Exit codes: 0 succeeded, 1 failed, 2 a mistake in the app or the command, 3 aborted, 130 or 143 canceled.";

/// Runs data flows in parallel, with exactly the record-at-a-time result.
#[derive(Parser)]
#[command(name = "weir", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Arguments),
    Check(check::Arguments),
    Preview(preview::Arguments),
    Test(test::Arguments),
    Run(run::Arguments),
    Serve(serve::Arguments),
    Log(log::Arguments),
    Errors(errors::Arguments),
    History(history::Arguments),
    Replay(replay::Arguments),
    Resume(resume::Arguments),
    State(state::Arguments),
    #[command(flatten)]
    Describe(describe::Command),
}

/// An app, and where its history is.
#[derive(Args)]
struct AppArguments {
    /// The app file
    app: PathBuf,
    /// The folder for history and saved state [default: .weir beside the app file]
    #[arg(long, value_name = "DIR", env = "WEIR_STATE", global = true)]
    state: Option<PathBuf>,
}

impl AppArguments {
    fn load(&self) -> Result<App, Error> {
        App::load(&self.app)
    }

    fn history(&self) -> Result<(App, History), Error> {
        let app = self.load()?;
        let history = History::find(&app, self.state.as_deref())?;
        history
            .map(|history| (app.clone(), history))
            .ok_or_else(|| Error::usage(format!("{} has not run yet", app.name)))
    }
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let mut out = std::io::BufWriter::with_capacity(64 << 10, std::io::stdout());
    let done = match Cli::parse().command {
        Command::Init(arguments) => init::run(arguments),
        Command::Preview(arguments) => preview::run(arguments, &mut out),
        Command::Test(arguments) => test::run(arguments, &mut out),
        Command::Serve(arguments) => serve::run(arguments),
        Command::Describe(command) => describe::run(command, Cli::command(), &mut out),
        Command::Run(arguments) => run::run(arguments, &mut out),
        Command::Check(arguments) => check::run(arguments, &mut out),
        Command::Log(arguments) => log::run(arguments, &mut out),
        Command::Errors(arguments) => errors::run(arguments, &mut out),
        Command::History(arguments) => history::run(arguments, &mut out),
        Command::Replay(arguments) => replay::run(arguments, &mut out),
        Command::Resume(arguments) => resume::run(arguments, &mut out),
        Command::State(arguments) => state::run(arguments, &mut out),
    };
    let flushed = out.flush();
    ExitCode::from(done.and_then(|code| Ok(flushed.map(|()| code)?)).unwrap_or_else(|error| match error {
        Error::Fault(fault) if fault.cause == weir_runtime::Cause::OutputClosed => 0,
        Error::Mistakes(text) => terminal::report_failure(&text, 2),
        Error::Usage(text) => terminal::report_failure(&format!("error: {text}"), 2),
        Error::Fault(fault) => terminal::report_failure(&format!("error: {fault}"), 1),
    }))
}
