//! Databases between runs and beside other writers.

use std::io::Write;

use crate::support::database::{Database, OpenTransaction, Postgres};
use crate::support::sandbox::{Done, numbers};
use crate::support::{Sandbox, eventually};

const DB: &str = "db: '${env.DB}'";

fn sandbox_on(database: &Database, flow: &str) -> Sandbox {
    let mut sandbox = Sandbox::with_flow(DB, flow);
    sandbox.env.push(("DB", database.0.clone()));
    sandbox
}

/// Moves three rows from a drop folder to the table `t`.
fn drop_folder(database: &Database) -> Sandbox {
    let flow =
        "query: {file: 'in/*.csv', move_to: done, if_none: skip}, for_each: [insert: {connection: db, table: t}]";
    let sandbox = sandbox_on(database, flow);
    sandbox.write("in/a.csv", numbers(3));
    sandbox
}

#[track_caller]
fn kill_at(sandbox: &Sandbox, words: &str, step: &str) {
    let done = Done::of(sandbox.command(words).env("WEIR_CRASH_AT", step));
    assert_eq!(done.code, None, "{}", done.said);
}

#[track_caller]
fn assert_loaded_once(sandbox: &Sandbox, database: &Database) {
    sandbox.run().ends(0);
    assert_eq!(database.rows("select n from t order by n"), ["1", "2", "3"]);
    assert!(sandbox.has("done/a.csv"));
}

#[test]
fn a_commit_is_known_through_a_crash_and_a_restore_that_gives_its_id_to_another() {
    let mut postgres = Postgres::start_with(Sandbox::new(), "synchronous_commit = off\nwal_writer_delay = 10s\n");
    let database = postgres.database();
    database.rows(
        "create table t (n int); create table other (n int); create user etl password 'pw'; grant all on t to etl",
    );
    database.rows("checkpoint");
    postgres.copy_folder("data", "backup");
    let plain_user = Database(database.0.replace("postgres@", "etl:pw@"));
    for (step, is_restored) in [("committed", false), ("intent", true), ("committed", true)] {
        let sandbox = drop_folder(&plain_user);
        kill_at(&sandbox, "run app.yaml", step);
        if is_restored {
            postgres.copy_folder("backup", "data")
        } else {
            postgres.restart()
        }
        database.rows("do $$ begin for n in 1..200 loop insert into other values (n); commit; end loop; end $$");
        assert_loaded_once(&sandbox, &database);
        database.rows("delete from t");
    }

    let sandbox = drop_folder(&plain_user);
    sandbox.run().ends(0);
    postgres.restart();
    assert_eq!(database.rows("select count(*) from t"), ["3"]);
}

#[test]
fn a_recovery_refuses_another_database() {
    let postgres = Postgres::start();
    postgres.database().rows("create database other");
    let files = Sandbox::new();
    let file = |name| Database(format!("sqlite:{}", files.path(name).display()));
    let other = format!("postgres://postgres@127.0.0.1:{}/other", postgres.port);
    for (database, others) in
        [(postgres.database(), [&other, &file("b.db").0]), (file("a.db"), [&file("b.db").0, &other])]
    {
        let sandbox = drop_folder(&database);
        kill_at(&sandbox, "run app.yaml", "committed");
        for other in others {
            Done::of(sandbox.command("run app.yaml").env("DB", other))
                .ends(1)
                .says("not the database that the last run");
        }
        assert_loaded_once(&sandbox, &database);
    }
}

#[test]
fn workers_keep_their_own_receipts_in_sqlite_and_leave_none() {
    let files = Sandbox::new();
    let database = Database(format!("sqlite:{}", files.path("a.db").display()));
    let sandbox = drop_folder(&database);
    kill_at(&sandbox, "run app.yaml", "committed");
    // Another worker has the same app in the same folder, and a state of its own.
    std::fs::rename(sandbox.path("in/a.csv"), sandbox.path("a.csv")).unwrap();
    for name in ["b", "c"] {
        sandbox.write(&format!("in/{name}.csv"), "n\n0\n");
        sandbox.weir("run app.yaml --state other").ends(0);
    }
    assert_eq!(database.rows("select count(*) from _weir_commits"), ["1"]);
    database.rows("delete from t where n = 0");
    std::fs::rename(sandbox.path("a.csv"), sandbox.path("in/a.csv")).unwrap();
    assert_loaded_once(&sandbox, &database);

    let clean = Database(format!("sqlite:{}", files.path("b.db").display()));
    assert_loaded_once(&drop_folder(&clean), &clean);
    assert_eq!(clean.rows("select name from sqlite_schema"), ["t"]);
}

