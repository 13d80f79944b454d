//! Who may ask: no page from another origin, and with a token no one who lacks it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

use super::api::Refusal;

const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    authority.host().eq_ignore_ascii_case("localhost")
        || authority.host().trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn judge(headers: &HeaderMap, path: &str, token: Option<&str>) -> Result<(), Refusal> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let (host, has_data) = (text("host").unwrap_or_default(), path.starts_with("/api/") || path == "/metrics");
    // Another site's name can be made to point at loopback.
    if token.is_none() && !is_loopback(host) {
        return Err(Refusal(
            StatusCode::FORBIDDEN,
            "with no token, the Host must be localhost or a loopback address".into(),
        ));
    }
    let is_foreign = text("origin")
        .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, origin)| !origin.eq_ignore_ascii_case(host)));
    if is_foreign || (has_data && matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"))) {
        return Err(Refusal(StatusCode::FORBIDDEN, "a page from another origin may not use this service".into()));
    }
    let given = text("authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    // Hashes are compared, so that the time taken tells nothing of the token.
    if has_data
        && token.is_some_and(|token| Sha256::digest(token) != Sha256::digest(given.map_or("", |(_, given)| given)))
    {
        return Err(Refusal(
            StatusCode::UNAUTHORIZED,
            "send the service's token as `Authorization: Bearer TOKEN`".into(),
        ));
    }
    Ok(())
}

pub(super) async fn guard(State(token): State<Option<Arc<str>>>, request: Request, next: Next) -> Response {
    let mut response = match judge(request.headers(), request.uri().path(), token.as_deref()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer"));
    for (name, value) in HEADERS.into_iter().chain(challenge) {
        response.headers_mut().insert(header::HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}
