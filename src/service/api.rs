//! The service's routes.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use weir_runtime::{Fault, OrFault, Reason, locked};

use super::hosted::Hosted;
use super::loaded::Loaded;
use super::pages::{self, Paging};
use super::{Access, Service, console, guard, openapi, queue};
use crate::history::{LogFilter, exact, names_a_secret};
use crate::repair::{Mended, Replay};
use crate::{Error, Options, RunRecord, metrics};

const MOST_BODY_BYTES: usize = 1 << 20;
/// How many runs an app's trend shows.
const TREND: usize = 20;

pub(super) struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Refusal {
        match error.into() {
            Error::Fault(fault) => Refusal(StatusCode::INTERNAL_SERVER_ERROR, fault.message),
            mistake => Refusal(StatusCode::BAD_REQUEST, mistake.to_string()),
        }
    }
}

type Answer<T = Json<Value>> = Result<T, Refusal>;
type Shared = State<Arc<Service>>;
type OfRun = Path<(String, i64)>;

pub(crate) fn router(service: Arc<Service>, access: Access) -> Router {
    let ready = async |State(service): Shared| {
        if service.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "draining\n") }
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .route("/api/apps", get(list_apps))
        .route("/api/apps/{app}", get(show_app))
        .route("/api/apps/{app}/runs", get(list_runs).post(start))
        .route("/api/apps/{app}/runs/{run}", get(show_run))
        .route("/api/apps/{app}/runs/{run}/cancel", post(cancel))
        .route("/api/apps/{app}/runs/{run}/log", get(log))
        .route("/api/apps/{app}/runs/{run}/errors", get(errors))
        .route("/api/apps/{app}/runs/{run}/replay", post(replay))
        .with_state(service)
        .merge(console::router())
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "there is no such path; /openapi.json lists them".into()))
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .layer(axum::middleware::map_response(as_refusal))
        .layer(axum::middleware::from_fn_with_state(Arc::new(access), guard::guard))
}

/// Gives the framework's own refusals the form of Weir's.
async fn as_refusal(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain")) {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), MOST_BODY_BYTES).await.unwrap_or_default();
    Refusal(status, String::from_utf8_lossy(&text).into()).into_response()
}

/// Keeps work that reads the store off the thread that serves every socket.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> Answer<T> + Send + 'static) -> Answer<T> {
    tokio::task::spawn_blocking(work).await.or_fault("the request failed")?
}

fn body<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, Error> {
    if bytes.is_empty() {
        Ok(T::default())
    } else {
        serde_json::from_slice(bytes).map_err(|why| Error::usage(format!("the body is not as expected: {why}")))
    }
}

impl Service {
    fn hosted(&self, name: &str) -> Answer<Arc<Hosted>> {
        let named = self.apps().into_iter().filter(|app| app.name() == name).max_by_key(|app| app.loaded().is_some());
        named.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("there is no app `{name}`")))
    }

    fn app(&self, name: &str) -> Answer<(Arc<Hosted>, Arc<Loaded>)> {
        let hosted = self.hosted(name)?;
        let loaded = hosted
            .loaded()
            .ok_or_else(|| Refusal(StatusCode::CONFLICT, format!("`{name}` has mistakes, and is not loaded")))?;
        Ok((hosted, loaded))
    }

    fn run_of(&self, name: &str, run: i64) -> Answer<(Arc<Loaded>, RunRecord)> {
        let (hosted, loaded) = self.app(name)?;
        let record = runs(&hosted, &loaded, Some(run), 1)?.pop().filter(|record| record.run == run);
        Ok((loaded, record.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("`{name}` has no run {run}")))?))
    }

    fn start(&self, name: &str, options: Options, replay: Option<Replay>) -> Answer<(StatusCode, Json<Value>)> {
        let (hosted, loaded) = self.app(name)?;
        if !self.is_ready() {
            return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "the service is draining".into()));
        }
        if !hosted.is_running() && queue::room_for_files(&self.loads()) == 0 {
            let why = "the service is near its limit on open files; ask again when other runs have ended";
            return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, why.into()));
        }
        let started = hosted
            .start(loaded, options, replay)?
            .ok_or_else(|| Refusal(StatusCode::CONFLICT, format!("`{name}` is already running")))?;
        let run = started.recv().map_err(|_| Fault::new("the run ended with no outcome"))??;
        Ok((StatusCode::ACCEPTED, Json(json!({"run": run}))))
    }
}

