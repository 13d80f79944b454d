//! `insert`, `update`, `upsert` and `delete`.

use weir_expr::{Formula, same_name};
use weir_runtime::config::{Diagnostic, Flat, Node, Placed, Setting, Shape, Spec};
use weir_runtime::target::TargetCommon;
use weir_runtime::{Binder, BlockKind, Role, settings, words};

use super::engine::DbColumn;
use super::table::{self, KeyChoice};
use super::target::table_target;

settings! {
    struct StoredAs {
        /// Gives later blocks the stored row under this name, generated id included.
        r#as: Option<String>,
    }
}

settings! {
    pub(super) struct AllowEmpty {
        /// Lets a run with no rows empty the table.
        pub allow_empty: bool,
    }
}

settings! {
    #[allow(dead_code, reason = "the keys that blocks share are read by their own structs")]
    pub(super) struct Insert {
        stored: Flat<StoredAs>,
        /// Empties the table first.
        pub replace: Option<Placed<bool>>,
        empty: Flat<AllowEmpty>,
    }
}

words! {
    pub(super) enum MissingRow { Error = "error", Ignore = "ignore" }
}

settings! {
    #[allow(dead_code, reason = "the keys that blocks share are read by their own structs")]
    pub(super) struct Update {
        stored: Flat<StoredAs>,
        /// What a key with no row is. Default: `error`.
        pub missing: Option<MissingRow>,
    }
}

settings! {
    #[allow(dead_code, reason = "the keys that blocks share are read by their own structs")]
    pub(super) struct Upsert {
        stored: Flat<StoredAs>,
        /// Deletes the rows that no record named, if every record of the source has reached the flow's blocks and none was set aside.
        pub delete_missing: Option<Placed<bool>>,
        /// The share of the table that `delete_missing` may delete, such as `80%`. Default: half, if it has over 100 rows.
        pub allow_deleted: Option<Placed<String>>,
        empty: Flat<AllowEmpty>,
    }
}

pub(super) static INSERT: BlockKind = BlockKind {
    spec: Spec {
        name: "insert",
        doc: "Adds a row to a table, which is made if it is missing.",
        shape: Shape::Target(Some("table"), Insert::KEYS),
        beside: &[],
        example: "insert: {connection: db, table: orders, fields: [id, qty]}",
    },
    bind,
};

pub(super) static UPDATE: BlockKind = BlockKind {
    spec: Spec {
        name: "update",
        doc: "Changes the rows that have the record's key.",
        shape: Shape::Target(Some("table"), Update::KEYS),
        beside: &[],
        example: "update: {connection: db, table: orders, key: [id], fields: [qty], missing: ignore}",
    },
    bind,
};

pub(super) static UPSERT: BlockKind = BlockKind {
    spec: Spec {
        name: "upsert",
        doc: "Changes the rows that have the record's key, or else adds one. The table is made if it is missing.",
        shape: Shape::Target(Some("table"), Upsert::KEYS),
        beside: &[],
        example: "upsert: {connection: db, table: orders, key: [id]}",
    },
    bind,
};

pub(super) static DELETE: BlockKind = BlockKind {
    spec: Spec {
        name: "delete",
        doc: "Deletes the rows that have the record's key, if any do.",
        shape: Shape::Target(Some("table"), StoredAs::KEYS),
        beside: &[],
        example: "delete: {connection: db, table: orders, key: [id]}",
    },
    bind,
};

fn bind(block: &Node, binder: &mut Binder) -> Option<()> {
    let node = block.get(binder.info().name)?;
    let common = TargetCommon::read(node)?;
    let stored_as = StoredAs::read(node)?.r#as;
    if binder.discovery().has_no_records() && common.choice.fields.is_none() && !AllowEmpty::read(node)?.allow_empty {
        // No row will come, and a table made now would lack its columns.
        if let Some(name) = &stored_as {
            binder.define_row(name, None);
        }
        return Some(());
    }
    let columns = columns_with_key(node, binder)?;
    let mut writer = binder.writer(&table::KIND, node, columns, Role::Target);
    if let Some(name) = &stored_as {
        if let Some(batch) = &common.batch {
            let message = "`batch` cannot be used with `as`, which needs each row stored at once";
            binder.note(Diagnostic::error(&batch.at, message));
        }
        let target = writer.as_ref().and_then(|writer| table_target(&**writer.target()));
        let fields: Option<Vec<_>> =
            target.map(|target| target.write.table.columns.iter().map(DbColumn::field).collect());
        let slots = binder.define_row(name, fields.as_deref());
        writer.as_mut()?.keep_stored_row(slots);
    }
    binder.push(writer?)
}

/// The columns that a block writes. Its key need not be listed under `fields` too.
pub(super) fn columns_with_key(node: &Node, binder: &mut Binder) -> Option<Vec<(String, Formula)>> {
    let mut columns = binder.columns(node);
    for name in KeyChoice::read(node)?.names().iter().rev() {
        if !columns.iter().any(|(known, _)| same_name(known, name)) {
            columns.insert(0, (name.value.clone(), binder.named_field(name, &name.at)?));
        }
    }
    Some(columns)
}
