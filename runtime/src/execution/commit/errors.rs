//! Error rows: keeping them, and giving them to the flow's `errors: {to}`.

use std::sync::Arc;

use weir_expr::{Column, Type, find_name, json, same_name};

use super::parts::RowKind;
use super::{Committer, Stopped};
use crate::base::record_id::{FileId, RowOrigin};
use crate::base::{Fault, Field};
use crate::planning::{Plan, Role};
use crate::store::ErrorRow;
use crate::traits::effects::{Effect, Effects};
use crate::traits::{Chunk, ErrorRowInput, Position};

impl Committer {
    /// A record as an error row of a block.
    pub(super) fn error_row(&self, chunk: &Chunk, row: u32, block: u32, reason: &str, kind: RowKind) -> ErrorRow {
        let input = &chunk.input;
        ErrorRow {
            flow: self.run.state_store.flow.clone(),
            task: self.run.task,
            block: self.run.plan.label(block).to_owned(),
            record: chunk.record_number(row),
            file: input.origin_of(row).map(|origin| origin.shown.to_string()),
            line: input.line(row).map(|line| chunk.numbering.line + line),
            reason: self.run.environment.secrets.scrub(reason),
            fields: input.record(row),
            unparsed: input.unparsed(row),
            is_group: kind == RowKind::Groups,
            id: input.id(row),
            key: input.key(row),
        }
    }

    /// The error rows up to `cut` in order, with those of batches that were refused.
    pub(super) fn error_rows(
        &self,
        chunk: &Chunk,
        effects: &Effects,
        late_refusals: Vec<Effect<ErrorRow>>,
        cut: Position,
        kind: RowKind,
    ) -> Vec<Effect<ErrorRow>> {
        let mut errors = Vec::new();
        for &Effect { at, block, ref what } in effects.errors.iter().take_while(|error| error.at <= cut) {
            errors.push(Effect { at, block, what: self.error_row(chunk, at.row, block, what, kind) });
        }
        errors.extend(late_refusals.into_iter().filter(|refused| refused.at <= cut));
        errors.sort_by_key(|error| error.at);
        errors
    }

    /// Counts and keeps error rows. Returns those that are to be published too.
    pub(super) fn keep_errors(&mut self, errors: Vec<Effect<ErrorRow>>) -> Result<Vec<ErrorRow>, Fault> {
        let mut to_forward = Vec::new();
        for Effect { block, what: row, .. } in errors {
            if let Some(observer) = &mut self.run.observer
                && !row.is_group
                && !observer.rejected(&row)
            {
                continue;
            }
            let file = FileId::of(row.file.as_deref());
            let origin = RowOrigin { record: row.record, id: row.id, is_group: row.is_group, file };
            self.positions.reject(origin, |at| self.run.plan.is_replayed_to(at));
            if let Some(calls) = &self.run.context.calls {
                calls.reject(origin);
            }
            if let Some(cursor) = &mut self.run.cursor {
                cursor.reject(row.record);
            }
            self.run.counters.count_error(block);
            if self.run.plan.errors_to.is_some() {
                to_forward.push(row.clone());
            }
            self.run.log.error_row(row)?;
        }
        Ok(to_forward)
    }

    /// Gives error rows to the flow's `errors: {to}`.
    pub(super) fn forward_errors(&mut self, mut rows: Vec<ErrorRow>) -> Result<(), Stopped> {
        if rows.is_empty() {
            return Ok(());
        }
        let plan = self.run.plan.clone();
        let Some(body) = &plan.errors_to else { return Ok(()) };
        // No column holds a row that did not parse, or a key that the first record lacked, so they go with the message.
        let may_lack_keys = plan.schema().is_open && wants_whole_errors(&plan, &body.fields);
        let message = |row: &ErrorRow| {
            let mut rest = row.unparsed.clone();
            if rest.is_none() && may_lack_keys && !row.is_group {
                rest =
                    members_besides(&row.fields, &body.fields).map(|members| format!("its other keys are {members}"));
            }
            Some(rest.map_or(row.message(), |text| format!("{}: {text}", row.message())))
        };
        let messages = Column::of_texts(Type::Text, rows.iter().map(message).collect());
        // A group's fields are not the source's, and its message has them.
        for row in rows.iter_mut().filter(|row| row.is_group) {
            row.fields = "{}".into();
        }
        let fields = body.fields.clone();
        let mut chunk = self.derived_chunk(ErrorRowInput {
            known: fields.len(),
            fields,
            rows,
            value_format: Default::default(),
            origin: None,
        });
        chunk.set(plan.error_slot, Arc::new(messages));
        chunk.is_error_rows = true;
        self.run_derived(chunk, body.pipeline, RowKind::ErrorRows)
    }
}

/// Whether `errors: {to}` has fixed columns, and no `fields` that leaves some of the record out on purpose.
fn wants_whole_errors(plan: &Plan, fields: &[Field]) -> bool {
    let outlet = plan.outlets.iter().find(|outlet| outlet.role() == Some(Role::Errors));
    let Some(target) = outlet.and_then(|outlet| outlet.target()) else { return false };
    let has_column = |field: &Field| target.columns().iter().any(|column| same_name(&column.name, &field.name));
    !target.takes_any_key() && plan.takes_every_field && fields.iter().all(has_column)
}

/// The members of a record that none of `fields` takes, as an object, if it has any.
fn members_besides(record: &str, fields: &[Field]) -> Option<String> {
    let mut members = Vec::new();
    json::members(record.as_bytes(), 0, 0, |key, value| members.push((json::unquote(&record[key]), &record[value])))
        .ok()?;
    let keys = members.iter().map(|(key, _)| &**key);
    let taken: Vec<usize> = fields.iter().filter_map(|field| find_name(keys.clone(), &field.name)).collect();
    let others = members.iter().enumerate().filter(|(at, _)| !taken.contains(at));
    let others: Vec<(&str, &str)> = others.map(|(_, (key, value))| (&**key, *value)).collect();
    (!others.is_empty()).then(|| json::object(others))
}
