//! What the settings of HTTP and stream connections share, and how they are filled in.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;
use weir_runtime::config::{Escape, Node, Resolved, Setting, Template, Unresolved};
use weir_runtime::{Environment, settings};

settings! {
    pub(crate) struct TrustSettings {
        /// A PEM file of the certificates to trust, in place of the system's.
        ca: Option<Template>,
    }
}

impl TrustSettings {
    pub fn private_ca(&self, environment: &Environment) -> Result<Option<PathBuf>, Unresolved> {
        optional_path(self.ca.as_ref(), environment)
    }
}

pub(crate) fn mistake(message: impl Into<String>) -> Unresolved {
    Unresolved::Mistake(message.into(), None)
}

/// Reads a connection's settings, which have been validated against their keys.
pub(crate) fn read_settings<T: Setting>(name: &str, node: &Node) -> Result<T, Unresolved> {
    T::read(node).ok_or_else(|| mistake(format!("the settings of {name} have a mistake")))
}

pub(crate) fn fill(template: &Template, environment: &Environment) -> Result<String, Unresolved> {
    let text = template.as_text().unwrap_or_default();
    Ok(Resolved::fill(text, Escape::None, &environment.variables, &environment.secrets)?.value)
}

/// As [`fill`], for a value that no message may show even if the app file does.
pub(crate) fn fill_secret(template: &Template, environment: &Environment) -> Result<String, Unresolved> {
    let value = fill(template, environment)?;
    environment.secrets.add(&value, "***");
    Ok(value)
}

pub(crate) fn optional_path(path: Option<&Template>, environment: &Environment) -> Result<Option<PathBuf>, Unresolved> {
    let Some(path) = path else { return Ok(None) };
    Ok(Some(environment.path(&fill(path, environment)?)))
}

/// The user and password in a URL, decoded.
pub(crate) struct Login {
    pub user: String,
    pub password: Option<String>,
}

impl Login {
    pub fn of(url: &Url) -> Option<Login> {
        if url.username().is_empty() {
            return None;
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some(Login { user: decoded(url.username()), password: url.password().map(decoded) })
    }

    pub fn remove_from(url: &mut Url) {
        // These fail only for a URL that can have no login.
        let _ = url.set_username("");
        let _ = url.set_password(None);
    }
}
