//! What a replay does after later runs.

use serde_json::Value;

use crate::support::Sandbox;
use crate::support::database::Database;
use crate::support::mock::{Mock, reply};
use crate::support::web::Served;

const DB: &str = "db: 'sqlite:x.db'";
const FILE: &str = "{file: in.csv}";
const DROP_FOLDER: &str = "{file: 'in/*.csv', move_to: done, if_none: skip}";
const CHANGES: &str = "{connection: db, table: s, net_change: {field: v}}";
const APPEND: &str = "write: {file: out.csv, append: true, fields: [id, qty]}";
const UPSERT: &str = "upsert: {connection: db, table: t, key: [id], fields: [id, qty]}";

/// A flow that makes an error row of a quantity such as `5kg` until it is mended.
struct Job {
    sandbox: Sandbox,
    flow: String,
}

impl Job {
    fn new(query: &str, blocks: &str) -> Job {
        let flow = format!("query: {query}, tolerance: {{errors: 9}}, for_each: [set: {{qty: 'Int(qty)'}}, {blocks}]");
        let job = Job { sandbox: Sandbox::with_flow(DB, &flow), flow };
        job.sql("create table t (id integer primary key, qty integer)");
        job
    }

    fn change(&mut self, from: &str, to: &str) {
        self.flow = self.flow.replace(from, to);
        self.sandbox.set_flow(DB, &self.flow);
    }

