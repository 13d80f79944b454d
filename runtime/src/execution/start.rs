//! Where a run starts. Saved state that no longer belongs to the flow is refused, and never silently dropped.

use std::sync::Arc;

use crate::base::{Cause, Fault};
use crate::planning::{Plan, Role};
use crate::state::{Checkpoint, Params};
use crate::store::{Change, Kind, StateStore};
use crate::traits::source::Positioning;

/// Where a run starts.
#[derive(Default)]
pub(crate) struct Start {
    pub checkpoint: Option<Arc<Checkpoint>>,
    /// The source's position.
    pub position: Option<Vec<u8>>,
    /// Whether files that would be replaced are added to, because they hold records that will not come again.
    pub keeps_files: bool,
}

/// What the state that a run saves belongs to.
#[derive(Default)]
pub(crate) struct Owner {
    /// Those that the flow names, and those that its source does.
    pub flow_params: Params,
    pub source_params: Params,
    pub is_adopted: bool,
    /// Whether the run starts afresh, so that its first Write phase ends any earlier run's checkpoint.
    pub drops_checkpoint: bool,
    /// Whether the run loads again what one that was cut short has published.
    pub repeats_load: bool,
}

/// What the saved state is judged against.
pub(crate) struct Claim<'a> {
    pub state_store: &'a StateStore,
    pub plan: &'a Plan,
    /// The names of the app's flows.
    pub flows: &'a [&'a str],
    pub owner: &'a Owner,
    pub restart: bool,
    pub is_dry_run: bool,
}

