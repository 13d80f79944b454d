//! Who may ask: no page from another origin, and no one who lacks the token.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

use super::api::ApiError;

const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// What a request must show.
pub(crate) struct Access {
    pub token: String,
    /// Whether Weir made the token. Such a service is for this machine alone.
    pub is_own_token: bool,
    pub listens_on_loopback: bool,
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    authority.host().eq_ignore_ascii_case("localhost")
        || authority.host().trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn check_request(headers: &HeaderMap, path: &str, access: &Access) -> Result<(), ApiError> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").unwrap_or_default();
    let has_data = path.starts_with("/api/") || path == "/metrics";
    // Another site's name can be made to point at loopback.
    if access.is_own_token && !is_loopback(host) {
        return Err(ApiError(
            StatusCode::FORBIDDEN,
            "the Host must be localhost or a loopback address, unless the service has WEIR_TOKEN or --token-file"
                .into(),
        ));
    }
    let is_foreign = text("origin")
        .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, origin)| !origin.eq_ignore_ascii_case(host)));
    if is_foreign || (has_data && matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"))) {
        return Err(ApiError(StatusCode::FORBIDDEN, "a page from another origin may not use this service".into()));
    }
    let given = text("authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    // A request that a proxy passes on has the proxy's name for its host.
    let is_local_scrape = path == "/metrics" && access.listens_on_loopback && is_loopback(host);
    // Hashes are compared, so that the time taken tells nothing of the token.
    let has_token = given.is_some_and(|(_, given)| Sha256::digest(given) == Sha256::digest(&access.token));
    if has_data && !is_local_scrape && !has_token {
        return Err(ApiError(
            StatusCode::UNAUTHORIZED,
            "send the service's token as `Authorization: Bearer TOKEN`".into(),
        ));
    }
    Ok(())
}

pub(super) async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let mut response = match check_request(request.headers(), request.uri().path(), &access) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer"));
    for (name, value) in HEADERS.into_iter().chain(challenge) {
        response.headers_mut().insert(header::HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}
