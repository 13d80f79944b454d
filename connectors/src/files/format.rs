//! What a file format implements, and how one is chosen.

use std::sync::Arc;

use weir_expr::Failures;
use weir_runtime::config::{Diagnostic, Key, Node, Shape};
use weir_runtime::source::{Field, Piece, ReadOptions, Schema};
use weir_runtime::target::{RowsToEncode, Sink};
use weir_runtime::{Discovery, Fault, Payload};

use super::extension;
use super::output::Output;
use super::source_file::SourceFile;

static FORMATS: [&[Format]; 4] =
    [super::csv::FORMATS, super::json::FORMATS, super::parquet::FORMATS, super::xlsx::FORMATS];

pub(super) const FORMAT: Key = Key::optional(
    "format",
    Shape::Word(&["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]),
    "Default: by each file's extension, and `csv` for `.txt`, `.dat` or none.",
);

pub(super) struct Format {
    pub name: &'static str,
    pub extensions: &'static [&'static str],
    pub can_append: bool,
    /// Checks the source's options.
    pub reading: fn(&Node, &mut Discovery) -> Option<Arc<dyn Reading>>,
    /// Checks the target's options. The file is given if rows will follow what it holds.
    pub writing: BindWriting,
}

type BindWriting = fn(&Node, &mut Discovery, &[Field], Option<&SourceFile>) -> Option<Box<dyn Writing>>;

impl Format {
    pub const DEFAULT: &Format = &super::csv::FORMATS[0];

    pub fn all() -> impl Iterator<Item = &'static Format> {
        FORMATS.iter().copied().flatten()
    }

    /// The format that `node` names.
    pub fn stated(node: &Node) -> Option<&'static Format> {
        let name = node.text("format")?;
        Format::all().find(|format| format.name == name)
    }

    /// The format that `node` names, or else the one that the path's extension does.
    pub fn choose(node: &Node, path: &str, discovery: &mut Discovery) -> Option<&'static Format> {
        match Format::stated(node).map_or_else(|| Format::of_path(path), Ok) {
            Ok(format) => Some(format),
            Err(why) => discovery.report(Diagnostic::error(node.place_of("file"), why)),
        }
    }

    /// The format that a path's extension names, or why there is none.
    pub fn of_path(path: &str) -> Result<&'static Format, String> {
        let Some(extension) = extension::of(path) else { return Ok(Format::DEFAULT) };
        let named = Format::all().find(|format| format.extensions.contains(&extension.as_str()));
        named.ok_or_else(|| extension::refusal(&extension))
    }

    /// One name for the formats whose values have the same types.
    pub fn family(&self) -> &'static str {
        match self.name {
            "tsv" => "csv",
            "jsonl" => "json",
            name => name,
        }
    }
}

/// Reports a `file` that is a URL, which would be taken for a path in the app's folder.
pub(super) fn refuse_url(node: &Node, name: &str, discovery: &mut Discovery) -> Option<()> {
    let Some(scheme) = extension::url_scheme(name) else { return Some(()) };
    let mistake =
        Diagnostic::error(node.place_of("file"), format!("`file` is a local path; `{scheme}://` is not supported"));
    discovery.report(mistake.help("copy the file with a `command` step, or mount its folder"))
}

/// A format with a source's options.
pub(super) trait Reading: Send + Sync {
    /// Opens a file and reads as much as it takes to know its fields.
    fn open(&self, file: &SourceFile) -> Result<Box<dyn FileReader>, Fault>;
}

/// One file being read. Its inputs carry [`SourceFile::origin`], and the last has `ends_file`, even if it is empty.
pub(super) trait FileReader: Send {
    fn schema(&self) -> Schema;

    /// The fields of all its records, which may take reading it to its end.
    fn all_fields(self: Box<Self>) -> Vec<Field> {
        self.schema().fields
    }

    /// Matches the flow's fields to this file's by name. Called once, before the first read.
    /// The first `known` of them are the source's schema.
    fn want(&mut self, request: &ReadOptions, known: usize) -> Result<(), Fault>;

    /// As [`weir_runtime::source::Reader::read`].
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault>;
}

/// A format with a target's options. The first three methods are those of [`weir_runtime::target::Target`].
pub(super) trait Writing: Send + Sync {
    fn columns(&self) -> &[Field];

    fn takes_any_key(&self) -> bool {
        false
    }

    fn encode(&self, rows: &RowsToEncode, failures: &mut Failures) -> Payload;

    fn start(&self, output: Output) -> Result<Box<dyn Sink>, Fault>;
}

/// The name of the format that a path's extension says.
pub fn format_of(path: &str) -> &'static str {
    Format::of_path(path).unwrap_or(Format::DEFAULT).name
}

/// The name of a file's format, as far as the app tells it.
pub(super) fn stated_or_by_name<'a>(node: &'a Node, variables: &weir_runtime::Variables) -> &'a str {
    use weir_runtime::config::{Escape, Resolved};
    let file = node.text("file").unwrap_or_default();
    let filled = Resolved::fill(file, Escape::None, variables, &weir_runtime::Secrets::default());
    node.text("format").unwrap_or(super::format_of(filled.as_ref().map_or(file, |filled| &filled.value)))
}
