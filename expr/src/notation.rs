//! How a file spells its numbers and dates.

use std::borrow::Cow;

/// A source's `decimal`, `thousands` and `date_format`. It travels with the source's untyped text.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Notation {
    pub decimal: Option<char>,
    pub thousands: Option<char>,
    pub date_format: Option<String>,
}

impl Notation {
    /// A number with a plain point and no grouping, or nothing if its marks are out of place or could mean two things.
    pub(crate) fn plain_number<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        let text = text.trim();
        let point = self.decimal.unwrap_or(if self.thousands == Some('.') { ',' } else { '.' });
        let (whole, fraction) = text.split_once(point).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
        let groups_by = |mark: char| match self.thousands {
            Some(thousands) => mark == thousands || (thousands == ' ' && mark.is_whitespace()),
            // One comma alone may be a decimal mark; beside a point or another comma it cannot be.
            None => {
                mark.is_whitespace()
                    || mark == '\''
                    || (mark == ',' && (fraction.is_some() || whole.matches(',').count() > 1))
            }
        };
        if point == '.' && !whole.contains(groups_by) && !whole.starts_with('−') {
            return Some(Cow::Borrowed(text));
        }
        let digits = whole.strip_prefix(['-', '+', '−']).unwrap_or(whole);
        let mut groups = digits.split(groups_by);
        let first = groups.next()?;
        let well_grouped = first.len() == digits.len()
            || ((1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(|group| group.len() == 3));
        if !well_grouped || digits.replace(groups_by, "").contains('.') {
            return None;
        }
        let sign = if whole.starts_with(['-', '−']) { "-" } else { "" };
        let fraction = fraction.map_or(String::new(), |digits| format!(".{digits}"));
        Some(Cow::Owned(format!("{sign}{}{fraction}", digits.replace(groups_by, ""))))
    }
}
