//! What JetStream does beyond the conformance suite for streams, which shares these helpers.

mod brokers;
mod consumers;
mod sign_in;
mod workers;

use crate::support::nats::Nats;
use crate::support::sandbox::{Done, numbers};
use crate::support::{Process, Sandbox, Signal, eventually};

fn app(nats: &Nats, blocks: &str) -> Sandbox {
    let flow = format!(
        "query: {{connection: bus, stream: EVENTS, types: {{n: int}}}}, commit: {{every: 30ms}}, tolerance: {{errors: 1, per: 1h}}, for_each: [{blocks}]"
    );
    Sandbox::with_flow(&format!("bus: '{}', db: '${{env.DB}}'", nats.url), &flow)
}

pub const TO_FILE: &str = "write: {file: out.csv, append: true}";

pub fn edit(sandbox: &Sandbox, old: &str, new: &str) {
    sandbox.write("app.yaml", sandbox.read("app.yaml").replace(old, new));
}

/// Gives the connection more keys than its URL.
fn connect_with(sandbox: &Sandbox, nats: &Nats, keys: &str) {
    edit(sandbox, &format!("'{}'", nats.url), &format!("{{url: '{}', {keys}}}", nats.url));
}

#[track_caller]
pub fn wait_for_end(sandbox: &Sandbox, weir: &mut Process, end: &str) {
    eventually("the last row arrives", || {
        assert!(weir.0.try_wait().unwrap().is_none(), "{}", sandbox.read("said"));
        sandbox.read("out.csv").ends_with(end)
    });
}

/// Runs the app until `out.csv` ends with the number.
#[track_caller]
pub fn run_until(sandbox: &Sandbox, last: u64) {
    let mut weir = sandbox.start("run app.yaml");
    wait_for_end(sandbox, &mut weir, &format!("\n{last}\n"));
    weir.signal(Signal::TERM);
    assert_eq!(weir.code(), Some(0));
}

#[track_caller]
pub fn crash_at(sandbox: &Sandbox, step: &str) {
    assert_eq!(Done::of(sandbox.command("run app.yaml").env("WEIR_CRASH_AT", step)).code, None, "{step}");
}

#[test]
fn windows_survive_a_restart_and_refuse_a_second_worker() {
    let nats = Nats::start(1);
    let sandbox = app(
        &nats,
        "aggregate: {window: {field: at, every: 1h}, fields: {total: {sum: n}}, do: [write: {file: out.csv, append: true}]}",
    );
    for (at, (n, hour)) in [(1, "00"), (2, "00"), (4, "01")].into_iter().enumerate() {
        nats.publish([format!("{{\"n\":{n},\"at\":\"2024-01-01T{hour}:30:00Z\"}}")]);
        let mut weir = sandbox.start("run app.yaml");
        eventually("the message is acknowledged", || {
            nats.consumer().is_some_and(|info| info.ack_floor.stream_sequence > at as u64)
        });
        sandbox.weir("run app.yaml --state other").ends(1).says("needs every record");
        weir.signal(Signal::INT);
        assert_eq!(weir.code(), Some(0));
    }
    assert_eq!(sandbox.read("out.csv"), "total\n3\n");
}

#[test]
fn a_lookup_is_refreshed_while_the_flow_runs() {
    let nats = Nats::start(1);
    let sandbox = app(
        &nats,
        "lookup: {as: k, file: kinds.csv, match: {}, refresh: 1ms}, write: {file: out.csv, append: true, fields: {n: n, kind: k.kind}}",
    );
    sandbox.write("kinds.csv", "kind\na\n");
    let mut weir = sandbox.start("run app.yaml");
    nats.publish_numbers(1..=1);
    wait_for_end(&sandbox, &mut weir, "n,kind\n1,a\n");
    sandbox.write("kinds.csv", "kind\nb\n");
    nats.publish_numbers(2..=2);
    wait_for_end(&sandbox, &mut weir, "n,kind\n1,a\n2,b\n");
    sandbox.weir("preview app.yaml --limit 0").ends(0);
}

#[test]
fn a_subject_that_no_stream_stores_is_a_fault() {
    let nats = Nats::start(1);
    let flow = "query: {file: n.csv}, for_each: [publish: {connection: bus, subject: nowhere}]";
    let sandbox = Sandbox::with_flow(&format!("bus: '{}'", nats.url), flow);
    sandbox.write("n.csv", numbers(1));
    sandbox.run().ends(1).says("no stream stores that subject");
}

#[test]
fn a_broker_that_dies_or_freezes_is_a_fault() {
    for signal in [Signal::KILL, Signal::STOP] {
        let nats = Nats::start(1);
        let sandbox = app(&nats, "write: {file: out.csv, append: true}");
        connect_with(&sandbox, &nats, "timeout: 1s");
        nats.publish_numbers(1..=3);
        let mut weir = sandbox.start("run app.yaml");
        eventually("the rows arrive", || sandbox.read("out.csv") == numbers(3));
        nats.servers[0].signal(signal);
        assert_eq!(weir.code(), Some(1));
        assert!(sandbox.read("said").contains("cannot read the stream EVENTS"));
    }
}
