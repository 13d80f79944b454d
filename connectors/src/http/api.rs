//! An API as one of an app's connections.

use std::any::Any;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, Method};
use tokio::time::Instant;
use url::Url;
use weir_runtime::config::{Key, Node, Resolved, Shape, Unresolved, parse_duration};
use weir_runtime::{Cancel, Connection, ConnectionKind, Environment, Fault, OrFault, locked};

use super::auth::{self, OAuth};
use super::echoes;
use super::exchange::Call;
use crate::settings::{self, mistake};

pub(super) static CONNECTION: ConnectionKind = ConnectionKind {
    schemes: &["https", "http"],
    doc: "An HTTP API that speaks JSON. `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` are obeyed.",
    keys: &[
        auth::KEY,
        Key::optional("headers", Shape::Named(&Shape::Template), "Sent with every call."),
        Key::optional("rate", Shape::Text, "The most calls, such as `10/s` or `600/5m`, over all of a run's flows."),
        Key::optional("timeout", Shape::Duration, "For each try of a call. Default: `30s`."),
        Key::optional(
            "retry",
            Shape::Map(&[
                Key::required("times", Shape::Count(0), "How many more tries. Default: 5."),
                Key::optional("wait", Shape::Duration, "The first wait, which doubles. Default: `250ms`."),
            ]),
            "For 429, 5xx and lost connections. `Retry-After` is obeyed.",
        ),
        settings::CA,
    ],
    make,
};

pub(super) struct Api {
    pub base: Url,
    /// The base, less any secret.
    shown: String,
    /// For its own origin only.
    pub credentials: HeaderMap,
    pub oauth: Option<OAuth>,
    pub timeout: Duration,
    pub retries: u64,
    pub first_wait: Duration,
    private_ca: Option<PathBuf>,
    client: OnceLock<Result<Client, Fault>>,
    /// The least time between two calls.
    spacing: Duration,
    next_call: Mutex<Instant>,
    /// What the last `Retry-After` asked for.
    held_until: Mutex<Instant>,
}

impl Connection for Api {
    /// The rate holds over the whole run, whatever the credentials are.
    fn take_over_from(&self, earlier: &dyn Connection) {
        if let Some(earlier) = (earlier as &dyn Any).downcast_ref::<Api>() {
            *locked(&self.next_call) = *locked(&earlier.next_call);
            *locked(&self.held_until) = *locked(&earlier.held_until);
        }
    }
}

fn spacing(rate: &str) -> Option<Duration> {
    let (calls, per) = rate.split_once('/')?;
    let per = match per.trim() {
        "sec" | "second" => "s",
        "min" | "minute" => "m",
        "hour" => "h",
        "day" => "d",
        other => other,
    };
    let per = parse_duration(per).or_else(|| parse_duration(&format!("1{per}")))?;
    Duration::try_from_secs_f64(per.as_secs_f64() / calls.trim().parse::<f64>().ok()?)
        .ok()
        .filter(|spacing| spacing.as_secs() < 1 << 30)
}

fn make(name: &str, url: Resolved, node: &Node, environment: &Environment) -> Result<Arc<dyn Connection>, Unresolved> {
    let mut api = Api::at(&url).map_err(|why| mistake(format!("{name}: {why}")))?;
    if let Ok(whole) = Url::parse(&url.value) {
        echoes::add_likely_secrets(&whole, &url.shown, &environment.secrets);
    }
    api.oauth = auth::bind(node, environment, &mut api.credentials)?;
    if let Some(rate) = node.text("rate") {
        api.spacing =
            spacing(rate).ok_or_else(|| mistake(format!("the rate of {name} must be like `10/s` or `600/5m`")))?;
    }
    let retry = node.get("retry");
    api.retries = retry.and_then(|retry| retry.count("times")).unwrap_or(api.retries);
    api.first_wait = retry.and_then(|retry| retry.duration("wait")).unwrap_or(api.first_wait);
    (api.timeout, api.private_ca) =
        (node.duration("timeout").unwrap_or(api.timeout), settings::private_ca(node, environment)?);
    Ok(Arc::new(api))
}

impl Api {
    fn at(url: &Resolved) -> Result<Api, String> {
        let mut base = Url::parse(&url.value).map_err(|why| format!("{} is not a URL: {why}", url.shown))?;
        let mut credentials = HeaderMap::new();
        if let Some((user, password)) = settings::login(&base) {
            auth::put(&mut credentials, "authorization", &auth::basic(&user, &password.unwrap_or_default()))?;
            let _ = base.set_username("").and(base.set_password(None));
        }
        Ok(Api {
            base,
            shown: url.shown.split('?').next().unwrap_or_default().trim_end_matches('/').to_owned(),
            credentials,
            oauth: None,
            timeout: Duration::from_secs(30),
            retries: 5,
            first_wait: Duration::from_millis(250),
            private_ca: None,
            client: OnceLock::new(),
            spacing: Duration::ZERO,
            next_call: Mutex::new(Instant::now()),
            held_until: Mutex::new(Instant::now()),
        })
    }

    pub fn client(&self) -> Result<&Client, Fault> {
        let make = || {
            let builder =
                Client::builder().tls_backend_preconfigured(crate::tls::verifying(self.private_ca.as_deref())?);
            let builder = builder.redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
            builder.user_agent(concat!("weir/", env!("CARGO_PKG_VERSION"))).build().or_fault("cannot set up HTTP")
        };
        self.client.get_or_init(make).as_ref().map_err(Fault::clone)
    }

    /// A URL for a message. Its query may hold secrets, so that is left out.
    pub fn show(&self, url: &Url) -> String {
        match url.path().strip_prefix(self.base.path().trim_end_matches('/')) {
            Some(path) if url.origin() == self.base.origin() => format!("{}{path}", self.shown),
            _ => format!("{}{}", url.origin().ascii_serialization(), url.path()),
        }
    }

    /// Waits until the rate allows a call.
    pub async fn take_turn(&self) {
        loop {
            let (now, turn) = {
                let (now, mut next) = (Instant::now(), locked(&self.next_call));
                let turn = now.max(*next).max(*locked(&self.held_until));
                *next = turn + self.spacing;
                (now, turn)
            };
            if turn > now {
                tokio::time::sleep_until(turn).await;
            }
            if turn >= *locked(&self.held_until) {
                return;
            }
        }
    }

    /// Holds back every call that has not started, as a server's `Retry-After` asks.
    pub fn hold_back(&self, wait: Duration) {
        let mut until = locked(&self.held_until);
        *until = (Instant::now() + wait).max(*until);
    }
}

/// Posts JSON to a URL, whose path may itself be a secret.
pub fn post_webhook(url: &Resolved, body: String, cancel: &Cancel) -> Result<(), Fault> {
    let mut api = Api::at(url).map_err(Fault::new)?;
    (api.retries, api.shown) =
        (2, if url.shown.starts_with("${") { url.shown.clone() } else { api.base.origin().ascii_serialization() });
    let call = Call { body: Some(body.into()), ..Call::new(Method::POST, api.base.clone()) };
    let why = match cancel.wait(api.call(&call))? {
        Ok(reply) => reply.refusal,
        Err(fault) => Some(fault.message),
    };
    let Some(why) = why else { return Ok(()) };
    let whole = Url::parse(&url.value).unwrap_or(api.base);
    Err(Fault::new(echoes::scrub(&why, &whole, &api.shown)))
}
