//! How names are matched, and how values are quoted in messages.

use std::sync::{Arc, OnceLock};

/// Where a source's reader reports the names that its first header has more than once.
#[derive(Clone, Default)]
pub struct RepeatedNames(Arc<OnceLock<Vec<String>>>);

impl RepeatedNames {
    pub fn report(&self, names: Vec<String>) {
        self.0.get_or_init(|| names);
    }

    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(self).0.get().cloned().unwrap_or_default()
    }
}

/// Whether two names are the same but for case and surrounding spaces.
pub fn same_name(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}

/// Finds a name exactly, else ignoring case and surrounding spaces. Two loose matches are no match.
pub fn find_name<'a>(mut names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    let mut loose = names.clone().enumerate().filter(|(_, name)| same_name(name, wanted));
    names.position(|name| name == wanted).or_else(|| loose.next().filter(|_| loose.next().is_none()).map(|(at, _)| at))
}

/// Advice that names the nearest known name, if one is near.
pub fn did_you_mean<'a>(names: impl IntoIterator<Item = &'a str>, wanted: &str) -> Option<String> {
    let wanted = wanted.to_lowercase();
    let distances = names.into_iter().map(|name| (strsim::osa_distance(&name.to_lowercase(), &wanted), name));
    let (distance, name) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= (wanted.len() / 3).max(1) && distance < wanted.len()).then(|| format!("did you mean `{name}`?"))
}

/// A user's value for a message: quoted, escaped, and cut if long.
pub fn shown(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}
