//! A call that was sent is never sent again.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::support::Sandbox;
use crate::support::database::Database;
use crate::support::mock::{Mock, reply};
use crate::support::sandbox::{Done, numbers};

const POST: &str = "request: {connection: api, post: '/new?n={n}', fields: [n], as: made";
const STORE: &str = "insert: {connection: db, table: ids, fields: {n: n, id: Text(made.body.id)}}";
const FAIL_AT_4: &str = "{if: n == 4, then: [reject: '\"closed\"']}";

/// Gives each call a new id.
fn remote_system() -> Mock {
    Mock::start(|request, before| {
        reply(201, "", format!("{{\"id\": \"{}-{before}\"}}", request.param("n").unwrap_or(0)))
    })
}

fn set_flow(sandbox: &Sandbox, mock: &Mock, keys: &str, blocks: &[&str]) {
    let flow = format!("query: {{file: n.csv, types: {{n: int}}}}, {keys} for_each: [{}]", blocks.join(", "));
    sandbox.set_flow(&format!("api: '{}', db: '${{env.DB}}'", mock.url), &flow);
}

fn six_records() -> (Sandbox, Database) {
    let mut sandbox = Sandbox::new();
    let database = Database::for_sandbox(&mut sandbox, None);
    sandbox.write("n.csv", numbers(6));
    (sandbox, database)
}

#[track_caller]
fn assert_each_sent_once(mock: &Mock, calls: usize) {
    let seen: Vec<_> = mock.seen().into_iter().map(|request| (request.target().to_owned(), request.body)).collect();
    assert_eq!((seen.len(), seen.iter().collect::<BTreeSet<_>>().len()), (calls, calls), "{seen:?}");
}

#[test]
fn a_run_after_a_failure_takes_the_stored_replies() {
    for concurrency in ["}", ", concurrency: 3}"] {
        let (mock, (sandbox, database), post) = (remote_system(), six_records(), format!("{POST}{concurrency}"));
        set_flow(&sandbox, &mock, "", &[&post, FAIL_AT_4, STORE]);
        let first = sandbox.run().ends(1).flow()["calls_sent"].as_u64().unwrap();
        set_flow(&sandbox, &mock, "", &[&post, STORE]);
        assert_eq!(sandbox.run().ends(0).flow()["calls_sent"], 6 - first);
        assert_each_sent_once(&mock, 6);
        assert_eq!(database.rows("select count(*) from ids where id like n || '-%'"), ["6"]);
        sandbox.weir("state app.yaml").ends(0).says("nothing is saved");
        // Published records are forgotten, so a new load is new.
        assert_eq!(sandbox.run().ends(0).flow()["calls_sent"], 6);
    }
}

#[test]
fn a_record_that_is_mended_in_its_file_keeps_its_call() {
    let (mock, (sandbox, database)) = (remote_system(), six_records());
    set_flow(&sandbox, &mock, "", &[&format!("{POST}}}"), "set: {qty: Int(qty)}", STORE]);
    sandbox.write("n.csv", "n,qty\n1,5\n2,many\n");
    sandbox.run().ends(1);
    sandbox.write("n.csv", "n;qty\r\n\"1\";5\r\n2;7\r\n");
    assert_eq!(sandbox.run().ends(0).flow()["calls_sent"], 0);
    assert_eq!(database.rows("select id from ids order by n"), ["1-0", "2-1"]);
}

#[test]
fn a_replay_takes_the_replies_of_each_turn() {
    let (mock, (sandbox, _database)) = (remote_system(), six_records());
    let flow = |check: &str| {
        let call = "request: {connection: api, post: '/new?n={n}', fields: {turn: turn}, as: made}";
        let write = "write: {file: out.csv, append: true, fields: {id: made.body.id}}";
        format!("for_each_child: {{in: 'Json(\"[1,2]\")', as: turn, do: [{call}, {check} {write}]}}")
    };
    set_flow(&sandbox, &mock, "tolerance: {errors: 1},", &[&flow("{if: n == 4 and turn == 2, then: [reject: '1']},")]);
    sandbox.run().ends(0);
    set_flow(&sandbox, &mock, "", &[&flow("")]);
    assert_eq!(sandbox.weir("replay app.yaml --json").ends(0).flow()["calls_sent"], 0);
    assert_each_sent_once(&mock, 12);
    assert!(sandbox.read("out.csv").ends_with("6-11\n4-6\n4-7\n"), "{}", sandbox.read("out.csv"));
    sandbox.weir("state app.yaml").ends(0).says("nothing is saved");
}

#[test]
fn a_call_with_no_answer_is_an_error_row_until_the_user_says_that_it_did_not_arrive() {
    let (mock, (sandbox, database)) = (remote_system(), six_records());
    set_flow(&sandbox, &mock, "tolerance: {errors: 1},", &[&format!("{POST}}}"), STORE]);
    assert_eq!(Done::of(sandbox.command("run app.yaml").env("WEIR_CRASH_AT", "calling:3")).code, None);
    sandbox.run().ends(0).says("got no answer");
    sandbox.weir("replay app.yaml --force").says("got no answer");
    assert_each_sent_once(&mock, 5);
    sandbox.weir("state app.yaml --reset unanswered_calls").ends(0);
    sandbox.weir("replay app.yaml").ends(0);
    assert_each_sent_once(&mock, 6);
    assert_eq!(database.rows("select count(distinct n) from ids"), ["6"]);
}