impl Claim<'_> {
    /// The command that changes the flow's saved state.
    fn command(&self, option: &str) -> String {
        format!("`weir state APP --flow {} {option}`", self.state_store.flow)
    }

    fn refusal(&self, checkpoint: &Checkpoint, mismatch: &str) -> Fault {
        Fault::of(
            Cause::App,
            format!(
                "an earlier run published {} records and did not finish, and {mismatch}; put that back, or run with \
             --restart to start again from the first record, or let {} accept the change",
                checkpoint.records,
                self.command("--adopt")
            ),
        )
    }

    /// Refuses a new flow whose state may lie under a name that the app no longer has.
    pub fn check_renamed(&self) -> Result<(), Fault> {
        if self.state_store.has_any(&Kind::OF_A_FLOW)? {
            return Ok(());
        }
        for flow in self.state_store.store.flows(&self.state_store.app)? {
            let old = StateStore { flow, ..self.state_store.clone() };
            if !self.flows.contains(&old.flow.as_str()) && self.could_use(&old)? {
                return Err(Fault::of(
                    Cause::App,
                    format!(
                        "this flow has no saved state, and `{old}`, which the app no longer has, has some. If it was \
                     renamed, {} takes that over; if not, `weir state APP --flow {old} --reset` forgets it",
                        self.command(&format!("--adopt {}", old.flow)),
                        old = old.flow
                    ),
                ));
            }
        }
        Ok(())
    }

    fn could_use(&self, other: &StateStore) -> Result<bool, Fault> {
        let mut kinds = vec![Kind::Intent, Kind::Position, Kind::Call];
        if matches!(self.plan.properties.positioning, Positioning::Lasting(_)) {
            kinds.push(Kind::Mark);
        }
        if self.plan.commit.is_some() {
            kinds.push(Kind::Checkpoint);
        }
        if self.plan.persists_groups() {
            kinds.push(Kind::Persisted);
        }
        let is_persisted = |name: &String| self.plan.outputs.iter().any(|it| it.name == *name && it.initial.is_some());
        Ok(other.has_any(&kinds)? || other.names(Kind::Output)?.iter().any(is_persisted))
    }

    /// Whether a file that the checkpoint has begun has changed, and the flow can simply write all its files afresh.
    pub fn must_start_afresh(&self, checkpoint: &Checkpoint) -> Option<Fault> {
        let properties = &self.plan.properties;
        let can_reread = properties.positioning == Positioning::Resumable && !properties.is_consumed;
        if self.owner.is_adopted || !can_reread || !self.plan.targets().iter().all(|target| target.replaces()) {
            return None;
        }
        self.changed_target(checkpoint)
    }

    fn changed_target(&self, checkpoint: &Checkpoint) -> Option<Fault> {
        self.plan.targets().iter().find_map(|target| {
            let stamp = checkpoint.target(&target.name())?.stamp.as_ref()?;
            target.verify(stamp).err()
        })
    }

    /// `checkpoint` is the one that is saved, unless the run is a restart.
    pub fn start(&self, checkpoint: Option<Arc<Checkpoint>>) -> Result<Start, Fault> {
        let properties = &self.plan.properties;
        if let Some(checkpoint) = checkpoint.as_ref().filter(|checkpoint| checkpoint.records > 0) {
            self.check(checkpoint)?;
        }
        let Positioning::Lasting(name) = &properties.positioning else {
            let position = checkpoint.as_ref().and_then(|checkpoint| checkpoint.position.clone());
            return match &checkpoint {
                Some(earlier)
                    if earlier.records > 0 && (position.is_none() || properties.positioning == Positioning::None) =>
                {
                    Err(Fault::of(
                        Cause::App,
                        format!(
                            "an earlier run published {} records and did not finish, and this source has no position to go \
                         on from; run with --restart to start again from the first record",
                            earlier.records
                        ),
                    ))
                }
                _ => Ok(Start { checkpoint, position, keeps_files: false }),
            };
        };
        if self.restart && properties.is_endless && !properties.is_consumed {
            return Ok(Start::default());
        }
        let position = self.mark(name)?;
        if let Some(earlier) = checkpoint.as_ref().filter(|earlier| earlier.records > 0 && !self.owner.is_adopted)
            && earlier.mark.as_ref() != Some(name)
        {
            return Err(self.refusal(earlier, "the flow now has another source"));
        }
        let has_lost_state = properties.is_begun && position.is_none() && checkpoint.is_none();
        let may_start_afresh = self.restart || self.owner.is_adopted;
        if has_lost_state
            && !may_start_afresh
            && let Some(block) = self.plan.remembering_block()
        {
            return Err(Fault::of(
                Cause::App,
                format!(
                    "`{block}` needs every record, and the source has been read by a worker with another state folder; \
                 use that folder, or let {} go on without what it holds",
                    self.command("--adopt")
                ),
            ));
        }
        let keeps_files = properties.is_consumed && checkpoint.is_none() && (properties.is_begun || position.is_some());
        Ok(Start { checkpoint, position, keeps_files })
    }

    fn check(&self, checkpoint: &Checkpoint) -> Result<(), Fault> {
        if self.owner.is_adopted {
            return Ok(());
        }
        // An endless flow's targets hold what came while they were there, and its files may be taken away.
        if !self.plan.properties.is_endless {
            self.check_targets(checkpoint)?;
        }
        let changed = self.owner.flow_params.changed(&checkpoint.params);
        if !changed.is_empty() {
            return Err(self.refusal(checkpoint, &format!("it had another value for `{}`", changed.join("`, `"))));
        }
        Ok(())
    }

    fn check_targets(&self, checkpoint: &Checkpoint) -> Result<(), Fault> {
        for outlet in &self.plan.outlets {
            let Some(target) = outlet.target() else { continue };
            let name = target.name();
            let has_replaced_another = checkpoint.targets.iter().any(|target| target.is_replaced);
            let was_added_to = checkpoint.target(&name).is_some_and(|saved| saved.stamp.is_some());
            let lacks_rows =
                target.replaces() && !checkpoint.has_replaced(&name) && (has_replaced_another || was_added_to);
            let is_new = checkpoint.lists_every_target && checkpoint.target(&name).is_none();
            if lacks_rows || (is_new && outlet.role() == Some(Role::Target)) {
                return Err(self.refusal(checkpoint, &format!("{name} would lack them")));
            }
        }
        match self.changed_target(checkpoint) {
            Some(change) => Err(self.refusal(checkpoint, &change.message)),
            None => Ok(()),
        }
    }

    /// The source's mark. A flow keeps one for each set of values of the params that its source names.
    fn mark(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        if let Some(mark) = self.state_store.frame(Kind::Mark, name)? {
            return Ok(Some(mark));
        }
        for other in self.state_store.names(Kind::Mark)? {
            let is_for_other_params = match self.state_store.get::<Params>(Kind::MarkParams, &other)? {
                Some(params) => !self.owner.source_params.changed(&params).is_empty(),
                None => !self.owner.source_params.is_empty(),
            };
            if !is_for_other_params {
                return self.take_over(&other, name);
            }
        }
        Ok(None)
    }

    /// Gives the mark of what the source used to be to what it is now, if the user has said so.
    fn take_over(&self, old: &str, new: &str) -> Result<Option<Vec<u8>>, Fault> {
        // A broker keeps its consumer's position, so there is nothing here that another could take over.
        let can_adopt = !self.plan.properties.is_consumed;
        let mark = if self.restart && !can_adopt {
            None
        } else if self.owner.is_adopted && can_adopt {
            self.state_store.frame(Kind::Mark, old)?
        } else {
            let adopt = format!("{} continues from that position, and ", self.command("--adopt"));
            return Err(Fault::of(
                Cause::App,
                format!(
                    "the flow has a saved position in {old}, and its source is now {new}; {}{} reads the source from its start",
                    if can_adopt {
                        &adopt
                    } else {
                        "name the earlier consumer under `consumer` to continue from there, and "
                    },
                    self.command("--reset"),
                ),
            ));
        };
        if !self.is_dry_run {
            let changes = [
                Change::forget(Kind::Mark, old),
                Change::forget(Kind::MarkParams, old),
                Change { kind: Kind::Mark, name: new.to_owned(), frame: mark.clone() },
            ];
            self.state_store.change(&changes, true)?;
        }
        Ok(mark)
    }
}
