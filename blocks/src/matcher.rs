//! What `lookup` and `fetch` share: their source, their `match`, and the row that they name.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use weir_expr::{Column, Formula, NO_ROW, Type, convert, did_you_mean, find_name};
use weir_runtime::config::{Diagnostic, Key, Node, Shape};
use weir_runtime::source::{Field, Finder, Matches, Search, Source};
use weir_runtime::target::Target;
use weir_runtime::{Binder, Chunk, Fault, Order, locked};

use crate::index::{self, Index};
use crate::patches::Patches;

pub(crate) const AS: Key = Key::required("as", Shape::Text, "The name of the match, whose columns are `name.column`.");
pub(crate) const MATCH: Key =
    Key::optional("match", Shape::Named(&Shape::Formula), "Columns, each with the value that it must equal.");
pub(crate) const ORDER_BY: Key =
    Key::optional("order_by", Shape::List(&Shape::Text), "Columns to sort matches by; add ` desc` to reverse one.");
pub(crate) const REFRESH: Key = Key::optional("refresh", Shape::Duration, "Reads the source again after this long.");

/// A database is asked this many times before its table is loaded, so that a short flow loads nothing.
const ASKS_BEFORE_LOADING: u64 = 8;
const MOST_LOADED_BYTES: usize = 64 << 20;
/// About as much can be loaded in the time that it takes to ask for one record.
const BYTES_AN_ASK: usize = 4 << 10;

pub(crate) struct Matcher {
    source: Arc<dyn Source>,
    finder: Option<Arc<dyn Finder>>,
    pub fields: Vec<Field>,
    search: Search,
    pub keys: Vec<Formula>,
    refresh: Option<Duration>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    index: Option<(Arc<Index>, Instant)>,
    asks: u64,
    /// Whether a copy of the database's rows would go stale, or is too large.
    always_asks: bool,
    /// For a table that the flow writes.
    patches: Option<Patches>,
}

impl Matcher {
    /// `None` if the source is out of reach, or has a mistake.
    pub fn bind(node: &Node, needs_order: bool, binder: &mut Binder) -> Option<Matcher> {
        let values: Vec<_> =
            node.map("match").map(|(name, key, value)| (name, key, value, binder.formula(value))).collect();
        binder.can_fail();
        let source = binder
            .source(node, node.text("as"), !node.flag("required"))
            .filter(|source| source.knows_fields() || source.properties().is_absent)?;
        if source.properties().is_endless || source.properties().is_consumed || source.properties().is_absent {
            return binder.report(Diagnostic::error(&node.at, "a lookup's source must be there, end, and stay"));
        }
        let schema = source.schema();
        let (mut fields, is_open) = (schema.fields, schema.is_open);
        for (name, key, ty) in node.map("types") {
            let (at, ty) = (column(&mut fields, is_open, name, key, binder)?, Type::parse(ty.as_text()?)?);
            if !convert::is_possible(fields[at].ty, ty) {
                return binder.report(Diagnostic::error(&key.at, format!("`{name}` is {}, not {ty}", fields[at].ty)));
            }
            fields[at].ty = ty;
        }
        let (mut search, mut keys) =
            (Search { equal: Vec::new(), null: Vec::new(), order_by: Vec::new(), needs_order }, Vec::new());
        for (name, key, value, formula) in values {
            let at = column(&mut fields, is_open, name, key, binder)?;
            let (own, given) = (fields[at].ty, formula.ty());
            if value.is_null() {
                search.null.push(at);
                continue;
            }
            let as_text = [own, given].contains(&Type::Text).then(|| if own.is_number() { Type::Decimal } else { own });
            let Some(ty) = own.compared_with(given).or(as_text) else {
                return binder
                    .report(Diagnostic::error(&value.at, format!("`{name}` is {own}, which never equals {given}")));
            };
            search.equal.push((at, ty));
            keys.push(formula.converted(ty, None));
        }
        for item in node.list("order_by") {
            let text = item.as_text()?;
            let (name, word) = text
                .rsplit_once(' ')
                .filter(|(_, word)| ["asc", "desc"].contains(&&*word.to_lowercase()))
                .unwrap_or((text, ""));
            let at = column(&mut fields, is_open, name, item, binder)?;
            if fields[at].ty.is_loose() {
                let mistake =
                    Diagnostic::error(&item.at, "untyped values have no order: they could be numbers, dates or text");
                binder.note(mistake.help(format!("add `types: {{{name}: int}}`, or its real type")));
            }
            search.order_by.push((at, word.eq_ignore_ascii_case("desc")));
        }
        let refresh = node.duration("refresh");
        let memory = Mutex::new(Memory { always_asks: binder.is_endless() && refresh.is_none(), ..Memory::default() });
        Some(Matcher { finder: source.finder(&search), source, fields, search, keys, refresh, memory })
    }

    pub fn prepare(&self, targets: &[Arc<dyn Target>]) {
        if self.finder.as_ref().is_some_and(|finder| finder.watch(targets)) {
            locked(&self.memory).patches = Some(Patches::default());
        }
    }

    /// A table that the flow writes must be looked at between one record's writes and the next's.
    pub fn order(&self) -> Order {
        if locked(&self.memory).patches.is_some() { Order::Records } else { Order::Any }
    }

    /// The matches of each live record, and the values that they were found by.
    pub fn find(&self, chunk: &mut Chunk) -> Result<(Matches, Vec<Arc<Column>>), Fault> {
        let (keys, len) = (chunk.eval_all(&self.keys), chunk.live.len());
        let mut memory = locked(&self.memory);
        self.catch_up(&mut memory);
        let index = self.index(&mut memory, chunk)?.filter(|_| memory.patches.is_none() || len == 1);
        let patches = memory.patches.as_mut().filter(|_| index.is_some());
        let patched =
            patches.map(|patches| patches.find(&keys, |keys, len| self.ask(keys, len))).transpose()?.flatten();
        drop(memory);
        let matches = match (patched, index) {
            (Some(matches), _) => matches,
            (None, Some(index)) => index.find(&keys, len),
            (None, None) => self.ask(&keys, len)?,
        };
        Ok((matches, keys))
    }

