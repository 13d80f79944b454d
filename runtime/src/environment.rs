//! What a flow is bound in: the app's folder, its values and its connections.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_expr::{Meaning, Scope, Type, Value};

use crate::{Cancel, Checkpoint, Connections, Registry, Rehearsal, Secrets};

/// When an app is being looked at, which decides what is within reach.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// `weir check`: files only, and no secret or server is needed.
    Offline,
    /// Before a run: servers may be asked, but one that does not answer is no mistake.
    Check,
    /// At the flow's start: everything must be there.
    Bind,
}

/// Everything outside a flow that its blocks may use.
#[derive(Clone)]
pub struct Environment {
    pub app: String,
    /// Where relative paths start.
    pub folder: PathBuf,
    pub stage: Stage,
    pub registry: Arc<Registry>,
    pub variables: Variables,
    /// For a replay: persisted outputs as its rows first met them.
    pub recalled: Vec<(String, Value)>,
    pub connections: Arc<Connections>,
    pub secrets: Arc<Secrets>,
    /// Ends any wait for a server.
    pub cancel: Cancel,
    pub dry_run: bool,
    /// The run that the flow goes on from.
    pub unfinished: Option<Arc<Checkpoint>>,
    /// Stands in for targets, in a preview or a test.
    pub rehearsal: Option<Arc<dyn Rehearsal>>,
    /// This process's part of a glob, from 0, and the number of parts.
    pub shard: Option<(u64, u64)>,
    /// Files and tables that earlier steps write, whose schemas a check cannot rely on.
    pub changed_earlier: HashSet<String>,
    /// Whether an earlier step, such as a command, may change anything at all.
    pub anything_changed_earlier: bool,
}

impl Environment {
    /// A path from the app's folder, with links followed so that one file has one name.
    pub fn path(&self, path: &str) -> PathBuf {
        const MOST_LINKS: usize = 40;
        let mut path = self.folder.join(path);
        // A link may point at a file that is not made yet.
        for _ in 0..MOST_LINKS {
            match path.read_link() {
                Ok(target) if !path.exists() => path.set_file_name(target),
                _ => break,
            }
        }
        let by_folder = || Some(path.parent().map(Path::canonicalize)?.ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(by_folder).unwrap_or(path)
    }

    /// The rehearsal, if it stands in for every file and server.
    pub fn offline(&self) -> Option<&dyn Rehearsal> {
        self.rehearsal.as_deref().filter(|rehearsal| rehearsal.is_offline())
    }

    /// Whether what a file or table holds now is what the flow will find.
    pub fn is_settled(&self, place: &str) -> bool {
        self.stage == Stage::Bind || !(self.anything_changed_earlier || self.changed_earlier.contains(place))
    }
}

/// A param, a variable or a persisted output.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub value: Value,
    /// Known even while the value is null.
    pub ty: Type,
    /// Whether it is a param.
    pub is_constant: bool,
    /// Whether its value is not known yet, as in a check.
    pub is_missing: bool,
}

/// The `$names` in reach.
#[derive(Clone, Debug, Default)]
pub struct Variables(pub Vec<Variable>);

impl Variables {
    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.0.iter().find(|variable| variable.name == name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Variable> {
        self.0.iter_mut().find(|variable| variable.name == name)
    }

    /// Adds a name, or replaces it.
    pub fn declare(&mut self, name: &str, value: Value, ty: Type) -> &mut Variable {
        self.0.retain(|variable| variable.name != name);
        self.0.push_mut(Variable { name: name.to_owned(), value, ty, is_constant: false, is_missing: false })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|variable| variable.name.as_str())
    }
}

/// The scope of a formula outside any flow.
impl Scope for &Variables {
    fn field(&mut self, _: &str, _: bool) -> Option<Meaning> {
        None
    }

    fn field_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn variable(&mut self, name: &str) -> Option<(Value, Type)> {
        self.get(name).map(|variable| (variable.value.clone(), variable.ty))
    }

    fn variable_names(&self) -> Vec<String> {
        self.names().map(str::to_owned).collect()
    }
}
