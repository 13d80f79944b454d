//! A flow's transaction: its start, applying rows in order, and what is left for the Write phase.

use std::sync::Arc;

use weir_expr::Column;
use weir_runtime::target::{Closed, Closing, Refusal, RowRange, Target, Transaction};
use weir_runtime::{Cancel, Fault, OrFault, locked};

use super::commit::Commit;
use super::creation::{drop_if_unused, make_tables, make_tables_ahead, narrow_json};
use super::discards::Discards;
use super::engine::{Action, Failure, Link, Outcome, Part, Proof, Write, decoded_whole};
use super::lacking::{NarrowWrites, Stretch};
use super::session::{Session, State};
use super::sweep::{Sweeps, Swept};
use super::table::{Sweep, TableTarget, table_target};

/// What a transaction has done besides writing rows.
#[derive(Default)]
pub(super) struct Work {
    sweeps: Sweeps,
    has_begun: bool,
    narrow_writes: NarrowWrites,
    /// The SQL names of the tables that it has made for itself alone.
    made: Vec<String>,
    discards: Vec<Arc<Discards>>,
    /// The SQL names of the tables that were made before it, until it first commits.
    pub made_ahead: Vec<String>,
    /// Whether a later start may ask after its last commit.
    pub needs_proof: bool,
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
fn gathered<'a>(runs: &[RowRange<'a>]) -> (Vec<Part<'a>>, Vec<Vec<std::ops::Range<usize>>>) {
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
        self.link(link, true)
            .and_then(|link| work(link, done))
            .or_fault(&self.database)
            .map_err(crate::database::engine::classified)
    }

    /// Runs `write`, which applies `parts`. A refusal is undone at once, since lookups may come before the release.
    fn refusable<T>(
        &self,
        parts: &[Part],
        write: impl FnOnce(&mut dyn Link, &mut Work) -> Outcome<T>,
    ) -> Result<Result<T, Refusal>, Fault> {
        self.within(|link, work| match write(link, work) {
            Ok(written) => {
                // While the link is held, so that a lookup which is told of a key reads its row as it now is.
                for watch in locked(&self.watches).iter_mut() {
                    for part in parts {
                        watch.note(&*self.database.engine, part);
                    }
                }
                Ok(Ok(written))
            }
            Err(Failure::Refused(refusal)) => {
                self.end_savepoint(work, false);
                link.queue("ROLLBACK TO weir")?;
                Ok(Err(refusal))
            }
            Err(fault) => Err(fault),
        })
    }

    /// Keeps or forgets what has been noted of the rows since the savepoint.
    fn end_savepoint(&self, work: &Work, keep: bool) {
        for discards in &work.discards {
            discards.end_savepoint(keep);
        }
        for watch in locked(&self.watches).iter_mut() {
            watch.end_savepoint(keep);
        }
    }

    /// Begins the flow's first transaction.
    fn set_up(&self, link: &mut dyn Link, work: &mut Work, targets: &[&TableTarget]) -> Outcome<()> {
        let engine = &*self.database.engine;
        work.discards = targets.iter().map(|target| target.write.discards.clone()).collect();
        let sweeps = targets.iter().any(|target| target.sweep != Sweep::None);
        if self.has_peers && !sweeps && !self.is_dry_run {
            work.made_ahead = make_tables_ahead(link, targets)?;
            return link.begin();
        }
        link.begin()?;
        let exclusive = targets.iter().filter(|target| target.is_new || target.sweep != Sweep::None);
        link.take_turn(&exclusive.map(|target| &*target.write.table.sql_name).collect::<Vec<_>>())?;
        work.made = make_tables(link, targets)?;
        work.sweeps = Sweeps::start(link, engine, targets, &work.made)?;
        Ok(())
    }
}

