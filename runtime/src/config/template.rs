//! `${name}` and `${env.X}` in paths, URLs, arguments and messages.

use weir_expr::did_you_mean;

use crate::base::{Escape, Secrets, Variables};

/// A template filled in.
#[derive(Clone, Debug, Default)]
pub struct Resolved {
    pub value: String,
    /// For messages: the same, but with `${env.X}` as written and no secret.
    pub shown: String,
    /// Whether it used a variable, whose value can change during a run.
    pub varies: bool,
}

/// Why a template could not be filled in.
#[derive(Debug)]
pub enum Unresolved {
    /// The template is wrong.
    Mistake(String, Option<String>),
    /// A value is not there now, and may be when the app runs.
    Missing(String),
}

impl Resolved {
    /// Fills in a template once: values are not searched for further names. `$${` is a plain `${`.
    pub fn fill(
        template: &str,
        escape: Escape,
        variables: &Variables,
        secrets: &Secrets,
    ) -> Result<Resolved, Unresolved> {
        let mut filled = Resolved::default();
        let mut rest = template;
        let mut missing = None;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                filled.push(&format!("{before}${{"), None);
                rest = after;
                continue;
            }
            let (name, after) =
                after.split_once('}').ok_or_else(|| Unresolved::Mistake("`${` has no closing `}`".into(), None))?;
            let written = format!("${{{name}}}");
            let encode = |value: String| if written == template { value } else { escape.apply(&value) };
            filled.push(before, None);
            match (name.strip_prefix("env.").map(std::env::var), variables.get(name.trim())) {
                (Some(Ok(value)), _) => {
                    secrets.add(&value, &written);
                    filled.push(&encode(value), Some(&written));
                }
                (Some(Err(_)), _) => missing = Some(format!("the environment variable {} is not set", &name[4..])),
                (None, Some(variable)) if variable.is_missing => missing = Some(format!("`{name}` has no value yet")),
                (None, Some(variable)) => {
                    filled.varies |= !variable.is_constant;
                    filled.push(&encode(variable.value.to_string()), secrets.add_variable(variable).as_deref());
                }
                (None, None) => {
                    let help =
                        did_you_mean(variables.names(), name).or(Some(format!("the environment is ${{env.{name}}}")));
                    return Err(Unresolved::Mistake(format!("there is no param or variable `{name}`"), help));
                }
            }
            rest = after;
        }
        filled.push(rest, None);
        filled.shown = Secrets::hide_passwords(&filled.shown);
        missing.map_or(Ok(filled), |what| Err(Unresolved::Missing(what)))
    }

    fn push(&mut self, value: &str, shown: Option<&str>) {
        self.value.push_str(value);
        self.shown.push_str(shown.unwrap_or(value));
    }
}
