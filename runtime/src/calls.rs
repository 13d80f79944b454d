//! The call journal: every call that changes something outside, with its reply, until its record is published.
//!
//! A call is written to the store before it is sent, and again when its answer comes. When a later run, a retry or a
//! replay comes to the same record, it takes the stored reply and sends nothing. The Write phase that publishes the
//! record forgets its calls.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::publish::crash_point;
use crate::record_id::{Passed, RowOrigin};
use crate::store::frame::Stored;
use crate::store::{Change, Kind, Shelf};
use crate::{Cancel, Fault, RecordId, locked};

/// What tells one call from another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CallFacts {
    /// A hash of what all the calls of its block share, such as the method and the path's template.
    pub block: RecordId,
    /// A hash of what it changes, such as its URL.
    pub resource: RecordId,
    /// A hash of all that it sends.
    pub content: RecordId,
    /// Whether it sets its resource to a state, so that a later call to that resource undoes it.
    pub is_idempotent: bool,
    /// Whether sending it twice does no harm, by its nature or by an idempotency key.
    pub can_repeat: bool,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    record: RecordId,
    call: CallFacts,
    /// `None` until it is answered.
    reply: Option<Vec<u8>>,
}

impl Stored for Entry {
    const VERSION: u32 = 1;
}

/// What the journal knows of a call that is about to be made.
pub enum Recalled {
    New,
    Answered {
        reply: Vec<u8>,
        /// Whether what was sent differs from what would be sent now.
        has_changed: bool,
    },
    /// It was sent and got no answer, so it may have arrived.
    Unanswered,
}

/// What an error row says of a call that got no answer, after the cause.
pub const UNANSWERED: &str = "it may have arrived, so it is not sent again without an `idempotency_key`. If it did not \
    arrive, `weir state APP --reset unanswered_calls` lets the next replay or run send it";

/// The entries of earlier runs that no record of this one has taken.
#[derive(Default)]
struct Earlier {
    /// In the order of their calls, each with its name in the store.
    entries: Vec<Option<(String, Entry)>>,
    index: HashMap<Lookup, BTreeSet<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lookup {
    Call { record: RecordId, content: RecordId },
    Block { record: RecordId, block: RecordId },
    Content(RecordId),
    Resource(RecordId),
}

fn lookups(record: RecordId, call: &CallFacts) -> Vec<Lookup> {
    let same_call = Lookup::Call { record, content: call.content };
    if call.is_idempotent {
        vec![same_call, Lookup::Resource(call.resource)]
    } else {
        // The second finds a call whose body was mended or holds the time; the third, one whose record was mended.
        vec![same_call, Lookup::Block { record, block: call.block }, Lookup::Content(call.content)]
    }
}

impl Earlier {
    fn new(entries: Vec<(String, Entry)>) -> Earlier {
        let mut index: HashMap<Lookup, BTreeSet<usize>> = HashMap::new();
        for (at, (_, entry)) in entries.iter().enumerate() {
            for lookup in lookups(entry.record, &entry.call) {
                index.entry(lookup).or_default().insert(at);
            }
        }
        Earlier { entries: entries.into_iter().map(Some).collect(), index }
    }

    /// Takes out the earliest entry that `lookup` finds.
    fn take(&mut self, lookup: Lookup) -> Option<(String, Entry)> {
        let places = self.index.get_mut(&lookup)?;
        std::iter::from_fn(|| places.pop_first()).find_map(|at| self.entries[at].take())
    }
}

#[derive(Default)]
struct State {
    earlier: Earlier,
    /// The entries that belong to this run's records, by name.
    own: Vec<(RowOrigin, String)>,
    rejected: HashSet<RowOrigin>,
    written: u64,
}

/// One flow's call journal.
pub(crate) struct Calls {
    shelf: Shelf,
    /// What this task's entries' names start with. Names sort in the order of their calls.
    prefix: String,
    state: Mutex<State>,
    sent: AtomicU64,
}

impl Calls {
    pub fn load(shelf: &Shelf, run: i64, task: u32) -> Result<Calls, Fault> {
        let state = State { earlier: Earlier::new(shelf.all(Kind::Call)?), ..State::default() };
        let prefix = format!("{run:012}.{task:06}.");
        Ok(Calls { shelf: shelf.clone(), prefix, state: Mutex::new(state), sent: AtomicU64::new(0) })
    }

    /// How many calls this task has sent.
    pub fn sent(&self) -> u64 {
        self.sent.load(Ordering::Relaxed)
    }

    /// Whether earlier runs have left any calls.
    pub fn has_earlier(&self) -> bool {
        !locked(&self.state).earlier.entries.is_empty()
    }

