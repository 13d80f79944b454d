//! Finishes or takes back a Write phase that was cut short.

use super::intent::{Intent, Part};
use super::{CommitOrder, Fate, Participant, ParticipantKind, crash_point};
use crate::base::{Fault, OrFault};
use crate::environment::Environment;
use crate::store::{Change, Kind, StateStore};

const DOING: &str = "cannot finish the last run's Write phase";

struct Recovered {
    participant: Box<dyn Participant>,
    fate: Fate,
    if_alone: Option<Vec<Change>>,
}

/// Deals with the flow's intent, if there is one. Returns what it did, for the log.
/// With `accepts_loss`, a phase that can be neither finished nor taken back is finished without what is lost.
pub(crate) fn recover(
    state_store: &StateStore,
    kinds: &[&ParticipantKind],
    environment: &Environment,
    accepts_loss: bool,
) -> Result<Option<String>, Fault> {
    let Some(Intent { parts, changes }) = state_store.get(Kind::Intent, "")? else { return Ok(None) };
    let mut members = make_again(parts, kinds, environment).or_fault(DOING)?;
    let lost = members.iter().find_map(|member| match &member.fate {
        Fate::Lost(why) => Some(why.clone()),
        Fate::Committed | Fate::Pending => None,
    });
    let Some(why) = lost else {
        finish(&mut members, changes, state_store, environment).or_fault(DOING)?;
        return Ok(Some("the last run's Write phase was interrupted, and is now finished".into()));
    };
    let staying = match take_back(&mut members).or_fault(DOING)? {
        Ok(mut changes) => {
            changes.push(Change::forget(Kind::Intent, ""));
            state_store.change(&changes, true)?;
            return Ok(Some(format!("the last run's Write phase was interrupted, and is undone: {why}")));
        }
        Err(staying) => staying,
    };
    if !accepts_loss {
        return Err(Fault::new(format!(
            "{DOING}: {why}; and it cannot be undone, because {staying} has its rows. `weir state APP --flow {flow} \
             --adopt` finishes it without what is lost; `weir state APP --flow {flow} --reset write_phase` forgets it, \
             so that {staying} gets those rows again",
            flow = state_store.flow
        )));
    }
    finish(&mut members, changes, state_store, environment).or_fault(DOING)?;
    Ok(Some(format!("the last run's Write phase is finished without what was lost: {why}")))
}

fn make_again(
    parts: Vec<Part>,
    kinds: &[&ParticipantKind],
    environment: &Environment,
) -> Result<Vec<Recovered>, Fault> {
    let mut members = Vec::new();
    for Part { recipe, if_alone } in parts {
        let kind = kinds.iter().rfind(|kind| kind.name == recipe.kind);
        let kind = kind.ok_or_else(|| Fault::new(format!("this build of Weir has no `{}` connector", recipe.kind)))?;
        let participant = (kind.recover)(&recipe.frame, environment)?;
        members.push(Recovered { participant, fate: Fate::Pending, if_alone });
    }
    // Asking takes its locks again.
    let mut in_lock_order: Vec<&mut Recovered> = members.iter_mut().collect();
    in_lock_order.sort_by_cached_key(|member| member.participant.lock_order());
    for member in in_lock_order {
        member.fate = member.participant.fate(&environment.cancel)?;
    }
    Ok(members)
}

fn finish(
    members: &mut [Recovered],
    mut changes: Vec<Change>,
    state_store: &StateStore,
    environment: &Environment,
) -> Result<(), Fault> {
    for member in members.iter_mut().filter(|member| member.fate == Fate::Pending) {
        member.participant.commit(&environment.cancel)?;
        crash_point("recovered-file");
    }
    changes.push(Change::forget(Kind::Intent, ""));
    state_store.change(&changes, true)?;
    crash_point("saved");
    Ok(())
}

/// Returns the state that keeps what stays committed from being written twice, or else the name of what would be.
fn take_back(members: &mut [Recovered]) -> Result<Result<Vec<Change>, String>, Fault> {
    let stays = |member: &Recovered| {
        member.fate == Fate::Committed && member.participant.commit_order() != CommitOrder::Reversible
    };
    // Nothing is undone unless all can be.
    if let Some(member) = members.iter().find(|member| stays(member) && member.if_alone.is_none()) {
        return Ok(Err(member.participant.name()));
    }
    let mut changes = Vec::new();
    for member in members.iter_mut().rev() {
        if !stays(member) && member.participant.abort()? {
            if member.fate == Fate::Committed {
                member.fate = Fate::Pending;
            }
            continue;
        }
        match member.if_alone.take() {
            // One that has just some of its rows can stay only if it will be written afresh.
            Some(own) if member.fate == Fate::Committed || own.is_empty() => changes.extend(own),
            _ => return Ok(Err(member.participant.name())),
        }
    }
    Ok(Ok(changes))
}
