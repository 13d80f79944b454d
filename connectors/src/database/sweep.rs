//! What becomes of the rows that a flow does not write: `replace` and `delete_missing`.

use std::sync::Arc;

use weir_runtime::Fault;
use weir_runtime::target::{Closing, Target};

use super::engine::{Action, DbColumn, Engine, Failure, Link, Outcome, Part, TableInfo, Write, count, finds_any};
use super::sql::quoted;
use super::table::{Sweep, TableTarget, on_table, one_for_each_table, table_target};

/// Unless the app says otherwise, `delete_missing` may delete all of a table of so many rows, and half of a larger one.
const SMALL_TABLE: i64 = 100;
const USUAL_PERCENT: f64 = 50.0;

/// The sweeps of one transaction.
#[derive(Default)]
pub(super) struct Sweeps {
    emptied: Vec<Emptied>,
    /// Writes, each with the one that notes its keys for `delete_missing`.
    noted: Vec<(Arc<Write>, Arc<Write>)>,
    /// How many rows the tables of `delete_missing` had at the start, by their SQL names.
    sizes: Vec<(String, i64)>,
}

/// A table that is being replaced.
struct Emptied {
    table: Arc<TableInfo>,
    /// The copy of its old rows, if one was made.
    copy: Option<String>,
    /// Whether this transaction made it.
    is_new: bool,
}

/// What the sweeps came to. See [`weir_runtime::target::Closed`].
pub(super) struct Swept {
    pub notes: Vec<String>,
    pub undone: Vec<usize>,
}

impl Sweeps {
    /// `made` are the SQL names of the tables that this transaction has made.
    pub fn start(
        link: &mut dyn Link,
        engine: &dyn Engine,
        targets: &[&TableTarget],
        made: &[String],
    ) -> Outcome<Sweeps> {
        let mut sweeps = Sweeps::default();
        let replaced = one_for_each_table(targets, |target| target.replaces());
        // Children usually come after their parents.
        for (number, target) in replaced.iter().enumerate().rev() {
            check_cascades(link, target, &replaced)?;
            let table = target.write.table.clone();
            let is_new = made.contains(&table.sql_name);
            // Alone, it is spared by a rollback.
            let copy = (targets.len() > 1 && !is_new).then(|| engine.temporary(&format!("weir_old_{number}")));
            if let Some(copy) = &copy {
                link.run(&format!("CREATE TABLE {copy} AS SELECT {} FROM {}", stored_columns(&table), table.sql_name))?;
            }
            sweeps.emptied.push(Emptied { table, copy, is_new });
        }
        // Only now, since a cascade would take rows that are yet to be copied.
        for emptied in &sweeps.emptied {
            link.run(&format!("DELETE FROM {}", emptied.table.sql_name))?;
        }
        for (number, target) in deleting_missing(targets).into_iter().enumerate() {
            sweeps.note_keys(link, engine.temporary(&format!("weir_keys_{number}")), target, targets)?;
        }
        Ok(sweeps)
    }

    /// Makes the table `sql_name`, for the keys of the rows that the flow writes to the table of `target`.
    fn note_keys(
        &mut self,
        link: &mut dyn Link,
        sql_name: String,
        target: &TableTarget,
        targets: &[&TableTarget],
    ) -> Outcome<()> {
        let write = &target.write;
        let swept = &write.table.sql_name;
        self.sizes.push((swept.clone(), count(link, &format!("FROM {swept}"))?));
        link.run(&format!("CREATE TABLE {sql_name} AS SELECT {} FROM {swept} LIMIT 0", write.names(&write.key)))?;
        let table = Arc::new(TableInfo { sql_name, ..TableInfo::default() });
        for other in on_table(targets, &write.table)
            .into_iter()
            .map(|other| &other.write)
            .filter(|other| other.action != Action::Delete)
        {
            let place = |&at: &usize| other.columns.iter().position(|column| column.name == write.columns[at].name);
            let used = write.key.iter().map(place).collect::<Option<_>>().ok_or_else(|| {
                Fault::new(format!(
                    "another block writes {} without the key that `delete_missing` goes by",
                    target.shown
                ))
            })?;
            let note = Write {
                action: Action::Insert,
                table: table.clone(),
                columns: other.columns.clone(),
                used,
                key: Vec::new(),
                discards: Arc::default(),
            };
            self.noted.push((other.clone(), Arc::new(note)));
        }
        Ok(())
    }

