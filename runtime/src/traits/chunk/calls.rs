//! What a block needs in order to make calls that cannot be taken back.

use super::Chunk;
use crate::base::Fault;
use crate::state::calls::{CallFacts, OpenCall, Recalled};

impl Chunk {
    /// For a block that runs in order: what the [call journal](crate::calls) knows of a record's call. Ask once for each.
    pub fn recall_call(&self, row: u32, call: &CallFacts) -> Result<Recalled, Fault> {
        match &self.context.calls {
            Some(calls) if calls.has_earlier() => calls.recall(self.origin(row), call),
            _ => Ok(Recalled::New),
        }
    }

    /// Makes ready to journal a call that is [new](Recalled::New).
    pub fn open_call(&self, row: u32, call: CallFacts) -> Result<Option<OpenCall>, Fault> {
        self.context.calls.as_ref().map(|calls| calls.open(vec![(self.origin(row), call)], self.stop())).transpose()
    }

    /// For a block that runs in order: the first row at which the flow stops, by what has happened so far.
    pub fn first_stop(&self) -> u32 {
        let Some(allowance) = self.allowance else { return 0 };
        let effects = &self.effects;
        let error = first_past(effects.errors.iter().map(|error| error.at.row).collect(), allowance.errors);
        let warning = first_past(effects.warnings.iter().map(|warning| warning.at.row).collect(), allowance.warnings);
        effects.halts.iter().map(|halt| halt.at.row).chain(error).chain(warning).min().unwrap_or(u32::MAX)
    }
}

/// The row that comes after the first `allowed` of them.
fn first_past(mut rows: Vec<u32>, allowed: u64) -> Option<u32> {
    rows.sort_unstable();
    rows.get(usize::try_from(allowed).ok()?).copied()
}
