//! A NATS server or cluster as one of an app's connections.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::{self, Context};
use async_nats::{Event, ServerAddr};
use tokio::time::Instant;
use url::Url;
use weir_runtime::config::{Key, Node, Resolved, Shape, Unresolved};
use weir_runtime::{Connection, ConnectionKind, Environment, Fault, OrFault, locked};

use super::sign_in::SignIn;
use crate::settings::{self, mistake};

pub(super) static CONNECTION: ConnectionKind = ConnectionKind {
    schemes: &["nats", "tls"],
    doc: "NATS 2.9 or later, with JetStream: `nats://user:password@host:4222`. Commas join the servers of a cluster.",
    keys: &[
        Key::optional("token", Shape::Template, "A token to sign in with."),
        Key::optional("creds", Shape::Template, "A credentials file to sign in with, which holds a JWT and a seed."),
        Key::optional("nkey", Shape::Template, "A file with the seed of an nkey to sign in with."),
        Key::optional("cert", Shape::Template, "A PEM file of the client certificate to show to the broker."),
        Key::optional("key", Shape::Template, "A PEM file of that certificate's private key. Default: `cert`."),
        Key::optional("tls_first", Shape::Flag, "Starts TLS at once, for a broker that has `handshake_first`."),
        Key::optional(
            "timeout",
            Shape::Duration,
            "How long the broker may be out of reach before the flow fails. Default: `20s`.",
        ),
        settings::CA,
    ],
    make,
};

pub(super) const NAME: Key = Key::required("connection", Shape::Text, "The broker, from `connections`.");

pub(super) struct Broker {
    pub shown: String,
    servers: Vec<ServerAddr>,
    sign_in: SignIn,
    pub timeout: Duration,
    /// The broker's last error and its time. A request that the user may not make gets no other answer.
    refusal: Arc<Mutex<Option<(Instant, String)>>>,
    context: tokio::sync::OnceCell<Context>,
}

impl Connection for Broker {}

fn make(name: &str, url: Resolved, node: &Node, environment: &Environment) -> Result<Arc<dyn Connection>, Unresolved> {
    let (shown, mut servers, mut login) = (format!("{name} ({})", url.shown), Vec::new(), None);
    for server in url.value.split(',').map(str::trim) {
        let address = Url::parse(&if server.contains("://") { server.to_owned() } else { format!("nats://{server}") });
        let mut address = address.map_err(|why| mistake(format!("{shown}: {why}")))?;
        login = login.or(settings::login(&address));
        let _ = address.set_username("").and(address.set_password(None));
        servers.push(ServerAddr::from_url(address).map_err(|why| mistake(format!("{shown}: {why}")))?);
    }
    Ok(Arc::new(Broker {
        shown,
        servers,
        sign_in: SignIn::of(node, login, environment)?,
        refusal: Arc::default(),
        timeout: node.duration("timeout").unwrap_or(Duration::from_secs(20)),
        context: Default::default(),
    }))
}

impl Broker {
    pub async fn context(&self) -> Result<&Context, Fault> {
        let connect = async || {
            let refusal = self.refusal.clone();
            let note_refusal = move |event| {
                if let Event::ServerError(error) = event {
                    *locked(&refusal) = Some((Instant::now(), error.to_string()));
                }
                std::future::ready(())
            };
            let options = self.sign_in.options().await?.name("weir").event_callback(note_refusal);
            let options = options.ping_interval(Duration::from_secs(5));
            let client =
                options.connect(&self.servers[..]).await.or_fault(format_args!("cannot connect to {}", self.shown))?;
            Ok(jetstream::new(client))
        };
        self.context.get_or_try_init(connect).await
    }

    /// Tries again until the timeout, as a cluster needs while it elects a leader.
    pub async fn patiently<T, E: Display>(
        &self,
        doing: impl Display,
        mut work: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T, Fault> {
        let (deadline, mut last) = (Instant::now() + self.timeout, "it does not answer".to_owned());
        while let Ok(tried) = tokio::time::timeout_at(deadline, work()).await {
            match tried {
                Ok(value) => return Ok(value),
                Err(error) => last = error.to_string(),
            }
            if Instant::now() >= deadline {
                break;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Err(self.fault_after_timeout(doing, last))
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
