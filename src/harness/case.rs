//! One of a user's tests: what it gives a flow, and how the result differs from what it expects.

use weir_expr::{Decimal, Type, Value, json};
use weir_runtime::config::{Key, Node, Shape};
use weir_runtime::store::{Change, Kind};
use weir_runtime::{Cancel, Fault, Settings};

use super::{Captured, Harness, HarnessRun};
use crate::{App, Error};

const ROWS: Shape = Shape::List(&Shape::Named(&Shape::Any));
const VALUES: Shape = Shape::Named(&Shape::Scalar);

const EXPECT: &[Key] = &[
    Key::optional("status", Shape::Word(&["succeeded", "failed", "aborted"]), "Default: `succeeded`."),
    Key::optional("exited", Shape::Flag, "Whether an `exit` ended the flow."),
    Key::optional("error", Shape::Text, "A part of the message with which the flow fails."),
    Key::optional(
        "targets",
        Shape::Named(&ROWS),
        "All the rows that a target gets, by its block's label or else its file, table, subject or path. Only the columns given are compared.",
    ),
    Key::optional(
        "log",
        Shape::List(&Shape::Text),
        "All the entries that records write, each as `LEVEL RECORD MESSAGE`.",
    ),
    Key::optional(
        "errors",
        Shape::Named(&Shape::Text),
        "All the error rows, by record number, each with a part of its message.",
    ),
    Key::optional("outputs", VALUES, "System and user-defined outputs."),
];

pub(crate) const TEST_FILE_KEYS: &[Key] = &[
    Key::optional("app", Shape::Text, "The app file. Default: `NAME.yaml` for `NAME.test.yaml`."),
    Key::required(
        "tests",
        Shape::List(&Shape::Map(&[
            Key::required("name", Shape::Text, "What it shows."),
            Key::optional("flow", Shape::Text, "Default: the app's first."),
            Key::optional("params", VALUES, "As `--param` gives them."),
            Key::optional("variables", VALUES, "Their values when the flow starts."),
            Key::optional("state", VALUES, "Persisted outputs, as an earlier run saved them."),
            Key::optional("now", Shape::Text, "A fixed time for `Now()` and `Today()`."),
            Key::required("rows", ROWS, "The query's records."),
            Key::optional("lookups", Shape::Named(&ROWS), "The rows of each `lookup` and `fetch`, by its `as`."),
            Key::optional("replies", Shape::Named(&Shape::Any), "The body that each `request` gets, by its `as`."),
            Key::required("expect", Shape::Map(EXPECT), "What must come of it."),
        ])),
        "The tests.",
    ),
];

/// Runs a test. Returns how the result differs from what it expects, which is nothing if it passes.
pub(crate) fn run_case(app: &App, case: &Node) -> Result<Vec<String>, Error> {
    let name = case.text("flow").or(app.flows().map(|(name, _)| name).next()).unwrap_or_default();
    let params: Vec<_> = case
        .map("params")
        .map(|(name, _, value)| (name.to_owned(), value.as_text().unwrap_or_default().to_owned()))
        .collect();
    let (mut environment, found) = app.environment(weir_runtime::BindMode::Offline, &params, &Cancel::default())?;
    if found.iter().any(|found| found.is_error()) {
        return Err(Error::Mistakes(app.render(&found, false)));
    }
    for (name, _, value) in case.map("variables") {
        let variable = environment
            .variables
            .get_mut(name)
            .ok_or_else(|| Error::usage(format!("the app has no variable `{name}`")))?;
        crate::app::assign(variable, &value.as_value().unwrap_or_default()).map_err(Error::Usage)?;
    }
    let saved = case
        .map("state")
        .map(|(name, _, value)| Change::save(Kind::Output, name, &value.as_value().unwrap_or_default()));
    let clock = match case
        .text("now")
        .map(|now| Value::Text(now.into()).convert(Type::Timestamptz))
        .transpose()
        .map_err(Error::Usage)?
    {
        Some(Value::Timestamptz(now)) => Some(now),
        _ => None,
    };
    let harness = Harness { given: Some(case.clone()), ..Harness::default() };
    let got = harness.run(
        &environment,
        app.definition(name, app.flow(name)?),
        &saved.collect::<Result<Vec<_>, Fault>>()?,
        &Settings { clock, ..Settings::default() },
    )?;
    let is_unknown =
        |name: &&str| got.report.error.is_none() && !got.report.outputs.iter().any(|(known, _)| known == name);
    if let Some(name) = case.map("state").map(|(name, ..)| name).find(is_unknown) {
        return Err(Error::usage(format!("the flow has no output `{name}`, which `state` names")));
    }
    Ok(case.get("expect").map(|expected| differences(expected, &got)).unwrap_or_default())
}

