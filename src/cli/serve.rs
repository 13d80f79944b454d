//! `weir serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use weir_runtime::config::parse_duration;
use weir_runtime::store::Store;
use weir_runtime::{Cancel, OrFault, io_runtime};

use super::run::{Tuning, listen};
use super::signals;
use super::terminal::print_message;
use crate::Error;
use crate::app::yaml_files;
use crate::service::{Access, Service, Setup, router, token};

/// Run every app in a folder, with an API, metrics and a console
#[derive(clap::Args)]
#[command(
    after_help = "The API and the console need a token. On loopback Weir makes one, keeps it in the state folder and prints a link
with it. For any other address, give one with WEIR_TOKEN or --token-file.

Examples:
  weir serve apps/
  WEIR_TOKEN=$(cat token) weir serve apps/ --listen 0.0.0.0:9470"
)]
pub(super) struct Arguments {
    /// The folder of app files
    folder: PathBuf,
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9470")]
    listen: String,
    /// A file that holds the token [default: `token` in the state folder]
    #[arg(long, value_name = "PATH")]
    token_file: Option<PathBuf>,
    /// How long runs may continue after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = |text: &str| parse_duration(text).ok_or("expected a time such as 30s"))]
    grace: Duration,
    /// The folder for history and saved state [default: .weir in the folder]
    #[arg(long, value_name = "DIR", env = "WEIR_STATE")]
    state: Option<PathBuf>,
    #[command(flatten)]
    tuning: Tuning,
}

pub(super) fn run(arguments: Arguments) -> Result<u8, Error> {
    let given_token = token::given(arguments.token_file.as_deref())?;
    let listener = listen(&arguments.listen)?;
    let address = listener.local_addr()?;
    if given_token.is_none() && !address.ip().is_loopback() {
        return Err(Error::usage(format!(
            "{address} can be reached from other machines, so it needs a token: set WEIR_TOKEN, or give --token-file"
        )));
    }
    // A mistyped folder must not be made for the sake of its state.
    yaml_files(&arguments.folder)?;
    let state_folder = arguments.state.clone().unwrap_or_else(|| arguments.folder.join(".weir"));
    let store = Arc::new(Store::open(&state_folder)?);
    let access = Access {
        is_own_token: given_token.is_none(),
        token: match given_token {
            Some(token) => token,
            None => token::kept_in(&state_folder)?,
        },
        listens_on_loopback: address.ip().is_loopback(),
    };
    let mut greeting = format!("listening on http://{address}");
    if access.is_own_token {
        // A browser sends a fragment to no server.
        greeting += &format!("\nthe console is at http://{address}/#token={}", access.token);
    }
    let stop = Cancel::default();
    signals::cancel_on_signal(&stop)?;
    let service = Arc::new(Service::new(Setup {
        folder: arguments.folder,
        state: arguments.state,
        store,
        settings: arguments.tuning.settings(),
        print_message,
        stop,
    })?);
    let io = io_runtime()?;
    let routes = router(service.clone(), access);
    let listener = {
        let _entered = io.enter();
        tokio::net::TcpListener::from_std(listener).or_fault("cannot listen")?
    };
    io.spawn(
        axum::serve(axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true))), routes)
            .into_future(),
    );
    print_message(&greeting);
    Ok(u8::from(!service.run(arguments.grace)))
}
