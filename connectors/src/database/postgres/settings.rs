//! Where a server is and how to reach it, from its URL and the `PG*` variables.

use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use weir_runtime::Environment;
use weir_runtime::config::Node;

use crate::database::connection::USUAL_TIMEOUT;

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    Any,
    Issuer,
    IssuerAndName,
}

pub(super) struct Settings {
    pub config: Config,
    pub trust: Trust,
    pub root_certificate: Option<PathBuf>,
    /// The client's own certificate and key.
    pub client_files: Option<(PathBuf, PathBuf)>,
    pub connect_timeout: Duration,
    pub lock_timeout: Duration,
    /// Whether the app has set `lock_timeout`, which then also ends a wait for another load.
    pub has_lock_timeout: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Settings {
    /// As the server takes it, for which 0 is no limit.
    pub fn lock_timeout_millis(&self) -> u128 {
        self.lock_timeout.as_millis().clamp(1, i32::MAX as u128)
    }

    pub fn new(url: &str, node: &Node, environment: &Environment) -> Result<Settings, String> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        // The driver knows only some of libpq's TLS settings.
        let is_ours =
            |pair: &&str| ["sslmode=", "sslrootcert=", "sslcert=", "sslkey="].iter().any(|key| pair.starts_with(key));
        let (ours, theirs): (Vec<&str>, Vec<&str>) =
            query.split('&').filter(|pair| !pair.is_empty()).partition(is_ours);
        let setting = |key: &str| {
            let given = ours.iter().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
            given
                .map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned())
                .or_else(|| variable(&format!("PG{}", key.to_uppercase())))
        };
        let host = address
            .split_once("://")
            .map_or("", |(_, rest)| rest.rsplit('@').next().unwrap_or(rest))
            .split('/')
            .next()
            .unwrap_or_default();
        let port = variable("PGPORT").filter(|_| {
            !host.is_empty() && !host.rsplit(']').next().unwrap_or(host).contains(':') && !query.contains("port=")
        });
        let address = port.map_or(address.to_owned(), |port| {
            let end = address.rfind('@').map_or(address.find("://").unwrap_or(0) + 3, |at| at + 1) + host.len();
            format!("{}:{port}{}", &address[..end], &address[end..])
        });
        let url = if theirs.is_empty() { address } else { format!("{address}?{}", theirs.join("&")) };
        let mut config: Config = url.parse().map_err(|error| super::errors::chain(&error))?;
        fill_in(&mut config);
        config.get_password().inspect(|password| environment.secrets.add(&String::from_utf8_lossy(password), "***"));

        let root_certificate =
            setting("sslrootcert").filter(|path| path != "system").map(|path| environment.path(&path));
        let (mode, trust) = match setting("sslmode").as_deref() {
            Some("disable") => (SslMode::Disable, Trust::Any),
            None | Some("prefer" | "allow") => (SslMode::Prefer, Trust::Any),
            Some("require") if root_certificate.is_none() => (SslMode::Require, Trust::Any),
            Some("require" | "verify-ca") => (SslMode::Require, Trust::Issuer),
            Some("verify-full") => (SslMode::Require, Trust::IssuerAndName),
            Some(_) => return Err("`sslmode` is one of disable, prefer, require, verify-ca and verify-full".into()),
        };
        config.ssl_mode(mode).keepalives_idle(Duration::from_secs(30)).tcp_user_timeout(Duration::from_secs(600));
        let from_variable =
            || variable("PGCONNECT_TIMEOUT")?.parse().ok().filter(|seconds| *seconds > 0).map(Duration::from_secs);
        Ok(Settings {
            trust,
            root_certificate,
            client_files: setting("sslcert")
                .zip(setting("sslkey"))
                .map(|(certificate, key)| (environment.path(&certificate), environment.path(&key))),
            connect_timeout: node
                .duration("connect_timeout")
                .or(config.get_connect_timeout().copied())
                .or_else(from_variable)
                .unwrap_or(USUAL_TIMEOUT),
            lock_timeout: node.duration("lock_timeout").unwrap_or(USUAL_TIMEOUT),
            has_lock_timeout: node.get("lock_timeout").is_some(),
            config,
        })
    }
}

fn fill_in(config: &mut Config) {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        let usual = if Path::new("/var/run/postgresql").is_dir() { "/var/run/postgresql" } else { "localhost" };
        config.host(variable("PGHOST").unwrap_or(usual.into()));
    }
    if config.get_ports().is_empty() {
        config.port(variable("PGPORT").and_then(|port| port.parse().ok()).unwrap_or(5432));
    }
    variable("PGUSER").filter(|_| config.get_user().is_none_or(str::is_empty)).map(|user| config.user(user));
    variable("PGPASSWORD").filter(|_| config.get_password().is_none()).map(|password| config.password(password));
    variable("PGDATABASE").filter(|_| config.get_dbname().is_none()).map(|name| config.dbname(name));
    variable("PGOPTIONS").filter(|_| config.get_options().is_none()).map(|options| config.options(options));
    if config.get_application_name().is_none() {
        config.application_name(variable("PGAPPNAME").unwrap_or("weir".into()));
    }
}