#[test]
fn loads_that_make_or_sweep_one_table_take_turns() {
    let postgres = Postgres::start_with(Sandbox::new(), "default_transaction_isolation = 'repeatable read'\n");
    let database = postgres.database();
    let has_locks = |test: &str| {
        database.rows(&format!("select 1 from pg_locks where locktype = 'advisory' and {test}")).len() == 1
    };
    for block in ["insert: {replace: true", "upsert: {key: [n], delete_missing: true"] {
        database.rows("drop table if exists t");
        // The first pair finds no table.
        for _ in 0..2 {
            let flow = format!("query: {{file: '-'}}, for_each: [{block}, connection: db, table: t}}]");
            let (first, second) = (sandbox_on(&database, &flow), sandbox_on(&database, &flow));
            let mut slow = first.start("run app.yaml");
            let mut input = slow.0.stdin.take().unwrap();
            input.write_all(numbers(5).as_bytes()).unwrap();
            eventually("the first load has begun", || has_locks("granted"));
            let mut quick = second.start("run app.yaml");
            quick.0.stdin.take().unwrap().write_all(b"n\n7\n").unwrap();
            eventually("the second load waits", || has_locks("not granted"));
            drop(input);
            assert_eq!((slow.code(), quick.code()), (Some(0), Some(0)), "{}", second.read("said"));
            assert_eq!(database.rows("select n from t"), ["7"]);
        }
    }
}

#[test]
fn a_shard_makes_its_table_without_holding_up_another_and_drops_it_if_it_fails() {
    let postgres = Postgres::start();
    let database = postgres.database();
    database.rows("create table gate (n int)");
    let flow =
        |last: &str| format!("query: {{file: 'in/*.csv'}}, for_each: [insert: {{connection: db, table: t}}, {last}]");
    let shard = |last: &str| {
        let sandbox = sandbox_on(&database, &flow(last));
        sandbox.write("in/a.csv", numbers(2));
        sandbox
    };
    shard("reject: n").weir("run app.yaml --shard 0/1").ends(1);
    assert_eq!(database.rows("select to_regclass('t')"), [""]);

    let gate = OpenTransaction::begin(&database);
    gate.run("lock table gate in share mode");
    let held = shard("insert: {connection: db, table: gate}");
    let mut slow = held.start("run app.yaml --shard 0/1");
    eventually("the table is made", || database.ask("select from t").is_ok());
    shard("set: {m: n}").weir("run app.yaml --shard 0/1").ends(0);
    gate.run("commit");
    assert_eq!(slow.code(), Some(0), "{}", held.read("said"));
    assert_eq!(database.rows("select count(*) from t"), ["4"]);
}

/// Runs a flow that writes the ids of its changes to `out.csv`, and gives them.
#[track_caller]
fn changes(sandbox: &Sandbox) -> String {
    sandbox.run().ends(0);
    sandbox.read("out.csv").lines().skip(1).collect::<Vec<_>>().join(" ")
}

fn follower(database: &Database, settings: &str) -> Sandbox {
    let query = format!("{{connection: db, table: s, net_change: {{{settings}}}}}");
    sandbox_on(database, &format!("query: {query}, for_each: [write: {{file: out.csv, fields: [id]}}]"))
}

#[test]
fn net_change_finds_the_rows_of_a_transaction_that_was_open_during_runs() {
    let postgres = Postgres::start_with(Sandbox::new(), "max_prepared_transactions = 1\n");
    let database = postgres.database();
    database.rows("create user etl password 'pw'");
    let plain_user = Database(database.0.replace("postgres@", "etl:pw@"));
    let insert = "insert into s default values";
    for field in ["id", "at"] {
        database.rows("drop table if exists s");
        database.rows(
            "create table s (id serial primary key, at timestamptz default now(), note text); grant select on s to etl",
        );
        let sandbox = follower(&plain_user, &format!("field: {field}, lookback: 0s"));

        let early = OpenTransaction::begin(&database);
        early.run(&format!("savepoint a; {insert}; release a"));
        database.rows(insert);
        assert_eq!(changes(&sandbox), "2");
        // This one has its time, and writes only after some runs.
        let idle = OpenTransaction::begin(&database);
        early.run("update s set note = 'no new version' where id = 2; prepare transaction 'early'");
        database.rows(insert);
        assert_eq!(changes(&sandbox), "3");
        assert_eq!(changes(&sandbox), "");
        database.rows("commit prepared 'early'");
        database.rows(insert);
        assert_eq!(changes(&sandbox), "1 4");
        idle.run(&format!("{insert}; commit"));
        assert_eq!(changes(&sandbox), "5");
        assert_eq!(changes(&sandbox), "");

        // With nothing open, the older rows are no longer asked for.
        database.rows("insert into s values (0, '2024-01-01')");
        assert_eq!(changes(&sandbox), "");
    }
}

