//! `weir run`, and what the commands that start a run share.

use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::{StatusCode, header};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use weir_connectors::files::CLOSED_PIPE;
use weir_runtime::{Cause, Fault, OrFault, Reason, Settings, Status, io_runtime};

use super::{AppArguments, name_and_value, progress, signals, terminal};
use crate::history::History;
use crate::metrics::{self, AppMetrics};
use crate::run::{CheckedRun, Run};
use crate::workflow::WorkflowStop;
use crate::{Error, Options};

/// Run an app
#[derive(Args)]
#[command(after_help = "Example:\n  weir run orders.yaml --param input=may.csv --metrics-file orders.prom")]
pub(super) struct Arguments {
    #[command(flatten)]
    app_arguments: AppArguments,
    /// Run just this flow, and not the workflow
    #[arg(long)]
    flow: Option<String>,
    /// Ignore the checkpoint of a run that did not finish
    #[arg(long)]
    restart: bool,
    /// Read only part I of N (from 0) of each glob's files
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<(u64, u64)>,
    #[command(flatten)]
    run_arguments: RunArguments,
}

fn shard(text: &str) -> Result<(u64, u64), &'static str> {
    let numbers = text.split_once('/').and_then(|(part, parts)| Some((part.parse().ok()?, parts.parse().ok()?)));
    numbers.filter(|(part, parts)| part < parts).ok_or("expected I/N with I from 0 to N-1, such as 0/4")
}

/// The lanes and their chunks.
#[derive(Args)]
pub(super) struct Tuning {
    /// The number of lanes [default: one for each core]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    threads: Option<usize>,
    /// The size of a chunk. It changes speed and memory, never a result [default: 262144]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=256 << 20))]
    chunk_bytes: Option<usize>,
    /// What a run may keep in memory, such as 128MiB. The rest goes to the state folder, with the same result [default: 1GiB]
    #[arg(long, env = "WEIR_MEMORY", value_name = "SIZE", value_parser = byte_size)]
    memory: Option<usize>,
}

/// Reads `4096`, `512KB`, `128MiB` or `1.5g`.
fn byte_size(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: Option<u64> = match unit.to_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1000),
        "mb" => Some(1000_u64.pow(2)),
        "gb" => Some(1000_u64.pow(3)),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    match number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit as f64) {
        Some(bytes) if bytes >= 1024.0 => Ok(bytes as usize),
        _ => Err("give a size of at least 1KiB with its unit, such as 128MiB or 4GiB".into()),
    }
}

impl Tuning {
    pub fn settings(&self) -> Settings {
        let usual = Settings::default();
        Settings {
            threads: self.threads.unwrap_or(usual.threads),
            chunk_bytes: self.chunk_bytes.unwrap_or(usual.chunk_bytes),
            memory: self.memory.unwrap_or(usual.memory),
            ..usual
        }
    }
}

#[derive(Args)]
pub(super) struct RunArguments {
    /// Set a param
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
    #[command(flatten)]
    tuning: Tuning,
    /// Do everything but publish, save state, make calls and run commands
    #[arg(long)]
    dry_run: bool,
    /// Serve Prometheus metrics at this address while the run lasts
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<String>,
    /// Write the metrics to this file when the run ends
    #[arg(long, value_name = "PATH")]
    metrics_file: Option<PathBuf>,
    /// Print the run's report as JSON
    #[arg(long)]
    pub json: bool,
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let Arguments { app_arguments, flow, restart, shard, run_arguments } = arguments;
    let mut options = Options { flow, shard, ..run_arguments.options(&app_arguments)? };
    options.settings.restart = restart;
    run_arguments.execute(CheckedRun::check(&app_arguments.load()?, options)?, Run::workflow, out)
}

impl RunArguments {
    /// Options that a signal cancels.
    pub fn options(&self, app_arguments: &AppArguments) -> Result<Options, Fault> {
        let params = self.params.clone();
        let state = app_arguments.state.clone();
        let options =
            Options { params, state, dry_run: self.dry_run, settings: self.tuning.settings(), ..Options::default() };
        signals::cancel_on_signal(&options.cancel)?;
        Ok(options)
    }

