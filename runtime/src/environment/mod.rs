//! What a flow is bound in: the app's folder, its values and its connections.

mod connection;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use connection::{Connection, ConnectionKind, Connections};
use weir_expr::Value;

use crate::base::{Cancel, MemoryBudget, Secrets, Variables};

/// When an app is being looked at, which decides what is within reach.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BindMode {
    /// `weir check`: files only, and no secret or server is needed.
    Offline,
    /// Before a run: servers may be asked, but one that does not answer is no mistake.
    Check,
    /// At the flow's start: everything must be there.
    Run,
}

/// Everything outside a flow that its blocks may use.
#[derive(Clone)]
pub struct Environment {
    pub app: String,
    /// Where relative paths start.
    pub folder: PathBuf,
    pub mode: BindMode,
    pub variables: Variables,
    /// For a replay: persisted outputs as its rows first met them.
    pub recalled: Vec<(String, Value)>,
    pub connections: Arc<Connections>,
    pub secrets: Arc<Secrets>,
    /// Ends any wait for a server.
    pub cancel: Cancel,
    pub dry_run: bool,
    pub memory: MemoryBudget,
    /// How many threads a block may use for work that the lanes wait for.
    pub threads: usize,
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

    /// Whether what a file or table holds now is what the flow will find.
    pub fn is_settled(&self, place: &str) -> bool {
        self.mode == BindMode::Run || !(self.anything_changed_earlier || self.changed_earlier.contains(place))
    }
}
