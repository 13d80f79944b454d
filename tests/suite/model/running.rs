//! `running` gives what a model that looks through all earlier records gives, in one run and over many that go wrong.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;
use weirflow::{App, Options, Settings};

use crate::support::Sandbox;
use crate::support::database::Database;
use crate::support::sandbox::{Done, numbers};

const FIELDS: &str = "s: {sum: v}, fs: {sum: Float(v)}, ds: {sum: Decimal(v)}, c: {count: v}, lo: {min: v}, \
    hi: {max: v, give: note}, f: {first: v}, l: {last: v}, p: {previous: v}, avg: {avg: v}";
const WRITTEN: &str = "{id: id, s: s, fs: Int(fs), ds: ds, c: c, lo: lo, hi: hi, f: f, l: l, p: p, \
    mean_times_count: 'Int(Round(avg * c, 0))'}";

struct Record {
    id: usize,
    key: Option<u32>,
    /// In minutes.
    time: u32,
    value: Option<i64>,
}

impl Record {
    /// The values of `id,k,t,v,note`. The note is long enough to need memory of its own.
    fn values(&self) -> [String; 5] {
        let time = format!("2024-01-01 {:02}:{:02}:00", self.time / 60, self.time % 60);
        [self.id.to_string(), text(self.key), time, text(self.value), format!("{:x<30}", self.id)]
    }
}

fn text(value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}

fn csv(records: &[Record]) -> String {
    records.iter().fold("id,k,t,v,note\n".to_owned(), |text, record| text + &record.values().join(",") + "\n")
}

fn random_records(count: usize, random: &mut Rng) -> Vec<Record> {
    let keys = 1 << random.u32(..7);
    let mut clock = 20;
    let record = |id| {
        clock += random.u32(..3);
        let time = if random.u8(..12) == 0 { clock - random.u32(..20) } else { clock };
        let key = (random.u8(..10) > 0).then(|| random.u32(..keys));
        Record { id, key, time, value: (random.u8(..5) > 0).then(|| random.i64(-5..6)) }
    };
    (1..=count).map(record).collect()
}

#[derive(Clone, Copy)]
enum Lookback {
    All,
    Rows(usize),
    Minutes(u32),
}

impl Lookback {
    fn random(random: &mut Rng) -> Lookback {
        [Lookback::All, Lookback::Rows(random.usize(1..8)), Lookback::Minutes(random.u32(1..90))][random.usize(..3)]
    }

    fn block(self, persists: bool) -> String {
        let limit = match self {
            Lookback::All => String::new(),
            Lookback::Rows(rows) => format!("rows: {rows},"),
            Lookback::Minutes(minutes) => format!("over: {minutes}m, at: Timestamp(t),"),
        };
        format!("running: {{by: [k], {limit} persist: {persists}, fields: {{{FIELDS}}}}}")
    }

    /// The rows that the records give.
    fn rows<'a>(self, records: impl Iterator<Item = &'a Record>) -> Vec<String> {
        let mut groups: HashMap<Option<u32>, Vec<&Record>> = HashMap::new();
        let mut rows = Vec::new();
        for record in records {
            let group = groups.entry(record.key).or_default();
            if matches!(self, Lookback::Minutes(_)) && group.last().is_some_and(|last| last.time > record.time) {
                continue;
            }
            group.push(record);
            let start = match self {
                Lookback::All => 0,
                Lookback::Rows(rows) => group.len().saturating_sub(rows),
                Lookback::Minutes(minutes) => group.partition_point(|it| it.time + minutes <= record.time),
            };
            rows.push(format!("{},{}", record.id, results(&group[start..])));
        }
        rows
    }
}

fn results(window: &[&Record]) -> String {
    let values: Vec<i64> = window.iter().filter_map(|record| record.value).collect();
    let sum = text(values.iter().copied().reduce(|a, b| a + b));
    let highest = values.iter().max().and_then(|max| window.iter().find(|record| record.value == Some(*max)));
    let note = text(highest.map(|record| record.values()[4].clone()));
    let [least, first, last] = [values.iter().min(), values.first(), values.last()].map(text);
    let previous = text(window.iter().nth_back(1).and_then(|record| record.value));
    format!("{sum},{sum},{sum},{},{least},{note},{first},{last},{previous},{sum}", values.len())
}

fn written(sandbox: &Sandbox) -> Vec<String> {
    sandbox.read("out.csv").lines().skip(1).map(String::from).collect()
}

