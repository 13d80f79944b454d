//! Work that a block spreads over several threads while the lanes wait for it.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};

use weir_runtime::{Cancel, Fault, locked};

/// The results that wait for an earlier one.
struct Waiting<Done, Take> {
    results: BTreeMap<u64, Result<Done, Fault>>,
    taken: u64,
    take: Take,
    fault: Option<Fault>,
}

/// Does `work` for each item that `next` gives, on several threads, and gives the results to `take` in the order of the
/// items. The fault that it returns is that of the earliest item.
pub(crate) fn for_each_in_order<Item, Done: Send>(
    threads: usize,
    stop: &Cancel,
    mut next: impl FnMut() -> Result<Option<Item>, Fault> + Send,
    work: impl Fn(Item) -> Result<Done, Fault> + Sync,
    take: impl FnMut(Done) -> Result<(), Fault> + Send,
) -> Result<(), Fault> {
    let mut has_ended = false;
    let items = std::iter::from_fn(move || {
        if has_ended {
            return None;
        }
        let item = Fault::catch("a block", || stop.check().and_then(|()| next())).transpose();
        has_ended = !matches!(item, Some(Ok(_)));
        item
    });
    let items = Mutex::new(items.zip(0..));
    let waiting = Mutex::new(Waiting { results: BTreeMap::new(), taken: 0, take, fault: None });
    let has_moved = Condvar::new();
    let worker = || {
        loop {
            let Some((item, number)) = locked(&items).next() else { return };
            let result = item.and_then(|item| Fault::catch("a block", || work(item)));
            let mut guard = locked(&waiting);
            let Waiting { results, taken, take, fault } = &mut *guard;
            results.insert(number, result);
            while fault.is_none()
                && let Some(result) = results.remove(taken)
            {
                *taken += 1;
                *fault = Fault::catch("a block", || take(result?)).err();
            }
            has_moved.notify_all();
            let is_far_ahead = |all: &mut Waiting<Done, _>| all.fault.is_none() && all.results.len() > 2 * threads;
            if has_moved.wait_while(guard, is_far_ahead).unwrap_or_else(PoisonError::into_inner).fault.is_some() {
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // With no thread to be had, the others do its share.
            let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    locked(&waiting).fault.take().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_up_to_the_earliest_fault() {
        let mut items = 0..;
        let mut taken = Vec::new();
        let work = |item: u32| if item < 500 { Ok(item) } else { Err(Fault::new(item.to_string())) };
        let take = |item| {
            taken.push(item);
            Ok(())
        };
        let ended = for_each_in_order(4, &Cancel::default(), || Ok(items.next()), work, take);
        assert_eq!((ended, taken), (Err(Fault::new("500")), (0..500).collect()));
    }
}
