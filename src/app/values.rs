//! An app's params and variables.

use weir_expr::{Decimal, Type, Value, did_you_mean};
use weir_runtime::config::{Diagnostic, Escape, Node, Resolved, Unresolved};
use weir_runtime::{BindMode, Secrets, Variable, Variables};

use crate::Error;

pub(super) fn declare(
    root: &Node,
    given: &[(String, String)],
    mode: BindMode,
    secrets: &Secrets,
    found: &mut Vec<Diagnostic>,
) -> Result<Variables, Error> {
    let names = || root.map("params").map(|(name, ..)| name);
    if let Some((name, _)) = given.iter().find(|(name, _)| !names().any(|known| known == name)) {
        let help = did_you_mean(names(), name).unwrap_or("declare it under `params`".into());
        return Err(Error::usage(format!("the app has no param `{name}`; {help}")));
    }
    let mut variables = Variables::default();
    for (name, key, node) in root.map("params").chain(root.map("variables")) {
        if name == "error_message" || variables.get(name).is_some() {
            found.push(Diagnostic::error(&key.at, format!("the name `{name}` is taken")));
        } else if name.is_empty() || !name.chars().all(weir_expr::syntax::is_name_char) {
            found.push(Diagnostic::error(&key.at, "a name has only letters, digits and `_`"));
        }
        let is_param = names().any(|param| param == name);
        let from_environment = node.as_text().filter(|text| text.contains("${env."));
        // What the environment gives has no type of its own, like the value of a required param.
        let first = if from_environment.is_some() { Value::Null } else { node.as_value().unwrap_or_default() };
        let given = given.iter().rfind(|(given, _)| is_param && given == name);
        let value = match (given, from_environment) {
            (Some((_, text)), _) => param(text, first.ty()).map_err(|why| {
                let why = without_secret(name, why);
                Error::usage(format!("--param {name} is of type {}, as its default is: {why}", first.ty()))
            })?,
            (None, Some(template)) => match Resolved::fill(template, Escape::None, &variables, secrets) {
                Ok(filled) => {
                    secrets.add(&filled.value, &filled.shown);
                    Value::Untyped(filled.value)
                }
                Err(Unresolved::Mistake(message, help)) => {
                    found.push(Diagnostic::error(&node.at, message).maybe_help(help));
                    Value::Null
                }
                Err(Unresolved::Missing(_)) if mode == BindMode::Offline => Value::Null,
                Err(Unresolved::Missing(what)) if is_param => {
                    return Err(Error::usage(format!(
                        "the param `{name}` is required, since {what}; set that, or give --param {name}=VALUE"
                    )));
                }
                Err(Unresolved::Missing(what)) => {
                    return Err(Error::usage(format!("the variable `{name}` has no first value, since {what}")));
                }
            },
            (None, None) if is_param && first.is_null() && mode != BindMode::Offline => {
                return Err(Error::usage(format!("the param `{name}` is required; give it with --param {name}=VALUE")));
            }
            (None, None) => first,
        };
        let is_unknown = value.is_null() && (is_param || from_environment.is_some());
        let ty = if is_unknown { Type::Untyped } else { value.ty() };
        let variable = variables.declare(name, value, ty);
        variable.is_constant = is_param;
        variable.is_missing = is_param && is_unknown;
        secrets.add_variable(variable);
    }
    Ok(variables)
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
    let (name, held) = (&variable.name, variable.ty);
    let ty =
        accepted_type(held, value.ty()).ok_or_else(|| format!("`{name}` is {held}, and cannot take {}", value.ty()))?;
    variable.value = value.convert(ty).map_err(|why| format!("`{name}`: {}", without_secret(name, why)))?;
    let is_whole = |value: &Decimal| value.scale() == 0;
    if let (Type::Int, Value::Decimal(number)) = (held, &variable.value)
        && let Some(whole) = Some(*number).filter(is_whole).and_then(Decimal::to_int)
    {
        variable.value = Value::Int(whole);
    }
    variable.ty = if variable.value.is_null() { held } else { variable.value.ty() };
    Ok(())
}
