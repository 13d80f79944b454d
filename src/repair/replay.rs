//! Sends a run's error rows through today's flows.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_expr::{Level, same_name};
use weir_runtime::source::{Field, Schema, Source};
use weir_runtime::{Spelling, Status, locked};

use super::source::ErrorRows;
use super::{Mended, params_of, restore_variables};
use crate::history::{History, Kept, RunRecord};
use crate::run::{Ready, Run};
use crate::workflow::Ending;
use crate::{App, Error, Options};

/// How far back a replay with no run named looks for waiting rows.
const RECENT_RUNS: usize = 1000;

/// The rows to replay.
pub(crate) struct Replay {
    origin: Arc<RunRecord>,
    mended: Option<Arc<Mended>>,
    /// The tasks that have rows waiting, with their flows.
    tasks: BTreeMap<u32, String>,
}

impl Replay {
    /// `None` if no row waits.
    pub fn plan(history: &History, run: Option<i64>, mended: Option<Mended>) -> Result<Option<Replay>, Error> {
        let named = mended.as_ref().and_then(|mended| mended.run);
        let origin = match run.or(named) {
            Some(run) => history.run(Some(run))?,
            None => {
                let mut recent = history.runs(None, RECENT_RUNS)?.into_iter();
                let waiting = recent.find(|record| history.has_waiting_rows(record).unwrap_or(true));
                waiting.map_or_else(|| history.run(None), Ok)?
            }
        };
        let origin = origin.replays.map_or(Ok(origin), |first| history.run(Some(first)))?;
        let number = origin.run;
        if let Some(other) = named.filter(|named| *named != number) {
            return Err(Error::usage(format!("the file holds rows of run {other}, not of run {number}")));
        }
        let (mut tasks, mut unpublished, mut unmatched) =
            (BTreeMap::new(), 0, mended.as_ref().map(Mended::keys).unwrap_or_default());
        for kept in history.error_rows(&origin)? {
            let kept: Kept = kept?;
            let key = mended.as_ref().map(|mended| mended.key_of(&kept.row));
            key.flatten().map(|key| unmatched.remove(&key));
            let is_chosen = key != Some(None);
            unpublished += usize::from(is_chosen && !kept.is_published);
            if is_chosen && kept.is_waiting() {
                tasks.insert(kept.row.task, kept.row.flow);
            }
        }
        if let Some((_, record)) = unmatched.first() {
            return Err(Error::usage(format!(
                "the file has a row for record {record}, which is no error row of run {number}; leave the columns that start with `_` as they were"
            )));
        }
        if tasks.is_empty() && unpublished > 0 {
            return Err(Error::usage(format!(
                "run {number} did not publish the records round its error rows, so they are not replayed; mend the source or raise the tolerance, and run the app again"
            )));
        }
        Ok((!tasks.is_empty()).then(|| Replay { origin: Arc::new(origin), mended: mended.map(Arc::new), tasks }))
    }

    /// Checks the app, with the params and variables that the rows' run had.
    pub fn ready(&self, app: &App, mut options: Options) -> Result<Ready, Error> {
        self.tasks.values().try_for_each(|flow| app.flow(flow).map(drop))?;
        options.params = params_of(app, &self.origin, &options.params);
        let mut ready = Ready::check_with(app, options, |environment| {
            restore_variables(&self.origin, &self.origin.variables, environment);
            environment.anything_changed_earlier = true;
        })?;
        ready.environment.anything_changed_earlier = false;
        (ready.record.replays, ready.record.repaired_tasks) =
            (Some(self.origin.run), self.tasks.keys().copied().collect());
        Ok(ready)
    }

    pub fn work(&self, run: &Run) -> Result<(), Ending> {
        for (&task, flow) in &self.tasks {
            let query = run.runner.app.flow(flow).ok().and_then(|flow| flow.get("query"));
            let (_, kept) = run.history.published(flow, self.origin.run, task)?;
            let source = |today: Option<Schema>| -> Arc<dyn Source> {
                Arc::new(ErrorRows {
                    history: run.history.clone(),
                    origin: self.origin.clone(),
                    task,
                    mended: self.mended.clone(),
                    schema: retyped(&kept, &today.unwrap_or_default()),
                    spelling: query.map(Spelling::of).unwrap_or_default(),
                })
            };
            let (mut environment, at) = (run.runner.now(), task as usize);
            restore_variables(
                &self.origin,
                self.origin.flow_variables.get(at).map_or(&[], Vec::as_slice),
                &mut environment,
            );
            environment.recalled = self.origin.flows.get(at).map(|first| first.persisted.clone()).unwrap_or_default();
            let report = run.runner.flow(environment, flow, None, Some(&source))?;
            if report.status != Status::Succeeded {
                return Err(Ending { status: report.status, error: report.error });
            }
        }
        let failed: u64 = locked(&run.runner.progress.record).flows.iter().map(|flow| flow.counts.error_rows).sum();
        if failed > 0 {
            run.runner
                .say(Level::Warning, &format!("{failed} rows failed again, and still wait in run {}", self.origin.run));
        }
        Ok(())
    }
}

/// The fields that the rows have, whatever the source has by now, each in today's type if it still has one.
fn retyped(kept: &Schema, today: &Schema) -> Schema {
    let field = |field: &Field| {
        let same = today.fields.iter().find(|other| same_name(&other.name, &field.name));
        Field::new(&field.name, same.unwrap_or(field).ty)
    };
    Schema { fields: kept.fields.iter().map(field).collect(), ..*kept }
}
