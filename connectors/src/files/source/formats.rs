//! Opens each file of a source in its own format.

use weir_runtime::source::SourceValues;
use weir_runtime::{Fault, OrFault};

use super::adapter::Adapter;
use super::file::SourceFile;
use crate::files::format::{FileReader, Format};
use crate::files::options::ReaderOptions;

/// Every format, with a source's options.
pub(in crate::files) struct Formats {
    /// The format of all the files, unless each one's name is to tell.
    stated: Option<&'static Format>,
    options: ReaderOptions,
}

impl Formats {
    pub fn new(stated: Option<&'static Format>, options: ReaderOptions) -> Formats {
        Formats { stated, options }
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

    /// How many bytes of text a file has, if its size tells.
    pub fn text_size(&self, file: &SourceFile) -> Option<u64> {
        if self.is_text(file) && file.is_plain() { file.size() } else { None }
    }

    /// Whether the files' formats give values of different types. A file of no known format is a fault.
    pub fn are_mixed(&self, files: &[SourceFile]) -> Result<bool, Fault> {
        let mut kinds = Vec::new();
        for file in files {
            kinds.push(self.format_of(file)?.values);
            kinds.dedup();
        }
        Ok(kinds.len() > 1)
    }

    pub fn has_json(&self, files: &[SourceFile]) -> bool {
        files.iter().any(|file| self.format_of(file).is_ok_and(|format| format.values == SourceValues::Json))
    }

    pub fn open(&self, file: &SourceFile) -> Result<Box<dyn FileReader>, Fault> {
        let reader = (self.format_of(file)?.open)(file, &self.options)?;
        Ok(if file.partitions.is_empty() { reader } else { Adapter::around(reader, &file.partitions) })
    }
}
