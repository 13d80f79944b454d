//! What a flow does about an earlier run that published its rows and was interrupted before it could say so.

use std::collections::HashSet;
use std::sync::Arc;

use weir_expr::Level;

use super::FlowJob;
use crate::base::{Fault, FlowReport, locked};
use crate::execution::start::Owner;
use crate::planning::Plan;
use crate::state::Finished;
use crate::store::{Change, Kind, StateStore};
use crate::traits::target::Target;

/// The files and tables that a run has written.
#[derive(Default)]
pub struct Changed {
    /// Whether a step may have changed anything at all, as a command may.
    pub anything: bool,
    places: HashSet<String>,
}

impl FlowJob<'_> {
    /// Whether the flow would do just what an earlier run has published, without ever getting to report it.
    pub(super) fn repeats(&self, finished: &Finished, plan: &Plan, owner: &Owner) -> bool {
        let version = &plan.properties.version;
        let is_same =
            version.is_some() && *version == finished.source && owner.flow_params.changed(&finished.params).is_empty();
        is_same
            && !plan.properties.is_consumed
            && self.hooks.was_cut_short.is_some_and(|was_cut_short| was_cut_short(finished.run, finished.task))
    }

    /// Whether doing that again would give a target its rows twice, and the user has not asked for it.
    pub(super) fn would_double(&self, finished: &Finished, plan: &Plan) -> bool {
        let keeps_rows = |target: &Arc<dyn Target>| !target.replaces() && finished.targets.contains(&target.name());
        if self.settings.restart || !plan.targets().iter().any(keeps_rows) {
            return false;
        }
        // An earlier step may have emptied its targets, so that it can be run again.
        let was_prepared_for = self.hooks.changed.is_some_and(|changed| {
            let changed = locked(changed);
            changed.anything || plan.accesses.iter().any(|access| changed.places.contains(&access.place))
        });
        !was_prepared_for
    }

    /// Reports as its own what an earlier run has published.
    pub(super) fn take_over(
        &self,
        finished: Finished,
        plan: &Plan,
        state_store: &StateStore,
    ) -> Result<FlowReport, Fault> {
        if let Some(new) = plan.targets_of_records().find(|target| !finished.targets.contains(&target.name())) {
            return Err(Fault::new(format!(
                "run {} published the same source before it was interrupted, but not to {}; take that target out for one \
                 run, or run with --restart to give every target all the records",
                finished.run,
                new.name()
            )));
        }
        let message = format!(
            "run {} published the same source before it was interrupted, so it is not loaded again",
            finished.run
        );
        self.say(Level::Info, &message);
        let own =
            Finished { step: self.step.clone().unwrap_or_default(), run: self.log.run, task: self.task, ..finished };
        if !self.environment.dry_run {
            state_store.change(&[Change::save(Kind::Finished, "", &own)?], true)?;
        }
        Ok(own.report())
    }

    /// Tells later steps what this one writes to.
    pub(super) fn note_changes(&self, plan: &Plan) {
        let Some(changed) = self.hooks.changed else { return };
        let mut changed = locked(changed);
        let written = plan.accesses.iter().filter(|access| access.writes);
        changed.anything |= plan.may_change_anything;
        changed.places.extend(written.map(|access| access.place.clone()));
    }
}
