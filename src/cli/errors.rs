//! `weir errors`.

use std::io::Write;

use super::AppArguments;
use super::terminal::{counted, json_line, one_line, print_message, report_failure};
use crate::Error;
use crate::history::{History, StoredErrorRow};
use crate::repair::export_csv;

/// Show or export a run's error rows
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir errors orders.yaml --csv > bad.csv\n  weir replay orders.yaml --from bad.csv")]
pub(super) struct Arguments {
    #[command(flatten)]
    app_arguments: AppArguments,
    /// The run [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<i64>,
    /// Only this flow's
    #[arg(long)]
    flow: Option<String>,
    /// Those that have been replayed, superseded or discarded too
    #[arg(long)]
    all: bool,
    /// Export JSON Lines
    #[arg(long, group = "form")]
    json: bool,
    /// Export CSV
    #[arg(long, group = "form")]
    csv: bool,
    /// Discard the rows that wait for a replay, so that their run can be pruned
    #[arg(long, group = "form", conflicts_with = "flow")]
    discard: bool,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (_, history) = arguments.app_arguments.history()?;
    let record = history.run(arguments.run)?;
    let mut code = 0;
    let mut shown = 0;
    if arguments.discard {
        print_message(&format!("discarded {}", counted(history.discard(&record)? as u64, "error row")));
        return Ok(0);
    }
    let keeps = |kept: &StoredErrorRow| {
        (arguments.all || kept.ending().is_none()) && arguments.flow.as_ref().is_none_or(|flow| *flow == kept.row.flow)
    };
    if arguments.csv {
        export_csv(&history, &record, keeps, out)?;
    }
    for kept in history.error_rows(&record)? {
        match kept {
            Err(fault) => code = report_failure(&format!("error: {fault}"), 1),
            Ok(kept) if arguments.csv || !keeps(&kept) => {}
            Ok(kept) if arguments.json => json_line(&kept.to_json(), out)?,
            Ok(kept) => {
                show(&kept, out)?;
                shown += 1;
            }
        }
    }
    if !(arguments.csv || arguments.json) {
        out.flush()?;
        print_message(&format!("run {}: {}", record.run, counted(shown, "error row")));
        if arguments.run.is_none() {
            name_other_runs(&history, record.run)?;
        }
    }
    Ok(code)
}

fn show(kept: &StoredErrorRow, out: &mut dyn Write) -> std::io::Result<()> {
    let row = &kept.row;
    let ending = kept.ending().map_or(String::new(), |ending| format!(" ({ending})"));
    let why = if row.file.is_some() { row.message() } else { row.reason.clone() };
    writeln!(out, "{}", one_line(&format!("{}, {}, record {}{ending}: {why}", row.flow, row.block, row.record)))?;
    writeln!(out, "  {}", one_line(row.unparsed.as_ref().unwrap_or(&row.fields)))
}

fn name_other_runs(history: &History, shown: i64) -> Result<(), Error> {
    const MOST_NAMED: usize = 10;
    let others: Vec<i64> = history.waiting_runs()?.into_iter().filter(|run| *run != shown).collect();
    if !others.is_empty() {
        let named: Vec<String> = others.iter().take(MOST_NAMED).map(i64::to_string).collect();
        let more = if others.len() > MOST_NAMED { " and more" } else { "" };
        let runs = if others.len() == 1 { "run" } else { "runs" };
        print_message(&format!("error rows wait in {runs} {}{more}; `--run N` shows them", named.join(", ")));
    }
    Ok(())
}
