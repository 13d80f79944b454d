//! Error rows on their way through a user's editor or spreadsheet: the export, and reading it back.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use serde_json::{Map, Value};
use weir_connectors::files::spreadsheet::{guarded, unguarded};
use weir_expr::json;
use weir_runtime::{ErrorRow, Fault, OrFault};

use crate::history::{History, RunRecord, StoredErrorRow};

/// The columns that come before a row's own.
const OWN: [&str; 8] = ["_run", "_task", "_flow", "_record", "_line", "_block", "_message", "_unparsed"];

/// A row's task, if the file says, and its record.
type RowKey = (Option<u32>, u64);

fn fields_of(row: &ErrorRow) -> Map<String, Value> {
    serde_json::from_str(&row.fields).unwrap_or_default()
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// A field's column, which must not be one of [`OWN`].
fn column_of(field: &str) -> String {
    if OWN.iter().any(|own| own[1..] == *field.trim_start_matches('_')) && field.starts_with('_') {
        format!("_{field}")
    } else {
        field.to_owned()
    }
}

/// Writes the rows that `keeps` takes as one table, with a column for every field that any of them has.
pub(crate) fn export_csv(
    history: &History,
    record: &RunRecord,
    keeps: impl Fn(&StoredErrorRow) -> bool,
    out: &mut dyn Write,
) -> Result<(), crate::Error> {
    let mut names = Map::new();
    for kept in history.error_rows(record)?.flatten().filter(&keeps) {
        names.extend(fields_of(&kept.row).into_iter().map(|(name, _)| (name, Value::Null)));
    }
    let mut table = csv::Writer::from_writer(out);
    let mut line = |cells: Vec<String>| {
        table.write_record(cells.iter().map(|cell| guarded(cell).into_owned())).map_err(|error| {
            match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => std::io::Error::other(format!("{other:?}")),
            }
        })
    };
    line(OWN.map(String::from).into_iter().chain(names.keys().map(|name| column_of(name))).collect())?;
    for StoredErrorRow { run, row, .. } in history.error_rows(record)?.flatten().filter(keeps) {
        let fields = fields_of(&row);
        let line_number = row.line.map_or(String::new(), |line| line.to_string());
        let own = [
            run.to_string(),
            row.task.to_string(),
            row.flow.clone(),
            row.record.to_string(),
            line_number,
            row.block.clone(),
            row.message(),
            row.unparsed.unwrap_or_default(),
        ];
        line(
            own.into_iter()
                .chain(names.keys().map(|name| fields.get(name).map_or(String::new(), |value| cell(value).into())))
                .collect(),
        )?;
    }
    Ok(table.flush()?)
}

struct EditedRow {
    fields: Map<String, Value>,
    unparsed: Option<String>,
    /// Whether its values are a table's cells, which have lost their JSON types.
    is_flat: bool,
}

/// Error rows as a user has edited them.
#[derive(Default)]
pub(crate) struct EditedRows {
    /// The run that they name.
    pub run: Option<i64>,
    rows: BTreeMap<RowKey, EditedRow>,
}

impl EditedRows {
    /// Reads what `weir errors` exported, as CSV or as JSON Lines.
    pub fn read(path: &Path) -> Result<EditedRows, Fault> {
        let mut edited = EditedRows::default();
        weir_connectors::files::read_records(path, &mut |record| {
            let record = serde_json::from_str(&record).or_fault(path.display())?;
            edited.add(record).or_fault(path.display())
        })?;
        Ok(edited)
    }

    /// Takes rows in the form that `weir errors --json` prints.
    pub fn of(records: Vec<Map<String, Value>>) -> Result<EditedRows, String> {
        let mut edited = EditedRows::default();
        for record in records {
            edited.add(record)?;
        }
        Ok(edited)
    }

    fn add(&mut self, mut record: Map<String, Value>) -> Result<(), String> {
        let is_flat = record.contains_key("_record");
        let own = |key: &str| {
            record.get(&format!("{}{key}", if is_flat { "_" } else { "" })).map(cell).filter(|text| !text.is_empty())
        };
        let number = |key: &str| own(key).and_then(|text| text.trim().parse::<u64>().ok());
        let row = number("record")
            .ok_or("a row has no `_record`; edit a file that `weir errors` wrote, and keep its first columns")?;
        let task = number("task").map(|task| task as u32);
        if let Some(run) = number("run") {
            if self.run.is_some_and(|known| known != run as i64) {
                return Err("it holds rows of several runs; replay one run at a time".into());
            }
            self.run = Some(run as i64);
        }
        let unparsed = own("unparsed").map(|text| if is_flat { unguarded(&text) } else { &text }.to_owned());
        let fields = if is_flat {
            record.into_iter().filter(|(name, _)| !OWN.contains(&name.as_str())).collect()
        } else if let Some(Value::Object(fields)) = record.remove("fields") {
            fields
        } else {
            return Err(format!("record {row} has no `fields` object"));
        };
        if self.rows.insert((task, row), EditedRow { fields, unparsed, is_flat }).is_some() {
            return Err(format!("it has record {row} twice"));
        }
        Ok(())
    }

