//! SQL as text: names, and the `$name`s in users' statements.

use weir_expr::{did_you_mean, syntax::is_name_char};
use weir_runtime::Variables;

use super::engine::Query;

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A user's statement with numbered placeholders for its `$name`s.
pub(super) struct Statement {
    pub text: String,
    /// From placeholder 1 on.
    pub names: Vec<String>,
    /// Whether a `;` parts it in two.
    pub is_several: bool,
}

/// The length of the string, quoted name or comment that `rest` starts with, or else of its first character.
fn token_len(rest: &str, before: &str) -> usize {
    let past = |from: usize, end: &str| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
    let tag = rest
        .strip_prefix('$')
        .and_then(|after| after.find(|c| !is_name_char(c)).filter(|&len| after[len..].starts_with('$')));
    match (rest.as_bytes(), tag) {
        ([b'\'', inner @ ..], _)
            if before.strip_suffix(['e', 'E']).is_some_and(|word| !word.ends_with(is_name_char)) =>
        {
            let mut is_escaped = false;
            let closes = |&byte: &u8| {
                !std::mem::replace(&mut is_escaped, false)
                    && (byte == b'\'' || {
                        is_escaped = byte == b'\\';
                        false
                    })
            };
            inner.iter().position(closes).map_or(rest.len(), |at| at + 2)
        }
        ([b'\'' | b'"' | b'`', ..], _) => past(1, &rest[..1]),
        ([b'-', b'-', ..], _) => past(2, "\n"),
        ([b'/', b'*', ..], _) => past(2, "*/"),
        (_, Some(len)) if !before.ends_with(is_name_char) => past(len + 2, &rest[..len + 2]),
        _ => rest.chars().next().map_or(0, char::len_utf8),
    }
}

impl Statement {
    /// Strings, quoted names and comments are left as they are. A last `;` goes, so that it can stand inside a query.
    pub fn parse(sql: &str, placeholder: char) -> Statement {
        let (mut statement, mut at, mut end) =
            (Statement { text: String::new(), names: Vec::new(), is_several: false }, 0, None);
        while at < sql.len() {
            let (before, rest) = sql.split_at(at);
            let token = &rest[..token_len(rest, before)];
            if token == ";" {
                end.get_or_insert(statement.text.len());
            } else if !(token.trim().is_empty() || token.starts_with("--") || token.starts_with("/*")) {
                statement.is_several |= end.take().is_some();
            }
            let name = (token == "$" && !before.ends_with(is_name_char))
                .then(|| rest[1..].split(|c| !is_name_char(c)).next())
                .flatten();
            match name.filter(|name| !name.is_empty()) {
                Some(name) => {
                    let number =
                        statement.names.iter().position(|known| known == name).unwrap_or(statement.names.len());
                    statement.names.extend((number == statement.names.len()).then(|| name.to_owned()));
                    statement.text += &format!("{placeholder}{}", number + 1);
                    at += 1 + name.len();
                }
                None => {
                    statement.text += token;
                    at += token.len();
                }
            }
        }
        statement.text.truncate(end.unwrap_or(statement.text.len()));
        // It may end in a comment.
        statement.text.push('\n');
        statement
    }

    pub fn bound(&self, variables: &Variables) -> Result<Query, String> {
        let value = |name: &String| {
            variables.get(name).map(|variable| variable.value.clone()).ok_or_else(|| unknown_name(name, variables))
        };
        Ok(Query { text: self.text.clone(), params: self.names.iter().map(value).collect::<Result<_, _>>()? })
    }

    /// Its first word, in capitals.
    pub fn verb(&self) -> String {
        let mut rest = self.text.trim_start_matches(|c: char| c.is_whitespace() || c == ';');
        while rest.starts_with("--") || rest.starts_with("/*") {
            rest = rest[token_len(rest, "")..].trim_start();
        }
        rest.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty()).unwrap_or_default().to_uppercase()
    }
}

pub(super) fn unknown_name(name: &str, variables: &Variables) -> String {
    let help = did_you_mean(variables.names(), name).map_or(String::new(), |help| format!("; {help}"));
    format!("there is no param or variable `${name}`{help}")
}

/// A table's name in parts, less their quotes: `sales."Q1.2"` has two.
pub(super) fn name_parts(name: &str) -> Vec<String> {
    let (mut parts, mut is_quoted, mut chars) = (vec![String::new()], false, name.chars().peekable());
    while let (Some(c), Some(part)) = (chars.next(), parts.last_mut()) {
        match c {
            '"' if is_quoted && chars.next_if_eq(&'"').is_some() => part.push('"'),
            '"' if is_quoted || part.is_empty() => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(String::new()),
            c => part.push(c),
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_bound_only_outside_strings_and_comments() {
        let sql = "select $a, '$b', \"$c\", E'\\'$d', $x$ $e $x$, t$f, $g, $a -- $h\n /* $i; */; -- end";
        let statement = Statement::parse(sql, '?');
        assert_eq!(statement.text, "select ?1, '$b', \"$c\", E'\\'$d', $x$ $e $x$, t$f, ?2, ?1 -- $h\n /* $i; */\n");
        assert_eq!((statement.names, statement.is_several), (vec!["a".to_owned(), "g".to_owned()], false));
        assert_eq!(Statement::parse("/* done */ -- now\n commit", '$').verb(), "COMMIT");
        assert!(Statement::parse("delete from a; delete from b", '$').is_several);
    }

    #[test]
    fn a_dot_inside_quotes_parts_no_name() {
        assert_eq!(name_parts(r#"sales."Q1.""2""#), ["sales", "Q1.\"2"]);
    }
}
