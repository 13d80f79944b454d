//! Who may use the service, and what secrets reach.

use std::os::unix::fs::PermissionsExt;

use crate::support::Sandbox;
use crate::support::mock::{Mock, reply};
use crate::support::web::{Served, send};

fn status(served: &Served, line: &str, headers: &str) -> u16 {
    send(served.port, line, headers, "").unwrap().status()
}

#[test]
fn the_api_needs_a_token_that_weir_makes_and_keeps_private() {
    let sandbox = Sandbox::new();
    sandbox.write("app.yaml", "workflow: []");
    let served = Served::start(&sandbox, "");
    for headers in ["", "Authorization: Bearer \r\n", "Authorization: Bearer wrong\r\n"] {
        for line in ["GET /api/apps", "POST /api/apps/app/runs", "GET /api/apps/app/runs/1/errors"] {
            assert_eq!(status(&served, line, headers), 401, "{line} {headers}");
        }
    }
    for path in ["/", "/console/main.js", "/healthz", "/readyz", "/metrics"] {
        assert_eq!(status(&served, &format!("GET {path}"), ""), 200, "{path}");
    }
    assert_eq!(served.run("app", "")["run"], 1);

    let (token, path) = (served.token.clone(), sandbox.path(".weir/token"));
    assert_eq!(sandbox.read(".weir/token").trim(), token);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    drop(served);
    assert_eq!(Served::start(&sandbox, "").token, token);
    assert_ne!(Served::start(&sandbox, "--state other").token, token);
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    sandbox.weir("serve . --listen 127.0.0.1:0").ends(2).says("not private");
}

#[test]
fn a_given_token_is_never_printed_and_never_empty() {
    let mut sandbox = Sandbox::new();
    sandbox.write("empty", " \n");
    sandbox.weir("serve . --listen 0.0.0.0:0").ends(2).says("needs a token");
    sandbox.weir("serve . --listen 127.0.0.1:0 --token-file empty").ends(2).says("empty is empty");
    sandbox.env = vec![("WEIR_TOKEN", String::new())];
    sandbox.weir("serve . --listen 127.0.0.1:0").ends(2).says("WEIR_TOKEN is empty");

    sandbox.env = vec![("WEIR_TOKEN", "open-sesame".into())];
    let served = Served::start(&sandbox, "");
    assert_eq!(status(&served, "GET /api/apps", ""), 401);
    assert_eq!(served.send("GET /api/apps", "Host: proxy.test\r\n", "").status(), 200);
    assert_eq!(status(&served, "GET /metrics", ""), 200);
    assert_eq!(status(&served, "GET /metrics", "Host: proxy.test\r\n"), 401);
    assert!(!sandbox.read("said").contains("open-sesame") && !sandbox.has(".weir/token"));
}

#[test]
fn csv_for_people_is_guarded_against_formulas_and_other_csv_is_not() {
    let sandbox = Sandbox::with_flow(
        "",
        "query: {file: in.csv}, tolerance: {errors: 1}, errors: {to: {file: bad.csv, append: true}}, for_each: [
        {if: n == -1, then: [reject: '\"no\"']}, exception: {issues: {'=odd': n == -2}, to: {file: review.csv}},
        write: {file: out.csv}]",
    );
    sandbox.write("in.csv", "n,@a,b\n-1,=1+1,\"+x,y\"\n-2,@sum,-a\n-3,=2+2,b\n");
    sandbox.run().ends(0);
    sandbox.run().ends(0);
    let bad = sandbox.read("bad.csv");
    assert!(bad.starts_with("n,'@a,b,error\n") && bad.matches("\n-1,'=1+1,\"'+x,y\",").count() == 2, "{bad}");
    assert_eq!(sandbox.read("review.csv"), "n,'@a,b,issues\n-2,'@sum,'-a,'=odd\n");
    assert_eq!(sandbox.read("out.csv"), "n,@a,b\n-3,=2+2,b\n");
}

/// All that the commands print, and all that the state folder holds.
fn everything_told(sandbox: &Sandbox, commands: &[&str]) -> String {
    let mut told = String::new();
    for command in commands {
        let done = sandbox.weir(command);
        told += &(done.out + &done.said);
    }
    let folders = [".weir", ".weir/apps/app"].into_iter().filter_map(|folder| sandbox.path(folder).read_dir().ok());
    for file in folders.flatten() {
        told += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap_or_default());
    }
    told
}

