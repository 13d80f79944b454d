//! Configures and discovers a table of versions.

use std::sync::Arc;

use weir_expr::Type;
use weir_runtime::config::{Diagnostic, FormulaText, Node, Placed, Setting};
use weir_runtime::source::Field;
use weir_runtime::target::{Target, TargetConfig, TargetKind, TargetOutline, TargetSchema};
use weir_runtime::{Discovery, Variables, settings};

use super::Versioning;
use crate::database::engine::{DbColumn, Write};
use crate::database::table::{self, TableConfig};
use crate::database::target::TableTarget;

settings! {
    pub(super) struct Scd2 {
        /// The time from which the record's values hold.
        pub at: FormulaText,
        /// The column for the time at which a version starts. Default: `valid_from`.
        from: Option<String>,
        /// The column for the time at which it ends, which is null in the current version. Default: `valid_to`.
        to: Option<String>,
    }
}

impl Scd2 {
    pub fn start_column(&self) -> &str {
        self.from.as_deref().unwrap_or("valid_from")
    }

    pub fn end_column(&self) -> &str {
        self.to.as_deref().unwrap_or("valid_to")
    }
}

pub(super) static KIND: TargetKind =
    TargetKind { selector: table::KIND.selector, doc: table::KIND.doc, keys: table::KIND.keys, configure };

struct VersionsConfig {
    settings: Scd2,
    table: TableConfig,
}

fn configure(node: &Node, _: &str, _: &mut Vec<Diagnostic>) -> Option<Box<dyn TargetConfig>> {
    let settings = Scd2::read(node)?;
    let start = Placed { value: settings.start_column().to_owned(), at: settings.place.clone() };
    Some(Box::new(VersionsConfig { table: TableConfig::for_versions(node, start)?, settings }))
}

impl TargetConfig for VersionsConfig {
    /// The last of the schema's columns is the start.
    fn discover(&self, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
        let time = schema.columns.last()?;
        let columns = [schema.columns, &[Field::new(self.settings.end_column(), time.ty)]].concat();
        let mut origins = schema.origins.to_vec();
        origins.extend(schema.origins.last());
        let with_end = TargetSchema { columns: &columns, origins: &origins, ..*schema };
        let mut target = self.table.target(discovery, &with_end)?;
        compare_in_column_types(&mut target);
        if let Err(mistake) = self.check_times(&target, time.ty) {
            return discovery.report(mistake);
        }
        // No record gives the end.
        target.fields.pop();
        let versioning = Versioning::new(target.session.engine(), &target.write, &target.row_key);
        target.versioning = Some(Arc::new(versioning));
        Some(Arc::new(target))
    }

    fn outline(&self, variables: &Variables) -> TargetOutline {
        self.table.outline(variables)
    }
}

/// Other blocks pass text on to a column that has special values, such as `infinity`. Here it must be compared.
fn compare_in_column_types(target: &mut TableTarget) {
    let mut write = Write::clone(&target.write);
    for (field, column) in target.fields.iter_mut().zip(&mut write.columns) {
        field.ty = column.ty;
        column.is_plain = write.table.columns.iter().any(|own| own.name == column.name && own.is_plain);
    }
    target.write = Arc::new(write);
}

impl VersionsConfig {
    fn check_times(&self, target: &TableTarget, given: Type) -> Result<(), Diagnostic> {
        let shown = &target.shown;
        let mistake = |message: String| Diagnostic::error(&self.settings.at.at, message);
        let (start, end) = match &target.write.columns[..] {
            [.., start, end] if target.left_out.iter().all(|name| name != self.settings.end_column()) => (start, end),
            _ => return Err(mistake(format!("the column `{}` of {shown} is computed", self.settings.end_column()))),
        };
        if !keeps_order(start, given) {
            let message = format!("`at` is {given}, which has no order in the column `{}` of {shown}", start.name);
            return Err(mistake(message).help("make it a date, a timestamp or a number, and give the column that type"));
        }
        if start.ty != end.ty {
            let message = format!("in {shown}, `{}` is {} but `{}` is {}", start.name, start.ty, end.name, end.ty);
            return Err(mistake(message).help("give both columns one type"));
        }
        if end.is_required {
            let message = format!("the column `{}` of {shown} cannot be null, as it is in a current version", end.name);
            return Err(mistake(message).help("let the column take nulls"));
        }
        Ok(())
    }
}

/// Whether values of type `given` are ordered in the column as they are meant to be.
fn keeps_order(column: &DbColumn, given: Type) -> bool {
    match column.ty {
        // SQLite's tables often hold times as text.
        Type::Text => given == Type::Text || given == Type::Date,
        ty => ty.is_time() || ty.is_number(),
    }
}
