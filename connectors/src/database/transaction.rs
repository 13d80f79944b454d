//! A flow's transaction: making and emptying tables, applying rows in order, and what is left for the Write phase.

use std::any::Any;
use std::sync::Arc;

use weir_expr::Column;
use weir_runtime::target::{Closed, Closing, Refusal, Run, Target, Transaction};
use weir_runtime::{Fault, OrFault, locked};

use super::commit::Commit;
use super::engine::{Action, DbColumn, Failure, Link, Outcome, Part, TableInfo, Write, decoded_whole};
use super::session::{Session, State};
use super::sql::quoted;
use super::table::{Sweep, TableTarget};

/// What a transaction has done besides writing rows.
#[derive(Default)]
pub(super) struct Work {
    /// Writes, each with the one that notes its keys for `delete_missing`.
    noted: Vec<(Arc<Write>, Arc<Write>)>,
    /// Tables that were emptied, each with the copy of its old rows if one was made.
    emptied: Vec<(Arc<TableInfo>, Option<String>)>,
    has_begun: bool,
}

/// What sparing the replaced tables came to. See [`Closed`].
struct Spared {
    notes: Vec<String>,
    undone: Vec<usize>,
}

pub(super) fn table_target(target: &dyn Target) -> Option<&TableTarget> {
    (target as &dyn Any).downcast_ref()
}

fn on_table<'a>(targets: &[&'a TableTarget], table: &TableInfo) -> Vec<&'a TableTarget> {
    targets.iter().copied().filter(|target| target.write.table.sql_name == table.sql_name).collect()
}

/// The first of the chosen targets for each table.
fn one_for_each_table<'a>(
    targets: &[&'a TableTarget],
    is_chosen: impl Fn(&TableTarget) -> bool,
) -> Vec<&'a TableTarget> {
    let chosen: Vec<&TableTarget> = targets.iter().copied().filter(|target| is_chosen(target)).collect();
    chosen.iter().copied().filter(|target| std::ptr::eq(on_table(&chosen, &target.write.table)[0], *target)).collect()
}

/// A new table has the columns of every block that writes it, and the key of the first that has one.
fn creation(writers: &[&TableTarget]) -> String {
    let mut columns: Vec<&DbColumn> = Vec::new();
    for column in writers.iter().flat_map(|writer| &writer.write.columns) {
        if !columns.iter().any(|known| known.name == column.name) {
            columns.push(column);
        }
    }
    let key = writers.iter().map(|writer| &writer.write).find(|write| !write.key.is_empty());
    let columns = columns.iter().map(|column| format!("{} {}", column.quoted(), column.declared));
    let parts: Vec<String> =
        columns.chain(key.map(|write| format!("PRIMARY KEY ({})", write.names(&write.key)))).collect();
    format!("CREATE TABLE IF NOT EXISTS {} ({})", writers[0].write.table.sql_name, parts.join(", "))
}

fn stored_columns(table: &TableInfo) -> String {
    table.columns.iter().filter(|column| !column.is_computed).map(DbColumn::quoted).collect::<Vec<_>>().join(", ")
}

/// Whether the order of two writes can matter.
fn are_related(a: &Write, b: &Write) -> bool {
    let reaches = |from: &Write, to: &Write| {
        let table = &from.table;
        matches!(from.action, Action::Execute(_))
            || table.has_side_effects
            || table.shares_rows
            || table.parents.contains(&to.table.sql_name)
    };
    a.table.sql_name == b.table.sql_name || reaches(a, b) || reaches(b, a)
}

/// The runs as parts, each with the place of its rows among all. Rows of unrelated tables need not take turns.
fn gathered<'a>(runs: &[Run<'a>]) -> (Vec<Part<'a>>, Vec<Vec<std::ops::Range<usize>>>) {
    let (mut parts, mut places, mut count) = (Vec::<Part>::new(), Vec::<Vec<_>>::new(), 0);
    for run in runs {
        let Some(TableTarget { write, .. }) = table_target(run.target) else { continue };
        let own = count..count + run.rows.len();
        count = own.end;
        let last = parts.iter().rposition(|part| Arc::ptr_eq(part.write, write) || are_related(part.write, write));
        match last.filter(|&at| Arc::ptr_eq(parts[at].write, write) && parts[at].rows.end == run.rows.start) {
            Some(at) => {
                parts[at].rows.end = run.rows.end;
                places[at].push(own);
            }
            None => {
                parts.push(Part { write, payload: run.payload, rows: run.rows.clone() });
                places.push(vec![own]);
            }
        }
    }
    (parts, places)
}

impl Session {
    pub(super) fn within<T>(&self, work: impl FnOnce(&mut dyn Link, &mut Work) -> Outcome<T>) -> Result<T, Fault> {
        let State { link, work: done } = &mut *locked(&self.state);
        self.link(link, true).and_then(|link| work(link, done)).or_fault(&self.database)
    }