    pub(super) fn keys(&self) -> BTreeSet<RowKey> {
        self.rows.keys().copied().collect()
    }

    pub(super) fn key_of(&self, row: &ErrorRow) -> Option<RowKey> {
        [(Some(row.task), row.record), (None, row.record)].into_iter().find(|key| self.rows.contains_key(key))
    }

    /// Whether it has other values for the row.
    pub(super) fn changes(&self, row: &ErrorRow) -> bool {
        self.apply(row.clone()).is_some_and(|edited| fields_of(&edited) != fields_of(row))
    }

    /// The row with its edited values, if it is among them. One that never parsed stays broken until it is changed.
    pub(super) fn apply(&self, row: ErrorRow) -> Option<ErrorRow> {
        let edited = &self.rows[&self.key_of(&row)?];
        let kept = fields_of(&row);
        let new_text = edited.unparsed.as_ref().filter(|text| Some(*text) != row.unparsed.as_ref());
        if let Some(text) = new_text
            && let Ok(object) = json::validate(text)
            && object.starts_with('{')
        {
            return Some(ErrorRow { fields: object.to_owned(), unparsed: None, ..row });
        }
        let mut fields = if edited.is_flat { typed(&edited.fields, &kept) } else { edited.fields.clone() };
        let has_extra = fields.iter().any(|(name, value)| name.starts_with("_extra") && !value.is_null());
        let is_broken = row.unparsed.is_some() && (has_extra || (fields == kept && edited.unparsed.is_some()));
        if row.unparsed.is_some() && !is_broken {
            // The cells that the line had too many of have been emptied.
            fields.retain(|name, _| !name.starts_with("_extra"));
        }
        let fields = Value::Object(fields).to_string();
        if !is_broken {
            return Some(ErrorRow { fields, unparsed: None, ..row });
        }
        let Some(text) = new_text else { return Some(ErrorRow { fields, ..row }) };
        let reason = match json::validate(text) {
            Err(broken) if text.trim_start().starts_with('{') => {
                format!("the edited text is no JSON: {}", broken.reason)
            }
            _ => row.reason.clone(),
        };
        Some(ErrorRow { fields, unparsed: Some(text.clone()), reason, ..row })
    }
}

/// The kept fields, changed where a cell differs from what was exported.
fn typed(cells: &Map<String, Value>, kept: &Map<String, Value>) -> Map<String, Value> {
    let mut fields = kept.clone();
    for (column, value) in cells {
        let column = unguarded(column);
        let text = cell(value);
        let name = column.strip_prefix('_').filter(|name| column_of(name) == column).unwrap_or(column);
        let value = match (kept.get(name), unguarded(&text)) {
            (Some(old), text) if cell(old) == text => continue,
            (None, "") => continue,
            (_, "") => Value::Null,
            (Some(Value::String(_) | Value::Null) | None, text) => text.into(),
            (_, text) => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        };
        fields.insert(name.to_owned(), value);
    }
    fields
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn map(value: Value) -> Map<String, Value> {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn an_edited_cell_keeps_the_json_type_of_its_field() {
        let kept = map(json!({"n": 1, "code": "7", "note": "x", "same": [1]}));
        let cells = map(json!({"n": "2", "code": "8", "note": "", "same": "[1]", "absent": ""}));
        assert_eq!(typed(&cells, &kept), map(json!({"n": 2, "code": "8", "note": null, "same": [1]})));
    }

    #[test]
    fn rows_must_be_of_one_run_and_come_once() {
        let refusal = |rows: [(u32, u32); 2]| {
            EditedRows::of(rows.map(|(run, record)| map(json!({"run": run, "record": record, "fields": {}}))).into())
                .err()
        };
        assert_eq!(refusal([(1, 1), (1, 2)]), None);
        assert_eq!(refusal([(1, 1), (1, 1)]).unwrap(), "it has record 1 twice");
        assert!(refusal([(1, 1), (2, 2)]).unwrap().contains("several runs"));
    }
}
