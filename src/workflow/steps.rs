//! The declarations of the steps, and ways to walk them.

use std::borrow::Cow;

use weir_runtime::config::{Content, Key, Node, Shape, Spec};

use crate::App;

/// The keys that any step may carry.
pub(crate) const STEP_KEYS: &[Key] = &[
    Key::optional("label", Shape::Text, "Its name in the log and the history. Default: the step's key."),
    Key::optional("description", Shape::Text, "What it is for."),
    Key::optional("disabled", Shape::Flag, "Leaves it out."),
];

const TASK: &[Key] = &[
    Key::optional("assign", Shape::Named(&Shape::Text), "Variables, each with the output to copy into it."),
    Key::optional(
        "on_failure",
        Shape::Word(&["stop", "continue"]),
        "Whether the app goes on if it fails. Default: `stop`.",
    ),
    Key::optional("timeout", Shape::Duration, "Fails each try that takes longer."),
    Key::optional(
        "retry",
        Shape::Map(&[
            Key::required("times", Shape::Count(0), "How many more tries."),
            Key::optional("wait", Shape::Duration, "The time before each. Default: `1s`."),
        ]),
        "Tries again after a fault, unless something was partly published.",
    ),
];

const BRANCHES: Shape = Shape::List(&Shape::Map(&[
    Key::optional("when", Shape::Formula, "The branch's condition."),
    Key::optional("do", Shape::Steps, "Its steps."),
    Key::optional("default", Shape::Steps, "The steps for when no condition is true."),
    Key::optional("label", Shape::Text, "Its name in the history. Default: its condition."),
]));

pub(crate) static STEPS: [Spec; 8] = [
    Spec {
        name: "run",
        doc: "Runs a flow: the mapping task. Its outputs are the general, system and user-defined ones.",
        shape: Shape::Text,
        beside: TASK,
        example: "{run: load, assign: {count: error_rows}, retry: {times: 2, wait: 30s}}",
    },
    Spec {
        name: "exclusive",
        doc: "Takes the first branch whose condition is true.",
        shape: BRANCHES,
        beside: &[],
        example: "exclusive: [{when: $count > 0, do: [{terminate: Some rows failed}]}, {default: []}]",
    },
    Spec {
        name: "inclusive",
        doc: "Takes every branch whose condition is true, at once, and goes on when all have ended.",
        shape: BRANCHES,
        beside: &[],
        example: "inclusive: [{when: true, do: [{run: load}]}, {when: $count > 0, do: [{command: [./alert.sh]}]}]",
    },
    Spec {
        name: "set",
        doc: "Gives variables new values, in order.",
        shape: Shape::Named(&Shape::Formula),
        beside: &[],
        example: "set: {count: $count + 1}",
    },
    Spec {
        name: "command",
        doc: "Runs a program in the app's folder, with no shell: each item is one argument. Outputs: `exit_code`, `stdout`.",
        shape: Shape::List(&Shape::Template),
        beside: TASK,
        example: "{command: [wc, -l, in.csv], timeout: 10s}",
    },
    Spec {
        name: "sql",
        doc: "Runs a statement once, with `$name`s bound. The columns of its first row are outputs.",
        shape: Shape::Map(&[
            Key::required("connection", Shape::Text, "The database."),
            Key::required("sql", Shape::Text, "The statement."),
        ]),
        beside: TASK,
        example: "{sql: {connection: db, sql: select count(*) as n from orders}, assign: {count: n}}",
    },
    Spec {
        name: "notify",
        doc: "Posts JSON with `text`, `message`, `app` and `run` to a webhook.",
        shape: Shape::Map(&[
            Key::required("webhook", Shape::Template, "The URL."),
            Key::required("message", Shape::Template, "What to say."),
        ]),
        beside: TASK,
        example: "notify: {webhook: \"${env.WEBHOOK}\", message: \"${count} rows failed\"}",
    },
    Spec {
        name: "terminate",
        doc: "Ends the app as `failed`, with this message.",
        shape: Shape::Template,
        beside: &[],
        example: "terminate: The control total is wrong",
    },
];

/// A step's key and the value under it, unless it is disabled or no step at all.
pub(crate) fn kind_of(step: &Node) -> Option<(&str, &Node)> {
    let named = step.entries().find(|(name, ..)| STEPS.iter().any(|spec| spec.name == *name));
    named.filter(|_| !step.flag("disabled")).map(|(name, _, value)| (name, value))
}

/// One branch of a gateway.
pub(crate) struct Fork<'a> {
    pub node: &'a Node,
    /// `None` for the default.
    pub when: Option<&'a Node>,
    pub steps: &'a [Node],
}

impl Fork<'_> {
    pub fn label(&self) -> &str {
        self.node.text("label").or(self.when.and_then(Node::as_text)).unwrap_or("default")
    }
}

/// The branches of a step; none unless it is a gateway.
pub(crate) fn branches_of(step: &Node) -> Vec<Fork<'_>> {
    let Some(("exclusive" | "inclusive", branches)) = kind_of(step) else { return Vec::new() };
    let fork = |node| Fork {
        node,
        when: Node::get(node, "when"),
        steps: node.list(if node.get("when").is_some() { "do" } else { "default" }),
    };
    branches.items().iter().map(fork).collect()
}

/// These steps and all those inside them.
pub(super) fn flattened(steps: &[Node]) -> Vec<&Node> {
    let with_inner =
        |step| [step].into_iter().chain(branches_of(step).into_iter().flat_map(|fork| flattened(fork.steps)));
    steps.iter().filter(|step| kind_of(step).is_some()).flat_map(with_inner).collect()
}

/// The app's workflow, or a `run` of each flow if it has none or `only` names one.
pub(crate) fn main_steps<'a>(app: &'a App, only: Option<&str>) -> Cow<'a, [Node]> {
    if let Some(workflow) = app.root.get("workflow").filter(|_| only.is_none()) {
        return Cow::Borrowed(workflow.items());
    }
    let run = |key: &Node| {
        let word =
            Node { content: Content::Scalar { text: "run".into(), quoted: false, start: None }, at: key.at.clone() };
        Node { content: Content::Map(vec![(word, key.clone())]), at: key.at.clone() }
    };
    app.root
        .map("flows")
        .filter(|(name, ..)| only.is_none_or(|only| only == *name))
        .map(|(_, key, _)| run(key))
        .collect()
}
