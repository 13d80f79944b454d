//! A NATS server or cluster as one of an app's connections.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::{self, Context};
use async_nats::{Event, ServerAddr};
use backon::{ConstantBuilder, Retryable};
use tokio::sync::OnceCell;
use tokio::time::Instant;
use url::Url;
use weir_runtime::config::{Flat, Node, Placed, Resolved, Unresolved};
use weir_runtime::{Cause, Connection, ConnectionKind, Discovery, Environment, Fault, OrFault, locked, settings};

use super::auth::{Auth, AuthSettings};
use crate::settings::{Login, TrustSettings, mistake, read_settings};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const PING_INTERVAL: Duration = Duration::from_secs(5);

pub(super) static CONNECTION: ConnectionKind = ConnectionKind {
    schemes: &["nats", "tls"],
    doc: "NATS 2.9 or later, with JetStream: `nats://user:password@host:4222`. Commas join the servers of a cluster.",
    keys: BrokerSettings::KEYS,
    make,
};

settings! {
    struct BrokerSettings {
        auth: Flat<AuthSettings>,
        /// How long the broker may be out of reach before the flow fails. Default: `20s`.
        timeout: Option<Duration>,
        trust: Flat<TrustSettings>,
    }
}

settings! {
    /// The key by which a source or a target names its broker.
    pub(super) struct BrokerName {
        /// The broker, from `connections`.
        pub connection: Placed<String>,
    }
}

impl BrokerName {
    pub fn find(&self, discovery: &mut Discovery) -> Option<Arc<Broker>> {
        discovery.connection(&self.connection, "a NATS broker")
    }
}

pub(super) struct Broker {
    pub shown: String,
    servers: Vec<ServerAddr>,
    auth: Auth,
    pub timeout: Duration,
    /// The broker's last error and its time. A request that the user may not make gets no other answer.
    refusal: Arc<Mutex<Option<(Instant, String)>>>,
    context: OnceCell<Context>,
}

impl Connection for Broker {}

fn make(name: &str, url: Resolved, node: &Node, environment: &Environment) -> Result<Arc<dyn Connection>, Unresolved> {
    let settings: BrokerSettings = read_settings(name, node)?;
    let shown = format!("{name} ({})", url.shown);
    let mut servers = Vec::new();
    let mut login = None;
    for server in url.value.split(',').map(str::trim) {
        let address = if server.contains("://") { server.to_owned() } else { format!("nats://{server}") };
        let mut address = Url::parse(&address).map_err(|why| mistake(format!("{shown}: {why}")))?;
        login = login.or(Login::of(&address));
        Login::remove_from(&mut address);
        servers.push(ServerAddr::from_url(address).map_err(|why| mistake(format!("{shown}: {why}")))?);
    }
    Ok(Arc::new(Broker {
        shown,
        servers,
        auth: Auth::new(&settings.auth, &settings.trust, login, environment)?,
        timeout: settings.timeout.unwrap_or(DEFAULT_TIMEOUT),
        refusal: Arc::default(),
        context: OnceCell::new(),
    }))
}

impl Broker {
    /// Connects the first time.
    pub async fn context(&self) -> Result<&Context, Fault> {
        self.context.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> Result<Context, Fault> {
        let refusal = self.refusal.clone();
        let note_refusal = move |event| {
            if let Event::ServerError(error) = event {
                *locked(&refusal) = Some((Instant::now(), error.to_string()));
            }
            std::future::ready(())
        };
        let options = self.auth.options().await?.name("weir").event_callback(note_refusal).ping_interval(PING_INTERVAL);
        let client =
            options.connect(&self.servers[..]).await.or_fault(format_args!("cannot connect to {}", self.shown))?;
        Ok(jetstream::new(client))
    }

    /// Repeats a request until the timeout.
    ///
    /// Every error of the client is transient, since a cluster gives all sorts while it elects a leader. So `request`
    /// gives a final answer, such as "not found", as a value.
    pub async fn with_retries<T, E: Display>(
        &self,
        doing: impl Display,
        request: impl AsyncFn() -> Result<T, E>,
    ) -> Result<T, Fault> {
        let mut last_error = "it does not answer".to_owned();
        let attempt = || async { request().await.map_err(|error| Fault::of(Cause::Transient, error.to_string())) };
        let attempts = attempt
            .retry(ConstantBuilder::new().with_delay(RETRY_INTERVAL).without_max_times())
            .when(Fault::is_transient)
            .notify(|fault, _| last_error.clone_from(&fault.message));
        let result = tokio::time::timeout(self.timeout, attempts).await;
        result.unwrap_or_else(|_| Err(self.fault_after_timeout(doing, last_error)))
    }

    pub fn fault(&self, doing: impl Display, why: impl Display) -> Fault {
        Fault::new(format!("{}: {doing}: {why}", self.shown))
    }

    /// Adds what the broker has refused during the wait.
    pub fn fault_after_timeout(&self, doing: impl Display, why: impl Display) -> Fault {
        match &*locked(&self.refusal) {
            Some((at, refusal)) if at.elapsed() <= self.timeout.saturating_mul(2) => {
                self.fault(doing, format_args!("{why} ({refusal})"))
            }
            _ => self.fault(doing, why),
        }
    }
}

/// As much of `wanted` as a stream's or a consumer's limit allows. One of zero or less is no limit.
pub(super) fn within_limit(limit: i64, wanted: usize) -> usize {
    match usize::try_from(limit) {
        Ok(limit) if limit > 0 => limit.min(wanted),
        _ => wanted,
    }
}
