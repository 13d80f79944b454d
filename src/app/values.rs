//! An app's params and variables.

use std::ops::Range;

use weir_expr::syntax::is_name_char;
use weir_expr::{Type, Value, did_you_mean};
use weir_runtime::config::{Diagnostic, Escape, Node, Placed, Resolved, Unresolved};
use weir_runtime::{BindMode, Secrets, Variable, Variables};

use super::AppSettings;
use crate::Error;

/// Declares the params, with the `given` values in place of their defaults, and then the variables.
pub(super) fn declare(
    settings: &AppSettings,
    given: &[(String, String)],
    mode: BindMode,
    secrets: &Secrets,
    found: &mut Vec<Diagnostic>,
) -> Result<Variables, Error> {
    if let Some((name, _)) = given.iter().find(|(name, _)| settings.params.by_name(name).is_none()) {
        let names = settings.params.iter().map(|(name, _)| name.as_str());
        let help = did_you_mean(names, name).unwrap_or("declare it under `params`".into());
        return Err(Error::usage(format!("the app has no param `{name}`; {help}")));
    }
    let mut declarer = Declarer { variables: Variables::default(), mode, secrets, found };
    for (name, default) in settings.params.iter().chain(settings.variables.iter()) {
        let given = given.iter().rfind(|(given, _)| *given == name.value).map(|(_, text)| text.as_str());
        declarer.declare(name, default, given, settings.params.by_name(name).is_some())?;
    }
    Ok(declarer.variables)
}

struct Declarer<'a> {
    /// Those declared so far, which a later one's template may use.
    variables: Variables,
    mode: BindMode,
    secrets: &'a Secrets,
    found: &'a mut Vec<Diagnostic>,
}

impl Declarer<'_> {
    fn declare(&mut self, key: &Placed<String>, node: &Node, given: Option<&str>, is_param: bool) -> Result<(), Error> {
        self.check_name(key);
        let name = key.as_str();
        let template = node.as_text().filter(|text| text.contains("${env."));
        // What the environment gives has no type of its own, like the value of a required param.
        let default = if template.is_some() { Value::Null } else { node.as_value().unwrap_or_default() };
        let value = if let Some(text) = given {
            param(text, default.ty()).map_err(|why| {
                let why = without_secret(name, why);
                Error::usage(format!("--param {name} is of type {}, as its default is: {why}", default.ty()))
            })?
        } else if let Some(template) = template {
            self.fill(name, template, &node.at, is_param)?
        } else if is_param && default.is_null() && self.mode != BindMode::Offline {
            return Err(Error::usage(format!("the param `{name}` is required; give it with --param {name}=VALUE")));
        } else {
            default
        };
        let is_unknown = value.is_null() && (is_param || template.is_some());
        let ty = if is_unknown { Type::Untyped } else { value.ty() };
        let variable = self.variables.declare(name, value, ty);
        variable.is_constant = is_param;
        variable.is_missing = is_param && is_unknown;
        self.secrets.add_variable(variable);
        Ok(())
    }

    fn check_name(&mut self, key: &Placed<String>) {
        let name = key.as_str();
        if name == "error_message" || self.variables.get(name).is_some() {
            self.found.push(Diagnostic::error(&key.at, format!("the name `{name}` is taken")));
        } else if name.is_empty() || !name.chars().all(is_name_char) {
            self.found.push(Diagnostic::error(&key.at, "a name has only letters, digits and `_`"));
        }
    }

    /// A value that comes from the environment, and so is a secret. It is null if it is not known.
    fn fill(&mut self, name: &str, template: &str, at: &Range<usize>, is_param: bool) -> Result<Value, Error> {
        match Resolved::fill(template, Escape::None, &self.variables, self.secrets) {
            Ok(filled) => {
                self.secrets.add(&filled.value, &filled.shown);
                Ok(Value::Untyped(filled.value))
            }
            Err(Unresolved::Mistake(message, help)) => {
                self.found.push(Diagnostic::error(at, message).maybe_help(help));
                Ok(Value::Null)
            }
            Err(Unresolved::Missing(_)) if self.mode == BindMode::Offline => Ok(Value::Null),
            Err(Unresolved::Missing(what)) if is_param => Err(Error::usage(format!(
                "the param `{name}` is required, since {what}; set that, or give --param {name}=VALUE"
            ))),
            Err(Unresolved::Missing(what)) => {
                Err(Error::usage(format!("the variable `{name}` has no first value, since {what}")))
            }
        }
    }
}

/// Why a value did not convert, which quotes the value.
fn without_secret(name: &str, why: String) -> String {
    if Secrets::names_a_secret(name) { "the value given does not fit that type".into() } else { why }
}

fn param(text: &str, ty: Type) -> Result<Value, String> {
    match ty {
        Type::Null => Ok(Value::Untyped(text.into())),
        Type::Text => Ok(Value::Text(text.into())),
        _ => Value::Untyped(text.into()).convert(ty).and_then(|value| match value {
            Value::Null => Err(format!("an empty value is not {ty}")),
            value => Ok(value),
        }),
    }
}

/// The type of a variable that holds `held` once it is given a value of type `given`, if it can take one.
pub(crate) fn accepted_type(held: Type, given: Type) -> Option<Type> {
    match (held, given) {
        (Type::Null, ty) | (ty, Type::Null) => Some(ty),
        _ if held == given || held == Type::Text => Some(held),
        _ if held.is_loose() => Some(given),
        _ if (held.is_number() && given.is_number()) || (held.is_time() && given.is_time()) => Some(given),
        _ if given.is_loose() || given == Type::Text => Some(if held.is_number() { Type::Decimal } else { held }),
        _ => None,
    }
}

/// Gives a variable a value, which keeps its kind: number, text, truth or time.
pub(crate) fn assign(variable: &mut Variable, value: &Value) -> Result<(), String> {
    let name = &variable.name;
    let held = variable.ty;
    let ty =
        accepted_type(held, value.ty()).ok_or_else(|| format!("`{name}` is {held}, and cannot take {}", value.ty()))?;
    variable.value = value.convert(ty).map_err(|why| format!("`{name}`: {}", without_secret(name, why)))?;
    if let (Type::Int, Value::Decimal(number)) = (held, &variable.value)
        && number.scale() == 0
        && let Some(whole) = number.to_int()
    {
        variable.value = Value::Int(whole);
    }
    variable.ty = if variable.value.is_null() { held } else { variable.value.ty() };
    Ok(())
}
