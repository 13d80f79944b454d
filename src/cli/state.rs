//! `weir state`.

use std::io::Write;

use serde_json::json;
use weir_connectors::database::{describe_mark, mark_at};
use weir_expr::Value;
use weir_runtime::source::Positioning;
use weir_runtime::store::{Change, Kind, Shelf};
use weir_runtime::{Cancel, Checkpoint, Fault, Plan, Stage};

use super::terminal::{json_line, say, table};
use super::{Subject, name_and_value};
use crate::history::{History, exact};
use crate::{App, Error};

/// The name by which a flow's net-change mark is set and reset.
const MARK: &str = "net_change";

/// Show, set or reset what flows have saved: net-change marks, persisted outputs and checkpoints
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir state sync.yaml
  weir state sync.yaml --flow orders --set net_change=2024-05-01T00:00:00
  weir state sync.yaml --set last_day=2024-05-01
  weir state sync.yaml --flow orders --reset")]
pub(super) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// Only this flow
    #[arg(long)]
    flow: Option<String>,
    /// Set a persisted output, or `net_change` to read again from a value of its field
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    set: Vec<(String, String)>,
    /// Forget a persisted output, `net_change` or `checkpoint`; with no name, all of them
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
    reset: Vec<String>,
    /// Set a param that the flow's source depends on
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
    /// Print one JSON object for each saved value
    #[arg(long)]
    json: bool,
}

struct Saved {
    kind: Kind,
    /// In the store.
    key: String,
    /// For users.
    name: String,
    value: serde_json::Value,
}

fn saved(shelf: &Shelf) -> Result<Vec<Saved>, Fault> {
    let outputs = shelf.all::<Value>(Kind::Output)?.into_iter();
    let mut saved: Vec<_> = outputs
        .map(|(name, value)| Saved { kind: Kind::Output, key: name.clone(), name, value: exact(&value) })
        .collect();
    for (key, frame) in shelf.frames(Kind::Mark)? {
        let (name, value) =
            describe_mark(&key, &frame)?.map_or(("position", key.clone().into()), |value| (MARK, exact(&value)));
        saved.push(Saved { kind: Kind::Mark, key, name: name.into(), value });
    }
    let checkpoint = shelf.get::<Checkpoint>(Kind::Checkpoint, "")?;
    saved.extend(checkpoint.map(|checkpoint| Saved {
        kind: Kind::Checkpoint,
        key: String::new(),
        name: "checkpoint".into(),
        value: checkpoint.records.into(),
    }));
    Ok(saved)
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (app, state) = (arguments.subject.load()?, arguments.subject.state.as_deref());
    arguments.flow.as_ref().map(|flow| app.flow(flow)).transpose()?;
    let flows: Vec<&str> = app
        .flows()
        .map(|(name, _)| name)
        .filter(|name| arguments.flow.as_ref().is_none_or(|flow| flow == name))
        .collect();
    let history =
        if arguments.set.is_empty() { History::find(&app, state)? } else { Some(History::open(&app, state)?) };
    let shelves: Vec<Shelf> = history.iter().flat_map(|history| flows.iter().map(|flow| history.shelf(flow))).collect();
    for name in &arguments.reset {
        reset(&shelves, name)?;
    }
    for (name, text) in &arguments.set {
        set(&app, &shelves, &arguments.params, name, text)?;
    }
    let mut rows = vec![["flow", "name", "value", "source"].map(String::from).to_vec()];
    for shelf in &shelves {
        for Saved { kind, key, name, value } in saved(shelf)? {
            let source = (kind == Kind::Mark).then_some(key);
            if arguments.json {
                json_line(&json!({"flow": shelf.flow, "name": name, "value": value, "source": source}), out)?;
            }
            rows.push(vec![
                shelf.flow.clone(),
                name,
                value.as_str().map_or(value.to_string(), String::from),
                source.unwrap_or_default(),
            ]);
        }
    }
    match rows.len() {
        _ if arguments.json => {}
        1 => say("nothing is saved"),
        _ => table(&rows, out)?,
    }
    Ok(0)
}

/// Makes changes while the flow is not running and has no Write phase to finish, which would undo them.
fn change(shelf: &Shelf, changes: &[Change]) -> Result<(), Error> {
    let _idle = shelf.lock()?;
    if shelf.frame(Kind::Intent, "")?.is_some() {
        return Err(Error::usage(format!(
            "the last Write phase of `{}` was cut short; run the flow first, to finish it",
            shelf.flow
        )));
    }
    Ok(shelf.change(changes, true)?)
}

fn reset(shelves: &[Shelf], name: &str) -> Result<(), Error> {
    let mut is_found = name.is_empty();
    for shelf in shelves {
        let chosen = saved(shelf)?.into_iter().filter(|saved| name.is_empty() || saved.name == name);
        let changes: Vec<Change> = chosen.map(|saved| Change::forget(saved.kind, &saved.key)).collect();
        is_found |= !changes.is_empty();
        change(shelf, &changes)?;
    }
    if is_found { Ok(()) } else { Err(Error::usage(format!("nothing is saved as `{name}`"))) }
}

fn set(app: &App, shelves: &[Shelf], params: &[(String, String)], name: &str, text: &str) -> Result<(), Error> {
    let (environment, _) = app.environment(Stage::Check, params, &Cancel::default())?;
    let change_for = |plan: &Plan| match (
        &plan.nature.positioning,
        plan.outputs.iter().find(|output| output.name == name && output.initial.is_some()),
    ) {
        (_, Some(output)) => Some(
            Value::Untyped(text.into())
                .convert(output.ty)
                .map_err(Fault)
                .and_then(|value| Change::save(Kind::Output, name, &value)),
        ),
        (Positioning::Lasting(source), _) if name == MARK && !plan.nature.is_endless => Some(mark_at(source, text)),
        _ => None,
    };
    let mut changes = Vec::new();
    for shelf in shelves {
        let plan = weir_runtime::bind::bind_flow(&environment, &shelf.flow, app.flow(&shelf.flow)?, &[], None).plan;
        let change = change_for(&plan).transpose().map_err(|fault| Error::usage(format!("{name}: {fault}")))?;
        changes.extend(change.map(|change| (shelf, change)));
    }
    match &changes[..] {
        [(shelf, one)] => change(shelf, std::slice::from_ref(one)),
        [] => Err(Error::usage(format!(
            "no flow has a persisted output `{name}`, or a `{MARK}` source within reach by that name"
        ))),
        _ => Err(Error::usage(format!("several flows have `{name}`; choose one with --flow"))),
    }
}
