//! Makes a file's records those of its source: adds the fields that its folders give, and changes its values' types
//! to the source's where files of several formats meet.

use std::ops::Range;
use std::sync::Arc;

use weir_expr::{Column, Selection, Type, convert, find_name, json, same_name};
use weir_runtime::source::{Decoded, Field, Input, Origin, Piece, ReadOptions, Schema};
use weir_runtime::{Fault, RecordId};

use super::partitions::Partition;
use crate::files::format::FileReader;

#[derive(Clone)]
struct FieldMapping {
    /// Those that the file has no column for.
    partitions: Vec<Partition>,
    /// For each of the flow's fields: its type, and its one value if a folder gives it.
    fields: Vec<(Type, Option<Column>)>,
}

pub(super) struct Adapter {
    reader: Box<dyn FileReader>,
    mapping: Arc<FieldMapping>,
}

impl Adapter {
    pub fn around(reader: Box<dyn FileReader>, partitions: &[Partition]) -> Box<dyn FileReader> {
        let own = reader.schema().fields;
        let mut partitions = partitions.to_vec();
        partitions.retain(|partition| !own.iter().any(|field| same_name(&field.name, &partition.name)));
        Box::new(Adapter { reader, mapping: Arc::new(FieldMapping { partitions, fields: Vec::new() }) })
    }
}

impl FieldMapping {
    fn partition_fields(&self) -> impl Iterator<Item = Field> {
        self.partitions.iter().map(|partition| Field::new(&partition.name, Type::Untyped))
    }

    /// The value that a folder gives to a field, if one does.
    fn folder_value(&self, field: &Field) -> Result<Option<Column>, Fault> {
        let names = self.partitions.iter().map(|partition| partition.name.as_str());
        let Some(at) = find_name(names, &field.name) else { return Ok(None) };
        let text = Column::of_texts(Type::Untyped, [self.partitions[at].value.as_deref()].into_iter().collect());
        let mut failures = Vec::new();
        let value = convert::widen(&text, field.ty, &mut failures);
        match failures.pop() {
            Some((_, why)) => Err(Fault::new(format!("cannot take `{}` from a folder's name: {why}", field.name))),
            None => Ok(Some(value)),
        }
    }
}

impl FileReader for Adapter {
    fn schema(&self) -> Schema {
        let mut schema = self.reader.schema();
        schema.fields.extend(self.mapping.partition_fields());
        schema
    }

    fn all_fields(self: Box<Self>) -> Vec<Field> {
        let mut fields = self.reader.all_fields();
        fields.extend(self.mapping.partition_fields());
        fields
    }

    fn want(&mut self, request: &ReadOptions, known: usize) -> Result<(), Fault> {
        let mapping = Arc::make_mut(&mut self.mapping);
        let fields = request.fields.iter().map(|field| Ok((field.ty, mapping.folder_value(field)?)));
        mapping.fields = fields.collect::<Result<_, Fault>>()?;
        self.reader.want(request, known)
    }

    fn read(&mut self, bytes: usize) -> Result<Option<Box<dyn Piece>>, Fault> {
        let Some(piece) = self.reader.read(bytes)? else { return Ok(None) };
        Ok(Some(Box::new(AdaptedPiece { piece, mapping: self.mapping.clone() })))
    }
}

struct AdaptedPiece {
    piece: Box<dyn Piece>,
    mapping: Arc<FieldMapping>,
}

impl Piece for AdaptedPiece {
    fn size(&self) -> usize {
        self.piece.size()
    }

    fn progress(&self) -> u64 {
        self.piece.progress()
    }

    fn decode(self: Box<Self>) -> Decoded {
        let Decoded { input, broken, fault } = self.piece.decode();
        Decoded { input: Arc::new(AdaptedInput { input, mapping: self.mapping }), broken, fault }
    }
}

struct AdaptedInput {
    input: Arc<dyn Input>,
    mapping: Arc<FieldMapping>,
}

impl Input for AdaptedInput {
    fn rows(&self) -> u32 {
        self.input.rows()
    }

    fn column(&self, field: usize, rows: &Selection) -> Column {
        let (ty, folder_value) = &self.mapping.fields[field];
        if let Some(value) = folder_value {
            return value.repeat(rows.len());
        }
        let own = self.input.column(field, rows);
        // The types differ only where files meet as `json`, which holds any value.
        if own.ty == *ty { own } else { convert::widen(&own, *ty, &mut Vec::new()) }
    }

    fn record(&self, row: u32) -> String {
        let mut record = self.input.record(row);
        for Partition { name, value } in &self.mapping.partitions {
            if json::member(&record, name).is_some() {
                continue;
            }
            record.pop();
            let comma = if record == "{" { "" } else { "," };
            let value = value.as_deref().map_or("null".into(), json::quoted);
            record += &format!("{comma}{}:{value}}}", json::quoted(name));
        }
        record
    }

    fn fingerprint(&self, row: u32, give: &mut dyn FnMut(&[u8])) {
        self.input.fingerprint(row, give);
    }

    fn id(&self, row: u32) -> RecordId {
        self.input.id(row)
    }

    fn unparsed(&self, row: u32) -> Option<String> {
        self.input.unparsed(row)
    }

    fn origin(&self) -> Option<&Origin> {
        self.input.origin()
    }

    fn lines(&self) -> u64 {
        self.input.lines()
    }

    fn line(&self, row: u32) -> Option<u64> {
        self.input.line(row)
    }

    fn stranger(&self, row: u32, columns: &[Field]) -> Option<String> {
        self.input.stranger(row, columns)
    }

    fn has_field(&self, field: usize, rows: Range<u32>) -> bool {
        self.mapping.fields[field].1.is_some() || self.input.has_field(field, rows)
    }
}
