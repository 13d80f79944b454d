//! Files that arrive, grow and rotate, and shards of a folder.

use crate::support::database::Database;
use crate::support::sandbox::{Done, numbers};
use crate::support::{Process, Sandbox, Signal, eventually};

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
    let reaches = |n| eventually("the rows are published", || sandbox.read("out.csv") == numbers(n));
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

/// A flow that follows `log.jsonl`, and has published its one record. Its second target has a rotation's name.
fn following() -> (Sandbox, Process) {
    let sandbox = Sandbox::with_flow(
        "",
        "query: {file: log.jsonl, follow: true}, commit: {every: 20ms}, tolerance: {errors: 0}, for_each: [
         write: {file: out.csv, append: true}, write: {file: log.jsonl.77, format: jsonl, append: true}]",
    );
    sandbox.write("log.jsonl", line(1));
    let weir = sandbox.start("run app.yaml");
    reaches(&sandbox, 1);
    (sandbox, weir)
}

fn line(n: usize) -> String {
    format!("{{\"n\":{n}}}\n")
}

#[track_caller]
fn reaches(sandbox: &Sandbox, count: usize) {
    eventually("the rows are published", || {
        assert!(!sandbox.read("said").contains("error:"), "{}", sandbox.read("said"));
        sandbox.read("out.csv").len() >= numbers(count).len()
    });
    assert_eq!(sandbox.read("out.csv"), numbers(count));
}

fn stop(mut weir: Process) {
    weir.signal(Signal::TERM);
    assert_eq!(weir.code(), Some(0));
}

/// Moves or copies the log to `name`, and leaves it empty.
fn rotate(sandbox: &Sandbox, name: &str, copies: bool) {
    let plain = name.trim_end_matches(".gz");
    if copies {
        sandbox.write(plain, sandbox.read("log.jsonl"));
    } else {
        std::fs::rename(sandbox.path("log.jsonl"), sandbox.path(plain)).unwrap();
    }
    sandbox.write("log.jsonl", "");
    if plain != name {
        Done::of(sandbox.command_of("gzip").arg(plain)).ends(0);
    }
}

#[test]
fn every_rotation_is_read_in_order_whether_weir_is_stopped_or_behind() {
    let schemes = [
        ["log.jsonl.3", "log.jsonl.2", "log.jsonl.1"],
        ["log.jsonl.3.gz", "log.jsonl.2.gz", "log.jsonl.1"],
        ["log.1.jsonl", "log.2.jsonl", "log.3.jsonl"],
        ["log.jsonl-20261231.gz", "log.jsonl-20270101.gz", "log.jsonl-20270102.gz"],
        ["log-2027-01-01-9.jsonl", "log-2027-01-01-10.jsonl", "log-2027-01-02-1.jsonl"],
    ];
    for names in schemes {
        for (is_stopped, copies) in [(true, false), (true, true), (false, false), (false, true)] {
            let (sandbox, mut weir) = following();
            weir.signal(if is_stopped { Signal::TERM } else { Signal::STOP });
            if is_stopped {
                assert_eq!(weir.code(), Some(0));
            }
            for (name, n) in names.into_iter().zip(2..) {
                sandbox.append("log.jsonl", &line(n));
                rotate(&sandbox, name, copies);
            }
            sandbox.write("log-2.jsonl", line(99));
            sandbox.write("log.jsonl.bak", line(98));
            if is_stopped {
                weir = sandbox.start("run app.yaml");
            }
            weir.signal(Signal::CONT);
            reaches(&sandbox, 4);
            stop(weir);
            sandbox.append("log.jsonl", &line(5));
            let _weir = sandbox.start("run app.yaml");
            reaches(&sandbox, 5);
        }
    }
}

#[test]
fn rotations_that_are_gone_or_out_of_order_are_refused() {
    let cases = [
        (&["log.jsonl.3", "log.jsonl.1"][..], "is gone"),
        (&["log.jsonl.2"], "is gone"),
        (&["elsewhere/log.jsonl"], "is not beside it"),
        (&["log.jsonl.1", "log.jsonl-20270101"], "cannot be told"),
        (&["log.jsonl.31-01-2027", "log.jsonl.01-02-2027"], "cannot be told"),
    ];
    let refused = cases.map(|(names, why)| {
        let (sandbox, weir) = following();
        stop(weir);
        std::fs::create_dir(sandbox.path("elsewhere")).unwrap();
        for name in names {
            rotate(&sandbox, name, false);
            sandbox.append("log.jsonl", &line(2));
        }
        (sandbox.start("run app.yaml"), sandbox, why)
    });
    for (mut weir, sandbox, why) in refused {
        assert_eq!(weir.code(), Some(1));
        let said = sandbox.read("said");
        assert!(said.contains(why) && said.contains("--restart"), "{said}");
        sandbox.write("said", "");
        let _weir = sandbox.start("run app.yaml --restart");
        reaches(&sandbox, 2);
    }
}

#[test]
fn the_rest_of_a_delivery_deletes_nothing_and_a_whole_one_does() {
    let mut sandbox = Sandbox::with_flow(
        "db: '${env.DB}'",
        "query: {file: 'in/*.csv', move_to: done}, for_each: [upsert: {connection: db, table: t, key: [n], delete_missing: true}]",
    );
    let database = Database::for_sandbox(&mut sandbox, None);
    sandbox.write("in/late.csv", "");
    for (file, n, wanted) in [("a", 1, &["1"][..]), ("late", 2, &["1", "2"]), ("whole", 3, &["3"])] {
        sandbox.write(&format!("in/{file}.csv"), format!("n\n{n}\n"));
        sandbox.run().ends(0);
        assert_eq!(database.rows("select n from t order by n"), wanted);
    }
}

#[test]
fn an_apps_own_target_is_no_news_to_watch() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.yaml",
        "{watch: true, flows: {load: {query: {file: '*.csv'}, for_each: [write: {file: all.csv}]}}}",
    );
    sandbox.write("a.csv", numbers(1));
    let _service = sandbox.start("serve . --listen 127.0.0.1:0");
    eventually("the app has run", || sandbox.has("all.csv"));
    // Long enough for three looks at the folder.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(sandbox.weir("history app.yaml --json").lines().len(), 1);
}
