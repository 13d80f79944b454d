//! The top-level keys of an app file.

use weir_runtime::config::{Key, Shape};

pub(crate) const APP_KEYS: &[Key] = &[
    Key::optional("name", Shape::Text, "Its name in history and metrics. Default: the file's name."),
    Key::optional("description", Shape::Text, "What the app is for."),
    Key::optional(
        "params",
        Shape::Named(&Shape::Scalar),
        "Values that are constant for a run, with their defaults. `--param` sets one; a null default makes it required.",
    ),
    Key::optional(
        "variables",
        Shape::Named(&Shape::Scalar),
        "Values that workflow steps change, with their first values.",
    ),
    Key::optional("connections", Shape::Named(&Shape::Connection), "Databases, APIs and brokers, by name."),
    Key::optional(
        "flows",
        Shape::Named(&Shape::Flow),
        "The flows, by name. With no `workflow`, they run in this order.",
    ),
    Key::optional("workflow", Shape::Steps, "The steps of a run."),
    Key::optional("on_failure", Shape::Steps, "Steps that run when the app fails or aborts, with `$error_message`."),
    Key::optional("keep", Shape::Duration, "How long history is kept. Default: `45d`."),
    Key::optional(
        "schedule",
        Shape::Map(&[
            Key::optional("cron", Shape::Text, "Five fields, such as `30 2 * * *`."),
            Key::optional("zone", Shape::Text, "The time zone of `cron`. Default: UTC."),
            Key::optional("every", Shape::Duration, "The time from one start to the next."),
        ]),
        "When `weir serve` runs the app.",
    ),
    Key::optional(
        "watch",
        Shape::Either(&[Shape::Flag, Shape::List(&Shape::Template)]),
        "Files or globs whose change makes `weir serve` run the app; `true` for its flows' source files.",
    ),
];
