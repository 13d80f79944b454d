//! Counts and logs the messages that left the stream before they were read.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_nats::jetstream::stream::{RetentionPolicy, Stream};
use weir_runtime::locked;

pub(super) type Warn = Arc<dyn Fn(String) + Send + Sync>;

pub(super) struct Gaps {
    stream: Stream,
    /// Whether the consumer leaves out other subjects, whose numbers are then no gap.
    is_filtered: bool,
    warn: Warn,
    unlogged: Mutex<Unlogged>,
}

#[derive(Default)]
struct Unlogged {
    count: u64,
    /// With a filter: the longest run of numbers that was passed over.
    longest: Range<u64>,
}

impl Gaps {
    pub fn new(stream: Stream, is_filtered: bool, warn: Warn) -> Gaps {
        Gaps { stream, is_filtered, warn, unlogged: Mutex::default() }
    }

    /// Notes numbers that the consumer has passed over. `has_backlog` says whether more messages wait.
    pub fn note(&self, numbers: Range<u64>, has_backlog: bool) {
        if numbers.is_empty() {
            return;
        }
        let unlogged = &mut *locked(&self.unlogged);
        if !self.is_filtered {
            unlogged.count += width(&numbers);
        } else if has_backlog && width(&numbers) > width(&unlogged.longest) {
            unlogged.longest = numbers;
        }
    }

    /// Notes numbers that are below the stream's first message.
    pub fn note_removed(&self, numbers: Range<u64>) {
        // Under the other policies, messages of other subjects leave as their own consumers acknowledge them.
        if !self.is_filtered || self.stream.cached_info().config.retention == RetentionPolicy::Limits {
            locked(&self.unlogged).count += width(&numbers);
        }
    }

    /// Logs what has been noted since the last call.
    pub async fn log(&self) {
        let longest = std::mem::take(&mut locked(&self.unlogged).longest);
        if !longest.is_empty()
            && let Ok(info) = self.stream.get_info().await
        {
            self.note_removed(longest.start..longest.end.min(info.state.first_sequence));
        }
        let count = std::mem::take(&mut locked(&self.unlogged).count);
        if count > 0 {
            let bound = if self.is_filtered { "up to " } else { "" };
            let messages = if count == 1 { "message" } else { "messages" };
            (self.warn)(format!(
                "{bound}{count} {messages} left the stream {} unread, by its limits, a purge or a deletion",
                self.stream.cached_info().config.name
            ));
        }
    }
}

fn width(numbers: &Range<u64>) -> u64 {
    numbers.end.saturating_sub(numbers.start)
}
