//! Puts items that come from many threads back in order, and gives them to one consumer.
//!
//! Any thread may do the giving, and only one does at a time. So a lane can apply the chunk that it has just finished,
//! while the rows are still in its core's cache.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Mutex;

use crate::base::locked;

pub(super) struct ReorderBuffer<Item, Consumer, End> {
    /// By number. The reader's credits bound it.
    waiting: Mutex<BTreeMap<u64, Item>>,
    state: Mutex<State<Consumer, End>>,
}

struct State<Consumer, End> {
    /// `None` once the buffer is closed.
    consumer: Option<Consumer>,
    next: u64,
    /// Set when the consumer takes no more.
    end: Option<End>,
}

impl<Item, Consumer, End> ReorderBuffer<Item, Consumer, End> {
    pub fn new(consumer: Consumer) -> Self {
        let state = State { consumer: Some(consumer), next: 0, end: None };
        ReorderBuffer { waiting: Mutex::default(), state: Mutex::new(state) }
    }

    pub fn put(&self, number: u64, item: Item) {
        locked(&self.waiting).insert(number, item);
    }

    /// Gives every item whose turn has come, unless another thread is at it. Returns whether the consumer has ended.
    pub fn drain(&self, give: impl Fn(&mut Consumer, Item) -> ControlFlow<End>) -> bool {
        while let Ok(mut guard) = self.state.try_lock() {
            let state = &mut *guard;
            let Some(consumer) = &mut state.consumer else { return true };
            while state.end.is_none()
                && let Some(item) = self.take(state.next)
            {
                state.end = give(consumer, item).break_value();
                state.next += 1;
            }
            if state.end.is_some() {
                return true;
            }
            let next = state.next;
            drop(guard);
            // An item may have come just now from a thread that found the lock taken.
            if !locked(&self.waiting).contains_key(&next) {
                break;
            }
        }
        false
    }

    fn take(&self, number: u64) -> Option<Item> {
        locked(&self.waiting).remove(&number)
    }

    /// Waits for the consumer, and works with it unless it has ended. Drain afterwards, since others have not.
    pub fn with<T>(&self, work: impl FnOnce(&mut Consumer) -> T) -> Option<T> {
        let state = &mut *locked(&self.state);
        if state.end.is_some() {
            return None;
        }
        state.consumer.as_mut().map(work)
    }

    /// How the consumer has ended, if it has.
    pub fn end(&self) -> Option<End>
    where
        End: Clone,
    {
        locked(&self.state).end.clone()
    }

    /// The consumer, and how it ended if it did.
    pub fn close(&self) -> Option<(Consumer, Option<End>)> {
        let state = &mut *locked(&self.state);
        Some((state.consumer.take()?, state.end.take()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect_up_to(last: u64) -> impl Fn(&mut Vec<u64>, u64) -> ControlFlow<&'static str> {
        move |given, item| {
            given.push(item);
            if item == last { ControlFlow::Break("the end") } else { ControlFlow::Continue(()) }
        }
    }

    #[test]
    fn nothing_is_given_past_a_gap_or_the_end() {
        let buffer = ReorderBuffer::new(Vec::new());
        for (number, given, has_ended) in [(1, 0, false), (4, 0, false), (0, 2, false), (3, 2, false), (2, 4, true)] {
            buffer.put(number, number);
            assert_eq!(buffer.drain(collect_up_to(3)), has_ended);
            assert_eq!(buffer.with(|given| given.len()), (!has_ended).then_some(given));
        }
        assert_eq!(buffer.close(), Some((vec![0, 1, 2, 3], Some("the end"))));
    }

    #[test]
    fn no_item_is_left_behind_by_threads_that_race() {
        let buffer = ReorderBuffer::new(Vec::new());
        std::thread::scope(|scope| {
            for first in 0..4 {
                let buffer = &buffer;
                scope.spawn(move || {
                    for number in (first..20_000).step_by(4) {
                        buffer.put(number, number);
                        buffer.drain(collect_up_to(u64::MAX));
                    }
                });
            }
        });
        assert!(buffer.close().unwrap().0.into_iter().eq(0..20_000));
    }
}
