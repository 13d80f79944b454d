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
use weir_runtime::{Cause, Fault, io_runtime};

use super::settings::{Server, ServerKind, Settings};
use crate::database::engine::{DbResult, Failure};

/// The sending and receiving of a connection. The thread that waits does it, which spares a switch each way.
pub(super) type ConnectionTask = Fuse<BoxFuture<'static, ()>>;

/// Keeps the traffic going, for as long as something else is awaited.
pub(super) async fn drive<T>(task: &mut ConnectionTask) -> T {
    task.await;
    std::future::pending().await
}

/// Gives a connection a moment to say goodbye, in case the server has stopped listening.
pub(super) fn close(task: ConnectionTask) {
    if let Ok(io) = io_runtime() {
        io.spawn(async { tokio::time::timeout(Duration::from_secs(1), task).await });
    }
}

pub(super) struct Connected {
    pub client: Client,
    pub task: ConnectionTask,
    /// What the server said as it ended the connection.
    pub close_reason: Arc<OnceLock<String>>,
    /// As it was reached, for connecting again.
    pub server: Server,
    pub tls: MakeRustlsConnect,
}

/// Why a host gave no connection.
pub(super) enum ConnectError {
    Silent,
    Failed(Error),
    OfAnotherKind,
}

impl ConnectError {
    /// Whether the server is up, and has refused the login. libpq then tries no other host.
    fn is_refused_login(&self) -> bool {
        matches!(self, ConnectError::Failed(error) if error.code().is_some_and(|code| *code != SqlState::CANNOT_CONNECT_NOW))
    }

    /// Whether TLS, or the lack of it, may be the cause. A wrong password is not sent again in the clear.
    fn may_be_for_tls(&self) -> bool {
        let ConnectError::Failed(error) = self else { return false };
        let io_error = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            || io_error.and_then(|error| error.get_ref()).is_some_and(|cause| cause.is::<rustls::Error>())
    }

    /// Only silence is [transient](Cause::Transient). The connection goes by that to ask a silent server nothing more.
    pub fn failure(self, settings: &Settings) -> Failure {
        let cause = if matches!(self, ConnectError::Silent) { Cause::Transient } else { Cause::External };
        Fault::of(cause, self.message(settings)).into()
    }

    fn message(self, settings: &Settings) -> String {
        match self {
            ConnectError::Silent => format!("the server did not answer within {:?}", settings.connect_timeout),
            ConnectError::Failed(error) => Failure::from(error).to_string(),
            ConnectError::OfAnotherKind => "the server is not of the kind that `target_session_attrs` asks for".into(),
        }
    }
}

pub(super) async fn to_any(settings: &Settings) -> DbResult<Connected> {
    let mut servers: Vec<&Server> = settings.servers.iter().collect();
    if settings.shuffles_servers {
        fastrand::shuffle(&mut servers);
    }
    let rounds = match settings.wanted {
        ServerKind::PreferStandby => vec![ServerKind::Standby, ServerKind::Any],
        wanted => vec![wanted],
    };
    let tls =
        settings.tls.connector(servers.iter().any(|it| settings.tls.ssl_modes(it.is_socket).0 != SslMode::Disable))?;
    let mut reasons = Vec::new();
    for wanted in rounds {
        reasons.clear();
        for server in &servers {
            let errors = match in_any_ssl_mode(server, &tls, settings, wanted).await {
                Ok(connected) => return Ok(connected),
                Err(errors) => errors,
            };
            let is_final = errors.iter().any(ConnectError::is_refused_login);
            let mut messages: Vec<String> = errors.into_iter().map(|error| error.message(settings)).collect();
            messages.dedup();
            let message = messages.join("; and without TLS: ");
            reasons.push(if servers.len() > 1 { format!("{}: {message}", server.shown) } else { message });
            if is_final {
                break;
            }
        }
    }
    reasons.extend(settings.password_note.clone());
    Err(Failure::fault(reasons.join("; ")))
}

async fn in_any_ssl_mode(
    server: &Server,
    tls: &MakeRustlsConnect,
    settings: &Settings,
    wanted: ServerKind,
) -> Result<Connected, Vec<ConnectError>> {
    let (first, second) = settings.tls.ssl_modes(server.is_socket);
    let mut errors = Vec::new();
    for mode in std::iter::once(first).chain(second) {
        let mut server = server.clone();
        server.config.ssl_mode(mode);
        match to(server, tls, settings, wanted).await {
            Ok(connected) => return Ok(connected),
            Err(error) => errors.push(error),
        }
        if !errors.iter().all(ConnectError::may_be_for_tls) {
            break;
        }
    }
    Err(errors)
}

/// One try, at one host.
pub(super) async fn to(
    server: Server,
    tls: &MakeRustlsConnect,
    settings: &Settings,
    wanted: ServerKind,
) -> Result<Connected, ConnectError> {
    let connect = async {
        let (client, connection) = server.config.connect(tls.clone()).await.map_err(ConnectError::Failed)?;
        let close_reason = Arc::<OnceLock<String>>::default();
        let noted = close_reason.clone();
        let note_ending = move |ended: Result<(), Error>| {
            if let Some(reported) = ended.err().as_ref().and_then(Error::as_db_error) {
                noted.get_or_init(|| reported.message().to_owned());
            }
        };
        let mut task = connection.map(note_ending).boxed().fuse();
        let is_wanted = tokio::select! {
            is_wanted = is_of_kind(&client, wanted) => is_wanted.map_err(ConnectError::Failed)?,
            never = drive(&mut task) => never,
        };
        if !is_wanted {
            close(task);
            return Err(ConnectError::OfAnotherKind);
        }
        Ok(Connected { client, task, close_reason, server, tls: tls.clone() })
    };
    tokio::time::timeout(settings.connect_timeout, connect).await.unwrap_or(Err(ConnectError::Silent))
}

async fn is_of_kind(client: &Client, wanted: ServerKind) -> Result<bool, Error> {
    let question = match wanted {
        ServerKind::Any | ServerKind::PreferStandby => return Ok(true),
        ServerKind::ReadWrite => "SELECT current_setting('transaction_read_only') = 'off'",
        ServerKind::ReadOnly => "SELECT current_setting('transaction_read_only') = 'on'",
        ServerKind::Primary => "SELECT NOT pg_is_in_recovery()",
        ServerKind::Standby => "SELECT pg_is_in_recovery()",
    };
    client.query_typed_one(question, &[]).await?.try_get(0)
}
