//! After kill -9 at any moment, the targets and the saved state are all old or all new, and no row is lost or doubled.

use crate::support::Sandbox;
use crate::support::database::{Database, DatabaseFixture};
use crate::support::sandbox::{Done, numbers};

const RECORDS: usize = 900;

/// Only a second read of a file could double a row, and only a lost one could miss one.
fn setting(fixture: &dyn DatabaseFixture, commit: &str) -> (Sandbox, Database) {
    let flow = format!(
        "query: {{file: 'in/*.csv', move_to: done, if_none: skip, types: {{n: int}}}}, {commit} for_each: [
         insert: {{connection: db, table: t}}, write: {{file: all.csv, append: true}}, output: {{last: {{max: n, persist: true}}}}]"
    );
    let mut sandbox = Sandbox::with_flow("db: '${env.DB}'", &flow);
    let database = fixture.attach(&mut sandbox);
    database.rows("create table t (n integer)");
    sandbox.write("all.csv", "n\n");
    let lines: Vec<String> = (1..=RECORDS).map(|n| format!("{n}\n")).collect();
    lines
        .chunks(RECORDS / 3)
        .enumerate()
        .for_each(|(at, some)| sandbox.write(&format!("in/{at}.csv"), format!("n\n{}", some.concat())));
    (sandbox, database)
}

fn finish_and_verify(sandbox: &Sandbox, database: &Database, case: &str) {
    sandbox.run().ends(0);
    assert_eq!(database.rows("select count(*), count(distinct n) from t"), [format!("{RECORDS}|{RECORDS}")], "{case}");
    assert!(sandbox.read("all.csv") == numbers(RECORDS), "{case}");
    assert_eq!(sandbox.path("done").read_dir().unwrap().count(), 3, "{case}");
    assert!(!sandbox.has_stray_file(), "{case}");
}

pub fn at_every_step(fixture: &dyn DatabaseFixture) {
    for commit in ["", "commit: {every: 400},"] {
        for step in ["staged", "intent", "committed", "file", "moved", "saved"] {
            let (sandbox, database) = setting(fixture, commit);
            let case = format!("{step} {commit}");
            assert_eq!(Done::of(sandbox.command("run app.yaml").env("WEIR_CRASH_AT", step)).code, None, "{case}");
            assert_eq!(sandbox.weir("history app.yaml --json").lines()[0]["status"], "interrupted");
            // And again while it recovers.
            let needs_recovery = ["committed", "file"].contains(&step);
            assert_eq!(
                Done::of(sandbox.command("run app.yaml").env("WEIR_CRASH_AT", "recovered-file")).code.is_none(),
                needs_recovery,
                "{case}"
            );
            finish_and_verify(&sandbox, &database, &case);
            assert_eq!(sandbox.weir("state app.yaml --json").lines()[0]["value"], RECORDS, "{case}");
        }
    }
}

pub fn at_random_moments(fixture: &dyn DatabaseFixture) {
    let mut random = fastrand::Rng::with_seed(9);
    for commit in ["", "commit: {every: 70},", "commit: {every: file},", "commit: {every: 45},"] {
        let (sandbox, database) = setting(fixture, commit);
        for _ in 0..8 {
            let _killed = sandbox.start("run app.yaml --chunk-bytes 200");
            std::thread::sleep(std::time::Duration::from_millis(random.u64(10..150)));
        }
        finish_and_verify(&sandbox, &database, commit);
    }
}
