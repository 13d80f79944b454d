//! APIs as sources and targets, against servers that misbehave.

use serde_json::json;

use crate::support::Sandbox;
use crate::support::mock::{Mock, reply};
use crate::support::sandbox::numbers;

fn app(mock: &Mock, flow: &str) -> Sandbox {
    let api = format!(
        "api: {{url: '{}/v1', auth: {{bearer: '${{env.TOKEN}}'}}, retry: {{times: 3, wait: 1ms}}, ca: ca.pem}}",
        mock.url
    );
    let mut sandbox =
        Sandbox::with_flow(&if mock.url.starts_with("https") { api } else { api.replace(", ca: ca.pem", "") }, flow);
    sandbox.env.push(("TOKEN", "tok-secret".into()));
    sandbox.write("n.csv", numbers(9));
    sandbox
}

/// Seven records in pages of three, in every style at once.
fn pages() -> Mock {
    Mock::start(|request, before| {
        let from = request.param("from").or(request.param("page").map(|page| 3 * (page - 1))).unwrap_or(0);
        let (items, next): (Vec<_>, _) =
            ((from..7).take(3).map(|at| json!({"n": at + 1})).collect(), (from + 3 < 7).then_some(from + 3));
        let link = next.map_or(String::new(), |next| {
            format!("Link: </first>; rel=\"first\", </v1/items?from={next}>; rel=\"next\"\r\n")
        });
        let body =
            json!({"data": {"items": items}, "cursor": next, "url": next.map(|next| format!("items?from={next}"))});
        match before % 5 {
            1 => reply(429, "Retry-After: 0\r\n", "{}"),
            3 => reply(200, "", body)[..90].to_owned(),
            _ => reply(200, &link, body),
        }
    })
}

#[test]
fn every_style_of_paging_gives_every_record_once() {
    for page in ["{cursor: cursor, param: from}", "{next: url}", "link", "{number: page}", "{offset: from}"] {
        let sandbox = app(
            &pages(),
            &format!(
                "query: {{connection: api, get: /items, records: data.items, page: {page}}}, for_each: [write: {{file: out.csv}}]"
            ),
        );
        sandbox.run().ends(0);
        assert_eq!(sandbox.read("out.csv"), numbers(7), "{page}");
    }
}

#[test]
fn an_exit_stops_the_calls_and_a_persisted_output_goes_in_the_query() {
    let mock = Mock::start(|request, _| {
        reply(200, "", json!([{"n": request.param("page").unwrap() + request.param("since").unwrap()}]))
    });
    let query = "query: {connection: api, get: '/items?since=${last}', page: {number: page}}";
    let sandbox = app(
        &mock,
        &format!(
            "{query}, for_each: [output: {{last: {{max: Int(n), persist: true, initial: 10}}}}, {{if: n == 12, then: [exit: {{}}]}}]"
        ),
    );
    sandbox.run().ends(0);
    assert_eq!(mock.targets(), ["/v1/items?since=10&page=1", "/v1/items?since=10&page=2"]);
}

#[test]
fn a_bad_reply_is_a_fault_that_shows_no_secret() {
    let replies = [
        (reply(200, "", json!({"items": [], "cursor": "same"})), "same cursor"),
        (reply(200, "", "<html>"), "not JSON"),
        (reply(200, "", "{}"), "no array at `items`"),
        (reply(401, "", "tok-secret is wrong"), "401"),
        (reply(503, "", ""), "503"),
        (reply(200, "", "[").replace("Length: 1", "Length: 99999999"), "64 MiB"),
    ];
    for (text, words) in replies {
        let sandbox = app(
            &Mock::start(move |_, _| text.clone()),
            "query: {connection: api, get: /items, records: items, page: {cursor: cursor}}",
        );
        assert!(!sandbox.run().ends(1).says(words).says("/v1/items").said.contains("tok-secret"));
    }
}

