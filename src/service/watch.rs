//! `watch`: tells when files have arrived or changed.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use weir_connectors::files::matching;
use weir_runtime::bind::bind_flow;
use weir_runtime::config::{Escape, Node, Resolved};
use weir_runtime::{BindMode, Cancel, Environment};

use crate::App;

const INTERVAL: Duration = Duration::from_millis(400);

/// A file, its size, and when it last changed or was renamed, in nanoseconds.
pub(super) type Seen = (PathBuf, u64, i128);

pub(super) fn seen(path: PathBuf) -> Option<Seen> {
    let file = path.metadata().ok()?;
    Some((path, file.len(), i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec())))
}

pub(super) struct Watch {
    folder: PathBuf,
    patterns: Vec<String>,
    /// The files that the app itself writes, which are no news.
    targets: HashSet<PathBuf>,
    /// The longest `settle` of the app's flows: a run before that would leave the file out.
    /// The folders that files are moved to, which may lie inside a watched one.
    archives: Vec<PathBuf>,
    settle: Duration,
    /// Files that changed before this were there for an earlier run.
    pub since: i128,
    handled: HashSet<Seen>,
    last_look: HashSet<Seen>,
    next_look: Instant,
}

/// The files that an app's flows write, less any that the same flow reads by name.
fn targets_of(app: &App, environment: &Environment) -> HashSet<PathBuf> {
    // With nothing to rely on, no file is opened.
    let environment = Environment { anything_changed_earlier: true, ..environment.clone() };
    let mut targets = HashSet::new();
    for (name, flow) in app.flows() {
        let accesses = bind_flow(&environment, &app.definition(name, flow), &[], None, None).plan.accesses;
        let is_read = |place: &str| accesses.iter().any(|access| !access.writes && access.place == place);
        let written = accesses.iter().filter(|access| access.writes && !is_read(&access.place));
        targets.extend(written.filter_map(|access| access.file.as_ref().map(PathBuf::from)));
    }
    targets
}

impl Watch {
    pub fn of(app: &App, last_success: i128) -> Option<Watch> {
        let (watch, queries) = (app.root.get("watch")?, app.flows().filter_map(|(_, flow)| flow.get("query")));
        let places: Vec<&Node> = match watch.as_flag() {
            Some(is_on) => queries.clone().filter_map(|query| query.get("file").filter(|_| is_on)).collect(),
            None => watch.items().iter().collect(),
        };
        let (environment, _) = app.environment(BindMode::Offline, &[], &Cancel::default()).ok()?;
        let filled = |place: &Node| {
            Some(
                Resolved::fill(place.as_text()?, Escape::None, &environment.variables, &environment.secrets)
                    .ok()?
                    .value,
            )
        };
        let archives = queries.clone().filter_map(|query| filled(query.get("move_to")?));
        Some(Watch {
            folder: app.folder.clone(),
            patterns: places.into_iter().filter_map(filled).collect(),
            archives: archives.map(|folder| environment.path(&folder)).collect(),
            targets: targets_of(app, &environment),
            settle: queries.clone().filter_map(|query| query.duration("settle")).max().unwrap_or_default(),
            // A file that is still in a drop folder has not been read, however old it is.
            since: if queries.clone().any(|query| query.get("move_to").is_some()) { 0 } else { last_success },
            handled: HashSet::new(),
            last_look: HashSet::new(),
            next_look: Instant::now(),
        })
    }

    /// Whether the app itself has put a file there.
    fn is_own(&self, path: &Path) -> bool {
        let has_its_name = self.targets.iter().any(|target| target.file_name() == path.file_name());
        let is_own =
            |path: PathBuf| self.targets.contains(&path) || self.archives.iter().any(|folder| path.starts_with(folder));
        (has_its_name || !self.archives.is_empty()) && path.canonicalize().is_ok_and(is_own)
    }

    /// Whether a file is there that no run has had, and has held still since the last look.
    pub fn has_news(&mut self) -> bool {
        let started = Instant::now();
        if started < self.next_look {
            return false;
        }
        let has_settled = |path: &PathBuf| {
            path.metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|at| at.elapsed().unwrap_or_default() >= self.settle)
        };
        let paths = self.patterns.iter().flat_map(|pattern| matching(&self.folder, pattern).unwrap_or_default());
        let now: HashSet<Seen> = paths
            .filter(|path| !self.is_own(path))
            .filter(has_settled)
            .filter_map(seen)
            .filter(|(_, size, changed)| *size > 0 && *changed > self.since)
            .collect();
        let has_news = now.iter().any(|file| !self.handled.contains(file) && self.last_look.contains(file));
        if has_news {
            self.handled.clone_from(&now);
        }
        // A large folder is looked at less often.
        (self.last_look, self.next_look) = (now, started + INTERVAL.max(100 * started.elapsed()));
        has_news
    }
}
