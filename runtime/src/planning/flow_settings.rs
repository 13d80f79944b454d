//! The keys of a flow.

use std::time::Duration;

use weir_expr::Decimal;

use super::plan::{Every, Tolerance};
use crate::config::{Blocks, Count, Entries, FormulaText, Key, Node, Setting, Shape};

settings! {
    #[allow(dead_code, reason = "the description is for people")]
    pub(super) struct FlowSettings {
        /// Where the records come from.
        pub query: Query,
        /// The blocks that each record goes through, top to bottom.
        pub for_each: Blocks,
        /// What the flow is for.
        pub description: Option<String>,
        /// How many bad records the flow may have.
        pub tolerance: Option<ToleranceSettings>,
        /// Publishes at checkpoints, which a later run continues from.
        pub commit: Option<CommitSettings>,
        /// Publishes error rows too, with an `error` field.
        pub errors: Option<ErrorSettings>,
        /// Conditions over the flow's outputs that must hold for it to publish.
        pub require: Entries<FormulaText>,
    }
}

/// The keys of a flow.
pub const FLOW_KEYS: &[Key] = FlowSettings::KEYS;

/// A flow's source. If it is missing, the flow's blocks are still checked.
#[derive(Clone, Debug)]
pub(super) struct Query(pub Option<Node>);

impl Setting for Query {
    const SHAPE: Shape = Shape::Source(&[]);

    fn read(node: &Node) -> Option<Query> {
        Some(Query(Some(node.clone())))
    }

    fn absent() -> Option<Query> {
        Some(Query(None))
    }
}

settings! {
    pub(super) struct ToleranceSettings {
        /// The error rows allowed. Default: none.
        errors: Option<Limit>,
        /// The share of error rows allowed, judged before each Write phase.
        pub error_percent: Option<Decimal>,
        /// The warnings allowed. Default: any number.
        warnings: Option<Limit>,
        /// The fewest source rows, judged before the last Write phase.
        min_rows: Option<Count<0>>,
        /// Counts over this much recent time, for endless flows.
        per: Option<Duration>,
    }
}

impl ToleranceSettings {
    pub fn tolerance(&self) -> Tolerance {
        let unstated_errors = if self.error_percent.is_some() { None } else { Some(0) };
        Tolerance {
            errors: self.errors.map_or(unstated_errors, |limit| limit.0),
            warnings: self.warnings.and_then(|limit| limit.0),
            error_percent: self.error_percent,
            min_rows: self.min_rows.map_or(0, |count| count.0),
            per: self.per,
        }
    }
}

/// `None` is unlimited.
#[derive(Clone, Copy, Debug)]
struct Limit(Option<u64>);

impl Setting for Limit {
    const SHAPE: Shape = Shape::Either(&[Shape::Count(0), Shape::Word(&["unlimited"])]);

    fn read(node: &Node) -> Option<Limit> {
        Some(Limit(node.as_count()))
    }
}

settings! {
    pub(super) struct CommitSettings {
        /// Records, a time, or `file`.
        pub every: Every,
    }
}

impl Setting for Every {
    const SHAPE: Shape = Shape::Either(&[Shape::Count(1), Shape::Duration, Shape::Word(&["file"])]);

    fn read(node: &Node) -> Option<Every> {
        let count = node.as_count().map(Every::Records);
        count.or_else(|| node.as_duration().map(Every::Interval)).or(Some(Every::File))
    }
}

node_setting! {
    /// Any kind of target.
    pub struct AnyTarget = Shape::Target(None, &[])
}

settings! {
    pub(super) struct ErrorSettings {
        /// Where to.
        pub to: AnyTarget,
    }
}
