//! `weir serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use weir_runtime::config::parse_duration;
use weir_runtime::{Cancel, OrFault, io_runtime};

use super::run::{Tuning, listen};
use super::signals;
use super::terminal::say;
use crate::Error;
use crate::service::{Service, Setup, router};

/// Run every app in a folder, with an API, metrics and a console
#[derive(clap::Args)]
#[command(after_help = "Any address but loopback needs a token, from WEIR_TOKEN or --token-file.

Examples:
  weir serve apps/
  WEIR_TOKEN=$(cat token) weir serve apps/ --listen 0.0.0.0:9470")]
pub(super) struct Arguments {
    /// The folder of app files
    folder: PathBuf,
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9470")]
    listen: String,
    /// A file that holds the token for the API and the metrics
    #[arg(long, value_name = "PATH")]
    token_file: Option<PathBuf>,
    /// How long runs may go on after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = |text: &str| parse_duration(text).ok_or("expected a time such as 30s"))]
    grace: Duration,
    /// The folder for history and saved state [default: .weir in the folder]
    #[arg(long, value_name = "DIR", env = "WEIR_STATE")]
    state: Option<PathBuf>,
    #[command(flatten)]
    tuning: Tuning,
}

pub(super) fn run(arguments: Arguments) -> Result<u8, Error> {
    let read = |path: PathBuf| {
        std::fs::read_to_string(&path).map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))
    };
    let token = arguments.token_file.map(read).transpose()?.or(std::env::var("WEIR_TOKEN").ok());
    let token: Option<Arc<str>> = token.as_deref().map(str::trim).filter(|token| !token.is_empty()).map(Arc::from);
    let listener = listen(&arguments.listen)?;
    let address = listener.local_addr()?;
    if token.is_none() && !address.ip().is_loopback() {
        return Err(Error::usage(format!(
            "{address} can be reached from other machines, so it needs a token: set WEIR_TOKEN, or give --token-file"
        )));
    }
    let stop = Cancel::default();
    signals::heed(&stop)?;
    let service = Arc::new(Service::new(Setup {
        folder: arguments.folder,
        state: arguments.state,
        settings: arguments.tuning.settings(),
        say,
        stop,
    })?);
    let (io, routes) = (io_runtime()?, router(service.clone(), token));
    let listener = (io.enter(), tokio::net::TcpListener::from_std(listener)).1.or_fault("cannot listen")?;
    io.spawn(
        axum::serve(axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true))), routes)
            .into_future(),
    );
    say(&format!("listening on http://{address}"));
    Ok(u8::from(!service.run(arguments.grace)))
}
