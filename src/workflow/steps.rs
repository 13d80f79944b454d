//! The keys of workflow steps, and the typed steps that they are read into.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use weir_connectors::database::SqlStep;
use weir_runtime::config::{
    Content, Count, Entries, FormulaText, Node, Placed, Required, Setting, Shape, Spec, Template,
};
use weir_runtime::{node_setting, settings, words};

use crate::App;

node_setting! {
    /// The name of a flow or of an output.
    pub(crate) struct Name = Shape::Text
}

impl Name {
    /// Empty if the value is not text, which validation reports.
    pub fn as_str(&self) -> &str {
        self.as_text().unwrap_or_default()
    }
}

settings! {
    /// The keys that any step may carry.
    pub(crate) struct StepCommon {
        /// Its name in the log and the history. Default: the step's key.
        pub label: Option<String>,
        /// What it is for.
        pub description: Option<String>,
        /// Leaves it out.
        pub disabled: bool,
    }
}

words! {
    pub(crate) enum OnFailure {
        Stop = "stop",
        Continue = "continue",
    }
}

settings! {
    pub(crate) struct Retry {
        /// How many more tries.
        pub times: Count<0>,
        /// The time before each. Default: `1s`.
        pub wait: Option<Duration>,
    }
}

settings! {
    /// The keys that stand beside `run`, `command`, `sql` and `notify`.
    pub(crate) struct TaskSettings {
        /// Variables, each with the output to copy into it.
        pub assign: Entries<Name>,
        /// Whether the app continues if it fails. Default: `stop`.
        pub on_failure: Option<OnFailure>,
        /// Fails each try that takes longer.
        pub timeout: Option<Duration>,
        /// Tries again after a fault, unless something was partly published.
        pub retry: Option<Retry>,
    }
}

settings! {
    /// One branch of a gateway.
    pub(crate) struct GatewayBranch {
        /// The branch's condition.
        pub when: Option<FormulaText>,
        /// Its steps.
        pub r#do: Option<StepList>,
        /// The steps for when no condition is true.
        pub default: Option<StepList>,
        /// Its name in the history. Default: its condition.
        pub label: Option<String>,
    }
}

impl GatewayBranch {
    pub fn name(&self) -> &str {
        let condition = self.when.as_ref().and_then(|when| when.as_text());
        self.label.as_deref().or(condition).unwrap_or("default")
    }

    pub fn steps(&self) -> &[Step] {
        StepList::or_none(if self.when.is_some() { &self.r#do } else { &self.default })
    }
}

settings! {
    /// If one key is missing, the other is still checked.
    pub(crate) struct NotifySettings {
        /// The URL.
        pub webhook: Required<Option<Template>>,
        /// What to say.
        pub message: Required<Option<Template>>,
    }
}

pub(crate) static STEPS: [Spec; 8] = [
    Spec {
        name: "run",
        doc: "Runs a flow. Its outputs are the general, system and user-defined ones.",
        shape: Name::SHAPE,
        beside: TaskSettings::KEYS,
        example: "{run: load, assign: {count: error_rows}, retry: {times: 2, wait: 30s}}",
    },
    Spec {
        name: "exclusive",
        doc: "Takes the first branch whose condition is true.",
        shape: Vec::<GatewayBranch>::SHAPE,
        beside: &[],
        example: "exclusive: [{when: $count > 0, do: [{terminate: Some rows failed}]}, {default: []}]",
    },
    Spec {
        name: "inclusive",
        doc: "Takes every branch whose condition is true, at once, and continues when all have ended.",
        shape: Vec::<GatewayBranch>::SHAPE,
        beside: &[],
        example: "inclusive: [{when: true, do: [{run: load}]}, {when: $count > 0, do: [{command: [./alert.sh]}]}]",
    },
    Spec {
        name: "set",
        doc: "Gives variables new values, in order.",
        shape: Entries::<FormulaText>::SHAPE,
        beside: &[],
        example: "set: {count: $count + 1}",
    },
    Spec {
        name: "command",
        doc: "Runs a program in the app's folder, with no shell: each item is one argument. Outputs: `exit_code`, `stdout`.",
        shape: Vec::<Template>::SHAPE,
        beside: TaskSettings::KEYS,
        example: "{command: [wc, -l, in.csv], timeout: 10s}",
    },
    Spec {
        name: "sql",
        doc: "Runs a statement once, with `$name`s bound. The columns of its first row are outputs.",
        shape: SqlStep::SHAPE,
        beside: TaskSettings::KEYS,
        example: "{sql: {connection: db, sql: select count(*) as n from orders}, assign: {count: n}}",
    },
    Spec {
        name: "notify",
        doc: "Posts JSON with `text`, `message`, `app` and `run` to a webhook.",
        shape: NotifySettings::SHAPE,
        beside: TaskSettings::KEYS,
        example: "notify: {webhook: \"${env.WEBHOOK}\", message: \"${count} rows failed\"}",
    },
    Spec {
        name: "terminate",
        doc: "Ends the app as `failed`, with this message.",
        shape: Template::SHAPE,
        beside: &[],
        example: "terminate: The control total is wrong",
    },
];

/// One item of a list of steps. A disabled one keeps its place, so that the others keep their numbers.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// As written: for validation, the outline and the workflow's checksum.
    pub node: Node,
    pub common: StepCommon,
    /// The key that names its action, such as `run`.
    pub kind: &'static str,
    /// `None` if it is disabled, or has no key of [`STEPS`].
    pub action: Option<Action>,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Task(Box<Task>),
    Gateway(Gateway),
    Set(Entries<FormulaText>),
    Terminate(Template),
}

/// A step that does work, and so can fail, time out and be tried again.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub work: Work,
    pub settings: TaskSettings,
}

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Run(Name),
    Command(Placed<Vec<Template>>),
    Sql(Node),
    Notify(NotifySettings),
}

