//! Who may use the service, and what secrets reach.

use std::os::unix::fs::PermissionsExt;

use crate::support::Sandbox;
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
