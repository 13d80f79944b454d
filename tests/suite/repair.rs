//! History, and the loop of export, mend and replay.

use crate::support::Sandbox;
use crate::support::database::Database;

fn loaded() -> Sandbox {
    let sandbox = Sandbox::with_flow("db: 'sqlite:x.db'", "query: {file: in.csv, types: {qty: int}}, tolerance: {errors: 9}, for_each: [
        {if: id == 1, then: [log: {warning: '\"first\"'}]}, insert: {connection: db, table: t}, write: {file: out.csv}]");
    sandbox.write("in.csv", "id,qty\n1,5\n2,two\n3,=three\n4\n");
    sandbox.run().ends(0);
    sandbox
}

#[test]
fn mended_rows_go_in_once_and_the_others_stay() {
    let sandbox = loaded();
    let exported = sandbox.weir("errors app.yaml --csv").ends(0).says(",'=three").out;
    sandbox.write("bad.csv", exported.replace(",two\n", ",2\n").replace(",4,\n", ",4,40\n"));
    for _ in 0..2 {
        sandbox.weir("replay app.yaml --from bad.csv").ends(0);
        assert_eq!(sandbox.read("out.csv"), "id,qty\n1,5\n2,2\n4,40\n");
    }
    let waiting = sandbox.weir("errors app.yaml --run 1 --json");
    assert_eq!(waiting.lines().len(), 1);
    sandbox.write("bad.jsonl", waiting.out.replace(":\"=three\"", ":\"3\""));
    sandbox.weir("replay app.yaml --from bad.jsonl").ends(0);
    assert_eq!(
        Database(format!("sqlite:{}", sandbox.path("x.db").display())).rows("select count(*), sum(qty) from t"),
        ["4|50"]
    );
    sandbox.weir("replay app.yaml").ends(0).says("no error row waits");
}

#[test]
fn old_runs_are_pruned_unless_their_rows_wait() {
    let sandbox = loaded();
    sandbox.write("in.csv", "id,qty\n");
    sandbox.run().ends(0);
    sandbox.write("app.yaml", sandbox.read("app.yaml").replacen('{', "{keep: 1ms, ", 1));
    std::thread::sleep(std::time::Duration::from_millis(1100));
    sandbox.run().ends(0);
    let runs: Vec<_> = sandbox.weir("history app.yaml --json").lines().iter().map(|run| run["run"].clone()).collect();
    assert_eq!(runs, [3, 1]);
    sandbox.weir("log app.yaml --level warning").says("kept past `keep`");
}

#[test]
fn a_torn_log_gives_what_is_whole_and_a_newer_store_is_left_alone() {
    let sandbox = loaded();
    let log = std::fs::read(sandbox.path(".weir/apps/app/1.log")).unwrap();
    sandbox.write(".weir/apps/app/1.log", &log[..log.len() - 3]);
    sandbox.weir("log app.yaml").ends(1).says("first").says("cut short");
    Database(format!("sqlite:{}", sandbox.path(".weir/store.db").display())).rows("pragma user_version = 99");
    let before = std::fs::read(sandbox.path(".weir/store.db")).unwrap();
    sandbox.run().ends(1).says("a newer Weir");
    assert!(std::fs::read(sandbox.path(".weir/store.db")).unwrap() == before);
}
