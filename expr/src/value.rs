//! One value on its own: a param, a variable, an output.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Column, Decimal, Moment, Type, convert};

/// One value of any type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Untyped(String),
    Text(String),
    Int(i64),
    Decimal(Decimal),
    Float(f64),
    Bool(bool),
    /// Days since 1970.
    Date(i64),
    Timestamp(Moment),
    Timestamptz(Moment),
    /// JSON text.
    Json(String),
}

impl Value {
    pub fn ty(&self) -> Type {
        match self {
            Value::Null => Type::Null,
            Value::Untyped(_) => Type::Untyped,
            Value::Text(_) => Type::Text,
            Value::Int(_) => Type::Int,
            Value::Decimal(_) => Type::Decimal,
            Value::Float(_) => Type::Float,
            Value::Bool(_) => Type::Bool,
            Value::Date(_) => Type::Date,
            Value::Timestamp(_) => Type::Timestamp,
            Value::Timestamptz(_) => Type::Timestamptz,
            Value::Json(_) => Type::Json,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Converts exactly, or says why not.
    pub fn convert(&self, to: Type) -> Result<Value, String> {
        let mut failures = Vec::new();
        let column = convert::convert(&self.column(), to, &mut failures);
        failures.pop().map_or_else(|| Ok(column.value(0)), |(_, reason)| Err(reason))
    }

    /// A column of this one value.
    pub fn column(&self) -> Column {
        Column::from_values(self.ty(), [self])
    }

    /// The value as JSON text, with exact numbers.
    pub fn to_json(&self) -> String {
        convert::to_json(&self.column()).texts().get(0).unwrap_or("null").to_owned()
    }
}

/// Prints as a CSV field would: null is empty.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(convert::to_text(&self.column()).get(0).unwrap_or(""))
    }
}
