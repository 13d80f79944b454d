//! The `$names` that formulas and templates can use.

use weir_expr::{Meaning, Scope, Type, Value};

/// A param, a variable or a persisted output.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub value: Value,
    /// Known even while the value is null.
    pub ty: Type,
    /// Whether it is a param.
    pub is_constant: bool,
    /// Whether its value is not known yet, as in a check.
    pub is_missing: bool,
}

/// The `$names` in reach.
#[derive(Clone, Debug, Default)]
pub struct Variables(pub Vec<Variable>);

impl Variables {
    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.0.iter().find(|variable| variable.name == name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Variable> {
        self.0.iter_mut().find(|variable| variable.name == name)
    }

    /// Adds a name, or replaces it.
    pub fn declare(&mut self, name: &str, value: Value, ty: Type) -> &mut Variable {
        self.0.retain(|variable| variable.name != name);
        self.0.push_mut(Variable { name: name.to_owned(), value, ty, is_constant: false, is_missing: false })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|variable| variable.name.as_str())
    }
}

/// The scope of a formula outside any flow.
impl Scope for &Variables {
    fn field(&mut self, _: &str, _: bool) -> Option<Meaning> {
        None
    }

    fn field_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn variable(&mut self, name: &str) -> Option<(Value, Type)> {
        self.get(name).map(|variable| (variable.value.clone(), variable.ty))
    }

    fn variable_names(&self) -> Vec<String> {
        self.names().map(str::to_owned).collect()
    }
}
