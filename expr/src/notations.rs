//! The notations of the texts in a column.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Notation;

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
