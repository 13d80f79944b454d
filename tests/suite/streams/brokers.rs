//! Brokers that restart, and streams that lose messages or keep them in other ways.

use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy};

use super::{TO_FILE, app, connect_with, crash_at, edit, run_until, wait_for_end};
use crate::support::nats::Nats;
use crate::support::sandbox::numbers;
use crate::support::{Signal, eventually};

#[test]
fn one_worker_stays_exactly_once_and_in_order_when_its_leader_dies() {
    let mut nats = Nats::start(3);
    let sandbox = app(&nats, TO_FILE);
    connect_with(&sandbox, &nats, "timeout: 80s");
    nats.publish_numbers(1..=1);
    let mut weir = sandbox.start("run app.yaml --chunk-bytes 300");
    wait_for_end(&sandbox, &mut weir, "\n1\n");
    // Deliveries are under way when the leader goes.
    weir.signal(Signal::STOP);
    nats.publish_numbers(2..=9000);
    let leader = nats.consumer_leader();
    nats.stop(leader, Signal::KILL);
    weir.signal(Signal::CONT);
    nats.start_again(leader);
    wait_for_end(&sandbox, &mut weir, "\n9000\n");
    assert!(sandbox.read("out.csv") == numbers(9000));
}

#[test]
fn a_stream_that_is_made_anew_under_a_flow_loses_no_new_message() {
    let nats = Nats::start(1);
    let sandbox = app(&nats, TO_FILE);
    nats.publish_numbers(1..=10);
    let mut weir = sandbox.start("run app.yaml");
    wait_for_end(&sandbox, &mut weir, "\n10\n");
    std::thread::sleep(Duration::from_millis(200));
    nats.remake_stream(Config::default());
    nats.add_consumer(pull::Config::default());
    nats.publish_numbers(11..=15);
    eventually("the flow reads on, or fails", || {
        weir.0.try_wait().unwrap().is_some() || sandbox.read("out.csv") == numbers(15)
    });
    drop(weir);
    let _weir = sandbox.start("run app.yaml");
    eventually("every row is there", || sandbox.read("out.csv") == numbers(15));
}

#[test]
fn messages_that_the_limits_removed_are_counted() {
    for (keys, counted) in [("", "140"), ("workers: many, ", "140"), ("subject: events.new, ", "up to 140")] {
        let nats = Nats::start(1);
        nats.remake_stream(Config { max_messages: 50, ..Config::default() });
        let sandbox = app(&nats, TO_FILE);
        edit(&sandbox, "stream: EVENTS", &format!("{keys}stream: EVENTS"));
        // What was gone before the consumer was made is no gap.
        nats.publish_numbers(1..=60);
        run_until(&sandbox, 60);
        assert!(!sandbox.read("said").contains("unread"), "{}", sandbox.read("said"));
        nats.publish_numbers(61..=250);
        run_until(&sandbox, 250);
        sandbox.weir("log app.yaml").says(&format!("{counted} messages left the stream EVENTS unread"));
    }
}

#[test]
fn a_message_that_was_deleted_among_others_is_counted() {
    let nats = Nats::start(1);
    let sandbox = app(&nats, TO_FILE);
    nats.publish_numbers(1..=5);
    nats.runtime.block_on(async { nats.context.get_stream("EVENTS").await.unwrap().delete_message(3).await.unwrap() });
    run_until(&sandbox, 5);
    sandbox.weir("log app.yaml").says("1 message left the stream EVENTS unread");
}

#[test]
fn an_interest_stream_keeps_the_messages_that_a_flow_waits_for() {
    let nats = Nats::start(1);
    nats.remake_stream(Config { retention: RetentionPolicy::Interest, ..Config::default() });
    let sandbox = app(&nats, TO_FILE);
    let mut weir = sandbox.start("run app.yaml");
    eventually("the consumer is made", || nats.consumer().is_some());
    nats.publish_numbers(1..=10);
    wait_for_end(&sandbox, &mut weir, &numbers(10));
}

#[test]
fn a_work_queue_is_previewed_and_then_read_in_order_through_a_kill() {
    let nats = Nats::start(1);
    nats.remake_stream(Config { retention: RetentionPolicy::WorkQueue, ..Config::default() });
    let sandbox = app(&nats, TO_FILE);
    nats.publish_numbers(7771..=7773);
    sandbox.weir("preview app.yaml --limit 3").ends(0).says("7773");
    assert!(nats.consumer().is_none());
    crash_at(&sandbox, "staged");
    sandbox.weir("preview app.yaml --limit 3").ends(0).says("7771");
    nats.publish_numbers(7774..=7774);
    run_until(&sandbox, 7774);
    assert_eq!(sandbox.read("out.csv"), "n\n7771\n7772\n7773\n7774\n");
}
