//! The function library. Each function is declared once; its examples run as tests.

mod codes;
mod conversions;
pub(crate) mod json;
pub(crate) mod likeness;
mod logic;
mod numbers;
mod patterns;
mod text;
pub(crate) mod time;

use crate::{Function, Param, Type};

pub(crate) static TOPICS: [(&str, &[Function]); 10] = [
    ("The record and the log", &logic::RECORD),
    ("Conditions and nulls", &logic::CONDITIONS),
    ("Conversions", &conversions::ALL),
    ("Text", &text::ALL),
    ("Similar texts", &likeness::ALL),
    ("Regular expressions", &patterns::ALL),
    ("Numbers", &numbers::ALL),
    ("Dates and times", &time::ALL),
    ("JSON", &json::ALL),
    ("Hashes, encodings and ids", &codes::ALL),
];

const TEXT: Param = Param::Is(Type::Text);
const INT: Param = Param::Is(Type::Int);
/// No limit on the number of arguments.
const MANY: usize = usize::MAX;

/// Declares a function: `signature, params, arity => returns, doc, examples, run`.
macro_rules! function {
    ($signature:literal, $params:expr, $arity:expr => $returns:expr, $doc:expr, [$($formula:literal => $result:literal),*], $run:expr) => {
        $crate::Function {
            signature: $signature,
            doc: $doc,
            params: &$params,
            arity: $arity,
            returns: $returns,
            examples: &[$(($formula, $result)),*],
            run: $run,
        }
    };
}
use function;

/// Remembers what was made of the last text, since a pattern or zone is nearly always the same for every record.
struct LastParsed<T>(Option<(String, T)>);

impl<T> LastParsed<T> {
    #[inline]
    fn get(&mut self, text: &str, make: impl FnOnce(&str) -> Result<T, String>) -> Result<&T, String> {
        if self.0.as_ref().is_some_and(|(last, _)| last != text) {
            self.0 = None;
        }
        match &mut self.0 {
            Some((_, made)) => Ok(made),
            empty => Ok(&empty.insert((text.to_owned(), make(text)?)).1),
        }
    }
}
