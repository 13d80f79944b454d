//! The body of a `loop`, `fetch` or `for_each_child`. All of a chunk's records take their first iteration together, then
//! their second; the committer sorts the effects back into record order.

use std::ops::Range;

use weir_runtime::bind::Carry;
use weir_runtime::config::{Blocks, Required};
use weir_runtime::{Binder, Chunk, Fault, Step, settings};

settings! {
    pub(crate) struct BodySettings {
        /// The blocks of each iteration.
        r#do: Required<Blocks>,
    }
}

pub(crate) struct LoopBody {
    steps: Vec<Step>,
    carries: Vec<Carry>,
    slots: Range<usize>,
}

impl LoopBody {
    /// Binds the blocks under `do`, after `head` has named what each iteration gives.
    pub fn bind<T>(settings: &BodySettings, binder: &mut Binder, head: impl FnOnce(&mut Binder) -> T) -> (T, LoopBody) {
        let (bound, steps, carries, slots) = binder.looped(|binder| (head(binder), binder.body(&settings.r#do)));
        (bound, LoopBody { steps, carries, slots })
    }

    /// `start` is given each iteration's number, from 0, and leaves live just the records that take it.
    pub fn run(&self, chunk: &mut Chunk, mut start: impl FnMut(&mut Chunk, usize)) -> Result<(), Fault> {
        self.carries.iter().for_each(|carry| carry.start(chunk));
        let all = chunk.live.clone();
        let outer = std::mem::take(&mut chunk.broken_out);
        for iteration in 0.. {
            chunk.live = chunk.live.filter(|_, row| !chunk.has_ended(row));
            chunk.clear(self.slots.clone());
            start(chunk, iteration);
            chunk.drop_ended();
            if chunk.live.is_empty() || chunk.stop().reason().is_some() {
                break;
            }
            let taking = chunk.live.clone();
            self.steps.iter().for_each(|step| step.run(chunk));
            let broken_out = std::mem::take(&mut chunk.broken_out);
            chunk.live = taking.filter(|_, row| broken_out.binary_search(&row).is_err());
        }
        chunk.live = all.filter(|_, row| !chunk.has_ended(row));
        chunk.broken_out = outer;
        chunk.stop().check()
    }

    /// Runs an iteration for each item of each live record's range. `give` gets the items' places.
    pub fn run_over(
        &self,
        chunk: &mut Chunk,
        ranges: &[Range<u32>],
        give: impl Fn(&mut Chunk, Vec<u32>),
    ) -> Result<(), Fault> {
        let all = chunk.live.clone();
        self.run(chunk, |chunk, iteration| {
            let places = chunk.live.places_in(&all);
            let items = keep_with_item(chunk, &places, ranges, iteration);
            give(chunk, items);
        })
    }
}

/// Keeps live the records whose ranges, at `places`, have an `nth` item. Returns those items.
pub(crate) fn keep_with_item(chunk: &mut Chunk, places: &[u32], ranges: &[Range<u32>], nth: usize) -> Vec<u32> {
    let items: Vec<_> = places.iter().map(|&at| ranges[at as usize].clone().nth(nth)).collect();
    chunk.live = chunk.live.filter(|at, _| items[at].is_some());
    items.into_iter().flatten().collect()
}