#[derive(Clone, Debug)]
pub(crate) struct Gateway {
    /// Whether it takes every branch whose condition is true, and not just the first.
    pub is_inclusive: bool,
    pub branches: Vec<GatewayBranch>,
}

impl Action {
    fn read(kind: &str, value: &Node, step: &Node) -> Option<Action> {
        let task = |work| Some(Action::Task(Box::new(Task { work, settings: TaskSettings::read(step)? })));
        let gateway = |is_inclusive| Some(Action::Gateway(Gateway { is_inclusive, branches: Setting::read(value)? }));
        match kind {
            "run" => task(Work::Run(Setting::read(value)?)),
            "command" => task(Work::Command(Setting::read(value)?)),
            "sql" => task(Work::Sql(value.clone())),
            "notify" => task(Work::Notify(Setting::read(value)?)),
            "exclusive" => gateway(false),
            "inclusive" => gateway(true),
            "set" => Setting::read(value).map(Action::Set),
            "terminate" => Setting::read(value).map(Action::Terminate),
            _ => None,
        }
    }
}

impl Step {
    pub fn read(node: &Node) -> Option<Step> {
        let mut step = Step { node: node.clone(), common: StepCommon::read(node)?, kind: "", action: None };
        let named =
            node.entries().find_map(|(key, _, value)| Some((STEPS.iter().find(|spec| spec.name == key)?, value)));
        if let Some((spec, value)) = named
            && !step.common.disabled
        {
            step.kind = spec.name;
            step.action = Action::read(spec.name, value, node);
        }
        Some(step)
    }

    /// The step `run: flow`, placed at the flow's name in the app file.
    fn running(flow: &Placed<String>) -> Option<Step> {
        let word = |text: &str| Node {
            content: Content::Scalar { text: text.to_owned(), quoted: false, start: None },
            at: flow.at.clone(),
        };
        Step::read(&Node { content: Content::Map(vec![(word("run"), word(flow))]), at: flow.at.clone() })
    }

    /// Its name in the log.
    pub fn label(&self) -> &str {
        self.common.label.as_deref().or(self.flow()).unwrap_or(self.kind)
    }

    pub fn task(&self) -> Option<&Task> {
        if let Some(Action::Task(task)) = &self.action { Some(task) } else { None }
    }

    /// The flow that it runs, if it is a `run`.
    pub fn flow(&self) -> Option<&str> {
        if let Work::Run(name) = &self.task()?.work { name.as_text() } else { None }
    }

    /// None unless it is a gateway.
    pub fn branches(&self) -> &[GatewayBranch] {
        if let Some(Action::Gateway(gateway)) = &self.action { &gateway.branches } else { &[] }
    }

    /// The variables that it gives values to, each with its place.
    pub fn variables_set(&self) -> Vec<(&str, &Range<usize>)> {
        let names: Vec<&Placed<String>> = match &self.action {
            Some(Action::Set(values)) => values.iter().map(|(name, _)| name).collect(),
            Some(Action::Task(task)) => task.settings.assign.iter().map(|(name, _)| name).collect(),
            _ => Vec::new(),
        };
        names.into_iter().map(|name| (name.as_str(), &name.at)).collect()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StepList(pub Vec<Step>);

impl Setting for StepList {
    const SHAPE: Shape = Shape::Steps;

    fn read(node: &Node) -> Option<StepList> {
        Some(StepList(node.items().iter().filter_map(Step::read).collect()))
    }
}

impl StepList {
    fn or_none(list: &Option<StepList>) -> &[Step] {
        list.as_ref().map_or(&[], |list| &list.0)
    }
}

/// These steps and all those inside them, less the disabled ones.
pub(super) fn flattened(steps: &[Step]) -> Vec<&Step> {
    let mut all = Vec::new();
    for step in steps.iter().filter(|step| step.action.is_some()) {
        all.push(step);
        for branch in step.branches() {
            all.extend(flattened(branch.steps()));
        }
    }
    all
}

impl App {
    /// The workflow, or a `run` of each flow if the app has none or `only` names one.
    pub(crate) fn main_steps(&self, only: Option<&str>) -> Cow<'_, [Step]> {
        if let Some(workflow) = &self.settings.workflow
            && only.is_none()
        {
            return Cow::Borrowed(&workflow.0);
        }
        let names = self.settings.flows.iter().flat_map(|flows| flows.iter()).map(|(name, _)| name);
        names.filter(|name| only.is_none_or(|only| only == name.value)).filter_map(Step::running).collect()
    }

    pub(crate) fn failure_steps(&self) -> &[Step] {
        StepList::or_none(&self.settings.on_failure)
    }
}
