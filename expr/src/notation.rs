//! How a file spells its numbers and dates.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A source's `decimal`, `thousands` and `date_format`. It travels with the source's untyped text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

/// The notation of each text of a column. Texts from different sources can meet in one, and each keeps its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notations {
    All(Option<Arc<Notation>>),
    /// Those past its end have none.
    Each(Vec<Option<Arc<Notation>>>),
}

impl Default for Notations {
    fn default() -> Notations {
        Notations::All(None)
    }
}

impl Notations {
    #[inline]
    pub fn get(&self, at: usize) -> Option<&Arc<Notation>> {
        match self {
            Notations::All(notation) => notation.as_ref(),
            Notations::Each(each) => each.get(at)?.as_ref(),
        }
    }

    pub fn take(&self, places: &[u32]) -> Notations {
        match self {
            Notations::All(_) => self.clone(),
            Notations::Each(_) => Notations::Each(places.iter().map(|&at| self.get(at as usize).cloned()).collect()),
        }
    }

    /// Gives `places`, in a column that has `len` texts so far, the notations of `other`'s texts in turn.
    pub(crate) fn put(&mut self, len: usize, places: impl Iterator<Item = usize>, other: &Notations) {
        match (&*self, other) {
            (Notations::All(ours), Notations::All(theirs)) if ours == theirs || len == 0 => *self = other.clone(),
            (Notations::All(ours), _) => {
                *self = Notations::Each(vec![ours.clone(); len]);
                self.put(len, places, other);
            }
            _ => places.enumerate().for_each(|(at, place)| self.set(place, other.get(at))),
        }
    }

    /// Sets one text's notation, where all have their own or none has any.
    #[inline]
    pub fn set(&mut self, at: usize, notation: Option<&Arc<Notation>>) {
        match self {
            Notations::Each(each) => {
                each.resize(each.len().max(at + 1), None);
                each[at] = notation.cloned();
            }
            Notations::All(_) if notation.is_none() => {}
            Notations::All(_) => {
                *self = Notations::Each(Vec::new());
                self.set(at, notation);
            }
        }
    }
}
