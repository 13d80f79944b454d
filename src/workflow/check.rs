//! The check of a whole app. It walks the steps in order, to know each variable's type and what has been written.

use std::collections::BTreeSet;

use weir_expr::{Type, Value, did_you_mean};
use weir_runtime::bind::{bind_flow, compile};
use weir_runtime::config::{Diagnostic, Escape, Node, Resolved, Spec, Unresolved};
use weir_runtime::{Counts, Environment, Plan};

use super::steps::{Fork, STEP_KEYS, STEPS, branches_of, flattened, kind_of, main_steps};
use crate::App;
use crate::app::accepted_type;

/// What a check found, and each flow's plan.
#[derive(Default)]
pub(crate) struct Checked {
    pub found: Vec<Diagnostic>,
    pub plans: Vec<(String, Plan)>,
}

impl Checked {
    pub fn has_errors(&self) -> bool {
        self.found.iter().any(Diagnostic::is_error)
    }
}

/// Checks everything, or with `only` just that flow. `found` is what is known to be wrong already.
pub(crate) fn check(app: &App, environment: &Environment, only: Option<&str>, found: Vec<Diagnostic>) -> Checked {
    let mut checker = Checker { app, environment: environment.clone(), checked: Checked { found, plans: Vec::new() } };
    checker.steps(&main_steps(app, only));
    checker.environment.variables.declare("error_message", Value::Text(String::new()), Type::Text);
    checker.environment.anything_changed_earlier = true;
    checker.steps(app.root.list("on_failure"));
    for (name, node) in app.flows().filter(|_| only.is_none()) {
        if !checker.checked.plans.iter().any(|(bound, _)| bound == name) {
            checker.flow(name, node);
        }
    }
    let mut checked = checker.checked;
    checked.found.sort_by(|a, b| (a.at.start, &a.message).cmp(&(b.at.start, &b.message)));
    checked.found.dedup();
    checked
}

struct Checker<'a> {
    app: &'a App,
    environment: Environment,
    checked: Checked,
}

