//! Weir's values and formulas. No I/O and no async.
//!
//! A formula is parsed ([`syntax`]), checked against the names in reach ([`Formula::compile`]) and then evaluated a
//! [`Column`] at a time over a [`Selection`] of records ([`Formula::eval`]). Sub-formulas run left to right, and a lazy
//! side runs only over the records that take it, so each record sees what it would see alone.

pub mod bytes;
mod check;
mod column;
mod concat;
pub mod convert;
mod decimal;
mod eval;
mod function;
mod functions;
pub mod json;
pub mod key;
mod names;
mod notation;
mod notations;
mod operators;
mod row_codec;
mod selection;
pub mod sort_key;
pub mod syntax;
mod texts;
pub mod time;
mod tree;
mod types;
mod value;
pub mod varint;

pub use check::{Formula, Meaning, Scope};
pub use column::{Column, Data, NO_ROW, Native};
pub use concat::{RowPart, concat_rows};
pub use decimal::Decimal;
pub use eval::Records;
pub use function::{Args, Call, Function, Library, Param, Returns};
pub use functions::likeness::jaro_winkler;
pub use names::{RepeatedNames, did_you_mean, find_name, same_name, shown};
pub use notation::{Notation, SeenMark};
pub use notations::Notations;
pub use operators::order;
pub use row_codec::{RowCodec, RowWriter};
pub use selection::Selection;
pub use syntax::Mistake;
pub use texts::{Span, Texts, TextsBuilder};
pub use time::Moment;
pub use tree::{Fact, Level};
pub use types::Type;
pub use value::Value;

/// The places in a column that could not be computed, each with its reason, in rising order.
pub type Failures = Vec<(u32, String)>;

/// Property tests try the same cases in every run, and leave no files.
#[cfg(test)]
fn fixed_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