    /// Does a run's work with its progress bar and metrics, reports it, and gives the exit code.
    pub fn execute(
        &self,
        checked_run: CheckedRun,
        work: impl FnOnce(&Run) -> Result<(), WorkflowStop>,
        out: &mut dyn Write,
    ) -> Result<u8, Error> {
        let app = checked_run.app.clone();
        let cancel = checked_run.options.cancel.clone();
        if !checked_run.checked.found.is_empty() {
            terminal::print_message(
                &(checked_run.environment.secrets.scrub(&app.render(&checked_run.checked.found, false)) + "\n"),
            );
        }
        let listener = self.metrics.as_ref().map(|address| listen(address)).transpose()?;
        let history = History::open(&app, checked_run.options.state.as_deref())?;
        let is_measured = listener.is_some() || self.metrics_file.is_some();
        let metrics = Arc::new(if is_measured {
            AppMetrics::new(&history, &checked_run.checked.plans, None)?
        } else {
            AppMetrics::default()
        });
        if let Some(listener) = listener {
            serve_metrics(listener, metrics.clone())?;
        }

        let run = checked_run.start(Some(history), metrics.clone())?;
        let watched = run.runner.progress.clone();
        let (running, ended) = std::sync::mpsc::sync_channel(0);
        let bar =
            progress::is_shown().then(|| std::thread::Builder::new().spawn(move || progress::draw(&watched, ended)));
        let record = run.finish(work);
        drop(running);
        if let Some(Ok(bar)) = bar {
            let _ = bar.join();
        }

        let written = self.metrics_file.as_ref().map(|path| write_metrics(path, &metrics)).transpose();
        if record.status == Status::Failed
            && record.flows.last().is_some_and(|flow| flow.cause == Some(Cause::OutputClosed))
        {
            return Err(Fault::of(Cause::OutputClosed, CLOSED_PIPE).into());
        }
        terminal::print_message(&progress::summary(&record, &app.path.display().to_string()));
        // The run's own ending decides the exit code, so that a job which has published is not run again.
        if let Err(fault) = written {
            terminal::print_message(&format!("warning: {fault}"));
        }
        if self.json {
            let _ = terminal::json_line(&record.to_json(), out).and_then(|()| out.flush());
        }
        Ok(match (record.status, cancel.reason()) {
            (Status::Succeeded, _) => 0,
            (Status::Aborted, _) => 3,
            (Status::Canceled, Some(Reason::Signal(number))) => 128 + number as u8,
            _ => 1,
        })
    }
}

/// Listens at `HOST:PORT`, or on loopback if only a port is given.
pub(super) fn listen(address: &str) -> Result<TcpListener, Error> {
    let port = address.trim_start_matches(':').parse::<u16>();
    let listener = port.map_or_else(|_| TcpListener::bind(address), |port| TcpListener::bind(("127.0.0.1", port)));
    listener
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .map_err(|error| Error::usage(format!("cannot listen on {address}: {error}")))
}

fn serve_metrics(listener: TcpListener, metrics: Arc<AppMetrics>) -> Result<(), Fault> {
    let io = io_runtime()?;
    let _entered = io.enter();
    let listener = tokio::net::TcpListener::from_std(listener).or_fault("cannot serve metrics")?;
    let kept = metrics.clone();
    let page = async move || match metrics::render([&*metrics], Vec::new()) {
        Ok(text) => Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text)),
        Err(fault) => Err((StatusCode::INTERNAL_SERVER_ERROR, fault.message)),
    };
    io.spawn(axum::serve(listener, axum::Router::new().route("/metrics", axum::routing::get(page))).into_future());
    io.spawn(async move {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(30)).await;
            kept.upkeep();
        }
    });
    Ok(())
}

/// By a rename, so that a collector never reads half a file.
fn write_metrics(path: &Path, metrics: &AppMetrics) -> Result<(), Fault> {
    let text = metrics::render([metrics], Vec::new())?;
    let staged = path.with_added_extension(std::process::id().to_string());
    let is_special = path.symlink_metadata().is_ok_and(|file| !file.is_file());
    let written = if is_special {
        std::fs::write(path, text)
    } else {
        std::fs::write(&staged, text).and_then(|()| std::fs::rename(&staged, path))
    };
    if written.is_err() {
        let _ = std::fs::remove_file(&staged);
    }
    written.or_fault(format_args!("cannot write {}", path.display()))
}
