//! The app's `connections`: named servers and database files.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use weir_expr::did_you_mean;

use crate::base::locked;
use crate::base::secrets::passwords;
use crate::config::{Content, Diagnostic, Escape, Key, Kinds, Node, Resolved, Shape, Unresolved};
use crate::environment::Environment;

/// A server or database file. Making one opens nothing. One value serves every flow of a run.
pub trait Connection: Any + Send + Sync {
    /// It replaces `earlier`, which had the same URL, because a variable in their settings has changed.
    fn take_over_from(&self, _earlier: &dyn Connection) {}
}

/// Makes a connection from its name, its URL and its settings.
pub type MakeConnection = fn(&str, Resolved, &Node, &Environment) -> Result<Arc<dyn Connection>, Unresolved>;

/// A kind of connection, chosen by its URL's scheme.
pub struct ConnectionKind {
    pub schemes: &'static [&'static str],
    pub doc: &'static str,
    /// Settings beside `url`.
    pub keys: &'static [Key],
    pub make: MakeConnection,
}

impl ConnectionKind {
    pub const URL: Key =
        Key::required("url", Shape::Template, "Where it is. A connection with no other setting may be just this text.");
}

/// The connections of one run.
#[derive(Default)]
pub struct Connections {
    kinds: Vec<&'static ConnectionKind>,
    declared: Vec<(String, Node)>,
    /// By name and URL.
    made: Mutex<HashMap<(String, String), CachedConnection>>,
}

struct CachedConnection {
    connection: Arc<dyn Connection>,
    /// What [`varying_settings`] gave when it was made.
    settings: Vec<String>,
}

/// The present values of the settings that use a variable. One that cannot be filled in is reported by its kind.
fn varying_settings(node: &Node, environment: &Environment) -> Vec<String> {
    match &node.content {
        Content::Scalar { text, .. } => {
            match Resolved::fill(text, Escape::None, &environment.variables, &environment.secrets) {
                Ok(filled) if filled.varies => vec![filled.value],
                _ => Vec::new(),
            }
        }
        Content::List(items) => items.iter().flat_map(|item| varying_settings(item, environment)).collect(),
        Content::Map(entries) => entries.iter().flat_map(|(_, value)| varying_settings(value, environment)).collect(),
    }
}

fn url_of(node: &Node) -> &str {
    node.as_text().or(node.text(ConnectionKind::URL.name)).unwrap_or_default()
}

fn kind_of(url: &str, kinds: &[&'static ConnectionKind]) -> Option<&'static ConnectionKind> {
    let scheme = url.split_once(':')?.0.to_lowercase();
    kinds.iter().copied().rfind(|kind| kind.schemes.contains(&scheme.as_str()))
}

/// A keyword string is shown only up to its first secret, since what quotes or escapes may follow is its kind's affair.
fn without_password(shown: &str) -> String {
    if shown.contains("://") {
        return shown.to_owned();
    }
    let spaceless = shown.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    match passwords::anywhere(&spaceless).iter().map(|secret| secret.start).min() {
        Some(start) => format!("{}***", &spaceless[..start]),
        None => shown.to_owned(),
    }
}

fn unknown_scheme(kinds: &[&ConnectionKind]) -> String {
    let schemes: Vec<&str> = kinds.iter().flat_map(|kind| kind.schemes).copied().collect();
    format!(
        "a connection's URL starts with one of {}: (a keyword string too, as in `postgres:host=db dbname=shop`)",
        schemes.join(":, ")
    )
}

impl Connections {
    /// Takes the app's `connections`, and checks what can be checked with no value filled in.
    pub fn declare(
        node: Option<&Node>,
        kinds: &[&'static ConnectionKind],
        others: &dyn Kinds,
        found: &mut Vec<Diagnostic>,
    ) -> Connections {
        let mut declared = Vec::new();
        for (name, _, node) in node.into_iter().flat_map(Node::entries) {
            let url = url_of(node);
            let kind = kind_of(url, kinds);
            if node.is_map() {
                // Until its kind is known, it may have the keys of any.
                let possible = if kind.is_some() { kind.as_slice() } else { kinds };
                let keys = [&ConnectionKind::URL].into_iter().chain(possible.iter().flat_map(|kind| kind.keys));
                Key::validate(keys, node, others, found);
            }
            if kind.is_none() && !url.starts_with("${") {
                found.push(Diagnostic::error(node.place_of(ConnectionKind::URL.name), unknown_scheme(kinds)));
            }
            declared.push((name.to_owned(), node.clone()));
        }
        Connections { kinds: kinds.to_vec(), declared, made: Mutex::default() }
    }

    pub fn declared(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.declared.iter().map(|(name, node)| (name.as_str(), node))
    }

    /// The connection of that name, with today's variables filled in.
    pub fn get(&self, name: &str, environment: &Environment) -> Result<Arc<dyn Connection>, Unresolved> {
        let Some((_, node)) = self.declared().find(|(declared, _)| *declared == name) else {
            let help = did_you_mean(self.declared().map(|(name, _)| name), name)
                .or(Some("declare it under `connections`".into()));
            return Err(Unresolved::Mistake(format!("there is no connection `{name}`"), help));
        };
        // A URL with no `//` names a file, whose name is not percent-encoded.
        let escape = if url_of(node).contains("://") { Escape::Url } else { Escape::None };
        let mut url = Resolved::fill(url_of(node), escape, &environment.variables, &environment.secrets)?;
        url.shown = without_password(&url.shown);
        let key = (name.to_owned(), url.value.clone());
        let settings = varying_settings(node, environment);
        let mut made = locked(&self.made);
        if let Some(made) = made.get(&key).filter(|made| made.settings == settings) {
            return Ok(made.connection.clone());
        }
        let kind = kind_of(&url.value, &self.kinds);
        let kind = kind.ok_or_else(|| {
            Unresolved::Mistake(format!("{name} is {}: {}", url.shown, unknown_scheme(&self.kinds)), None)
        })?;
        let connection = (kind.make)(name, url, node, environment)?;
        if let Some(earlier) = made.insert(key, CachedConnection { connection: connection.clone(), settings }) {
            connection.take_over_from(&*earlier.connection);
        }
        Ok(connection)
    }
}
