//! The `file` source.

use std::sync::{Arc, Mutex};

use weir_runtime::config::{Escape, Key, Node, Shape};
use weir_runtime::source::{Nature, Opened, Piece, Reader, Request, Schema, Source, SourceKind};
use weir_runtime::{Binder, Fault, Stage, locked};

use super::format::{FORMAT, FileReader, Format, Reading};
use super::source_file::SourceFile;

pub(super) static KIND: SourceKind = SourceKind {
    selector: "file",
    doc: "A file.",
    keys: &[
        &[Key::required("file", Shape::Template, "Its path; `-` is standard input."), FORMAT],
        super::csv::KEYS,
        super::csv::READING_KEYS,
        super::xlsx::KEYS,
    ],
    bind,
};

/// A file whose head has been read. A flow is bound more than once, and a pipe can be read only once.
type Peeked = Mutex<Option<(SourceFile, Box<dyn FileReader>)>>;

struct FileSource {
    file: SourceFile,
    reading: Arc<dyn Reading>,
    schema: Schema,
    peeked: Arc<Peeked>,
}

fn bind(node: &Node, binder: &mut Binder) -> Option<Arc<dyn Source>> {
    let place = node.get("file")?;
    let name = binder.template(place, Escape::None);
    let format = Format::choose(node, name.as_ref().map_or(place.as_text()?, |name| &name.value), binder)?;
    let (reading, name) = ((format.reading)(node, binder)?, name?);
    let file =
        SourceFile::new((name.value != "-").then(|| binder.path(&name.value)), &name.shown, &binder.environment.cancel);
    let identity = file.path.as_ref().map_or("-".into(), |path| path.display().to_string());
    binder.touch(identity.clone(), Some(identity.clone()), false);
    if !binder.environment.is_settled(&identity)
        || (file.is_pipe() && (binder.environment.stage != Stage::Bind || binder.is_replay()))
    {
        return None;
    }
    let peeked = binder.resource(&format!("file at {}", node.at.start), Peeked::default);
    let schema = match &mut *locked(&peeked) {
        Some((_, reader)) => reader.schema(),
        empty => empty.insert((file.clone(), binder.reach(reading.open(&file), place)?)).1.schema(),
    };
    Some(Arc::new(FileSource { file, reading, schema, peeked }))
}

impl Source for FileSource {
    fn schema(&self) -> Schema {
        self.schema.clone()
    }

    fn nature(&self) -> Nature {
        Nature { size: self.file.size(), ..Nature::default() }
    }

    fn open(&self, request: Request) -> Result<Opened, Fault> {
        let (file, mut reader) = match locked(&self.peeked).take() {
            Some(peeked) => peeked,
            None => (self.file.clone(), self.reading.open(&self.file)?),
        };
        *locked(&file.stop) = request.stop.clone();
        reader.want(&request)?;
        Ok(Opened { reader: Box::new(OneFile(reader)), cursor: None })
    }
}

struct OneFile(Box<dyn FileReader>);

impl Reader for OneFile {
    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        self.0.read(bytes)
    }
}
