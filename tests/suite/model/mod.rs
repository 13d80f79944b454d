//! Random flows over random inputs give what a plain record-at-a-time model gives, at any threads and chunk size.
//!
//! `WEIR_SEEDS=FROM..TO` runs other seeds, or replays one that failed.

mod groups;
mod holds;
mod lookups;
mod program;
mod reference;
mod running;
pub mod scd2;

use weirflow::runtime::store::Store;
use weirflow::{App, Options, Settings};

use crate::support::Sandbox;
use crate::support::aborts::dawdling_registry;
use crate::support::database::{Database, Postgres};
use program::Program;
use reference::Outcome;

fn observe(program: &Program, postgres: Option<&Postgres>, settings: Settings) -> Outcome {
    let mut sandbox = Sandbox::new();
    let database = Database::for_sandbox(&mut sandbox, postgres);
    database.rows("create table t (id integer primary key, v integer check (v % 5 <> 4))");
    sandbox.write("in.csv", program.input());
    sandbox
        .write("side.csv", reference::SIDE.iter().fold("k,w\n".to_owned(), |text, (k, w)| format!("{text}{k},{w}\n")));
    sandbox.write("app.yaml", format!("{{connections: {{db: '{}'}}, flows: {{load: {program}}}}}", database.0));
    let app = App::load_with(sandbox.path("app.yaml"), dawdling_registry()).unwrap_or_else(|error| panic!("{error}"));
    let flow =
        app.run(Options { settings, ..Options::default() }).unwrap_or_else(|error| panic!("{error}")).flows.remove(0);
    let store = Store::open(&sandbox.path(".weir")).unwrap();
    let frames: Vec<_> = store.log("app", 1).map(Result::unwrap).collect();
    let files = sandbox.path("").read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let rows = |name: &str| sandbox.read(name).lines().skip(1).map(String::from).collect::<Vec<_>>();
    let (counts, has_succeeded) = (flow.counts, flow.status == weirflow::Status::Succeeded);
    Outcome {
        status: flow.status.name(),
        counts: [counts.source_rows, counts.target_rows, counts.error_rows, counts.dropped_rows, counts.warnings],
        log: frames
            .iter()
            .flat_map(|frame| frame.entries())
            .filter_map(|entry| Some((entry.record?, entry.message.to_owned())))
            .collect(),
        error_rows: store.error_rows("app", 1).flat_map(Result::unwrap).map(|row| row.record).collect(),
        files: files
            .filter(|name| name.starts_with("out"))
            .map(|name| (name.clone(), rows(&name)))
            .filter(|(_, rows)| !rows.is_empty())
            .collect(),
        table: database.rows("select id, v from t order by id"),
        outputs: flow
            .outputs
            .iter()
            .filter(|(_, sum)| has_succeeded && !sum.is_null())
            .map(|(name, sum)| (name.clone(), sum.to_string().parse().unwrap()))
            .collect(),
    }
}

/// The usual seeds, unless `WEIR_SEEDS` gives others.
fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(chosen) = std::env::var("WEIR_SEEDS") else { return usual };
    let (from, to) = chosen.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

fn compare(usual_seeds: std::ops::Range<u64>, uses_table: bool, postgres: Option<&Postgres>) {
    for seed in seeds(usual_seeds) {
        let mut random = fastrand::Rng::with_seed(seed);
        let program = Program::random(&mut random, uses_table);
        let settings =
            Settings { threads: random.usize(1..=5), chunk_bytes: 1 << random.u32(3..13), ..Settings::default() };
        let case = format!("seed {seed}, {settings:?}\n{program}\n{}", program.input());
        assert_eq!(observe(&program, postgres, settings), reference::run(&program), "{case}");
    }
}

#[test]
fn files() {
    compare(0..150, false, None);
}

#[test]
fn sqlite() {
    compare(1000..1120, true, None);
}

#[test]
fn postgres() {
    compare(2000..2060, true, Some(&Postgres::start()));
}
