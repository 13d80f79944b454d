//! The params and variables under which state was saved.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_expr::syntax::is_name_char;

use crate::base::RecordId;
use crate::config::{Content, Node};
use crate::environment::Environment;
use crate::store::frame::Stored;

const SUFFIX: &str = ", for the params #";

/// A hash of each value, by its name. Secrets are left out, since a new password changes no row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Params(BTreeMap<String, RecordId>);

impl Stored for Params {
    const VERSION: u32 = 1;
}

impl Params {
    /// The params that a part of the app names, itself or through its connections.
    pub fn constants_of(node: &Node, environment: &Environment) -> Params {
        Params::of(node.to_json(), environment, false)
    }

    /// The params and variables that can change a flow's rows, and the process's shard. One that only says where the
    /// flow stops changes none.
    pub fn of_flow(node: &Node, stopping_blocks: &[std::ops::Range<usize>], environment: &Environment) -> Params {
        let mut text = String::new();
        write_scalars(node, stopping_blocks, &mut text);
        let mut params = Params::of(text, environment, true);
        params.0.insert("--shard".into(), RecordId::of(format!("{:?}", environment.shard).as_bytes()));
        params
    }

    fn of(mut text: String, environment: &Environment, with_variables: bool) -> Params {
        for (name, connection) in environment.connections.declared() {
            if text.contains(&weir_expr::json::quoted(name)) {
                text += &connection.to_json();
            }
        }
        let mut params = BTreeMap::new();
        for variable in environment.variables.0.iter().filter(|variable| with_variables || variable.is_constant) {
            let value = variable.value.to_string();
            if is_named_in(&text, &variable.name) && environment.secrets.scrub(&value) == value {
                params.insert(variable.name.clone(), RecordId::of(value.as_bytes()));
            }
        }
        Params(params)
    }

    /// What ends the name of state that is kept apart for these values; nothing if there are none.
    pub fn suffix(&self) -> String {
        let bytes: Vec<u8> = self.0.values().flat_map(|value| value.0).collect();
        if bytes.is_empty() { String::new() } else { format!("{SUFFIX}{:08x}", crc32fast::hash(&bytes)) }
    }

    pub fn suffix_of(name: &str) -> &str {
        name.rfind(SUFFIX).map_or("", |at| &name[at..])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names that both have, with different values.
    pub fn changed<'a>(&'a self, other: &Params) -> Vec<&'a str> {
        let differs = |name: &String, value: &RecordId| other.0.get(name).is_some_and(|theirs| theirs != value);
        self.0.iter().filter(|(name, value)| differs(name, value)).map(|(name, _)| name.as_str()).collect()
    }
}

/// Adds every scalar under `node` to `text`, as JSON, but for those of the blocks at `skipped`.
fn write_scalars(node: &Node, skipped: &[Range<usize>], text: &mut String) {
    if node.is_map() && skipped.contains(&node.at) {
        return;
    }
    if let Some(scalar) = node.as_text() {
        *text += &weir_expr::json::quoted(scalar);
    }
    if let Content::List(items) = &node.content {
        for item in items {
            write_scalars(item, skipped, text);
        }
    }
    for (.., value) in node.entries() {
        write_scalars(value, skipped, text);
    }
}

/// Whether `text` has `$name` or `${name}`.
fn is_named_in(text: &str, name: &str) -> bool {
    text.split('$').skip(1).any(|after| {
        let after = after.strip_prefix('{').map_or(after, str::trim_start);
        after.strip_prefix(name).is_some_and(|rest| !rest.starts_with(is_name_char))
    })
}

#[cfg(test)]
mod tests {
    use super::is_named_in;

    #[test]
    fn only_whole_names_count() {
        assert!(is_named_in("a == $day", "day") && is_named_in("in/${ day}.csv", "day"));
        assert!(!is_named_in("a == $days and day", "day") && !is_named_in("${env.day}", "day"));
    }
}
