//! How a task read its source, which decides whether a later one that reads the same record has done the same with it.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_expr::{Moment, Value};
use weir_runtime::config::{Content, Node, Setting};
use weir_runtime::{Plan, RecordId};

use crate::app::{FileSourceKeys, query_of};

const KEYED_BLOCKS: [&str; 4] = ["upsert", "update", "delete", "scd2"];
const ADDING_BLOCKS: [&str; 5] = ["write", "insert", "publish", "request", "execute"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TaskSignature {
    /// False for a drop folder or a stream, whose later records are new ones even if they are equal.
    pub is_repeatable: bool,
    pub targets: BTreeSet<String>,
    /// A hash of the values that chose which records were written, such as a param in a `filter`.
    choice: RecordId,
}

impl TaskSignature {
    /// `values` are the params, variables and persisted outputs.
    pub fn of(plan: &Plan, flow: &Node, values: &[(String, Value)]) -> TaskSignature {
        let mut conditions = String::new();
        let mut choice = String::new();
        // A record's id tells one file from another, but not one table or server from another.
        if let Some(query) = query_of(flow)
            && FileSourceKeys::read(query).is_none_or(|keys| keys.file.is_none())
        {
            conditions += &query.to_json();
            choice.extend(plan.accesses.iter().filter(|access| access.block == 0).map(|access| access.place.as_str()));
        }
        for block in flow.list("for_each") {
            gather_conditions(block, &mut conditions);
        }
        let conditions = conditions.to_lowercase();
        let names: BTreeSet<&str> = variable_names(&conditions).collect();
        for (name, value) in values.iter().filter(|(name, _)| names.contains(name.to_lowercase().as_str())) {
            choice += &format!("\0{name}={}", value.to_json());
        }
        if ["now(", "today("].iter().any(|clock| conditions.contains(clock)) {
            choice += &Moment::now().to_nanos().to_string();
        }
        TaskSignature {
            is_repeatable: !plan.properties.is_consumed && !plan.properties.is_endless,
            targets: plan.targets_of_records().map(|target| target.name()).collect(),
            choice: RecordId::of(choice.as_bytes()),
        }
    }

    /// Whether a record that both have read has gone wherever `earlier` would have written it.
    pub fn covers(&self, earlier: &TaskSignature) -> bool {
        self.choice == earlier.choice && self.targets.is_superset(&earlier.targets)
    }
}

/// The names that follow a `$` in some formulas and templates.
pub(crate) fn variable_names(text: &str) -> impl Iterator<Item = &str> {
    let is_past_name = |c: char| !c.is_alphanumeric() && c != '_';
    text.split('$').skip(1).filter_map(move |rest| rest.trim_start_matches('{').split(is_past_name).next())
}

/// Adds the conditions on which it depends whether a record is written.
fn gather_conditions(node: &Node, conditions: &mut String) {
    for (key, _, value) in node.entries() {
        if key == "filter" || (key == "if" && decides_on_writing(node)) {
            *conditions += &value.to_json();
        }
    }
    for child in children(node) {
        gather_conditions(child, conditions);
    }
}

fn decides_on_writing(node: &Node) -> bool {
    let decides = |key: &str| {
        KEYED_BLOCKS.contains(&key) || ADDING_BLOCKS.contains(&key) || ["filter", "continue", "break"].contains(&key)
    };
    node.entries().any(|(key, ..)| decides(key)) || children(node).any(decides_on_writing)
}

fn children(node: &Node) -> impl Iterator<Item = &Node> {
    let items = if let Content::List(items) = &node.content { &items[..] } else { &[] };
    items.iter().chain(node.entries().map(|(.., value)| value))
}

/// The node of a plan's block.
pub(crate) fn block_node<'a>(node: &'a Node, at: &Range<usize>) -> Option<&'a Node> {
    if node.is_map() && node.at == *at { Some(node) } else { children(node).find_map(|child| block_node(child, at)) }
}

/// Whether a block of the flow names its row by a key.
pub(crate) fn is_keyed_block(name: &str) -> bool {
    KEYED_BLOCKS.contains(&name)
}

/// Whether the flow changes rows only by their keys. It then doubles none, and the log of keys tells which are newer.
pub(crate) fn writes_only_by_key(plan: &Plan) -> bool {
    let mut names = plan.blocks.iter().map(|block| block.name);
    names.clone().any(is_keyed_block) && !names.any(|name| ADDING_BLOCKS.contains(&name))
}