    fn mend(&mut self) {
        self.change("Int(qty)", r#"Int(Replace(qty, "kg", ""))"#);
    }

    /// Runs it on a file with these rows, which have spaces between them.
    fn load(&self, file: &str, rows: &str) {
        self.sandbox.write(file, format!("id,qty\n{}\n", rows.replace(' ', "\n")));
        self.sandbox.run().ends(0);
    }

    fn replay(&self, options: &str, code: i32, words: &str) {
        self.sandbox.weir(format!("replay app.yaml {options}").trim()).ends(code).says(words);
    }

    fn sql(&self, sql: &str) -> Vec<String> {
        Database(format!("sqlite:{}", self.sandbox.path("x.db").display())).rows(sql)
    }

    fn table(&self) -> String {
        self.sql("select id || ',' || qty from t order by id").join(" ")
    }

    fn file(&self) -> String {
        self.sandbox.read("out.csv").lines().skip(1).collect::<Vec<_>>().join(" ")
    }

    fn errors(&self, run: u32) -> Vec<Value> {
        self.sandbox.weir(&format!("errors app.yaml --run {run} --all --json")).ends(0).lines()
    }

    fn states(&self, run: u32) -> Vec<Value> {
        self.errors(run).iter().map(|row| row["state"].clone()).collect()
    }

    fn store(&self, sql: &str) -> Vec<String> {
        Database(format!("sqlite:{}", self.sandbox.path(".weir/store.db").display())).rows(sql)
    }
}

#[test]
fn a_record_that_a_later_run_publishes_is_not_replayed_and_its_run_is_pruned() {
    let mut job = Job::new(FILE, "write: {file: out.csv}");
    job.load("in.csv", "1,1 2,2kg");
    job.mend();
    job.load("in.csv", "0,0 1,1 2,2kg");
    assert_eq!(job.states(1), ["superseded"]);
    job.sandbox.weir("errors app.yaml --run 1 --all").says("record 2 (superseded)");
    job.sandbox.weir("errors app.yaml --run 1").says("0 error rows");
    job.replay("--run 1 --force", 0, "no error row waits");
    assert_eq!(job.file(), "0,0 1,1 2,2");

    job.sandbox.write("app.yaml", job.sandbox.read("app.yaml").replacen('{', "{keep: 1ms, ", 1));
    std::thread::sleep(std::time::Duration::from_millis(1100));
    job.sandbox.run().ends(0);
    assert_eq!(job.sandbox.weir("history app.yaml --json").lines().len(), 1);
}

#[test]
fn equal_records_are_counted_and_only_the_newer_error_row_waits() {
    let mut job = Job::new(FILE, "write: {file: out.csv}");
    job.load("in.csv", "2,2kg 2,2kg 2,2kg");
    job.load("in.csv", "2,2kg 2,2kg");
    assert_eq!(job.states(1), ["superseded", "superseded", "waiting"]);
    job.sandbox.weir("errors app.yaml").says("error rows wait in run 1");
    job.sandbox.weir("errors app.yaml --run 1 --discard").ends(0).says("discarded 1 error row");
    job.mend();
    job.replay("", 0, "2 target rows");
    assert_eq!(job.file(), "2,2 2,2");
    assert_eq!(job.states(1), ["superseded", "superseded", "discarded"]);
}

#[test]
fn equal_files_of_a_drop_folder_are_all_replayed_oldest_first() {
    let mut job = Job::new(DROP_FOLDER, APPEND);
    job.change("tolerance", "errors: {to: {file: errors.csv}}, tolerance");
    for rows in ["1,1 2,2kg", "1,1 2,2kg", "3,3kg", "4,4"] {
        job.load("in/day.csv", rows);
    }
    job.mend();
    job.replay("", 0, "run 7 succeeded");
    job.replay("", 0, "no error row waits");
    assert_eq!(job.file(), "1,1 1,1 4,4 2,2 2,2 3,3");
}

#[test]
fn a_run_that_goes_on_from_a_checkpoint_supersedes_no_equal_record_before_it() {
    let mut job = Job::new(FILE, "write: {file: out.csv}");
    job.change("tolerance: {errors: 9}", "commit: {every: 2}, tolerance: {errors: 1}");
    job.sandbox.write("in.csv", "id,qty\n1,1\n2,2kg\n3,3\n2,2kg\n");
    job.sandbox.run().ends(1);
    job.change("errors: 1", "errors: 9");
    job.sandbox.run().ends(0);
    job.mend();
    job.replay("", 0, "1 target row");
    assert_eq!(job.file(), "1,1 3,3 2,2 2,2");
    let said = job.sandbox.weir("replay app.yaml --run 1").ends(0).says("no error row waits").said;
    assert!(!said.contains("again"), "{said}");
}

#[test]
fn a_row_never_overwrites_a_newer_one_with_its_key() {
    let mut job = Job::new(DROP_FOLDER, UPSERT);
    job.load("in/1.csv", "4,4 1,1kg 2,2kg 3,3kg 4,40kg 1,10");
    job.load("in/2.csv", "2,20 3,30kg");
    job.mend();
    job.replay("--run 2", 0, "1 target row");
    job.replay("--dry-run", 0, "have superseded: 3");
    assert_eq!(job.states(1), ["waiting"; 4]);
    job.replay("--force", 0, "have superseded: 3");
    assert_eq!(job.table(), "1,10 2,20 3,30 4,40");
    assert_eq!(job.states(1), ["superseded", "superseded", "superseded", "replayed"]);
    assert!(job.store("select name from state where name like 'keys%'").is_empty());
}

#[test]
fn a_flow_with_no_error_rows_saves_nothing_for_replays() {
    let job = Job::new(FILE, UPSERT);
    job.load("in.csv", "1,1 2,2");
    assert!(job.store("select name from state where kind = 'repair'").is_empty());
}

#[test]
fn a_newer_version_of_a_tables_row_supersedes_it() {
    for target in [APPEND, UPSERT] {
        let mut job = Job::new(CHANGES, target);
        job.sql("create table s (id integer primary key, qty text, v integer)");
        job.sql("insert into s values (1, '1kg', 1), (2, '2kg', 2)");
        job.sandbox.run().ends(0);
        job.sql("update s set qty = '10', v = 3 where id = 1");
        job.sandbox.run().ends(0);
        assert_eq!(job.states(1), ["superseded", "waiting"]);
        job.mend();
        job.replay("", 0, "1 target row");
        assert_eq!(if target == APPEND { job.file() } else { job.table() }, "1,10 2,2");
    }
}

#[test]
fn a_changed_file_needs_force_unless_keys_tell() {
    let mut job = Job::new(FILE, APPEND);
    job.load("in.csv", "1,1kg");
    job.load("in.csv", "2,2");
    job.mend();
    job.replay("", 2, "run 2 has read in.csv since");
    assert_eq!(job.file(), "2,2");
    job.replay("--run 1 --force", 0, "1 target row");
    assert_eq!(job.file(), "2,2 1,1");

    let mut job = Job::new(FILE, UPSERT);
    job.load("in.csv", "1,1kg 2,2kg");
    job.load("in.csv", "2,20");
    job.mend();
    job.replay("", 0, "1 target row");
    assert_eq!(job.table(), "1,1 2,20");
}

#[test]
fn a_replaced_target_needs_force() {
    let mut job = Job::new(DROP_FOLDER, "write: {file: out.csv}");
    job.load("in/1.csv", "1,1kg");
    job.load("in/2.csv", "2,2kg 3,3");
    job.mend();
    job.replay("", 2, "run 2 has replaced the rows of out.csv");
    assert_eq!(job.file(), "3,3");
    job.replay("--run 2", 0, "1 target row");
}

#[test]
fn a_record_that_a_later_run_may_have_filtered_out_is_not_superseded() {
    let job = Job::new(FILE, APPEND);
    job.sandbox.write(
        "app.yaml",
        format!(
            "{{params: {{only: 1}}, flows: {{load: {{query: {FILE}, tolerance: {{errors: 9}},
            for_each: [filter: Int(id) == $only, set: {{qty: 'Int(qty)'}}, {APPEND}]}}}}}}"
        ),
    );
    job.load("in.csv", "1,1kg 2,2");
    job.sandbox.weir("run app.yaml --param only=2").ends(0);
    assert_eq!(job.states(1), ["waiting"]);
    job.replay("", 2, "for other values");
}

