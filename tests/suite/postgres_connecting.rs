//! PostgreSQL is reached by all that psql goes by, and through PgBouncer.

use crate::support::Sandbox;
use crate::support::database::{PgBouncer, Postgres};
use crate::support::sandbox::{Done, numbers};

const WHO: &str = "query: {connection: db, sql: \"select concat(user, ' in ', current_database(), ' ', ssl) as who \
    from pg_stat_ssl where pid = pg_backend_pid()\"}, for_each: [write: {file: '-'}]";

/// Runs [`WHO`] with `home` as the home folder.
fn connect(home: &Sandbox, url: &str, variables: &[(&str, &str)]) -> Done {
    home.set_flow(&format!("db: \"{url}\""), WHO);
    Done::of(home.command("run app.yaml").env("HOME", home.path("")).envs(variables.iter().copied()))
}

fn shell(folder: &Sandbox, script: &str) {
    Done::of(folder.command_of("sh").args(["-ec", script])).ends(0);
}

#[test]
fn services_password_files_keyword_strings_and_lists_of_hosts_are_taken() {
    let postgres = Postgres::start();
    let port = postgres.port;
    postgres.database().rows("create database shop");
    postgres.database().rows("create user etl password 'a:b c-d'");
    let home = Sandbox::new();
    home.write(".pg_service.conf", format!("[other]\nport=1\n[shop]\nhost=127.0.0.1\nport={port}\ndbname=shop\n"));
    home.write(".pgpass", format!("127.0.0.1:{port}:other:etl:wrong\n127.0.0.1:{port}:*:etl:a\\:b c-d\n"));
    shell(&home, "chmod 644 .pgpass");
    connect(&home, "postgres://etl@?service=shop", &[]).ends(1).says("chmod 600");
    shell(&home, "chmod 600 .pgpass");
    connect(&home, "postgres://etl@?service=shop", &[("PGDATABASE", "postgres")]).ends(0).says("etl in shop");
    connect(&home, "postgres:///postgres", &[("PGSERVICE", "shop"), ("PGUSER", "etl")]).ends(0).says("etl in postgres");
    connect(&home, "postgres:service=shop user=etl password='a:b c-d'", &[]).ends(0).says("etl in shop");
    for (url, code) in
        [("postgres:service=shop user=etl password = 'it MARKER'", 1), ("dbname=shop password=MARKER", 2)]
    {
        assert!(!connect(&home, url, &[]).ends(code).said.contains("MARKER"));
    }

    let url = postgres.database().0;
    connect(&home, &format!("{url}?target_session_attrs=primary&client_encoding=UTF8"), &[]).ends(0);
    connect(&home, &format!("{url}?target_session_attrs=prefer-standby"), &[]).ends(0);
    connect(&home, &url, &[("PGTARGETSESSIONATTRS", "read-only")]).ends(1).says("target_session_attrs");
    connect(&home, &url, &[("PGREQUIREAUTH", "scram-sha-256")]).ends(2).says("cannot enforce `require_auth`");
    connect(&home, &url, &[("PGCHANNELBINDING", "require")]).ends(1).says("channel binding");
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let both = format!("postgres://postgres@{},127.0.0.1:{port}/shop?connect_timeout=2", mute.local_addr().unwrap());
    connect(&home, &both, &[]).ends(0).says("postgres in shop");
}

#[test]
fn the_certificates_that_psql_takes_are_verified_as_it_does() {
    let folder = Sandbox::new();
    shell(
        &folder,
        r#"new='openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1'
        $new -x509 -days 2 -subj /CN=root -keyout root.key -out root.crt
        $new -x509 -days 2 -subj /CN=root -keyout other.key -out other.crt
        $new -x509 -days 2 -subj /CN=localhost -keyout self.key -out self.crt
        issue() {
            $new -subj /CN=$2 -keyout $1.key -out request
            openssl x509 -req -in request -days 2 -CA root.crt -CAkey root.key -CAcreateserial -out $1.crt $3
        }
        echo basicConstraints=CA:FALSE > plain; echo subjectAltName=DNS:elsewhere > named
        issue bare localhost; issue client etl
        issue common localhost '-extfile plain'; issue elsewhere localhost '-extfile named'
        printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\n' > ca.cnf
        touch index; echo 01 > number; ca='openssl ca -config ca.cnf -cert root.crt -keyfile root.key -crldays 2'
        $ca -gencrl -out none.crl; $ca -revoke common.crt; $ca -gencrl -out revoked.crl"#,
    );
    let mut postgres = Postgres::start_with(folder, "ssl_ca_file = '../root.crt'\n");
    postgres.database().rows("create user etl; create user plain");
    let hosts = [
        "host all postgres 127.0.0.1/32 trust",
        "hostssl all etl 127.0.0.1/32 cert",
        "hostnossl all plain 127.0.0.1/32 trust",
    ];
    postgres.folder.write("data/pg_hba.conf", hosts.join("\n"));
    let (home, files, port) = (Sandbox::new(), postgres.folder.path("").display().to_string(), postgres.port);
    let mut serve = |name: &str| {
        let settings = format!("ssl = on\nssl_cert_file = '../{name}.crt'\nssl_key_file = '../{name}.key'\n");
        postgres.folder.append("data/postgresql.conf", &settings);
        postgres.restart();
    };
    let with = |settings: &str| {
        let settings = settings.replace("./", &format!("{files}/"));
        connect(
            &home,
            &format!("postgres:host=localhost hostaddr=127.0.0.1 port={port} dbname=postgres user=postgres {settings}"),
            &[],
        )
    };

    for (name, root) in [("bare", "root"), ("self", "self"), ("common", "root")] {
        serve(name);
        with("").ends(0).says("postgres t");
        let full = format!("sslmode=verify-full sslrootcert=./{root}.crt");
        with(&full).ends(0);
        with(&format!("{full} ssl_max_protocol_version=TLSv1.2")).ends(0);
        with(&format!("{full} host=db.example")).ends(1).says("not for db.example");
        with("sslmode=require sslrootcert=./other.crt").ends(1).says("certificate");
        with("sslrootcert=system").ends(1).says("certificate");
    }
    with("sslmode=verify-ca sslrootcert=./root.crt sslcrl=./none.crl host=db.example").ends(0);
    with("sslmode=verify-ca sslrootcert=./root.crt sslcrl=./revoked.crl").ends(1).says("Revoked");
    with("user=plain").ends(0).says("plain in postgres f");
    with("user=etl sslcert=./client.crt sslkey=./client.key").ends(0).says("etl in postgres t");
    with("sslmode=verify-ca").ends(2).says("needs your own authority");
    with("sslmode=require sslrootcert=system").ends(2);

    serve("elsewhere");
    with("sslmode=verify-full sslrootcert=./root.crt").ends(1).says("not for localhost");
    shell(&home, &format!("mkdir .postgresql; cp {files}/other.crt .postgresql/root.crt"));
    with("sslmode=require").ends(1).says("certificate");
}

