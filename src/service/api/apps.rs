//! The routes that show apps.

use axum::Json;
use axum::extract::{Path, State};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;
use weir_runtime::config::Node;
use weir_runtime::{Fault, Secrets, Status, locked};

use super::{ApiResult, ErrorBody, Routes, ServiceState, blocking};
use crate::RunRecord;
use crate::app::without_secrets;
use crate::describe::Outline;
use crate::history::{exact, time_json};
use crate::service::app_version::AppVersion;
use crate::service::hosted_app::HostedApp;

/// How many runs an app's trend shows.
const RECENT_RUNS: usize = 20;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_apps)).routes(routes!(show_app))
}

#[derive(Serialize, ToSchema)]
struct AppList {
    apps: Vec<AppJson>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = App)]
struct AppJson {
    name: String,
    description: Option<String>,
    /// Whether some version of its file has passed its check.
    loaded: bool,
    /// Why the file as it is now was not loaded.
    mistakes: Option<String>,
    /// Why the last start did not get as far as a run.
    refusal: Option<String>,
    running: bool,
    queued: bool,
    #[schema(inline)]
    trigger: Trigger,
    next_run: Option<String>,
    /// Newest first.
    recent: Vec<RunSummary>,
    /// Only when one app is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<Vec<Param>>,
    /// Its steps and blocks as trees. Only when one app is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    outline: Option<Outline>,
}

/// What starts an app's runs.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Trigger {
    Schedule,
    Endless,
    Watch,
    Request,
}

impl Trigger {
    fn of(version: Option<&AppVersion>) -> Trigger {
        match version {
            Some(version) if version.schedule.is_some() => Trigger::Schedule,
            Some(version) if version.is_endless() => Trigger::Endless,
            Some(version) if version.app.settings.watches_files() => Trigger::Watch,
            _ => Trigger::Request,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct RunSummary {
    run: i64,
    #[schema(value_type = String)]
    status: Status,
    #[schema(value_type = String)]
    started: Value,
    seconds: Option<f64>,
    source_rows: u64,
    error_rows: u64,
}

impl RunSummary {
    fn of(record: &RunRecord) -> RunSummary {
        RunSummary {
            run: record.run,
            status: record.status,
            started: time_json(record.started),
            seconds: record.seconds(),
            source_rows: record.total(|counts| counts.source_rows),
            error_rows: record.total(|counts| counts.error_rows),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Param {
    name: String,
    required: bool,
    secret: bool,
    /// Null for a secret.
    default: Value,
}

impl Param {
    fn of(name: &str, default: &Node) -> Param {
        let value = default.as_value().unwrap_or_default();
        let secret = (Secrets::names_a_secret(name) && default.as_flag().is_none())
            || default.as_text().is_some_and(|text| text.contains("${env."))
            || without_secrets(default) != *default;
        let default = if secret { Value::Null } else { exact(&value) };
        Param { name: name.to_owned(), required: value.is_null(), secret, default }
    }
}

fn summary(hosted: &HostedApp) -> Result<AppJson, Fault> {
    let name = hosted.name();
    let version = hosted.version();
    let recent = match &version {
        Some(version) => hosted.runs(version, None, RECENT_RUNS)?,
        None => Vec::new(),
    };
    let state = locked(&hosted.state);
    Ok(AppJson {
        name,
        description: version.as_ref().and_then(|version| version.app.settings.description.clone()),
        loaded: version.is_some(),
        mistakes: state.mistakes.clone(),
        refusal: state.refusal.clone(),
        running: state.running.is_some(),
        queued: state.is_queued(),
        trigger: Trigger::of(version.as_deref()),
        next_run: state.next_start().map(|time| format!("{time:.0}")),
        recent: recent.iter().map(RunSummary::of).collect(),
        params: None,
        outline: None,
    })
}

/// List the apps
#[utoipa::path(get, path = "/api/apps", responses((status = OK, description = "Done", body = AppList), ErrorBody))]
async fn list_apps(State(service): ServiceState) -> ApiResult<Json<AppList>> {
    blocking(move || {
        let apps = service.apps().iter().map(|app| summary(app)).collect::<Result<_, _>>()?;
        Ok(Json(AppList { apps }))
    })
    .await
}

/// Show an app, with its params and its outline
#[utoipa::path(
    get,
    path = "/api/apps/{app}",
    params(("app" = String, Path)),
    responses((status = OK, description = "Done", body = AppJson), ErrorBody),
)]
async fn show_app(State(service): ServiceState, Path(name): Path<String>) -> ApiResult<Json<AppJson>> {
    blocking(move || {
        let hosted = service.hosted_app(&name)?;
        let mut shown = summary(&hosted)?;
        if let Some(version) = hosted.version() {
            let params = version.app.settings.params.iter();
            shown.params = Some(params.map(|(name, default)| Param::of(name, default)).collect());
            shown.outline = Some(version.outline.clone());
        }
        Ok(Json(shown))
    })
    .await
}
