//! The block's two steps. The lanes take turns at the second, so all that can be done before it is in the first.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use weir_expr::{Column, Formula, Records};
use weir_runtime::bind::Carry;
use weir_runtime::{Block, Chunk, Fault, MemoryBudget, Order, Saves, Segments, locked};

use super::groups::{Groups, GroupsPlan};
use super::journal::Journal;
use super::lookback::Stamp;
use super::saving::Changes;

/// Evaluates the block's formulas. A record for which one fails never reaches its group.
pub(super) struct Evaluate {
    /// Each with the slot that it goes to.
    pub inputs: Vec<(Formula, usize)>,
    /// The place of the time among them.
    pub time: Option<usize>,
}

impl Block for Evaluate {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        for (place, (formula, slot)) in self.inputs.iter().enumerate() {
            let values = chunk.eval(formula);
            if self.time == Some(place) && values.has_null() {
                for at in (0..values.len()).filter(|&at| values.is_null(at)) {
                    chunk.fail(chunk.live[at], "`at` is null, so the record has no place in time".into());
                }
            }
            chunk.set(*slot, values);
        }
        Ok(())
    }
}

/// Adds the records to their groups, and sets the fields.
pub(super) struct Accumulate {
    plan: Arc<GroupsPlan>,
    input_slots: Vec<usize>,
    outputs: Vec<(usize, Vec<Carry>)>,
    memory: MemoryBudget,
    groups: Mutex<Groups>,
    /// Set if it may be saved at an earlier record than the last that it has seen.
    journal: OnceLock<Journal>,
}

impl Accumulate {
    pub fn new(
        plan: Arc<GroupsPlan>,
        input_slots: Vec<usize>,
        outputs: Vec<(usize, Vec<Carry>)>,
        memory: &MemoryBudget,
    ) -> Accumulate {
        let groups = Mutex::new(Groups::new(plan.clone(), memory));
        Accumulate { plan, input_slots, outputs, memory: memory.clone(), groups, journal: OnceLock::new() }
    }

    /// The copy of the groups that is saved.
    fn groups_to_save(&self) -> MutexGuard<'_, Groups> {
        self.journal.get().map_or_else(|| locked(&self.groups), Journal::settled)
    }
}

fn late_reason(times: &Column, at: usize, latest: Stamp) -> String {
    let time = times.value(at);
    let latest = latest.to_time(times.ty);
    format!("the time goes back: `at` is {time}, and its group has had {latest}; sort the records by that time first")
}

impl Block for Accumulate {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let live = chunk.live.clone();
        let inputs: Vec<Arc<Column>> = self.input_slots.iter().map(|&slot| chunk.field(slot, &live)).collect();
        let outcome = locked(&self.groups).add(&inputs, live.len())?;

        if let Some(time) = self.plan.time_input() {
            for (at, latest) in outcome.late {
                chunk.fail(live[at], late_reason(&inputs[time], at, latest));
            }
        }
        for ((results, field), (slot, carries)) in outcome.results.into_iter().zip(&self.plan.fields).zip(&self.outputs)
        {
            if let Some(at) = results.overflow {
                chunk.fault_at(live[at], Fault::new(format!("the sum `{}` overflows {}", field.name, field.ty)));
            }
            chunk.set(*slot, Arc::new(results.column));
            carries.iter().for_each(|carry| carry.update(chunk));
        }
        if let Some(journal) = self.journal.get() {
            journal.push(live.iter().map(|&row| chunk.record_number(row)).collect(), inputs);
        }
        Ok(())
    }

    fn order(&self) -> Order {
        Order::Chunks
    }

    fn remembers(&self) -> bool {
        true
    }

    fn expect_saves(&self, saves: Saves) {
        if saves == Saves::AtEarlierRecords {
            self.journal.get_or_init(|| Journal::new(Groups::new(self.plan.clone(), &self.memory)));
        }
        self.groups_to_save().changes = Some(Changes::default());
    }

    fn needs_settling(&self) -> bool {
        self.journal.get().is_some()
    }

    fn settle(&self, records: u64) -> Result<(), Fault> {
        self.journal.get().map_or(Ok(()), |journal| journal.settle(records))
    }

    fn save(&self, records: u64, segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        self.settle(records)?;
        self.groups_to_save().save(segments)
    }

    fn groups_saved(&self) -> u64 {
        self.groups_to_save().len()
    }

    fn restore(&self, head: &[u8], segments: &Segments) -> Result<(), Fault> {
        locked(&self.groups).restore(head, segments)?;
        self.journal.get().map_or(Ok(()), |journal| journal.settled().restore(head, segments))
    }
}
