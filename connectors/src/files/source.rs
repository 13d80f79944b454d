//! The `file` source.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use weir_expr::{Type, convert, same_name};
use weir_runtime::config::{Diagnostic, Escape, Key, Node, Shape};
use weir_runtime::source::{
    Opened, Positioning, ReadOptions, Schema, Source, SourceConfig, SourceKind, SourceOutline, SourceProperties,
    SourceValues,
};
use weir_runtime::{BindMode, Discovery, Fault, locked};

use super::cursor::FileCursor;
use super::format::{FORMAT, FileReader, Format, refuse_url};
use super::listing::{Listed, Listing};
use super::readings::Readings;
use super::sequence::{Opener, Sequence};
use super::source_file::SourceFile;
use super::{follow, late_keys};

const GROUPS: &[&[Key]] = &[
    &[
        Key::required("file", Shape::Template, "Its path, a folder or a glob; `-` is standard input."),
        FORMAT,
        Key::optional(
            "if_none",
            Shape::Word(&["fail", "skip"]),
            "With `skip`, having no file is no fault: the flow does nothing.",
        ),
        Key::optional("settle", Shape::Duration, "Leaves out files that have changed within this time."),
        Key::optional(
            "move_to",
            Shape::Template,
            "A folder to move each file to, in the Write phase that publishes its last record.",
        ),
        Key::optional("follow", Shape::Flag, "Reads without end as the file grows, through rotation."),
    ],
    super::csv::KEYS,
    super::csv::READING_KEYS,
    super::xlsx::KEYS,
    super::xlsx::READING_KEYS,
];

pub(super) static KIND: SourceKind = SourceKind {
    selector: "file",
    doc: "A file, or the files of a folder or a glob in name order with their columns matched by name.",
    keys: &Key::concat::<{ Key::count(GROUPS) }>(GROUPS),
    configure: |node, _| Some(Box::new(Config(node.clone()))),
};

/// The files, and the first with its head read. A flow is bound more than once, and a pipe can be read only once.
#[derive(Default)]
struct Peeked {
    listed: Listed,
    first: Option<Box<dyn FileReader>>,
    schema: Option<Schema>,
    is_mixed: bool,
    has_late_keys: bool,
}

struct FileSource {
    readings: Arc<Readings>,
    files: Vec<SourceFile>,
    /// `None` if no file is within reach.
    schema: Option<Schema>,
    properties: SourceProperties,
    peeked: Arc<Mutex<Peeked>>,
    move_to: Option<PathBuf>,
    /// Whether the files are of formats whose values have different types.
    is_mixed: bool,
    is_shard: bool,
    /// Whether each read takes the files as they are by then, as a lookup does that outlives them.
    is_read_anew: bool,
}

struct Config(Node);

impl SourceConfig for Config {
    fn discover(&self, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
        bind(&self.0, discovery)
    }

    fn outline(&self, variables: &weir_runtime::Variables) -> SourceOutline {
        let (node, file) = (&self.0, self.0.text("file"));
        let values = match super::format::stated_or_by_name(node, variables) {
            "parquet" => SourceValues::Typed,
            "xlsx" => SourceValues::Cells,
            format if format.starts_with("json") => SourceValues::Json,
            _ => SourceValues::Text,
        };
        SourceOutline {
            values,
            value_format: super::options::value_format(node),
            file: file.map(str::to_owned),
            finds_late_keys: file != Some("-") && !node.flag("follow"),
        }
    }
}