#[test]
fn another_flow_that_wrote_the_table_since_needs_force() {
    let job = Job::new(FILE, UPSERT);
    let flow = |file| {
        format!("{{query: {{file: {file}}}, tolerance: {{errors: 9}}, for_each: [set: {{qty: 'Int(qty)'}}, {UPSERT}]}}")
    };
    job.sandbox.write(
        "app.yaml",
        format!("{{connections: {{{DB}}}, flows: {{a: {}, b: {}}}}}", flow("in.csv"), flow("b.csv")),
    );
    job.sandbox.write("b.csv", "id,qty\n1,10\n");
    job.load("in.csv", "1,1kg");
    job.replay("", 2, "the flow `b` has written the same table since");
}

#[test]
fn runs_that_kept_no_account_need_force_and_later_ones_are_followed() {
    let mut job = Job::new(DROP_FOLDER, UPSERT);
    job.load("in/1.csv", "1,1kg");
    job.load("in/2.csv", "2,2kg 3,3kg");
    job.store("delete from state where kind = 'repair'");
    job.load("in/3.csv", "2,20");
    job.mend();
    job.replay("", 2, "no account of what run 2 has published");
    job.replay("--run 2", 0, "1 target row");
    assert_eq!(job.table(), "2,20 3,3");
}

#[test]
fn a_row_that_unique_has_not_seen_needs_force() {
    let unique = "exception: {unique: [id], to: {file: twice.csv}}";
    let mut job = Job::new(FILE, &format!("{unique}, {{if: qty == 7, then: [reject: id]}}, {APPEND}"));
    job.load("in.csv", "1,1 1,2kg 3,7");
    job.mend();
    job.change("qty == 7", "qty == 8");
    job.replay("", 2, "would be doubled");
    job.sandbox.write("past.jsonl", job.errors(1)[1].to_string());
    job.replay("--from past.jsonl", 0, "1 target row");
    assert_eq!(job.file(), "1,1 3,7");
}

#[test]
fn a_row_that_fails_again_keeps_its_edit_and_its_new_reason() {
    let mut job = Job::new(FILE, "{if: qty > 99, then: [reject: '\"too many\"']}, write: {file: out.csv}");
    job.load("in.csv", "1,1kg");
    job.sandbox.write("bad.csv", job.sandbox.weir("errors app.yaml --csv").out.replace(",1kg\n", ",100\n"));
    job.replay("--from bad.csv", 0, "too many");
    job.replay("", 0, "too many");
    for run in 1..=3 {
        let row = &job.errors(run)[0];
        assert_eq!([&row["fields"]["qty"], &row["block"], &row["state"]], ["100", "reject", "waiting"]);
    }
    // The unchanged record fails again in a run, and its newer row has the edit.
    job.sandbox.run().ends(0);
    job.mend();
    job.change("qty > 99", "qty > 999");
    job.replay("", 0, "1 target row");
    assert_eq!(job.file(), "1,100");
}

