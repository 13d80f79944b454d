//! The keys that a flow writes to a table which it also looks up, so that the lookup can keep a copy of the rest.
//!
//! Invariant: whenever the rows that have a key change, by a write or by its undoing, the key is then in `changed`, or
//! the watch has given up.

use std::sync::Arc;

use weir_expr::Column;

use super::engine::{Action, DbColumn, Dialect, Part, TableInfo, Write};

/// Past this many rows that no lookup has come for, or under one savepoint, the copy is given up.
const MOST_WAITING_ROWS: usize = 100_000;

/// The keys of some rows, as one column for each of the lookup's.
type Keys = Vec<Column>;

pub(super) struct Watch {
    /// Each write, with the places of the lookup's columns among its own.
    writes: Vec<(Arc<Write>, Vec<usize>)>,
    /// The keys that the lookup has yet to be told.
    changed: KeyList,
    /// The keys written since the savepoint, which count as changed again if it is undone.
    since_savepoint: KeyList,
    has_given_up: bool,
}

#[derive(Default)]
struct KeyList {
    keys: Vec<Keys>,
    rows: usize,
}

impl KeyList {
    fn push(&mut self, keys: Keys) {
        self.rows += keys.first().map_or(0, Column::len);
        self.keys.push(keys);
    }

    fn take(&mut self) -> Vec<Keys> {
        std::mem::take(self).keys
    }
}

impl Watch {
    /// `None` unless each write changes only rows that have, before and after, its own values in `columns`.
    pub fn new(table: &TableInfo, columns: &[DbColumn], writes: &[&Arc<Write>]) -> Option<Watch> {
        if columns.is_empty() {
            return None;
        }
        let mut watched = Vec::new();
        for &write in writes {
            if write.table.sql_name != table.sql_name || table.has_side_effects || table.shares_rows {
                return None;
            }
            let places = columns.iter().map(|column| place_of(column, write)).collect::<Option<_>>()?;
            watched.push((write.clone(), places));
        }
        Some(Watch {
            writes: watched,
            changed: KeyList::default(),
            since_savepoint: KeyList::default(),
            has_given_up: false,
        })
    }

    /// Notes rows that have just been applied.
    pub fn note(&mut self, dialect: &dyn Dialect, part: &Part) {
        if self.has_given_up {
            return;
        }
        if let Some((_, places)) = self.writes.iter().find(|(known, _)| Arc::ptr_eq(known, part.write)) {
            self.note_keys(places.iter().map(|&at| dialect.encoded_column(part, at)).collect());
        }
    }

    fn note_keys(&mut self, keys: Keys) {
        // A database may make up a key in place of a null.
        if keys.iter().any(Column::has_null) {
            return self.give_up();
        }
        self.changed.push(keys.clone());
        self.since_savepoint.push(keys);
        self.check_size();
    }

    pub fn end_savepoint(&mut self, keep: bool) {
        let written = self.since_savepoint.take();
        if !keep {
            for keys in written {
                self.changed.push(keys);
            }
            self.check_size();
        }
    }

    /// `None` if it has given up.
    pub fn take_changed(&mut self) -> Option<Vec<Keys>> {
        if self.has_given_up { None } else { Some(self.changed.take()) }
    }

    fn check_size(&mut self) {
        if self.changed.rows.max(self.since_savepoint.rows) > MOST_WAITING_ROWS {
            self.give_up();
        }
    }

    fn give_up(&mut self) {
        self.has_given_up = true;
        self.changed = KeyList::default();
        self.since_savepoint = KeyList::default();
    }
}

/// The place of a lookup's column among those of a write, unless the write could change a row's value in it.
fn place_of(column: &DbColumn, write: &Write) -> Option<usize> {
    let at = write.columns.iter().position(|own| own.name == column.name && own.ty == column.ty && own.is_plain)?;
    (write.action == Action::Insert || write.key.contains(&at)).then_some(at)
}

#[cfg(test)]
mod tests {
    use weir_expr::Type;

    use super::super::engine::WireFormat;
    use super::*;

    fn watch() -> Watch {
        Watch::new(&TableInfo::default(), &[DbColumn::new("id", Type::Int, "", WireFormat::Usual)], &[]).unwrap()
    }

    fn keys(ids: std::ops::Range<i64>) -> Keys {
        vec![Column::new(Type::Int, ids.map(Some).collect())]
    }

    fn changed(watch: &mut Watch) -> Option<usize> {
        Some(watch.take_changed()?.iter().map(|keys| keys[0].len()).sum())
    }

    #[test]
    fn keys_count_as_changed_again_only_if_their_savepoint_is_undone() {
        let mut watch = watch();
        watch.note_keys(keys(0..3));
        assert_eq!(changed(&mut watch), Some(3));
        watch.end_savepoint(true);
        watch.note_keys(keys(3..5));
        assert_eq!(changed(&mut watch), Some(2));
        watch.end_savepoint(false);
        assert_eq!(changed(&mut watch), Some(2));
        assert_eq!(changed(&mut watch), Some(0));
    }

    #[test]
    fn it_gives_up_for_too_many_rows_or_a_null() {
        let mut crowded = watch();
        crowded.note_keys(keys(0..MOST_WAITING_ROWS as i64 + 1));
        assert_eq!(changed(&mut crowded), None);
        let mut unsure = watch();
        unsure.note_keys(vec![Column::nulls(Type::Int, 1)]);
        assert_eq!(changed(&mut unsure), None);
    }
}
