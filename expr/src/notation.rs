//! How a file spells its numbers and dates.

use serde::{Deserialize, Serialize};

use crate::Decimal;

/// A source's `decimal`, `thousands` and `date_format`. It travels with the source's untyped text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notation {
    pub decimal: Option<char>,
    pub thousands: Option<char>,
    pub date_format: Option<String>,
    /// It follows from the file, so it is not stored.
    #[serde(skip)]
    pub seen_mark: SeenMark,
}

/// The decimal mark of a file's first numbers. It never decides what a number is, only that one is ambiguous.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum SeenMark {
    #[default]
    None,
    /// There are decimal commas, so `1.234` may be over a thousand.
    Comma,
    /// There are only numbers like `1.234`, read with a decimal point. A decimal comma would put them in doubt.
    UnsurePoint,
}

impl SeenMark {
    pub fn among<'a>(texts: impl Iterator<Item = &'a str>) -> SeenMark {
        let mut commas = 0;
        let mut points = 0;
        let mut unsure_points = 0;
        let is_marked_number = |text: &&str| {
            let is_numeric = |byte: u8| !byte.is_ascii_alphabetic();
            text.bytes().all(is_numeric) && text.bytes().any(|byte| byte == b',' || byte == b'.')
        };
        for text in texts.filter(is_marked_number) {
            let (_, digits) = without_sign(text);
            let is_number = |plain: &str| Decimal::parse(plain.as_bytes()).is_some();
            if !is_number(digits) && !Notation::default().plain_number(text).is_some_and(|plain| is_number(&plain)) {
                continue;
            }
            if is_one_group(digits, '.') {
                unsure_points += 1;
            } else if decimal_mark_of(digits) == ',' {
                commas += 1;
            } else {
                points += 1;
            }
        }
        if commas > 0 && commas >= points {
            SeenMark::Comma
        } else if points == 0 && unsure_points > 0 {
            SeenMark::UnsurePoint
        } else {
            SeenMark::None
        }
    }
}

