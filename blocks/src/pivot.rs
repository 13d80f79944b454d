//! The `pivot` of an `aggregate`: which of some values each record has.

use weir_expr::key::Keys;
use weir_expr::{Column, Formula, NO_ROW, Records, Type, Value, convert, shown};
use weir_runtime::config::{Diagnostic, FormulaText, Required, Scalar};
use weir_runtime::{Binder, Chunk, settings};

settings! {
    pub(crate) struct PivotSettings {
        /// The value that says which field a record goes to.
        on: FormulaText,
        /// Each of `fields` becomes a field `NAME_VALUE` for each of these. Another value makes an error row.
        values: Required<Vec<Scalar>>,
    }
}

pub(crate) struct Pivot {
    on: Formula,
    /// As the app file spells it, for messages.
    on_text: String,
    /// The type in which values are compared.
    ty: Type,
    values: Keys,
    /// Each value, as it ends the name of a field.
    pub suffixes: Vec<String>,
}

/// An untyped value is a number or a truth value if all that are listed are, as it would be to `==`.
fn compared_type(on: Type, listed: &[Scalar]) -> Type {
    let types =
        || listed.iter().filter_map(|value| value.as_value()).map(|value| value.ty()).filter(|ty| *ty != Type::Null);
    match on {
        _ if !on.is_loose() => on,
        _ if types().all(Type::is_number) => Type::Decimal,
        _ if types().all(|ty| ty == Type::Bool) => Type::Bool,
        _ => Type::Text,
    }
}

impl Pivot {
    pub fn bind(settings: &PivotSettings, binder: &mut Binder) -> Option<Pivot> {
        if settings.values.is_empty() {
            return binder.report(Diagnostic::error(&settings.place, "`pivot` needs at least one of `values`"));
        }
        let on = binder.formula(&settings.on);
        let ty = if on.ty() == Type::Null { Type::Text } else { compared_type(on.ty(), &settings.values) };
        let mut values = Keys::default();
        let mut suffixes = Vec::new();
        for node in settings.values.iter() {
            let text = if node.is_null() { "null" } else { node.as_text()? };
            let value = if node.is_null() { Ok(Value::Null) } else { Value::Untyped(text.to_owned()).convert(ty) };
            let column = match value {
                Ok(value) => Column::from_values(ty, [value]),
                Err(why) => return binder.report(Diagnostic::error(&node.at, why)),
            };
            if values.insert_rows(&[column], 1).1.is_empty() {
                return binder.report(Diagnostic::error(&node.at, format!("`{text}` is listed twice")));
            }
            suffixes.push(text.to_owned());
        }
        binder.can_fail();
        let on = if on.ty() == Type::Null { on.converted(ty, None) } else { on };
        Some(Pivot { on, on_text: settings.on.as_text()?.to_owned(), ty, values, suffixes })
    }

    /// For each value: the place of each live record that has it, and [`NO_ROW`] for the others.
    pub fn places(&self, chunk: &mut Chunk) -> Vec<Vec<u32>> {
        let given = chunk.eval(&self.on);
        let mut failures = Vec::new();
        let mut found = self.values.find_rows(&[convert::convert(&given, self.ty, &mut failures)], given.len());
        for (at, _) in failures {
            found[at as usize] = None;
        }
        let mut places = vec![vec![NO_ROW; given.len()]; self.suffixes.len()];
        for (at, value) in found.into_iter().enumerate() {
            match value {
                Some(value) => places[value as usize][at] = at as u32,
                None => chunk.fail(chunk.live[at], self.why_not(&given.value(at))),
            }
        }
        places
    }

    fn why_not(&self, value: &Value) -> String {
        let value = if value.is_null() { "null".to_owned() } else { shown(&value.to_string()) };
        format!("{} is {value}, which is not among the pivot's `values`; list it, or filter it out first", self.on_text)
    }
}
