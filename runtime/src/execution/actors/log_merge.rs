//! Merges the lanes' log entries, which come in any order, into the order of a record-at-a-time run.
//!
//! The committer says what stands. An entry is stored once it has been released, unless a refusal has taken it back.
//! Entries past a stop are never released.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use async_channel::Sender;
use weir_expr::Level;

use crate::base::Fault;
use crate::execution::commit::{LogItem, LogMessage, Release};
use crate::store::ErrorRow;
use crate::traits::log_entries::LogEntries;

/// What is to be stored next.
pub(super) enum Merged<'a> {
    Entry { level: Level, block: u32, record: u64, message: &'a str, may_hold_secrets: bool },
    Line { level: Level, message: String },
    ErrorRow(Box<ErrorRow>),
    Sync(Sender<Result<(), Fault>>),
}

struct LaneEntries {
    entries: Arc<LogEntries>,
    /// How many have been released.
    released: usize,
    may_hold_secrets: bool,
}

#[derive(Default)]
pub(super) struct LogMerge {
    /// By chunk. The reader's credits bound it.
    from_lanes: BTreeMap<u64, LaneEntries>,
    /// The committer's items, from the first release whose entries have not come.
    waiting: VecDeque<LogItem>,
}

impl LogMerge {
    /// Takes a message, and gives all that can now be stored to `store`, in order.
    pub fn receive(
        &mut self,
        message: LogMessage,
        may_hold_secrets: impl Fn(&str) -> bool,
        mut store: impl FnMut(Merged),
    ) {
        match message {
            LogMessage::FromLane { chunk, entries } => {
                let may_hold_secrets = may_hold_secrets(&entries.text);
                self.from_lanes.insert(chunk, LaneEntries { entries, released: 0, may_hold_secrets });
            }
            LogMessage::FromCommitter(items) => self.waiting.extend(items),
        }
        let from_lanes = &mut self.from_lanes;
        while let Some(item) =
            self.waiting.pop_front_if(|item| awaited_chunk(item).is_none_or(|chunk| from_lanes.contains_key(&chunk)))
        {
            match item {
                LogItem::Release(release) => {
                    let own_may_hold_secrets = !release.own.is_empty() && may_hold_secrets(&release.own.text);
                    merge(release, own_may_hold_secrets, from_lanes, &mut store);
                }
                LogItem::Line { level, message } => store(Merged::Line { level, message }),
                LogItem::ErrorRow(row) => store(Merged::ErrorRow(row)),
                LogItem::Sync(answer) => store(Merged::Sync(answer)),
            }
        }
    }
}

fn awaited_chunk(item: &LogItem) -> Option<u64> {
    if let LogItem::Release(release) = item { release.chunk } else { None }
}

fn merge(
    mut release: Release,
    own_may_hold_secrets: bool,
    from_lanes: &mut BTreeMap<u64, LaneEntries>,
    store: &mut impl FnMut(Merged),
) {
    release.refused.sort_unstable();
    let mut store_entry = |entries: &LogEntries, place: usize, may_hold_secrets: bool| {
        let entry = &entries.entries[place];
        let earlier_refusals = &release.refused[..release.refused.partition_point(|refusal| *refusal < entry.at)];
        if earlier_refusals.last().is_none_or(|refusal| refusal.row != entry.at.row) {
            let record = release.numbers.of(entry.at.row);
            let message = entries.message(entry);
            store(Merged::Entry { level: entry.what.level, block: entry.block, record, message, may_hold_secrets });
        }
    };

    let own = &release.own;
    let mut next_own = 0;
    if let Some(chunk) = release.chunk {
        // The committer never goes back to an earlier chunk.
        *from_lanes = from_lanes.split_off(&chunk);
    }
    if let Some(lane) = release.chunk.and_then(|chunk| from_lanes.get_mut(&chunk)) {
        while let Some(entry) = lane.entries.entries.get(lane.released)
            && entry.at <= release.up_to
        {
            while own.entries.get(next_own).is_some_and(|own| own.at < entry.at) {
                store_entry(own, next_own, own_may_hold_secrets);
                next_own += 1;
            }
            store_entry(&lane.entries, lane.released, lane.may_hold_secrets);
            lane.released += 1;
        }
    }
    for place in next_own..own.entries.len() {
        store_entry(own, place, own_may_hold_secrets);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traits::Position;
    use crate::traits::chunk::RecordNumbers;

    fn at((row, step): (u32, u32)) -> Position {
        Position { row, step }
    }

    /// Each entry's message is its step.
    fn entries(positions: &[(u32, u32)]) -> LogEntries {
        let mut entries = LogEntries::default();
        for &position in positions {
            entries.push(at(position), 1, Level::Info, &position.1.to_string());
        }
        entries
    }

    fn from_lane(chunk: u64, positions: &[(u32, u32)]) -> LogMessage {
        LogMessage::FromLane { chunk, entries: Arc::new(entries(positions)) }
    }

    /// Chunk 0 starts at record 1, chunk 1 at record 11, and so on.
    fn release(chunk: u64, up_to: (u32, u32), refused: &[(u32, u32)], own: &[(u32, u32)]) -> LogMessage {
        LogMessage::FromCommitter(vec![LogItem::Release(Release {
            chunk: Some(chunk),
            numbers: RecordNumbers::from_first(10 * chunk + 1),
            up_to: at(up_to),
            refused: refused.iter().copied().map(at).collect(),
            own: entries(own),
        })])
    }

    fn stored(messages: impl IntoIterator<Item = LogMessage>) -> String {
        let mut merge = LogMerge::default();
        let mut lines = Vec::new();
        for message in messages {
            merge.receive(
                message,
                |_| false,
                |merged| {
                    if let Merged::Entry { record, message, .. } = merged {
                        lines.push(format!("{record}.{message}"));
                    }
                },
            );
        }
        lines.join(" ")
    }

    #[test]
    fn entries_are_stored_in_record_order_however_they_come() {
        let message = |name| match name {
            'a' => from_lane(0, &[(0, 1), (3, 2)]),
            'b' => from_lane(1, &[(1, 1)]),
            'A' => release(0, (9, 9), &[], &[]),
            _ => release(1, (9, 9), &[], &[]),
        };
        for order in ["aAbB", "baAB", "bAaB", "ABba", "AbBa", "aABb"] {
            assert_eq!(stored(order.chars().map(message)), "1.1 4.2 12.1", "{order}");
        }
    }

    #[test]
    fn nothing_past_a_stop_is_stored() {
        let messages =
            [from_lane(1, &[(0, 1)]), from_lane(0, &[(0, 1), (2, 1), (2, 5), (3, 1)]), release(0, (2, 4), &[], &[])];
        assert_eq!(stored(messages), "1.1 3.1");
    }

    #[test]
    fn a_refusal_takes_back_what_its_record_logged_after_it() {
        let messages = [from_lane(0, &[(0, 1), (0, 3), (1, 1), (1, 3), (2, 3)]), release(0, (9, 9), &[(1, 2)], &[])];
        assert_eq!(stored(messages), "1.1 1.3 2.1 3.3");
    }

    #[test]
    fn entries_of_the_serial_stage_go_between_those_of_the_lane() {
        let messages = [
            release(0, (1, 9), &[], &[(0, 7), (1, 8)]),
            from_lane(0, &[(0, 1), (1, 1), (2, 1)]),
            release(0, (2, 9), &[], &[(2, 9)]),
        ];
        assert_eq!(stored(messages), "1.1 1.7 2.1 2.8 3.1 3.9");
    }
}