#[test]
fn behind_pgbouncer_runs_repeat_and_leave_nothing_on_its_connections() {
    let postgres = Postgres::start();
    let bouncer = PgBouncer::start(&postgres);
    let database = &bouncer.database;
    database.rows(
        "create type mood as enum ('ok'); create type size as enum ('s'); create table log (mood mood, size size);
        create table moods as select n, 'ok'::mood as mood from generate_series(1, 500) n;
        create table t (n int primary key); create table copy (n int)",
    );
    let state = "select (select count(*) from pg_prepared_statements), (select count(*) from pg_class where relpersistence = 't'),
        (select string_agg(name || setting, ',' order by name) from pg_settings where name <> 'application_name')";
    let before = database.rows(state);
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", numbers(500));
    let moods = "query: {connection: db, sql: 'select n, mood from moods'}";
    for flow in [
        "query: {file: in.csv}, for_each: [upsert: {connection: db, table: t, delete_missing: true}]",
        "query: {file: in.csv}, for_each: [insert: {connection: db, table: copy, replace: true}, upsert: {connection: db, table: t}]",
        &format!("{moods}, for_each: [write: {{file: out.csv}}]"),
        "query: {file: in.csv}, commit: {every: 200}, for_each: [execute: {connection: db, sql: 'insert into log values ($m)', with: {m: \"'ok'\"}}]",
    ] {
        // With one connection in its pool, each flow gets what the last has left.
        sandbox.set_flow(&format!("db: '{}'", database.0), flow);
        for _ in 0..2 {
            sandbox.run().ends(0);
            assert_eq!(database.rows(state), before, "{flow}");
        }
    }
    assert_eq!(database.rows("select (select count(*) from copy), (select count(*) from log)"), ["500|1000"]);
}

#[test]
fn the_servers_styles_change_no_value_and_its_time_zone_still_rules_defaults() {
    let postgres = Postgres::start();
    let database = postgres.database();
    let columns = "r daterange, d date[], i interval, f float8[], b bytea[], z timestamptz[], a text[]";
    database.rows(&format!(
        "create table source ({columns}); create table copy ({columns}, zone text default current_setting('TimeZone'));
        insert into source values ('[2024-04-03,2024-05-06)', '{{2024-04-03}}', '-1 day -2 hours', '{{0.12345678901234568}}',
            array['\\x00ff'::bytea], '{{2024-04-03 10:00+00}}', '{{NULL}}')"
    ));
    let styled =
        |options: &str| format!("postgres:host=127.0.0.1 port={} user=postgres options='{options}'", postgres.port);
    let source = styled(
        "-cDateStyle=SQL,DMY -cIntervalStyle=sql_standard -cextra_float_digits=0 -cbytea_output=escape -cTimeZone=Asia/Kolkata",
    );
    let target = styled("-cTimeZone=Asia/Tokyo -carray_nulls=off -cidle_in_transaction_session_timeout=1");
    let flow = "query: {connection: a, table: source}, for_each: [insert: {connection: b, table: copy}]";
    Sandbox::with_flow(&format!("a: \"{source}\", b: \"{target}\""), flow).run().ends(0);
    assert_eq!(database.rows("table copy"), database.rows("select *, 'Asia/Tokyo' from source"));
}

#[test]
fn a_sql_step_may_be_a_statement_that_takes_no_transaction() {
    let postgres = Postgres::start();
    let database = postgres.database();
    database.rows("create table t (n int); create procedure p() language plpgsql as $$begin insert into t values (1); commit; end$$");
    let steps =
        ["vacuum t", "create index concurrently on t (n)", "call p()", "begin; insert into t values (2); commit"];
    let steps = steps.map(|sql| format!("{{sql: {{connection: db, sql: '{sql}'}}}}")).join(", ");
    let sandbox = Sandbox::new();
    sandbox.write("app.yaml", format!("{{connections: {{db: '{}'}}, workflow: [{steps}]}}", database.0));
    sandbox.run().ends(0);
    assert_eq!(database.rows("table t"), ["1", "2"]);
}