    /// Runs `write`. A refusal is undone at once, since lookups may come before the savepoint's release.
    fn refusable<T>(
        &self,
        write: impl FnOnce(&mut dyn Link, &Work) -> Outcome<T>,
    ) -> Result<Result<T, Refusal>, Fault> {
        self.within(|link, work| match write(link, work) {
            Err(Failure::Refused(refusal)) => link.queue("ROLLBACK TO weir").map(|()| Err(refusal)),
            other => other.map(Ok),
        })
    }

    fn set_up(&self, link: &mut dyn Link, work: &mut Work, targets: &[&TableTarget]) -> Outcome<()> {
        for target in one_for_each_table(targets, |target| target.is_new) {
            link.run(&creation(&on_table(targets, &target.write.table)))?;
        }
        // Children usually come after their parents.
        for (number, target) in one_for_each_table(targets, |target| target.replaces()).into_iter().enumerate().rev() {
            let table = &target.write.table;
            // Alone, it is spared by a rollback.
            let copy = (targets.len() > 1 && !target.is_new)
                .then(|| self.database.engine.temporary(&format!("weir_old_{number}")));
            if let Some(copy) = &copy {
                link.run(&format!("CREATE TABLE {copy} AS SELECT {} FROM {}", stored_columns(table), table.sql_name))?;
            }
            link.run(&format!("DELETE FROM {}", table.sql_name))?;
            work.emptied.push((table.clone(), copy));
        }
        for (number, target) in
            one_for_each_table(targets, |target| target.sweep == Sweep::DeleteMissing).into_iter().enumerate()
        {
            let (write, sql_name) = (&target.write, self.database.engine.temporary(&format!("weir_keys_{number}")));
            link.run(&format!(
                "CREATE TABLE {sql_name} AS SELECT {} FROM {} LIMIT 0",
                write.names(&write.key),
                write.table.sql_name
            ))?;
            let table = Arc::new(TableInfo { sql_name, ..TableInfo::default() });
            for other in on_table(targets, &write.table)
                .into_iter()
                .map(|other| &other.write)
                .filter(|other| other.action != Action::Delete)
            {
                let place = |&at: &usize| other.columns.iter().position(|column| column.name == write.columns[at].name);
                let used = write.key.iter().map(place).collect::<Option<_>>().ok_or_else(|| {
                    Fault(format!(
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
                };
                work.noted.push((other.clone(), Arc::new(note)));
            }
        }
        Ok(())
    }

    /// Puts back the replaced tables that must be spared.
    fn spare(&self, link: &mut dyn Link, work: &Work, closing: &Closing, targets: &[&TableTarget]) -> Outcome<Spared> {
        let (mut notes, mut spared) = (Vec::new(), Vec::new());
        for (table, copy) in &work.emptied {
            let writers = on_table(targets, table);
            let is_empty =
                !is_filled(closing, table) && !writers.iter().any(|writer| writer.allows_empty || writer.is_new);
            if is_empty && !closing.spares_replaced {
                notes.push(format!(
                    "{} got no rows, and is left as it was; `allow_empty: true` would empty it",
                    writers[0].shown
                ));
            }
            spared.extend((is_empty || closing.spares_replaced).then_some((table, copy, writers[0])));
        }
        let is_spared =
            |target: &&TableTarget| spared.iter().any(|(table, ..)| table.sql_name == target.write.table.sql_name);
        let is_undone =
            |(target, _): &(&dyn Target, u64)| table_target(*target).is_some_and(|target| is_spared(&target));
        let undone = (0..closing.targets.len()).filter(|&at| is_undone(&closing.targets[at])).collect();
        let prepared = Spared { notes, undone };
        let is_idle =
            |target: &&TableTarget| actions_on(closing, &target.write.table).next().is_none() && !target.allows_empty;
        if !spared.is_empty() && targets.iter().all(|target| is_spared(target) || is_idle(target)) {
            return link.run("ROLLBACK").and_then(|()| link.begin()).map(|()| prepared);
        }
        for (table, _, writer) in &spared {
            if table.has_side_effects {
                return Err(Failure::Fault(format!(
                    "{} must be left as it was, and its triggers or cascades allow that only if nothing is published",
                    writer.shown
                )));
            }
            link.run(&format!("{} {}", if writer.is_new { "DROP TABLE" } else { "DELETE FROM" }, table.sql_name))?;
        }
        for (table, copy) in spared.iter().rev().filter_map(|(table, copy, _)| Some((table, copy.as_ref()?))) {
            link.run(&format!(
                "INSERT INTO {} ({}){} SELECT * FROM {copy}",
                table.sql_name,
                stored_columns(table),
                self.database.engine.overriding()
            ))?;
        }
        Ok(prepared)
    }

    fn delete_missing(
        &self,
        link: &mut dyn Link,
        work: &Work,
        closing: &Closing,
        target: &TableTarget,
    ) -> Outcome<Option<String>> {
        let (write, shown) = (&target.write, &target.shown);
        if let Some(why) = closing.partial {
            return Ok(Some(format!("`delete_missing` deleted nothing from {shown}: {why}")));
        }
        if !is_filled(closing, &write.table) && !target.allows_empty {
            return Ok(Some(format!("{shown} got no rows, and is left as it was; `allow_empty: true` would empty it")));
        }
        for (_, note) in work.noted.iter().filter(|(noted, _)| Arc::ptr_eq(noted, write)) {
            let (keys, table) = (&note.table.sql_name, &write.table.sql_name);
            let key = |table: &str, column: &_| self.database.engine.as_key(table, column);
            let same = write.list(&write.key, " AND ", |_, column| {
                format!("{} = {}", key(&format!("{table}."), column), key("k.", column))
            });
            if self.database.engine.file().is_some() {
                let name = keys.rsplit('.').next().unwrap_or_default();
                link.run(&format!(
                    "CREATE INDEX temp.{} ON {name} ({})",
                    quoted(&format!("{name} index")),
                    write.list(&write.key, ", ", |_, column| key("", column))
                ))?;
            }
            link.run(&format!(
                "ANALYZE {keys}; DELETE FROM {table} WHERE NOT EXISTS (SELECT 1 FROM {keys} k WHERE {same})"
            ))?;
        }
        Ok(None)
    }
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

/// The parts that note the keys of `parts`.
fn notes_of<'a>(work: &'a Work, parts: &[Part<'a>]) -> Vec<Part<'a>> {
    let notes = |(write, note): &'a (Arc<Write>, Arc<Write>)| {
        parts
            .iter()
            .filter(move |part| Arc::ptr_eq(part.write, write))
            .map(move |part| Part { write: note, ..part.clone() })
    };
    work.noted.iter().flat_map(notes).collect()
}

impl Transaction for Session {
    fn begin(&self, targets: &[&dyn Target]) -> Result<(), Fault> {
        let targets: Vec<&TableTarget> = targets.iter().filter_map(|target| table_target(*target)).collect();
        self.within(|link, work| {
            link.begin()?;
            if std::mem::replace(&mut work.has_begun, true) { Ok(()) } else { self.set_up(link, work, &targets) }
        })
    }

    fn savepoint(&self) -> Result<(), Fault> {
        self.within(|link, _| link.queue("SAVEPOINT weir"))
    }

    fn release(&self, keep: bool) -> Result<(), Fault> {
        locked(&self.watches).iter_mut().for_each(|watch| watch.end_record(keep));
        self.within(|link, _| {
            if keep { Ok(()) } else { link.queue("ROLLBACK TO weir") }.and_then(|()| link.queue("RELEASE weir"))
        })
    }

    fn apply(&self, runs: &[Run]) -> Result<Option<Refusal>, Fault> {
        let is_left_out = |run: &Run| {
            table_target(run.target).is_some_and(|target| matches!(target.write.action, Action::Execute(_)))
        };
        let kept: Vec<Run> = runs.iter().filter(|run| !(self.is_dry_run && is_left_out(run))).cloned().collect();
        let (parts, places) = gathered(&kept);
        let written = self.refusable(|link, work| link.write(&[&parts[..], &notes_of(work, &parts)].concat()))?;
        Ok(written.err().map(|Refusal { at, reason }| {
            let mut owners = parts
                .iter()
                .zip(&places)
                .flat_map(|(part, places)| places.iter().cloned().flatten().map(move |place| (part, place)));
            match at.and_then(|at| owners.nth(at)) {
                Some((part, place)) => Refusal { at: Some(place), reason: refused(part, &reason) },
                None => {
                    Refusal { at: None, reason: parts.first().map_or(reason.clone(), |part| refused(part, &reason)) }
                }
            }
        }))
    }

    fn apply_returning(&self, run: &Run) -> Result<Result<Vec<Column>, Refusal>, Fault> {
        let parts = gathered(std::slice::from_ref(run)).0;
        let Some(part) = parts.first() else { return Ok(Ok(Vec::new())) };
        let stored = self.refusable(|link, work| {
            let stored = decoded_whole(link.write_returning(part)?)?;
            link.write(&notes_of(work, &parts)).map(|()| stored)
        })?;
        Ok(stored.map_err(|refusal| Refusal { reason: refused(part, &refusal.reason), ..refusal }))
    }

    fn close(self: Arc<Self>, closing: &Closing) -> Result<Closed, Fault> {
        let targets: Vec<&TableTarget> =
            closing.targets.iter().filter_map(|(target, _)| table_target(*target)).collect();
        self.within(|link, work| {
            let mut prepared = self.spare(link, work, closing, &targets)?;
            // Children usually come after their parents.
            for target in one_for_each_table(&targets, |target| target.sweep == Sweep::DeleteMissing).into_iter().rev()
            {
                prepared.notes.extend(self.delete_missing(link, work, closing, target)?);
            }
            let receipt = link.prepare((!self.is_dry_run).then_some(&self.owner))?;
            let participant = Box::new(Commit::new(self.clone(), receipt));
            Ok(Closed { participant, notes: prepared.notes, undone: prepared.undone })
        })
    }

    fn abandon(&self) {
        locked(&self.state).link = None;
    }
}

fn refused(part: &Part, reason: &str) -> String {
    match &part.write.action {
        Action::Execute(_) => format!("the database refused the statement: {reason}"),
        _ => format!("the table {} refused it: {reason}", part.write.table.sql_name.replace('"', "")),
    }
}
