//! The app file: its YAML with places, the declarations that validate it, and what is said of its mistakes.

mod diagnostic;
mod literals;
mod node;
mod spec;
mod template;
mod traps;
mod yaml;

pub use diagnostic::Diagnostic;
pub use literals::secret_places;
pub use node::{Content, Node, parse_duration};
pub use spec::{Key, Shape, Spec};
pub use template::{Escape, Resolved, Unresolved};
pub use yaml::parse;
