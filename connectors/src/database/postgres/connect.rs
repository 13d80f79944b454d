//! Finds, among a connection's hosts, the first that answers and is of the kind that is wanted.

use std::error::Error as _;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error};
use tokio_postgres_rustls::MakeRustlsConnect;
use weir_runtime::io_runtime;

use super::settings::{Server, Settings, Wanted};
use crate::database::engine::{Failure, Outcome};

pub(super) const SILENT: &str = "the server did not answer";

/// The sending and receiving of a connection. The thread that waits does it, which spares a switch each way.
pub(super) type Traffic = Fuse<BoxFuture<'static, ()>>;

/// Keeps the traffic going, for as long as something else is awaited.
pub(super) async fn carry<T>(traffic: &mut Traffic) -> T {
    traffic.await;
    std::future::pending().await
}

/// Gives a connection a moment to say goodbye, in case the server has stopped listening.
pub(super) fn close(traffic: Traffic) {
    if let Ok(io) = io_runtime() {
        io.spawn(async { tokio::time::timeout(Duration::from_secs(1), traffic).await });
    }
}

pub(super) struct Connected {
    pub client: Client,
    pub traffic: Traffic,
    /// What the server said as it ended the connection.
    pub last_words: Arc<OnceLock<String>>,
    /// As it was reached, for connecting again.
    pub server: Server,
    pub tls: MakeRustlsConnect,
}

/// Why a host gave no connection.
pub(super) enum Missed {
    Silent,
    Failed(Error),
    OfAnotherKind,
}

impl Missed {
    /// Whether the server is up, and has refused the login. libpq then tries no other host.
    fn is_refused_login(&self) -> bool {
        matches!(self, Missed::Failed(error) if error.code().is_some_and(|code| *code != SqlState::CANNOT_CONNECT_NOW))
    }

    /// Whether TLS, or the lack of it, may be the cause. A wrong password is not sent again in the clear.
    fn may_be_for_tls(&self) -> bool {
        let Missed::Failed(error) = self else { return false };
        let io_error = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            || io_error.and_then(|error| error.get_ref()).is_some_and(|cause| cause.is::<rustls::Error>())
    }

    pub fn message(self, settings: &Settings) -> String {
        match self {
            Missed::Silent => format!("{SILENT} within {:?}", settings.connect_timeout),
            Missed::Failed(error) => Failure::from(error).to_string(),
            Missed::OfAnotherKind => "the server is not of the kind that `target_session_attrs` asks for".into(),
        }
    }
}

pub(super) async fn to_any(settings: &Settings) -> Outcome<Connected> {
    let mut servers: Vec<&Server> = settings.servers.iter().collect();
    if settings.shuffles_servers {
        fastrand::shuffle(&mut servers);
    }
    let rounds = match settings.wanted {
        Wanted::PreferStandby => vec![Wanted::Standby, Wanted::Any],
        wanted => vec![wanted],
    };
    let tls = settings.tls.connector(servers.iter().any(|it| settings.tls.ways(it.is_socket).0 != SslMode::Disable))?;
    let mut reasons = Vec::new();
    for wanted in rounds {
        reasons.clear();
        for server in &servers {
            let misses = match in_any_way(server, &tls, settings, wanted).await {
                Ok(connected) => return Ok(connected),
                Err(misses) => misses,
            };
            let is_final = misses.iter().any(Missed::is_refused_login);
            let mut messages: Vec<String> = misses.into_iter().map(|missed| missed.message(settings)).collect();
            messages.dedup();
            let message = messages.join("; and without TLS: ");
            reasons.push(if servers.len() > 1 { format!("{}: {message}", server.shown) } else { message });
            if is_final {
                break;
            }
        }
    }
    reasons.extend(settings.password_note.clone());
    Err(Failure::Fault(reasons.join("; ")))
}

async fn in_any_way(
    server: &Server,
    tls: &MakeRustlsConnect,
    settings: &Settings,
    wanted: Wanted,
) -> Result<Connected, Vec<Missed>> {
    let (first, second) = settings.tls.ways(server.is_socket);
    let mut misses = Vec::new();
    for way in std::iter::once(first).chain(second) {
        let mut server = server.clone();
        server.config.ssl_mode(way);
        match to(server, tls, settings, wanted).await {
            Ok(connected) => return Ok(connected),
            Err(missed) => misses.push(missed),
        }
        if !misses.iter().all(Missed::may_be_for_tls) {
            break;
        }
    }
    Err(misses)
}

/// One try, at one host.
pub(super) async fn to(
    server: Server,
    tls: &MakeRustlsConnect,
    settings: &Settings,
    wanted: Wanted,
) -> Result<Connected, Missed> {
    let connect = async {
        let (client, connection) = server.config.connect(tls.clone()).await.map_err(Missed::Failed)?;
        let last_words = Arc::<OnceLock<String>>::default();
        let noted = last_words.clone();
        let note_ending = move |ended: Result<(), Error>| {
            if let Some(said) = ended.err().as_ref().and_then(Error::as_db_error) {
                noted.get_or_init(|| said.message().to_owned());
            }
        };
        let mut traffic = connection.map(note_ending).boxed().fuse();
        let is_wanted = tokio::select! {
            is_wanted = is_of_kind(&client, wanted) => is_wanted.map_err(Missed::Failed)?,
            never = carry(&mut traffic) => never,
        };
        if !is_wanted {
            close(traffic);
            return Err(Missed::OfAnotherKind);
        }
        Ok(Connected { client, traffic, last_words, server, tls: tls.clone() })
    };
    tokio::time::timeout(settings.connect_timeout, connect).await.unwrap_or(Err(Missed::Silent))
}

async fn is_of_kind(client: &Client, wanted: Wanted) -> Result<bool, Error> {
    let question = match wanted {
        Wanted::Any | Wanted::PreferStandby => return Ok(true),
        Wanted::ReadWrite => "SELECT current_setting('transaction_read_only') = 'off'",
        Wanted::ReadOnly => "SELECT current_setting('transaction_read_only') = 'on'",
        Wanted::Primary => "SELECT NOT pg_is_in_recovery()",
        Wanted::Standby => "SELECT pg_is_in_recovery()",
    };
    client.query_typed_one(question, &[]).await?.try_get(0)
}
