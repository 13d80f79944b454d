//! `weir check`.

use std::io::Write;

use super::terminal::{counted, has_color, json_line, print_message};
use super::{AppArguments, name_and_value};
use crate::{App, Error};

/// Find every mistake in an app, with no secret or server
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    app_arguments: AppArguments,
    /// Set a param
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
    /// Print one JSON object for each finding
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (app, unreadable) = App::read(&arguments.app_arguments.app, crate::registry())?;
    let found = match unreadable {
        Some(found) => found,
        None => app.check_offline(&arguments.params)?.found,
    };
    let errors = found.iter().filter(|found| found.is_error()).count();
    if arguments.json {
        found.iter().try_for_each(|found| json_line(&app.finding(found), out))?;
    } else {
        if !found.is_empty() {
            let _ = writeln!(std::io::stderr(), "{}\n", app.render(&found, has_color(&std::io::stderr())));
        }
        print_message(&format!(
            "{}: {}, {}",
            app.path.display(),
            counted(errors as u64, "error"),
            counted((found.len() - errors) as u64, "warning")
        ));
    }
    Ok(if errors > 0 { 2 } else { 0 })
}
