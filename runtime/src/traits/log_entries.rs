//! The batch log's entries for the records of one chunk.

use std::ops::Range;

use weir_expr::Level;

use super::effects::{Effect, Position, of_rows};

#[derive(Clone)]
pub(crate) struct LogEntry {
    pub level: Level,
    /// In [`LogEntries::text`].
    message: Range<usize>,
}

/// Entries whose messages share one buffer.
#[derive(Clone, Default)]
pub(crate) struct LogEntries {
    pub entries: Vec<Effect<LogEntry>>,
    pub text: String,
}

impl LogEntries {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Roughly the memory that they hold.
    pub fn size(&self) -> usize {
        self.text.len() + size_of_val(&self.entries[..])
    }

    pub fn push(&mut self, at: Position, block: u32, level: Level, message: &str) {
        let start = self.text.len();
        self.text.push_str(message);
        self.entries.push(Effect { at, block, what: LogEntry { level, message: start..self.text.len() } });
    }

    pub fn message(&self, entry: &Effect<LogEntry>) -> &str {
        &self.text[entry.what.message.clone()]
    }

    /// The message that was logged at a position. The entries must be in order.
    pub fn message_at(&self, at: Position) -> Option<&str> {
        let place = self.entries.binary_search_by_key(&at, |entry| entry.at).ok()?;
        Some(self.message(&self.entries[place]))
    }

    /// Adds copies of the entries of `other` at these places.
    pub fn extend_from(&mut self, other: &LogEntries, places: Range<usize>) {
        for entry in &other.entries[places] {
            self.push(entry.at, entry.block, entry.what.level, other.message(entry));
        }
    }

    /// A copy of the entries of some records. The entries must be in order.
    pub fn part(&self, rows: &Range<u32>) -> LogEntries {
        let mut part = LogEntries::default();
        part.extend_from(self, of_rows(&self.entries, rows));
        part
    }
}
