//! Turns the consumer's deliveries into messages that each come once, and for one worker in order.
//!
//! The broker sends a lost delivery again only after a wait, and behind later ones. So one worker reads such messages
//! from the stream by their numbers, and just acknowledges them when they come again.

use std::sync::Arc;

use tokio::time::Instant;
use weir_runtime::{Fault, locked};

use super::consumer;
use super::gaps::Warn;
use super::puller::{ConsumerDelivery, Puller};
use super::reader::{Message, MessageSource};
use super::scan::StreamScan;
use super::sequences::SequenceSet;
use super::worker::{ACK, Progress, Unacked, Worker};

pub(super) struct Receiver {
    pub puller: Puller,
    pub worker: Arc<Worker>,
    pub warn: Warn,
    /// The messages that the consumer has delivered and this worker has not had.
    pub missed: Option<StreamScan>,
    /// The delivery that showed them to be missed, which comes after them.
    pub postponed: Option<ConsumerDelivery>,
    /// The number of the last delivery.
    pub last_delivery: u64,
    /// The deliveries up to this number have been made up for, whether they come or not.
    pub caught_up_to: u64,
    /// The number of the message that the next new one should follow, unless other workers have had some since.
    pub last_message: Option<u64>,
}

impl MessageSource for Receiver {
    async fn next(&mut self, deadline: Option<Instant>) -> Result<Option<Message>, Fault> {
        loop {
            let Some(mut delivery) = self.next_in_order(deadline).await? else { return Ok(None) };
            match self.admit(&mut delivery.message)? {
                Arrival::New => {
                    self.note_gap_before(&delivery);
                    return Ok(Some(delivery.message));
                }
                Arrival::Published => Box::pin(self.worker.session.respond(delivery.message.reply, ACK)).await,
                Arrival::Pending => {}
            }
        }
    }
}

enum Arrival {
    New,
    /// It has come before, and awaits its Write phase.
    Pending,
    /// It has come before, and its acknowledgement was lost.
    Published,
}

impl Receiver {
    fn is_shared(&self) -> bool {
        self.worker.session.subscription.is_shared
    }

    async fn next_in_order(&mut self, deadline: Option<Instant>) -> Result<Option<ConsumerDelivery>, Fault> {
        loop {
            if let Some(missed) = &mut self.missed {
                if let Some(message) = Box::pin(missed.next()).await? {
                    return Ok(Some(ConsumerDelivery { message, number: 0, is_first: true, has_backlog: true }));
                }
                self.missed = None;
            }
            if let Some(delivery) = self.postponed.take() {
                return Ok(Some(delivery));
            }
            let Some(delivery) = self.puller.next(deadline).await? else { return Ok(None) };
            let expected = self.last_delivery + 1;
            self.last_delivery = delivery.number;
            if delivery.number == expected {
                return Ok(Some(delivery));
            }
            if self.is_shared() {
                self.last_message = None;
                return Ok(Some(delivery));
            }
            if (expected..=self.caught_up_to).contains(&delivery.number) {
                return Ok(Some(delivery));
            }
            Box::pin(self.find_missed(delivery, expected)).await?;
        }
    }

    /// `delivery` has come in place of the `expected` one.
    async fn find_missed(&mut self, delivery: ConsumerDelivery, expected: u64) -> Result<(), Fault> {
        let session = &self.worker.session;
        let info = session.info().await?;
        if delivery.number > expected && !self.puller.may_have_lost(&info) {
            return Err(session.subscription.second_worker());
        }
        let first = self.last_message.unwrap_or(0) + 1;
        let last = info.delivered.stream_sequence.max(delivery.message.number);
        self.missed =
            Some(StreamScan::new(&session.subscription, consumer::filters(&info.config), first..=last).await?);
        self.caught_up_to = info.delivered.consumer_sequence;
        self.postponed = Some(delivery);
        Ok(())
    }

    fn admit(&self, message: &mut Message) -> Result<Arrival, Fault> {
        let progress = &mut *locked(&self.worker.session.progress);
        if self.is_new(progress, message)? {
            progress.unacked.push_back(Unacked { number: message.number, reply: message.reply.take() });
            progress.since.get_or_insert_with(Instant::now);
            progress.published.newest = progress.published.newest.max(Some(message.time));
            return Ok(Arrival::New);
        }
        if progress.published.finished.contains(message.number) {
            return Ok(Arrival::Published);
        }
        // Only messages that were read by number lack a reply, and those are held in order.
        if let Ok(at) = progress.unacked.binary_search_by_key(&message.number, |unacked| unacked.number) {
            progress.unacked[at].reply = message.reply.take();
        }
        Ok(Arrival::Pending)
    }

    fn is_new(&self, progress: &mut Progress, message: &Message) -> Result<bool, Fault> {
        let is_passed = !self.is_shared() && self.last_message.is_some_and(|last| message.number <= last);
        if !is_passed && !progress.received.contains(message.number) {
            if self.is_shared() {
                progress.received.insert(message.number);
            }
            return Ok(true);
        }
        // Numbers above the highest that was published are known only by the consumer's word.
        let was_read = progress.published.finished.highest().is_some_and(|highest| message.number <= highest);
        if !was_read || progress.published.newest.is_none_or(|newest| message.time <= newest) {
            return Ok(false);
        }
        self.forget_numbers(progress, message.number)?;
        Ok(true)
    }

    /// The stream has given a known number to another message.
    fn forget_numbers(&self, progress: &mut Progress, number: u64) -> Result<(), Fault> {
        let subscription = &self.worker.session.subscription;
        let why = format!("it gives out its numbers again from {number}, so it was made anew or has lost messages");
        if !progress.unacked.is_empty() {
            return Err(subscription.broker.fault(subscription.cannot_read(), format!("{why}; run the flow again")));
        }
        (self.warn)(format!("the stream {} is read on, though {why}", subscription.stream));
        progress.received = SequenceSet::default();
        progress.published.finished = SequenceSet::default();
        Ok(())
    }

    /// Notes the gap before a new message.
    fn note_gap_before(&mut self, delivery: &ConsumerDelivery) {
        // Another worker's message lies behind those that the consumer sends for the first time.
        if self.is_shared() && !delivery.is_first {
            return;
        }
        if let Some(last) = self.last_message {
            self.worker.session.gaps.note(last + 1..delivery.message.number, delivery.has_backlog);
        }
        self.last_message = Some(delivery.message.number);
    }
}