/// Whether a number is negative, and the rest of it. Accountants write -5 as `(5)` or `5-`.
fn without_sign(text: &str) -> (bool, &str) {
    let text = text.trim();
    let in_brackets = || text.strip_prefix('(')?.strip_suffix(')');
    match text.strip_prefix(['-', '−']).or_else(|| text.strip_suffix(['-', '−'])).or_else(in_brackets) {
        Some(digits) => (true, digits),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn is_digits(text: &str, count: std::ops::RangeInclusive<usize>) -> bool {
    count.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether these are the groups of a whole number: threes, or twos before the last three as in India.
fn are_groups(groups: &[&str]) -> bool {
    let [first, middle @ .., last] = groups else { return false };
    let are_of = |size: usize| is_digits(first, 1..=size) && middle.iter().all(|group| is_digits(group, size..=size));
    !first.starts_with('0') && is_digits(last, 3..=3) && (are_of(3) || are_of(2))
}

/// Whether `mark` could as well part thousands as start a fraction, as in `1,234`.
fn is_one_group(digits: &str, mark: char) -> bool {
    digits.split_once(mark).is_some_and(|(first, last)| are_groups(&[first, last]))
}

/// The decimal mark by a number's own marks: the last one, unless that comes twice and so parts groups.
fn decimal_mark_of(digits: &str) -> char {
    let Some(last) = digits.chars().rfind(|c| matches!(c, '.' | ',')) else { return '.' };
    let other = if last == '.' { ',' } else { '.' };
    if digits.matches(last).count() > 1 { other } else { last }
}

impl Notation {
    pub(crate) fn states_marks(&self) -> bool {
        self.decimal.is_some() || self.thousands.is_some()
    }

    /// `None` if the number could be read two ways.
    fn decimal_mark(&self, digits: &str) -> Option<char> {
        if self.states_marks() {
            return Some(self.decimal.unwrap_or(if self.thousands == Some('.') { ',' } else { '.' }));
        }
        let mark = decimal_mark_of(digits);
        let is_ambiguous = match self.seen_mark {
            SeenMark::None => is_one_group(digits, ','),
            SeenMark::Comma => is_one_group(digits, ',') || is_one_group(digits, '.'),
            SeenMark::UnsurePoint => mark == ',',
        };
        (!is_ambiguous).then_some(mark)
    }

    /// A number with a plain point and no grouping, or nothing if its marks are out of place or could mean two things.
    pub(crate) fn plain_number(&self, text: &str) -> Option<String> {
        let (is_negative, digits) = without_sign(text);
        if digits.starts_with(['-', '+']) {
            return None;
        }
        let point = self.decimal_mark(digits)?;
        let (whole, fraction) = digits.split_once(point).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
        let groups_by = |mark: char| match self.thousands {
            Some(thousands) => mark == thousands || (thousands == ' ' && mark.is_whitespace()),
            // One point or comma alone may be meant as a decimal mark; beside that mark or its like it cannot be.
            None if mark == '.' || mark == ',' => fraction.is_some() || whole.matches(mark).count() > 1,
            None => mark.is_whitespace() || mark == '\'' || mark == '’',
        };
        let mut plain = String::from(if is_negative { "-" } else { "" });
        match whole.chars().find(|&mark| groups_by(mark)) {
            Some(mark) => {
                let groups: Vec<&str> = whole.split(mark).collect();
                if !are_groups(&groups) {
                    return None;
                }
                plain.extend(groups);
            }
            None if whole.contains(['.', ',']) => return None,
            None => plain.push_str(whole),
        }
        if let Some(fraction) = fraction {
            // `5,` and `,5` are as likely parts of a list.
            if point == ',' && !self.states_marks() && (whole.is_empty() || fraction.is_empty()) {
                return None;
            }
            plain.push('.');
            plain.push_str(fraction);
        }
        Some(plain)
    }

    /// Why a text is not a number, and what to do about it.
    #[cold]
    pub(crate) fn why_no_number(&self, text: &str) -> String {
        let is_numeric = |c: char| c.is_ascii_digit() || c.is_whitespace() || "+-−.,'()".contains(c);
        let has_digit = text.contains(|c: char| c.is_ascii_digit());
        let extra = text.trim_matches(is_numeric);
        if has_digit && !extra.is_empty() && !extra.contains(is_numeric) && !is_inside(text, extra) {
            let (what, scale) = match extra {
                "%" => ("a percent sign", ", and divide by 100 for a share"),
                _ if extra.contains(is_currency_sign) => ("the currency sign", ""),
                _ => ("the text", ""),
            };
            return format!(
                "is not a number: it has {what} `{extra}`; leave the field out of `types` and convert it with \
                 Decimal(Replace(FIELD, \"{extra}\", \"\")){scale}"
            );
        }
        if has_digit && extra.is_empty() && text.contains([',', '.']) {
            if self.states_marks() {
                return "is not a number by the file's `decimal` and `thousands`; check that both are right".into();
            }
            let advice = r#"say which with `decimal: ","` or `thousands: ","` beside the file"#;
            let (_, digits) = without_sign(text);
            if self.seen_mark != SeenMark::None && !is_one_group(digits, ',') && self.decimal_mark(digits).is_none() {
                return "is ambiguous: the file has decimal commas, and points that may part thousands; give `decimal` \
                        and `thousands` beside the file"
                    .into();
            }
            return format!("is ambiguous: its marks may be decimal or thousands separators; {advice}");
        }
        let word = text.trim().to_lowercase();
        let cause = match word.trim_start_matches(['-', '+']) {
            "nan" | "inf" | "infinity" => " that this type holds; use the type float, or list it under `nulls`",
            "" | "na" | "n/a" | "null" | "none" | ".." | "\\n" => "; if it means no value, list it under `nulls`",
            _ if word.starts_with('#') => " but a spreadsheet's error; fix its formula, or list it under `nulls`",
            _ if word.contains(|c: char| c.is_numeric() && !c.is_ascii()) => ": its digits must be the plain 0 to 9",
            _ => "",
        };
        format!("is not a number{cause}")
    }
}

/// Whether `part` has digits on both sides of it in `text`.
fn is_inside(text: &str, part: &str) -> bool {
    let has_digit = |side: &str| side.contains(|c: char| c.is_ascii_digit());
    text.split_once(part).is_some_and(|(before, after)| has_digit(before) && has_digit(after))
}

fn is_currency_sign(c: char) -> bool {
    matches!(c, '$' | '¢'..='¥' | '฿' | '\u{20a0}'..='\u{20c0}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_with_one_meaning_is_read() {
        for (text, plain) in [
            ("(45.10)", "-45.10"),
            ("45.10-", "-45.10"),
            ("(1,234.5)", "-1234.5"),
            ("1234,50", "1234.50"),
            ("0,123", "0.123"),
            ("1234,567", "1234.567"),
            ("1.234,5", "1234.5"),
            ("1.234.567", "1234567"),
            ("1\u{a0}234,5", "1234.5"),
            ("12,34,567", "1234567"),
            ("1.234", "1.234"),
        ] {
            assert_eq!(Notation::default().plain_number(text).as_deref(), Some(plain), "{text}");
        }
    }

    #[test]
    fn any_other_is_not() {
        for text in ["1,234", "(1,234)", "1,2,3", "1.2.3", "23.04.2024", "(-5)", "--5", "5,", "1,234 567.8", "12,34.5"]
        {
            assert_eq!(Notation::default().plain_number(text), None, "{text}");
        }
    }

    #[test]
    fn decimal_commas_and_points_that_may_part_thousands_do_not_mix() {
        let after = |seen: [&str; 2]| Notation { seen_mark: SeenMark::among(seen.into_iter()), ..Notation::default() };
        assert_eq!(after(["12,5", "1.234"]).plain_number("1.234"), None);
        assert_eq!(after(["7", "1.234"]).plain_number("12,5"), None);
        assert!(after(["7.5", "Ann, Bo"]).plain_number("1.234").is_some());
    }
}
