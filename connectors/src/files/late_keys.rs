//! Finds the keys that the first record of a JSON source lacks, for a target that makes a column of each.
//!
//! That takes a pass over the files, so it is done only when such a target asks. The source is bound before its
//! targets, so the flow is then bound once more.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use weir_expr::same_name;
use weir_runtime::config::Node;
use weir_runtime::source::{Field, Schema};
use weir_runtime::target::Layout;
use weir_runtime::{Binder, Stage, locked};

use super::header::MOST_COLUMNS;
use super::json::folded;
use super::readings::Readings;
use super::source_file::SourceFile;

#[derive(Default)]
struct Demand {
    /// The fields of the first record, if the flow's source is files that may have more.
    first_fields: Option<Vec<Field>>,
    is_wanted: bool,
}

fn demand(binder: &mut Binder) -> Arc<Mutex<Demand>> {
    binder.resource("the keys of later records", Mutex::default)
}

/// For a target that makes its own columns: asks for a field for every key, if it takes the source's whole records.
pub(crate) fn ask_for_late_keys(node: &Node, binder: &mut Binder, layout: &Layout) {
    if node.get("fields").is_some() || layout.block == "errors" || binder.environment.stage != Stage::Bind {
        return;
    }
    let demand = demand(binder);
    let demand = &mut *locked(&demand);
    // The groups of an `aggregate` have other fields.
    let is_written = |field: &Field| layout.columns.iter().any(|column| same_name(&column.name, &field.name));
    if !demand.is_wanted && demand.first_fields.as_ref().is_some_and(|fields| fields.iter().all(is_written)) {
        demand.is_wanted = true;
        binder.look_ahead();
    }
}

/// For a flow's source, whose schema is open and whose files can be read twice: whether a target has asked.
pub(super) fn are_wanted(binder: &mut Binder, schema: &Schema) -> bool {
    let demand = demand(binder);
    let demand = &mut *locked(&demand);
    demand.first_fields = Some(schema.fields.clone());
    demand.is_wanted
}

/// Adds the fields that only later records have, in the order in which they first come.
pub(super) fn add(schema: &mut Schema, files: &[SourceFile], readings: &Readings) {
    let mut known: HashSet<String> = schema.fields.iter().map(|field| folded(&field.name)).collect();
    // A file that cannot be read fails the flow when its turn comes.
    for reader in files.iter().filter_map(|file| readings.open(file).ok()) {
        for field in reader.all_fields() {
            if schema.fields.len() < MOST_COLUMNS && known.insert(folded(&field.name)) {
                schema.fields.push(field);
            }
        }
    }
}
