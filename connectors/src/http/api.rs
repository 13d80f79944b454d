//! An API as one of an app's connections.

use std::any::Any;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, Method};
use url::Url;
use weir_runtime::config::{Entries, Flat, Node, Placed, Required, Resolved, Template, Unresolved};
use weir_runtime::{Cancel, Connection, ConnectionKind, Discovery, Environment, Fault, OrFault, settings};

use super::auth::{self, AuthSettings, OAuth};
use super::call::Call;
use super::headers::insert_sensitive;
use super::rate::{RateLimiter, parse_interval};
use super::redact;
use super::retry::{RetryPolicy, RetrySettings};
use crate::settings::{Login, TrustSettings, fill, mistake, read_settings};
use crate::tls;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const WEBHOOK_RETRIES: u64 = 2;

pub(super) static CONNECTION: ConnectionKind = ConnectionKind {
    schemes: &["https", "http"],
    doc: "An HTTP API that speaks JSON. `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` are obeyed.",
    keys: ApiSettings::KEYS,
    make,
};

settings! {
    struct ApiSettings {
        /// How to sign in. Credentials go only to the connection's own origin.
        auth: Option<AuthSettings>,
        /// Sent with every call.
        headers: Entries<Template>,
        /// The most calls, such as `10/s` or `600/5m`, over all of a run's flows.
        rate: Option<String>,
        /// For each try of a call. Default: `30s`.
        timeout: Option<Duration>,
        /// For 429, 5xx and lost connections. `Retry-After` is obeyed.
        retry: Option<RetrySettings>,
        trust: Flat<TrustSettings>,
    }
}

settings! {
    /// The key by which a source or a block names its API. Without it, their other settings are still checked.
    pub(super) struct ApiName {
        /// The API, from `connections`.
        connection: Required<Option<Placed<String>>>,
    }
}

impl ApiName {
    pub fn find(&self, discovery: &mut Discovery) -> Option<Arc<Api>> {
        discovery.connection(self.connection.as_ref()?, "an HTTP API")
    }
}

pub(super) struct Api {
    pub base: Url,
    /// The base, less any secret.
    shown: String,
    /// For its own origin only.
    pub credentials: HeaderMap,
    pub oauth: Option<OAuth>,
    pub timeout: Duration,
    pub retry: RetryPolicy,
    pub rate: RateLimiter,
    private_ca: Option<PathBuf>,
    client: OnceLock<Result<Client, Fault>>,
}

impl Connection for Api {
    /// The rate holds over the whole run, whatever the credentials are.
    fn take_over_from(&self, earlier: &dyn Connection) {
        if let Some(earlier) = (earlier as &dyn Any).downcast_ref::<Api>() {
            self.rate.continue_from(&earlier.rate);
        }
    }
}

fn make(name: &str, url: Resolved, node: &Node, environment: &Environment) -> Result<Arc<dyn Connection>, Unresolved> {
    let settings: ApiSettings = read_settings(name, node)?;
    let mut api = Api::at(&url).map_err(|why| mistake(format!("{name}: {why}")))?;
    if let Ok(whole) = Url::parse(&url.value) {
        redact::add_likely_secrets(&whole, &url.shown, &environment.secrets);
    }
    for (header, value) in settings.headers.iter() {
        auth::add_header(&mut api.credentials, header, &fill(value, environment)?, environment)?;
    }
    if let Some(auth) = &settings.auth {
        auth.add_headers(&mut api.credentials, environment)?;
        api.oauth = auth.oauth(environment)?;
    }
    if let Some(rate) = &settings.rate {
        let Some(interval) = parse_interval(rate) else {
            return Err(mistake(format!("the rate of {name} must be like `10/s` or `600/5m`")));
        };
        api.rate = RateLimiter::new(interval);
    }
    if let Some(retry) = &settings.retry {
        api.retry = retry.policy();
    }
    api.timeout = settings.timeout.unwrap_or(DEFAULT_TIMEOUT);
    api.private_ca = settings.trust.private_ca(environment)?;
    Ok(Arc::new(api))
}

impl Api {
    /// With the default settings.
    fn at(url: &Resolved) -> Result<Api, String> {
        let mut base = Url::parse(&url.value).map_err(|why| format!("{} is not a URL: {why}", url.shown))?;
        let mut credentials = HeaderMap::new();
        if let Some(Login { user, password }) = Login::of(&base) {
            insert_sensitive(&mut credentials, "authorization", &auth::basic(&user, &password.unwrap_or_default()))?;
            Login::remove_from(&mut base);
        }
        Ok(Api {
            base,
            shown: url.shown.split('?').next().unwrap_or_default().trim_end_matches('/').to_owned(),
            credentials,
            oauth: None,
            timeout: DEFAULT_TIMEOUT,
            retry: RetryPolicy::default(),
            rate: RateLimiter::new(Duration::ZERO),
            private_ca: None,
            client: OnceLock::new(),
        })
    }

    pub fn client(&self) -> Result<&Client, Fault> {
        let build = || {
            Client::builder()
                .tls_backend_preconfigured(tls::verifying(self.private_ca.as_deref())?)
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
                .build()
                .or_fault("cannot set up HTTP")
        };
        self.client.get_or_init(build).as_ref().map_err(Fault::clone)
    }

    pub fn is_own_origin(&self, url: &Url) -> bool {
        url.origin() == self.base.origin()
    }

    /// A URL for a message. Its query may hold secrets, so that is left out.
    pub fn show(&self, url: &Url) -> String {
        match url.path().strip_prefix(self.base.path().trim_end_matches('/')) {
            Some(path) if self.is_own_origin(url) => format!("{}{path}", self.shown),
            _ => format!("{}{}", url.origin().ascii_serialization(), url.path()),
        }
    }

    /// A call's method and URL, for a message.
    pub fn describe(&self, call: &Call) -> String {
        format!("{} {}", call.method, self.show(&call.url))
    }
}

/// Posts JSON to a URL, whose path may itself be a secret.
pub fn post_webhook(url: &Resolved, body: String, cancel: &Cancel) -> Result<(), Fault> {
    let mut api = Api::at(url).map_err(Fault::new)?;
    api.retry.times = WEBHOOK_RETRIES;
    api.shown = if url.shown.starts_with("${") { url.shown.clone() } else { api.base.origin().ascii_serialization() };
    let call = Call { body: Some(body.into()), ..Call::new(Method::POST, api.base.clone()) };
    let why = match cancel.wait(api.call(&call))? {
        Ok(reply) => reply.refusal,
        Err(fault) => Some(fault.message),
    };
    let Some(why) = why else { return Ok(()) };
    let whole = Url::parse(&url.value).unwrap_or(api.base);
    Err(Fault::new(redact::scrub(&why, &whole, &api.shown)))
}
