//! Which files beside a followed one may be its rotations, going by their names.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use crate::files::compression::Compression;
use crate::files::local::file_id::FileId;
use crate::files::stream::Bytes;

const SEPARATORS: [char; 3] = ['.', '-', '_'];

/// A followed file's path, and the folder in which it is rotated.
pub(in crate::files) struct Rotations {
    pub live: PathBuf,
    /// The flow's own targets, which are never taken for rotations.
    pub targets: Vec<PathBuf>,
}

/// A file in the same folder.
#[derive(Clone)]
pub(in crate::files) struct FolderEntry {
    pub path: PathBuf,
    pub id: FileId,
    pub compression: Option<Compression>,
    /// `None` if its name is not that of a rotation.
    pub(super) label: Option<Label>,
}

/// What a rotation has added to the name.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Label {
    /// As in `app-1.log`, and not `app.log-1`.
    pub is_before_extension: bool,
    separator: char,
    pub place: RotationIndex,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RotationIndex {
    Number(u64),
    /// The numbers in a date that starts with its year, or in a count of seconds.
    Date(Vec<u64>),
    /// Digits whose order is not known, as in `01-02-2027`.
    Other(String),
}

impl Label {
    fn of(name: &str, live: &str) -> Option<Label> {
        if let Some(label) = name.strip_prefix(live).and_then(|added| Label::parse(added, false)) {
            return Some(label);
        }
        let (stem, extension) = live.split_at(live.rfind('.')?);
        Label::parse(name.strip_prefix(stem)?.strip_suffix(extension)?, true)
    }

    fn parse(added: &str, is_before_extension: bool) -> Option<Label> {
        let text = added.strip_prefix(SEPARATORS)?;
        let groups: Vec<&str> = text.trim_end_matches('Z').split(['.', '-', '_', 'T', ':']).collect();
        let numbers: Vec<u64> = groups.iter().map(|group| group.parse().ok()).collect::<Option<_>>()?;
        let place = match groups[..] {
            [only] if only.len() < 6 || only.starts_with("00") => RotationIndex::Number(numbers[0]),
            [first, ..] if first.len() >= 9 || (first.len() >= 4 && first.starts_with("20")) => {
                RotationIndex::Date(numbers)
            }
            _ => RotationIndex::Other(text.to_owned()),
        };
        Some(Label { is_before_extension, separator: added.chars().next()?, place })
    }

    /// Whether one way of rotating gives both.
    pub fn is_like(&self, other: &Label) -> bool {
        self.is_before_extension == other.is_before_extension
            && self.separator == other.separator
            && std::mem::discriminant(&self.place) == std::mem::discriminant(&other.place)
    }

    /// Whether it is as likely to be another worker's log, as `app-2.log` is.
    pub fn may_be_sibling(&self) -> bool {
        self.is_before_extension && self.separator != '.' && matches!(self.place, RotationIndex::Number(_))
    }
}

impl Rotations {
    /// The other files of the folder, oldest first.
    pub fn list(&self) -> io::Result<Vec<FolderEntry>> {
        let live = self.live.file_name().unwrap_or_default().to_string_lossy();
        let mut files = Vec::new();
        for entry in self.live.with_file_name(".").read_dir()? {
            let name = entry?.file_name();
            let path = self.live.with_file_name(&name);
            let Ok(file) = path.symlink_metadata() else { continue };
            if !file.is_file() || path == self.live || self.targets.contains(&path) {
                continue;
            }
            let name = name.to_string_lossy();
            let (compression, plain_name) = Compression::of(&name);
            // While a file is being compressed, the plain one is the whole one.
            if compression.is_none() || !path.with_file_name(plain_name).exists() {
                files.push(FolderEntry {
                    path,
                    id: FileId::of(&file),
                    compression,
                    label: Label::of(plain_name, &live),
                });
            }
        }
        files.sort_by(|a, b| (a.id.modified, &a.path).cmp(&(b.id.modified, &b.path)));
        Ok(files)
    }

    /// Whether its name allows that it is a copy of the followed file.
    pub fn may_be_copy(&self, file: &FolderEntry) -> bool {
        file.label.is_some()
            || file.path.as_os_str().as_encoded_bytes().starts_with(self.live.as_os_str().as_encoded_bytes())
    }
}

impl FolderEntry {
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn content(&self) -> io::Result<Bytes> {
        Compression::content(self.compression, File::open(&self.path)?)
    }

    pub fn is_empty(&self) -> bool {
        match self.compression {
            Some(_) if self.id.len > 0 => matches!(self.content().and_then(|mut bytes| bytes.read(&mut [0])), Ok(0)),
            _ => self.id.len == 0,
        }
    }

    /// Whether its name is that of a rotation, and hardly anything else.
    pub fn is_named_as_rotation(&self) -> bool {
        self.label.as_ref().is_some_and(|label| !label.may_be_sibling())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_and_dates_make_a_rotations_name() {
        let place = |name| Label::of(name, "app.log").map(|label| label.place);
        assert_eq!(place("app.log.12"), Some(RotationIndex::Number(12)));
        assert_eq!(place("app.3.log"), Some(RotationIndex::Number(3)));
        assert_eq!(place("app.log-20270104"), Some(RotationIndex::Date(vec![20270104])));
        assert_eq!(place("app-2027-01-04T10-00-00.5.log"), Some(RotationIndex::Date(vec![2027, 1, 4, 10, 0, 0, 5])));
        assert_eq!(place("app.log.04-01-2027"), Some(RotationIndex::Other("04-01-2027".into())));
        for name in ["app.log.bak", "app-errors.log", "app2.log", "app.log.", "app.1.csv", "apple.log.1"] {
            assert_eq!(place(name), None, "{name}");
        }
    }
}
