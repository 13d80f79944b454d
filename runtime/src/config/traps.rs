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
    let (mut depth, mut quote) = (0, None);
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
pub(super) fn explain(text: &str, at: usize, said: &str) -> Diagnostic {
    let line_start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    let values = line.match_indices(": ").map(|(colon, _)| line_start + colon + 2);
    let mut values = values
        .map(|start| start..formula_end(text, start))
        .filter(|value| !text[value.clone()].trim_start().starts_with(['{', '[']));
    let blamed = values.find_map(|value| {
        let formula = text[value.clone()].trim();
        let is_whole_string =
            formula.strip_prefix(['"', '\'']).is_some_and(|rest| rest.find(&formula[..1]) == rest.len().checked_sub(1));
        let cause = match () {
            _ if is_whole_string && formula.contains('\\') => {
                "YAML reads a backslash inside double quotes as its own escape"
            }
            _ if is_whole_string || value.end < at => return None,
            _ if formula.starts_with(['"', '\'']) => "YAML ends the value at its first closing quote",
            _ if formula.starts_with('!') => "YAML reads a leading `!` as a tag",
            _ if formula.contains('?') && formula.contains(": ") => {
                "YAML reads the `: ` of an unquoted `a ? b : c` as the start of a map"
            }
            _ if formula.contains("${") => "YAML reads the braces of an unquoted `${…}` as a map",
            _ if formula.contains(',') => "YAML cuts a formula at a comma inside `{}` or `[]`",
            _ if formula.starts_with(['*', '&', '%', '@', '`']) || formula.contains(['[', '{']) => {
                "YAML reads this value's signs as its own"
            }
            _ => return None,
        };
        Some(Diagnostic::error(&value, cause).help(quoted(if is_whole_string {
            &formula[1..formula.len() - 1]
        } else {
            formula
        })))
    });
    blamed.unwrap_or_else(|| Diagnostic::error(&(at..at), format!("this is not valid YAML: {said}")))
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

/// Reports a formula that a comma inside `{}` or `[]` has cut, and mends it. Returns where it really ends.
fn mend_cut(text: &str, node: &mut Node, found: &mut Vec<Diagnostic>) -> Option<usize> {
    let is_plain = node.as_text().is_some_and(|value| !value.is_empty() && !node.is_quoted());
    let end =
        (is_plain && text[node.at.end..].trim_start().starts_with(',')).then(|| formula_end(text, node.at.start))?;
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
    let mut mended = 0..0;
    items.retain_mut(|item| {
        let is_debris = mended.contains(&item.at.start);
        if !is_debris && let Some(end) = mend_cut(text, item, found) {
            mended = item.at.start..end;
        }
        !is_debris
    });
}

pub(super) fn rejoin_map(text: &str, entries: &mut Vec<(Node, Node)>, found: &mut Vec<Diagnostic>) {
    let mut mended = 0..0;
    entries.retain_mut(|(key, value)| {
        let is_debris = mended.contains(&key.at.start);
        if !is_debris && let Some(end) = mend_cut(text, value, found) {
            mended = value.at.start..end;
        }
        !is_debris
    });
}
