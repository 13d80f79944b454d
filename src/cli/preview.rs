//! `weir preview`.

use std::io::Write;
use std::time::Duration;

use weir_expr::Value;
use weir_runtime::bind::bind_flow;
use weir_runtime::store::{Change, Kind};
use weir_runtime::{BlockInfo, Reason, Status, io_runtime};

use super::terminal::{complain, counted, one_line, table};
use super::{Subject, name_and_value};
use crate::harness::{Harness, HarnessRun, cut_short};
use crate::history::History;
use crate::run::Ready;
use crate::{Error, Options};

const WIDEST_CELL: usize = 40;
/// An endless source may have fewer records than were asked for.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// Show what each target would get, or one record's way through the blocks. Nothing is written
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir preview orders.yaml --limit 5\n  weir preview orders.yaml --record 12")]
pub(super) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// Only this flow
    #[arg(long)]
    flow: Option<String>,
    /// How many records to read
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(..=100_000))]
    limit: u64,
    /// Follow this record through the first flow, or --flow
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    record: Option<u64>,
    /// Set a param
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (app, mut code) = (arguments.subject.load()?, 0);
    let ready =
        Ready::check(&app, Options { params: arguments.params, flow: arguments.flow.clone(), ..Options::default() })?;
    let history = History::find(&app, arguments.subject.state.as_deref())?;
    for (name, plan) in ready.checked.plans.iter().take(if arguments.record.is_some() { 1 } else { usize::MAX }) {
        let mut saved = Vec::new();
        for (history, kind) in history.iter().flat_map(|history| [(history, Kind::Output), (history, Kind::Mark)]) {
            saved.extend(history.state_store(name).frames(kind)?.into_iter().map(|(name, frame)| Change {
                kind,
                name,
                frame: Some(frame),
            }));
        }
        let (mut environment, flow) =
            (ready.environment.clone(), cut_short(app.flow(name)?, arguments.record.unwrap_or(arguments.limit))?);
        environment.cancel = environment.cancel.child();
        if plan.properties.is_endless {
            let cancel = environment.cancel.clone();
            io_runtime()?.spawn(async move {
                tokio::time::sleep(LONGEST_WAIT).await;
                cancel.cancel(Reason::Signal(0));
            });
        }
        let got = Harness::watching(arguments.record).run(
            &environment,
            app.definition(name, &flow),
            &saved,
            &ready.options.settings,
        )?;
        match arguments.record {
            Some(record) if got.report.counts.source_rows < record && got.report.status == Status::Succeeded => {
                return Err(Error::usage(format!(
                    "the flow `{name}` ends after {}",
                    counted(got.report.counts.source_rows, "record")
                )));
            }
            Some(record) => show_way(
                &got,
                &bind_flow(&environment, &app.definition(name, &flow), &[], None, None).plan.blocks,
                record,
                out,
            )?,
            None => show_targets(&got, name, arguments.limit, out)?,
        }
        let is_shown = |record: u64| arguments.record.map_or(record <= arguments.limit, |wanted| wanted == record);
        for (level, record, message) in got.log.iter().filter(|(_, record, _)| is_shown(*record)) {
            writeln!(out, "{} at record {record}: {}", level.name(), one_line(message))?;
        }
        for row in got.errors.iter().filter(|row| is_shown(row.record)) {
            writeln!(out, "error row at {}: {}", one_line(&row.block), one_line(&row.message()))?;
        }
        if let Some(error) = &got.report.error {
            out.flush()?;
            code = complain(&format!("{name} would end as {}: {error}", got.report.status.name()), 1);
        }
    }
    Ok(code)
}

fn show_targets(got: &HarnessRun, flow: &str, limit: u64, out: &mut dyn Write) -> std::io::Result<()> {
    writeln!(out, "{}: the first {}", one_line(flow), counted(got.report.counts.source_rows.min(limit), "record"))?;
    let cell = |value: &Value| match value.to_string() {
        text if text.chars().count() > WIDEST_CELL => text.chars().take(WIDEST_CELL - 1).chain(['…']).collect(),
        text => text,
    };
    for target in &got.targets {
        writeln!(out, "\n{} would get {}", one_line(&target.name), counted(target.rows.len() as u64, "row"))?;
        let head = target.columns.iter().map(|column| column.name.clone()).collect();
        table(
            &[head].into_iter().chain(target.rows.iter().map(|row| row.iter().map(cell).collect())).collect::<Vec<_>>(),
            out,
        )?;
    }
    writeln!(out)?;
    got.report
        .outputs
        .iter()
        .try_for_each(|(name, value)| writeln!(out, "output {} = {}", one_line(name), one_line(&value.to_json())))
}

fn show_way(got: &HarnessRun, blocks: &[BlockInfo], record: u64, out: &mut dyn Write) -> std::io::Result<()> {
    let mut known: Vec<(String, String)> = Vec::new();
    writeln!(out, "record {record}")?;
    // The first two are of the block that cuts the flow short.
    for (at, (block, is_entering, values)) in got.sightings.iter().enumerate().filter(|(at, _)| *at != 1) {
        let Some(info) = blocks.get(*block as usize) else { continue };
        let indent =
            "  ".repeat(std::iter::successors(info.parent, |(parent, _)| blocks[*parent as usize].parent).count());
        for (name, value) in values.iter().map(|(name, value)| (name.clone(), value.to_json())) {
            let before = known.iter().position(|(other, _)| *other == name).map(|at| known.remove(at).1);
            if before
                .as_ref()
                .map_or(at == 0 || value != "null", |before| before.trim_matches('"') != value.trim_matches('"'))
            {
                let was = before.map_or(String::new(), |before| format!(" (was {before})"));
                writeln!(
                    out,
                    "{indent}{}{}",
                    if *is_entering && at > 0 { "" } else { "    " },
                    one_line(&format!("{name} = {value}{was}"))
                )?;
            }
            known.push((name, value));
        }
        if *is_entering && at > 0 {
            let branch = info
                .parent
                .filter(|(_, key)| ["then", "else"].contains(key))
                .map_or(String::new(), |(_, key)| format!("{key}: "));
            writeln!(out, "{indent}{branch}{}", one_line(&info.label))?;
        }
    }
    Ok(())
}
