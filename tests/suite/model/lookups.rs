//! `lookup`, `fetch` and unique keys give what plain loops over the rows give, with any memory.

use std::collections::HashSet;

use fastrand::Rng;
use weirflow::{App, Options, Settings, Status};

use crate::support::Sandbox;
use crate::support::database::Database;

/// A row of the lookup's source or a record of the flow. Its place is its id.
struct Row {
    key: Option<u32>,
    time: Option<i32>,
    rank: Option<u32>,
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn random_rows(random: &mut Rng, count: usize, keys: u32, times: i32) -> Vec<Row> {
    let is_skewed = random.bool();
    let mut row = || Row {
        key: (random.u8(..20) > 0).then(|| if is_skewed && random.bool() { 0 } else { random.u32(..keys) }),
        time: (random.u8(..20) > 0).then(|| random.i32(-times..times)),
        rank: (random.u8(..5) > 0).then(|| random.u32(..4)),
    };
    (0..count).map(|_| row()).collect()
}

fn csv(rows: &[Row]) -> String {
    let line = |(id, row): (usize, &Row)| format!("{id},{},{},{}\n", text(row.key), text(row.time), text(row.rank));
    format!("id,k,t,r\n{}", rows.iter().enumerate().map(line).collect::<String>())
}

/// Runs a flow over `in.csv`, and returns the rows of its `out.csv`.
fn run(sandbox: &Sandbox, top: &str, flow: &str, random: &mut Rng) -> Vec<String> {
    let settings = Settings {
        threads: random.usize(1..=4),
        chunk_bytes: 1 << random.u32(5..14),
        memory: 1 << random.u32(12..23),
        ..Settings::default()
    };
    println!("{settings:?}\n{flow}");
    let query = "query: {file: in.csv, types: {k: int, t: int}}";
    sandbox.write("app.yaml", format!("{{{top} flows: {{load: {{{query}, {flow}}}}}}}"));
    let app = App::load(sandbox.path("app.yaml")).unwrap_or_else(|error| panic!("{error}"));
    let report = app.run(Options { settings, ..Options::default() }).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(report.flows[0].status, Status::Succeeded);
    sandbox.read("out.csv").lines().skip(1).map(String::from).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Lookup,
    AsOf,
    Fetch,
}

struct Search {
    kind: Kind,
    has_key: bool,
    is_ranked: bool,
    takes_first: bool,
}

/// A `fetch` breaks after this many matches of a record.
const MOST_FETCHED: usize = 40;

impl Search {
    fn flow(&self, source: &str, time_type: &str) -> String {
        let mut keys = format!("as: m, {source}, types: {{k: int, t: {time_type}, r: int}}");
        let mut add = |is_wanted: bool, key: &str| keys += if is_wanted { key } else { "" };
        add(self.has_key, ", match: {k: k}");
        add(self.is_ranked, ", order_by: [r desc]");
        add(self.kind == Kind::AsOf, ", as_of: {t: t}");
        add(self.kind != Kind::Fetch && self.takes_first, ", first: true");
        let write = "{write: {file: out.csv, fields: {id: id, found: m.id}}}";
        if self.kind == Kind::Fetch {
            let count = format!("{{set: {{n: n + 1}}}}, {{if: n == {MOST_FETCHED}, then: [{{break: {{}}}}]}}");
            format!("for_each: [{{set: {{n: 0}}}}, {{fetch: {{{keys}, do: [{write}, {count}]}}}}]")
        } else {
            format!("tolerance: {{errors: 1000}}, for_each: [{{lookup: {{{keys}}}}}, {write}]")
        }
    }

    /// The ids that are written for a record.
    fn expected(&self, record: &Row, rows: &[Row]) -> Vec<Option<usize>> {
        let has_key = |id: &usize| !self.has_key || (record.key.is_some() && rows[*id].key == record.key);
        let mut ids: Vec<usize> = (0..rows.len()).filter(has_key).collect();
        if self.kind == Kind::AsOf {
            let latest = ids.iter().map(|&id| rows[id].time).filter(|time| *time <= record.time).max().flatten();
            ids.retain(|&id| latest.is_some() && rows[id].time == latest);
        }
        if self.is_ranked {
            ids.sort_by_key(|&id| std::cmp::Reverse(rows[id].rank));
        }
        match self.kind {
            Kind::Fetch => ids.into_iter().take(MOST_FETCHED).map(Some).collect(),
            _ if ids.len() > 1 && !self.takes_first => Vec::new(),
            _ => vec![ids.first().copied()],
        }
    }
}

#[test]
fn lookups_and_fetches() {
    for seed in 0..90 {
        let mut random = Rng::with_seed(seed);
        let mut sandbox = Sandbox::new();
        let is_table = seed % 5 == 0;
        let keys = 1 << random.u32(..13);
        let times = 1 << random.u32(..12);
        let count = if seed < 3 { 0 } else { random.usize(..if is_table { 400 } else { 4000 }) };
        let rows = random_rows(&mut random, count, keys, times);
        let records = random_rows(&mut random, 200, keys, times);
        sandbox.write("in.csv", csv(&records));
        sandbox.write("side.csv", csv(&rows));
        let database = Database::for_sandbox(&mut sandbox, None);
        database.rows("create table side (id integer primary key, k integer, t integer, r integer)");
        if is_table && count > 0 {
            let value = |field: &str| if field.is_empty() { "null".to_owned() } else { field.to_owned() };
            let tuple = |line: &str| format!("({})", line.split(',').map(value).collect::<Vec<_>>().join(","));
            let tuples: Vec<String> = csv(&rows).lines().skip(1).map(tuple).collect();
            database.rows(&format!("insert into side values {}", tuples.join(",")));
        }

        let search = Search {
            kind: [Kind::Lookup, Kind::AsOf, Kind::Fetch][seed as usize % 3],
            has_key: random.u8(..5) > 0,
            is_ranked: random.bool(),
            takes_first: random.bool(),
        };
        let source = if is_table { "connection: db, table: side" } else { "file: side.csv" };
        let flow = search.flow(source, ["int", "decimal", "float"][random.usize(..3)]);
        let written = run(&sandbox, &format!("connections: {{db: '{}'}},", database.0), &flow, &mut random);
        let mut expected = Vec::new();
        for (id, record) in records.iter().enumerate() {
            expected.extend(search.expected(record, &rows).into_iter().map(|found| format!("{id},{}", text(found))));
        }
        assert!(written == expected, "seed {seed}");
    }
}

#[test]
fn unique_keys() {
    for seed in 0..12 {
        let mut random = Rng::with_seed(seed);
        let sandbox = Sandbox::new();
        let records = random_rows(&mut random, 4000, 1 << (4 + seed), 2);
        sandbox.write("in.csv", csv(&records));
        let keeps_nulls = seed % 2 == 0;
        let block = if keeps_nulls { "exception: {unique: [k], to: {file: twice.csv}}" } else { "dedupe: {by: [k]}" };
        let flow = format!("for_each: [{{{block}}}, {{write: {{file: out.csv, fields: [id]}}}}]");
        let mut seen = HashSet::new();
        let passes = |id: &usize| seen.insert(records[*id].key) || (keeps_nulls && records[*id].key.is_none());
        let expected: Vec<String> = (0..records.len()).filter(passes).map(|id| id.to_string()).collect();
        assert!(run(&sandbox, "", &flow, &mut random) == expected, "seed {seed}");
    }
}
