//! Files that arrive, grow and rotate, and shards of a folder.

use crate::support::{Sandbox, Signal, eventually};

#[test]
fn a_file_that_arrives_during_a_run_is_not_moved() {
    let sandbox = Sandbox::with_flow(
        "",
        "query: {file: 'in/*.csv', move_to: done}, for_each: [write: {file: out.csv}, lookup: {as: gate, file: '-', match: {n: n}}]",
    );
    sandbox.write("in/a.csv", "n\n1\n");
    let mut weir = sandbox.start("run app.yaml");
    std::io::Write::write_all(weir.0.stdin.as_mut().unwrap(), b"n\n1\n").unwrap();
    eventually("the flow has begun", || sandbox.has_stray_file());
    sandbox.write("in/b.csv", "n\n2\n");
    weir.0.stdin = None;
    assert_eq!(weir.code(), Some(0), "{}", sandbox.read("said"));
    assert!(sandbox.has("done/a.csv") && sandbox.has("in/b.csv"));
}

#[test]
fn shards_share_out_every_file_once() {
    let sandbox = Sandbox::with_flow("", "query: {file: 'in/*.csv'}, for_each: [write: {file: out.csv, append: true}]");
    (0..20).for_each(|n| sandbox.write(&format!("in/{n}.csv"), format!("n\n{n}\n")));
    (0..3).for_each(|part| {
        assert_ne!(sandbox.weir(&format!("run app.yaml --json --shard {part}/3")).ends(0).flow()["source_rows"], 20)
    });
    let mut all: Vec<u32> = sandbox.read("out.csv").lines().skip(1).map(|n| n.parse().unwrap()).collect();
    all.sort();
    assert!(all.into_iter().eq(0..20));
    sandbox.set_flow("", "query: {file: 'in/*.csv'}, for_each: [aggregate: {by: [n], do: []}]");
    sandbox.weir("run app.yaml --shard 0/3").ends(1).says("needs every record");
}

#[test]
fn a_followed_file_is_read_once_through_rotations_and_restarts() {
    let sandbox = Sandbox::with_flow(
        "",
        "query: {file: log.jsonl, follow: true}, commit: {every: 20ms}, tolerance: {errors: 0}, for_each: [write: {file: out.csv, append: true}]",
    );
    let line = |n: u32| format!("{{\"n\":{n}}}\n");
    let reaches =
        |n| eventually("the rows are published", || sandbox.read("out.csv") == crate::support::sandbox::numbers(n));
    sandbox.write("log.jsonl", line(1) + "{\"n\"");
    let mut weir = sandbox.start("run app.yaml");
    reaches(1);
    sandbox.append("log.jsonl", ":2}\n");
    std::fs::rename(sandbox.path("log.jsonl"), sandbox.path("log.jsonl.1")).unwrap();
    sandbox.write("log.jsonl", line(3));
    reaches(3);
    weir.signal(Signal::TERM);
    assert_eq!(weir.code(), Some(0));
    sandbox.append("log.jsonl", &line(4));
    std::fs::rename(sandbox.path("log.jsonl"), sandbox.path("log.jsonl.2")).unwrap();
    sandbox.write("log.jsonl", line(5));
    let _weir = sandbox.start("run app.yaml");
    reaches(5);
}

#[test]
fn followed_standard_input_is_read_whole_in_every_run() {
    let sandbox = Sandbox::with_flow(
        "",
        "query: {file: '-', follow: true}, tolerance: {errors: 0}, for_each: [write: {file: out.csv}]",
    );
    for input in ["a,b\n1,2\n", "b,a\n4,3\n"] {
        let mut weir = sandbox.start("run app.yaml");
        std::io::Write::write_all(&mut weir.0.stdin.take().unwrap(), input.as_bytes()).unwrap();
        assert_eq!(weir.code(), Some(0));
    }
    assert_eq!(sandbox.read("out.csv"), "a,b\n1,2\n3,4\n");
}
