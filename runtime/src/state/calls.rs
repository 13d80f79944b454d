//! The call journal: every call that changes something outside, with its reply, until its record is published.
//!
//! A call is written to the store before it is sent, and again when its answer comes. When a later run, a retry or a
//! replay comes to the same record, it takes the stored reply and sends nothing. The Write phase that publishes the
//! record forgets its calls.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::base::record_id::{Passed, RowOrigin};
use crate::base::{Cancel, Fault, RecordId, crash_point, locked};
use crate::store::frame::Stored;
use crate::store::{Change, Kind, StateStore};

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
    pub matching: Matching,
}

/// What to make of a record's earlier call from the same block, when it differs from the one to be sent now.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Matching {
    /// It is this call: the record makes just one, or its calls differ in every run and go by their order.
    ByTurn,
    /// It may be another of the record's calls, so Weir cannot tell.
    ByContent,
    /// As `ByTurn`, for a row of a batch. An idempotency key then stands for the whole batch.
    InBatch,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    record: RecordId,
    is_group: bool,
    call: CallFacts,
    /// A hash of all the rows that were sent with it.
    batch: RecordId,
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
    /// The record has earlier calls from this block that none so far has matched, and this may be one of them.
    Unmatched,
}

/// What an error row says of a call that got no answer, after the cause.
pub const UNANSWERED: &str = "it may have arrived, so it is not sent again without an `idempotency_key`. If it did, let \
    the flow tolerate this error row, and discard it; if it did not, `weir state APP --reset unanswered_calls` lets \
    the next replay or run send it";

const CHANGED_BATCH: &str = "an earlier run sent some of these rows in a batch that got no answer. This batch has other \
    rows, and so another idempotency key, which would not keep them from arriving twice. Put the source and `batch` back as \
    they were; or, if that batch did not arrive, run `weir state APP --reset unanswered_calls`";

