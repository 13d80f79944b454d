//! The service's HTTP API. Each handler declares its route, from which come both the router and `/openapi.json`.

mod apps;
mod monitoring;
mod pages;
mod runs;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ComponentsBuilder, InfoBuilder, OpenApi, OpenApiBuilder};
use utoipa::{IntoResponses, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use weir_runtime::OrFault;

use super::app_version::AppVersion;
use super::hosted_app::HostedApp;
use super::{Access, Service, console, guard};
use crate::{Error, RunRecord};

const MOST_BODY_BYTES: usize = 1 << 20;

type ApiResult<T> = Result<T, ApiError>;
type Routes = OpenApiRouter<Arc<Service>>;
type ServiceState = State<Arc<Service>>;

/// A request that was refused or has failed: its status, and why.
pub(super) struct ApiError(pub StatusCode, pub String);

/// Refused
#[derive(Serialize, ToSchema, IntoResponses)]
#[response(status = "default")]
struct ErrorBody {
    error: String,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(ErrorBody { error: self.1 })).into_response()
    }
}

impl<E: Into<Error>> From<E> for ApiError {
    fn from(error: E) -> ApiError {
        match error.into() {
            Error::Fault(fault) => ApiError(StatusCode::INTERNAL_SERVER_ERROR, fault.message),
            mistake => ApiError(StatusCode::BAD_REQUEST, mistake.to_string()),
        }
    }
}

pub(crate) fn router(service: Arc<Service>, access: Access) -> Router {
    let (router, document) = routes().split_for_parts();
    router
        .route("/openapi.json", get(async move || Json(document)))
        .with_state(service)
        .merge(console::router())
        .fallback(async || ApiError(StatusCode::NOT_FOUND, "there is no such path; /openapi.json lists them".into()))
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .layer(axum::middleware::map_response(as_api_error))
        .layer(axum::middleware::from_fn_with_state(Arc::new(access), guard::guard))
}

fn routes() -> Routes {
    let all = [apps::routes(), runs::routes(), pages::routes(), monitoring::routes()];
    all.into_iter().fold(Routes::with_openapi(document_head()), Routes::merge)
}

/// What the OpenAPI document says of the API as a whole.
fn document_head() -> OpenApi {
    let info = InfoBuilder::new()
        .title("Weir")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some("Bodies are at most 1 MiB. Objects may gain keys."));
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    OpenApiBuilder::new()
        .info(info)
        .components(Some(ComponentsBuilder::new().security_scheme("token", token).build()))
        .security(Some([SecurityRequirement::new("token", Vec::<String>::new())]))
        .build()
}

/// Gives the framework's own refusals the form of Weir's.
async fn as_api_error(response: Response) -> Response {
    let status = response.status();
    let content_type = response.headers().get(header::CONTENT_TYPE);
    if !status.is_client_error() || !content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain")) {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), MOST_BODY_BYTES).await.unwrap_or_default();
    ApiError(status, String::from_utf8_lossy(&text).into()).into_response()
}

/// Keeps work that reads the store off the thread that serves every socket.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> ApiResult<T> + Send + 'static) -> ApiResult<T> {
    tokio::task::spawn_blocking(work).await.or_fault("the request failed")?
}

impl Service {
    /// Of two files with one name, the one that is loaded.
    fn hosted_app(&self, name: &str) -> ApiResult<Arc<HostedApp>> {
        let named = self.apps().into_iter().filter(|app| app.name() == name).max_by_key(|app| app.version().is_some());
        named.ok_or_else(|| ApiError(StatusCode::NOT_FOUND, format!("there is no app `{name}`")))
    }

    fn loaded_app(&self, name: &str) -> ApiResult<(Arc<HostedApp>, Arc<AppVersion>)> {
        let hosted = self.hosted_app(name)?;
        match hosted.version() {
            Some(version) => Ok((hosted, version)),
            None => Err(ApiError(StatusCode::CONFLICT, format!("`{name}` has mistakes, and is not loaded"))),
        }
    }

    fn run_of(&self, name: &str, run: i64) -> ApiResult<(Arc<AppVersion>, RunRecord)> {
        let (hosted, version) = self.loaded_app(name)?;
        match hosted.runs(&version, Some(run), 1)?.pop() {
            Some(record) if record.run == run => Ok((version, record)),
            _ => Err(ApiError(StatusCode::NOT_FOUND, format!("`{name}` has no run {run}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_document_has_every_schema_that_it_refers_to() {
        let document = serde_json::to_value(routes().into_openapi()).unwrap();
        assert_eq!(document["paths"].as_object().unwrap().len(), 11);
        for reference in document.to_string().split("#/components/schemas/").skip(1) {
            let name = reference.split('"').next().unwrap();
            assert!(document["components"]["schemas"][name].is_object(), "{name}");
        }
    }
}
