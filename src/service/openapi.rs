//! The API's OpenAPI document.

use serde_json::{Value, json};

const PAGING: [(&str, &str); 2] =
    [("after", "The `next` of the page before."), ("limit", "From 1 to 1000. Default: 100.")];
const PLACE: [(&str, &str); 2] = [("flow", "Only this flow's."), ("block", "Only those of the block with this label.")];
const TEXT: [(&str, &str); 2] =
    [("level", "`info`, `warning` or `error`."), ("contains", "Only messages that hold this text.")];

/// An object with these properties. A type that starts with a capital is a schema's name, and `[]` makes a list.
fn object(properties: &[(&str, &str)]) -> Value {
    fn of(ty: &str) -> Value {
        match (ty.strip_suffix("[]"), ty.strip_suffix('?')) {
            (Some(item), _) => json!({"type": "array", "items": of(item)}),
            (_, Some(ty)) => json!({"type": [ty, "null"]}),
            _ if ty.starts_with(char::is_uppercase) => json!({"$ref": format!("#/components/schemas/{ty}")}),
            _ => json!({"type": ty}),
        }
    }
    json!({"type": "object", "properties": properties.iter().map(|(name, ty)| ((*name).to_owned(), of(ty))).collect::<serde_json::Map<_, _>>()})
}

fn page(name: &str, item: &str) -> Value {
    object(&[(name, item), ("next", "string?"), ("more", "boolean")])
}

pub(super) fn document() -> Value {
    let content = |schema: Value| json!({"application/json": {"schema": schema}});
    let (named, started) =
        (|name: &str| json!({"$ref": format!("#/components/schemas/{name}")}), || object(&[("run", "integer")]));
    let start = object(&[("params", "object"), ("flow", "string"), ("dry_run", "boolean"), ("restart", "boolean")]);
    let repair = object(&[("params", "object"), ("rows", "ErrorRow[]"), ("force", "boolean")]);
    let operations = [
        ("get", "/api/apps", "List the apps", vec![], None, object(&[("apps", "App[]")])),
        ("get", "/api/apps/{app}", "Show an app, with its params and its outline", vec![], None, named("App")),
        ("get", "/api/apps/{app}/runs", "List runs, newest first", PAGING.to_vec(), None, page("runs", "Run[]")),
        ("post", "/api/apps/{app}/runs", "Start a run; 409 if one is going on", vec![], Some(start), started()),
        ("get", "/api/apps/{app}/runs/{run}", "Show a run, with live counts while it runs", vec![], None, named("Run")),
        ("post", "/api/apps/{app}/runs/{run}/cancel", "Cancel a run", vec![], None, started()),
        (
            "get",
            "/api/apps/{app}/runs/{run}/log",
            "Read the batch log",
            [PAGING, PLACE, TEXT].concat(),
            None,
            page("entries", "Entry[]"),
        ),
        (
            "get",
            "/api/apps/{app}/runs/{run}/errors",
            "Read the error rows",
            [PAGING, PLACE].concat(),
            None,
            page("rows", "ErrorRow[]"),
        ),
        (
            "post",
            "/api/apps/{app}/runs/{run}/replay",
            "Replay the waiting error rows, or just `rows` as they are given; with `force`, even where that may be unsafe",
            vec![],
            Some(repair),
            started(),
        ),
    ];
    let mut paths = json!({});
    for (method, path, summary, query, body, answer) in operations {
        let in_path = [("app", "string"), ("run", "integer")]
            .into_iter()
            .filter(|(name, _)| path.contains(&format!("{{{name}}}")));
        let in_path =
            in_path.map(|(name, ty)| json!({"name": name, "in": "path", "required": true, "schema": {"type": ty}}));
        let in_query = query
            .iter()
            .map(|(name, doc)| json!({"name": name, "in": "query", "description": doc, "schema": {"type": "string"}}));
        let responses = json!({
            if method == "post" { "202" } else { "200" }: {"description": "Done", "content": content(answer)},
            "default": {"description": "Refused", "content": content(object(&[("error", "string")]))},
        });
        paths[path][method] = json!({"summary": summary, "parameters": in_path.chain(in_query).collect::<Vec<_>>(), "responses": responses});
        body.into_iter().for_each(|body| paths[path][method]["requestBody"] = json!({"content": content(body)}));
    }
    for (path, summary) in [
        ("/healthz", "200 while the process lives"),
        ("/readyz", "200 until it drains, then 503"),
        ("/metrics", "Prometheus text"),
    ] {
        let responses = json!({"200": {"description": "Plain text"}});
        paths[path]["get"] = json!({"summary": summary, "security": [{}, {"token": []}], "responses": responses});
    }
    let counts = crate::Counts::default().named().map(|(name, _)| (name, "integer"));
    let flow = [
        ("name", "string"),
        ("status", "string"),
        ("exited", "boolean"),
        ("outputs", "object"),
        ("error", "string?"),
        ("stopped_by", "string?"),
        ("blocks", "object[]"),
    ];
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Weir", "version": env!("CARGO_PKG_VERSION"), "description": "Bodies are at most 1 MiB. Objects may gain keys."},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {
                "App": object(&[("name", "string"), ("description", "string?"), ("loaded", "boolean"), ("mistakes", "string?"), ("refusal", "string?"), ("running", "boolean"), ("queued", "boolean"), ("trigger", "string"), ("next_run", "string?"), ("recent", "object[]"), ("params", "object[]"), ("outline", "object")]),
                "Run": object(&[("run", "integer"), ("status", "string"), ("error", "string?"), ("started", "string"), ("ended", "string?"), ("params", "object"), ("variables", "object"), ("flows", "Flow[]"), ("branches", "object[]"), ("dry_run", "boolean"), ("replays", "integer?"), ("resumes", "integer?")]),
                "Flow": object(&[&flow[..], &counts].concat()),
                "Entry": object(&[("time", "string"), ("level", "string"), ("flow", "string?"), ("block", "string?"), ("record", "integer?"), ("message", "string")]),
                "ErrorRow": object(&[("run", "integer"), ("task", "integer"), ("flow", "string"), ("block", "string"), ("record", "integer"), ("file", "string?"), ("line", "integer?"), ("message", "string"), ("fields", "object"), ("unparsed", "string?"), ("state", "string"), ("replayed", "boolean"), ("superseded", "boolean"), ("replayable", "boolean")]),
            },
        },
    })
}
