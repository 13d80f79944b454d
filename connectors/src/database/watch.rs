//! The keys that a flow writes to a table which it also looks up, so that the lookup can keep a copy of the rest.

use std::borrow::Cow;
use std::sync::Arc;

use weir_expr::Column;

use super::engine::{Action, DbColumn, TableInfo, Write};

/// Past this many keys that no lookup has come for, the copy is given up.
const MOST_WAITING: usize = 100_000;

pub(super) struct Watch {
    /// Each write, with the places of the lookup's columns among its own.
    writes: Vec<(Arc<Write>, Vec<usize>)>,
    /// The keys that the lookup has yet to be told. `None` if there were too many.
    news: Option<Vec<Vec<Column>>>,
    /// Those of the present record, which are news again if it is undone.
    recent: Vec<Vec<Column>>,
}

impl Watch {
    /// `None` unless each write changes only rows that have, before and after, its own values in `columns`.
    pub fn new<'a>(
        table: &TableInfo,
        columns: &[DbColumn],
        writes: impl Iterator<Item = &'a Arc<Write>>,
    ) -> Option<Watch> {
        let watched = |write: &Arc<Write>| {
            let is_simple = write.table.sql_name == table.sql_name && !table.has_side_effects && !table.shares_rows;
            let place = |column: &DbColumn| {
                let is_same = |own: &DbColumn| own.name == column.name && own.ty == column.ty && own.is_plain;
                let at = write.columns.iter().position(is_same)?;
                (write.action == Action::Insert || write.key.contains(&at)).then_some(at)
            };
            Some((
                write.clone(),
                columns.iter().map(place).collect::<Option<_>>().filter(|_| is_simple && !columns.is_empty())?,
            ))
        };
        Some(Watch { writes: writes.map(watched).collect::<Option<_>>()?, news: Some(Vec::new()), recent: Vec::new() })
    }

    pub fn note(&mut self, write: &Arc<Write>, values: &[Cow<Column>]) {
        let Some((_, places)) = self.writes.iter().find(|(known, _)| Arc::ptr_eq(known, write)) else { return };
        let keys: Vec<Column> = places.iter().map(|&at| values[at].clone().into_owned().compacted()).collect();
        // SQLite makes up a key in place of a null.
        self.news.take_if(|news| news.len().max(self.recent.len()) > MOST_WAITING || keys.iter().any(Column::has_null));
        if let Some(news) = &mut self.news {
            news.push(keys.clone());
            self.recent.push(keys);
        }
    }

    pub fn end_record(&mut self, keep: bool) {
        self.news.iter_mut().filter(|_| !keep).for_each(|news| news.append(&mut self.recent));
        self.recent.clear();
    }

    pub fn take_news(&mut self) -> Option<Vec<Vec<Column>>> {
        self.news.as_mut().map(std::mem::take)
    }
}