    fn ask(&self, keys: &[Arc<Column>], len: usize) -> Result<Matches, Fault> {
        let found = self.finder.as_ref().ok_or_else(|| Fault::new("the lookup has no source"))?.find(keys, len)?;
        let columns = self.declared(found.columns.iter().map(|column| &**column))?;
        Ok(Matches { columns: columns.into_iter().map(Arc::new).collect(), ..found })
    }

    /// Notes what the flow has written since the last lookup, or gives up the copy if that cannot be told.
    fn catch_up(&self, memory: &mut Memory) {
        let (Some(patches), Some(finder)) = (&mut memory.patches, &self.finder) else { return };
        match finder.changed_keys().filter(|_| patches.bytes < MOST_LOADED_BYTES) {
            Some(changed) => {
                for keys in changed.into_iter().filter(|_| memory.index.is_some()) {
                    let in_its_type =
                        |(key, (_, ty)): (&Column, &(usize, Type))| convert::convert(key, *ty, &mut Vec::new());
                    patches.note(keys.iter().zip(&self.search.equal).map(in_its_type).collect());
                }
            }
            None => (memory.always_asks, memory.index, *patches) = (true, None, Patches::default()),
        }
    }

    fn declared<'a>(&self, columns: impl Iterator<Item = &'a Column>) -> Result<Vec<Column>, Fault> {
        let place = |_| "the lookup's source".to_owned();
        columns
            .zip(&self.fields)
            .map(|(column, field)| index::converted(column, &field.name, field.ty, place))
            .collect()
    }

    fn index(&self, memory: &mut Memory, chunk: &Chunk) -> Result<Option<Arc<Index>>, Fault> {
        if let Some((index, _)) =
            memory.index.as_ref().filter(|(_, at)| self.refresh.is_none_or(|age| at.elapsed() < age))
        {
            return Ok(Some(index.clone()));
        }
        (memory.asks, memory.index) = (memory.asks + 1, None);
        // A table that is asked for one record at a time is tried at 8, 64, 512… asks, each time at a larger size.
        let asks = memory.asks;
        let room = match memory.patches.as_mut().map(std::mem::take) {
            Some(_) if asks.is_power_of_two() && asks.ilog2().is_multiple_of(3) && asks > 1 => {
                (asks as usize).saturating_mul(BYTES_AN_ASK)
            }
            None if asks > ASKS_BEFORE_LOADING => MOST_LOADED_BYTES,
            _ => 0,
        };
        let columns = match &self.finder {
            None => Some(index::load(&*self.source, &self.fields, chunk.stop())?),
            Some(_) if memory.always_asks || room == 0 => return Ok(None),
            Some(finder) => {
                finder.whole(room.min(MOST_LOADED_BYTES))?.map(|columns| self.declared(columns.iter())).transpose()?
            }
        };
        // A database has sorted its rows, by its own rules.
        let order_by = if self.finder.is_some() { Vec::new() } else { self.search.order_by.clone() };
        let search = Search { order_by, ..self.search.clone() };
        let index = columns.map(|columns| Index::new(columns, &self.fields, &search)).transpose()?.map(Arc::new);
        (memory.always_asks, memory.index) =
            (index.is_none() && room >= MOST_LOADED_BYTES, index.clone().map(|index| (index, Instant::now())));
        Ok(index)
    }

    /// The values that a record looked for, for a message.
    pub fn wanted(&self, keys: &[Arc<Column>], at: usize) -> String {
        let each = self.search.equal.iter().zip(keys);
        let parts = each.map(|((field, _), key)| format!("{} = {}", self.fields[*field].name, key.value(at).to_json()));
        parts
            .chain(self.search.null.iter().map(|field| format!("{} = null", self.fields[*field].name)))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

fn column(fields: &mut Vec<Field>, is_open: bool, name: &str, node: &Node, binder: &mut Binder) -> Option<usize> {
    let names = fields.iter().map(|field| field.name.as_str());
    match find_name(names.clone(), name) {
        None if is_open => {
            fields.push(Field::new(name, Type::Json));
            Some(fields.len() - 1)
        }
        None => {
            let help = did_you_mean(names.clone(), name)
                .unwrap_or(format!("its columns are {}", names.collect::<Vec<_>>().join(", ")));
            binder.report(Diagnostic::error(&node.at, format!("the source has no column `{name}`")).help(help))
        }
        found => found,
    }
}

/// The slots of a named row.
pub(crate) struct Row(usize, Vec<usize>);

impl Row {
    pub fn define(node: &Node, matcher: Option<&Matcher>, binder: &mut Binder) -> Row {
        let (is_there, columns) =
            binder.define_row(node.text("as").unwrap_or_default(), matcher.map(|matcher| &matcher.fields[..]));
        Row(is_there, columns)
    }

    /// Gives each live record the row at its place, or none for [`NO_ROW`].
    pub fn set(&self, chunk: &mut Chunk, matches: &Matches, places: Vec<u32>) {
        let is_there = places.iter().map(|&place| (place != NO_ROW).then_some(true)).collect();
        chunk.set(self.0, Arc::new(Column::new(Type::Bool, is_there)));
        let places = Arc::new(places);
        self.1
            .iter()
            .zip(&*matches.columns)
            .for_each(|(slot, column)| chunk.set_from(*slot, column.clone(), places.clone()));
    }
}