/// Stored runs, with the live counts of the one that is going on.
fn runs(hosted: &Hosted, loaded: &Loaded, newest: Option<i64>, limit: usize) -> Result<Vec<RunRecord>, Fault> {
    let progress = locked(&hosted.state).running.as_ref().and_then(|running| running.progress.clone());
    let mut live = progress.map(|progress| progress.snapshot());
    let stored = loaded.history.runs(newest, limit)?.into_iter();
    Ok(stored.map(|record| live.take_if(|live| live.run == record.run).unwrap_or(record)).collect())
}

fn summary(hosted: &Hosted) -> Result<Value, Fault> {
    let (name, loaded) = (hosted.name(), hosted.loaded());
    let recent = loaded.as_ref().map_or(Ok(Vec::new()), |loaded| runs(hosted, loaded, None, TREND))?;
    let brief = |record: &RunRecord| {
        let total = |count: fn(&crate::Counts) -> u64| record.flows.iter().map(|flow| count(&flow.counts)).sum::<u64>();
        json!({
            "run": record.run, "status": record.status, "started": crate::history::time_json(record.started), "seconds": record.seconds(),
            "source_rows": total(|counts| counts.source_rows), "error_rows": total(|counts| counts.error_rows),
        })
    };
    let (state, root) = (locked(&hosted.state), loaded.as_ref().map(|loaded| &loaded.app.root));
    let trigger = [
        ("schedule", loaded.as_ref().is_some_and(|loaded| loaded.schedule.is_some())),
        ("endless", loaded.as_ref().is_some_and(|loaded| loaded.is_endless())),
        ("watch", root.and_then(|root| root.get("watch")).is_some_and(|watch| watch.as_flag() != Some(false))),
    ];
    Ok(json!({
        "name": name,
        "description": root.and_then(|root| root.text("description")),
        "loaded": loaded.is_some(),
        "mistakes": state.mistakes,
        "refusal": state.refusal,
        "running": state.running.is_some(),
        "queued": state.is_queued(),
        "trigger": trigger.iter().find(|(_, applies)| *applies).map_or("request", |(name, _)| name),
        "next_run": state.next_start().map(|time| format!("{time:.0}")),
        "recent": recent.iter().map(brief).collect::<Vec<_>>(),
    }))
}

async fn list_apps(State(service): Shared) -> Answer {
    aside(move || {
        Ok(Json(json!({"apps": service.apps().iter().map(|app| summary(app)).collect::<Result<Vec<_>, _>>()?})))
    })
    .await
}

async fn show_app(State(service): Shared, Path(name): Path<String>) -> Answer {
    aside(move || {
        let hosted = service.hosted(&name)?;
        let mut shown = summary(&hosted)?;
        if let Some(loaded) = hosted.loaded() {
            let param = |(name, _, default): (&str, _, &weir_runtime::config::Node)| {
                let (value, text) = (default.as_value().unwrap_or_default(), default.as_text().unwrap_or_default());
                let is_secret = (names_a_secret(name) && default.as_flag().is_none())
                    || text.contains("${env.")
                    || default.without_secrets() != *default;
                json!({"name": name, "required": value.is_null(), "secret": is_secret, "default": (!is_secret).then(|| exact(&value))})
            };
            (shown["params"], shown["outline"]) = (loaded.app.root.map("params").map(param).collect(), json!(loaded.outline));
        }
        Ok(Json(shown))
    })
    .await
}

async fn list_runs(State(service): Shared, Path(name): Path<String>, Query(paging): Query<Paging>) -> Answer {
    aside(move || {
        let ((hosted, loaded), newest) = (service.app(&name)?, paging.cursor()?.map(|(run, _)| run as i64));
        let mut page = runs(&hosted, &loaded, newest, paging.limit() + 1)?;
        let next = page.drain(paging.limit().min(page.len())..).next().map(|record| record.run.to_string());
        Ok(Json(json!({"runs": page.iter().map(RunRecord::to_json).collect::<Vec<_>>(), "more": next.is_some(), "next": next})))
    })
    .await
}

