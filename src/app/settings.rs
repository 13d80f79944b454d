//! The top-level keys of an app file, and the few keys inside its flows that are read before they are bound.

use std::time::Duration;

use weir_runtime::config::{Either, Entries, Node, Scalar, Shape, Template};
use weir_runtime::{node_setting, settings};

use super::schedule::ScheduleSettings;
use crate::workflow::StepList;

node_setting! {
    /// A flow, which is checked when it is bound.
    pub(crate) struct FlowNode = Shape::Flow
}

node_setting! {
    /// The connections, each of which is checked against the keys of its kind.
    pub(crate) struct ConnectionMap = Shape::Named(&Shape::Connection)
}

settings! {
    pub(crate) struct AppSettings {
        /// Its name in history and metrics. Default: the file's name.
        pub name: Option<String>,
        /// What the app is for.
        pub description: Option<String>,
        /// Values that are constant for a run, with their defaults. `--param` sets one; a null default makes it required.
        pub params: Entries<Scalar>,
        /// Values that workflow steps change, with their first values.
        pub variables: Entries<Scalar>,
        /// Databases, APIs and brokers, by name.
        pub connections: Option<ConnectionMap>,
        /// The flows, by name. With no `workflow`, they run in this order.
        pub flows: Option<Entries<FlowNode>>,
        /// The steps of a run.
        pub workflow: Option<StepList>,
        /// Steps that run when the app fails or aborts, with `$error_message`.
        pub on_failure: Option<StepList>,
        /// How long history is kept. Default: `45d`.
        pub keep: Option<Duration>,
        /// When `weir serve` runs the app.
        pub schedule: Option<ScheduleSettings>,
        /// Files or globs whose change makes `weir serve` run the app; `true` for its flows' source files.
        pub watch: Option<Either<bool, Vec<Template>>>,
    }
}

impl AppSettings {
    pub fn watches_files(&self) -> bool {
        !matches!(self.watch, None | Some(Either::First(false)))
    }
}

settings! {
    /// The keys of a file source that `watch` and the history go by. The connector declares and validates them.
    pub(crate) struct FileSourceKeys {
        pub file: Option<Template>,
        pub move_to: Option<Template>,
        pub settle: Option<Duration>,
    }
}

/// The map of a flow's source.
pub(crate) fn query_of(flow: &Node) -> Option<&Node> {
    flow.get("query")
}
