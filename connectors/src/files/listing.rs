//! The files that a path, a folder or a glob names.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use weir_runtime::config::Resolved;
use weir_runtime::{Discovery, Fault, OrFault};

use super::file_id::FileId;
use super::source_file::SourceFile;
use super::{partitions, shard};

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// Folders that say which of the files beside them make up a table. The rest hold rows that have been deleted or changed.
const TABLE_LOGS: [(&str, &str); 2] = [("_delta_log", "Delta Lake"), (".hoodie", "Hudi")];

/// The files that `pattern` matches, from `folder`, in name order. Hidden files match only a pattern that says so.
pub fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, Fault> {
    let path = folder.join(pattern);
    if path.is_dir() {
        return files_under(&path);
    }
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

/// A folder's files at any depth. Names that start with `_` are left out, since Spark and its kin give them to markers and
/// to unfinished work.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>, Fault> {
    if let Some((log, kind)) = TABLE_LOGS.iter().find(|(log, _)| folder.join(log).is_dir()) {
        return Err(Fault::new(format!(
            "the folder has {log}, so it is a {kind} table, which is not supported; export it first"
        )));
    }
    let is_marked = |name: &std::ffi::OsStr| {
        let name = name.as_encoded_bytes();
        name.starts_with(b"_") && !name.contains(&b'=')
    };
    let mut paths = matching(folder, "**/*")?;
    paths.retain(|path| !below(path, folder).iter().any(is_marked));
    Ok(paths)
}

/// Whether a name stands for any number of files, as a folder's does too.
pub(super) fn is_glob(folder: &Path, pattern: &str) -> bool {
    let path = folder.join(pattern);
    path.is_dir() || (pattern.contains(WILDCARDS) && !path.exists())
}

/// The folder that a glob's files are all under.
fn fixed_part(folder: &Path, pattern: &str) -> PathBuf {
    if folder.join(pattern).is_dir() {
        return folder.join(pattern);
    }
    let fixed = Path::new(pattern).iter().take_while(|step| !step.to_string_lossy().contains(WILDCARDS));
    folder.join(fixed.collect::<PathBuf>())
}

/// The rest of a path under `folder`, or just its name if it is not under it.
fn below<'a>(path: &'a Path, folder: &Path) -> &'a Path {
    match path.strip_prefix(folder) {
        Ok(rest) if rest.file_name().is_some() => rest,
        _ => Path::new(path.file_name().unwrap_or_default()),
    }
}

/// Which of the matching files a flow reads.
pub(super) struct Listing {
    pub may_be_empty: bool,
    pub settle: Option<Duration>,
    pub move_to: Option<PathBuf>,
}

#[derive(Clone, Default)]
pub(super) struct Listed {
    pub files: Vec<SourceFile>,
    /// Whether files that belong with these are left for a later run, or were taken by an earlier one.
    pub is_partial: bool,
}

impl Listed {
    /// The same text as long as they are the same files, unchanged. `None` if one is no regular file.
    pub fn version(&self) -> Option<String> {
        let mut facts = String::new();
        for file in &self.files {
            let FileId { inode, len, modified: (seconds, nanoseconds) } = file.listed?;
            facts += &format!("{}\0{inode} {len} {seconds}.{nanoseconds}\0", file.shown);
        }
        Some(format!("{:032x}", u128::from_le_bytes(weir_runtime::RecordId::of(facts.as_bytes()).0)))
    }
}

impl Listing {
    /// `is_shared` is whether other shards take a part of the files.
    pub fn files(&self, name: &Resolved, discovery: &mut Discovery, is_shared: bool) -> Result<Listed, Fault> {
        let environment = discovery.environment;
        let folder = &environment.folder;
        let is_glob = is_glob(folder, &name.value);
        let mut paths =
            if is_glob || self.may_be_empty { matching(folder, &name.value)? } else { vec![folder.join(&name.value)] };
        paths.retain(|path| !self.is_moved(path));
        if is_glob && discovery.is_query() {
            leave_out_targets(&mut paths, discovery);
        }
        let matched = paths.len();
        let fixed = fixed_part(folder, &name.value);
        let mut files = Vec::new();
        for path in paths {
            let facts = path.metadata().ok().filter(|facts| facts.is_file());
            if facts.as_ref().is_some_and(|facts| !self.is_ready(facts, is_glob)) {
                continue;
            }
            let shown = if is_glob {
                path.strip_prefix(folder).unwrap_or(&path).display().to_string()
            } else {
                name.shown.clone()
            };
            let listed = facts.as_ref().map(FileId::of);
            let partitions = partitions::of(below(&path, &fixed));
            files.push(SourceFile { listed, partitions, ..SourceFile::new(Some(path), &shown, &environment.cancel) });
        }
        if files.is_empty() && !self.may_be_empty {
            let cause = if matched > 0 {
                "every file that matches it is empty or has not settled"
            } else if fixed.is_file() {
                "its path leads into a file, and archives are not supported, so no file matches it"
            } else {
                "no file matches it"
            };
            return Err(Fault::new(format!("cannot read {}: {cause}; `if_none: skip` allows that", name.shown)));
        }
        let is_partial = files.len() < matched || (is_glob && self.has_passed_over(&files));
        if is_shared && let Some((part, parts)) = environment.shard {
            files.retain(|file| file.path.as_deref().is_some_and(|path| shard::of(below(path, &fixed), parts) == part));
        }
        Ok(Listed { files, is_partial })
    }

    fn is_moved(&self, path: &Path) -> bool {
        self.move_to.as_ref().is_some_and(|done| path.canonicalize().is_ok_and(|path| path.starts_with(done)))
    }

    fn is_ready(&self, file: &std::fs::Metadata, is_glob: bool) -> bool {
        let age = file.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default();
        // An empty file in a drop folder is one whose writer has only just begun.
        (file.len() > 0 || !is_glob) && self.settle.is_none_or(|settle| age >= settle)
    }

    /// Whether one of the files was there already when an earlier run moved others, so that it is the rest of a delivery.
    fn has_passed_over(&self, files: &[SourceFile]) -> bool {
        let Some(done) = &self.move_to else { return false };
        let Ok(last_move) = done.metadata().and_then(|folder| folder.modified()) else { return false };
        let was_there = |file: std::fs::Metadata| {
            let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
            file.created().unwrap_or(SystemTime::UNIX_EPOCH + changed) < last_move
        };
        done.read_dir().is_ok_and(|mut moved| moved.next().is_some())
            && files.iter().filter_map(|file| file.path.as_ref()?.metadata().ok()).any(was_there)
    }
}

/// Takes the flow's own targets out of the files that its query's glob matches.
fn leave_out_targets(paths: &mut Vec<PathBuf>, discovery: &mut Discovery) {
    let mut folders = std::collections::HashMap::new();
    // Most files share a folder, whose links are followed only once.
    let mut resolved = |path: &Path| {
        if path.is_symlink() {
            return path.canonicalize().ok();
        }
        let folder = path.parent()?;
        let folder = folders.entry(folder.to_owned()).or_insert_with(|| folder.canonicalize().ok());
        Some(folder.as_ref()?.join(path.file_name()?))
    };
    paths.retain(|path| !resolved(path).is_some_and(|path| discovery.is_own_target(path.display().to_string())));
}