    pub fn recall(&self, origin: RowOrigin, call: &CallFacts) -> Result<Recalled, Fault> {
        let state = &mut *locked(&self.state);
        let mut outdated = Vec::new();
        let mut found = None;
        for lookup in lookups(origin.id, call) {
            if let Lookup::Resource(_) = lookup {
                // This call is new, and undoes the earlier ones. If their records come later, they must be sent again.
                outdated.extend(std::iter::from_fn(|| state.earlier.take(lookup)).map(|(name, _)| name));
            } else if let Some(entry) = state.earlier.take(lookup) {
                found = Some(entry);
                break;
            }
        }
        let recalled = match found {
            None => Recalled::New,
            Some((name, Entry { reply: None, .. })) if call.can_repeat => {
                outdated.push(name);
                Recalled::New
            }
            Some((name, entry)) => {
                if entry.record != origin.id {
                    // A replay or a discard looks for it under the record that has it now.
                    let moved = Entry { record: origin.id, call: entry.call, reply: entry.reply.clone() };
                    self.shelf.change(&[Change::save(Kind::Call, &name, &moved)?], false)?;
                }
                state.own.push((origin, name));
                let has_changed = entry.call.content != call.content;
                entry.reply.map_or(Recalled::Unanswered, |reply| Recalled::Answered { reply, has_changed })
            }
        };
        if !outdated.is_empty() {
            self.shelf.change(&forgetting(&outdated), false)?;
        }
        Ok(recalled)
    }

    /// Makes ready to journal one call, which carries these rows.
    pub fn open(self: &Arc<Self>, rows: Vec<(RowOrigin, CallFacts)>, stop: &Cancel) -> OpenCall {
        let state = &mut *locked(&self.state);
        let mut entries = Vec::new();
        for (origin, call) in rows {
            state.written += 1;
            let name = format!("{}{:012}", self.prefix, state.written);
            state.own.push((origin, name.clone()));
            entries.push((name, origin.id, call));
        }
        OpenCall { calls: self.clone(), entries, stop: stop.clone(), is_counted: AtomicBool::new(false) }
    }

    /// A record has become an error row, so its calls are kept for its replay.
    pub fn reject(&self, origin: RowOrigin) {
        locked(&self.state).rejected.insert(origin);
    }

    /// The changes that forget the calls of the records that a Write phase publishes.
    pub fn changes(&self, passed: Passed) -> Vec<Change> {
        let State { own, rejected, .. } = &mut *locked(&self.state);
        let done = own.extract_if(.., |(origin, _)| passed.has(*origin));
        let names: Vec<String> = done.filter(|(origin, _)| !rejected.contains(origin)).map(|(_, name)| name).collect();
        rejected.clear();
        forgetting(&names)
    }
}

fn forgetting(names: &[String]) -> Vec<Change> {
    names.iter().map(|name| Change::forget(Kind::Call, name)).collect()
}

/// A call that is being made. Whoever sends it tells the journal of each step.
pub struct OpenCall {
    calls: Arc<Calls>,
    entries: Vec<(String, RecordId, CallFacts)>,
    stop: Cancel,
    is_counted: AtomicBool,
}

impl OpenCall {
    fn write(&self, reply: Option<&[u8]>) -> Result<(), Fault> {
        let mut changes = Vec::new();
        for (name, record, call) in &self.entries {
            let entry = Entry { record: *record, call: *call, reply: reply.map(<[u8]>::to_vec) };
            changes.push(Change::save(Kind::Call, name, &entry)?);
        }
        self.calls.shelf.change(&changes, false)
    }

    fn can_repeat(&self) -> bool {
        self.entries.iter().all(|(.., call)| call.can_repeat)
    }

    /// Call it just before each try. Once the flow has stopped, it allows no more.
    pub fn sending(&self) -> Result<(), Fault> {
        self.stop.check()?;
        if !self.can_repeat() {
            self.write(None)?;
        }
        if !self.is_counted.swap(true, Ordering::Relaxed) {
            self.calls.sent.fetch_add(1, Ordering::Relaxed);
        }
        crash_point("calling");
        Ok(())
    }

    /// The last try has surely changed nothing: it never left, or was turned down.
    pub fn had_no_effect(&self) -> Result<(), Fault> {
        if self.can_repeat() {
            return Ok(());
        }
        let names: Vec<String> = self.entries.iter().map(|(name, ..)| name.clone()).collect();
        self.calls.shelf.change(&forgetting(&names), false)
    }

    /// The last try never left this machine, so the call does not count as sent.
    pub fn never_left(&self) -> Result<(), Fault> {
        if self.is_counted.swap(false, Ordering::Relaxed) {
            self.calls.sent.fetch_sub(1, Ordering::Relaxed);
        }
        self.had_no_effect()
    }

    pub fn answered(&self, reply: &[u8]) -> Result<(), Fault> {
        self.write(Some(reply))?;
        crash_point("called");
        Ok(())
    }
}

/// The changes that drop the calls of records which will never be published.
pub fn forget(shelf: &Shelf, records: &[RecordId]) -> Result<Vec<Change>, Fault> {
    let records: HashSet<&RecordId> = records.iter().collect();
    if records.is_empty() {
        return Ok(Vec::new());
    }
    let entries = shelf.all::<Entry>(Kind::Call)?.into_iter();
    Ok(entries
        .filter(|(_, entry)| records.contains(&entry.record))
        .map(|(name, _)| Change::forget(Kind::Call, &name))
        .collect())
}

/// The names of a flow's journaled calls: those that were answered, and those that were not.
pub fn listed(shelf: &Shelf) -> Result<[Vec<String>; 2], Fault> {
    let mut names = [Vec::new(), Vec::new()];
    for (name, entry) in shelf.all::<Entry>(Kind::Call)? {
        names[usize::from(entry.reply.is_none())].push(name);
    }
    Ok(names)
}
