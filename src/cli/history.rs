//! `weir history`.

use std::io::Write;

use super::AppArguments;
use super::progress::flow_line;
use super::terminal::{duration, json_line, one_line, print_message, table, time};
use crate::history::History;
use crate::{Error, RunRecord};

/// List an app's runs, or show one
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    app_arguments: AppArguments,
    /// Show this run in full
    #[arg(long, value_name = "N")]
    run: Option<i64>,
    /// List at most this many, newest first [default: 20, and all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print one JSON object for each run
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let app = arguments.app_arguments.load()?;
    let limit = arguments.limit.unwrap_or(if arguments.json { usize::MAX } else { 20 });
    let runs = match arguments.run {
        Some(run) => vec![arguments.app_arguments.history()?.1.run(Some(run))?],
        None => History::find(&app, arguments.app_arguments.state.as_deref())?
            .map_or(Ok(Vec::new()), |history| history.runs(None, limit))?,
    };
    match &runs[..] {
        _ if arguments.json => runs.iter().try_for_each(|record| json_line(&record.to_json(), out))?,
        [] => print_message(&format!("{} has not run yet", app.name)),
        [record] if arguments.run.is_some() => show(record, out)?,
        _ => {
            let head =
                ["run", "status", "started", "took", "source rows", "target rows", "error rows", ""].map(String::from);
            table(&[head.to_vec()].into_iter().chain(runs.iter().map(row)).collect::<Vec<_>>(), out)?;
        }
    }
    Ok(0)
}

fn remark(record: &RunRecord) -> String {
    let remarks = [
        record.dry_run.then(|| "dry run".to_owned()),
        record.resumes.map(|run| format!("resumes run {run}")),
        record.replays.map(|run| format!("replays run {run}")),
    ];
    remarks.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn row(record: &RunRecord) -> Vec<String> {
    let total = |count| record.total(count).to_string();
    vec![
        record.run.to_string(),
        record.status.name().into(),
        time(record.started),
        record.seconds().map(duration).unwrap_or_default(),
        total(|counts| counts.source_rows),
        total(|counts| counts.target_rows),
        total(|counts| counts.error_rows),
        remark(record),
    ]
}

fn show(record: &RunRecord, out: &mut dyn Write) -> std::io::Result<()> {
    let values = |kind: &str, values: &[(String, weir_expr::Value)]| -> Vec<Vec<String>> {
        values.iter().map(|(name, value)| vec![kind.into(), format!("{name} = {}", value.to_json())]).collect()
    };
    let mut facts = vec![
        vec!["run".into(), format!("{} {}", record.run, remark(record))],
        vec!["status".into(), record.status.name().into()],
        vec!["started".into(), time(record.started)],
    ];
    facts.extend(record.seconds().map(|seconds| vec!["took".into(), duration(seconds)]));
    facts.extend(record.error.iter().map(|error| vec!["error".into(), error.clone()]));
    facts.extend(values("param", &record.params).into_iter().chain(values("variable", &record.variables)));
    facts.extend(
        record
            .branches
            .iter()
            .map(|taken| vec!["branch".into(), format!("{}: {}", taken.gateway, taken.labels.join("; "))]),
    );
    table(&facts, out)?;
    for flow in &record.flows {
        writeln!(out, "\n{}", one_line(&flow_line(flow)))?;
        table(&values("  output", &flow.outputs), out)?;
        let mut rows = vec![["  block", "rows", "error rows", "warnings", "busy"].map(String::from).to_vec()];
        rows.extend(flow.blocks.iter().map(|block| {
            vec![
                format!("  {}", block.block),
                block.rows.to_string(),
                block.error_rows.to_string(),
                block.warnings.to_string(),
                duration(block.busy_seconds),
            ]
        }));
        table(&rows, out)?;
    }
    Ok(())
}
