//! The two-phase commit itself.

use super::intent::{Intent, Part};
use super::{CommitOrder, Fate, Participant, Recipe, crash_point};
use crate::base::{Cancel, Fault};
use crate::store::{Change, Kind, StateStore};

/// A participant in one Write phase.
pub(crate) struct Member {
    pub participant: Box<dyn Participant>,
    /// The outlets whose rows it holds.
    pub outlets: Vec<usize>,
    /// The state that lets it stay committed when another is lost and the source is read again. `None` if its target
    /// would then get rows twice.
    pub if_alone: Option<Vec<Change>>,
    pub is_committed: bool,
    recipe: Option<Recipe>,
}

impl Member {
    pub fn new(participant: Box<dyn Participant>, outlets: Vec<usize>) -> Member {
        Member { participant, outlets, if_alone: None, is_committed: false, recipe: None }
    }
}

/// Everything that one Write phase publishes.
#[derive(Default)]
pub(crate) struct WritePhase {
    pub members: Vec<Member>,
    /// State that must change with the data.
    pub changes: Vec<Change>,
    /// State that a crash may lose.
    pub notes: Vec<Change>,
    /// Whether a recorded intent is left for the next start.
    pub is_pending: bool,
    /// Whether a member that failed may have made some of its rows visible.
    pub is_torn: bool,
}

impl WritePhase {
    /// The first phase. Nothing is visible after it.
    pub fn prepare(&mut self, cancel: &Cancel) -> Result<(), Fault> {
        let mut in_lock_order: Vec<&mut Member> = self.members.iter_mut().collect();
        in_lock_order.sort_by_cached_key(|member| member.participant.lock_order());
        for member in in_lock_order {
            member.recipe = member.participant.prepare(cancel)?;
        }
        self.members.sort_by_key(|member| member.participant.commit_order());
        crash_point("staged");
        Ok(())
    }

    /// The second phase.
    pub fn commit(&mut self, state_store: &StateStore, cancel: &Cancel) -> Result<(), Fault> {
        let needs_intent = self.needs_intent();
        let is_durable = needs_intent || !self.changes.is_empty();
        self.changes.append(&mut self.notes);
        if needs_intent {
            self.record_intent(state_store)?;
        }
        let committed = self.commit_members(state_store, cancel).and_then(|()| self.save(state_store, is_durable));
        if self.is_pending {
            for member in &mut self.members {
                member.participant.keep();
            }
        }
        committed
    }

    fn needs_intent(&self) -> bool {
        match &self.members[..] {
            [] => false,
            [only] => !self.changes.is_empty() || !only.participant.is_atomic(),
            _ => true,
        }
    }

    fn record_intent(&mut self, state_store: &StateStore) -> Result<(), Fault> {
        let mut intent = Intent::default();
        for member in &self.members {
            if let Some(recipe) = member.recipe.clone() {
                intent.parts.push(Part { recipe, if_alone: member.if_alone.clone() });
            }
        }
        if intent.parts.len() == self.members.len() {
            intent.changes.clone_from(&self.changes);
        } else {
            // Recovery could not publish every target, so it must not move the source on.
            let sources = self.members.iter().filter(|member| member.participant.commit_order() == CommitOrder::Source);
            intent.parts.truncate(intent.parts.len().saturating_sub(sources.count()));
        }
        state_store.change(&[Change::save(Kind::Intent, "", &intent)?], true)?;
        self.is_pending = true;
        crash_point("intent");
        Ok(())
    }

    fn commit_members(&mut self, state_store: &StateStore, cancel: &Cancel) -> Result<(), Fault> {
        for at in 0..self.members.len() {
            let member = &mut self.members[at];
            if let Err(fault) = member.participant.commit(cancel) {
                self.give_up(at, state_store, cancel);
                return Err(fault);
            }
            member.is_committed = true;
            crash_point(match member.participant.commit_order() {
                CommitOrder::Transaction => "committed",
                CommitOrder::Reversible | CommitOrder::Final => "file",
                CommitOrder::Message => "sent",
                CommitOrder::Source => "moved",
            });
        }
        Ok(())
    }

    /// After the commit of the member at `failed`: takes the phase back if it can. Else the intent waits for the next start.
    fn give_up(&mut self, failed: usize, state_store: &StateStore, cancel: &Cancel) {
        let fate = self.members[failed].participant.fate(cancel);
        let is_reversible = |member: &Member| member.participant.commit_order() == CommitOrder::Reversible;
        let can_take_back = match fate {
            Ok(Fate::Lost(_) | Fate::Pending) => self.members[..failed].iter().all(is_reversible),
            Ok(Fate::Committed) | Err(_) => false,
        };
        if !can_take_back {
            self.is_torn = true;
            return;
        }
        // With nothing else out and no way to finish it, an intent is of no use.
        let is_hopeless = failed == 0 && matches!(fate, Ok(Fate::Lost(_)));
        for member in self.members[..=failed].iter_mut().rev() {
            if member.participant.abort() != Ok(true) {
                self.is_torn = true;
                if !is_hopeless {
                    return;
                }
            }
            member.is_committed = false;
        }
        if state_store.change(&[Change::forget(Kind::Intent, "")], true).is_ok() {
            self.is_pending = false;
        }
    }

    fn save(&mut self, state_store: &StateStore, is_durable: bool) -> Result<(), Fault> {
        self.changes.push(Change::forget(Kind::Intent, ""));
        state_store.change(&self.changes, is_durable)?;
        self.is_pending = false;
        crash_point("saved");
        Ok(())
    }
}
