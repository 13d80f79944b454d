//! `weir serve`: runs every app in a folder, and shows them through an API, metrics and a console.

mod api;
mod app_version;
mod console;
mod guard;
mod hosted_app;
mod launch;
mod queue;
mod reload;
pub(crate) mod token;
mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use api::router;
pub(crate) use guard::Access;
use hosted_app::HostedApp;
use queue::{Admission, Load};
use weir_runtime::store::Store;
use weir_runtime::{Cancel, Fault, Reason, Settings, locked};

use crate::Error;
use crate::app::{is_test_file, yaml_files};

/// How often app files are looked at.
const TICK: Duration = Duration::from_millis(250);
/// How often the queue is looked at while an app waits in it.
const QUEUE_TICK: Duration = Duration::from_millis(10);
/// How long a run that is canceled at the end of the grace period has to wind down.
const WINDING_DOWN: Duration = Duration::from_secs(5);

/// What every app of a service is run with.
pub(crate) struct Setup {
    pub folder: PathBuf,
    pub state: Option<PathBuf>,
    /// One for all apps, so that an app at rest holds no file open.
    pub store: Arc<Store>,
    pub settings: Settings,
    /// Tells whoever runs the service.
    pub print_message: fn(&str),
    /// Canceled when the service is to drain.
    pub stop: Cancel,
}

pub(crate) struct Service {
    setup: Arc<Setup>,
    apps: Mutex<BTreeMap<PathBuf, Arc<HostedApp>>>,
    has_loaded: AtomicBool,
}

impl Service {
    pub fn new(setup: Setup) -> Result<Service, Error> {
        let service = Service { setup: Arc::new(setup), apps: Mutex::default(), has_loaded: AtomicBool::new(false) };
        service.look_at_files()?;
        Ok(service)
    }

    fn apps(&self) -> Vec<Arc<HostedApp>> {
        locked(&self.apps).values().cloned().collect()
    }

    fn is_ready(&self) -> bool {
        self.has_loaded.load(Ordering::Relaxed) && self.setup.stop.reason().is_none()
    }

    fn look_at_files(&self) -> Result<(), Error> {
        let is_first = !self.has_loaded.load(Ordering::Relaxed);
        for file in yaml_files(&self.setup.folder)?.into_iter().filter(|file| !is_test_file(file)) {
            locked(&self.apps)
                .entry(file.clone())
                .or_insert_with(|| Arc::new(HostedApp::new(file, self.setup.clone())));
        }
        let apps = self.apps();
        for app in &apps {
            let is_taken = |name: &str| {
                apps.iter().any(|other| {
                    !Arc::ptr_eq(other, app) && other.version().is_some_and(|version| version.app.name == name)
                })
            };
            if !app.reload(is_first, &is_taken) {
                locked(&self.apps).remove(&app.path);
            }
        }
        self.has_loaded.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Starts apps as they are due until the service is stopped, and then drains. Returns whether every run ended by itself.
    pub fn run(&self, grace: Duration) -> bool {
        let mut was_readable = true;
        let mut admission = Admission::new();
        loop {
            let wait = self.apps().iter().filter_map(|app| app.queue_if_due()).min().unwrap_or(TICK).min(TICK);
            if self.start_queued_for(wait, &mut admission).is_err() {
                return self.drain(grace);
            }
            let looked = self.look_at_files();
            if let Err(error) = &looked
                && was_readable
            {
                (self.setup.print_message)(&format!("error: {error}"));
            }
            was_readable = looked.is_ok();
        }
    }

    fn loads(&self) -> Vec<Load> {
        self.apps().iter().filter_map(|app| app.load()).collect()
    }

    /// Starts queued apps as there is room, the longest waiting first, until `time` is over or the service is stopped.
    fn start_queued_for(&self, time: Duration, admission: &mut Admission) -> Result<(), Fault> {
        let deadline = Instant::now() + time;
        loop {
            let mut queued: Vec<_> =
                self.apps().into_iter().filter_map(|app| Some((app.queued_since()?, app))).collect();
            queued.sort_by_key(|(since, _)| *since);
            let room = if queued.is_empty() { 0 } else { admission.admit(&self.loads()) };
            for (_, app) in queued.iter().take(room) {
                app.start_queued();
            }
            let left = deadline.saturating_duration_since(Instant::now());
            let wait = if queued.len() > room { left.min(QUEUE_TICK) } else { left };
            self.setup.stop.wait(async { tokio::time::sleep(wait).await })?;
            if wait == left {
                return Ok(());
            }
        }
    }

    fn drain(&self, grace: Duration) -> bool {
        for app in self.apps() {
            locked(&app.state).queued = None;
        }
        (self.setup.print_message)("draining: no new run starts");

        let busy = self.running_after(grace);
        for app in &busy {
            (self.setup.print_message)(&format!(
                "error: could not drain within the grace period: the run of {} is canceled",
                app.name()
            ));
            app.cancel(None, Reason::Signal(15));
        }
        self.running_after(WINDING_DOWN);
        busy.is_empty()
    }

    /// Pauses endless runs, and waits up to `time` for all runs to end. Returns the apps that still run.
    fn running_after(&self, time: Duration) -> Vec<Arc<HostedApp>> {
        let deadline = Instant::now() + time;
        loop {
            let busy: Vec<_> = self.apps().into_iter().filter(|app| app.is_running()).collect();
            for app in &busy {
                app.pause_if_endless();
            }
            if busy.is_empty() || Instant::now() >= deadline {
                return busy;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