#[test]
fn credentials_stay_with_their_origin() {
    let other = Mock::start(|_, _| reply(200, "", json!({"items": [{"n": 1}]})));
    for answer in [
        reply(302, &format!("Location: {}/x\r\n", other.url), ""),
        reply(200, "", json!({"items": [], "next": other.url})),
    ] {
        let own = Mock::start(move |_, _| answer.clone());
        app(&own, "query: {connection: api, get: /items, records: items, page: {next: next}}").run().ends(0);
        assert_eq!(own.seen()[0].header("authorization"), "Bearer tok-secret");
    }
    assert_eq!(other.seen().iter().map(|request| request.header("authorization")).collect::<Vec<_>>(), ["", ""]);
}

#[test]
fn a_field_cannot_leave_its_place_in_the_path_or_a_header() {
    let mock = Mock::start(|_, _| reply(204, "", ""));
    let sandbox = app(
        &mock,
        "query: {file: in.csv}, tolerance: {errors: 3}, for_each: [request: {connection: api, delete: '/people/{id}', idempotency_key: key}]",
    );
    sandbox.write("in.csv", "id,key\n../a?b#c,1\n..,2\n,3\nx,\"4\r\nEvil: yes\"\n");
    assert_eq!(sandbox.run().ends(0).flow()["error_rows"], 3);
    assert_eq!(mock.targets(), ["/v1/people/..%2Fa%3Fb%23c"]);
}

#[test]
fn nothing_is_sent_past_a_stop_and_a_refusal_is_an_error_row() {
    let mock = Mock::start(|request, _| {
        if request.json()["n"] == "2" {
            reply(422, "", "\"no twos\"")
        } else {
            reply(201, "", json!({"id": request.json()["n"]}))
        }
    });
    let sandbox = app(
        &mock,
        "query: {file: n.csv}, tolerance: {errors: 1}, for_each: [request: {connection: api, post: /x, as: made},
        write: {file: out.csv, fields: {id: made.body.id, status: made.status}}, {if: n == 3, then: [exit: {}]}]",
    );
    sandbox.weir("run app.yaml --dry-run").ends(0);
    sandbox.run().ends(0).says("no twos");
    assert_eq!((mock.seen().len(), &*sandbox.read("out.csv")), (3, "id,status\n1,201\n3,201\n"));
}

#[test]
fn a_post_that_may_have_arrived_is_repeated_only_with_a_key() {
    for (key, calls, error_rows) in [("", 9, 1), (", idempotency_key: n", 10, 0)] {
        let mock = Mock::start(|_, before| if before == 0 { String::new() } else { reply(200, "", "{}") });
        let done = app(&mock, &format!("query: {{file: n.csv}}, tolerance: {{errors: 9}}, for_each: [request: {{connection: api, post: /x{key}}}]")).run().ends(0);
        assert_eq!((mock.seen().len(), &done.flow()["error_rows"]), (calls, &json!(error_rows)));
    }
}

