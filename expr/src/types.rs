//! The types of values, and what they become where they meet.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a column or a formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    /// The literal `null`, which takes any type.
    Null,
    /// Text from a file that converts to whatever stands beside it.
    Untyped,
    Text,
    Int,
    Decimal,
    /// `decimal(p,s)`.
    Fixed(u8, u8),
    Float,
    Bool,
    Date,
    Timestamp,
    Timestamptz,
    Json,
}

impl Type {
    /// The names that an app file may use.
    pub const NAMES: [&str; 9] =
        ["text", "int", "decimal", "float", "bool", "date", "timestamp", "timestamptz", "json"];

    /// Reads a type as an app file writes it.
    pub fn parse(name: &str) -> Option<Type> {
        let name = name.to_lowercase().replace(' ', "");
        Some(match name.as_str() {
            "text" => Type::Text,
            "int" => Type::Int,
            "decimal" => Type::Decimal,
            "float" => Type::Float,
            "bool" => Type::Bool,
            "date" => Type::Date,
            "timestamp" => Type::Timestamp,
            "timestamptz" => Type::Timestamptz,
            "json" => Type::Json,
            _ => {
                let (digits, places) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
                Type::fixed(digits.parse().ok()?, places.parse().ok()?)?
            }
        })
    }

    /// `decimal(digits, places)`, if Weir can hold it.
    pub fn fixed(digits: i64, places: i64) -> Option<Type> {
        ((1..=38).contains(&digits) && (0..=digits).contains(&places))
            .then_some(Type::Fixed(digits as u8, places as u8))
    }

    pub fn is_number(self) -> bool {
        matches!(self, Type::Int | Type::Decimal | Type::Fixed(..) | Type::Float)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Type::Date | Type::Timestamp | Type::Timestamptz)
    }

    /// Whether values of this type convert to what stands beside them.
    pub fn is_loose(self) -> bool {
        matches!(self, Type::Untyped | Type::Json)
    }

    /// The type of a value that comes from either of two sides.
    pub fn meet(self, other: Type) -> Type {
        use Type::*;
        let either = |ty| self == ty || other == ty;
        let all = |test: fn(Type) -> bool| [self, other].into_iter().all(|ty| test(ty) || ty.is_loose());
        match (self, other) {
            _ if self == other => self,
            (Null, ty) | (ty, Null) => ty,
            _ if self.is_loose() && other.is_loose() => Json,
            _ if all(Type::is_number) && either(Float) => Float,
            _ if all(Type::is_number) => Decimal,
            _ if all(Type::is_time) => [Timestamptz, Timestamp].into_iter().find(|ty| either(*ty)).unwrap_or(Date),
            // JSON converts like untyped text, and also keeps each value's JSON type on the way out.
            _ if either(Json) => Json,
            _ => Untyped,
        }
    }

    /// The type in which two values are compared, if they can be.
    pub fn compared_with(self, other: Type) -> Option<Type> {
        use Type::*;
        Some(match (self, other) {
            (Fixed(..), Fixed(..)) => Decimal,
            _ if self == other => self,
            (Null, ty) | (ty, Null) => ty,
            (Untyped, Json) | (Json, Untyped) => Untyped,
            (Untyped | Json, ty @ (Text | Bool)) | (ty @ (Text | Bool), Untyped | Json) => ty,
            (Text, ty) | (ty, Text) if ty.is_time() => ty,
            _ => Some(self.meet(other)).filter(|ty| !ty.is_loose())?,
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Fixed(digits, places) => write!(f, "decimal({digits},{places})"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}
