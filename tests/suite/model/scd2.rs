//! `scd2` over random records gives the table that a plain record-at-a-time model gives.

use weirflow::{App, Options, Settings};

use crate::support::Sandbox;
use crate::support::database::DatabaseFixture;

/// The table refuses it.
const REFUSED: u32 = 4;

struct Version {
    id: u32,
    value: u32,
    start: u32,
    end: Option<u32>,
}

/// The versions in the order in which they were added.
#[derive(Default)]
struct Table(Vec<Version>);

impl Table {
    fn apply(&mut self, id: u32, value: u32, at: u32) {
        let next = self.0.iter().filter(|it| it.id == id && it.start > at).map(|it| it.start).min();
        match self.0.iter_mut().find(|it| it.id == id && it.start <= at && it.end.is_none_or(|end| at < end)) {
            Some(version) if version.value == value => return,
            Some(version) if version.start == at => {
                version.value = value;
                return;
            }
            Some(version) => version.end = Some(at),
            None => {}
        }
        self.0.push(Version { id, value, start: at, end: next });
    }

    fn rows(&self) -> Vec<String> {
        let end = |version: &Version| version.end.map_or(String::new(), |end| end.to_string());
        self.0.iter().map(|it| format!("{}|{}|{}|{}", it.id, it.value, it.start, end(it))).collect()
    }
}

/// Each seed loads two inputs, and then the second again. An input that is in time order must change nothing then.
pub fn compare(fixture: &dyn DatabaseFixture) {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_in_order = seed % 2 == 0;
        let flow = "query: {file: in.csv}, tolerance: {errors: unlimited},
            for_each: [scd2: {connection: db, table: t, key: [id], at: at, fields: [v]}]";
        let mut sandbox = Sandbox::new();
        let database = fixture.attach(&mut sandbox);
        sandbox.write("app.yaml", format!("{{connections: {{db: '{}'}}, flows: {{load: {{{flow}}}}}}}", database.0));
        database.rows(&format!(
            "create table t (sk integer primary key autoincrement, id integer, v integer check (v <> {REFUSED}),
             valid_from integer, valid_to integer, unique (id, valid_from))"
        ));
        let keys = [3, 40, 400][random.usize(..3)];
        let mut table = Table::default();
        let mut records = Vec::new();
        for is_repeat in [false, false, true] {
            if !is_repeat {
                let mut record = || {
                    let value = if random.u32(..60) == 0 { REFUSED } else { random.u32(..3) };
                    (random.u32(..keys), value, random.u32(..25))
                };
                records = (0..500).map(|_| record()).collect();
            }
            if is_in_order {
                records.sort_by_key(|(.., at)| *at);
            }
            let lines: String = records.iter().map(|(id, value, at)| format!("{id},{value},{at}\n")).collect();
            sandbox.write("in.csv", format!("id,v,at\n{lines}"));
            let before = table.rows();
            let mut refused = 0;
            for &(id, value, at) in &records {
                if value == REFUSED {
                    refused += 1;
                } else {
                    table.apply(id, value, at);
                }
            }
            let chunk_bytes = [40, 700, 1 << 20][random.usize(..3)];
            let settings = Settings { threads: random.usize(1..5), chunk_bytes, ..Settings::default() };
            let app = App::load(sandbox.path("app.yaml")).unwrap_or_else(|error| panic!("{error}"));
            let report = app.run(Options { settings, ..Options::default() }).unwrap_or_else(|error| panic!("{error}"));
            let rows = database.rows("select id, v, valid_from, valid_to from t order by sk");
            assert_eq!(rows, table.rows(), "seed {seed}");
            assert_eq!(report.flows[0].counts.error_rows, refused, "seed {seed}");
            if is_repeat && is_in_order {
                assert_eq!(rows, before, "seed {seed}");
            }
        }
    }
}