#[test]
fn batches_are_arrays_and_an_exit_drops_the_rest() {
    let mock = Mock::start(|_, _| reply(200, "", "{}"));
    let sandbox = app(
        &mock,
        "query: {file: n.csv, types: {n: int}}, for_each: [request: {connection: api, post: /x, batch: 2}, {if: n == 5, then: [exit: {}]}]",
    );
    assert_eq!(sandbox.run().ends(0).flow()["dropped_rows"], 1);
    assert_eq!(
        mock.seen().iter().map(|request| &request.body).collect::<Vec<_>>(),
        [r#"[{"n":1},{"n":2}]"#, r#"[{"n":3},{"n":4}]"#]
    );
}

#[test]
fn concurrent_calls_overlap_and_keep_record_order() {
    let together = std::sync::Barrier::new(3);
    let mock = Mock::start(move |request, _| (together.wait(), reply(200, "", request.param("n").unwrap())).1);
    let sandbox = app(
        &mock,
        "query: {file: n.csv}, for_each: [request: {connection: api, get: '/x?n={n}', concurrency: 3, as: got}, write: {file: out.csv, fields: {n: got.body}}]",
    );
    sandbox.run().ends(0);
    assert_eq!(sandbox.read("out.csv"), numbers(9));
}

#[test]
fn a_private_authority_and_a_proxy_are_used() {
    let keys = Sandbox::new();
    keys.make_certificates();
    let (secure, proxy) =
        (Mock::start_tls(&keys, |_, _| reply(200, "", "[]")), Mock::start(|_, _| reply(200, "", "[]")));
    let sandbox = app(&secure, "query: {connection: api, get: /x}");
    sandbox.write("ca.pem", keys.read("ca.pem"));
    sandbox.run().ends(0);
    sandbox.set_flow(&format!("api: '{}'", secure.url), "query: {connection: api, get: /x}");
    sandbox.run().ends(1).says("certificate").says("`ca` names a private authority");
    let behind = pages();
    let sandbox = app(&behind, "query: {connection: api, get: /x}");
    let status = sandbox
        .command("run app.yaml")
        .envs(["NO_PROXY", "no_proxy"].map(|name| (name, "")))
        .envs(["HTTP_PROXY", "http_proxy"].map(|name| (name, &proxy.url)))
        .output();
    assert_eq!((status.unwrap().status.code(), proxy.targets()), (Some(0), vec![format!("{}/v1/x", behind.url)]));
}

#[test]
fn a_notification_is_posted_as_json() {
    let (mock, sandbox) = (Mock::start(|_, _| reply(200, "", "ok")), Sandbox::new());
    sandbox.write(
        "app.yaml",
        format!(
            "params: {{who: 'a \"b\"'}}\nworkflow: [notify: {{webhook: '{}/hook', message: 'hello ${{who}}'}}]",
            mock.url
        ),
    );
    sandbox.run().ends(0);
    assert_eq!(mock.seen()[0].json()["text"], "hello a \"b\"");
}

#[test]
fn a_flag_that_promises_more_needs_a_next_page() {
    let mock = Mock::start(|_, _| reply(200, "", json!({"items": [{"n": 1}], "more": true})));
    let query = "query: {connection: api, get: /items, records: items, page: {cursor: next, more: more}}";
    app(&mock, &format!("{query}, for_each: [write: {{file: out.csv}}]")).run().ends(1).says("more follows");
}

#[test]
fn batches_with_equal_bodies_and_other_keys_are_told_apart() {
    let mock = Mock::start(|request, _| {
        if request.target() == "/v1/rows" { reply(303, "Location: /gone\r\n", "") } else { reply(404, "", "{}") }
    });
    let request = "request: {connection: api, post: /rows, fields: {same: 1}, batch: 3, idempotency_key: n}";
    app(&mock, &format!("query: {{file: n.csv}}, for_each: [{request}]")).run().ends(0);
    let posts = mock.seen().into_iter().filter(|request| request.target() == "/v1/rows");
    let keys: std::collections::BTreeSet<_> = posts.map(|post| post.header("idempotency-key").to_owned()).collect();
    assert_eq!((keys.len(), mock.seen()[0].json()), (3, json!([{"same": 1}, {"same": 1}, {"same": 1}])));
}

#[test]
fn a_step_that_is_tried_again_does_not_repeat_a_post_that_may_have_arrived() {
    for (batch, source_rows) in [("", 1), (", batch: 3", 3)] {
        let (mock, sandbox) = (Mock::start(|_, _| reply(500, "", "{}")), Sandbox::new());
        let flow = format!("query: {{file: n.csv}}, for_each: [request: {{connection: api, post: /p{batch}}}]");
        let steps = "[{run: load, retry: {times: 1, wait: 1ms}}]";
        sandbox.write("n.csv", numbers(9));
        sandbox.write(
            "app.yaml",
            format!("{{connections: {{api: '{}'}}, flows: {{load: {{{flow}}}}}, workflow: {steps}}}", mock.url),
        );
        assert_eq!(sandbox.run().ends(1).flow()["source_rows"], source_rows);
        assert_eq!(mock.seen().len(), 1);
    }
}

#[test]
fn a_key_with_a_dot_can_name_the_next_page() {
    let mock = Mock::start(|_, before| {
        reply(200, "", json!({"value": [{"n": before + 1}], "@odata.nextLink": (before == 0).then_some("more")}))
    });
    let query = "query: {connection: api, get: /items, records: value, page: {next: '@odata.nextLink'}}";
    let sandbox = app(&mock, &format!("{query}, for_each: [write: {{file: out.csv}}]"));
    sandbox.run().ends(0);
    assert_eq!(sandbox.read("out.csv"), numbers(2));
}

#[test]
fn a_part_of_the_records_is_not_taken_for_all() {
    let first = json!({"items": [{"n": 1}], "paging": {"next": "b"}});
    let replies = [
        (reply(200, "", &first), "", "`paging.next` shows a next page"),
        (reply(200, "", &first), ", page: {cursor: pagign.next}", "`paging.next` shows a next page"),
        (reply(200, "Link: </b>; rel=next\r\n", json!({"items": [{"n": 1}]})), ", page: {next: url}", "`Link` header"),
        (reply(206, "", json!({"items": [{"n": 1}]})), "", "only a part"),
        (reply(200, "", json!({"items": null, "errors": ["timeout"]})), "", "records are null"),
    ];
    let flow = |page: &str| {
        format!("query: {{connection: api, get: /x, records: items{page}}}, for_each: [write: {{file: out.csv}}]")
    };
    for (answer, page, words) in replies {
        let sandbox = app(&Mock::start(move |_, _| answer.clone()), &flow(page));
        sandbox.run().ends(1).says(words);
        assert!(!sandbox.has("out.csv"));
    }
    let sandbox = app(&Mock::start(move |_, _| reply(200, "", &first)), &flow(", page: none"));
    sandbox.run().ends(0);
    assert_eq!(sandbox.read("out.csv"), numbers(1));
}

#[test]
fn a_later_page_may_leave_out_its_array_unless_it_reports_an_error() {
    for (last, code) in [("{}", 0), (r#"{"error": "timeout"}"#, 1)] {
        let first = r#"{"items": [{"n": 1}, {"n": "cut \ud83d"}], "next": "a b"}"#;
        let mock = Mock::start(move |_, before| reply(200, "", if before == 0 { first } else { last }));
        let query = "query: {connection: api, get: '/x?$filter=a%20b&flag', records: items, page: {cursor: next}}";
        let flow = app(&mock, &format!("{query}, tolerance: {{errors: 1}}")).run().ends(code).flow();
        assert_eq!((&flow["source_rows"], &flow["error_rows"]), (&json!(2), &json!(1)));
        assert_eq!(mock.targets()[1], "/v1/x?$filter=a%20b&flag&cursor=a%20b");
    }
}

#[test]
fn a_retry_that_meets_the_work_of_its_first_try_is_no_error_row() {
    let tries = [
        ("post: /pay, idempotency_key: n", [0, 409, 201], 3, 0),
        ("post: /pay, idempotency_key: n", [409, 201, 201], 1, 1),
        ("delete: /x", [0, 404, 404], 2, 0),
        ("delete: /x", [404, 200, 200], 1, 1),
        ("put: /x", [403, 200, 200], 2, 0),
    ];
    for (call, statuses, calls, code) in tries {
        let mock = Mock::start(move |_, before| match statuses[before] {
            0 => String::new(),
            status => reply(status, "Retry-After: 0\r\n", "{}"),
        });
        let sandbox = app(&mock, &format!("query: {{file: n.csv}}, for_each: [request: {{connection: api, {call}}}]"));
        sandbox.write("n.csv", numbers(1));
        sandbox.run().ends(code);
        assert_eq!(mock.seen().len(), calls, "{call} {statuses:?}");
    }
}
