//! An app as trees of steps and blocks, for diagrams.

use serde::Serialize;
use weir_runtime::config::{Content, Node};
use weir_runtime::{BlockInfo, Plan};

use crate::App;
use crate::workflow::{branches_of, kind_of, main_steps};

/// Keys that are shown in other ways, or that may hold a secret.
const NOT_SETTINGS: [&str; 9] =
    ["then", "else", "do", "group", "exclusive", "inclusive", "label", "description", "webhook"];

#[derive(Serialize)]
pub(crate) struct Outline {
    pub workflow: Vec<Part>,
    pub on_failure: Vec<Part>,
    pub flows: Vec<Branch>,
}

/// A step or a block.
#[derive(Serialize)]
pub(crate) struct Part {
    /// A step's path, or a block's unique label.
    pub id: String,
    pub kind: String,
    pub label: String,
    pub description: Option<String>,
    /// The gist of its settings, on one line.
    pub summary: String,
    pub settings: String,
    pub branches: Vec<Branch>,
}

#[derive(Serialize)]
pub(crate) struct Branch {
    pub label: String,
    pub parts: Vec<Part>,
}

impl Outline {
    pub fn of(app: &App, plans: &[(String, Plan)]) -> Outline {
        let flow = |(name, node): (&str, &Node)| {
            let (_, plan) = plans.iter().find(|(bound, _)| bound == name)?;
            Some(Branch { label: name.to_owned(), parts: blocks(node, &plan.blocks, None) })
        };
        Outline {
            workflow: steps(&main_steps(app, None), ""),
            on_failure: steps(app.root.list("on_failure"), "failure:"),
            flows: app.flows().filter_map(flow).collect(),
        }
    }
}

fn part(id: String, kind: &str, node: &Node, branches: Vec<Branch>) -> Part {
    let node = &node.without_secrets();
    let own = node.get(kind).unwrap_or(node);
    let place = [
        "file", "table", "stream", "subject", "get", "post", "put", "patch", "delete", "sql", "in", "while", "message",
    ]
    .iter()
    .find_map(|key| own.text(key));
    let names = || {
        own.entries()
            .map(|(name, ..)| name)
            .filter(|name| !NOT_SETTINGS.contains(name))
            .chain(own.items().iter().filter_map(Node::as_text))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let summary = place.filter(|_| !["set", "output"].contains(&kind)).map_or_else(names, str::to_owned);
    Part {
        id,
        kind: kind.to_owned(),
        label: node.text("label").unwrap_or(kind).to_owned(),
        description: node.text("description").map(str::to_owned),
        summary: summary.split_whitespace().collect::<Vec<_>>().join(" "),
        settings: settings(node, "").trim_start().to_owned(),
        branches,
    }
}

fn settings(node: &Node, indent: &str) -> String {
    match &node.content {
        Content::Scalar { text, .. } => format!(" {text}"),
        Content::List(items) => format!(
            " [{}]",
            items
                .iter()
                .map(|item| item.as_text().map_or_else(|| item.to_json(), str::to_owned))
                .collect::<Vec<_>>()
                .join(", ")
        ),
        Content::Map(_) => {
            let shown = node.entries().filter(|(name, ..)| !NOT_SETTINGS.contains(name));
            shown
                .map(|(name, _, value)| format!("\n{indent}{name}:{}", settings(value, &format!("{indent}  "))))
                .collect()
        }
    }
}

fn steps(list: &[Node], path: &str) -> Vec<Part> {
    let step = |(step, number): (&Node, usize)| {
        let (id, step) = (format!("{path}{number}"), &step.without_secrets());
        let branch = |(fork, number): (crate::workflow::Fork, usize)| Branch {
            label: fork.label().to_owned(),
            parts: steps(fork.steps, &format!("{id}.{number}.")),
        };
        let branches = branches_of(step).into_iter().zip(1..).map(branch).collect();
        Some(part(id, kind_of(step)?.0, step, branches))
    };
    list.iter().zip(1..).filter_map(step).collect()
}

fn node_at<'a>(node: &'a Node, block: &BlockInfo) -> Option<&'a Node> {
    match &node.content {
        _ if node.at == block.at && node.is_map() => Some(node),
        Content::List(items) => items.iter().find_map(|item| node_at(item, block)),
        _ => node.entries().find_map(|(.., value)| node_at(value, block)),
    }
}

fn blocks(flow: &Node, all: &[BlockInfo], parent: Option<(u32, &str)>) -> Vec<Part> {
    let block = |(block, at): (&BlockInfo, u32)| {
        let branch = |key: &str| Branch { label: key.to_owned(), parts: blocks(flow, all, Some((at, key))) };
        let branches = ["then", "else", "do", "group"].map(branch).into_iter();
        let branches = branches.filter(|branch| {
            !branch.parts.is_empty() || (block.name == "if" && ["then", "else"].contains(&&*branch.label))
        });
        Some(part(block.unique_label.clone(), block.name, node_at(flow, block)?, branches.collect()))
    };
    all.iter().zip(0..).filter(|(block, _)| block.parent == parent).filter_map(block).collect()
}
