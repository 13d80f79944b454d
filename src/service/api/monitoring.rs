//! The probes and the metrics.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use utoipa_axum::routes;
use weir_runtime::locked;

use super::{ApiResult, Routes, ServiceState, blocking};
use crate::metrics;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(readiness)).routes(routes!(scrape))
}

/// 200 while the process lives
#[utoipa::path(get, path = "/healthz", security((), ("token" = [])), responses((status = OK, description = "Plain text")))]
async fn health() -> &'static str {
    "ok\n"
}

/// 200 until it drains, then 503
#[utoipa::path(get, path = "/readyz", security((), ("token" = [])), responses((status = OK, description = "Plain text")))]
async fn readiness(State(service): ServiceState) -> (StatusCode, &'static str) {
    if service.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "draining\n") }
}

/// Prometheus text
#[utoipa::path(get, path = "/metrics", security((), ("token" = [])), responses((status = OK, description = "Plain text")))]
async fn scrape(State(service): ServiceState) -> ApiResult<impl IntoResponse> {
    blocking(move || {
        let mut versions = Vec::new();
        let mut gauges = Vec::new();
        for app in service.apps() {
            let labels = vec![("app", app.name())];
            let state = locked(&app.state);
            let flags = [
                ("weir_app_config_ok", "0 while the app's file has mistakes.", state.mistakes.is_none()),
                (
                    "weir_app_start_ok",
                    "0 if the app's last start did not get as far as a run.",
                    state.refusal.is_none(),
                ),
                ("weir_app_queued", "1 while the app is due and waits for its turn.", state.is_queued()),
            ];
            gauges.extend(flags.map(|(name, help, holds)| (name, help, labels.clone(), f64::from(holds))));
            versions.extend(state.version.clone());
        }
        let text = metrics::render(versions.iter().map(|version| &*version.metrics), gauges)?;
        Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
    })
    .await
}
