//! JetStream as a source and a target, through crashes of workers and brokers.

mod brokers;
mod consumers;
mod sign_in;
mod workers;

use crate::support::database::Database;
use crate::support::nats::Nats;
use crate::support::sandbox::{Done, numbers};
use crate::support::{Process, Sandbox, Signal, eventually};

fn app(nats: &Nats, blocks: &str) -> Sandbox {
    let flow = format!(
        "query: {{connection: bus, stream: EVENTS, types: {{n: int}}}}, commit: {{every: 30ms}}, tolerance: {{errors: 1, per: 1h}}, for_each: [{blocks}]"
    );
    Sandbox::with_flow(&format!("bus: '{}', db: '${{env.DB}}'", nats.url), &flow)
}

const TO_FILE: &str = "write: {file: out.csv, append: true}";

fn edit(sandbox: &Sandbox, old: &str, new: &str) {
    sandbox.write("app.yaml", sandbox.read("app.yaml").replace(old, new));
}

/// Gives the connection more keys than its URL.
fn connect_with(sandbox: &Sandbox, nats: &Nats, keys: &str) {
    edit(sandbox, &format!("'{}'", nats.url), &format!("{{url: '{}', {keys}}}", nats.url));
}

#[track_caller]
fn wait_for_end(sandbox: &Sandbox, weir: &mut Process, end: &str) {
    eventually("the last row arrives", || {
        assert!(weir.0.try_wait().unwrap().is_none(), "{}", sandbox.read("said"));
        sandbox.read("out.csv").ends_with(end)
    });
}

/// Runs the app until `out.csv` ends with the number.
#[track_caller]
fn run_until(sandbox: &Sandbox, last: u64) {
    let mut weir = sandbox.start("run app.yaml");
    wait_for_end(sandbox, &mut weir, &format!("\n{last}\n"));
    weir.signal(Signal::TERM);
    assert_eq!(weir.code(), Some(0));
}

fn crash_at(sandbox: &Sandbox, step: &str) {
    assert_eq!(Done::of(sandbox.command("run app.yaml").env("WEIR_CRASH_AT", step)).code, None);
}

#[test]
fn one_process_is_exactly_once_and_in_order_through_kill_9() {
    let (nats, mut random) = (Nats::start(1), fastrand::Rng::with_seed(4));
    let mut sandbox = app(&nats, "insert: {connection: db, table: t}, write: {file: out.csv, append: true}");
    let database = Database::for_sandbox(&mut sandbox, None);
    let steps = ["staged", "intent", "committed", "file", "saved", "", "", "", ""];
    for (round, step) in (0..).zip(steps) {
        nats.publish_numbers(round * 500 + 1..=round * 500 + 500);
        if step.is_empty() {
            let _killed = sandbox.start("run app.yaml --chunk-bytes 300");
            std::thread::sleep(std::time::Duration::from_millis(random.u64(50..300)));
        } else {
            crash_at(&sandbox, step);
        }
    }
    let mut weir = sandbox.start("run app.yaml");
    nats.publish_numbers(4501..=4510);
    eventually("every message is acknowledged", || {
        nats.consumer().is_some_and(|info| info.num_pending == 0 && info.num_ack_pending == 0)
    });
    weir.signal(Signal::TERM);
    assert_eq!(weir.code(), Some(0));
    assert_eq!(database.rows("select count(*), count(distinct n) from t"), ["4510|4510"]);
    assert!(sandbox.read("out.csv") == numbers(4510));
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
fn messages_are_published_only_by_a_write_phase_and_lookups_refresh() {
    let nats = Nats::start(1);
    let reader = app(
        &nats,
        "lookup: {as: k, file: kinds.csv, match: {}, refresh: 1ms}, write: {file: out.csv, append: true, fields: {n: n, kind: k.kind}}",
    );
    let writer = Sandbox::with_flow(
        &format!("bus: '{}'", nats.url),
        "query: {file: n.csv, types: {n: int}}, for_each: [publish: {connection: bus, subject: events.out}]",
    );
    let _weir = reader.start("run app.yaml");
    for (kind, input, code, wanted) in [
        ("a", "n\n1\n", 0, "n,kind\n1,a\n"),
        ("a", "n\n7\nx\n", 1, "n,kind\n1,a\n"),
        ("b", "n\n2\n", 0, "n,kind\n1,a\n2,b\n"),
    ] {
        reader.write("kinds.csv", format!("kind\n{kind}\n"));
        writer.write("n.csv", input);
        writer.run().ends(code);
        eventually("the rows arrive", || reader.read("out.csv") == wanted);
    }
    reader.weir("preview app.yaml --limit 0").ends(0);
    writer.set_flow(
        &format!("bus: '{}'", nats.url),
        "query: {file: n.csv}, for_each: [publish: {connection: bus, subject: nowhere}]",
    );
    writer.run().ends(1).says("no stream stores that subject");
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

#[test]
fn messages_that_a_failed_run_held_come_again_in_order() {
    let nats = Nats::start(1);
    nats.publish_numbers(1..=700);
    let sandbox = app(&nats, "{if: n == 3, then: [log: {error: n}]}, write: {file: out.csv}");
    (0..2).for_each(|_| drop(sandbox.weir("run app.yaml --chunk-bytes 300").ends(3)));
    sandbox.write("app.yaml", sandbox.read("app.yaml").replace("n == 3", "n == 0"));
    for (command, last) in [("run app.yaml", 700), ("run app.yaml --restart", 701)] {
        nats.publish_numbers(last..=last);
        let mut weir = sandbox.start(command);
        eventually("every row is there, in order", || sandbox.read("out.csv") == numbers(last as usize));
        weir.signal(Signal::TERM);
        assert_eq!(weir.code(), Some(0));
    }
}

#[test]
fn a_flow_that_also_sends_messages_is_exactly_once_through_kills() {
    let nats = Nats::start(1);
    let mut sandbox = Sandbox::with_flow(
        &format!("bus: '{}', db: '${{env.DB}}'", nats.url),
        "query: {file: 'in/*.csv', move_to: done, if_none: skip}, for_each: [
         publish: {connection: bus, subject: events.out}, insert: {connection: db, table: t}, write: {file: all.csv, append: true}]",
    );
    let database = Database::for_sandbox(&mut sandbox, None);
    for (round, step) in (1..).zip(["intent", "committed", "file", "sending", "sending:2", "sent"]) {
        sandbox.write("in/a.csv", numbers(1500));
        assert_eq!(Done::of(sandbox.command("run app.yaml").env("WEIR_CRASH_AT", step)).code, None, "{step}");
        sandbox.run().ends(0);
        let stream = nats.runtime.block_on(nats.context.get_stream("EVENTS")).unwrap();
        assert_eq!(stream.cached_info().state.messages, 1500 * round, "{step}");
        assert_eq!(database.rows("select count(*) from t"), [(1500 * round).to_string()], "{step}");
        assert_eq!(sandbox.read("all.csv").lines().count() as u64, 1 + 1500 * round, "{step}");
    }
    let state = sandbox.path(".weir/apps/app").read_dir().unwrap();
    assert!(!state.map(|file| file.unwrap().file_name()).any(|name| name.to_string_lossy().contains(".weir-")));
}