fn bind(node: &Node, discovery: &mut Discovery) -> Option<Arc<dyn Source>> {
    let (place, environment) = (node.get("file")?, discovery.environment);
    let name = discovery.template(place, Escape::None);
    let path = name.as_ref().map_or(place.as_text()?, |name| &name.value);
    refuse_url(node, path, discovery)?;
    let follows = node.flag("follow");
    let is_glob = super::listing::is_glob(&environment.folder, path);
    // What is not there yet may turn out to be a folder. A followed file keeps its format when it is renamed.
    let is_one_file = follows || (!is_glob && discovery.path(path).exists());
    let format = if is_one_file { Some(Format::choose(node, path, discovery)?) } else { Format::stated(node) };
    let readings = Arc::new(Readings::bind(node, discovery, format)?);
    let is_text = format.is_some_and(|format| format.can_append);
    if follows && !(is_text && ["move_to", "settle", "if_none"].iter().all(|key| node.get(key).is_none())) {
        return discovery.report(Diagnostic::error(
            node.place_of("follow"),
            "`follow` is for one CSV or JSON Lines file, which stays where it is",
        ));
    }
    let move_to =
        node.get("move_to").map(|folder| discovery.template(folder, Escape::None).ok_or(())).transpose().ok()?;
    // The first file of an unfinished run may have been moved, and so may all of them.
    let begun_with = discovery.unfinished.map(|run| run.schema()).filter(|_| move_to.is_some() && discovery.is_query());
    let listing = Listing {
        may_be_empty: node.text("if_none") == Some("skip") || begun_with.is_some(),
        settle: node.duration("settle"),
        move_to: move_to.map(|folder| discovery.path(&folder.value)),
    };
    // A glob is listed again once it is known to match one of the flow's targets.
    let left_out = discovery.targets_left_out();
    let mut source = FileSource {
        readings,
        files: Vec::new(),
        schema: None,
        properties: SourceProperties {
            is_endless: follows,
            is_consumed: listing.move_to.is_some(),
            ..SourceProperties::default()
        },
        peeked: discovery.resource(&format!("file at {} less {left_out}", node.at.start), Mutex::default),
        move_to: listing.move_to.clone(),
        is_mixed: false,
        is_shard: environment.shard.is_some() && discovery.is_query(),
        is_read_anew: !discovery.is_query() && (node.get("refresh").is_some() || discovery.is_endless()),
    };
    let unseen = |source: FileSource| follows.then(|| Arc::new(source) as Arc<dyn Source>);
    let Some(name) = name else { return unseen(source) };
    let only = SourceFile {
        follows,
        ..SourceFile::new((name.value != "-").then(|| discovery.path(&name.value)), &name.shown, &environment.cancel)
    };
    let identity = only.path.as_ref().map_or("-".into(), |path| path.display().to_string());
    discovery.note_access(identity.clone(), Some(identity.clone()), false);
    if only.is_pipe() {
        discovery.note_unrepeatable();
    }
    let is_settled = environment.is_settled(&identity)
        && (!is_glob || environment.mode == BindMode::Run || environment.changed_earlier.is_empty());
    if !is_settled || ((only.is_pipe() || follows) && (environment.mode != BindMode::Run || discovery.is_replay())) {
        return unseen(source);
    }
    // A flow that goes on has rotations to read, and need not wait for the new file to show its fields.
    let is_blank = follows && !only.is_pipe() && only.size().unwrap_or(0) == 0;
    if is_blank && let Some(run) = discovery.unfinished {
        source.files = vec![only.clone()];
        source.schema = Some(run.schema().clone());
    } else {
        let peeked = &mut *locked(&source.peeked);
        if peeked.first.is_none() {
            let listed = if only.is_pipe() || follows {
                Ok(Listed { files: vec![only.clone()], is_partial: false })
            } else {
                listing.files(&name, discovery, source.is_shard)
            };
            peeked.listed = discovery.reach(listed, &place.at)?;
            peeked.is_mixed = discovery.reach(source.readings.are_mixed(&peeked.listed.files), &place.at)?;
            let first = peeked.listed.files.first().map(|file| source.readings.open(file)).transpose();
            // A signal may end the wait for a header, and the flow must still be known as endless.
            let was_stopped = follows && environment.cancel.reason().is_some();
            peeked.first = discovery.reach(first, &place.at).or(was_stopped.then_some(None))?;
            peeked.schema = peeked.first.as_ref().map(|reader| reader.schema());
            // JSON with no record has no fields.
            for file in peeked.listed.files.iter().skip(1) {
                if peeked.schema.as_ref().is_some_and(|schema| !schema.fields.is_empty()) {
                    break;
                }
                peeked.schema = Some(discovery.reach(source.readings.open(file), &place.at)?.schema());
            }
        }
        source.files = peeked.listed.files.clone();
        source.is_mixed = peeked.is_mixed;
        if let Some(schema) = &mut peeked.schema {
            schema.is_open |= source.readings.has_json(&source.files);
            let can_read_twice = source.files.iter().all(|file| file.listed.is_some());
            let may_have_late_keys = schema.is_open && discovery.is_query() && can_read_twice && begun_with.is_none();
            if may_have_late_keys
                && !peeked.has_late_keys
                && let Some(wanted) = late_keys::wanted(discovery, schema)
            {
                late_keys::add(schema, &wanted, &source.files, &source.readings);
                peeked.has_late_keys = true;
            }
            if source.is_mixed {
                schema.fields.iter_mut().for_each(|field| field.ty = Type::Json);
            }
        }
        source.schema = begun_with.or(peeked.schema.as_ref()).cloned();
        // The run may have begun with files of several formats, of which only one is left.
        source.is_mixed |= begun_with.is_some_and(|begun| begun.fields.iter().all(|field| field.ty == Type::Json))
            && peeked.schema.iter().flat_map(|now| &now.fields).any(|field| field.ty != Type::Json);
        source.properties.version = peeked.listed.version();
        source.properties.is_partial = peeked.listed.is_partial || begun_with.is_some();
    }
    // Files may store a column in different types, so each goes straight to the declared one.
    for (name, _, ty) in node.map("types").filter(|_| source.files.len() > 1) {
        let mut fields = source.schema.iter_mut().flat_map(|schema| &mut schema.fields);
        if let Some(field) =
            fields.find(|field| same_name(&field.name, name) && !field.ty.is_loose() && field.ty != Type::Text)
        {
            field.ty =
                ty.as_text().and_then(Type::parse).filter(|ty| convert::is_possible(field.ty, *ty)).unwrap_or(field.ty);
        }
    }
    // A check cannot tell which keys a run that goes on from a checkpoint began with.
    let may_go_on = source.move_to.is_some() && discovery.has_checkpoints() && source.schema().is_open;
    if (source.files.is_empty() && environment.mode != BindMode::Run)
        || (may_go_on && environment.mode == BindMode::Check)
    {
        return None;
    }
    source.properties.is_absent = source.files.is_empty() && begun_with.is_none();
    source.properties.is_empty = !follows
        && source.schema().fields.is_empty()
        && source.files.iter().all(|file| file.size().is_some_and(|size| size < 8));
    source.properties.size =
        source.files.iter().map(|file| file.size().filter(|_| source.readings.is_text(file) && file.is_plain())).sum();
    source.properties.positioning = match () {
        _ if follows => Positioning::Lasting(format!("follow {}", environment.secrets.scrub(&identity))),
        _ if only.is_pipe() => Positioning::None,
        _ => Positioning::Resumable,
    };
    Some(Arc::new(source))
}

