//! The app file: its YAML with places, the declarations that validate it, and what is said of its mistakes.

mod diagnostic;
mod node;
#[macro_use]
mod settings;
mod spec;
mod template;
mod traps;
mod yaml;

pub use crate::base::Escape;
pub use diagnostic::Diagnostic;
pub use node::{Content, Node, parse_duration};
pub use settings::{Blocks, Count, Either, Entries, Flat, FormulaText, Placed, Required, Scalar, Setting, Template};
pub use spec::{Key, Kinds, Shape, Spec};
pub use template::{Resolved, Unresolved};
pub use yaml::parse;
