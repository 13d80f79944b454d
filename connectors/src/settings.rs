//! A connection's settings, filled in.

use std::path::PathBuf;

use weir_runtime::Environment;
use weir_runtime::config::{Escape, Key, Node, Resolved, Shape, Unresolved};

pub(crate) const CA: Key =
    Key::optional("ca", Shape::Template, "A PEM file of the certificates to trust, in place of the system's.");

pub(crate) fn mistake(message: impl Into<String>) -> Unresolved {
    Unresolved::Mistake(message.into(), None)
}

pub(crate) fn filled(node: &Node, environment: &Environment) -> Result<String, Unresolved> {
    Resolved::fill(node.as_text().unwrap_or_default(), Escape::None, &environment.variables, &environment.secrets)
        .map(|filled| filled.value)
}

/// As [`filled`], for a value that no message may show even if the app file does.
pub(crate) fn secret(node: &Node, environment: &Environment) -> Result<String, Unresolved> {
    filled(node, environment).inspect(|value| environment.secrets.add(value, "***"))
}

pub(crate) fn private_ca(node: &Node, environment: &Environment) -> Result<Option<PathBuf>, Unresolved> {
    node.get("ca").map(|path| filled(path, environment).map(|path| environment.path(&path))).transpose()
}

/// The user and password in a URL.
pub(crate) fn login(url: &url::Url) -> Option<(String, Option<String>)> {
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    (!url.username().is_empty()).then(|| (decoded(url.username()), url.password().map(decoded)))
}
