//! The conformance suite for streams. A connector joins it with a [`Broker`] and a line of `run_suite!`.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::streams::{TO_FILE, crash_at, edit, run_until, wait_for_end};
use crate::support::database::Database;
use crate::support::nats::Nats;
use crate::support::sandbox::numbers;
use crate::support::web::Served;
use crate::support::{Process, Sandbox, Signal, eventually};

/// A throwaway broker on loopback. Each of its streams keeps its messages in one order.
trait Broker {
    fn start() -> Self;
    /// Stops it and starts it again at the same address, with its messages.
    fn restart(&mut self);
    fn make_stream(&self, stream: &'static str);
    /// Returns once the stream has stored them.
    fn send(&self, stream: &'static str, messages: Vec<String>);
    /// Every message in the stream, in order.
    fn read_back(&self, stream: &'static str) -> Vec<String>;
    /// How many of the stream's messages the flow `load` of `app.yaml` has acknowledged.
    fn acknowledged(&self, stream: &'static str) -> u64;
    /// The YAML of its connection, with a timeout that outlasts a restart.
    fn connection(&self) -> String;
    /// The YAML keys, beside `connection`, of a `query` that reads the stream.
    fn source(&self, stream: &'static str) -> String;
    /// The YAML keys, beside `connection`, of a `publish` to the stream.
    fn target(&self, stream: &'static str) -> String;
}

macro_rules! run_suite {
    ($connector:ident: $broker:ty) => {
        mod $connector {
            use super::*;

            run_suite!(@tests $broker:
                messages_become_records_in_order,
                nothing_is_acknowledged_before_its_write_phase,
                a_file_and_a_table_get_each_message_once_through_kills,
                messages_that_a_failed_run_read_come_again_in_order,
                a_restart_of_the_broker_between_runs_repeats_no_message,
                a_running_flow_goes_on_through_a_restart_of_the_broker,
                sigterm_publishes_what_was_read_and_the_next_run_goes_on,
                a_bad_message_is_an_error_row,
                messages_are_published_in_record_order_and_only_by_a_write_phase,
                messages_are_published_once_through_kills,
                a_dry_run_takes_and_publishes_nothing,
                the_lag_counts_the_messages_that_are_not_acknowledged
            );
        }
    };
    (@tests $broker:ty: $($test:ident),*) => {$(
        #[test]
        fn $test() {
            let broker = <$broker as Broker>::start();
            broker.make_stream(INPUT);
            broker.make_stream(OUTPUT);
            super::$test(broker);
        }
    )*};
}

run_suite!(jetstream: Nats);

impl Broker for Nats {
    fn start() -> Nats {
        Nats::start(1)
    }

    fn restart(&mut self) {
        self.stop(0, Signal::TERM);
        self.start_again(0);
    }

    fn make_stream(&self, stream: &'static str) {
        self.add_stream(stream, stream);
    }

    fn send(&self, stream: &'static str, messages: Vec<String>) {
        self.publish_to(stream, messages);
    }

    fn read_back(&self, stream: &'static str) -> Vec<String> {
        self.messages_in(stream)
    }

    fn acknowledged(&self, stream: &'static str) -> u64 {
        self.consumer_of(stream).map_or(0, |info| info.ack_floor.stream_sequence)
    }

    fn connection(&self) -> String {
        format!("{{url: '{}', timeout: 80s}}", self.url)
    }

    fn source(&self, stream: &'static str) -> String {
        format!("stream: {stream}")
    }

    fn target(&self, stream: &'static str) -> String {
        format!("subject: {stream}")
    }
}

const INPUT: &str = "input";
const OUTPUT: &str = "output";
const OFTEN: &str = "30ms";
/// No checkpoint comes while a test runs.
const SELDOM: &str = "1h";

fn messages(numbers: RangeInclusive<u64>) -> Vec<String> {
    numbers.map(|n| format!("{{\"n\":{n}}}")).collect()
}

fn app(broker: &impl Broker, flow: &str) -> Sandbox {
    Sandbox::with_flow(&format!("bus: {}, db: '${{env.DB}}'", broker.connection()), flow)
}

/// An app that reads [`INPUT`], with a checkpoint at each `interval`.
fn reading_app(broker: &impl Broker, interval: &str, blocks: &str) -> Sandbox {
    let query = format!("query: {{connection: bus, {}, types: {{n: int}}}}", broker.source(INPUT));
    let tolerance = "tolerance: {errors: 5, per: 1h}";
    app(broker, &format!("{query}, commit: {{every: {interval}}}, {tolerance}, for_each: [{blocks}]"))
}

fn commit_often(sandbox: &Sandbox) {
    edit(sandbox, &format!("every: {SELDOM}"), &format!("every: {OFTEN}"));
}

fn publish_block(broker: &impl Broker) -> String {
    format!("publish: {{connection: bus, {}}}", broker.target(OUTPUT))
}

/// Sends the messages from 1 to `last`, and starts a flow that has read them all but has published none.
fn start_and_read(broker: &impl Broker, last: u64, blocks: &str) -> (Sandbox, Process) {
    broker.send(INPUT, messages(1..=last));
    let announce = format!("{{if: n == {last}, then: [log: {{warning: '\"all are read\"'}}]}}");
    let sandbox = reading_app(broker, SELDOM, &format!("{blocks}, {announce}"));
    let weir = sandbox.start("run app.yaml");
    eventually("the flow reads every message", || sandbox.weir("log app.yaml").out.contains("all are read"));
    (sandbox, weir)
}

#[track_caller]
fn terminate(weir: &mut Process) {
    weir.signal(Signal::TERM);
    assert_eq!(weir.code(), Some(0));
}

fn messages_become_records_in_order(broker: impl Broker) {
    let sandbox = reading_app(&broker, OFTEN, TO_FILE);
    broker.send(INPUT, messages(1..=2000));
    let mut weir = sandbox.start("run app.yaml --threads 4 --chunk-bytes 300");
    wait_for_end(&sandbox, &mut weir, "\n2000\n");
    broker.send(INPUT, messages(2001..=3000));
    wait_for_end(&sandbox, &mut weir, "\n3000\n");
    assert!(sandbox.read("out.csv") == numbers(3000));
}

fn nothing_is_acknowledged_before_its_write_phase(broker: impl Broker) {
    let (sandbox, weir) = start_and_read(&broker, 100, TO_FILE);
    assert_eq!(broker.acknowledged(INPUT), 0);
    drop(weir);
    commit_often(&sandbox);
    crash_at(&sandbox, "staged");
    assert_eq!(broker.acknowledged(INPUT), 0);
    assert_eq!(sandbox.read("out.csv"), "");

    let _weir = sandbox.start("run app.yaml");
    eventually("every message is acknowledged", || broker.acknowledged(INPUT) == 100);
    assert_eq!(sandbox.read("out.csv"), numbers(100));
}

fn a_file_and_a_table_get_each_message_once_through_kills(broker: impl Broker) {
    let mut sandbox = reading_app(&broker, OFTEN, &format!("insert: {{connection: db, table: t}}, {TO_FILE}"));
    let database = Database::for_sandbox(&mut sandbox, None);
    let mut sent = 0;
    let mut send_more = |count| {
        broker.send(INPUT, messages(sent + 1..=sent + count));
        sent += count;
    };
    for step in ["staged", "intent", "committed", "file", "saved"] {
        send_more(500);
        crash_at(&sandbox, step);
    }
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..4 {
        send_more(500);
        let _killed = sandbox.start("run app.yaml --chunk-bytes 300");
        std::thread::sleep(Duration::from_millis(random.u64(50..300)));
    }
    let mut weir = sandbox.start("run app.yaml");
    send_more(10);
    eventually("every message is acknowledged", || broker.acknowledged(INPUT) == 4510);
    terminate(&mut weir);
    assert_eq!(database.rows("select count(*), count(distinct n) from t"), ["4510|4510"]);
    assert!(sandbox.read("out.csv") == numbers(4510));
}

fn messages_that_a_failed_run_read_come_again_in_order(broker: impl Broker) {
    broker.send(INPUT, messages(1..=700));
    let sandbox = reading_app(&broker, OFTEN, "{if: n == 3, then: [log: {error: n}]}, write: {file: out.csv}");
    for _ in 0..2 {
        sandbox.weir("run app.yaml --chunk-bytes 300").ends(3);
    }
    edit(&sandbox, "n == 3", "n == 0");
    let run = |command, last| {
        let mut weir = sandbox.start(command);
        eventually("every row is there, in order", || sandbox.read("out.csv") == numbers(last));
        terminate(&mut weir);
    };
    run("run app.yaml", 700);
    broker.send(INPUT, messages(701..=701));
    run("run app.yaml --restart", 701);
}

fn a_restart_of_the_broker_between_runs_repeats_no_message(mut broker: impl Broker) {
    let sandbox = reading_app(&broker, OFTEN, TO_FILE);
    broker.send(INPUT, messages(1..=100));
    // The rows are published, and the broker has not been told.
    crash_at(&sandbox, "saved");
    broker.restart();
    broker.send(INPUT, messages(101..=101));
    run_until(&sandbox, 101);
    assert_eq!(sandbox.read("out.csv"), numbers(101));
}

fn a_running_flow_goes_on_through_a_restart_of_the_broker(mut broker: impl Broker) {
    let sandbox = reading_app(&broker, OFTEN, TO_FILE);
    broker.send(INPUT, messages(1..=1));
    let mut weir = sandbox.start("run app.yaml --chunk-bytes 300");
    wait_for_end(&sandbox, &mut weir, "\n1\n");
    // Deliveries are under way when the broker goes.
    weir.signal(Signal::STOP);
    broker.send(INPUT, messages(2..=9000));
    broker.restart();
    weir.signal(Signal::CONT);
    wait_for_end(&sandbox, &mut weir, "\n9000\n");
    assert!(sandbox.read("out.csv") == numbers(9000));
}

fn sigterm_publishes_what_was_read_and_the_next_run_goes_on(broker: impl Broker) {
    let (sandbox, mut weir) = start_and_read(&broker, 100, TO_FILE);
    terminate(&mut weir);
    assert_eq!(sandbox.read("out.csv"), numbers(100));
    eventually("the messages are acknowledged", || broker.acknowledged(INPUT) == 100);

    commit_often(&sandbox);
    broker.send(INPUT, messages(101..=150));
    run_until(&sandbox, 150);
    assert_eq!(sandbox.read("out.csv"), numbers(150));
}

fn a_bad_message_is_an_error_row(broker: impl Broker) {
    let sandbox = reading_app(&broker, OFTEN, TO_FILE);
    let sent = [r#"{"n":1}"#, "not JSON at all", r#"{"n":"seven"}"#, "[7]", r#"{"n":2}"#];
    broker.send(INPUT, sent.map(String::from).into());
    let mut weir = sandbox.start("run app.yaml");
    eventually("every message is acknowledged", || broker.acknowledged(INPUT) == 5);
    terminate(&mut weir);
    assert_eq!(sandbox.read("out.csv"), numbers(2));
    let errors = sandbox.weir("errors app.yaml --json").ends(0).says("not JSON at all").says("seven").says("[7]");
    assert_eq!(errors.lines().len(), 3);
}

fn messages_are_published_in_record_order_and_only_by_a_write_phase(broker: impl Broker) {
    let publish = publish_block(&broker);
    let failing = app(&broker, &format!("query: {{file: n.csv, types: {{n: int}}}}, for_each: [{publish}]"));
    failing.write("n.csv", numbers(3000) + "x\n");
    failing.weir("run app.yaml --chunk-bytes 300").ends(1);
    assert!(broker.read_back(OUTPUT).is_empty());

    let two_blocks = format!("{{if: n % 3 == 0, then: [{publish}], else: [{publish}]}}");
    let (_sandbox, mut weir) = start_and_read(&broker, 3000, &two_blocks);
    assert!(broker.read_back(OUTPUT).is_empty());
    terminate(&mut weir);
    assert!(broker.read_back(OUTPUT) == messages(1..=3000));
}

fn messages_are_published_once_through_kills(broker: impl Broker) {
    let query = "query: {file: 'in/*.csv', types: {n: int}, move_to: done, if_none: skip}";
    let blocks = format!("{}, insert: {{connection: db, table: t}}, {TO_FILE}", publish_block(&broker));
    let mut sandbox = app(&broker, &format!("{query}, for_each: [{blocks}]"));
    let database = Database::for_sandbox(&mut sandbox, None);
    let mut expected = Vec::new();
    for step in ["intent", "committed", "file", "sending", "sending:2", "sent"] {
        sandbox.write("in/a.csv", numbers(1500));
        expected.extend(messages(1..=1500));
        crash_at(&sandbox, step);
        sandbox.run().ends(0);
        assert!(broker.read_back(OUTPUT) == expected, "{step}");
        assert_eq!(database.rows("select count(*) from t"), [expected.len().to_string()], "{step}");
        assert_eq!(sandbox.read("out.csv").lines().count(), 1 + expected.len(), "{step}");
    }
    let mut state_files = sandbox.path(".weir/apps/app").read_dir().unwrap();
    assert!(!state_files.any(|file| file.unwrap().file_name().to_string_lossy().contains(".weir-")));
}

fn a_dry_run_takes_and_publishes_nothing(broker: impl Broker) {
    let sandbox = reading_app(&broker, OFTEN, &format!("{}, {TO_FILE}", publish_block(&broker)));
    broker.send(INPUT, messages(7771..=7773));
    for _ in 0..2 {
        sandbox.weir("preview app.yaml --limit 3").ends(0).says("7771").says("7773");
    }
    assert_eq!(broker.acknowledged(INPUT), 0);
    assert!(broker.read_back(OUTPUT).is_empty());
    run_until(&sandbox, 7773);
    assert_eq!(sandbox.read("out.csv"), "n\n7771\n7772\n7773\n");
}

fn the_lag_counts_the_messages_that_are_not_acknowledged(broker: impl Broker) {
    let sandbox = reading_app(&broker, SELDOM, TO_FILE);
    let mut served = Served::start(&sandbox, "");
    let wait_for_lag = |served: &Served, lag: u64| {
        let line = format!("weir_source_lag_records{{app=\"app\",flow=\"load\"}} {lag}\n");
        eventually("the lag is reported", || served.get("/metrics").body.contains(&line));
    };
    broker.send(INPUT, messages(1..=100));
    wait_for_lag(&served, 100);
    terminate(&mut served.process);

    commit_often(&sandbox);
    let served = Served::start(&sandbox, "");
    broker.send(INPUT, messages(101..=120));
    eventually("every message is acknowledged", || broker.acknowledged(INPUT) == 120);
    wait_for_lag(&served, 0);
}
