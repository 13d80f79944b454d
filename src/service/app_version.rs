//! One version of an app that has passed its check.

use std::path::Path;
use std::sync::Arc;

use super::Setup;
use crate::app::Schedule;
use crate::describe::Outline;
use crate::history::History;
use crate::metrics::AppMetrics;
use crate::{App, Error};

pub(super) struct AppVersion {
    pub app: App,
    pub history: History,
    pub metrics: Arc<AppMetrics>,
    pub outline: Outline,
    pub schedule: Option<Schedule>,
    pub endless_flows: Vec<String>,
}

impl AppVersion {
    pub fn is_endless(&self) -> bool {
        !self.endless_flows.is_empty()
    }

    pub fn read(
        path: &Path,
        setup: &Setup,
        earlier: Option<&AppVersion>,
        is_taken: &dyn Fn(&str) -> bool,
    ) -> Result<AppVersion, Error> {
        let app = App::load(path)?;
        let checked = app.check_offline(&[])?;
        if checked.has_errors() {
            return Err(Error::Mistakes(app.render(&checked.found, false)));
        }
        if is_taken(&app.name) {
            return Err(Error::usage(format!("another file has an app named `{}`", app.name)));
        }
        let earlier = earlier.filter(|earlier| earlier.app.name == app.name);
        let history = History { store: setup.store.clone(), app: app.name.clone() };
        Ok(AppVersion {
            metrics: Arc::new(AppMetrics::new(&history, &checked.plans, earlier.map(|earlier| &*earlier.metrics))?),
            outline: Outline::of(&app, &checked.plans),
            schedule: app.settings.schedule.as_ref().and_then(|schedule| Schedule::of(schedule).ok()),
            endless_flows: checked
                .plans
                .iter()
                .filter(|(_, plan)| plan.properties.is_endless)
                .map(|(name, _)| name.clone())
                .collect(),
            history,
            app,
        })
    }
}
