//! What is judged of a flow as a whole: which steps must run in order, and which blocks do not go together.

use std::ops::Range;

use super::Binder;
use crate::config::{Diagnostic, Node, Placed};
use crate::planning::plan::OutletKind;
use crate::traits::Order;

/// A group holds this many times a block's `concurrency`.
const GROUP_ROUNDS: usize = 8;

/// A point between blocks, outside any branch, where the lanes could hand over to the committer.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    steps: usize,
    all: usize,
    outlets: usize,
}

/// What the blocks so far have said of themselves.
#[derive(Default)]
pub(super) struct Facts {
    pub cuts: Vec<Cut>,
    /// For each of the plan's steps, whether it is inside a loop.
    pub looped: Vec<bool>,
    pub can_fail: bool,
    pub is_filtered: bool,
    pub is_replay: bool,
    pub reads_changes: bool,
    /// The setting by which other workers take a share of the source's records.
    pub sharing: Option<Placed<String>>,
    /// How many outlets came before the first fold that may refuse records.
    first_refusing_fold: Option<usize>,
    pub batches: Vec<(u32, Range<usize>)>,
    /// Exits that drop incomplete batches.
    exits: Vec<(u32, Range<usize>)>,
    /// Whether the block is under a test of `RECNUM()` that a failing record would not reach.
    may_overshoot: bool,
}

impl Binder<'_> {
    pub(super) fn cut(&self) -> Cut {
        Cut { steps: self.steps.len(), all: self.plan.all.len(), outlets: self.plan.outlets.len() }
    }

    /// Says that the block can make error rows.
    pub fn can_fail(&mut self) {
        self.facts.can_fail = true;
    }

    /// Says that some records go no further than the block.
    pub fn filters(&mut self) {
        self.facts.is_filtered = true;
    }

    /// Says that the block uses [`crate::traits::Chunk::record_number`].
    pub fn needs_record_numbers(&mut self) {
        self.plan.needs_numbers = true;
    }

    /// Compiles a gateway's condition, and binds its branches with `bind`.
    pub fn under_condition<T>(&mut self, node: &Node, bind: impl FnOnce(&mut Self, weir_expr::Formula) -> T) -> T {
        self.plan.gateways.push(self.block);
        let (could_fail, outer) = (self.facts.can_fail, self.facts.may_overshoot);
        let condition = self.formula_of(node, weir_expr::Type::Bool);
        self.facts.may_overshoot |= could_fail && condition.facts.contains(&weir_expr::Fact::RecordNumber);
        let bound = bind(self, condition);
        self.facts.may_overshoot = outer;
        bound
    }

    /// Says that the block does nothing but stop the flow.
    pub fn only_stops(&mut self) {
        self.plan.stops.push(self.block);
    }

    /// Says that the block is a Map Exit.
    pub fn exits(&mut self, at: &Range<usize>, writes_pending: bool, has_error: bool) {
        self.only_stops();
        self.plan.can_exit = true;
        self.plan.can_exit_with_error |= has_error;
        self.facts.exits.extend((!writes_pending).then(|| (self.block, at.clone())));
        if self.facts.may_overshoot {
            let message = "this RECNUM() exit comes after blocks that can fail, and an error row never reaches it, so the flow may overshoot";
            self.note(Diagnostic::warning(at, message).help("put the test of RECNUM() first"));
        }
    }

    pub(super) fn check_batches(&mut self) {
        for (block, at) in self.facts.batches.clone() {
            self.block = block;
            let accesses = &self.plan.accesses;
            let mut others = accesses.iter().filter(|other| other.block != block && other.block != 0);
            if let Some(other) =
                others.find(|other| accesses.iter().any(|own| own.block == block && own.place == other.place))
            {
                let message = format!(
                    "`batch` cannot be used on a file or table that `{}` also uses",
                    self.plan.label(other.block)
                );
                self.note(Diagnostic::error(&at, message).help("remove `batch`: Weir writes in bulk without it"));
            }
        }
        for (block, at) in
            self.facts.exits.clone().into_iter().filter(|_| !self.facts.batches.is_empty()).collect::<Vec<_>>()
        {
            self.block = block;
            let warning = Diagnostic::warning(
                &at,
                "this exit is in a flow with `batch`: the rows of an incomplete batch will be dropped",
            );
            self.note(warning.help("add `pending: write` to the exit, or remove `batch`"));
        }
    }

    /// Splits the steps between the lanes and the committer.
    pub(super) fn schedule(&mut self) {
        let first_refusable =
            self.plan.outlets.iter().position(|outlet| outlet.transaction().is_some() && outlet.batch().is_none());
        // A block with a memory must see each record's turns together, and no record that a target will refuse.
        let needs = |(step, &looped): (&crate::traits::Step, &bool)| match step.block.order() {
            Order::Chunks if looped || self.facts.first_refusing_fold.is_some() => Order::Records,
            // One that only acts needs just the refusals that come before it.
            Order::Chunks if step.block.concurrency().is_some() => {
                let follows_write = first_refusable.is_some_and(|outlet| self.plan.outlets[outlet].block < step.id);
                if follows_write { Order::Records } else { Order::Chunks }
            }
            Order::Chunks if first_refusable.is_some() => Order::Records,
            order => order,
        };
        let orders: Vec<Order> = self.plan.all.iter().zip(&self.facts.looped).map(needs).collect();
        let order = orders.iter().copied().max().unwrap_or_default();
        let first = orders.iter().position(|order| *order != Order::Any);
        // Records that go one at a time are written or refused as they go, so all that can refuse must go that way too.
        let first_refusing = first_refusable.into_iter().chain(self.facts.first_refusing_fold).min();
        let is_early = |cut: &&Cut| {
            Some(cut.all) <= first
                && (order != Order::Records || first_refusing.is_none_or(|outlet| cut.outlets <= outlet))
        };
        let at = self.facts.cuts.iter().rfind(is_early).map_or(self.steps.len(), |cut| cut.steps);
        self.plan.ordered.steps = self.steps.split_off(at);
        let group = self.group(order);
        (self.plan.ordered.order, self.plan.ordered.group) = (order, group);
        self.plan.parallel = std::mem::take(&mut self.steps);
        let fold_bodies = self.plan.outlets.iter_mut().filter_map(|outlet| match &mut outlet.kind {
            OutletKind::Fold { body, .. } => Some(body),
            OutletKind::Target { .. } => None,
        });
        fold_bodies
            .chain(&mut self.plan.errors_to)
            .for_each(|body| (body.stretch.order, body.stretch.group) = (order, group));
    }

    /// How many records go together through blocks with `concurrency`. Warns if they must go one at a time.
    fn group(&mut self, order: Order) -> Option<usize> {
        let concurrent = self.plan.all.iter().filter_map(|step| Some((step.block.concurrency()?, step.id)));
        let (most, block) = concurrent.max()?;
        if order == Order::Records {
            self.block = block;
            let message = "`concurrency` has no effect: this flow takes one record at a time";
            let help = "a loop round the block, a database write before it, a window, or a block that waits for each answer needs that";
            self.note(Diagnostic::warning(&self.info().at.clone(), message).help(help));
        }
        // Calls overlap best in a large group, but the rest of a group is sent past a later block's exit.
        Some(most as usize * if self.plan.can_exit { 1 } else { GROUP_ROUNDS })
    }

    /// Says that the block's fold may refuse records.
    pub fn fold_may_refuse(&mut self) {
        self.facts.can_fail = true;
        self.facts.first_refusing_fold.get_or_insert(self.plan.outlets.len());
    }
}
