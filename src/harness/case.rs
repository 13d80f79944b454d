//! A user's test file, and running one of its tests.

use weir_expr::{Moment, Type, Value};
use weir_runtime::config::{Diagnostic, Entries, Required, Scalar, Shape};
use weir_runtime::store::{Change, Kind};
use weir_runtime::{BindMode, Cancel, Settings, node_setting, settings};

use super::Harness;
use super::expect::{Expected, differences};
use crate::app::assign;
use crate::{App, Error};

node_setting! {
    /// A record or a row: its fields with their values.
    pub(crate) struct TestRow = Shape::Named(&Shape::Any)
}

node_setting! {
    pub(crate) struct ReplyBody = Shape::Any
}

settings! {
    pub(crate) struct TestFile {
        /// The app file. Default: `NAME.yaml` for `NAME.test.yaml`.
        pub app: Option<String>,
        /// The tests.
        pub tests: Required<Vec<TestCase>>,
    }
}

settings! {
    pub(crate) struct TestCase {
        /// What it shows.
        pub name: String,
        /// Default: the app's first.
        flow: Option<String>,
        /// As `--param` gives them.
        params: Entries<Scalar>,
        /// Their values when the flow starts.
        variables: Entries<Scalar>,
        /// Persisted outputs, as an earlier run saved them.
        state: Entries<Scalar>,
        /// A fixed time for `Now()` and `Today()`.
        now: Option<String>,
        /// The query's records.
        pub rows: Required<Vec<TestRow>>,
        /// The rows of each `lookup` and `fetch`, by its `as`.
        pub lookups: Entries<Vec<TestRow>>,
        /// The body that each `request` gets, by its `as`.
        pub replies: Entries<ReplyBody>,
        /// What must come of it.
        expect: Expected,
    }
}

impl TestCase {
    /// Returns how the result differs from what the test expects, which is nothing if it passes.
    pub fn run(&self, app: &App) -> Result<Vec<String>, Error> {
        let flow = self.flow.as_deref().or(app.flows().map(|(name, _)| name).next()).unwrap_or_default();
        let mut params = Vec::new();
        for (name, value) in self.params.iter() {
            params.push((name.value.clone(), value.as_text().unwrap_or_default().to_owned()));
        }
        let (mut environment, found) = app.environment(BindMode::Offline, &params, &Cancel::default())?;
        if found.iter().any(Diagnostic::is_error) {
            return Err(Error::Mistakes(app.render(&found, false)));
        }
        for (name, value) in self.variables.iter() {
            let Some(variable) = environment.variables.get_mut(name) else {
                return Err(Error::usage(format!("the app has no variable `{}`", name.value)));
            };
            assign(variable, &value.as_value().unwrap_or_default()).map_err(Error::Usage)?;
        }
        let mut saved = Vec::new();
        for (name, value) in self.state.iter() {
            saved.push(Change::save(Kind::Output, name, &value.as_value().unwrap_or_default())?);
        }
        let settings = Settings { clock: self.clock()?, ..Settings::default() };
        let harness = Harness { test: Some(self.clone()), ..Harness::default() };
        let result = harness.run(&environment, app.definition(flow, app.flow(flow)?), &saved, &settings)?;
        // A flow that has failed reports no outputs.
        if result.report.error.is_none() {
            self.check_state_names(&result.report.outputs)?;
        }
        Ok(differences(&self.expect, &result))
    }

    fn clock(&self) -> Result<Option<Moment>, Error> {
        let Some(now) = &self.now else { return Ok(None) };
        match Value::Text(now.clone()).convert(Type::Timestamptz).map_err(Error::Usage)? {
            Value::Timestamptz(now) => Ok(Some(now)),
            _ => Ok(None),
        }
    }

    fn check_state_names(&self, outputs: &[(String, Value)]) -> Result<(), Error> {
        for (name, _) in self.state.iter() {
            if !outputs.iter().any(|(known, _)| *known == name.value) {
                return Err(Error::usage(format!("the flow has no output `{}`, which `state` names", name.value)));
            }
        }
        Ok(())
    }
}