impl Source for FileSource {
    fn schema(&self) -> Schema {
        self.schema.clone().unwrap_or_default()
    }

    fn properties(&self) -> SourceProperties {
        self.properties.clone()
    }

    fn knows_fields(&self) -> bool {
        self.schema.is_some()
    }

    fn open(&self, request: ReadOptions) -> Result<Opened, Fault> {
        if let Some(block) = request.needs_all_records.as_ref().filter(|_| self.is_shard) {
            return Err(Fault::new(format!("`{block}` needs every record, and --shard gives each worker only some")));
        }
        self.files.iter().for_each(|file| *locked(&file.stop) = request.stop.clone());
        let position = request.position.clone();
        let mut first = locked(&self.peeked).first.take();
        let mut files = self.files.clone();
        if self.is_read_anew && !files.iter().any(SourceFile::is_pipe) {
            first = None;
            files = files.iter().map(SourceFile::anew).collect();
        }
        let counts = request.has_checkpoints && !self.files.iter().any(SourceFile::is_pipe);
        let opener = Arc::new(Opener {
            readings: self.readings.clone(),
            known: self.schema().fields.len(),
            request,
            is_mixed: self.is_mixed,
        });
        if let [file] = &self.files[..]
            && file.follows
            && !file.is_pipe()
        {
            return follow::open(file, opener, position.as_deref());
        }
        let cursor = FileCursor::new(&files, self.move_to.clone(), counts, position.as_deref(), &opener)?;
        let reader = Box::new(Sequence::new(opener, cursor.plan(), first)?);
        Ok(Opened { reader, cursor: (counts || self.move_to.is_some()).then(|| Box::new(cursor) as _) })
    }
}
