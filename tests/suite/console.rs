//! The console, in headless Chromium.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::web::{Served, send};
use crate::support::{Process, Sandbox, eventually, free_port};

struct Browser {
    port: u16,
    session: String,
    _driver: Process,
}

impl Browser {
    fn start(sandbox: &Sandbox) -> Browser {
        let port = free_port();
        let driver =
            Process::start(sandbox.command_of("chromedriver").arg(format!("--port={port}")).stdout(Stdio::null()));
        eventually("the driver starts", || send(port, "GET /status", "", "").is_ok());
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-proxy-server";
        let mut args: Vec<String> = flags.split(' ').map(String::from).collect();
        args.extend([
            format!("--user-data-dir={}", sandbox.path("browser").display()),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into(),
        ]);
        args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let made = send(
            port,
            "POST /session",
            "",
            &json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}}).to_string(),
        )
        .unwrap()
        .json();
        Browser {
            port,
            session: made["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{made}")).into(),
            _driver: driver,
        }
    }

    fn ask(&self, path: &str, body: Value) -> Value {
        send(self.port, &format!("POST /session/{}/{path}", self.session), "", &body.to_string()).unwrap().json()["value"].take()
    }

    /// Acts on an element once the page has it.
    fn act(&self, xpath: &str, action: &str, body: Value) {
        eventually(xpath, || {
            let found = self.ask("element", json!({"using": "xpath", "value": xpath}));
            let id = found
                .as_object()
                .and_then(|found| found.iter().find(|(key, _)| key.starts_with("element-"))?.1.as_str());
            id.is_some_and(|id| self.ask(&format!("element/{id}/{action}"), body.clone()).is_null())
        });
    }

    fn click(&self, text: &str) {
        self.act(
            &format!("//*[self::a or self::button][starts-with(normalize-space(), '{text}')]"),
            "click",
            json!({}),
        );
    }

    fn fill(&self, name: &str, text: &str) {
        self.act(&format!("//*[@name='{name}']"), "clear", json!({}));
        self.act(&format!("//*[@name='{name}']"), "value", json!({"text": text}));
    }

    fn script(&self, script: &str) -> Value {
        self.ask("execute/sync", json!({"script": script, "args": []}))
    }

    fn shows(&self, text: &str) {
        eventually(text, || {
            self.script("return document.body.innerText").as_str().is_some_and(|page| page.contains(text))
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = send(self.port, &format!("DELETE /session/{}", self.session), "", "");
    }
}

#[test]
fn a_user_starts_a_run_reads_its_log_and_mends_a_row() {
    const HOSTILE: &str = "<script>window.hit = 1</script><img src=x onerror=window.hit=1>";
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", format!("note,qty\n{HOSTILE},1\n{HOSTILE},<script>\n"));
    sandbox.write("shop.yaml", "params: {factor: 1}\nflows: {load: {query: {file: in.csv, types: {qty: int}}, tolerance: {errors: 1}, for_each: [
        {label: Scale, description: Multiplies, set: {qty: 'Warning(note, qty * $factor)'}}, write: {file: out.csv}]}}");
    let (served, browser) = (Served::start(&sandbox, ""), Browser::start(&sandbox));
    browser.ask("url", json!({"url": format!("http://127.0.0.1:{}/", served.port)}));
    browser.act("//input[@type='password']", "value", json!({"text": "“quoted”\n"}));
    browser.shows("That is not the service's token");
    browser.ask("url", json!({"url": format!("http://127.0.0.1:{}/#token={}", served.port, served.token)}));
    browser.click("Run…");
    assert_eq!(browser.script("return location.hash"), "#/");
    browser.fill("factor", "10");
    browser.click("Start");
    browser.shows("succeeded");
    browser.click("Scale");
    browser.shows("Multiplies");
    browser.click("Log");
    browser.shows("load / Scale");
    browser.shows(HOSTILE);
    browser.click("Error rows");
    browser.shows("\"<script>\" is not a number");
    browser.fill("qty", "2");
    browser.click("Replay this row");
    browser.shows("1 went through");
    assert_eq!(sandbox.read("out.csv"), format!("note,qty\n{HOSTILE},10\n{HOSTILE},20\n"));
    browser.click("History");
    browser.shows("replays run 1");
    assert_eq!(
        browser.script("return [window.hit ?? 0, document.querySelectorAll('main script, main img').length]"),
        json!([0, 0])
    );
}
