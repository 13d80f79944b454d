//! Weir's engine. It knows no block or connector by name: they come in through a [`Registry`].
//!
//! A flow is [bound](bind) to a [`Plan`] and run by [`run_flow`]:
//!
//! - Each *lane* is a thread with one actor for each block. It takes a [`Chunk`] of records from the source and passes
//!   it from block to block. Blocks touch nothing outside; they add *effects*, each with its position.
//! - The *committer* takes chunks in source order and applies their effects up to the first stop. Blocks that need
//!   order, and those after them, run on its thread.
//! - The *log actor* stores what the committer releases, and the *supervisor* starts and stops them all.
//! - The Write phase ([`publish`]) makes what was staged visible, all or nothing.

mod actors;
pub mod bind;
mod block;
pub mod calls;
mod cancel;
mod chunk;
mod commit;
pub mod config;
mod connection;
mod effects;
mod environment;
mod fault;
mod flow;
mod kept;
mod meters;
mod observer;
mod payload;
mod plan;
pub mod publish;
mod record_id;
mod registry;
mod rehearsal;
mod report;
pub mod saved;
mod secrets;
pub mod source;
pub mod store;
pub mod target;
mod writer;

pub use actors::{Branch, fork_and_join};
pub use bind::Binder;
pub use block::{Block, BlockKind, Fold, Order, Screened, Step};
pub use cancel::{Cancel, Reason, io_runtime};
pub use chunk::Chunk;
pub use connection::{Connection, ConnectionKind, Connections};
pub use effects::{Exit, Position};
pub use environment::{Environment, Stage, Variable, Variables};
pub use fault::{Fault, OrFault, locked};
pub use flow::{Changed, FlowJob, Hooks, Settings, run_flow};
pub use kept::{ErrorRow, KeptRows, Spelling};
pub use meters::{Live, Meters};
pub use observer::{KeyGuard, MakeObserver, Observer, Veto};
pub use payload::Payload;
pub use plan::{BlockInfo, OutputInfo, Plan, Role, Touch};
pub use record_id::RecordId;
pub use registry::Registry;
pub use rehearsal::Rehearsal;
pub use report::{BlockCount, Counts, FlowReport, Status};
pub use saved::{Checkpoint, Segments};
pub use secrets::Secrets;
pub use writer::Writer;
