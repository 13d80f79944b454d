//! Reads a CSV file in pieces of whole records.

use std::sync::Arc;

use weir_expr::{Notation, SeenMark, Type, find_name};
use weir_runtime::config::Node;
use weir_runtime::source::{Field, Origin, Piece, ReadOptions, Schema};
use weir_runtime::{Discovery, Fault, OrFault};

use super::head::Head;
use super::input::{CsvPiece, Layout};
use super::options::Options;
use super::split::Splitter;
use crate::files::format::{FileReader, Reading};
use crate::files::header::Heading;
use crate::files::offset::Offset;
use crate::files::source_file::SourceFile;

pub(super) fn bind(node: &Node, discovery: &mut Discovery, delimiter: u8) -> Option<Arc<dyn Reading>> {
    let heading = Heading::bind(node, discovery);
    Some(Arc::new(Options { heading, ..Options::bind(node, discovery, delimiter) }))
}

pub(in crate::files) fn plain(delimiter: u8) -> Arc<dyn Reading> {
    Arc::new(Options::plain(delimiter))
}

impl Reading for Options {
    fn open(&self, file: &SourceFile) -> Result<Box<dyn FileReader>, Fault> {
        let Head { dialect, names, padding, seen_mark, titles, line, rest, .. } = Head::read(file, self)?;
        let mut by_name: Vec<usize> = (0..names.len()).collect();
        by_name.sort_by_cached_key(|&at| names[at].to_lowercase());
        let notation = match seen_mark {
            SeenMark::None => self.notation.clone(),
            _ => Some(Arc::new(Notation { seen_mark, ..self.notation.as_deref().cloned().unwrap_or_default() })),
        };
        let layout = Arc::new(Layout {
            by_name,
            dialect,
            names,
            padding,
            columns: Vec::new(),
            nulls: self.nulls.clone(),
            notation,
        });
        Ok(Box::new(CsvReader {
            splitter: Splitter::new(rest, dialect),
            layout,
            origin: Origin { first_line: Some(line), titles, ..file.origin() },
            offset: file.offset,
        }))
    }
}

struct CsvReader {
    splitter: Splitter,
    layout: Arc<Layout>,
    origin: Origin,
    offset: Option<Offset>,
}

impl FileReader for CsvReader {
    fn schema(&self) -> Schema {
        Schema {
            fields: self.layout.names.iter().map(|name| Field::new(name, Type::Untyped)).collect(),
            is_open: false,
        }
    }

    fn want(&mut self, request: &ReadOptions, _: usize) -> Result<(), Fault> {
        let layout = Arc::make_mut(&mut self.layout);
        let place = |(at, field): (usize, &Field)| {
            (layout.names.get(at) == Some(&field.name))
                .then_some(at)
                .or_else(|| find_name(layout.names.iter().map(String::as_str), &field.name))
        };
        layout.columns = request.fields.iter().enumerate().map(place).collect();
        Ok(())
    }

    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let Some(cut) = self.splitter.next(bytes).or_fault(format_args!("cannot read {}", self.origin.shown))? else {
            return Ok(None);
        };
        let origin = Origin {
            first_line: self.origin.first_line.take(),
            titles: std::mem::take(&mut self.origin.titles),
            ends_file: cut.is_last,
            ..self.origin.clone()
        };
        let offset = self.offset.as_mut().map(|offset| offset.pass(cut.bytes.len()));
        Ok(Some(Box::new(CsvPiece { cut, layout: self.layout.clone(), origin, offset })))
    }
}