#[test]
fn a_step_that_times_out_and_is_tried_again_sends_nothing_twice() {
    let mock = Mock::start(|request, _| {
        std::thread::sleep(Duration::from_millis(if request.param("n") == Some(3) { 1500 } else { 0 }));
        reply(200, "", "{}")
    });
    let sandbox = six_records().0;
    let flow = "query: {file: n.csv}, for_each: [request: {connection: api, post: '/new?n={n}', concurrency: 2}]";
    let steps = "[{run: load, timeout: 1s, retry: {times: 3, wait: 1ms}}]";
    sandbox.write(
        "app.yaml",
        format!("{{connections: {{api: '{}'}}, flows: {{load: {{{flow}}}}}, workflow: {steps}}}", mock.url),
    );
    sandbox.run().ends(0);
    assert_each_sent_once(&mock, 6);
}

#[test]
fn rows_that_went_in_a_batch_are_left_out_of_the_next() {
    let (mock, (sandbox, _database)) = (remote_system(), six_records());
    set_flow(&sandbox, &mock, "", &["request: {connection: api, post: /many, batch: 3}", FAIL_AT_4]);
    sandbox.run().ends(1);
    set_flow(&sandbox, &mock, "", &["request: {connection: api, post: /many, batch: 2}"]);
    sandbox.run().ends(0);
    let bodies: Vec<_> = mock.seen().into_iter().map(|request| request.body).collect();
    assert_eq!(bodies, [r#"[{"n":1},{"n":2},{"n":3}]"#, r#"[{"n":4},{"n":5}]"#, r#"[{"n":6}]"#]);
}

#[test]
fn a_put_is_sent_again_after_a_new_one_to_its_url() {
    let (mock, (sandbox, _database)) = (remote_system(), six_records());
    let put = "request: {connection: api, put: /state, fields: [n]}";
    set_flow(&sandbox, &mock, "", &[FAIL_AT_4, put]);
    sandbox.run().ends(1);
    sandbox.write("n.csv", "n\n1\n9\n3\n");
    sandbox.run().ends(0);
    let bodies: Vec<_> = mock.seen().into_iter().map(|request| request.body).collect();
    assert_eq!(bodies[3..], [r#"{"n":9}"#, r#"{"n":3}"#]);
}

#[test]
fn the_call_of_a_record_that_exits_does_not_stand_for_a_later_one() {
    let (mock, (sandbox, _database)) = (remote_system(), six_records());
    set_flow(&sandbox, &mock, "", &["request: {connection: api, post: /alert, fields: {alarm: true}}", "exit: {}"]);
    for file in ["n\n1\n", "n\n2\n"] {
        sandbox.write("n.csv", file);
        assert_eq!(sandbox.run().ends(0).flow()["calls_sent"], 1);
    }
}

#[test]
fn a_kept_call_never_stands_for_another_call_of_its_record() {
    let (mock, (sandbox, _database)) = (remote_system(), six_records());
    let event =
        |kind: &str| format!("request: {{connection: api, post: /events, fields: {{n: n, kind: '\"{kind}\"'}}}}");
    set_flow(&sandbox, &mock, "", &[&event("shipped"), "reject: '1'"]);
    sandbox.run().ends(1);
    set_flow(&sandbox, &mock, "", &[&event("billed"), &event("shipped")]);
    sandbox.run().ends(1).says("cannot tell");
    set_flow(&sandbox, &mock, "", &[&event("shipped"), &event("billed")]);
    sandbox.run().ends(0);
    assert_each_sent_once(&mock, 12);
}

#[test]
fn a_group_that_was_sent_is_not_sent_again_with_a_larger_total() {
    let (mock, (sandbox, _database)) = (remote_system(), six_records());
    let groups = "aggregate: {by: [k], fields: {total: {sum: n}}, do: [{if: k == \"b\", then: [reject: k]}, request: {connection: api, post: /sums}]}";
    set_flow(&sandbox, &mock, "", &[groups]);
    sandbox.write("n.csv", "k,n\na,1\nb,2\n");
    sandbox.run().ends(1);
    sandbox.write("n.csv", "k,n\na,1\na,2\n");
    sandbox.run().ends(1).says("sent twice");
    assert_each_sent_once(&mock, 1);
}

#[test]
fn a_keyed_batch_with_no_answer_goes_again_only_as_it_was() {
    let mock = Mock::start(|_, before| if before == 0 { String::new() } else { reply(200, "", "{}") });
    let flow =
        "query: {file: n.csv}, for_each: [request: {connection: api, post: /many, batch: 9, idempotency_key: n}]";
    let sandbox = Sandbox::with_flow(&format!("api: {{url: '{}', retry: {{times: 0}}}}", mock.url), flow);
    for (records, code, calls) in [(2, 1, 1), (3, 1, 1), (2, 0, 2)] {
        sandbox.write("n.csv", numbers(records));
        sandbox.run().ends(code);
        assert_eq!(mock.seen().len(), calls);
    }
    sandbox.weir("state app.yaml").ends(0).says("nothing is saved");
}
