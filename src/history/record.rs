//! The record of one run, as it is stored.

use serde::{Deserialize, Serialize};
use weir_expr::{Moment, Value};
use weir_runtime::store::StoredRun;
use weir_runtime::{Counts, Fault, FlowReport, OrFault, Secrets, Status, Variables};

use super::RunJson;

/// The version of the stored form.
const FORMAT: u32 = 1;

/// What became of one run of an app.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunRecord {
    /// From 1, for each app.
    #[serde(skip)]
    pub run: i64,
    pub status: Status,
    /// Why it did not succeed.
    pub error: Option<String>,
    pub started: Moment,
    pub ended: Option<Moment>,
    pub dry_run: bool,
    pub params: Vec<(String, Value)>,
    /// As they stood at the end.
    pub variables: Vec<(String, Value)>,
    /// In the order in which they started.
    pub flows: Vec<FlowReport>,
    pub branches: Vec<TakenBranches>,
    /// The run that it went on from.
    pub resumes: Option<i64>,
    /// The run whose error rows it replayed.
    pub replays: Option<i64>,
    /// For a replay: the task of that run which each flow repairs.
    pub(crate) repaired_tasks: Vec<u32>,
    /// For each flow: the variables at its start.
    pub(crate) flow_variables: Vec<Vec<(String, Value)>>,
    /// The one flow that was asked for.
    pub(crate) only_flow: Option<String>,
    /// When the first of the runs that it goes on from started.
    pub(crate) first_started: Moment,
    /// The steps that have finished.
    pub(crate) finished: Vec<String>,
    /// The variables as the last step that finished left them, which a failed step and `on_failure` have not touched.
    pub(crate) settled: Vec<(String, Value)>,
    /// A checksum of the steps.
    pub(crate) workflow: u32,
    /// The params that were given, and not left at their defaults.
    pub(crate) given_params: Vec<String>,
    /// Params and variables that held a secret, and so are not stored whole.
    pub(crate) hidden: Vec<String>,
    /// Whether a `terminate` step has ended it.
    #[serde(default)]
    pub(crate) was_terminated: bool,
}

/// The branches that a gateway took.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakenBranches {
    /// The step's place: `2.1.3` is the third step of the first branch of the second step.
    pub step: String,
    pub gateway: String,
    /// From 0.
    pub branches: Vec<usize>,
    pub labels: Vec<String>,
}

/// What to store in place of a value that holds a secret.
fn masked(name: &str, value: &Value, secrets: &Secrets) -> Option<Value> {
    let (Value::Text(text) | Value::Untyped(text) | Value::Json(text)) = value else {
        // A number that merely equals a secret, as a count may equal a port, is none.
        return if Secrets::names_a_secret(name) { secrets.add_named(name, value).map(Value::Text) } else { None };
    };
    let shown = secrets.add_named(name, value).unwrap_or_else(|| secrets.scrub(text));
    (shown != *text).then_some(Value::Text(shown))
}

impl RunRecord {
    pub(crate) fn encode(&self) -> Result<String, Fault> {
        serde_json::to_string(&(FORMAT, self)).or_fault("cannot store the run")
    }

    pub(super) fn decode(stored: &StoredRun) -> Result<RunRecord, Fault> {
        let doing = format!("cannot read run {}", stored.run);
        match serde_json::from_str::<(u32, &serde_json::value::RawValue)>(&stored.record).or_fault(&doing)? {
            (FORMAT, record) => {
                Ok(RunRecord { run: stored.run, ..serde_json::from_str(record.get()).or_fault(&doing)? })
            }
            (format, _) => {
                Err(Fault::new(format!("{doing}: a newer Weir wrote it (format {format}; this one reads {FORMAT})")))
            }
        }
    }

    /// Takes the present params and variables, less their secrets.
    pub(crate) fn keep_variables(&mut self, variables: &Variables, secrets: &Secrets) {
        self.params.clear();
        self.variables.clear();
        // One variable may hold a copy of another's secret.
        for variable in &variables.0 {
            secrets.add_variable(variable);
        }
        for variable in variables.0.iter().filter(|variable| variable.name != "error_message") {
            let masked = masked(&variable.name, &variable.value, secrets);
            // A name stays listed, since `settled` and `flow_variables` hold its earlier values.
            if masked.is_some() && !self.hidden.contains(&variable.name) {
                self.hidden.push(variable.name.clone());
            }
            let kept = if variable.is_constant { &mut self.params } else { &mut self.variables };
            kept.push((variable.name.clone(), masked.unwrap_or_else(|| variable.value.clone())));
        }
        // An output that a step has assigned to a secret variable is known for a secret only now.
        for (name, value) in self.flows.iter_mut().flat_map(|flow| &mut flow.outputs) {
            if let Some(shown) = masked(name, value, secrets) {
                *value = shown;
            }
        }
    }

    pub(crate) fn seconds(&self) -> Option<f64> {
        self.ended.map(|ended| (ended.to_nanos() - self.started.to_nanos()) as f64 / 1e9)
    }

    /// The form that `weir run --json` and `weir history --json` print.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!(RunJson::of(self))
    }

    /// The sum of one count over all its flows.
    pub(crate) fn total(&self, count: fn(&Counts) -> u64) -> u64 {
        self.flows.iter().map(|flow| count(&flow.counts)).sum()
    }
}
