//! Keeps the environment's values, passwords and tokens out of everything that Weir shows or stores.

mod names;
pub mod passwords;

use std::collections::BTreeSet;
use std::sync::Mutex;

use weir_expr::Value;

use crate::base::Escape;
use crate::base::{Variable, locked};

/// Shorter values would match ordinary words and numbers. Weir's own messages show the template whatever its length.
const SHORTEST: usize = 4;

/// The secret values that a run has used, each with what to show in its place.
#[derive(Default)]
pub struct Secrets(Mutex<Vec<(String, String)>>);

impl Secrets {
    /// A server may echo a value as JSON or as a part of a URL, so those spellings are hidden too.
    pub fn add(&self, value: &str, shown: &str) {
        // A header is sent without the line end that a file or a command leaves on its value.
        if value.trim() != value {
            self.add(value.trim(), shown);
        }
        let mut all = locked(&self.0);
        if value.len() >= SHORTEST && !all.iter().any(|(known, _)| known == value) {
            let in_json = weir_expr::json::quoted(value);
            let in_url = Escape::Url.apply(value);
            let in_json = &in_json[1..in_json.len() - 1];
            let spellings = BTreeSet::from([
                value.to_owned(),
                in_json.to_owned(),
                in_json.replace('/', "\\/"),
                in_url.replace("%20", "+"),
                in_url,
            ]);
            all.extend(spellings.into_iter().map(|spelling| (spelling, shown.to_owned())));
            all.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        }
    }

    /// Whether the name of a param, variable, header or setting says that its value is a secret.
    pub fn names_a_secret(name: &str) -> bool {
        names::names_a_secret(name)
    }

    /// Takes note of the secrets in a named value. Returns what to show in its place, if it has any.
    pub fn add_named(&self, name: &str, value: &Value) -> Option<String> {
        let text = value.to_string();
        // A truth hides nothing, and hiding it would garble every message that has the word.
        if matches!(value, Value::Null | Value::Bool(_)) || text.is_empty() {
            return None;
        }
        let known = locked(&self.0).iter().find(|(known, shown)| *known == text || *shown == text).cloned();
        if let Some((_, shown)) = known {
            return Some(shown);
        }
        if Secrets::names_a_secret(name) {
            self.add(&text, "***");
            return Some("***".into());
        }
        let passwords = passwords::anywhere(&text);
        for password in &passwords {
            self.add(&text[password.clone()], "***");
        }
        if passwords.is_empty() {
            return None;
        }
        // A password may be too short to be found by its value.
        let scrubbed = self.scrub(&text);
        Some(passwords::hidden(&scrubbed, passwords::anywhere(&scrubbed)))
    }

    /// As [`Secrets::add_named`].
    pub fn add_variable(&self, variable: &Variable) -> Option<String> {
        self.add_named(&variable.name, &variable.value)
    }

    /// Whether [`Secrets::scrub`] could change `text`.
    pub(crate) fn may_be_in(&self, text: &str) -> bool {
        text.contains("://") || locked(&self.0).iter().any(|(value, _)| text.contains(value))
    }

    /// `text` without any secret.
    pub fn scrub(&self, text: &str) -> String {
        let text = locked(&self.0).iter().fold(text.to_owned(), |text, (value, shown)| text.replace(value, shown));
        Secrets::hide_passwords(&text)
    }

    /// `text` with `***` for the password of each URL in it, and for the secrets of its query.
    pub fn hide_passwords(text: &str) -> String {
        if text.contains("://") { passwords::hidden(text, passwords::in_urls(text)) } else { text.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_passwords_are_hidden() {
        let secrets = Secrets::default();
        secrets.add("hunter2", "${env.KEY}");
        secrets.add("a/b c", "***");
        assert_eq!(secrets.scrub(r"a\/b c, a%2Fb+c"), "***, ***");
        assert_eq!(secrets.scrub("bad key hunter2"), "bad key ${env.KEY}");
        assert_eq!(secrets.scrub("at postgres://etl:p@ss/w@db/x failed"), "at postgres://etl:***@db/x failed");
        assert_eq!(secrets.scrub("postgres://db:5432/x?password=abc&a=1"), "postgres://db:5432/x?password=***&a=1");
        assert_eq!(secrets.scrub("postgres://etl:${env.P}@db/x"), "postgres://etl:${env.P}@db/x");
        assert_eq!(secrets.scrub("(https://h/x?page=2&api_key=abc): no"), "(https://h/x?page=2&api_key=***): no");
    }

    #[test]
    fn a_connection_string_gives_up_only_its_password() {
        let secrets = Secrets::default();
        let shown = |text: &str| secrets.add_named("dsn", &Value::Text(text.into()));
        assert_eq!(shown("host=db password='two words' port=1").unwrap(), "host=db password='***' port=1");
        assert_eq!(shown("Server=db;Pwd=é1;Port=1").unwrap(), "Server=db;Pwd=***;Port=1");
        assert_eq!(shown("host=db"), None);
        assert_eq!(secrets.scrub("refused two words"), "refused ***");
    }
}
