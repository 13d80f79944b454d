//! Publishing by a recorded intent, and recovery from one.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::{FileChange, move_file, sync_moves};
use super::{StagedFile, crash_point};
use crate::config::Unresolved;
use crate::store::{Change, Kind, Shelf};
use crate::target::Transaction;
use crate::{Environment, Fault, OrFault};

/// What follows once the database has committed.
#[derive(Default, Serialize, Deserialize)]
struct Intent {
    /// The connection and receipt of the last database to commit.
    receipt: Option<(String, String)>,
    files: Vec<FileChange>,
    moves: Vec<(PathBuf, PathBuf)>,
    changes: Vec<Change>,
}

impl Intent {
    fn record(&self, shelf: &Shelf) -> Result<(), Fault> {
        shelf.change(&[Change::save(Kind::Intent, "", self)?], true)
    }

    /// Moves the source's files and saves the state, which ends the intent.
    fn conclude(mut self, shelf: &Shelf, durably: bool) -> Result<(), Fault> {
        for (from, to) in &self.moves {
            move_file(from, to).or_fault(format_args!("cannot move {} to {}", from.display(), to.display()))?;
            crash_point("moved");
        }
        sync_moves(&self.moves).or_fault("cannot move the source's files")?;
        self.changes.push(Change::forget(Kind::Intent, ""));
        shelf.change(&self.changes, durably)?;
        crash_point("saved");
        Ok(())
    }
}

/// Finishes or forgets a Write phase that was cut short. Returns what it did, for the log.
pub(crate) fn recover(shelf: &Shelf, environment: &Environment) -> Result<Option<&'static str>, Fault> {
    let Some(intent) = shelf.get::<Intent>(Kind::Intent, "")? else { return Ok(None) };
    let doing = "cannot finish the last run's Write phase";
    if let Some((name, receipt)) = &intent.receipt {
        let unresolved = |(Unresolved::Mistake(why, _) | Unresolved::Missing(why))| why;
        let connection = environment.connections.get(name, environment).map_err(unresolved).or_fault(doing)?;
        if !connection.was_committed(receipt, environment).or_fault(doing)? {
            shelf.change(&[Change::forget(Kind::Intent, "")], true)?;
            return Ok(Some("the last run's Write phase was cut short before its commit, and is rolled back"));
        }
    }
    for file in &intent.files {
        file.make(true).or_fault(format_args!("{doing}: {}", file.shown))?;
        crash_point("recovered-file");
    }
    intent.conclude(shelf, true).or_fault(doing)?;
    Ok(Some("the last run's Write phase was cut short, and is now finished"))
}

pub(crate) type Send = Box<dyn FnOnce() -> Result<(), Fault> + std::marker::Send>;

/// Everything that one Write phase publishes, each with its outlet.
#[derive(Default)]
pub(crate) struct Publishing {
    /// With their receipts.
    pub transactions: Vec<(Arc<dyn Transaction>, String)>,
    pub files: Vec<(usize, StagedFile)>,
    pub sends: Vec<(usize, Send)>,
    pub moves: Vec<(PathBuf, PathBuf)>,
    /// State that must change with the data.
    pub changes: Vec<Change>,
    /// State that a crash may lose.
    pub notes: Vec<Change>,
    /// How many of `transactions` have committed.
    pub committed: usize,
    /// The outlets whose files or messages are out.
    pub delivered: Vec<usize>,
    /// Whether a recorded intent is left for the next start to finish.
    pub is_pending: bool,
    /// Whether some messages may be out.
    pub was_sending: bool,
}

impl Publishing {
    /// Whether anything is published besides one database.
    pub fn has_more_than_databases(&self) -> bool {
        !(self.files.is_empty() && self.moves.is_empty() && self.changes.is_empty())
    }

    /// `before_commit` is the last chance to give up.
    pub fn publish(&mut self, shelf: &Shelf, before_commit: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        // Appends go first: they are the ones that can still fail, and can be taken back.
        let mut files = self
            .files
            .iter_mut()
            .map(|(outlet, file)| Ok((*outlet, file.prepare()?)))
            .collect::<Result<Vec<_>, Fault>>()?;
        files.sort_by_key(|(_, file)| file.append_at.is_none());
        before_commit()?;
        crash_point("staged");
        let parts = usize::from(!self.transactions.is_empty())
            + files.len()
            + self.moves.len()
            + usize::from(!self.changes.is_empty());
        let needs_intent = parts > 1 || files.iter().any(|(_, file)| file.append_at.is_some());
        let is_durable = needs_intent || !self.changes.is_empty();
        let mut last = Intent { moves: std::mem::take(&mut self.moves), ..Intent::default() };
        last.changes = self.changes.drain(..).chain(self.notes.drain(..)).collect();
        let has_sends = !self.sends.is_empty();
        if needs_intent {
            // Recovery cannot send messages, so it must not move the source on past them.
            let (moves, changes) =
                if has_sends { Default::default() } else { (last.moves.clone(), last.changes.clone()) };
            let receipt = self
                .transactions
                .last()
                .map(|(transaction, receipt)| (transaction.connection().to_owned(), receipt.clone()));
            Intent { receipt, files: files.iter().map(|(_, file)| file.clone()).collect(), moves, changes }
                .record(shelf)?;
            self.set_pending(true);
            crash_point("intent");
        }
        for (transaction, _) in self.transactions.clone() {
            if let Err(fault) = transaction.commit() {
                if transaction.is_surely_undone() && shelf.change(&[Change::forget(Kind::Intent, "")], true).is_ok() {
                    self.set_pending(false);
                }
                return Err(fault);
            }
            self.committed += 1;
            crash_point("committed");
        }
        self.make_files(&files, shelf)?;
        for (outlet, send) in std::mem::take(&mut self.sends) {
            self.was_sending = true;
            send()?;
            self.delivered.push(outlet);
            crash_point("sent");
        }
        if has_sends && !last.moves.is_empty() {
            last.record(shelf)?;
        }
        last.conclude(shelf, is_durable)?;
        self.set_pending(false);
        Ok(())
    }

    fn make_files(&mut self, files: &[(usize, FileChange)], shelf: &Shelf) -> Result<(), Fault> {
        for (done, (outlet, file)) in files.iter().enumerate() {
            if let Err(error) = file.make(false) {
                let is_undone = self.committed == 0 && files[..done].iter().all(|(_, file)| file.undo().is_ok());
                if is_undone && shelf.change(&[Change::forget(Kind::Intent, "")], true).is_ok() {
                    self.delivered.clear();
                    self.set_pending(false);
                }
                return Err(Fault(format!("cannot write {}: {error}", file.shown)));
            }
            self.delivered.push(*outlet);
            crash_point("file");
        }
        Ok(())
    }

    /// While an intent waits for them, staged files outlive this process.
    fn set_pending(&mut self, is_pending: bool) {
        self.is_pending = is_pending;
        self.files.iter_mut().for_each(|(_, file)| file.path.disable_cleanup(is_pending));
    }
}
