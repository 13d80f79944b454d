//! Consumers that users make themselves.

use std::time::Duration;

use async_nats::ConnectOptions;
use async_nats::jetstream::consumer::{DeliverPolicy, pull::Config};

use super::{TO_FILE, app, connect_with, crash_at, edit, run_until};
use crate::support::Signal;
use crate::support::nats::Nats;
use crate::support::sandbox::numbers;

#[test]
fn a_consumer_that_would_lose_messages_is_refused() {
    let nats = Nats::start(1);
    let sandbox = app(&nats, TO_FILE);
    nats.publish_numbers(1..=1);
    for (settings, cause) in [
        (Config { max_deliver: 3, ..Config::default() }, "`max_deliver`"),
        (Config { headers_only: true, ..Config::default() }, "`headers_only`"),
        (Config { filter_subject: "events.old".into(), ..Config::default() }, "`subject`"),
    ] {
        nats.add_consumer(settings);
        sandbox.run().ends(1).says(cause);
        nats.delete_consumer();
    }
}

#[test]
fn a_consumers_limits_on_requests_are_kept_and_a_message_past_them_is_a_fault() {
    let nats = Nats::start(1);
    let sandbox = app(&nats, "write: {file: out.csv, fields: [n]}");
    connect_with(&sandbox, &nats, "timeout: 2s");
    nats.add_consumer(Config {
        max_expires: Duration::from_secs(1),
        max_batch: 7,
        max_bytes: 2000,
        ..Config::default()
    });
    nats.publish_numbers(1..=50);
    run_until(&sandbox, 50);
    nats.publish([format!("{{\"n\":51,\"text\":\"{}\"}}", "x".repeat(3000))]);
    sandbox.run().ends(1).says("larger than its `max_bytes` of 2000");
}

#[test]
fn the_largest_message_that_a_broker_takes_is_read() {
    let nats = Nats::with_settings(1, "max_payload: 20MB", ConnectOptions::new());
    let sandbox = app(&nats, "write: {file: out.csv, fields: [n]}");
    nats.publish_numbers(1..=1);
    let large = format!("{{\"n\":2,\"text\":\"{}\"}}", "x".repeat(17 << 20));
    nats.runtime.block_on(async { nats.context.publish("events.new", large.into()).await.unwrap().await.unwrap() });
    nats.publish_numbers(3..=3);
    run_until(&sandbox, 3);
    assert_eq!(sandbox.read("out.csv"), numbers(3));
}

#[test]
fn a_consumers_start_and_filter_hold_through_a_kill_before_the_first_checkpoint() {
    let mut nats = Nats::start(1);
    let sandbox = app(&nats, TO_FILE);
    edit(&sandbox, "stream: EVENTS", "stream: EVENTS, consumer: weir-app-load");
    nats.publish_numbers(901..=920);
    let filter_subject = "events.new".into();
    nats.add_consumer(Config { deliver_policy: DeliverPolicy::New, filter_subject, ..Config::default() });
    for n in 1..=5 {
        nats.publish_numbers(n..=n);
        nats.publish_to("events.other", [format!("{{\"n\":-{n}}}")]);
    }
    crash_at(&sandbox, "staged");
    nats.stop(0, Signal::TERM);
    nats.start_again(0);
    nats.publish_numbers(6..=6);
    run_until(&sandbox, 6);
    assert_eq!(sandbox.read("out.csv"), numbers(6));
    assert!(!sandbox.read("said").contains("unread"), "{}", sandbox.read("said"));
}

#[test]
fn a_stream_is_read_again_once_its_consumer_is_deleted() {
    let nats = Nats::start(1);
    let sandbox = app(&nats, TO_FILE);
    nats.publish_numbers(1..=2);
    run_until(&sandbox, 2);
    std::thread::sleep(Duration::from_millis(200));
    nats.delete_consumer();
    nats.publish_numbers(3..=3);
    run_until(&sandbox, 3);
    assert_eq!(sandbox.read("out.csv"), "n\n1\n2\n1\n2\n3\n");
}