    /// The parts that note the keys of `parts`.
    pub fn notes_of<'a>(&'a self, parts: &[Part<'a>]) -> Vec<Part<'a>> {
        let notes = |(write, note): &'a (Arc<Write>, Arc<Write>)| {
            parts
                .iter()
                .filter(move |part| Arc::ptr_eq(part.write, write))
                .map(move |part| Part { write: note, ..part.clone() })
        };
        self.noted.iter().flat_map(notes).collect()
    }

    pub fn finish(
        &self,
        link: &mut dyn Link,
        engine: &dyn Engine,
        closing: &Closing,
        targets: &[&TableTarget],
    ) -> Outcome<Swept> {
        let mut swept = self.spare(link, engine, closing, targets)?;
        // Children usually come after their parents.
        for target in deleting_missing(targets).into_iter().rev() {
            swept.notes.extend(self.delete_missing(link, engine, closing, target)?);
        }
        Ok(swept)
    }

    /// Puts back the replaced tables that must be spared.
    fn spare(
        &self,
        link: &mut dyn Link,
        engine: &dyn Engine,
        closing: &Closing,
        targets: &[&TableTarget],
    ) -> Outcome<Swept> {
        let (mut notes, mut spared) = (Vec::new(), Vec::new());
        for emptied in &self.emptied {
            let table = &emptied.table;
            let writers = on_table(targets, table);
            let is_empty =
                !is_filled(closing, table) && !emptied.is_new && !writers.iter().any(|writer| writer.allows_empty);
            if is_empty && !closing.spares_replaced {
                notes.push(format!(
                    "{} got no rows, and is left as it was; `allow_empty: true` would empty it",
                    writers[0].shown
                ));
            }
            if is_empty || closing.spares_replaced {
                spared.push((emptied, writers[0]));
            }
        }
        let is_spared = |target: &&TableTarget| {
            spared.iter().any(|(emptied, _)| emptied.table.sql_name == target.write.table.sql_name)
        };
        let is_undone =
            |(target, _): &(&dyn Target, u64)| table_target(*target).is_some_and(|target| is_spared(&target));
        let undone = (0..closing.targets.len()).filter(|&at| is_undone(&closing.targets[at])).collect();
        let swept = Swept { notes, undone };
        let is_idle =
            |target: &&TableTarget| actions_on(closing, &target.write.table).next().is_none() && !target.allows_empty;
        if !spared.is_empty() && targets.iter().all(|target| is_spared(target) || is_idle(target)) {
            return link.run("ROLLBACK").and_then(|()| link.begin()).map(|()| swept);
        }
        for (Emptied { table, is_new, .. }, writer) in &spared {
            if table.has_side_effects {
                return Err(Failure::Fault(format!(
                    "{} must be left as it was, and its triggers or cascades allow that only if nothing is published",
                    writer.shown
                )));
            }
            link.run(&format!("{} {}", if *is_new { "DROP TABLE" } else { "DELETE FROM" }, table.sql_name))?;
        }
        for (Emptied { table, copy, .. }, _) in spared.iter().rev() {
            let Some(copy) = copy else { continue };
            link.run(&format!(
                "INSERT INTO {} ({}){} SELECT * FROM {copy}",
                table.sql_name,
                stored_columns(table),
                engine.overriding()
            ))?;
        }
        Ok(swept)
    }

