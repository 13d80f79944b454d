//! The names and types of a record's fields.

use serde::{Deserialize, Serialize};
use weir_expr::Type;

/// A named, typed column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: Type,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Field {
        Field { name: name.into(), ty }
    }
}

/// A source's fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Schema {
    pub fields: Vec<Field>,
    /// Whether records may have other fields too, as JSON may. Those are of type `json`.
    pub is_open: bool,
}