/// The entries of earlier runs that no record of this one has taken.
#[derive(Default)]
struct EarlierCalls {
    /// In the order of their calls, each with its name in the store.
    entries: Vec<Option<(String, Entry)>>,
    index: HashMap<Lookup, BTreeSet<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lookup {
    Call {
        record: RecordId,
        content: RecordId,
    },
    Block {
        record: RecordId,
        block: RecordId,
    },
    Content(RecordId),
    Resource(RecordId),
    /// Any group's call that adds something.
    OfGroup,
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

impl EarlierCalls {
    fn new(entries: Vec<(String, Entry)>) -> EarlierCalls {
        let mut index: HashMap<Lookup, BTreeSet<usize>> = HashMap::new();
        for (at, (_, entry)) in entries.iter().enumerate() {
            for lookup in lookups(entry.record, &entry.call) {
                index.entry(lookup).or_default().insert(at);
            }
            if entry.is_group && !entry.call.is_idempotent {
                index.entry(Lookup::OfGroup).or_default().insert(at);
            }
        }
        EarlierCalls { entries: entries.into_iter().map(Some).collect(), index }
    }

    fn has(&mut self, lookup: Lookup) -> bool {
        let Some(places) = self.index.get_mut(&lookup) else { return false };
        while places.first().is_some_and(|&at| self.entries[at].is_none()) {
            places.pop_first();
        }
        !places.is_empty()
    }

    /// Takes out the earliest entry that `lookup` finds.
    fn take(&mut self, lookup: Lookup) -> Option<(String, Entry)> {
        let places = self.index.get_mut(&lookup)?;
        std::iter::from_fn(|| places.pop_first()).find_map(|at| self.entries[at].take())
    }
}

#[derive(Default)]
struct State {
    earlier: EarlierCalls,
    /// The entries that belong to this run's records, by name.
    own: Vec<(RowOrigin, String)>,
    rejected: HashSet<RowOrigin>,
    /// Rows of a batch that got no answer and can go again under its key: each one's entry, and that batch.
    repeats: HashMap<RowOrigin, VecDeque<(String, RecordId)>>,
    written: u64,
}

/// One flow's call journal.
pub(crate) struct Calls {
    state_store: StateStore,
    /// What this task's entries' names start with. Names sort in the order of their calls.
    prefix: String,
    state: Mutex<State>,
    sent: AtomicU64,
}

impl Calls {
    pub fn load(state_store: &StateStore, run: i64, task: u32) -> Result<Calls, Fault> {
        let state = State { earlier: EarlierCalls::new(state_store.all(Kind::Call)?), ..State::default() };
        let prefix = format!("{run:012}.{task:06}.");
        Ok(Calls { state_store: state_store.clone(), prefix, state: Mutex::new(state), sent: AtomicU64::new(0) })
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
        for lookup in lookups(origin.id, call) {
            match lookup {
                Lookup::Resource(_) => {
                    // This call is new, and undoes the earlier ones. If their records come later, they must be sent again.
                    let outdated: Vec<String> =
                        std::iter::from_fn(|| state.earlier.take(lookup)).map(|(name, _)| name).collect();
                    if !outdated.is_empty() {
                        self.state_store.change(&forgetting(&outdated), false)?;
                    }
                }
                Lookup::Block { .. } if call.matching == Matching::ByContent && state.earlier.has(lookup) => {
                    return Ok(Recalled::Unmatched);
                }
                _ => {
                    if let Some((name, entry)) = state.earlier.take(lookup) {
                        return self.take_over(state, origin, call, name, entry);
                    }
                }
            }
        }
        if origin.is_group && !call.is_idempotent && state.earlier.has(Lookup::OfGroup) {
            return Err(Fault::new(format!(
                "an earlier run sent some of its groups and did not finish, and the same records no longer make those \
                 groups, so their totals would be sent twice; put the source and the flow back as they were, or undo \
                 those calls and run `weir state APP --flow {} --reset calls`",
                self.state_store.flow
            )));
        }
        Ok(Recalled::New)
    }

    /// Makes an earlier run's entry that of a record of this one.
    fn take_over(
        &self,
        state: &mut State,
        origin: RowOrigin,
        call: &CallFacts,
        name: String,
        entry: Entry,
    ) -> Result<Recalled, Fault> {
        if entry.reply.is_none() && entry.call.can_repeat && call.can_repeat {
            state.repeats.entry(origin).or_default().push_back((name, entry.batch));
            return Ok(Recalled::New);
        }
        if entry.record != origin.id {
            // A replay or a discard looks for it under the record that has it now.
            self.state_store
                .change(&[Change::save(Kind::Call, &name, &Entry { record: origin.id, ..entry.clone() })?], false)?;
        }
        state.own.push((origin, name));
        let has_changed = entry.call.content != call.content;
        Ok(entry.reply.map_or(Recalled::Unanswered, |reply| Recalled::Answered { reply, has_changed }))
    }

    /// Makes ready to journal one call, which carries these rows.
    pub fn open(self: &Arc<Self>, rows: Vec<(RowOrigin, CallFacts)>, stop: &Cancel) -> Result<OpenCall, Fault> {
        let state = &mut *locked(&self.state);
        let batch = RecordId::of(&rows.iter().flat_map(|(_, call)| call.content.0).collect::<Vec<u8>>());
        let mut entries = Vec::new();
        let mut is_repeat = false;
        for (origin, call) in rows {
            state.written += 1;
            let name = match state.repeats.get_mut(&origin).and_then(VecDeque::pop_front) {
                None => format!("{}{:012}", self.prefix, state.written),
                Some((name, earlier)) if earlier == batch => {
                    is_repeat = true;
                    name
                }
                Some(_) => return Err(Fault::new(CHANGED_BATCH)),
            };
            state.own.push((origin, name.clone()));
            entries.push((name, Entry { record: origin.id, is_group: origin.is_group, call, batch, reply: None }));
        }
        let calls = self.clone();
        let stop = stop.clone();
        Ok(OpenCall {
            calls,
            entries,
            stop,
            is_counted: AtomicBool::new(false),
            tries_in_doubt: AtomicU64::new(is_repeat.into()),
        })
    }

    /// A record has become an error row, so its calls are kept for its replay.
    pub fn reject(&self, origin: RowOrigin) {
        // No replay makes a group again.
        if !origin.is_group {
            locked(&self.state).rejected.insert(origin);
        }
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
    entries: Vec<(String, Entry)>,
    stop: Cancel,
    is_counted: AtomicBool,
    /// How many of its tries may have had an effect.
    tries_in_doubt: AtomicU64,
}

impl OpenCall {
    fn write(&self, reply: Option<&[u8]>) -> Result<(), Fault> {
        let mut changes = Vec::new();
        for (name, entry) in &self.entries {
            let entry = Entry { reply: reply.map(<[u8]>::to_vec), ..entry.clone() };
            changes.push(Change::save(Kind::Call, name, &entry)?);
        }
        self.calls.state_store.change(&changes, false)
    }

    /// Whether a later run must know that it was sent, even if it gets no answer.
    fn is_written_ahead(&self) -> bool {
        let is_keyed_batch = |call: &CallFacts| call.matching == Matching::InBatch && !call.is_idempotent;
        self.entries.iter().any(|(_, entry)| !entry.call.can_repeat || is_keyed_batch(&entry.call))
    }

    /// Call it just before each try. Once the flow has stopped, it allows no more.
    pub fn sending(&self) -> Result<(), Fault> {
        self.stop.check()?;
        if self.tries_in_doubt.fetch_add(1, Ordering::Relaxed) == 0 && self.is_written_ahead() {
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
        if self.tries_in_doubt.fetch_sub(1, Ordering::Relaxed) > 1 || !self.is_written_ahead() {
            return Ok(());
        }
        let names: Vec<String> = self.entries.iter().map(|(name, ..)| name.clone()).collect();
        self.calls.state_store.change(&forgetting(&names), false)
    }

    /// The last try never left this machine, so the call does not count as sent.
    pub fn never_left(&self) -> Result<(), Fault> {
        if self.tries_in_doubt.load(Ordering::Relaxed) == 1 && self.is_counted.swap(false, Ordering::Relaxed) {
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
pub fn forget(state_store: &StateStore, records: &[RecordId]) -> Result<Vec<Change>, Fault> {
    let records: HashSet<&RecordId> = records.iter().collect();
    if records.is_empty() {
        return Ok(Vec::new());
    }
    let entries = state_store.all::<Entry>(Kind::Call)?.into_iter();
    Ok(entries
        .filter(|(_, entry)| records.contains(&entry.record))
        .map(|(name, _)| Change::forget(Kind::Call, &name))
        .collect())
}

/// The names of a flow's journaled calls: those that were answered, and those that were not.
pub fn listed(state_store: &StateStore) -> Result<[Vec<String>; 2], Fault> {
    let mut names = [Vec::new(), Vec::new()];
    for (name, entry) in state_store.all::<Entry>(Kind::Call)? {
        names[usize::from(entry.reply.is_none())].push(name);
    }
    Ok(names)
}
