//! Reads a stream's messages by their numbers, with no consumer.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{RawMessageError, RawMessageErrorKind, Stream};
use futures_util::future::try_join_all;
use weir_runtime::Fault;

use super::reader::Message;
use super::subscription::Subscription;

/// At most this many messages are asked for at once, and fewer if they could take up more than these bytes.
const WINDOW_MESSAGES: usize = 128;
const WINDOW_BYTES: usize = 128 << 20;

pub(super) struct StreamScan {
    subscription: Subscription,
    stream: Stream,
    filters: Vec<String>,
    /// The numbers that have not been asked for.
    rest: RangeInclusive<u64>,
    found: BTreeMap<u64, StreamMessage>,
    window: usize,
    widest_window: usize,
}

impl StreamScan {
    /// With no filter, it reads every subject.
    pub async fn new(
        subscription: &Subscription,
        mut filters: Vec<String>,
        numbers: RangeInclusive<u64>,
    ) -> Result<StreamScan, Fault> {
        if filters.is_empty() {
            filters.push(">".into());
        }
        let largest = subscription.broker.context().await?.client().max_payload().max(1);
        Ok(StreamScan {
            subscription: subscription.clone(),
            stream: subscription.find_stream().await?,
            widest_window: ((WINDOW_BYTES / largest).min(WINDOW_MESSAGES) / filters.len()).max(1),
            filters,
            rest: numbers,
            found: BTreeMap::new(),
            window: 1,
        })
    }

    /// `None` if the stream has no more of the numbers for now.
    pub async fn next(&mut self) -> Result<Option<Message>, Fault> {
        if self.found.is_empty() && !self.rest.is_empty() {
            self.read_window().await?;
        }
        Ok(self.found.pop_first().map(|(number, stored)| Message {
            number,
            time: stored.time.unix_timestamp_nanos(),
            payload: stored.payload,
            reply: None,
        }))
    }

    async fn read_window(&mut self) -> Result<(), Fault> {
        let numbers: Vec<u64> = self.rest.clone().take(self.window).collect();
        let ask = async || try_join_all(numbers.iter().map(|number| self.first_from(*number))).await;
        let answers = self.subscription.broker.with_retries(self.subscription.cannot_read(), ask).await?;
        // After an empty answer, a later one could be a new message that has others before it.
        for message in answers.into_iter().map_while(|answer| answer) {
            if self.rest.contains(&message.sequence) {
                self.found.insert(message.sequence, message);
            }
        }
        if let Some((last, _)) = self.found.last_key_value() {
            self.rest = last + 1..=*self.rest.end();
        }
        // Where a filter leaves out most numbers, many requests find the same message.
        self.window = (2 * self.found.len()).clamp(1, self.widest_window);
        Ok(())
    }

    async fn first_from(&self, number: u64) -> Result<Option<StreamMessage>, RawMessageError> {
        let mut firsts = Vec::new();
        for filter in &self.filters {
            match self.stream.get_first_raw_message_by_subject(filter, number).await {
                Ok(message) => firsts.push(message),
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(firsts.into_iter().min_by_key(|message| message.sequence))
    }
}