fn is_like(expected: &Node, got: &Value) -> bool {
    let number = |text: &str| {
        Decimal::parse(text.as_bytes())
            .filter(|_| !expected.is_quoted() && !matches!(expected.as_value(), Some(Value::Text(_))))
    };
    match expected.as_text() {
        _ if expected.is_null() || got.is_null() => expected.is_null() && got.is_null(),
        Some(text) if got.ty().is_time() => {
            Value::Text(text.into()).convert(got.ty()).is_ok_and(|expected| expected == *got)
        }
        Some(text) => {
            text == got.to_string() || number(text).is_some_and(|expected| Some(expected) == number(&got.to_string()))
        }
        None => {
            serde_json::from_str::<serde_json::Value>(&expected.to_json()).ok()
                == serde_json::from_str(&got.to_string()).ok()
        }
    }
}

/// Lines for two lists, with `-` before what was expected and `+` before what came; none if they agree.
fn diff<E, G>(
    what: &str,
    lists: (&[E], &[G]),
    agree: impl Fn(&E, &G) -> bool,
    show: (impl Fn(&E) -> String, impl Fn(&G) -> String),
) -> Vec<String> {
    let ((mut expected, mut got), mut lines) = (lists, vec![format!("{what}:")]);
    while !(expected.is_empty() && got.is_empty()) {
        let comes_later = expected.first().is_some_and(|first| got.iter().any(|other| agree(first, other)));
        match (expected, got) {
            ([first, rest @ ..], [other, others @ ..]) if agree(first, other) => {
                lines.push(format!("    {}", show.0(first)));
                (expected, got) = (rest, others);
            }
            ([first, rest @ ..], _) if !comes_later => {
                lines.push(format!("  - {}", show.0(first)));
                expected = rest;
            }
            _ => {
                lines.push(format!("  + {}", show.1(&got[0])));
                got = &got[1..];
            }
        }
    }
    if lines[1..].iter().all(|line| line.starts_with("    ")) { Vec::new() } else { lines }
}

fn row_differences(name: &str, expected: &[Node], target: &Captured) -> Vec<String> {
    let agree = |expected: &Node, row: &Vec<Value>| {
        expected.entries().all(|(column, _, value)| target.value(row, column).is_some_and(|got| is_like(value, got)))
    };
    let show = |row: &Vec<Value>| {
        json::object(target.columns.iter().map(|column| column.name.as_str()).zip(row.iter().map(Value::to_json)))
    };
    diff(name, (expected, &target.rows), agree, (Node::to_json, show))
}

fn differences(expected: &Node, got: &HarnessRun) -> Vec<String> {
    let (report, mut lines) = (&got.report, Vec::new());
    let (status, error) = (expected.text("status").unwrap_or("succeeded"), report.error.as_deref().unwrap_or_default());
    if status != report.status.name() || !error.contains(expected.text("error").unwrap_or_default()) {
        let wanted = format!("{status} {}", expected.text("error").unwrap_or_default());
        lines.extend(["ending:".into(), format!("  - {wanted}"), format!("  + {} {error}", report.status.name())]);
    }
    if expected.get("exited").is_some_and(|exited| exited.as_flag() != Some(report.exited)) {
        lines.extend(["exited:".into(), format!("  - {}", !report.exited), format!("  + {}", report.exited)]);
    }
    for (name, _, rows) in expected.map("targets") {
        let names = || got.targets.iter().map(|target| target.name.as_str()).collect::<Vec<_>>().join(", ");
        let target = got.targets.iter().find(|target| target.name == name);
        lines.extend(target.map_or_else(
            || vec![format!("the flow has no target `{name}`; it has {}", names())],
            |target| row_differences(name, rows.items(), target),
        ));
    }
    if let Some(log) = expected.get("log") {
        let entries: Vec<String> =
            got.log.iter().map(|(level, record, message)| format!("{} {record} {message}", level.name())).collect();
        let text = |node: &Node| node.as_text().unwrap_or_default().to_owned();
        lines.extend(diff(
            "log",
            (log.items(), &entries),
            |expected, entry| text(expected) == *entry,
            (text, String::clone),
        ));
    }
    if let Some(errors) = expected.get("errors") {
        let wanted: Vec<(&str, &str)> =
            errors.entries().map(|(record, _, part)| (record, part.as_text().unwrap_or_default())).collect();
        let agree = |(record, part): &(&str, &str), row: &weir_runtime::ErrorRow| {
            *record == row.record.to_string() && row.reason.contains(part)
        };
        let show = (
            |(record, part): &(&str, &str)| format!("{record}: {part}"),
            |row: &weir_runtime::ErrorRow| format!("{}: {}", row.record, row.reason),
        );
        lines.extend(diff("error rows", (&wanted, &got.errors), agree, show));
    }
    let system = report.counts.named().map(|(name, count)| (name.to_owned(), Value::Int(count as i64)));
    for (name, _, wanted) in expected.map("outputs") {
        let value = report.outputs.iter().chain(&system).find(|(known, _)| known == name).map(|(_, value)| value);
        if !value.is_some_and(|value| is_like(wanted, value)) {
            lines.extend([
                format!("output {name}:"),
                format!("  - {}", wanted.to_json()),
                format!("  + {}", value.map_or("no such output".into(), Value::to_json)),
            ]);
        }
    }
    lines
}
