//! An `aggregate` gives what a plain model gives, at any threads, chunk size and memory, and when runs fail between
//! checkpoints.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use fastrand::Rng;
use weirflow::runtime::FlowReport;
use weirflow::{App, Options, Settings, Status};

use crate::support::Sandbox;

const WINDOW_SECONDS: u32 = 600;
const PIVOT_VALUES: [&str; 2] = ["p", "q"];

struct Record {
    key: Option<u32>,
    side: &'static str,
    value: Option<i64>,
    second: u32,
}

#[derive(Debug)]
struct Flow {
    has_collections: bool,
    has_pivot: bool,
    /// How many seconds late a record may be, if there are windows.
    late: Option<u32>,
    commit_every: Option<usize>,
    exit_at: Option<usize>,
}

impl Flow {
    fn yaml(&self, fails_at: usize) -> String {
        let mut text = "{query: {file: in.csv, types: {at: timestamp}}, tolerance: {errors: unlimited}, ".to_owned();
        if let Some(every) = self.commit_every {
            write!(text, "commit: {{every: {every}}}, ").unwrap();
        }
        write!(text, "for_each: [{{if: RECNUM() == {fails_at}, then: [log: {{error: side}}]}}, ").unwrap();
        if let Some(record) = self.exit_at {
            write!(text, "{{if: RECNUM() == {record}, then: [exit: {{}}]}}, ").unwrap();
        }
        text += "aggregate: {by: [key], fields: {n: {count: value}, ";
        if self.has_collections {
            text += "kinds: {count_distinct: value}, all: {list: Int(value)}, ";
        }
        text += "sum: {sum: Float(value) / 7}, mean: {avg: Float(value)}, last: {last: value}}, ";
        if self.has_pivot {
            write!(text, "pivot: {{on: side, values: {PIVOT_VALUES:?}}}, ").unwrap();
        }
        if let Some(late) = self.late {
            write!(text, "window: {{field: at, every: {WINDOW_SECONDS}s, late: {late}s}}, ").unwrap();
        }
        text + "do: [write: {file: out.jsonl}]}]}"
    }

    /// The values of a group's fields, each as JSON. Rust prints a float in its shortest form, as Weir does.
    fn fields_of(&self, key: Option<u32>, records: &[&Record]) -> String {
        let sides: &[&str] = if self.has_pivot { &PIVOT_VALUES } else { &[""] };
        let values_of = |side: &&str| -> Vec<i64> {
            records.iter().filter(|record| side.is_empty() || record.side == *side).filter_map(|it| it.value).collect()
        };
        let values: Vec<Vec<i64>> = sides.iter().map(values_of).collect();
        let quoted = |number: i64| format!("\"{number}\"");
        let total =
            |values: &[i64], divisor: f64| values.iter().map(|&value| value as f64 / divisor).reduce(|a, b| a + b);
        let mut fields = vec![key.map(|key| quoted(key.into()))];
        fields.extend(values.iter().map(|values| Some(values.len().to_string())));
        if self.has_collections {
            fields.extend(values.iter().map(|values| Some(BTreeSet::from_iter(values).len().to_string())));
            fields.extend(values.iter().map(|values| serde_json::to_string(values).ok()));
        }
        fields.extend(values.iter().map(|values| Some(total(values, 7.0)?.to_string())));
        fields.extend(values.iter().map(|values| Some((total(values, 1.0)? / values.len() as f64).to_string())));
        fields.extend(values.iter().map(|values| values.last().copied().map(quoted)));
        fields.into_iter().map(|field| field.unwrap_or("null".into())).collect::<Vec<_>>().join(",")
    }

