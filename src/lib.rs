//! Weir as a library: load an [`App`], check it and run it, with your own blocks, sources, targets and functions.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("orders.yaml");
//! # std::fs::write(folder.path().join("in.csv"), "qty,price\n2,1.5\n")?;
//! std::fs::write(&path, "
//! flows:
//!   load:
//!     query: {file: in.csv}
//!     for_each: [{output: {total: {sum: qty * price}}}]
//! ")?;
//! let run = weirflow::App::load(&path)?.run(weirflow::Options::default())?;
//! assert_eq!(run.status, weirflow::Status::Succeeded);
//! assert_eq!(run.flows[0].outputs[0].1.to_string(), "3");
//! # Ok(()) }
//! ```
//!
//! To extend it, add to [`registry()`] and pass that to [`App::load_with`]. The traits are in [`runtime`], and values
//! and functions in [`expr`].

mod app;
#[doc(hidden)]
pub mod cli;
mod describe;
mod error;
mod harness;
mod history;
mod metrics;
mod repair;
mod run;
mod service;
mod workflow;

pub use app::App;
pub use error::Error;
pub use history::{RunRecord, TakenBranches};
pub use run::Options;
pub use weir_expr as expr;
pub use weir_runtime as runtime;
pub use weir_runtime::{Cancel, Counts, FlowReport, Registry, Settings, Status};

/// Weir's own blocks, connectors and functions.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    weir_blocks::register(&mut registry);
    weir_connectors::register(&mut registry);
    registry
}