async fn show_run(State(service): Shared, Path((name, run)): OfRun) -> Answer {
    aside(move || Ok(Json(service.run_of(&name, run)?.1.to_json()))).await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Start {
    params: Map<String, Value>,
    flow: Option<String>,
    dry_run: bool,
    restart: bool,
}

fn texts(params: Map<String, Value>) -> Vec<(String, String)> {
    params
        .into_iter()
        .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        .collect()
}

async fn start(State(service): Shared, Path(name): Path<String>, bytes: Bytes) -> Answer<(StatusCode, Json<Value>)> {
    let Start { params, flow, dry_run, restart } = body(&bytes)?;
    let mut options = Options { params: texts(params), flow, dry_run, ..Options::default() };
    options.settings.restart = restart;
    aside(move || service.start(&name, options, None)).await
}

async fn cancel(State(service): Shared, Path((name, run)): OfRun) -> Answer<(StatusCode, Json<Value>)> {
    match service.hosted(&name)?.cancel(Some(run), Reason::Requested) {
        true => Ok((StatusCode::ACCEPTED, Json(json!({"run": run})))),
        false => Err(Refusal(StatusCode::CONFLICT, format!("run {run} of `{name}` is not running in this service"))),
    }
}

async fn log(
    State(service): Shared,
    Path((name, run)): OfRun,
    Query(paging): Query<Paging>,
    Query(filter): Query<LogFilter>,
) -> Answer {
    aside(move || Ok(Json(pages::log(&service.run_of(&name, run)?.0.history, run, &paging, &filter)?))).await
}

async fn errors(
    State(service): Shared,
    Path((name, run)): OfRun,
    Query(paging): Query<Paging>,
    Query(filter): Query<LogFilter>,
) -> Answer {
    aside(move || {
        let (loaded, record) = service.run_of(&name, run)?;
        Ok(Json(pages::errors(&loaded.history, &record, &paging, &filter)?))
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Repair {
    params: Map<String, Value>,
    rows: Option<Vec<Map<String, Value>>>,
    force: bool,
}

async fn replay(State(service): Shared, Path((name, run)): OfRun, bytes: Bytes) -> Answer<(StatusCode, Json<Value>)> {
    let Repair { params, rows, force } = body(&bytes)?;
    let mend =
        |rows: Vec<_>| rows.into_iter().try_fold(Mended::default(), |mut mended, row| mended.add(row).map(|()| mended));
    let mended = rows.map(mend).transpose().map_err(Error::Usage)?;
    aside(move || {
        let replay = Replay::plan(&service.run_of(&name, run)?.0.history, Some(run), mended)?;
        let replay = replay.ok_or_else(|| Refusal(StatusCode::CONFLICT, "no error row waits for a replay".into()))?;
        let mut options = Options { params: texts(params), ..Options::default() };
        options.settings.force = force;
        service.start(&name, options, Some(replay))
    })
    .await
}

async fn scrape(State(service): Shared) -> Answer<impl IntoResponse> {
    aside(move || {
        let (mut loaded, mut readings) = (Vec::new(), Vec::new());
        for app in service.apps() {
            let (labels, state) = (vec![("app", app.name())], locked(&app.state));
            let gauges = [
                ("weir_app_config_ok", "0 while the app's file has mistakes.", state.mistakes.is_none()),
                (
                    "weir_app_start_ok",
                    "0 if the app's last start did not get as far as a run.",
                    state.refusal.is_none(),
                ),
                ("weir_app_queued", "1 while the app is due and waits for its turn.", state.is_queued()),
            ];
            readings.extend(gauges.map(|(name, help, holds)| (name, help, labels.clone(), f64::from(holds))));
            loaded.extend(state.loaded.clone());
        }
        Ok((
            [(header::CONTENT_TYPE, metrics::CONTENT_TYPE)],
            metrics::render(loaded.iter().map(|loaded| &*loaded.metrics), readings)?,
        ))
    })
    .await
}
