//! Where a lookup's matches come from: a copy of its source in memory, or the database each time.
//!
//! A file is always loaded. A database is asked until that has cost about as much as loading its table would.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use weir_expr::key::Keys;
use weir_expr::{Column, Type, convert};
use weir_runtime::source::{Field, Finder, Matches, Search, Source};
use weir_runtime::target::Target;
use weir_runtime::{Cancel, Fault, locked};

use crate::as_of;
use crate::index::{self, Index};
use crate::written_keys::WrittenKeys;

/// A database is asked this many times before its table is loaded, so that a short flow loads nothing.
const ASKS_BEFORE_LOADING: u64 = 8;
const MOST_LOADED_BYTES: usize = 64 << 20;
/// About as much can be loaded in the time that it takes to ask for one record.
const BYTES_AN_ASK: usize = 4 << 10;

pub(crate) struct LookupCache {
    source: Arc<dyn Source>,
    finder: Option<Arc<dyn Finder>>,
    pub fields: Vec<Field>,
    pub search: Search,
    /// The field of `as_of`, and the type in which it is compared.
    pub as_of: Option<(usize, Type)>,
    refresh: Option<Duration>,
    /// Whether the flow's own writes can change the matches.
    is_written: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The copy, and when it was loaded.
    index: Option<(Arc<Index>, Instant)>,
    asks: u64,
    /// Whether a copy of the database's rows would go stale, or is too large.
    always_asks: bool,
    /// What the flow has written since the copy was loaded.
    written_keys: WrittenKeys,
}

impl LookupCache {
    pub fn new(
        source: Arc<dyn Source>,
        fields: Vec<Field>,
        search: Search,
        as_of: Option<(usize, Type)>,
        refresh: Option<Duration>,
        is_endless: bool,
    ) -> LookupCache {
        let state = Mutex::new(State { always_asks: is_endless && refresh.is_none(), ..State::default() });
        LookupCache {
            finder: source.finder(&search),
            source,
            fields,
            search,
            as_of,
            refresh,
            is_written: false.into(),
            state,
        }
    }

    /// Starts to follow the writes to the flow's targets.
    pub fn watch(&self, targets: &[Arc<dyn Target>]) {
        self.is_written.store(self.finder.as_ref().is_some_and(|finder| finder.watch(targets)), Ordering::Relaxed);
    }

    pub fn is_written(&self) -> bool {
        self.is_written.load(Ordering::Relaxed)
    }

    /// Whether the next search is likely to wait for a database.
    pub fn asks_server(&self) -> bool {
        // Whoever holds the lock for long is loading the table.
        self.finder.is_some() && !self.state.try_lock().is_ok_and(|state| self.fresh_index(&state).is_some())
    }

    /// The matches of `len` records, given a column for each of [`Search::equal`], and their times for `as_of`.
    pub fn find(
        &self,
        keys: &[Arc<Column>],
        time: Option<&Column>,
        len: usize,
        stop: &Cancel,
    ) -> Result<Matches, Fault> {
        let mut state = locked(&self.state);
        if self.is_written() {
            self.note_writes(&mut state);
        }
        let mut index = self.index(&mut state, stop)?;
        if self.is_written() && index.is_some() {
            if len > 1 {
                index = None;
            } else if let Some(matches) = state.written_keys.find(keys, |keys, len| self.ask(keys, len))? {
                return self.in_force(matches, &[0], time);
            }
        }
        drop(state);
        match index {
            Some(index) => Ok(index.find(keys, time, len)),
            None if time.is_none() => self.ask(keys, len),
            None => {
                // A key can have a long history, which is sent just once.
                let (key_numbers, firsts) = Keys::default().insert_rows(keys, len);
                let distinct: Vec<_> = keys.iter().map(|key| Arc::new(key.take(&firsts))).collect();
                self.in_force(self.ask(&distinct, firsts.len())?, &key_numbers, time)
            }
        }
    }