fn random_settings(random: &mut Rng) -> Settings {
    Settings {
        threads: random.usize(1..=4),
        chunk_bytes: 1 << random.u32(5..13),
        memory: 1 << random.u32(10..22),
        ..Settings::default()
    }
}

#[test]
fn one_run_gives_the_models_result_with_any_threads_chunks_and_memory() {
    for seed in super::seeds(0..60) {
        let mut random = Rng::with_seed(seed);
        let mut records = random_records(random.usize(..400), &mut random);
        let lookback = Lookback::random(&mut random);
        let mut blocks = lookback.block(false);
        let sandbox = Sandbox::new();
        sandbox.write("in.csv", csv(&records));
        if random.u8(..4) == 0 {
            blocks = format!("sort: [Timestamp(t)], {blocks}");
            records.sort_by_key(|record| record.time);
        }
        let flow = format!(
            "query: {{file: in.csv, types: {{v: int}}}}, tolerance: {{errors: unlimited}},
             for_each: [{blocks}, write: {{file: out.csv, fields: {WRITTEN}}}]"
        );
        sandbox.set_flow("", &flow);
        let settings = random_settings(&mut random);
        let case = format!("seed {seed}, {settings:?}\n{flow}");
        let app = App::load(sandbox.path("app.yaml")).unwrap_or_else(|error| panic!("{error}"));
        app.run(Options { settings, ..Options::default() }).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(written(&sandbox), lookback.rows(records.iter()), "{case}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    /// One file, which each delivery replaces.
    File,
    DropFolder,
    Table,
}

/// A flow that is given its records in deliveries, each of which may take several runs.
struct History {
    sandbox: Sandbox,
    database: Database,
    source: Source,
    /// The flow, with `TROUBLE` where a block may go.
    flow: String,
    /// What has been run, for a failure to show.
    story: String,
}

impl History {
    fn new(source: Source, blocks: &str, may_commit: bool, random: &mut Rng) -> History {
        let mut sandbox = Sandbox::new();
        let database = Database::for_sandbox(&mut sandbox, None);
        database.rows("create table s (id integer primary key, k text, t text, v text, note text)");
        let query = match source {
            Source::File => "file: in.csv",
            Source::DropFolder => "file: 'in/*.csv', move_to: done, settle: 0s, if_none: skip",
            Source::Table => "connection: db, table: s, net_change: {field: id, key: [id]}",
        };
        let mut commit = String::new();
        if may_commit && random.bool() {
            commit = format!("commit: {{every: {}}},", random.usize(5..40));
        }
        let batch = if random.u8(..3) == 0 { "batch: 7," } else { "" };
        let flow = format!(
            "query: {{{query}, types: {{id: int, v: int}}}}, {commit} tolerance: {{errors: unlimited}},
             for_each: [{blocks}, TROUBLE write: {{file: out.csv, append: true, {batch} fields: {WRITTEN}}}]"
        );
        History { sandbox, database, source, story: flow.clone(), flow }
    }

    fn deliver(&self, records: &[Record]) {
        match self.source {
            Source::File => self.sandbox.write("in.csv", csv(records)),
            Source::DropFolder => {
                for part in records.chunks(35) {
                    self.sandbox.write(&format!("in/{:04}.csv", part[0].id), csv(part));
                }
            }
            Source::Table => {
                let row = |record: &Record| format!("('{}')", record.values().join("','")).replace("''", "null");
                let rows: Vec<String> = records.iter().map(row).collect();
                self.database.rows(&format!("insert into s values {}", rows.join(",")));
            }
        }
    }

    /// Returns the exit code, if it was not killed.
    fn run(&mut self, command: &str, trouble: &str, crash_at: &str, random: &mut Rng) -> Option<i32> {
        let Settings { threads, chunk_bytes, memory, .. } = random_settings(random);
        let words = format!("{command} --threads {threads} --chunk-bytes {chunk_bytes} --memory {}KiB", memory >> 10);
        self.sandbox.set_flow("db: '${env.DB}'", &self.flow.replace("TROUBLE", trouble));
        let done = Done::of(self.sandbox.command(&words).env("WEIR_CRASH_AT", crash_at));
        self.story += &format!("\n{words} {trouble} {crash_at}: {:?} {}", done.code, done.said);
        done.code
    }

    /// Runs it until it has loaded the records of these ids, with some runs going wrong on the way.
    fn load(&mut self, ids: Range<usize>, random: &mut Rng) {
        let is_file = self.source == Source::File;
        let mut command = "run app.yaml";
        for _ in 0..random.usize(..4) {
            let id = random.usize(ids.clone());
            let stop = |block: &str| format!("{{if: id == {id}, then: [{block}]}},");
            let code = match random.u8(..6) {
                0 => self.run(command, &stop("log: {error: '\"no\"'}"), "", random),
                // After a plain exit, a file is loaded again from its start.
                1 if !is_file => self.run(command, &stop("exit: {}"), "", random),
                1 | 2 => self.run(command, &stop("exit: {error: no}"), "", random),
                3 if command.starts_with("run") && !is_file => self.run("run app.yaml --dry-run", "", "", random),
                _ => self.run(command, "", ["staged", "intent", "file", "moved", "saved"][random.usize(..5)], random),
            };
            if is_file && code == Some(0) {
                return;
            }
            if is_file {
                command = "resume app.yaml";
            }
        }
        assert_eq!(self.run(command, "", "", random), Some(0), "{}", self.story);
    }
}

#[test]
fn persisted_groups_count_each_record_once_through_kills_exits_and_failures() {
    for seed in super::seeds(0..30) {
        let mut random = Rng::with_seed(seed);
        let records = random_records(240, &mut random);
        let lookback = Lookback::random(&mut random);
        let source = [Source::File, Source::DropFolder, Source::Table][random.usize(..3)];
        let is_sorted = random.u8(..5) == 0;
        let blocks = format!("{}{}", if is_sorted { "sort: [id], " } else { "" }, lookback.block(true));
        let mut history = History::new(source, &blocks, !is_sorted, &mut random);
        for delivery in records.chunks(80) {
            history.deliver(delivery);
            history.load(delivery[0].id..delivery[0].id + delivery.len(), &mut random);
        }
        let rows = written(&history.sandbox);
        let expected = lookback.rows(records.iter());
        let first_difference = rows.iter().zip(&expected).find(|(row, expected)| row != expected);
        assert_eq!((rows.len(), first_difference), (expected.len(), None), "seed {seed}\n{}", history.story);
    }
}

#[test]
fn a_load_that_is_killed_once_it_has_published_is_not_counted_twice() {
    for step in ["staged", "intent", "file", "saved"] {
        for append in [false, true] {
            let flow = format!(
                "query: {{file: in.csv, types: {{n: int}}}}, for_each: [
                 running: {{fields: {{s: {{sum: n}}}}, persist: true}}, write: {{file: out.csv, append: {append}}}]"
            );
            let sandbox = Sandbox::with_flow("", &flow);
            sandbox.write("in.csv", "n\n1\n");
            sandbox.run().ends(0);
            sandbox.write("in.csv", "n\n10\n");
            assert_eq!(Done::of(sandbox.command("run app.yaml").env("WEIR_CRASH_AT", step)).code, None);
            sandbox.run().ends(0);
            assert_eq!(written(&sandbox).last().unwrap(), "10,11", "{step}, append: {append}");
        }
    }
}

#[test]
fn a_checkpoint_has_just_the_records_before_it() {
    let mut random = Rng::with_seed(1);
    let records = random_records(300, &mut random);
    for lookback in [Lookback::All, Lookback::Rows(5), Lookback::Minutes(40)] {
        let mut history = History::new(Source::File, &lookback.block(false), false, &mut random);
        history.flow.insert_str(0, "commit: {every: 25}, ");
        history.deliver(&records);
        for id in [60, 130, 290] {
            history.run("run app.yaml", &format!("{{if: id >= {id}, then: [exit: {{error: no}}]}},"), "", &mut random);
        }
        assert_eq!(history.run("run app.yaml", "", "", &mut random), Some(0), "{}", history.story);
        assert_eq!(written(&history.sandbox), lookback.rows(records.iter()), "{}", history.story);
    }
}

#[test]
fn an_exit_that_drops_a_batch_from_long_before_counts_no_record_twice() {
    let flow = |exit_at: u32| {
        format!(
            "query: {{file: in.csv, types: {{n: int}}}}, commit: {{every: 1000000}}, for_each: [
             running: {{fields: {{c: {{count: n}}}}}}, {{if: n == {exit_at}, then: [exit: {{error: no}}]}},
             {{if: n == 5 or n == 90001, then: [write: {{file: out.csv, append: true, batch: 9}}]}}]"
        )
    };
    let sandbox = Sandbox::with_flow("", &flow(90_000));
    sandbox.write("in.csv", numbers(90_001));
    sandbox.weir("run app.yaml --chunk-bytes 4096").ends(1);
    sandbox.set_flow("", &flow(0));
    sandbox.run().ends(0);
    assert_eq!(written(&sandbox), ["5,5", "90001,90001"]);
}
