//! What only PostgreSQL has: its types, logins, TLS, and a server that dies.

use std::io::Write;

use crate::support::database::Postgres;
use crate::support::sandbox::{Done, numbers};
use crate::support::{Sandbox, Signal, eventually};

#[test]
fn its_types_and_names_survive_a_copy_by_a_plain_user() {
    let postgres = Postgres::start();
    let database = postgres.database();
    database.rows(
        r#"create schema "My Schema"; create type mood as enum ('ok', 'sad');
        create table "My Schema"."Odd Name" ("Id" int primary key, "a b" numeric, at timestamptz, id uuid, doc jsonb, raw bytea, list int[], mood mood, r real, t time, span interval, c char(3));
        insert into "My Schema"."Odd Name" select n, 12345678901234567890.123456789, '2024-01-01 10:00:00.123456+02', gen_random_uuid(), '{"a": [1, "é"]}', '\x00ff', '{1,NULL}', 'sad', 1.98, '10:30', '1 day', 'ab' from generate_series(1, 300) n;
        insert into "My Schema"."Odd Name" values (0);
        create table copy (like "My Schema"."Odd Name" including all, serial int generated always as identity, made text default 'here');
        create user etl password 's3cret/pw'; grant usage on schema "My Schema" to etl; grant all on "My Schema"."Odd Name", copy to etl"#,
    );
    let url = format!("db: 'postgres://etl:${{env.PW}}@127.0.0.1:{}/postgres'", postgres.port);
    let mut sandbox = Sandbox::with_flow(
        &url,
        "query: {connection: db, table: My Schema.Odd Name}, for_each: [upsert: {connection: db, table: copy}]",
    );
    sandbox.env.push(("PW", "s3cret/pw".into()));
    for _ in 0..2 {
        sandbox.run().ends(0);
        let columns = r#""Id", "a b", at, id, doc, raw, list, mood, r, t, span, c"#;
        assert_eq!(database.rows(&format!(r#"select count(*) from (select {columns} from copy where made = 'here' intersect table "My Schema"."Odd Name") same"#)), ["301"]);
    }
    let refused =
        Done::of(sandbox.command("run app.yaml").env("PW", "wrong-pw")).ends(1).says("password authentication failed");
    assert!(!refused.said.contains("wrong-pw"));
}

#[test]
fn tls_is_checked_as_sslmode_says_and_variables_fill_in_the_url() {
    let folder = Sandbox::new();
    folder.make_certificates();
    let postgres =
        Postgres::start_with(folder, "ssl = on\nssl_cert_file = '../cert.pem'\nssl_key_file = '../key.pem'\n");
    let flow = "query: {connection: db, sql: select ssl from pg_stat_ssl where pid = pg_backend_pid()}, for_each: [write: {file: '-'}]";
    let trusted = format!("sslmode=verify-full&sslrootcert={}", postgres.folder.path("ca.pem").display());
    for (host, query, code, words) in [
        ("localhost", &*trusted, 0, "true"),
        ("127.0.0.1", &trusted, 1, "certificate"),
        ("localhost", "sslmode=require", 0, "true"),
        ("localhost", "sslmode=disable", 0, "false"),
    ] {
        let mut sandbox = Sandbox::with_flow(&format!("db: 'postgres://{host}/postgres?{query}'"), flow);
        sandbox.env.extend([("PGUSER", "postgres".into()), ("PGPORT", postgres.port.to_string())]);
        sandbox.weir("run app.yaml").ends(code).says(words);
    }
}

#[test]
fn a_server_that_dies_or_freezes_is_a_fault_and_publishes_nothing() {
    let mut postgres = Postgres::start();
    let connection = format!("db: {{url: '{}', connect_timeout: 1s, lock_timeout: 1s}}", postgres.database().0);
    postgres.database().rows("create table t (n int)");
    for (freezes, is_in_commit) in [(false, false), (false, true), (true, false), (true, true)] {
        let sandbox = Sandbox::with_flow(
            &connection,
            "query: {file: '-'}, tolerance: {errors: unlimited}, for_each: [insert: {connection: db, table: t}, write: {file: out.csv}]",
        );
        let mut weir = sandbox.start("run app.yaml");
        let mut input = weir.0.stdin.take().unwrap();
        input.write_all(numbers(5).as_bytes()).unwrap();
        eventually("rows are written", || {
            postgres.database().rows("select count(*) from pg_stat_activity where backend_xid is not null") == ["1"]
        });
        if freezes {
            postgres.signal_all(Signal::STOP)
        } else {
            postgres.stop()
        }
        input.write_all(if is_in_commit { b"" } else { b"6\n" }).unwrap();
        drop(input);
        assert_eq!(weir.code(), Some(1));
        postgres.signal_all(Signal::CONT);
        postgres.restart();
        assert!(sandbox.weir("errors app.yaml --json").out.is_empty() && !sandbox.has("out.csv"));
        assert_eq!(postgres.database().rows("select count(*) from t"), ["0"]);
    }
}

#[test]
fn a_views_check_and_a_triggers_own_code_refuse_just_their_rows() {
    let postgres = Postgres::start();
    let database = postgres.database();
    database.rows(
        "create table t (n int); create view v as select * from t where n <> 2 with check option;
        create function f() returns trigger language plpgsql as $$ begin raise 'no' using errcode = 'U0001'; end $$;
        create trigger g before insert on t for each row when (new.n = 4) execute function f()",
    );
    let flow = "query: {file: n.csv}, tolerance: {errors: 2}, for_each: [insert: {connection: db, table: v}]";
    let sandbox = Sandbox::with_flow(&format!("db: '{}'", database.0), flow);
    sandbox.write("n.csv", numbers(5));
    sandbox.run().ends(0);
    assert_eq!(database.rows("select n from t order by n"), ["1", "3", "5"]);
}
