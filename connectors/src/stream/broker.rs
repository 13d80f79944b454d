//! A NATS server or cluster as one of an app's connections.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::{self, Context};
use async_nats::{ConnectOptions, ServerAddr};
use tokio::time::Instant;
use url::Url;
use weir_runtime::config::{Key, Node, Resolved, Shape, Unresolved};
use weir_runtime::{Connection, ConnectionKind, Environment, Fault, OrFault};

use crate::settings::{self, mistake};

pub(super) static CONNECTION: ConnectionKind = ConnectionKind {
    schemes: &["nats", "tls"],
    doc: "NATS 2.9 or later, with JetStream: `nats://user:password@host:4222`. Commas join the servers of a cluster.",
    keys: &[
        Key::optional("token", Shape::Template, "A token to sign in with."),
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
    login: Option<(String, Option<String>)>,
    private_ca: Option<PathBuf>,
    pub timeout: Duration,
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
    let token = node.get("token").map(|token| settings::secret(token, environment)).transpose()?;
    Ok(Arc::new(Broker {
        shown,
        servers,
        login: token.map(|token| (token, None)).or(login),
        private_ca: settings::private_ca(node, environment)?,
        timeout: node.duration("timeout").unwrap_or(Duration::from_secs(20)),
        context: Default::default(),
    }))
}

impl Broker {
    pub async fn context(&self) -> Result<&Context, Fault> {
        let connect = async || {
            let options = match self.login.clone() {
                Some((user, Some(password))) => ConnectOptions::with_user_and_password(user, password),
                Some((token, None)) => ConnectOptions::with_token(token),
                None => ConnectOptions::new(),
            };
            let options = options.name("weir").no_echo().ping_interval(Duration::from_secs(5));
            let options = options.tls_client_config(crate::tls::verifying(self.private_ca.as_deref())?);
            // A `tls://` address always needs it.
            let options = if self.private_ca.is_some() { options } else { options.tls_optional() };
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
        Err(Fault(format!("{}: {doing}: {last}", self.shown)))
    }
}
