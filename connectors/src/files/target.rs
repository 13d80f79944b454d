//! The `file` target.

use std::any::Any;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use weir_expr::Failures;
use weir_runtime::config::{Diagnostic, Escape, Key, Node, Shape};
use weir_runtime::publish::Staging;
use weir_runtime::source::Field;
use weir_runtime::target::{
    Delivery, RowsToEncode, Sink, Stager, Target, TargetConfig, TargetKind, TargetOutline, TargetSchema,
};
use weir_runtime::{Discovery, Fault, OrFault, Payload};

use super::format::{FORMAT, Format, Writing, refuse_url};
use super::late_keys::ask_for_late_keys;
use super::output::{Destination, Output};
use super::publish::{FileStart, Header, Keeping, SpoolWriter, StagedFile, TargetFile};
use super::source_file::SourceFile;

const GROUPS: &[&[Key]] = &[
    &[
        Key::required("file", Shape::Template, "Its path; `-` is standard output."),
        Key::optional("append", Shape::Flag, "Adds to the file, matching its columns by name."),
        FORMAT,
    ],
    super::csv::KEYS,
    super::xlsx::KEYS,
];

pub(super) static KIND: TargetKind = TargetKind {
    selector: "file",
    doc: "A file, which is replaced or added to in the Write phase.",
    keys: &Key::concat::<{ Key::count(GROUPS) }>(GROUPS),
    configure: |node, _, _| Some(Box::new(Config(node.clone()))),
};

struct FileTarget {
    file: SourceFile,
    /// `None` for standard output.
    regular: Option<TargetFile>,
    /// How the file started, if the columns are its own.
    columns_from: Option<FileStart>,
    appends: bool,
    /// Whether the rows of earlier checkpoints must still be there. An endless flow's file may be taken away.
    is_one_whole: bool,
    writing: Box<dyn Writing>,
}

/// The path of a target, if it is a file.
pub(super) fn path_of(target: &dyn Target) -> Option<PathBuf> {
    (target as &dyn Any).downcast_ref::<FileTarget>()?.file.path.clone()
}

/// The file, its name as given, and the name by which blocks share it.
fn locate(node: &Node, discovery: &mut Discovery) -> Option<(SourceFile, String, String)> {
    let name = discovery.template(node.get("file")?, Escape::None)?;
    let path = (name.value != "-").then(|| discovery.path(&name.value));
    let identity = path.as_ref().map_or("standard output".into(), |path| path.display().to_string());
    discovery.note_access(identity.clone(), Some(identity.clone()), true);
    let shown = if path.is_some() { name.shown } else { identity.clone() };
    let file = SourceFile { shown, ..SourceFile::new(path, "", &discovery.environment.cancel) };
    if file.is_pipe() {
        discovery.note_unrepeatable();
    }
    Some((file, name.value, identity))
}

struct Config(Node);

impl TargetConfig for Config {
    fn discover(&self, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
        bind(&self.0, discovery, schema)
    }

    fn shared_as(&self, discovery: &mut Discovery) -> Option<String> {
        locate(&self.0, discovery).map(|(_, _, identity)| identity)
    }

    fn outline(&self, variables: &weir_runtime::Variables) -> TargetOutline {
        TargetOutline {
            name: self.0.text("file").map(str::to_owned),
            is_shared: true,
            replaces: !self.0.flag("append"),
            takes_any_key: super::format::stated_or_by_name(&self.0, variables).starts_with("json"),
            ignores_other_fields: false,
        }
    }
}