#[test]
fn params_and_variables_with_secret_names_are_not_kept_and_paging_variables_are() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "a,b\nmade-,up-by-flow\n");
    sandbox.write("token.txt", "MARK-login\n");
    sandbox.write("app.yaml", "params: {aws_secret_access_key: null, pin_secret: 0, dsn: 'host=db password=MARK-dsn', sort_key: id}
variables: {access_token: '', copy: '', session_key: '', next_page_token: ''}
flows:
  first: {query: {file: in.csv}, for_each: [output: {found: {max: a & b}}]}
  load: {query: {file: in.csv}, for_each: [{if: a != null, then: [log: {warning: $aws_secret_access_key & $pin_secret & $dsn & $access_token}]}]}
workflow:
  - {command: [cat, token.txt], assign: {access_token: stdout, copy: stdout}}
  - {run: first, assign: {session_key: found}}
  - set: {next_page_token: '\"page-7\"'}
  - run: load
  - terminate: refused ${access_token}");
    let run = "run app.yaml --param aws_secret_access_key=MARK-aws --param pin_secret=86753091";
    let mistyped = "run app.yaml --param aws_secret_access_key=x --param pin_secret=MARK-pin";
    let told = everything_told(&sandbox, &[run, mistyped, "history app.yaml --run 1 --json", "log app.yaml"]);
    assert!(!["MARK", "86753091"].iter().any(|secret| told.contains(secret)), "{told}");
    let record = sandbox.weir("history app.yaml --run 1 --json").lines().remove(0);
    assert_eq!(record["error"], "refused ***");
    assert_eq!(record["flows"][0]["outputs"]["found"], "***");
    assert_eq!(record["params"]["dsn"], "host=db password=***");
    assert_eq!(record["params"]["sort_key"], "id");
    assert_eq!(record["variables"]["next_page_token"], "page-7");
}

#[test]
fn secrets_in_the_app_file_are_left_out_of_what_quotes_it() {
    let sandbox = Sandbox::new();
    for (app, still_shown) in [
        (
            "connections: {c: {url: 'http://h/?api_key=MARK', auth: {baerer: MARK}, headers: {X-Id: MARK}, tiemout: 3s}}",
            "tiemout: 3s",
        ),
        ("connections: {c: {url: 'nats://h', token: MARK-é, x: 'Bearer ${env.T}'}}", "Bearer ${env.T}"),
        ("connections: {c: {url: 'nats://h', pasword: MARK, tokn: MARK, haeders: {X-Id: MARK}}}", "nats://h"),
        ("connections: {db: 'host=h password=MARK user=u'}", "user=u"),
        ("params: {private_key: MARK, 'a b': 1}", "'a b': 1"),
        (
            "workflow: [{command: [curl, -H, 'Authorization: Basic MARK', --token, MARK, -u, 'u:MARK'], retyr: 1}]",
            "--token",
        ),
        ("workflow: [notify: {webhook: 'http://h/MARK', mesage: x}]", "mesage"),
        ("connections:\n  c:\n    auth: {bearer: MARK-token${x}}", "line"),
        ("connections:\n  c:\n    headers:\n      X-Id: \"MARK-token\" more", "line"),
    ] {
        sandbox.write("app.yaml", app);
        let told =
            everything_told(&sandbox, &["check app.yaml", "check app.yaml --json", "run app.yaml", "graph app.yaml"]);
        assert!(!told.contains("MARK") && told.contains(still_shown), "{told}");
    }
    sandbox.write(
        "app.yaml",
        "params: {dsn: 'Server=h;Pwd=MARK', secret_key: MARK, region: north}
variables: {api_token: ''}
connections: {c: 'http://127.0.0.1:1'}
flows: {load: {query: {connection: c, get: '/rows?access_token=MARK'}}}
workflow: [command: [tool, --password=MARK, --api-key, MARK, 'Bearer MARK'], set: {api_token: '\"MARK\"'}, run: load]",
    );
    let shown = Served::start(&sandbox, "").get("/api/apps/app").body + &sandbox.weir("graph app.yaml").ends(0).out;
    assert!(!shown.contains("MARK") && shown.contains("north") && shown.contains("--api-key"), "{shown}");
}