    fn expected(&self, records: &[Record]) -> Vec<String> {
        // In first-seen order: each group's window and key.
        let mut open: Vec<(u32, Option<u32>)> = Vec::new();
        let mut members: HashMap<_, Vec<&Record>> = HashMap::new();
        let mut given = Vec::new();
        let mut horizon = 0;
        for record in &records[..self.exit_at.map_or(records.len(), |at| at - 1)] {
            let group = (self.late.map_or(0, |_| record.second / WINDOW_SECONDS), record.key);
            if group.0 < horizon || (self.has_pivot && !PIVOT_VALUES.contains(&record.side)) {
                continue;
            }
            if !members.contains_key(&group) {
                open.push(group);
            }
            members.entry(group).or_default().push(record);
            if let Some(late) = self.late {
                horizon = horizon.max(record.second.saturating_sub(late) / WINDOW_SECONDS);
                given.extend(open.extract_if(.., |(window, _)| *window < horizon));
            }
        }
        given.iter().chain(&open).map(|group| self.fields_of(group.1, &members[group])).collect()
    }
}

fn write_input(sandbox: &Sandbox, random: &mut Rng) -> Vec<Record> {
    let keys = 1 << random.u32(..11);
    let mut content = "key,side,value,at\n".to_owned();
    let mut records = Vec::new();
    for second in 0..random.u32(1..2500) {
        let record = records.push_mut(Record {
            key: (random.u8(..20) > 0).then(|| random.u32(..keys)),
            side: if random.u8(..50) == 0 { "other" } else { PIVOT_VALUES[random.usize(..2)] },
            value: (random.u8(..10) > 0).then(|| random.i64(1..900)),
            second: second + random.u32(..40),
        });
        let key = record.key.map_or(String::new(), |key| key.to_string());
        let value = record.value.map_or(String::new(), |value| value.to_string());
        let time = format!("{:02}:{:02}", record.second / 60, record.second % 60);
        writeln!(content, "{key},{},{value},2024-01-01T00:{time}", record.side).unwrap();
    }
    sandbox.write("in.csv", content);
    records
}

/// A line of JSON without its keys and braces.
fn values_of(line: &str) -> String {
    let members = line.trim_matches(['{', '}']).split(',');
    members.map(|member| member.rsplit(':').next().unwrap()).collect::<Vec<_>>().join(",")
}

#[test]
fn groups_give_the_models_result_with_any_threads_chunks_memory_and_restarts() {
    for seed in super::seeds(0..50) {
        let mut random = Rng::with_seed(seed);
        let sandbox = Sandbox::new();
        let records = write_input(&sandbox, &mut random);
        let flow = Flow {
            has_collections: random.bool(),
            has_pivot: random.u8(..3) == 0,
            late: random.bool().then(|| random.u32(..900)),
            commit_every: random.bool().then(|| random.usize(100..500)),
            exit_at: (random.u8(..4) == 0).then(|| random.usize(1..=records.len())),
        };
        let last = flow.exit_at.unwrap_or(records.len());
        let mut failures: Vec<usize> =
            flow.commit_every.iter().flat_map(|_| [random.usize(1..=last), random.usize(1..=last)]).collect();
        failures.sort_unstable();
        let mut case = format!("seed {seed}, {flow:?}");
        for fails_at in failures.into_iter().chain([0]) {
            sandbox.write("app.yaml", format!("flows: {{load: {}}}", flow.yaml(fails_at)));
            let settings = Settings {
                threads: random.usize(1..=4),
                chunk_bytes: 1 << random.u32(6..14),
                memory: 1 << random.u32(9..20),
                ..Settings::default()
            };
            write!(case, "\n{settings:?}, failing at {fails_at}").unwrap();
            let app = App::load(sandbox.path("app.yaml")).unwrap_or_else(|error| panic!("{error}"));
            let report = app.run(Options { settings, ..Options::default() }).unwrap_or_else(|error| panic!("{error}"));
            let FlowReport { status, error, .. } = &report.flows[0];
            assert_eq!(*status == Status::Succeeded, fails_at == 0, "{error:?}\n{case}");
        }
        let observed: Vec<String> = sandbox.read("out.jsonl").lines().map(values_of).collect();
        assert_eq!(observed, flow.expected(&records), "{case}");
    }
}