#[test]
fn a_large_first_run_beside_an_open_transaction_misses_and_repeats_no_row() {
    let postgres = Postgres::start();
    let database = postgres.database();
    database.rows(
        "create table s (id serial primary key, at timestamptz default now());
        insert into s (at) select timestamptz '2024-01-01' + n / 7 * interval '1s' from generate_series(1, 150000) n",
    );
    let open = OpenTransaction::begin(&database);
    open.run("insert into s default values");
    database.rows("insert into s select from generate_series(1, 20000)");
    let followers = ["id", "at"].map(|field| follower(&database, &format!("field: {field}, lookback: 0s")));
    for sandbox in &followers {
        assert_eq!(sandbox.run().ends(0).flow()["source_rows"], 170_000);
    }
    open.run("commit");
    for sandbox in &followers {
        assert_eq!(changes(sandbox), "150001");
        assert_eq!(changes(sandbox), "");
    }
}

#[test]
fn a_released_mark_that_stands_in_the_future_comes_back_and_repeats_no_row() {
    let files = Sandbox::new();
    let database = Database(format!("sqlite:{}", files.path("a.db").display()));
    database.rows("create table s (id integer primary key, at timestamp); insert into s values (1, '2100-01-01')");
    let sandbox = follower(&database, "field: at");
    assert_eq!(changes(&sandbox), "1");

    // Version 1 has the value, the floor, and segments of a value and compressed keys. Here, one segment with no key.
    let time = b"\"2204-01-01 00:00:00.000000000Z\"";
    let value = [&[10, time.len() as u8], &time[..]].concat();
    let no_keys = [0x28, 0xb5, 0x2f, 0xfd, 0x20, 0, 1, 0, 0];
    let body = [&value[..], &value, &[1], &value, &[no_keys.len() as u8], &no_keys].concat();
    let header = [1, body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes);
    let store = rusqlite::Connection::open(sandbox.path(".weir/store.db")).unwrap();
    let frame = [b"WEIR", header.as_flattened(), &body].concat();
    assert_eq!(store.execute("update state set value = ? where kind = 'mark'", [frame]), Ok(1));

    assert_eq!(changes(&sandbox), "");
    database.rows("insert into s values (2, datetime('now'))");
    assert_eq!(changes(&sandbox), "2");
}

#[test]
fn net_change_sorts_numbers_that_sqlite_holds_as_text() {
    let files = Sandbox::new();
    let database = Database(format!("sqlite:{}", files.path("a.db").display()));
    database.rows("create table s (id integer primary key, v varchar(9)); insert into s values (1, 9)");
    let query = "{connection: db, table: s, types: {v: int}, net_change: {field: v}}";
    let sandbox = sandbox_on(&database, &format!("query: {query}, for_each: [write: {{file: out.csv, fields: [id]}}]"));
    assert_eq!(changes(&sandbox), "1");
    database.rows("insert into s values (2, 10)");
    assert_eq!(changes(&sandbox), "2");
}

#[test]
fn net_change_in_sqlite_minds_zones_and_the_types_of_keys() {
    let files = Sandbox::new();
    let database = Database(format!("sqlite:{}", files.path("a.db").display()));
    let sandbox = follower(&database, "field: at");
    // The clocks here are eight hours behind UTC, so the second row is in the future.
    database.rows(
        "create table s (id primary key, at text);
        insert into s values (12, datetime('now', '-8 hours')), (13, datetime('now', '-1 hours'))",
    );
    assert_eq!(changes(&sandbox), "12 13");
    database.rows(
        "insert into s select '12', at from s where id = 12; insert into s values (14, datetime('now', '-7 hours'))",
    );
    assert_eq!(changes(&sandbox), "12 14");
    assert_eq!(changes(&sandbox), "");
}