    /// Returns a note if it leaves the table as it is.
    fn delete_missing(
        &self,
        link: &mut dyn Link,
        engine: &dyn Engine,
        closing: &Closing,
        target: &TableTarget,
    ) -> Outcome<Option<String>> {
        let (write, shown) = (&target.write, &target.shown);
        if let Some(why) = closing.partial {
            return Ok(Some(format!("`delete_missing` deleted nothing from {shown}: {why}")));
        }
        let is_filled = is_filled(closing, &write.table);
        if !is_filled && !target.allows_empty {
            return Ok(Some(format!("{shown} got no rows, and is left as it was; `allow_empty: true` would empty it")));
        }
        let Some((_, note)) = self.noted.iter().find(|(noted, _)| Arc::ptr_eq(noted, write)) else { return Ok(None) };
        let (keys, table) = (&note.table.sql_name, &write.table.sql_name);
        let same = write.list(&write.key, " AND ", |_, column| {
            format!("{} = {}", engine.as_key(&format!("{table}."), column), engine.as_key("weir_kept.", column))
        });
        if engine.file().is_some() {
            let name = keys.rsplit('.').next().unwrap_or_default();
            link.run(&format!(
                "CREATE INDEX temp.{} ON {name} ({})",
                quoted(&format!("{name} index")),
                write.list(&write.key, ", ", |_, column| engine.as_key("", column))
            ))?;
        }
        link.run(&format!("ANALYZE {keys}"))?;
        let from_missing = format!("FROM {table} WHERE NOT EXISTS (SELECT 1 FROM {keys} weir_kept WHERE {same})");
        let missing = count(link, &from_missing)?;
        if missing == 0 {
            return Ok(None);
        }
        // With no rows at all, `allow_empty` has allowed it.
        if is_filled {
            let size = self.sizes.iter().find(|(name, _)| name == table).map_or(0, |(_, size)| *size);
            check_share(target, missing, size.max(missing))?;
        }
        link.run(&format!("DELETE {from_missing}"))?;
        Ok(None)
    }
}

fn deleting_missing<'a>(targets: &[&'a TableTarget]) -> Vec<&'a TableTarget> {
    one_for_each_table(targets, |target| target.sweep == Sweep::DeleteMissing)
}

/// So many missing rows more likely mean a source that is cut short.
fn check_share(target: &TableTarget, missing: i64, size: i64) -> Outcome<()> {
    let usual = if size > SMALL_TABLE { USUAL_PERCENT } else { 100.0 };
    let percent = target.allowed_percent.unwrap_or(usual);
    if missing as f64 * 100.0 <= size as f64 * percent {
        return Ok(());
    }
    Err(Failure::Fault(format!(
        "`delete_missing` would delete {missing} of the {size} rows of {}, which is more than {percent}%; if the source \
         is whole, allow that with `allow_deleted: 100%` or another share",
        target.shown
    )))
}

/// Fails if emptying a table would delete or change rows of one that is not `replaced` too.
fn check_cascades(link: &mut dyn Link, target: &TableTarget, replaced: &[&TableTarget]) -> Outcome<()> {
    let mut cascades = link.cascades(&target.write.table)?;
    cascades.retain(|cascade| !replaced.iter().any(|other| other.write.table.sql_name == cascade.child));
    if !cascades.is_empty() {
        link.lock(&target.write.table)?;
    }
    for cascade in cascades {
        let has_parent: Vec<String> =
            cascade.columns.iter().map(|name| format!("{} IS NOT NULL", quoted(name))).collect();
        let from_children = format!("FROM {} WHERE {}", cascade.child, has_parent.join(" AND "));
        if !cascade.is_readable || finds_any(link, &from_children)? {
            return Err(Failure::Fault(format!(
                "`replace` empties {}, and a foreign key would then delete or change rows of {}; use `upsert` with \
                 `delete_missing: true`, which keeps the rows that stay, or replace that table in this flow too",
                target.shown,
                cascade.child.replace('"', "")
            )));
        }
    }
    Ok(())
}

fn stored_columns(table: &TableInfo) -> String {
    table.columns.iter().filter(|column| !column.is_computed).map(DbColumn::quoted).collect::<Vec<_>>().join(", ")
}

/// What the blocks that gave a table any rows did with them.
fn actions_on<'a>(closing: &'a Closing, table: &'a TableInfo) -> impl Iterator<Item = &'a Action> {
    let busy = closing.targets.iter().filter(|(_, rows)| *rows > 0).filter_map(|(target, _)| table_target(*target));
    busy.filter(|target| target.write.table.sql_name == table.sql_name).map(|target| &target.write.action)
}

/// Whether any row was put in a table, without which it is not emptied.
fn is_filled(closing: &Closing, table: &TableInfo) -> bool {
    actions_on(closing, table).any(|action| matches!(action, Action::Insert | Action::Upsert))
}
