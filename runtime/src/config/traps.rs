//! The ways in which YAML misreads a formula, each with its fix.

use std::ops::Range;

use super::{Content, Diagnostic, Node};

fn quoted(formula: &str) -> String {
    format!("put the whole value in quotes: '{}'", formula.trim().replace('\'', "''"))
}

fn as_written(text: &str, at: Range<usize>) -> Node {
    Node { content: Content::Scalar { text: text[at.clone()].to_owned(), quoted: false, start: Some(at.start) }, at }
}

/// The end of the formula that starts at `start`: its line's end, or a comma or bracket outside its own brackets.
fn formula_end(text: &str, start: usize) -> usize {
    let mut depth = 0;
    let mut quote = None;
    for (at, c) in text[start..].char_indices() {
        match (c, quote) {
            ('\n' | '\r', _) => return start + at,
            (_, Some(open)) => quote = (c != open).then_some(open),
            ('"' | '\'', _) => quote = Some(c),
            ('(' | '[' | '{', _) => depth += 1,
            (',' | ')' | ']' | '}', _) if depth == 0 => return start + at,
            (')' | ']' | '}', _) => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

/// Explains a syntax error by the formula on its line, where one looks like the cause.
pub(super) fn explain(text: &str, at: usize, parser_message: &str) -> Diagnostic {
    let line_start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    for (colon, _) in line.match_indices(": ") {
        let start = line_start + colon + 2;
        let value = start..formula_end(text, start);
        let formula = text[value.clone()].trim();
        if let Some(inside) = inside_quotes(formula) {
            if inside.contains('\\') {
                let cause = "YAML reads a backslash inside double quotes as its own escape";
                return Diagnostic::error(&value, cause).help(quoted(inside));
            }
        } else if value.end >= at
            && let Some(cause) = misreading(formula)
        {
            return Diagnostic::error(&value, cause).help(quoted(formula));
        }
    }
    Diagnostic::error(&(at..at), format!("this is not valid YAML: {parser_message}"))
}

/// What a value holds, if it is one quoted string and nothing more.
fn inside_quotes(value: &str) -> Option<&str> {
    let rest = value.strip_prefix(['"', '\''])?;
    if rest.is_empty() {
        return Some(rest);
    }
    let (inside, after) = rest.split_once(&value[..1])?;
    after.is_empty().then_some(inside)
}

/// How YAML misreads a formula that is not wholly in quotes, if it does.
fn misreading(formula: &str) -> Option<&'static str> {
    if formula.starts_with(['{', '[']) {
        None
    } else if formula.starts_with(['"', '\'']) {
        Some("YAML ends the value at its first closing quote")
    } else if formula.starts_with('!') {
        Some("YAML reads a leading `!` as a tag")
    } else if formula.contains('?') && formula.contains(": ") {
        Some("YAML reads the `: ` of an unquoted `a ? b : c` as the start of a map")
    } else if formula.contains("${") {
        Some("YAML reads the braces of an unquoted `${…}` as a map")
    } else if formula.contains(',') {
        Some("YAML cuts a formula at a comma inside `{}` or `[]`")
    } else if formula.starts_with(['*', '&', '%', '@', '`']) || formula.contains(['[', '{']) {
        Some("YAML reads this value's signs as its own")
    } else {
        None
    }
}

/// Reports a formula whose leading `!` was read as a tag, and gives it back whole.
pub(super) fn restore_tag(text: &str, at: &Range<usize>, is_empty: bool, found: &mut Vec<Diagnostic>) -> Node {
    let searched = if is_empty { at.end } else { at.start };
    let start = text[..searched].rfind('!').unwrap_or(at.start);
    let start = text[..start].trim_end_matches('!').len();
    let whole = start..formula_end(text, start);
    let fix = format!("{}, or write `not`", quoted(&text[whole.clone()]));
    found.push(Diagnostic::error(&whole, "YAML reads a leading `!` as a tag").help(fix));
    as_written(text, whole)
}

/// Reports a formula that a comma inside `{}` or `[]` has cut, and joins it again. Returns where it really ends.
fn rejoin_formula(text: &str, node: &mut Node, found: &mut Vec<Diagnostic>) -> Option<usize> {
    let is_plain = node.as_text().is_some_and(|value| !value.is_empty() && !node.is_quoted());
    if !is_plain || !text[node.at.end..].trim_start().starts_with(',') {
        return None;
    }
    let end = formula_end(text, node.at.start);
    let whole = node.at.start..end;
    let formula = text[whole.clone()].trim_end();
    if formula.len() <= node.at.len() || !formula.contains(['(', '"']) {
        return None;
    }
    found.push(Diagnostic::error(&whole, "YAML cuts a formula at a comma inside `{}` or `[]`").help(quoted(formula)));
    *node = as_written(text, whole);
    Some(end)
}

pub(super) fn rejoin_list(text: &str, items: &mut Vec<Node>, found: &mut Vec<Diagnostic>) {
    let mut rejoined = 0..0;
    items.retain_mut(|item| {
        let is_fragment = rejoined.contains(&item.at.start);
        if !is_fragment && let Some(end) = rejoin_formula(text, item, found) {
            rejoined = item.at.start..end;
        }
        !is_fragment
    });
}

pub(super) fn rejoin_map(text: &str, entries: &mut Vec<(Node, Node)>, found: &mut Vec<Diagnostic>) {
    let mut rejoined = 0..0;
    entries.retain_mut(|(key, value)| {
        let is_fragment = rejoined.contains(&key.at.start);
        if !is_fragment && let Some(end) = rejoin_formula(text, value, found) {
            rejoined = value.at.start..end;
        }
        !is_fragment
    });
}
