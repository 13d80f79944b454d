//! The console's files, from inside the program.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),*) => { [$((concat!("/console/", $name), include_str!(concat!("../console/", $name)))),*] };
}

pub(super) fn router() -> Router {
    let files = files![
        "style.css",
        "icon.svg",
        "main.js",
        "api.js",
        "dom.js",
        "apps.js",
        "app.js",
        "diagram.js",
        "history.js",
        "log.js",
        "errors.js",
        "values.js"
    ];
    files.into_iter().chain([("/", include_str!("../console/index.html"))]).fold(
        Router::new(),
        |router, (path, text)| {
            let kind = match path.rsplit('.').next() {
                Some("js") => "text/javascript; charset=utf-8",
                Some("css") => "text/css; charset=utf-8",
                Some("svg") => "image/svg+xml",
                _ => "text/html; charset=utf-8",
            };
            router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
        },
    )
}
