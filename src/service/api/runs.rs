//! The routes that list, show, start, cancel and replay runs.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use weir_runtime::{Fault, Reason};

use super::pages::Paging;
use super::{ApiError, ApiResult, ErrorBody, Routes, ServiceState, blocking};
use crate::history::{ErrorRowJson, RunJson};
use crate::repair::{EditedRows, Replay};
use crate::service::{Service, queue};
use crate::{Error, Options};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_runs, start_run))
        .routes(routes!(show_run))
        .routes(routes!(cancel_run))
        .routes(routes!(replay_run))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct RunPath {
    pub app: String,
    pub run: i64,
}

#[derive(Serialize, ToSchema)]
struct RunPage {
    runs: Vec<RunJson>,
    more: bool,
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct RunNumber {
    run: i64,
}

type Accepted = (StatusCode, Json<RunNumber>);

fn accepted(run: i64) -> Accepted {
    (StatusCode::ACCEPTED, Json(RunNumber { run }))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct StartRequest {
    #[schema(value_type = Object)]
    params: Map<String, Value>,
    flow: Option<String>,
    dry_run: bool,
    restart: bool,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct ReplayRequest {
    #[schema(value_type = Object)]
    params: Map<String, Value>,
    #[schema(value_type = Option<Vec<ErrorRowJson>>)]
    rows: Option<Vec<Map<String, Value>>>,
    force: bool,
}

/// An empty body asks for the defaults.
fn parse_body<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, Error> {
    if bytes.is_empty() {
        return Ok(T::default());
    }
    serde_json::from_slice(bytes).map_err(|why| Error::usage(format!("the body is not as expected: {why}")))
}

/// Params as `--param` would give them.
fn as_texts(params: Map<String, Value>) -> Vec<(String, String)> {
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    params.into_iter().map(|(name, value)| (name, text(value))).collect()
}

impl Service {
    /// Returns once the run has its number.
    fn start(&self, name: &str, options: Options, replay: Option<Replay>) -> ApiResult<Accepted> {
        let (hosted, version) = self.loaded_app(name)?;
        if !self.is_ready() {
            return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, "the service is draining".into()));
        }
        if !hosted.is_running() && queue::room_for_files(&self.loads()) == 0 {
            let why = "the service is near its limit on open files; ask again when other runs have ended";
            return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, why.into()));
        }
        let Some(started) = hosted.start(version, options, replay)? else {
            return Err(ApiError(StatusCode::CONFLICT, format!("`{name}` is already running")));
        };
        let run = started.recv().map_err(|_| Fault::new("the run ended with no outcome"))??;
        Ok(accepted(run))
    }
}

/// List runs, newest first
#[utoipa::path(
    get,
    path = "/api/apps/{app}/runs",
    params(("app" = String, Path), Paging),
    responses((status = OK, description = "Done", body = RunPage), ErrorBody),
)]
async fn list_runs(
    State(service): ServiceState,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<RunPage>> {
    blocking(move || {
        let (hosted, version) = service.loaded_app(&name)?;
        let newest = paging.cursor()?.map(|(run, _)| run as i64);
        let records = hosted.runs(&version, newest, paging.limit() + 1)?;
        let next = records.get(paging.limit()).map(|record| record.run.to_string());
        let runs = records.iter().take(paging.limit()).map(RunJson::of).collect();
        Ok(Json(RunPage { runs, more: next.is_some(), next }))
    })
    .await
}

/// Start a run; 409 if one is going on
#[utoipa::path(
    post,
    path = "/api/apps/{app}/runs",
    params(("app" = String, Path)),
    request_body = Option<StartRequest>,
    responses((status = ACCEPTED, description = "Done", body = RunNumber), ErrorBody),
)]
async fn start_run(State(service): ServiceState, Path(name): Path<String>, body: Bytes) -> ApiResult<Accepted> {
    let StartRequest { params, flow, dry_run, restart } = parse_body(&body)?;
    let mut options = Options { params: as_texts(params), flow, dry_run, ..Options::default() };
    options.settings.restart = restart;
    blocking(move || service.start(&name, options, None)).await
}

/// Show a run, with live counts while it runs
#[utoipa::path(
    get,
    path = "/api/apps/{app}/runs/{run}",
    params(RunPath),
    responses((status = OK, description = "Done", body = RunJson), ErrorBody),
)]
async fn show_run(State(service): ServiceState, Path(path): Path<RunPath>) -> ApiResult<Json<RunJson>> {
    blocking(move || {
        let (_, record) = service.run_of(&path.app, path.run)?;
        Ok(Json(RunJson::of(&record)))
    })
    .await
}

/// Cancel a run
#[utoipa::path(
    post,
    path = "/api/apps/{app}/runs/{run}/cancel",
    params(RunPath),
    responses((status = ACCEPTED, description = "Done", body = RunNumber), ErrorBody),
)]
async fn cancel_run(State(service): ServiceState, Path(RunPath { app, run }): Path<RunPath>) -> ApiResult<Accepted> {
    if !service.hosted_app(&app)?.cancel(Some(run), Reason::Requested) {
        return Err(ApiError(StatusCode::CONFLICT, format!("run {run} of `{app}` is not running in this service")));
    }
    Ok(accepted(run))
}

/// Replay the waiting error rows, or just `rows` as they are given; with `force`, even where that may be unsafe
#[utoipa::path(
    post,
    path = "/api/apps/{app}/runs/{run}/replay",
    params(RunPath),
    request_body = Option<ReplayRequest>,
    responses((status = ACCEPTED, description = "Done", body = RunNumber), ErrorBody),
)]
async fn replay_run(State(service): ServiceState, Path(path): Path<RunPath>, body: Bytes) -> ApiResult<Accepted> {
    let ReplayRequest { params, rows, force } = parse_body(&body)?;
    let edited = rows.map(EditedRows::of).transpose().map_err(Error::Usage)?;
    blocking(move || {
        let (version, _) = service.run_of(&path.app, path.run)?;
        let Some(replay) = Replay::plan(&version.history, Some(path.run), edited)? else {
            return Err(ApiError(StatusCode::CONFLICT, "no error row waits for a replay".into()));
        };
        let mut options = Options { params: as_texts(params), ..Options::default() };
        options.settings.force = force;
        service.start(&path.app, options, Some(replay))
    })
    .await
}
