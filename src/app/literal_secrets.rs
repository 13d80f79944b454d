//! Finds the secrets that are written in an app file itself, so that what quotes the file can leave them out.

use std::ops::Range;

use weir_expr::did_you_mean;
use weir_runtime::Secrets;
use weir_runtime::config::{Content, Node, parse};
use weir_runtime::passwords::{self, words};

/// Maps whose keys are names that the user chose for something other than a value.
const NAMED: [&str; 2] = ["flows", "connections"];
/// Maps whose values are formulas or names of fields.
const FORMULAS: [&str; 8] = ["set", "fields", "types", "match", "assign", "issues", "require", "by"];
const SCHEMES: [&str; 3] = ["Bearer", "Basic", "Token"];
const QUOTES: [char; 2] = ['"', '\''];

/// How much of a value is secret.
#[derive(Clone, Copy, PartialEq)]
enum Secrecy {
    /// Only what looks like a secret, such as `password=…`.
    ByForm,
    /// It is a formula, whose strings are.
    Strings,
    /// All but its `${…}`.
    Whole,
}

fn holds_credentials(key: &str) -> bool {
    ["auth", "headers", "header"].contains(&key)
}

fn is_secret_flag(word: &str) -> bool {
    word.starts_with('-') && !word.contains('=') && Secrets::names_a_secret(word)
}

fn secrecy_of(owner: &str, key: &str, value: &Node) -> Secrecy {
    // The line of a misspelled setting is the very one that a check shows.
    let is_setting = !FORMULAS.contains(&owner) && !["params", "variables"].contains(&owner);
    let is_near = |names: &[&'static str]| is_setting && did_you_mean(names.iter().copied(), key).is_some();
    let is_secret = if value.is_map() {
        holds_credentials(key) || is_near(&["auth", "headers"])
    } else {
        Secrets::names_a_secret(key) || is_near(&["password", "token", "bearer", "webhook"])
    };
    if !is_secret || NAMED.contains(&owner) || value.is_null() || value.as_flag().is_some() {
        Secrecy::ByForm
    } else if FORMULAS.contains(&owner) {
        Secrecy::Strings
    } else {
        Secrecy::Whole
    }
}

/// Visits each scalar of `node`, which is the value of `key`.
fn each_scalar(node: &mut Node, key: &str, secrecy: Secrecy, visit: &mut impl FnMut(&mut Node, Secrecy)) {
    match &mut node.content {
        Content::Scalar { .. } => visit(node, secrecy),
        Content::List(items) => {
            let mut before = String::new();
            for item in items {
                let text = item.as_text().unwrap_or_default().to_owned();
                let is_login = ["-u", "--user"].contains(&before.as_str()) && text.contains(':');
                let own = if is_login || is_secret_flag(&before) { Secrecy::Whole } else { secrecy };
                each_scalar(item, "", own, visit);
                before = text;
            }
        }
        Content::Map(entries) => {
            for (name, value) in entries {
                let name = name.as_text().unwrap_or_default();
                let own = if secrecy == Secrecy::Whole { secrecy } else { secrecy_of(key, name, value) };
                each_scalar(value, name, own, visit);
            }
        }
    }
}

/// The words of `text[part]`, less its templates and the scheme before a token.
fn literal_words(text: &str, part: Range<usize>) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut start = part.start;
    while start < part.end {
        let rest = &text[start..part.end];
        let template = rest.find("${").and_then(|open| Some(open..open + rest[open..].find('}')? + 1));
        let template = template.unwrap_or(rest.len()..rest.len());
        let literal = words(&rest[..template.start]).filter(|(_, word)| !SCHEMES.contains(word));
        found.extend(literal.map(|(at, word)| start + at..start + at + word.len()));
        start += template.end;
    }
    found
}

/// Passwords, and the words that follow `Bearer`, `--token`, `X-Api-Key:` or SQL's `PASSWORD`.
fn by_form(text: &str) -> Vec<Range<usize>> {
    let mut found = passwords::anywhere(text);
    let mut is_due = false;
    let mut follows_password = false;
    for (at, word) in words(text) {
        let bare = word.trim_start_matches(['"', '\'', '[', '{']);
        if (is_due && word != "-" && !SCHEMES.contains(&bare)) || (follows_password && word.starts_with(QUOTES)) {
            let start = at + word.len() - bare.len();
            let value = bare.trim_end_matches(['"', '\'', ']', '}', ',']);
            if !word.contains("${") {
                found.extend(literal_words(text, start..start + value.len()));
            }
        }
        let is_header = bare.strip_suffix(':').is_some_and(|name| {
            (name.contains('-') || name.eq_ignore_ascii_case("authorization")) && Secrets::names_a_secret(name)
        });
        is_due = bare == "Bearer" || is_header || is_secret_flag(bare) || (is_due && SCHEMES.contains(&bare));
        follows_password = bare.eq_ignore_ascii_case("password");
    }
    found
}

/// The parts of a scalar, `text[part]`, that its place makes secret.
fn by_place(text: &str, part: Range<usize>, secrecy: Secrecy) -> Vec<Range<usize>> {
    let value = &text[part.clone()];
    match (secrecy, value.find(QUOTES).zip(value.rfind(QUOTES))) {
        (Secrecy::Whole, _) => literal_words(text, part),
        (Secrecy::Strings, Some((first, last))) => literal_words(text, part.start + first + 1..part.start + last),
        _ => Vec::new(),
    }
}

/// For text that is not valid YAML: all that follows a secret's key on its line, or is indented under it.
fn by_lines(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut start = 0;
    let mut secret_indent = None;
    for line in text.split_inclusive('\n') {
        let indent = line.len() - line.trim_start().len();
        if !line.trim().is_empty() && secret_indent.is_some_and(|secret| indent <= secret) {
            secret_indent = None;
        }
        let ends_secret_key = |colon: &usize| {
            let key = line[..*colon].trim_end_matches(QUOTES).rsplit([' ', '{', ',', '"', '\'']).next();
            key.is_some_and(|key| holds_credentials(key) || Secrets::names_a_secret(key))
        };
        if secret_indent.is_some() {
            found.extend(literal_words(text, start..start + line.len()));
        } else if let Some(colon) = line.match_indices(':').map(|(at, _)| at).find(ends_secret_key) {
            found.extend(literal_words(text, start + colon + 1..start + line.len()));
            secret_indent = Some(indent);
        }
        start += line.len();
    }
    found
}

/// The places of the secrets in an app file's text, which need not be valid. They may overlap.
pub(super) fn secret_places(text: &str) -> Vec<Range<usize>> {
    let mut found = by_form(text);
    let Ok(mut root) = parse(text, &mut Vec::new()) else { return [found, by_lines(text)].concat() };
    each_scalar(&mut root, "", Secrecy::ByForm, &mut |scalar, secrecy| {
        let Some(written) = text.get(scalar.at.clone()) else { return };
        let quotes = usize::from(written.len() > 1 && written.starts_with(QUOTES) && written.ends_with(QUOTES));
        found.extend(by_place(text, scalar.at.start + quotes..scalar.at.end - quotes, secrecy));
    });
    found
}

/// A copy for showing, with `***` for each secret that is written in it.
pub(crate) fn without_secrets(node: &Node) -> Node {
    let mut copy = node.clone();
    each_scalar(&mut copy, "", Secrecy::ByForm, &mut |scalar, secrecy| {
        if let Content::Scalar { text, .. } = &mut scalar.content {
            *text = passwords::hidden(text, [by_form(text), by_place(text, 0..text.len(), secrecy)].concat());
        }
    });
    copy
}
