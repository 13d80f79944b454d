//! The SQL of writes. `t` is the table, and `k` the rows that are sent, each with its `place` from 1.

use super::casts;
use super::write::StatementKind;
use crate::database::engine::{Action, DbColumn, Write};

pub(super) const OVERRIDING: &str = " OVERRIDING SYSTEM VALUE";

/// Whether a statement answers with the place of its first row that matched nothing, and how many were discarded.
pub(super) fn reports(write: &Write) -> bool {
    match write.action {
        Action::Insert | Action::Execute(_) => false,
        Action::Update { must_match: true } => true,
        _ => write.table.has_side_effects,
    }
}

pub(super) fn sql(write: &Write, kind: StatementKind) -> String {
    if let Action::Execute(sql) = &write.action {
        return sql.clone();
    }
    let sql = Clauses::new(write, kind);
    match kind {
        StatementKind::Copy => format!("COPY {} ({}) FROM STDIN (FORMAT binary)", sql.table, write.names(&write.used)),
        StatementKind::Find => format!("SELECT {}, {}", sql.is_there(), sql.is_unchanged()),
        StatementKind::Insert { .. } => sql.insert() + &sql.returning,
        StatementKind::Change { .. } => sql.change() + &sql.returning,
        _ if write.action == Action::Insert => sql.insert() + &sql.returning,
        StatementKind::Returning if write.table.has_side_effects => sql.returning_beside_triggers(),
        _ if write.table.has_side_effects => sql.beside_triggers(),
        _ => sql.plain(),
    }
}

struct Clauses<'a> {
    write: &'a Write,
    table: &'a str,
    /// `k`, for a `FROM`.
    rows: String,
    /// The condition that a row of `t` has the key of a row of `k`.
    found: String,
    /// The columns of `t`, as Weir receives them.
    stored: String,
    /// Empty unless the stored row is asked for.
    returning: String,
}

fn given(at: usize, column: &DbColumn) -> String {
    casts::written(column, &format!("k.c{at}"))
}

impl Clauses<'_> {
    fn new(write: &Write, kind: StatementKind) -> Clauses<'_> {
        let params = (1..=write.used.len()).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ");
        let names = write.list(&write.used, ", ", |at, _| format!("c{at}"));
        let rows = match kind {
            StatementKind::Many => format!("unnest({params}) WITH ORDINALITY k({names}, place)"),
            _ => format!("(SELECT {params}, 1::int8) k({names}, place)"),
        };
        let found =
            write.list(&write.key, " AND ", |at, column| format!("t.{} = {}", column.quoted(), given(at, column)));
        let stored = write.table.columns.iter().map(|column| casts::read(column, &format!("t.{}", column.quoted())));
        let stored = stored.collect::<Vec<_>>().join(", ");
        let returning = match kind {
            StatementKind::Returning
            | StatementKind::Insert { is_returning: true }
            | StatementKind::Change { is_returning: true } => {
                format!(" RETURNING {stored}")
            }
            _ => String::new(),
        };
        Clauses { write, table: &write.table.sql_name, rows, found, stored, returning }
    }

    fn insert(&self) -> String {
        let Clauses { write, table, rows, .. } = self;
        let names = write.names(&write.used);
        let values = write.list(&write.used, ", ", given);
        format!("INSERT INTO {table} AS t ({names}){OVERRIDING} SELECT {values} FROM {rows}")
    }

    /// The update or the delete.
    fn change(&self) -> String {
        let Clauses { write, table, rows, found, .. } = self;
        if write.action == Action::Delete {
            return format!("DELETE FROM {table} t USING {rows} WHERE {found}");
        }
        let set =
            write.list(&write.updated(), ", ", |at, column| format!("{} = {}", column.quoted(), given(at, column)));
        format!("UPDATE {table} t SET {set} FROM {rows} WHERE {found}")
    }

    /// What follows `SELECT …` to get the rows that had the key before the statement.
    fn matches(&self) -> String {
        format!("FROM {} t, {} WHERE {}", self.table, self.rows, self.found)
    }

    fn is_there(&self) -> String {
        format!("EXISTS (SELECT {})", self.matches())
    }

    /// Whether the row already holds what it is given, so that nothing is lost if a trigger skips its update.
    fn is_unchanged(&self) -> String {
        if self.write.action == Action::Delete {
            return "false".into();
        }
        // As text, since some types have no equality.
        let same = self.write.list(&self.write.updated(), " AND ", |at, column| {
            format!("t.{}::text IS NOT DISTINCT FROM {}::text", column.quoted(), given(at, column))
        });
        format!("EXISTS (SELECT {} AND {same})", self.matches())
    }

    /// For a table that changes every row that a statement finds.
    fn plain(&self) -> String {
        let Clauses { write, rows, returning, .. } = self;
        let insert = self.insert();
        let change = self.change();
        if let Some(conflict) = write.on_conflict() {
            return format!("{insert}{conflict}{returning}");
        }
        // Another writer may insert the key in between.
        let conflict = write.conflict_clause().unwrap_or_default();
        let unmatched = "WHERE k.place NOT IN (SELECT place FROM weir_changed)";
        match write.action {
            Action::Upsert if returning.is_empty() => {
                format!("WITH weir_changed AS ({change} RETURNING k.place) {insert} {unmatched}{conflict}")
            }
            Action::Upsert => format!(
                "WITH weir_changed AS ({change}{returning}), \
                 weir_inserted AS ({insert} WHERE NOT EXISTS (TABLE weir_changed){conflict}{returning}) \
                 TABLE weir_changed UNION ALL TABLE weir_inserted"
            ),
            Action::Update { must_match: true } if returning.is_empty() => {
                format!(
                    "WITH weir_changed AS ({change} RETURNING k.place) \
                     SELECT min(place), 0::int8 FROM {rows} {unmatched}"
                )
            }
            _ => format!("{change}{returning}"),
        }
    }

    /// The change as `weir_changed`, and an upsert's insert as `weir_inserted`. A trigger can skip an update, so one
    /// that changes nothing does not show that the row is missing.
    fn change_or_insert(&self, returning: &str) -> String {
        let insert = match self.write.action {
            Action::Upsert => {
                format!(
                    "{} WHERE NOT EXISTS (TABLE weir_changed) AND NOT {}{returning}",
                    self.insert(),
                    self.is_there()
                )
            }
            _ => "TABLE weir_changed LIMIT 0".into(),
        };
        format!("WITH weir_changed AS ({}{returning}), weir_inserted AS ({insert})", self.change())
    }

    /// For one row.
    fn beside_triggers(&self) -> String {
        let is_missing =
            if self.write.action == Action::Upsert { "false".into() } else { format!("NOT {}", self.is_there()) };
        format!(
            "{} SELECT CASE WHEN NOT EXISTS (TABLE weir_changed) AND {is_missing} THEN 1::int8 END, \
             CASE WHEN EXISTS (TABLE weir_changed) OR EXISTS (TABLE weir_inserted) OR {is_missing} OR {} \
             THEN 0 ELSE 1::int8 END",
            self.change_or_insert(" RETURNING 1"),
            self.is_unchanged()
        )
    }

    /// For one row. One whose update is skipped comes as it stays.
    fn returning_beside_triggers(&self) -> String {
        let written =
            format!("{} TABLE weir_changed UNION ALL TABLE weir_inserted", self.change_or_insert(&self.returning));
        if self.write.action == Action::Delete {
            return written;
        }
        format!("{written} UNION ALL SELECT {} {} AND NOT EXISTS (TABLE weir_changed)", self.stored, self.matches())
    }
}
