//! Keeps the environment's values and URLs' passwords out of everything that Weir shows or stores.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::config::Escape;
use crate::locked;

/// Shorter values would match ordinary words and numbers. Weir's own messages show the template whatever its length.
const SHORTEST: usize = 4;

/// The secret values that a run has used, each with what to show in its place.
#[derive(Default)]
pub struct Secrets(Mutex<Vec<(String, String)>>);

impl Secrets {
    /// A server may echo a value as JSON or as a part of a URL, so those spellings are hidden too.
    pub fn add(&self, value: &str, shown: &str) {
        let mut all = locked(&self.0);
        if value.len() >= SHORTEST && !all.iter().any(|(known, _)| known == value) {
            let (in_json, in_url) = (weir_expr::json::quoted(value), Escape::Url.apply(value));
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

    /// Whether [`Secrets::scrub`] could change `text`.
    pub(crate) fn may_be_in(&self, text: &str) -> bool {
        text.contains("://") || locked(&self.0).iter().any(|(value, _)| text.contains(value))
    }

    /// `text` without any secret.
    pub fn scrub(&self, text: &str) -> String {
        let text = locked(&self.0).iter().fold(text.to_owned(), |text, (value, shown)| text.replace(value, shown));
        Secrets::hide_passwords(&text)
    }

    /// `text` with `***` for the password of each URL in it.
    pub fn hide_passwords(text: &str) -> String {
        let hide = |word: &str| {
            let mut word = word.to_owned();
            let mut blank = |from: usize, to: usize| {
                if from < to && !word[from..to].starts_with("${") {
                    word.replace_range(from..to, "***");
                }
                word.clone()
            };
            let mut now = blank(0, 0);
            if let Some(from) = now.find("password=").map(|at| at + "password=".len()) {
                now = blank(
                    from,
                    now[from..].find('&').map_or(now.trim_end().trim_end_matches("):").len(), |len| from + len),
                );
            }
            let user = now.find("://").map(|at| at + 3);
            let colon = user
                .and_then(|user| now[user..].find([':', '/']).map(|len| user + len))
                .filter(|&at| now[at..].starts_with(':'));
            match colon.zip(now.rfind('@')) {
                Some((colon, at)) => blank(colon + 1, at),
                None => now,
            }
        };
        if text.contains("://") {
            text.split_inclusive(char::is_whitespace).map(hide).collect()
        } else {
            text.to_owned()
        }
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
    }
}
