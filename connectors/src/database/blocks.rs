//! `insert`, `update`, `upsert` and `delete`.

use weir_runtime::config::{Diagnostic, Key, Node, Shape, Spec};
use weir_runtime::{Binder, BlockKind, Role};

use super::engine::DbColumn;
use super::table::{self, table_target};

const AS: Key =
    Key::optional("as", Shape::Text, "Gives later blocks the stored row under this name, generated id included.");
const ALLOW_EMPTY: Key = Key::optional("allow_empty", Shape::Flag, "Lets a run with no rows empty the table.");

pub(super) static INSERT: BlockKind = BlockKind {
    spec: Spec {
        name: "insert",
        doc: "Adds a row to a table, which is made if it is missing.",
        shape: Shape::Target(
            Some("table"),
            &[AS, Key::optional("replace", Shape::Flag, "Empties the table first."), ALLOW_EMPTY],
        ),
        beside: &[],
        example: "insert: {connection: db, table: orders, fields: [id, qty]}",
    },
    bind,
};

pub(super) static UPDATE: BlockKind = BlockKind {
    spec: Spec {
        name: "update",
        doc: "Changes the rows that have the record's key.",
        shape: Shape::Target(
            Some("table"),
            &[
                AS,
                Key::optional(
                    "missing",
                    Shape::Word(&["error", "ignore"]),
                    "What a key with no row is. Default: `error`.",
                ),
            ],
        ),
        beside: &[],
        example: "update: {connection: db, table: orders, key: [id], fields: [qty], missing: ignore}",
    },
    bind,
};

pub(super) static UPSERT: BlockKind = BlockKind {
    spec: Spec {
        name: "upsert",
        doc: "Changes the rows that have the record's key, or else adds one. The table is made if it is missing.",
        shape: Shape::Target(
            Some("table"),
            &[
                AS,
                Key::optional(
                    "delete_missing",
                    Shape::Flag,
                    "Deletes the rows that no record named, if every record of the source has reached the flow's blocks and none was set aside.",
                ),
                Key::optional(
                    "allow_deleted",
                    Shape::Text,
                    "The share of the table that `delete_missing` may delete, such as `80%`. Default: half, if it has over 100 rows.",
                ),
                ALLOW_EMPTY,
            ],
        ),
        beside: &[],
        example: "upsert: {connection: db, table: orders, key: [id]}",
    },
    bind,
};

pub(super) static DELETE: BlockKind = BlockKind {
    spec: Spec {
        name: "delete",
        doc: "Deletes the rows that have the record's key, if any do.",
        shape: Shape::Target(Some("table"), &[AS]),
        beside: &[],
        example: "delete: {connection: db, table: orders, key: [id]}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = node.get(binder.info().name)?;
    if binder.discovery().has_no_records() && settings.get("fields").is_none() && !settings.flag("allow_empty") {
        // No row will come, and a table made now would lack its columns.
        settings.text("as").map(|name| binder.define_row(name, None));
        return Some(());
    }
    let mut columns = binder.columns(settings);
    // The key need not be listed under `fields` too.
    for (name, item) in settings.list("key").iter().filter_map(|item| Some((item.as_text()?, item))).rev() {
        if !columns.iter().any(|(known, _)| weir_expr::same_name(known, name)) {
            columns.insert(0, (name.to_owned(), binder.named_field(name, &item.at)?));
        }
    }
    let mut writer = binder.writer(&table::KIND, settings, columns, Role::Target);
    if let Some(name) = settings.text("as") {
        if settings.get("batch").is_some() {
            binder.note(Diagnostic::error(
                settings.place_of("batch"),
                "`batch` cannot be used with `as`, which needs each row stored at once",
            ));
        }
        let target = writer.as_ref().and_then(|writer| table_target(&**writer.target()));
        let fields: Option<Vec<_>> =
            target.map(|target| target.write.table.columns.iter().map(DbColumn::field).collect());
        let slots = binder.define_row(name, fields.as_deref());
        writer.as_mut()?.keep_stored_row(slots);
    }
    binder.push(writer?)
}
