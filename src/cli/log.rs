//! `weir log`.

use std::io::Write;
use std::time::Duration;

use weir_runtime::store::LogFrame;

use super::AppArguments;
use super::terminal::{json_line, one_line, print_message, report_failure, time};
use crate::Error;
use crate::history::{LogFilter, entry_json, time_json};

/// Show a run's batch log
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir log orders.yaml --level warning --flow load --follow")]
pub(super) struct Arguments {
    #[command(flatten)]
    app_arguments: AppArguments,
    /// The run [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<i64>,
    #[command(flatten)]
    filter: LogFilter,
    /// Keep showing new entries until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object for each entry
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (app, history) = arguments.app_arguments.history()?;
    let record = history.run(arguments.run)?;
    // The run may have had a flow that the app no longer has.
    if let Some(name) = &arguments.filter.flow
        && !record.flows.iter().any(|flow| flow.name == *name)
    {
        app.flow(name)?;
    }
    let run = record.run;
    let mut code = 0;
    let mut frames = history.store.log(&app.name, run);
    loop {
        loop {
            let frame = frames.next();
            if std::mem::take(&mut frames.has_skipped) {
                out.flush()?;
                print_message("entries older than `keep` have been removed");
            }
            let Some(frame) = frame else { break };
            match frame {
                Ok(frame) => show(&frame, &arguments, out)?,
                Err(fault) => code = report_failure(&format!("error: {fault}"), 1),
            }
        }
        if !(arguments.follow && frames.is_growing) {
            return Ok(code);
        }
        out.flush()?;
        std::thread::sleep(Duration::from_millis(100));
        frames.is_growing = history.store.is_live(&app.name, run);
    }
}

fn show(frame: &LogFrame, arguments: &Arguments, out: &mut dyn Write) -> std::io::Result<()> {
    if arguments.json {
        return entry_json(frame, &time_json(frame.time), &arguments.filter)
            .try_for_each(|entry| json_line(&entry, out));
    }
    let time = time(frame.time);
    for entry in frame.entries().filter(|entry| arguments.filter.keeps(entry)) {
        write!(out, "{time} {:7} {}", entry.level.name(), one_line(entry.flow.unwrap_or("workflow")))?;
        if let (Some(block), Some(record)) = (entry.block, entry.record) {
            write!(out, ", {}, record {record}", one_line(block))?;
        }
        writeln!(out, ": {}", one_line(entry.message))?;
    }
    Ok(())
}
