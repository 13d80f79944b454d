//! Reaching files and servers while a flow is bound.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::Binder;
use crate::config::{Diagnostic, Node};
use crate::plan::Every;
use crate::source::Source;
use crate::{Connection, Fault, Stage, Touch, locked};

/// What keeps a flow from reading its own targets. The query is bound before they are known, so a flow whose glob turns
/// out to match one is bound again.
#[derive(Default)]
struct OwnFiles {
    /// The files of the query's glob, with links followed.
    matched: HashSet<PathBuf>,
    /// The targets that were among them.
    left_out: HashSet<PathBuf>,
    /// Whether the last pass may have taken its fields from a target.
    was_misled: bool,
}

impl Binder<'_> {
    /// Takes the result of looking at a file or server. A fault fails the flow at its start; in a check it is no mistake.
    pub fn reach<T>(&mut self, result: Result<T, Fault>, node: &Node) -> Option<T> {
        match (result, self.environment.stage) {
            (Ok(value), _) => Some(value),
            (Err(fault), Stage::Offline) => {
                self.report(Diagnostic::warning(&node.at, format!("{fault}; its fields were not checked")))
            }
            (Err(_), Stage::Check) => None,
            (Err(fault), Stage::Bind) => {
                self.fault.get_or_insert(fault);
                None
            }
        }
    }

    /// For a block that lacks what a later one may make: binds the flow once more, with the same resources.
    pub fn look_ahead(&mut self) {
        self.is_stale |= !std::mem::replace(&mut self.hints.has_looked_ahead, true);
    }

    /// The connection that `owner` names under `connection`, which must be a `T`, known to users as `what`.
    pub fn connection<T: Connection>(&mut self, owner: &Node, what: &str) -> Option<Arc<T>> {
        let node = owner.get("connection")?;
        let name = node.as_text()?;
        let connection: Arc<dyn Any + Send + Sync> =
            self.resolved(self.environment.connections.get(name, self.environment), node)?;
        connection
            .downcast()
            .ok()
            .or_else(|| self.report(Diagnostic::error(&node.at, format!("`{name}` is not {what}"))))
    }

    /// One value for the whole flow, such as its session on a database.
    pub fn resource<T: Any + Send + Sync>(&mut self, name: &str, make: impl FnOnce() -> T) -> Arc<T> {
        self.resources.get(name).and_then(|known| known.clone().downcast().ok()).unwrap_or_else(|| {
            let made = Arc::new(make());
            self.resources.insert(name.to_owned(), made.clone());
            made
        })
    }

    /// Binds the source that a map describes.
    pub fn source(&mut self, node: &Node) -> Option<Arc<dyn Source>> {
        if self.is_query() && std::mem::take(&mut locked(&self.own_files()).was_misled) {
            self.hints.shared.clear();
            self.hints.carried.clear();
        }
        match self.environment.offline() {
            Some(rehearsal) => rehearsal.source(node).map_err(|why| self.note(Diagnostic::error(&node.at, why))).ok(),
            None => (self.environment.registry.source_for(node)?.bind)(node, self),
        }
    }

    /// For a block whose result over just some records would be wrong: whether this is a replay, which goes without it.
    pub fn leaves_out_of_replay(&mut self) -> bool {
        if self.is_replay() {
            self.plan.left_out = Some(self.block);
        }
        self.is_replay()
    }

    /// Whether the flow's source never ends.
    pub fn is_endless(&self) -> bool {
        self.plan.nature.is_endless
    }

    /// Whether the record's fields are unknown because the source has no record at all.
    pub fn has_no_records(&self) -> bool {
        self.plan.nature.is_empty && self.input.is_open
    }

    /// False in a check that cannot reach the source.
    pub fn knows_fields(&self) -> bool {
        !self.fields.is_unsure
    }

    pub fn flow_name(&self) -> &str {
        self.flow
    }

    /// Whether the flow's own `query` is being bound, and not a lookup's source.
    pub fn is_query(&self) -> bool {
        self.block == 0
    }

    /// Says that the block reads or writes a file or table. `file` holds it, if flows cannot share that.
    pub fn touch(&mut self, place: String, file: Option<String>, writes: bool) {
        if writes && let Some(path) = file.as_deref().map(Path::new) {
            let own = self.own_files();
            let own = &mut *locked(&own);
            if let Some(path) = own.matched.take(path) {
                own.left_out.insert(path);
                own.was_misled = true;
                self.is_stale = true;
            }
        }
        self.plan.touches.push(Touch { place, file, writes, block: self.block });
    }

    fn own_files(&mut self) -> Arc<Mutex<OwnFiles>> {
        self.resource("the flow's own files", Mutex::default)
    }

    /// Takes the flow's own targets out of the files that its query's glob matches.
    pub fn leave_out_targets(&mut self, paths: &mut Vec<PathBuf>) {
        let mut folders = HashMap::new();
        // Most files share a folder, whose links are followed only once.
        let mut resolved = |path: &Path| {
            if path.is_symlink() {
                return path.canonicalize().ok();
            }
            let folder = path.parent()?;
            let folder = folders.entry(folder.to_owned()).or_insert_with(|| folder.canonicalize().ok());
            Some(folder.as_ref()?.join(path.file_name()?))
        };
        let own = self.own_files();
        let own = &mut *locked(&own);
        paths.retain(|path| match resolved(path) {
            Some(path) if own.left_out.contains(&path) => false,
            path => {
                own.matched.extend(path);
                true
            }
        });
    }

    /// How many targets [`Binder::leave_out_targets`] knows of. A list made when it knew of fewer is out of date.
    pub fn targets_left_out(&mut self) -> usize {
        locked(&self.own_files()).left_out.len()
    }

    /// Whether the flow's `query` reads this file or table.
    pub fn is_source(&self, place: &str) -> bool {
        self.plan.touches.iter().any(|touch| touch.block == 0 && !touch.writes && touch.place == place)
    }

    /// See [`crate::source::Nature::is_begun`].
    pub fn is_source_begun(&self) -> bool {
        self.plan.nature.is_begun
    }

    /// Says that the block may change files or tables that it cannot name.
    pub fn changes_anything(&mut self) {
        self.plan.may_change_anything = true;
    }

    /// See [`crate::Environment::path`].
    pub fn path(&self, path: &str) -> PathBuf {
        self.environment.path(path)
    }

    /// Whether the flow publishes at checkpoints, so that its targets are added to.
    pub fn has_checkpoints(&self) -> bool {
        self.plan.commit.is_some()
    }

    /// Whether checkpoints come at the end of each file.
    pub fn commits_each_file(&self) -> bool {
        self.plan.commit == Some(Every::File)
    }

    /// Says that the source gives only what has changed, which no lookup's may.
    pub fn reads_changes(&mut self, at: &std::ops::Range<usize>) {
        if !self.is_query() {
            self.note(Diagnostic::error(at, "only a flow's `query` can read changes"));
        }
        self.facts.reads_changes = true;
    }

    /// Whether each Write phase sees only a part of the source: with checkpoints, shards, a mark or a stream.
    pub fn is_incremental(&self) -> bool {
        self.has_checkpoints()
            || self.environment.shard.is_some()
            || self.facts.reads_changes
            || matches!(self.plan.nature.positioning, crate::source::Positioning::Lasting(_))
    }

    /// Whether error rows are being replayed, so that nothing may be replaced or deleted for being missing.
    pub fn is_replay(&self) -> bool {
        self.facts.is_replay
    }
}
