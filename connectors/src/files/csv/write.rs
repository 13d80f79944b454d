//! A CSV target: its columns and its header.

use weir_expr::{Failures, Type, convert, find_name};
use weir_runtime::config::Node;
use weir_runtime::source::Field;
use weir_runtime::target::{Rows, Sink};
use weir_runtime::{Binder, Fault, Payload};

use super::Dialect;
use super::encode::{encode, write_field};
use super::head::Head;
use super::options::Options;
use crate::files::format::Writing;
use crate::files::output::{Lines, Output};
use crate::files::source_file::SourceFile;

struct CsvWriting {
    dialect: Dialect,
    columns: Vec<Field>,
}

pub(super) fn bind(
    node: &Node,
    binder: &mut Binder,
    given: &[Field],
    existing: Option<&SourceFile>,
    delimiter: Option<u8>,
) -> Option<Box<dyn Writing>> {
    let options = Options::bind(node, binder, delimiter);
    let Some(file) = existing else {
        return Some(Box::new(CsvWriting { dialect: options.dialect(), columns: given.to_vec() }));
    };
    let Head { dialect, names, .. } = binder.reach(Head::read(file, &options), node)?;
    let type_of = |name: &str| {
        find_name(given.iter().map(|field| field.name.as_str()), name).map_or(Type::Null, |at| given[at].ty)
    };
    Some(Box::new(CsvWriting { dialect, columns: names.iter().map(|name| Field::new(name, type_of(name))).collect() }))
}

impl Writing for CsvWriting {
    fn columns(&self) -> &[Field] {
        &self.columns
    }

    fn encode(&self, rows: &Rows, _: &mut Failures) -> Payload {
        encode(rows, self.dialect, true, |at| convert::to_text(&rows.column(at, self.columns[at].ty)).into_owned())
    }

    fn start(&self, output: Output) -> Result<Box<dyn Sink>, Fault> {
        let mut header = Vec::new();
        for column in &self.columns {
            write_field(column.name.as_bytes(), self.dialect, &mut header);
            header.push(self.dialect.delimiter);
        }
        if let Some(last) = header.last_mut() {
            *last = b'\n';
        }
        Lines::start(output, &header)
    }
}
