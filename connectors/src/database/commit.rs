//! A transaction's part in the two-phase commit. Its receipt tells a later start whether it was committed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_runtime::publish::{CommitOrder, Fate, Participant, ParticipantKind, Recipe};
use weir_runtime::store::frame::{self, Older, Stored, Unread};
use weir_runtime::{Cancel, Environment, Fault, locked};

use super::engine::{CommitFailure, Database, Failure, Proof};
use super::session::Session;

pub(super) static KIND: ParticipantKind = ParticipantKind { name: "database", recover, sweep: |_, _| {} };

#[derive(Serialize, Deserialize)]
struct Receipt {
    connection: String,
    proof: Proof,
}

impl Stored for Receipt {
    const VERSION: u32 = 2;

    fn upgrade(older: Older) -> Result<Receipt, Unread> {
        let (connection, text) = older.read()?;
        Ok(Receipt { connection, proof: Proof { database: None, text } })
    }
}

pub(super) struct Commit {
    database: Arc<Database>,
    receipt: Receipt,
    /// `None` in recovery, when the transaction has ended one way or the other.
    session: Option<Arc<Session>>,
    is_surely_undone: bool,
    /// Whether an intent is left, so that the next start will ask after it.
    is_kept: bool,
}

impl Commit {
    pub fn new(session: Arc<Session>, proof: Proof) -> Commit {
        let database = session.database.clone();
        let receipt = Receipt { connection: database.name.clone(), proof };
        Commit { database, receipt, session: Some(session), is_surely_undone: false, is_kept: false }
    }
}

impl Drop for Commit {
    fn drop(&mut self) {
        if let Some(session) = &self.session {
            locked(&session.state).transaction.needs_proof = self.is_kept || std::thread::panicking();
        }
    }
}

fn recover(saved: &[u8], environment: &Environment) -> Result<Box<dyn Participant>, Fault> {
    let receipt: Receipt = frame::decode(saved)?;
    let database = Database::needed(&receipt.connection, environment, "is no longer a database")?;
    Ok(Box::new(Commit { database, receipt, session: None, is_surely_undone: false, is_kept: false }))
}

impl Participant for Commit {
    fn name(&self) -> String {
        format!("the database {}", self.database.name)
    }

    fn commit_order(&self) -> CommitOrder {
        CommitOrder::Transaction
    }

    fn prepare(&mut self, _: &Cancel) -> Result<Option<Recipe>, Fault> {
        Recipe::new(&KIND, &self.receipt).map(Some)
    }

    fn is_atomic(&self) -> bool {
        true
    }

    fn commit(&mut self, _: &Cancel) -> Result<(), Fault> {
        let Some(session) = &self.session else { return Ok(()) };
        session.in_transaction(|connection, state| {
            state.needs_proof = true;
            state.made_ahead.clear();
            let Err(CommitFailure { failure, is_surely_undone }) = connection.commit() else { return Ok(()) };
            self.is_surely_undone = is_surely_undone;
            Err(Failure::Fault(Fault::of(failure.cause(), format!("cannot commit: {failure}"))))
        })
    }

    fn fate(&mut self, cancel: &Cancel) -> Result<Fate, Fault> {
        let lost = Fate::Lost(format!("{} had not committed", self.name()));
        if self.is_surely_undone {
            return Ok(lost);
        }
        if self.session.is_some() {
            return Err(Fault::new("the commit got no answer"));
        }
        let mut connection = self.database.or_fault(self.database.engine.connect(cancel, true))?;
        let was_committed = self.database.or_fault(connection.was_committed(&self.receipt.proof))?;
        Ok(if was_committed { Fate::Committed } else { lost })
    }

    /// One that has not committed is rolled back when its connection is dropped, and one that has is never asked.
    fn abort(&mut self) -> Result<bool, Fault> {
        Ok(true)
    }

    fn keep(&mut self) {
        self.is_kept = true;
    }
}