    /// Applies `as_of` to a database's answer. Weir puts the times in order, so that a copy gives the same matches.
    fn in_force(&self, found: Matches, key_numbers: &[u32], time: Option<&Column>) -> Result<Matches, Fault> {
        let Some(((at, ty), time)) = self.as_of.zip(time) else { return Ok(found) };
        let times = index::converted(&found.columns[at], &self.fields[at].name, ty, |_| "the lookup's source".into())?;
        Ok(as_of::narrowed(found, &times, key_numbers, time))
    }

    fn ask(&self, keys: &[Arc<Column>], len: usize) -> Result<Matches, Fault> {
        let found = self.finder.as_ref().ok_or_else(|| Fault::new("the lookup has no source"))?.find(keys, len)?;
        let columns = self.in_declared_types(found.columns.iter().map(|column| &**column))?;
        Ok(Matches { columns: columns.into_iter().map(Arc::new).collect(), ..found })
    }

    /// Notes what the flow has written since the last search, or gives up the copy if that cannot be told.
    fn note_writes(&self, state: &mut State) {
        let changed = self.finder.as_ref().and_then(|finder| finder.changed_keys());
        let Some(changed) = changed.filter(|_| state.written_keys.bytes < MOST_LOADED_BYTES) else {
            *state = State { always_asks: true, ..State::default() };
            return;
        };
        if state.index.is_none() {
            return;
        }
        for keys in changed {
            let typed =
                keys.iter().zip(&self.search.equal).map(|(key, (_, ty))| convert::convert(key, *ty, &mut Vec::new()));
            state.written_keys.note(typed.collect());
        }
    }

    fn in_declared_types<'a>(&self, columns: impl Iterator<Item = &'a Column>) -> Result<Vec<Column>, Fault> {
        let place = |_| "the lookup's source".to_owned();
        columns
            .zip(&self.fields)
            .map(|(column, field)| index::converted(column, &field.name, field.ty, place))
            .collect()
    }

    fn fresh_index(&self, state: &State) -> Option<Arc<Index>> {
        let (index, loaded) = state.index.as_ref()?;
        self.refresh.is_none_or(|age| loaded.elapsed() < age).then(|| index.clone())
    }

    /// The copy, which is loaded now if that has become worth it.
    fn index(&self, state: &mut State, stop: &Cancel) -> Result<Option<Arc<Index>>, Fault> {
        if let Some(index) = self.fresh_index(state) {
            return Ok(Some(index));
        }
        state.asks += 1;
        state.index = None;
        state.written_keys = WrittenKeys::default();
        let index = match &self.finder {
            None => {
                Index::new(index::load(&*self.source, &self.fields, stop)?, &self.fields, &self.search, self.as_of)?
            }
            Some(finder) => {
                let room = bytes_worth_loading(state.asks, self.is_written());
                if state.always_asks || room == 0 {
                    return Ok(None);
                }
                let Some(columns) = finder.whole(room)? else {
                    state.always_asks = room == MOST_LOADED_BYTES;
                    return Ok(None);
                };
                // A database has sorted its rows, by its own rules.
                let search = Search { order_by: Vec::new(), ..self.search.clone() };
                Index::new(self.in_declared_types(columns.iter())?, &self.fields, &search, self.as_of)?
            }
        };
        Ok(Some(state.index.insert((Arc::new(index), Instant::now())).0.clone()))
    }
}

/// How large a table is worth loading after this many asks.
fn bytes_worth_loading(asks: u64, is_asked_by_record: bool) -> usize {
    if !is_asked_by_record {
        return if asks > ASKS_BEFORE_LOADING { MOST_LOADED_BYTES } else { 0 };
    }
    // It is tried at 8, 64, 512… asks, each time at a larger size.
    let is_time_to_try = asks > 1 && asks.is_power_of_two() && asks.ilog2().is_multiple_of(3);
    if is_time_to_try { (asks as usize).saturating_mul(BYTES_AN_ASK).min(MOST_LOADED_BYTES) } else { 0 }
}
