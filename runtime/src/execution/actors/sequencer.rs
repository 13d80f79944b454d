//! Lets the chunks of all lanes pass one point in source order.

use tokio::sync::watch;

/// No lane waits for ever: each takes its own chunks in order, so the oldest chunk never waits.
pub(super) struct Sequencer(watch::Sender<u64>);

impl Sequencer {
    pub fn new() -> Sequencer {
        Sequencer(watch::Sender::new(0))
    }

    /// Does `work` once it has been done for every earlier chunk.
    pub async fn in_turn(&self, number: u64, work: impl FnOnce()) {
        // It fails only if the sender is gone, and that is `self`.
        let _ = self.0.subscribe().wait_for(|next| *next == number).await;
        work();
        self.0.send_replace(number + 1);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;

    #[tokio::test]
    async fn chunks_that_come_out_of_order_pass_in_order() {
        let sequencer = Arc::new(Sequencer::new());
        let passed = Arc::new(Mutex::new(Vec::new()));
        let mut tasks = tokio::task::JoinSet::new();
        for number in [3, 1, 4, 0, 2] {
            let (sequencer, passed) = (sequencer.clone(), passed.clone());
            tasks.spawn(async move { sequencer.in_turn(number, || passed.lock().unwrap().push(number)).await });
            tokio::task::yield_now().await;
        }
        tasks.join_all().await;
        assert_eq!(*passed.lock().unwrap(), [0, 1, 2, 3, 4]);
    }
}
