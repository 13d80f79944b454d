//! The files that a path or a glob names.

use std::path::{Path, PathBuf};
use std::time::Duration;

use weir_runtime::config::Resolved;
use weir_runtime::{Environment, Fault, OrFault};

use super::source_file::SourceFile;

/// The files that `pattern` matches, from `folder`, in name order. Hidden files match only a pattern that says so.
pub fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, Fault> {
    let path = folder.join(pattern);
    if !is_glob(folder, pattern) {
        return Ok(path.exists().then_some(path).into_iter().collect());
    }
    let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&whole.to_string_lossy(), options).or_fault("the glob is not valid")?;
    let mut paths = found.collect::<Result<Vec<_>, _>>().or_fault("cannot list the files")?;
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}

pub(super) fn is_glob(folder: &Path, pattern: &str) -> bool {
    pattern.contains(['*', '?', '[']) && !folder.join(pattern).exists()
}

/// Which of the matching files a flow reads.
pub(super) struct Listing {
    pub may_be_empty: bool,
    pub settle: Option<Duration>,
    pub move_to: Option<PathBuf>,
}

impl Listing {
    /// `is_shared` is whether other shards take a part of the files.
    pub fn files(&self, name: &Resolved, environment: &Environment, is_shared: bool) -> Result<Vec<SourceFile>, Fault> {
        let (folder, stop) = (&environment.folder, &environment.cancel);
        let is_glob = is_glob(folder, &name.value);
        let mut paths =
            if is_glob || self.may_be_empty { matching(folder, &name.value)? } else { vec![folder.join(&name.value)] };
        let is_moved = |path: &Path| {
            self.move_to.as_ref().is_some_and(|done| path.canonicalize().is_ok_and(|path| path.starts_with(done)))
        };
        paths.retain(|path| !is_moved(path));
        let is_ready = |path: &PathBuf| {
            let Ok(file) = path.metadata() else { return true };
            let age = file.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default();
            // An empty file in a drop folder is one whose writer has only just begun.
            (file.len() > 0 || !is_glob) && self.settle.is_none_or(|settle| age >= settle)
        };
        let had_any = !paths.is_empty();
        paths.retain(is_ready);
        if paths.is_empty() && !self.may_be_empty {
            let cause =
                if had_any { "every file that matches it is empty or has not settled" } else { "no file matches it" };
            return Err(Fault(format!("cannot read {}: {cause}; `if_none: skip` allows that", name.shown)));
        }
        // By name and not by place in the list, which other shards change by moving files.
        let part_of = |path: &Path| u64::from(crc32fast::hash(path.file_name().unwrap_or_default().as_encoded_bytes()));
        paths.retain(|path| {
            environment.shard.filter(|_| is_shared).is_none_or(|(part, parts)| part_of(path) % parts == part)
        });
        let file = |path: PathBuf| {
            let shown = if is_glob {
                path.strip_prefix(folder).unwrap_or(&path).display().to_string()
            } else {
                name.shown.clone()
            };
            SourceFile::new(Some(path), &shown, stop)
        };
        Ok(paths.into_iter().map(file).collect())
    }
}
