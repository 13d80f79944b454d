//! Runs a plan: the actors, the committer, and the start and end of a flow's run.

mod actors;
mod commit;
mod flow;
mod metrics;
mod observer;
mod settings;
mod start;

pub use actors::{Branch, fork_and_join};
pub use flow::{Changed, FlowJob, Hooks, run_flow};
pub use metrics::{FlowMetrics, FlowProgress};
pub use observer::{MakeObserver, Observer};
pub use settings::Settings;