#[test]
fn a_server_that_echoes_a_secret_url_or_header_gives_nothing_away() {
    let mock = Mock::start(|request, _| {
        let pieces = request.target().replace("%20", " ").replace(['/', '?', '=', '&'], " , ");
        let token = request.header("authorization").rsplit(' ').next().unwrap();
        reply(404, "", format!("no {} ({pieces}) for {token}", request.target()))
    });
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("ADDRESS", format!("{}/hooks/MARK%20one/MARK-0002?code=MARK-0003", mock.url)));
    for app in [
        "workflow: [notify: {webhook: '${env.ADDRESS}', message: hi}]".to_owned(),
        format!("workflow: [notify: {{webhook: '{}/MARK', message: hi}}]", mock.url),
        "connections: {c: {url: '${env.ADDRESS}', headers: {Authorization: Token MARK-0004}}}\nflows: {load: {query: {connection: c, get: /rows}}}".to_owned(),
    ] {
        sandbox.write("app.yaml", app);
        sandbox.run().ends(1).says("404");
        let told = everything_told(&sandbox, &["run app.yaml", "log app.yaml"]);
        assert!(!told.contains("MARK"), "{told}");
    }
}

#[test]
fn credentials_are_sent_with_the_present_values_of_their_variables() {
    let (sandbox, mock) = (Sandbox::new(), Mock::start(|_, _| reply(200, "", "[]")));
    sandbox.write(
        "app.yaml",
        format!(
            "variables: {{token: '', tenant: none}}
connections: {{c: {{url: '{}', auth: {{bearer: '${{token}}'}}, headers: {{X-Tenant: '${{tenant}}'}}}}}}
flows: {{load: {{query: {{connection: c, get: /rows}}}}}}
workflow: [{{command: [echo, first], assign: {{token: stdout}}}}, run: load, set: {{tenant: '\"north\"'}}, run: load]",
            mock.url
        ),
    );
    sandbox.run().ends(0);
    let sent: Vec<_> = mock
        .seen()
        .iter()
        .map(|call| format!("{} {}", call.header("authorization"), call.header("x-tenant")))
        .collect();
    assert_eq!(sent, ["Bearer first none", "Bearer first north"]);
}

#[test]
fn a_default_from_the_environment_is_filled_in_and_kept_secret() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.csv", "n\n1\n");
    sandbox.write("app.yaml", "params: {place: 'at ${env.PLACE}', factor: '${env.FACTOR}'}
flows: {load: {query: {file: in.csv}, for_each: [write: {file: out.csv, fields: {n: n * $factor, place: 'Info($place, $place)'}}]}}
workflow: [run: load, command: [test, -e, go]]");
    sandbox.weir("check app.yaml").ends(0);
    sandbox.run().ends(2).says("`place` is required, since the environment variable PLACE is not set");
    sandbox.env = vec![("PLACE", "MARK-mill".into()), ("FACTOR", "3".into())];
    let told = everything_told(&sandbox, &["run app.yaml", "log app.yaml", "history app.yaml --run 1"]);
    assert!(!told.contains("MARK") && told.contains("at ${env.PLACE}"), "{told}");
    assert_eq!(sandbox.read("out.csv"), "n,place\n3,at MARK-mill\n");
    sandbox.write("go", "");
    sandbox.weir("resume app.yaml").ends(0);
    sandbox.env.clear();
    sandbox.weir("run app.yaml --param place=ford --param factor=2").ends(0);
    assert_eq!(sandbox.read("out.csv"), "n,place\n2,ford\n");
}

#[test]
fn a_secret_is_hidden_from_the_moment_that_it_has_its_value() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "n\n1\n");
    sandbox.write(
        "app.yaml",
        "params: {api_key: null}\nvariables: {access_token: '', n: 0}
flows: {load: {query: {file: in.csv}, for_each: [{if: n > 0, then: [log: {warning: $api_key}]}]}}
workflow: [set: {access_token: 'Upper(\"mark-set\")', n: 'Info($access_token, 1)'}]",
    );
    let commands =
        ["preview app.yaml --param api_key=MARK-key", "run app.yaml --param api_key=MARK-key", "log app.yaml"];
    let told = everything_told(&sandbox, &commands);
    assert!(!told.contains("MARK") && told.contains("workflow: ***"), "{told}");
}
