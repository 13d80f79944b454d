//! The body of a `loop`, `fetch` or `for_each_child`. All of a chunk's records take their first turn together, then
//! their second; the committer sorts the effects back into record order.

use std::ops::Range;

use weir_runtime::bind::Carry;
use weir_runtime::config::{Key, Node, Shape};
use weir_runtime::{Binder, Chunk, Fault, Step};

pub(crate) const DO: Key = Key::required("do", Shape::Blocks, "The blocks of each turn.");

pub(crate) struct Turns {
    body: Vec<Step>,
    carries: Vec<Carry>,
    slots: Range<usize>,
}

impl Turns {
    /// Binds the blocks under `do`, after `head` has named what each turn gives.
    pub fn bind<T>(node: &Node, binder: &mut Binder, head: impl FnOnce(&mut Binder) -> T) -> (T, Turns) {
        let (bound, body, carries, slots) = binder.looped(|binder| (head(binder), binder.body(node, "do")));
        (bound, Turns { body, carries, slots })
    }

    /// `start` is given each turn's number, from 0, and leaves live just the records that take it.
    pub fn run(&self, chunk: &mut Chunk, mut start: impl FnMut(&mut Chunk, usize)) -> Result<(), Fault> {
        self.carries.iter().for_each(|carry| carry.start(chunk));
        let (all, outer) = (chunk.live.clone(), std::mem::take(&mut chunk.broken_out));
        for turn in 0.. {
            chunk.live = chunk.live.filter(|_, row| !chunk.has_ended(row));
            chunk.clear(self.slots.clone());
            start(chunk, turn);
            chunk.drop_ended();
            if chunk.live.is_empty() || chunk.stop().reason().is_some() {
                break;
            }
            let taking = chunk.live.clone();
            self.body.iter().for_each(|step| step.run(chunk));
            let broken_out = std::mem::take(&mut chunk.broken_out);
            chunk.live = taking.filter(|_, row| broken_out.binary_search(&row).is_err());
        }
        (chunk.live, chunk.broken_out) = (all.filter(|_, row| !chunk.has_ended(row)), outer);
        chunk.stop().check()
    }

    /// Runs a turn for each item of each live record's stretch. `give` gets the items' places.
    pub fn run_over(
        &self,
        chunk: &mut Chunk,
        stretches: &[Range<u32>],
        give: impl Fn(&mut Chunk, Vec<u32>),
    ) -> Result<(), Fault> {
        let all = chunk.live.clone();
        self.run(chunk, |chunk, turn| {
            let places = chunk.live.places_in(&all);
            let items: Vec<_> = places.iter().map(|&at| stretches[at as usize].clone().nth(turn)).collect();
            chunk.live = chunk.live.filter(|at, _| items[at].is_some());
            give(chunk, items.into_iter().flatten().collect());
        })
    }
}