#[test]
fn text_that_is_mended_in_vain_is_kept() {
    let job = Job::new("{file: in.jsonl}", APPEND);
    job.sandbox.write("in.jsonl", "{\"id\":1,\"qty\":1}\n{\"id\":2,\"qty\"\n");
    job.sandbox.run().ends(0);
    for (text, state) in [(r#"{"id":2,"qty":2"#, "waiting"), (r#"{"id":2,"qty":2}"#, "replayed")] {
        let mut row = job.errors(1).remove(0);
        row["unparsed"] = text.into();
        job.sandbox.write("bad.jsonl", row.to_string());
        job.replay("--from bad.jsonl", 0, "succeeded");
        assert_eq!(job.states(1), [state]);
        assert!(state == "replayed" || job.errors(1)[0]["unparsed"] == text);
    }
    assert_eq!(job.file(), "1,1 2,2");
}

#[test]
fn rows_that_an_exit_drops_from_a_replay_still_wait() {
    let mut job = Job::new(DROP_FOLDER, &format!("{{if: qty == 3, then: [exit: {{}}]}}, {APPEND}"));
    job.change("append: true", "append: true, batch: 2");
    job.load("in/1.csv", "1,1kg 2,2kg 4,4kg 3,3kg");
    job.mend();
    job.replay("", 0, "succeeded");
    assert_eq!(job.states(1), ["replayed", "replayed", "waiting", "waiting"]);
    job.load("in/2.csv", "5,5");
    job.change("qty == 3", "qty == 0");
    job.replay("", 0, "2 target rows");
    assert_eq!(job.file(), "1,1 2,2 5,5 4,4 3,3");
}

#[test]
fn the_api_refuses_until_it_is_forced() {
    let mut job = Job::new(FILE, APPEND);
    job.load("in.csv", "1,1kg");
    job.load("in.csv", "2,2");
    job.mend();
    let served = Served::start(&job.sandbox, "");
    let refused = served.post("/api/apps/app/runs/1/replay", "{}");
    assert!(refused.status() >= 400 && refused.body.contains("cannot tell"), "{refused:?}");
    served.post("/api/apps/app/runs/1/replay", r#"{"force": true}"#);
    assert_eq!(served.ending("app", 3)["status"], "succeeded");
    assert_eq!(job.file(), "2,2 1,1");
    assert_eq!(served.get("/api/apps/app/runs/1/errors").json()["rows"][0]["state"], "replayed");
}

#[test]
fn a_secret_that_was_not_stored_is_never_replaced_by_its_default() {
    let job = Job::new(FILE, APPEND);
    job.sandbox.write(
        "app.yaml",
        "{params: {api_key: usual-key}, variables: {token: none-yet}, workflow: [set: {token: '\"fresh-token\"'}, run: load],
        flows: {load: {query: {file: in.csv}, tolerance: {errors: 1}, for_each: [{if: RunId() == 1, then: [reject: id]},
        write: {file: out.csv, fields: {key: $api_key, token: $token}}]}}}",
    );
    job.sandbox.write("in.csv", "id\n1\n");
    job.sandbox.weir("run app.yaml --param api_key=other-key").ends(0);
    job.replay("--force", 2, "the param `api_key` held a secret");
    job.replay("--param api_key=other-key", 2, "the variable `token` held a secret");
    job.replay("--param api_key=other-key --force", 0, "1 target row");
    assert_eq!(job.file(), "other-key,none-yet");
}

#[test]
fn keys_that_were_written_under_another_name_need_force() {
    let mut job = Job::new(DROP_FOLDER, UPSERT);
    job.load("in/1.csv", "1,1kg 1,10");
    job.mend();
    job.sandbox.set_flow("shop: 'sqlite:x.db'", &job.flow.replace("connection: db", "connection: shop"));
    job.replay("", 2, "by that name");
    assert_eq!(job.table(), "1,10");
}

#[test]
fn a_replay_sends_no_call_twice_and_rows_that_wait_no_more_leave_no_calls() {
    let mock = Mock::start(|_, _| reply(200, "", "{}"));
    let job = Job::new(DROP_FOLDER, UPSERT);
    let set_limit = |limit: u32| {
        let flow = format!(
            "query: {DROP_FOLDER}, tolerance: {{errors: 9}}, for_each: [request: {{connection: api, post: /n}},
            {{if: qty > {limit}, then: [reject: id]}}, {UPSERT}]"
        );
        job.sandbox.set_flow(&format!("{DB}, api: '{}'", mock.url), &flow);
    };
    let calls = || job.store("select name from state where kind = 'call'").len();
    set_limit(10);
    job.load("in/1.csv", "1,11 2,12 3,99 2,2");
    assert_eq!(calls(), 3);
    set_limit(20);
    job.replay("", 0, "the flow's other targets");
    assert_eq!((job.table().as_str(), calls()), ("1,11 2,2", 2));
    job.replay("--force", 0, "1 error row");
    assert_eq!((job.table().as_str(), calls()), ("1,11 2,2", 1));
    job.sandbox.weir("errors app.yaml --run 1 --discard").ends(0);
    assert_eq!((calls(), mock.seen().len()), (0, 4));
}

#[test]
fn a_later_run_that_is_killed_in_its_write_phase_still_supersedes() {
    for step in ["committed", "moved", "saved"] {
        let mut job = Job::new(DROP_FOLDER, UPSERT);
        job.load("in/1.csv", "1,1kg 2,2kg");
        job.sandbox.write("in/2.csv", "id,qty\n1,10\n");
        let killed = job.sandbox.command("run app.yaml").env("WEIR_CRASH_AT", step).output().unwrap();
        assert!(!killed.status.success());
        job.mend();
        job.replay("", 0, "have superseded: 1");
        assert_eq!(job.table(), "1,10 2,2");
    }
}
