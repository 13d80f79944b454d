//! One worker, and many.

use async_nats::jetstream::consumer::PullConsumer;
use futures_util::StreamExt;

use super::{TO_FILE, app, edit, run_until, wait_for_end};
use crate::support::database::{Database, Postgres};
use crate::support::nats::Nats;
use crate::support::sandbox::numbers;
use crate::support::{Sandbox, eventually};

const UNIQUE: &str = "exception: {unique: [n], to: {file: twins.csv}}, write: {file: out.csv, append: true}";

/// Takes and acknowledges one message, as another worker would.
fn take_one(nats: &Nats) {
    nats.runtime.block_on(async {
        let consumer: PullConsumer = nats.context.get_consumer_from_stream("weir-app-load", "EVENTS").await.unwrap();
        let mut batch = consumer.batch().max_messages(1).messages().await.unwrap();
        batch.next().await.unwrap().unwrap().double_ack().await.unwrap();
    });
}

#[test]
fn three_workers_lose_nothing_when_a_worker_and_then_a_broker_die() {
    let (mut nats, postgres) = (Nats::start(3), Postgres::start());
    let mut sandbox = app(&nats, "upsert: {connection: db, table: t, key: [n]}");
    edit(&sandbox, "stream: EVENTS", "stream: EVENTS, workers: many");
    let database = Database::for_sandbox(&mut sandbox, Some(&postgres));
    database.rows("create table t (n int primary key)");
    let mut workers: Vec<_> = (0..3)
        .map(|at| sandbox.start(&format!("serve . --listen 127.0.0.1:0 --state worker{at} --chunk-bytes 500")))
        .collect();
    eventually("every worker asks for messages", || {
        nats.consumer().is_some_and(|info| info.num_waiting >= 3) || {
            nats.publish_numbers(1..=1);
            false
        }
    });
    nats.publish_numbers(2..=3000);
    workers.remove(0);
    nats.publish_numbers(3001..=6000);
    nats.servers.remove(0);
    nats.publish_numbers(6001..=9000);
    eventually("every message is in the table", || database.rows("select count(*) from t") == ["9000"]);
}

#[test]
fn many_workers_cannot_have_a_block_that_needs_every_record() {
    let query = "query: {connection: bus, stream: EVENTS, workers: many}, tolerance: {errors: 0}";
    for blocks in [UNIQUE, "aggregate: {window: {field: at, every: 1h}, fields: {total: {sum: n}}, do: []}"] {
        let sandbox = Sandbox::with_flow("bus: '${env.UNSET}'", &format!("{query}, for_each: [{blocks}]"));
        sandbox.weir("check app.yaml").ends(2).says("`workers: many` gives each worker only some");
    }
}

#[test]
fn a_second_worker_is_refused_and_the_first_goes_on() {
    let nats = Nats::start(1);
    let sandbox = app(&nats, TO_FILE);
    nats.publish_numbers(1..=1);
    let mut first = sandbox.start("run app.yaml");
    wait_for_end(&sandbox, &mut first, "\n1\n");
    sandbox.weir("run app.yaml --state other").ends(1).says("another worker reads from it");
    nats.publish_numbers(2..=9);
    wait_for_end(&sandbox, &mut first, &numbers(9));
}

#[test]
fn a_worker_fails_when_another_takes_a_message_beside_it() {
    let nats = Nats::start(1);
    let sandbox = app(&nats, TO_FILE);
    nats.publish_numbers(1..=1);
    let mut weir = sandbox.start("run app.yaml");
    wait_for_end(&sandbox, &mut weir, "\n1\n");
    let mut last = 1;
    std::thread::scope(|scope| {
        let other = scope.spawn(|| take_one(&nats));
        eventually("the flow fails", || {
            last += 1;
            nats.publish_numbers(last..=last);
            other.is_finished() && weir.0.try_wait().unwrap().is_some()
        });
    });
    assert!(sandbox.read("said").contains("another worker reads from it"));
}

#[test]
fn a_block_that_needs_every_record_misses_none_that_was_taken_while_it_was_stopped() {
    let nats = Nats::start(1);
    let sandbox = app(&nats, UNIQUE);
    nats.publish_numbers(1..=2);
    run_until(&sandbox, 2);
    nats.publish_numbers(3..=4);
    take_one(&nats);
    sandbox.run().ends(1).says("has taken message 3");
    nats.delete_consumer();
    let mut weir = sandbox.start("run app.yaml --restart");
    wait_for_end(&sandbox, &mut weir, "\n1\n2\n3\n4\n");
}
