//! What a second run does after the first was killed. `tests/cases/reruns.toml` has the other endings.

use crate::support::Sandbox;
use crate::support::sandbox::{Done, numbers};

fn killed_at(sandbox: &Sandbox, step: &str) {
    assert_eq!(Done::of(sandbox.command("run app.yaml").env("WEIR_CRASH_AT", step)).code, None, "{step}");
}

fn column(sandbox: &Sandbox, file: &str, query: &str) -> Vec<i64> {
    let database = rusqlite::Connection::open(sandbox.path(file)).unwrap();
    let mut query = database.prepare(query).unwrap();
    query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn the_start_after_a_kill_in_the_last_write_phase_does_not_load_the_same_file_again() {
    for step in ["intent", "torn", "file", "saved"] {
        let sandbox = Sandbox::with_flow("", "query: {file: n.csv}, for_each: [write: {file: out.csv, append: true}]");
        sandbox.write("n.csv", numbers(3));
        sandbox.write("out.csv", "n\n");
        killed_at(&sandbox, step);
        assert_eq!(sandbox.run().ends(0).flow()["target_rows"], 3, "{step}");
        assert_eq!(sandbox.read("out.csv"), numbers(3), "{step}");
        // That run has reported it, so the next is a new load.
        sandbox.run().ends(0);
        assert_eq!(sandbox.read("out.csv").lines().count(), 7, "{step}");
    }
}

#[test]
fn it_does_load_it_after_a_step_that_may_have_emptied_the_target() {
    let sandbox = Sandbox::new();
    let flow = "query: {file: n.csv}, for_each: [write: {file: out.csv, append: true}]";
    sandbox.write(
        "app.yaml",
        format!("{{flows: {{load: {{{flow}}}}}, workflow: [command: [rm, -f, out.csv], run: load]}}"),
    );
    sandbox.write("n.csv", numbers(3));
    killed_at(&sandbox, "saved");
    sandbox.run().ends(0);
    assert_eq!(sandbox.read("out.csv"), numbers(3));
}

#[test]
fn a_kill_between_two_databases_commits_doubles_no_row() {
    let sandbox = Sandbox::with_flow(
        "a: 'sqlite:a.db', b: 'sqlite:b.db'",
        "query: {file: n.csv, types: {n: int}}, commit: {every: 2},
         for_each: [insert: {connection: a, table: t}, insert: {connection: b, table: t}]",
    );
    sandbox.write("n.csv", numbers(5));
    killed_at(&sandbox, "committed:3");
    sandbox.run().ends(0);
    for file in ["a.db", "b.db"] {
        assert_eq!(column(&sandbox, file, "select n from t order by 1"), [1, 2, 3, 4, 5], "{file}");
    }
}

#[test]
fn history_shows_what_a_killed_run_has_published() {
    let sandbox =
        Sandbox::with_flow("", "query: {file: n.csv}, commit: {every: 2}, for_each: [write: {file: out.csv}]");
    sandbox.write("n.csv", numbers(9));
    killed_at(&sandbox, "staged:3");
    let flow = sandbox.weir("history app.yaml --json").flow();
    assert_eq!((&flow["status"], &flow["target_rows"]), (&"interrupted".into(), &4.into()));
}

#[test]
fn groups_and_keys_come_through_any_number_of_checkpoints_and_kills() {
    let flow = |commit: &str| {
        format!(
            "query: {{file: n.csv, types: {{n: int, at: timestamp}}}}, {commit} for_each: [
             exception: {{unique: [n], to: {{file: twins.csv}}}},
             aggregate: {{by: [k], fields: {{sum: {{sum: n}}, mean: {{avg: n}}, last: {{last: k & n}}}}, do: [write: {{file: all.csv}}]}},
             aggregate: {{by: [k], window: {{field: at, every: 1h, late: 1h}}, fields: {{count: {{count: n}}}}, do: [write: {{file: hours.csv}}]}}]"
        )
    };
    let mut random = fastrand::Rng::with_seed(5);
    let line = |at: u32| format!("{},k{},2024-01-01T{:02}:00:00\n", random.u32(..30_000), random.u32(..300), at / 1000);
    let records: String = (0..16_000).map(line).collect();
    let results = ["", "commit: {every: 400},"].map(|commit| {
        let sandbox = Sandbox::with_flow("", &flow(commit));
        sandbox.write("n.csv", format!("n,k,at\n{records}"));
        for step in ["staged:3", "intent:7", "file:5", "saved:20"].iter().filter(|_| !commit.is_empty()) {
            killed_at(&sandbox, step);
        }
        sandbox.run().ends(0);
        let store = column(&sandbox, ".weir/store.db", "select count(*) from state where kind = 'segment'");
        assert_eq!(store, [0]);
        ["twins.csv", "all.csv", "hours.csv"].map(|name| sandbox.read(name))
    });
    assert!(results[0] == results[1] && results[0].iter().all(|file| file.lines().count() > 100));
}
