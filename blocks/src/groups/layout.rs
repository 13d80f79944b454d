//! What an `aggregate` works out, and how its rows, groups and results are packed as bytes.

use weir_expr::{Column, RowCodec, Type, varint};
use weir_runtime::source::Field;

use super::collection::CollectionSpec;
use super::table::{GroupState, Summaries};

pub(crate) struct Layout {
    /// Of no groups.
    pub(super) summaries: Summaries,
    pub(super) collections: Vec<CollectionSpec>,
    /// The types of a row: `by`, a value for each summary and each collection, and the start and end of a window.
    pub(super) inputs: Vec<Type>,
    /// The fields of a group.
    pub fields: Vec<Field>,
    pub(super) rows: RowCodec,
    pub(super) results: RowCodec,
    states: RowCodec,
}

impl Layout {
    /// `inputs` lacks the types of the window.
    pub fn new(summaries: Summaries, collections: Vec<CollectionSpec>, mut inputs: Vec<Type>) -> Layout {
        inputs.extend(summaries.edges.iter().map(|edge| edge.ty));
        let mut fields: Vec<Field> = summaries.all().map(|summary| Field::new(&summary.name, summary.ty)).collect();
        for collection in &collections {
            fields.insert(collection.place, Field::new(&collection.name, collection.collect.ty()));
        }
        Layout {
            rows: RowCodec::new(inputs.clone()),
            results: RowCodec::new(fields.iter().map(|field| field.ty).collect()),
            states: RowCodec::new(summaries.state_columns().iter().map(|column| column.ty).collect()),
            summaries,
            collections,
            inputs,
            fields,
        }
    }

    pub(super) fn has_window(&self) -> bool {
        !self.summaries.edges.is_empty()
    }

    /// The window's start, among the columns of some rows.
    pub(super) fn starts<'a>(&self, columns: &'a [Column]) -> Option<&'a Column> {
        columns.get(self.inputs.len() - self.summaries.edges.len())
    }

    /// The columns that tell the groups of some rows apart.
    pub(super) fn key_columns<'a>(&self, columns: &'a [Column]) -> Vec<&'a Column> {
        columns[..self.summaries.by.len()].iter().chain(self.starts(columns)).collect()
    }

    /// Gives each group's place, and its state as a row of bytes.
    pub(super) fn pack_groups<E>(
        &self,
        state: &GroupState,
        mut give: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let columns = state.summaries.state_columns();
        let writer = self.states.writer(&columns);
        let mut row = Vec::new();
        for at in 0..state.len() {
            row.clear();
            writer.write(at, &mut row);
            for collection in &state.collections {
                varint::write_bytes(&collection[at], &mut row);
            }
            give(at, &row)?;
        }
        Ok(())
    }

    pub(super) fn unpack_groups(&self, mut rows: Vec<&[u8]>) -> GroupState {
        let summaries = self.summaries.with_state(&self.states.read(&mut rows), rows.len());
        let next_collection = |_| rows.iter_mut().map(|row| varint::read_bytes(row).to_vec()).collect();
        GroupState { summaries, collections: self.collections.iter().map(next_collection).collect() }
    }
}

/// Gives the place of each row of some columns, and its bytes.
pub(super) fn pack_rows<E>(
    codec: &RowCodec,
    columns: &[Column],
    mut give: impl FnMut(usize, &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let writer = codec.writer(columns);
    let mut row = Vec::new();
    for at in 0..columns.first().map_or(0, Column::len) {
        row.clear();
        writer.write(at, &mut row);
        give(at, &row)?;
    }
    Ok(())
}
