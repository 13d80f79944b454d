//! The committer: it takes chunks in source order and applies their effects up to the first stop.
//!
//! A chunk is walked in parts, which end wherever something must happen between two records: a checkpoint, the edge of
//! a batch, the close of a window. Each part is [settled](settle): databases first, because they may refuse rows, then
//! the tolerance, then files, folds and the log.

mod batch;
mod ending;
mod journal;
mod ledger;
mod parts;
mod phase;
mod refusals;
mod saved;
mod settle;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use journal::{Journal, LogWork};
pub(crate) use ledger::{Allowance, Clock, Ledger};
pub use saved::Checkpoint;
pub(crate) use saved::Finished;

use crate::chunk::{Context, Numbering};
use crate::effects::Halt;
use crate::plan::{Outlet, OutletKind};
use crate::publish::Staging;
use crate::source::Cursor;
use crate::store::Shelf;
use crate::target::{Sink, Target, Transaction};
use crate::{Cancel, Fault, Fold, Plan};

/// Why the committer takes no more records, and at which block.
#[derive(Clone, Debug)]
pub(crate) struct Stopped {
    pub halt: Halt,
    pub block: Option<u32>,
}

impl From<Fault> for Stopped {
    fn from(fault: Fault) -> Stopped {
        Halt::Fault(fault).into()
    }
}

impl From<Halt> for Stopped {
    fn from(halt: Halt) -> Stopped {
        Stopped { halt, block: None }
    }
}

/// What the committer holds for one outlet.
#[derive(Default)]
struct Holding {
    sink: Option<Box<dyn Sink>>,
    fold: Option<Box<dyn Fold>>,
    batch: batch::Batch,
    /// Rows that the target has taken since the last Write phase.
    staged: u64,
    /// Whether the flow has published to it, in this run or in one that it goes on from.
    is_begun: bool,
    /// Rows that it has published.
    published: u64,
    /// The flow as it was before the first record whose rows are in `batch`.
    before_batch: Option<saved::Snapshot>,
}

/// What the committer is given to work with.
pub(crate) struct Equipment {
    pub plan: Arc<Plan>,
    pub environment: crate::Environment,
    pub shelf: Shelf,
    pub staging: Staging,
    pub cursor: Option<Box<dyn Cursor>>,
    pub ledger: Ledger,
    pub journal: Journal,
    /// For chunks that the committer makes itself, which may run after the lanes have stopped.
    pub context: Arc<Context>,
    /// The user's request to stop. It reaches `context.stop` too, unless that is shielded.
    pub cancel: Cancel,
    /// A replay saves nothing but which rows it has replayed.
    pub is_replay: bool,
    /// See [`crate::FlowJob::step`].
    pub step: Option<String>,
}

pub(crate) struct Committer {
    with: Equipment,
    holdings: Vec<Holding>,
    transactions: Vec<Arc<dyn Transaction>>,
    numbering: Numbering,
    /// The records finished, those of the runs that this one goes on from included.
    records: u64,
    /// The value of `records` and the time at the last Write phase.
    last_phase: (u64, Instant),
    /// The flow as it was before a record that is about to exit, if that record then writes nothing.
    before_exit: Option<saved::Snapshot>,
    /// Whether an exit among the groups has left the rest of them unwritten.
    has_left_groups: bool,
    /// Fields that formulas read and no record has had so far.
    unseen: Vec<usize>,
    /// Whether a checkpoint is due, and waits to learn that another record follows.
    holds_checkpoint: bool,
    is_half_published: bool,
    /// Whether a courier has sent rows since the last Write phase.
    has_sent: bool,
}

impl Committer {
    /// Goes on from `checkpoint` if there is one. Nothing is opened until [`Committer::start`].
    pub fn new(with: Equipment, checkpoint: Option<&Checkpoint>) -> Committer {
        let plan = with.plan.clone();
        let mut transactions: Vec<Arc<dyn Transaction>> = Vec::new();
        for transaction in plan.outlets.iter().filter_map(|outlet| outlet.transaction()) {
            if !transactions.iter().any(|known| Arc::ptr_eq(known, transaction)) {
                transactions.push(transaction.clone());
            }
        }
        let holding = |outlet: &Outlet| Holding {
            is_begun: checkpoint.is_some_and(|run| outlet.replaced().is_none_or(|name| run.has_replaced(&name))),
            fold: if let OutletKind::Fold { make, .. } = &outlet.kind { Some(make()) } else { None },
            ..Holding::default()
        };
        let records = checkpoint.map_or(0, |checkpoint| checkpoint.records);
        Committer {
            holdings: plan.outlets.iter().map(holding).collect(),
            transactions,
            numbering: Numbering { record: records + 1, line: 1, is_derived: false },
            records,
            last_phase: (records, Instant::now()),
            before_exit: None,
            has_left_groups: false,
            unseen: plan.guessed.clone(),
            holds_checkpoint: false,
            is_half_published: false,
            has_sent: false,
            with,
        }
    }

    pub fn start(&mut self, checkpoint: Option<&Checkpoint>) -> Result<(), Fault> {
        checkpoint.map(|checkpoint| self.restore(checkpoint)).transpose()?;
        self.open_sinks()?;
        self.begin_transactions()
    }

    pub fn first_numbering(&self) -> Numbering {
        self.numbering
    }

    fn open_sinks(&mut self) -> Result<(), Fault> {
        for (outlet, holding) in self.with.plan.outlets.iter().zip(&mut self.holdings) {
            if let Some(crate::target::Delivery::Staged(stager)) = outlet.target().map(|target| target.delivery()) {
                holding.sink = Some(stager.stage(&self.with.staging, holding.is_begun)?);
            }
        }
        Ok(())
    }

    fn begin_transactions(&self) -> Result<(), Fault> {
        self.transactions.iter().try_for_each(|transaction| {
            transaction.begin(&outlets_of(&self.with.plan, transaction).map(|(_, target)| target).collect::<Vec<_>>())
        })
    }
}

/// The outlets that write in a transaction, with their targets.
fn outlets_of<'a>(plan: &'a Plan, transaction: &Arc<dyn Transaction>) -> impl Iterator<Item = (usize, &'a dyn Target)> {
    let is_ours = |outlet: &Outlet| outlet.transaction().is_some_and(|its| Arc::ptr_eq(its, transaction));
    plan.outlets
        .iter()
        .enumerate()
        .filter(move |(_, outlet)| is_ours(outlet))
        .filter_map(|(at, outlet)| Some((at, &**outlet.target()?)))
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.transactions.iter().for_each(|transaction| transaction.abandon());
    }
}