impl Checker<'_> {
    fn error(&mut self, node: &Node, message: String, help: Option<String>) {
        self.checked.found.push(Diagnostic::error(&node.at, message).maybe_help(help));
    }

    fn steps(&mut self, steps: &[Node]) {
        for step in steps.iter().filter(|step| !step.flag("disabled")) {
            Spec::choose("step", (&STEPS, |spec| spec), STEP_KEYS, step, &*self.app.registry, &mut self.checked.found);
            match kind_of(step) {
                Some(("run", name)) => self.run(step, name),
                Some(("set", values)) => values.entries().for_each(|(_, key, formula)| {
                    let ty = self.formula(formula, None);
                    self.assigns(key, ty);
                }),
                Some(("command", words)) => {
                    if words.items().is_empty() {
                        self.error(words, "`command` needs a program".into(), None);
                    }
                    words.items().iter().for_each(|word| self.template(word));
                    self.outputs(step, &[("exit_code".into(), Type::Int), ("stdout".into(), Type::Untyped)], false);
                    self.environment.anything_changed_earlier = true;
                }
                Some(("sql", settings)) => {
                    self.checked.found.extend(weir_connectors::database::check_statement(settings, &self.environment));
                    self.outputs(step, &[], true);
                    self.environment.anything_changed_earlier = true;
                }
                Some(("notify", settings)) => {
                    settings.entries().for_each(|(.., value)| self.template(value));
                    self.outputs(step, &[], false);
                }
                Some(("terminate", message)) => self.template(message),
                Some((kind, _)) => self.gateway(kind, &branches_of(step)),
                None => {}
            }
        }
    }

    fn formula(&mut self, node: &Node, wanted: Option<Type>) -> Type {
        let compiled = compile(node, wanted, &mut &self.environment.variables, &self.app.registry.library);
        compiled.map(|formula| formula.ty()).map_err(|found| self.checked.found.extend(found)).unwrap_or(Type::Null)
    }

    fn template(&mut self, node: &Node) {
        let Environment { variables, secrets, .. } = &self.environment;
        if let Err(Unresolved::Mistake(message, help)) =
            Resolved::fill(node.as_text().unwrap_or_default(), Escape::None, variables, secrets)
        {
            self.error(node, message, help);
        }
    }

    fn flow(&mut self, name: &str, node: &Node) -> &Plan {
        let bound = bind_flow(&self.environment, &self.app.definition(name, node), &[], None, None);
        self.checked.found.extend(bound.found);
        let written = bound.plan.accesses.iter().filter(|access| access.writes);
        self.environment.changed_earlier.extend(written.map(|access| access.place.clone()));
        self.environment.anything_changed_earlier |= bound.plan.may_change_anything;
        self.checked.plans.retain(|(bound, _)| bound != name);
        &self.checked.plans.push_mut((name.to_owned(), bound.plan)).1
    }

    fn run(&mut self, step: &Node, name: &Node) {
        let (app, flow) = (self.app, name.as_text().unwrap_or_default());
        let plan = match app.flow(flow) {
            Ok(node) => self.flow(flow, node),
            Err(error) => return self.error(name, error.to_string(), None),
        };
        let system = Counts::default().named().map(|(name, _)| (name.to_owned(), Type::Int));
        let own = plan.outputs.iter().map(|output| (output.name.clone(), output.ty));
        let kept = plan
            .outputs
            .iter()
            .filter(|output| output.initial.is_some())
            .map(|output| (output.name.clone(), output.ty));
        let persisted = kept.chain(system.clone()).map(|(name, ty)| (format!("persisted.{name}"), ty));
        let outputs: Vec<_> = system.iter().cloned().chain(own).chain(persisted).collect();
        self.outputs(step, &outputs, false);
    }

    /// Checks a task's `assign`. With `is_open`, it may have outputs of any name.
    fn outputs(&mut self, step: &Node, own: &[(String, Type)], is_open: bool) {
        let general = [
            ("start_time", Type::Timestamptz),
            ("end_time", Type::Timestamptz),
            ("succeeded", Type::Bool),
            ("error_message", Type::Text),
        ];
        let outputs = own.iter().map(|(name, ty)| (name.as_str(), *ty)).chain(general);
        for (_, variable, output) in step.map("assign") {
            let name = output.as_text().unwrap_or_default();
            let ty =
                outputs.clone().find(|(known, _)| *known == name).map(|(_, ty)| ty).or(is_open.then_some(Type::Json));
            if ty.is_none() {
                let names: Vec<&str> = outputs.clone().map(|(name, _)| name).collect();
                let help =
                    did_you_mean(names.iter().copied(), name).or(Some(format!("its outputs are {}", names.join(", "))));
                self.error(output, format!("the step has no output `{name}`"), help);
            }
            self.assigns(variable, ty.unwrap_or(Type::Null));
        }
    }

    fn assigns(&mut self, key: &Node, given: Type) {
        let name = key.as_text().unwrap_or_default();
        let declared = || self.app.root.map("variables").map(|(name, ..)| name);
        let help = did_you_mean(declared(), name).or(Some("declare it under `variables`".into()));
        match self.environment.variables.get_mut(name) {
            None => self.error(key, format!("there is no variable `{name}`"), help),
            Some(variable) if variable.is_constant => {
                self.error(key, format!("`{name}` is a param, which is constant for a run"), help)
            }
            Some(variable) => match (accepted_type(variable.ty, given), variable.ty) {
                (Some(ty), _) => (variable.value, variable.ty) = (Value::Null, ty),
                (None, held) => {
                    let help = "a variable keeps the kind of its first value; `null` takes any".into();
                    self.error(key, format!("`{name}` is {held}, and cannot take {given}"), Some(help));
                }
            },
        }
    }

    fn gateway(&mut self, kind: &str, forks: &[Fork]) {
        for (at, fork) in forks.iter().enumerate() {
            let has = |key| fork.node.get(key).is_some();
            if has("when") == has("default") || has("when") != has("do") {
                self.error(fork.node, "a branch is {when: condition, do: [steps]} or {default: [steps]}".into(), None);
            } else if has("default") && at + 1 < forks.len() {
                self.error(fork.node, "`default` must be the last branch".into(), None);
            }
            fork.when.map(|when| self.formula(when, Some(Type::Bool)));
        }
        // A branch that runs at the same time as an earlier one waits for it if they share a file.
        forks.iter().for_each(|fork| self.steps(fork.steps));
        let together: Vec<&Fork> = forks.iter().filter(|fork| kind == "inclusive" && fork.when.is_some()).collect();
        for (at, fork) in together.iter().enumerate() {
            let siblings = together.iter().enumerate().filter(|(other, _)| *other != at);
            let used: BTreeSet<String> = siblings.flat_map(|(_, sibling)| self.names_used(sibling.steps)).collect();
            for (name, key) in variables_set(fork.steps).filter(|(name, _)| used.contains(*name)) {
                let help = "give each branch its own variable, or move the step after the gateway".into();
                self.error(
                    key,
                    format!("`{name}` is set here, and a branch that runs at the same time sets or reads it"),
                    Some(help),
                );
            }
        }
    }

    /// The variables that steps set or read, in their flows and those flows' connections too.
    fn names_used(&self, steps: &[Node]) -> Vec<String> {
        let flows = flattened(steps).into_iter().filter_map(|step| self.app.flow(step.text("run")?).ok());
        let mut text: String = steps.iter().chain(flows).map(Node::to_json).collect();
        for (name, _, connection) in self.app.root.map("connections") {
            if text.contains(&format!("\"connection\":{}", weir_expr::json::quoted(name))) {
                text += &connection.to_json();
            }
        }
        let name = |rest: &str| {
            rest.trim_start_matches('{').chars().take_while(|c| weir_expr::syntax::is_name_char(*c)).collect()
        };
        text.split('$').skip(1).map(name).chain(variables_set(steps).map(|(name, _)| name.to_owned())).collect()
    }
}

fn variables_set(steps: &[Node]) -> impl Iterator<Item = (&str, &Node)> {
    flattened(steps)
        .into_iter()
        .flat_map(|step| step.map("set").chain(step.map("assign")))
        .map(|(name, key, _)| (name, key))
}
