//! Asks a database for the matches of a whole chunk at once.

use std::sync::{Arc, OnceLock};

use weir_expr::{Column, Type, Value, convert};
use weir_runtime::source::{Finder, Matches, Search};
use weir_runtime::target::Target;
use weir_runtime::{Fault, locked};

use super::engine::{Action, DbColumn, Form, Query, decoded_whole};
use super::key_check::KeyCheck;
use super::source::Relation;
use super::table::table_target;
use super::watch::Watch;

pub(super) struct Asker {
    relation: Relation,
    from: String,
    keys: Vec<DbColumn>,
    key_check: KeyCheck,
    nulls: Vec<String>,
    order: Vec<String>,
    /// Whether comparing keys in memory would give the same matches.
    is_plain: bool,
    /// Its place among the session's watches.
    watch: OnceLock<Option<usize>>,
}

impl Asker {
    pub fn new(relation: Relation, search: &Search) -> Asker {
        let (engine, mut from) = (&relation.session.database.engine, relation.sql_from());
        let direction = |descends| if descends { "DESC NULLS LAST" } else { "ASC NULLS LAST" };
        let sorted = |&(at, descends): &(usize, bool)| {
            format!("{} {}", engine.sortable(&relation.columns[at]).0, direction(descends))
        };
        let mut order: Vec<String> = search.order_by.iter().map(sorted).collect();
        match &relation.table {
            _ if !search.needs_order => {}
            Some(table) => order.extend(table.natural_order.iter().map(|column| format!("t.{column}"))),
            None => {
                from = format!("(SELECT t.*, row_number() OVER () AS weir_row FROM {from}) t");
                order.push("t.weir_row".into());
            }
        }
        let keys: Vec<DbColumn> = search.equal.iter().map(|(at, _)| relation.columns[*at].clone()).collect();
        let is_plain = keys
            .iter()
            .zip(&search.equal)
            .all(|(key, (_, ty))| key.is_plain && (key.ty == *ty || (key.ty.is_number() && *ty == Type::Decimal)));
        let nulls = search.null.iter().map(|&at| format!("t.{} IS NULL", relation.columns[at].quoted())).collect();
        Asker { relation, from, keys, key_check: KeyCheck::default(), nulls, order, is_plain, watch: OnceLock::new() }
    }

    fn ask(&self, query: Query, columns: &[DbColumn], most_bytes: usize) -> Result<Option<Vec<Column>>, Fault> {
        self.relation.session.ask(|link| {
            let (batch, is_all) = link.rows(&query, columns, most_bytes)?;
            is_all.then(|| decoded_whole(batch)).transpose()
        })
    }
}

fn clause(word: &str, parts: &[String], separator: &str) -> String {
    if parts.is_empty() { String::new() } else { format!(" {word} {}", parts.join(separator)) }
}

impl Finder for Asker {
    fn find(&self, keys: &[Arc<Column>], len: usize) -> Result<Matches, Fault> {
        let (relation, mut params) = (&self.relation, self.relation.query.params.clone());
        // A value that its column cannot hold becomes null, and so matches nothing.
        let in_its_type = |(key, column): (&Arc<Column>, &DbColumn)| match column.form {
            Form::Any => Column::clone(key),
            _ => convert::convert(key, column.ty, &mut Vec::new()),
        };
        let mut typed: Vec<Column> = keys.iter().zip(&self.keys).map(in_its_type).collect();
        for (key, column) in typed.iter_mut().zip(&self.keys) {
            self.key_check.clear_invalid(&relation.session, column, key)?;
        }
        let mut set = relation.session.database.engine.key_set(&self.keys, typed, &mut params);
        set.tests.extend(self.nulls.iter().cloned());
        let text = format!(
            "SELECT {}, {} FROM {}{}{}{}",
            relation.sql_columns(),
            set.place,
            set.table.as_ref().map_or(String::new(), |keys| format!("{keys}, ")),
            self.from,
            clause("WHERE", &set.tests, " AND "),
            clause(
                "ORDER BY",
                &set.table.iter().map(|_| set.place.clone()).chain(self.order.iter().cloned()).collect::<Vec<_>>(),
                ", "
            ),
        );
        let columns = [&relation.columns[..], &[DbColumn::new("place", Type::Int, "", Form::Usual)]].concat();
        let found = self.ask(Query { text, params }, &columns, 2 << 30)?;
        let mut found =
            found.ok_or_else(|| Fault::new("the matches of one chunk are larger than the limit of 2 GiB"))?;
        let places = found.pop().unwrap_or_else(|| Value::Null.column());
        let places = places.values::<i64>();
        let start = |record: usize| places.partition_point(|place| *place < Some(record as i64)) as u32;
        let ranges = (0..len)
            .map(|record| if keys.is_empty() { 0..places.len() as u32 } else { start(record)..start(record + 1) });
        Ok(Matches {
            columns: found.into_iter().map(Arc::new).collect(),
            rows: Arc::new((0..places.len() as u32).collect()),
            ranges: ranges.collect(),
        })
    }

    fn whole(&self, most_bytes: usize) -> Result<Option<Vec<Column>>, Fault> {
        if !self.is_plain {
            return Ok(None);
        }
        let (relation, filter, order) =
            (&self.relation, clause("WHERE", &self.nulls, " AND "), clause("ORDER BY", &self.order, ", "));
        // The limit keeps a server from sending a huge table only for it to be dropped.
        let most_rows = most_bytes / 64;
        let text = format!("SELECT {} FROM {}{filter}{order} LIMIT {most_rows}", relation.sql_columns(), self.from);
        let rows = self.ask(Query { text, params: relation.query.params.clone() }, &relation.columns, most_bytes)?;
        Ok(rows.filter(|columns| columns.first().is_none_or(|column| column.len() < most_rows)))
    }

    fn watch(&self, targets: &[Arc<dyn Target>]) -> bool {
        let ours = targets
            .iter()
            .filter_map(|target| table_target(&**target))
            .filter(|target| Arc::ptr_eq(&target.session, &self.relation.session));
        let seen: Vec<_> = ours
            .map(|target| &target.write)
            .filter(|write| {
                let is_apart = |table: &Arc<super::engine::TableInfo>| {
                    table.sql_name != write.table.sql_name && !table.shares_rows
                };
                matches!(write.action, Action::Execute(_))
                    || write.table.has_side_effects
                    || !self.relation.table.as_ref().is_some_and(is_apart)
            })
            .collect();
        self.watch.get_or_init(|| {
            let watch = Watch::new(self.relation.table.as_ref().filter(|_| self.is_plain)?, &self.keys, &seen)?;
            let watches = &mut *locked(&self.relation.session.watches);
            watches.push(watch);
            Some(watches.len() - 1)
        });
        !seen.is_empty()
    }

    fn changed_keys(&self) -> Option<Vec<Vec<Column>>> {
        locked(&self.relation.session.watches)[(*self.watch.get()?)?].take_news()
    }
}
