//! A small seeded run of the abort load test, and signals.

use std::io::Write;

use crate::support::aborts::{Way, load};
use crate::support::sandbox::{Done, numbers};
use crate::support::{Sandbox, Signal, eventually};

#[test]
fn racing_stops_in_process() {
    load(Way::InProcess, 0..96, 8);
}

#[test]
fn racing_stops_through_the_service() {
    load(Way::Service, 99..140, 4);
}

#[test]
fn racing_stops_and_real_signals() {
    load(Way::Process, 200..230, 3);
}

#[test]
fn a_signal_ends_a_wait_for_input_and_a_second_start_is_refused() {
    let sandbox = Sandbox::with_flow("", "query: {file: '-'}, for_each: [write: {file: out.csv}]");
    let mut first = sandbox.start("run app.yaml");
    first.0.stdin.as_mut().unwrap().write_all(b"n\n1\n").unwrap();
    eventually("the flow stages its file", || sandbox.has_stray_file());
    sandbox.run().ends(1).says("already running");
    first.signal(Signal::INT);
    assert_eq!(first.code(), Some(130));
    assert!(!sandbox.has("out.csv") && !sandbox.has_stray_file());
}

#[test]
fn a_signal_ends_a_command_and_a_second_one_does_not_wait() {
    let sandbox = Sandbox::new();
    sandbox.write("app.yaml", "workflow: [command: [sh, -c, 'trap \"touch heard\" TERM; touch begun; for i in 1 2 3 4 5 6; do sleep 1; done']]");
    let mut weir = sandbox.start("run app.yaml");
    eventually("the command starts", || sandbox.has("begun"));
    weir.signal(Signal::TERM);
    eventually("the command is told", || sandbox.has("heard"));
    weir.signal(Signal::TERM);
    assert_eq!(weir.code(), Some(143));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let sandbox = Sandbox::with_flow("", "query: {file: n.csv}, for_each: [write: {file: '-'}]");
    sandbox.write("n.csv", numbers(100_000));
    let done =
        Done::of(sandbox.command_of("sh").args(["-c", "\"$0\" run app.yaml | head -1", env!("CARGO_BIN_EXE_weir")]));
    assert_eq!((&*done.out, &*done.said), ("n\n", ""));
}
