//! Opens each file of a source in its own format.

use std::sync::Arc;

use weir_runtime::config::Node;
use weir_runtime::{Discovery, Fault, OrFault};

use super::adapter::Adapter;
use super::format::{FileReader, Format, Reading};
use super::source_file::SourceFile;

/// Every format, with a source's options.
pub(super) struct Readings {
    /// The format of all the files, unless each one's name is to tell.
    stated: Option<&'static Format>,
    by_name: Vec<(&'static str, Arc<dyn Reading>)>,
}

impl Readings {
    pub fn bind(node: &Node, discovery: &mut Discovery, stated: Option<&'static Format>) -> Option<Readings> {
        let mut by_name = Vec::new();
        for format in Format::all() {
            by_name.push((format.name, (format.reading)(node, discovery)?));
        }
        Some(Readings { stated, by_name })
    }

    fn format_of(&self, file: &SourceFile) -> Result<&'static Format, Fault> {
        match (self.stated, &file.path) {
            (Some(format), _) => Ok(format),
            (None, Some(path)) => {
                Format::of_path(&path.to_string_lossy()).or_fault(format_args!("cannot read {}", file.shown))
            }
            (None, None) => Ok(Format::DEFAULT),
        }
    }

    /// Whether a file is read from start to end, so that a small one always comes in one piece.
    pub fn is_text(&self, file: &SourceFile) -> bool {
        self.format_of(file).is_ok_and(|format| format.can_append)
    }

    /// Whether the files' formats give values of different types. A file of no known format is a fault.
    pub fn are_mixed(&self, files: &[SourceFile]) -> Result<bool, Fault> {
        let mut families = Vec::new();
        for file in files {
            families.push(self.format_of(file)?.family());
            families.dedup();
        }
        Ok(families.len() > 1)
    }

    pub fn has_json(&self, files: &[SourceFile]) -> bool {
        files.iter().any(|file| self.format_of(file).is_ok_and(|format| format.family() == "json"))
    }

    pub fn open(&self, file: &SourceFile) -> Result<Box<dyn FileReader>, Fault> {
        let format = self.format_of(file)?;
        let found = self.by_name.iter().find(|(name, _)| *name == format.name);
        let (_, reading) = found.ok_or_else(|| Fault::new("there is no such format"))?;
        let reader = reading.open(file)?;
        Ok(if file.partitions.is_empty() { reader } else { Adapter::around(reader, &file.partitions) })
    }
}
