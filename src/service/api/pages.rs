//! The routes that give a run's log and error rows, a page at a time.

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::runs::RunPath;
use super::{ApiResult, ErrorBody, Routes, ServiceState, blocking};
use crate::Error;
use crate::history::{EntryJson, ErrorRowJson, History, LogFilter, RunRecord, entry_json, time_json};

/// A page ends early once its rows take up this much.
const MOST_BYTES: usize = 4 << 20;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(read_log)).routes(routes!(read_error_rows))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The `next` of the page before.
    after: Option<String>,
    /// From 1 to 1000. Default: 100.
    limit: Option<usize>,
}

impl Paging {
    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// The two numbers of a cursor such as `4096.12`; the second may be left out.
    pub fn cursor(&self) -> Result<Option<(u64, usize)>, Error> {
        let Some(text) = &self.after else { return Ok(None) };
        let (first, second) = text.split_once('.').unwrap_or((text, "0"));
        match (first.parse(), second.parse()) {
            (Ok(first), Ok(second)) => Ok(Some((first, second))),
            _ => Err(Error::usage("`after` must be the `next` of an earlier page")),
        }
    }

    fn is_full(&self, items: usize, bytes: usize) -> bool {
        items == self.limit() || bytes > MOST_BYTES
    }
}

#[derive(Default, Serialize, ToSchema)]
struct LogPage {
    #[schema(value_type = Vec<EntryJson>)]
    entries: Vec<Value>,
    /// Why parts of the log could not be read.
    damage: Vec<String>,
    /// Whether entries older than `keep` have been removed.
    trimmed: bool,
    /// Always given, so that a live run can be followed.
    next: String,
    /// Whether `next` has anything yet.
    more: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RowFilter {
    /// Only this flow's.
    flow: Option<String>,
    /// Only those of the block with this label.
    block: Option<String>,
}

#[derive(Default, Serialize, ToSchema)]
struct ErrorRowPage {
    #[schema(value_type = Vec<ErrorRowJson>)]
    rows: Vec<Value>,
    /// Why some rows could not be read.
    damage: Vec<String>,
    next: Option<String>,
    more: bool,
}

/// Read the batch log
#[utoipa::path(
    get,
    path = "/api/apps/{app}/runs/{run}/log",
    params(RunPath, Paging, LogFilter),
    responses((status = OK, description = "Done", body = LogPage), ErrorBody),
)]
async fn read_log(
    State(service): ServiceState,
    Path(path): Path<RunPath>,
    Query(paging): Query<Paging>,
    Query(filter): Query<LogFilter>,
) -> ApiResult<Json<LogPage>> {
    blocking(move || {
        let (version, _) = service.run_of(&path.app, path.run)?;
        Ok(Json(log_page(&version.history, path.run, &paging, &filter)?))
    })
    .await
}

/// Read the error rows
#[utoipa::path(
    get,
    path = "/api/apps/{app}/runs/{run}/errors",
    params(RunPath, Paging, RowFilter),
    responses((status = OK, description = "Done", body = ErrorRowPage), ErrorBody),
)]
async fn read_error_rows(
    State(service): ServiceState,
    Path(path): Path<RunPath>,
    Query(paging): Query<Paging>,
    Query(filter): Query<RowFilter>,
) -> ApiResult<Json<ErrorRowPage>> {
    blocking(move || {
        let (version, record) = service.run_of(&path.app, path.run)?;
        Ok(Json(error_row_page(&version.history, &record, &paging, &filter)?))
    })
    .await
}

/// The cursor is a frame's offset, and how many of its entries have been given.
fn log_page(history: &History, run: i64, paging: &Paging, filter: &LogFilter) -> Result<LogPage, Error> {
    let (first_frame, given_before) = paging.cursor()?.unwrap_or_default();
    let mut frames = history.store.log(&history.app, run);
    frames.offset = first_frame;
    let mut page = LogPage::default();
    let mut bytes = 0;
    while let Some(frame) = frames.next() {
        let frame = match frame {
            Ok(frame) => frame,
            Err(fault) => {
                page.damage.push(fault.message);
                continue;
            }
        };
        let start = frames.last_offset;
        // The frame that the cursor names may have been removed since.
        let skipped = if start == first_frame { given_before } else { 0 };
        for (at, entry) in entry_json(&frame, &time_json(frame.time), filter).enumerate().skip(skipped) {
            if paging.is_full(page.entries.len(), bytes) {
                return Ok(LogPage { trimmed: frames.has_skipped, next: format!("{start}.{at}"), more: true, ..page });
            }
            bytes += entry.message.len();
            page.entries.push(json!(entry));
        }
    }
    Ok(LogPage { trimmed: frames.has_skipped, next: frames.offset.to_string(), ..page })
}

/// The cursor is how many of the run's rows have been passed, whether the filter took them or not.
fn error_row_page(
    history: &History,
    record: &RunRecord,
    paging: &Paging,
    filter: &RowFilter,
) -> Result<ErrorRowPage, Error> {
    let (passed, _) = paging.cursor()?.unwrap_or_default();
    let allows = |wanted: &Option<String>, name: &str| wanted.as_deref().is_none_or(|wanted| wanted == name);
    let mut page = ErrorRowPage::default();
    let mut bytes = 0;
    for (at, stored) in history.error_rows(record)?.enumerate().skip(passed as usize) {
        match stored {
            Err(fault) => page.damage.push(fault.message),
            Ok(stored) if allows(&filter.flow, &stored.row.flow) && allows(&filter.block, &stored.row.block) => {
                if paging.is_full(page.rows.len(), bytes) {
                    return Ok(ErrorRowPage { next: Some(at.to_string()), more: true, ..page });
                }
                bytes += stored.row.fields.len();
                page.rows.push(json!(stored.to_json()));
            }
            Ok(_) => {}
        }
    }
    Ok(page)
}