fn bind(node: &Node, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
    let (file, name, identity) = locate(node, discovery)?;
    refuse_url(node, &name, discovery)?;
    let mut start = [0; 16];
    if file.size().is_some()
        && file.open().is_ok_and(|old| old.read_exact_at(&mut start, 0).is_ok())
        && start == *b"SQLite format 3\0"
    {
        let mistake = Diagnostic::error(
            node.place_of("file"),
            format!("{} is a SQLite database, which writing a file would destroy", file.shown),
        );
        return discovery
            .report(mistake.help("name it under `connections` as `sqlite:PATH`, and use `insert` or `upsert`"));
    }
    let format = Format::choose(node, &name, discovery)?;
    if format.name == "xlsx" && super::extension::of(&name).as_deref() == Some("xlsm") {
        let mistake = Diagnostic::error(
            node.place_of("file"),
            "an .xlsm file is a workbook with macros, which Weir does not write",
        );
        return discovery.report(mistake.help("name it .xlsx"));
    }
    // A replay has only some of the rows, so it adds to the file that their flow wrote.
    let appends = node.flag("append") || discovery.is_replay();
    if !format.can_append && (appends || discovery.has_checkpoints()) {
        let cause = [(node.flag("append"), "`append`"), (appends, "a replay")]
            .into_iter()
            .find(|(is, _)| *is)
            .map_or("`commit`", |(_, cause)| cause);
        let mistake =
            Diagnostic::error(&node.at, format!("a {} file cannot be added to, as {cause} needs", format.name));
        return discovery.report(mistake.help("write CSV or JSON Lines, or a table"));
    }
    if discovery.has_checkpoints() && discovery.is_source(&identity) && !file.is_pipe() {
        let message =
            format!("{} is the flow's own source, which a checkpoint would change while it is read", file.shown);
        return discovery.report(Diagnostic::error(node.place_of("file"), message).help("write to another file"));
    }
    let keeping = match (appends, discovery.is_endless()) {
        (false, false) => Keeping::Unchanged,
        (false, true) => Keeping::UnchangedOrTaken,
        (true, false) => Keeping::AddedTo,
        (true, true) => Keeping::Free,
    };
    let regular = file.path.clone().map(|path| TargetFile::new(path, file.shown.clone(), keeping));
    // A file that is begun keeps its columns, whatever the source begins with by now.
    let is_begun = discovery.is_source_begun() || discovery.unfinished.is_some_and(|run| run.has_replaced(&file.shown));
    let follows = (appends || is_begun)
        && file.size().is_some_and(|size| size > 0)
        && discovery.environment.is_settled(&identity);
    let columns_from = if follows { regular.as_ref().and_then(FileStart::of) } else { None };
    let writing = (format.writing)(node, discovery, schema.columns, follows.then_some(&file))?;
    if !follows && !writing.takes_any_key() {
        ask_for_late_keys(discovery, schema);
    }
    let is_one_whole = keeping == Keeping::Unchanged && !discovery.environment.dry_run;
    Some(Arc::new(FileTarget { file, regular, columns_from, appends, is_one_whole, writing }))
}

impl Target for FileTarget {
    fn name(&self) -> String {
        self.file.shown.clone()
    }

    fn columns(&self) -> &[Field] {
        self.writing.columns()
    }

    fn takes_any_key(&self) -> bool {
        self.writing.takes_any_key()
    }

    fn replaces(&self) -> bool {
        !self.appends && !self.file.is_pipe()
    }

    fn verify(&self, stamp: &[u8]) -> Result<(), Fault> {
        self.regular.as_ref().map_or(Ok(()), |file| file.verify(stamp))
    }

    fn encode(&self, rows: &RowsToEncode, failures: &mut Failures) -> Payload {
        self.writing.encode(rows, failures)
    }

    fn delivery(&self) -> Delivery<'_> {
        Delivery::Staged(self)
    }
}

impl Stager for FileTarget {
    fn stage(&self, staging: &Staging, continues: bool) -> Result<Box<dyn Sink>, Fault> {
        let destination = self.destination(staging, continues)?;
        self.writing.start(Output::new(destination, self.file.compression(), &self.file.shown, staging.threads)?)
    }
}

impl FileTarget {
    fn destination(&self, staging: &Staging, continues: bool) -> Result<Destination, Fault> {
        let shown = &self.file.shown;
        let target = match &self.regular {
            Some(target) if !self.file.is_pipe() => target.clone(),
            _ => {
                let spool = SpoolWriter::new(staging).or_fault(format_args!("cannot stage {shown}"))?;
                return Ok(Destination::Pipe { spool, path: self.file.path.clone(), is_begun: continues });
            }
        };
        if continues && self.is_one_whole && self.file.size().is_none() {
            return Err(Fault::new(format!(
                "{shown} is gone, and with it the rows of earlier checkpoints; put it back, or run with --restart"
            )));
        }
        let staged = StagedFile::new(staging, &target)?;
        if !self.appends && !continues {
            return Ok(Destination::Replacement { staged, target });
        }
        let header = Header { line: Vec::new(), taken_from: self.columns_from };
        Ok(Destination::Addition { staged, target, header, packed_header: Vec::new() })
    }
}