impl Transaction for Session {
    fn begin(&self, targets: &[&dyn Target]) -> Result<(), Fault> {
        let targets: Vec<&TableTarget> = targets.iter().filter_map(|target| table_target(*target)).collect();
        self.within(|link, work| {
            if std::mem::replace(&mut work.has_begun, true) { link.begin() } else { self.set_up(link, work, &targets) }
        })
    }

    fn savepoint(&self) -> Result<(), Fault> {
        self.within(|link, _| link.queue("SAVEPOINT weir"))
    }

    fn release(&self, keep: bool) -> Result<(), Fault> {
        self.within(|link, work| {
            self.end_savepoint(work, keep);
            if keep { Ok(()) } else { link.queue("ROLLBACK TO weir") }.and_then(|()| link.queue("RELEASE weir"))
        })
    }

    fn apply(&self, runs: &[RowRange]) -> Result<Option<Refusal>, Fault> {
        let is_left_out = |run: &RowRange| {
            table_target(run.target).is_some_and(|target| matches!(target.write.action, Action::Execute(_)))
        };
        let kept: Vec<RowRange> = runs.iter().filter(|run| !(self.is_dry_run && is_left_out(run))).cloned().collect();
        let (parts, places) = gathered(&kept);
        let written = self.refusable(&parts, |link, work| {
            let stretches = work.narrow_writes.cut(&parts);
            let all: Vec<Part> = stretches.iter().map(Stretch::part).chain(work.sweeps.notes_of(&parts)).collect();
            link.write(&all)
        })?;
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

    fn apply_returning(&self, run: &RowRange) -> Result<Result<Vec<Column>, Refusal>, Fault> {
        let parts = gathered(std::slice::from_ref(run)).0;
        let Some(part) = parts.first() else { return Ok(Ok(Vec::new())) };
        let stored = self.refusable(&parts, |link, work| {
            let stretches = work.narrow_writes.cut(&parts);
            let narrowed = stretches.first().map_or_else(|| part.clone(), Stretch::part);
            let stored = decoded_whole(link.write_returning(&narrowed)?)?;
            link.write(&work.sweeps.notes_of(&parts)).map(|()| stored)
        })?;
        Ok(stored.map_err(|refusal| Refusal { reason: refused(part, &refusal.reason), ..refusal }))
    }

    fn close(self: Arc<Self>, closing: &Closing) -> Result<Closed, Fault> {
        let targets: Vec<&TableTarget> =
            closing.targets.iter().filter_map(|(target, _)| table_target(*target)).collect();
        let (Swept { notes, undone }, proof) = self.within(|link, work| {
            let engine = &*self.database.engine;
            for target in targets.iter().filter(|target| !matches!(target.write.action, Action::Execute(_))) {
                engine.check_columns(link, &target.write)?;
            }
            let swept = work.sweeps.finish(link, engine, closing, &targets)?;
            link.check_deferred()?;
            // Until then, more rows are encoded for the columns as they were made.
            if closing.is_last && !self.has_peers && !self.is_dry_run {
                narrow_json(link, engine, &targets, &work.made)?;
            }
            Ok((swept, if self.is_dry_run { Proof::default() } else { link.prove()? }))
        })?;
        Ok(Closed { participant: Box::new(Commit::new(self, proof)), notes, undone })
    }

    fn abandon(&self) {
        let State { link, work } = &mut *locked(&self.state);
        if let Some(mut link) = link.take()
            && !work.needs_proof
        {
            link.discard_proofs();
        }
        for sql_name in std::mem::take(&mut work.made_ahead) {
            // If this fails too, an empty table stays, which the next run fills.
            let link = self.database.engine.connect(&Cancel::default(), false);
            let _ = link.and_then(|mut link| drop_if_unused(&mut *link, &*self.database.engine, &sql_name));
        }
    }
}

fn refused(part: &Part, reason: &str) -> String {
    match &part.write.action {
        Action::Execute(_) => format!("the database refused the statement: {reason}"),
        _ => format!("the table {} refused it: {reason}", part.write.table.sql_name.replace('"', "")),
    }
}
