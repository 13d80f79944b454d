//! Follows an app's file, and loads each version of it that passes its check.

use std::sync::Arc;

use jiff::Timestamp;
use weir_runtime::{Fault, Status, locked};

use super::app_version::AppVersion;
use super::hosted_app::HostedApp;
use super::watch::{FileStamp, Watch};
use crate::Error;

/// How many of the latest runs are looked through for the last start and the last success.
const RECENT_RUNS: usize = 20;

/// What is known of an app's file. A stamp is `None` if the file was not there.
#[derive(Default)]
pub(super) struct FileState {
    /// The file when it was last read.
    pub read: Option<FileStamp>,
    last_look: Option<FileStamp>,
    /// The name for which the file was refused, since another file had it.
    wanted_name: Option<String>,
    /// Whether the file has been gone since it was last loaded.
    was_gone: bool,
}

impl HostedApp {
    /// Loads the file if it has changed and then held still. Returns false once it is gone and no run is left.
    /// `is_taken` says whether another file has an app of some name.
    pub fn reload(&self, at_once: bool, is_taken: &dyn Fn(&str) -> bool) -> bool {
        let stamp = FileStamp::of(self.path.clone());
        let wanted_name = locked(&self.state).file.wanted_name.clone();
        let is_name_freed = wanted_name.is_some_and(|name| !is_taken(&name));
        {
            let file = &mut locked(&self.state).file;
            let holds_still = at_once || file.last_look == stamp;
            let is_read = stamp.is_some() && file.read == stamp && !is_name_freed;
            file.last_look.clone_from(&stamp);
            if !holds_still || is_read {
                return true;
            }
            file.read.clone_from(&stamp);
        }
        if stamp.is_none() {
            self.retire();
            return self.is_running();
        }
        let earlier = self.version();
        match self.read_version(earlier.as_deref(), is_taken) {
            Ok(version) => self.swap_in(version, earlier.as_deref()),
            Err(error) => {
                let stays = if earlier.is_some() { ", and the version before stays" } else { "" };
                (self.setup.print_message)(&format!("{} is not loaded{stays}:\n{error}", self.path.display()));
                locked(&self.state).mistakes = Some(error.to_string());
            }
        }
        true
    }

    /// The file is gone, so no further run starts.
    fn retire(&self) {
        self.pause_if_endless();
        let state = &mut *locked(&self.state);
        state.scheduled_at = None;
        state.restart_at = None;
        state.watch = None;
        state.queued = None;
        state.file.was_gone = true;
    }

    fn read_version(&self, earlier: Option<&AppVersion>, is_taken: &dyn Fn(&str) -> bool) -> Result<AppVersion, Error> {
        locked(&self.state).file.wanted_name = None;
        let note_if_taken = |name: &str| {
            let is_taken = is_taken(name);
            if is_taken {
                locked(&self.state).file.wanted_name = Some(name.to_owned());
            }
            is_taken
        };
        Fault::catch("the check", || Ok(AppVersion::read(&self.path, &self.setup, earlier, &note_if_taken)))?
    }

    fn swap_in(&self, version: AppVersion, earlier: Option<&AppVersion>) {
        let now = Timestamp::now();
        let mut runs = version.history.runs(None, RECENT_RUNS).unwrap_or_default();
        runs.retain(|run| !run.dry_run && run.replays.is_none());
        let last_start = runs.first().and_then(|run| Timestamp::from_nanosecond(run.started.to_nanos()).ok());
        let last_success = runs.iter().find(|run| matches!(run.status, Status::Succeeded | Status::Running));

        let has_changed = earlier.is_none_or(|earlier| earlier.app.text != version.app.text);
        let starts_afresh = {
            let state = &mut *locked(&self.state);
            // A file that was only touched disturbs no run and no watch.
            let is_idle = state.watch.is_none() && state.running.is_none();
            std::mem::take(&mut state.file.was_gone) || has_changed || is_idle
        };
        if starts_afresh {
            (self.setup.print_message)(&format!("loaded {}", version.app.name));
            self.pause_if_endless();
        }
        let state = &mut *locked(&self.state);
        if starts_afresh {
            state.scheduled_at = version.schedule.as_ref().and_then(|schedule| schedule.first(now, last_start));
            state.restart_at = (version.is_endless() && version.schedule.is_none()).then_some(now);
            state.failures = 0;
            state.watch = Watch::of(&version.app, last_success.map_or(0, |run| run.started.to_nanos()));
            state.refusal = None;
            state.queued = None;
        }
        state.version = Some(Arc::new(version));
        state.mistakes = None;
    }
}
