//! Many flows at once, each stopped at a random record in a random way, and each checked against what a sequential
//! run would give.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use weirflow::runtime::config::{Shape, Spec};
use weirflow::runtime::store::Store;
use weirflow::runtime::{Block, BlockKind, Chunk, Fault, Reason};
use weirflow::{App, Options, Registry, Settings};

use super::sandbox::numbers;
use super::web::Served;
use super::{Sandbox, Signal, count_of, eventually};

const RECORDS: u64 = 4000;
/// Every record whose number is a multiple of this writes to the log.
const LOGGED: u64 = 97;

/// `dawdle: SEED` holds each chunk for a time that depends on the seed and the chunk, so that chunks overtake each other.
pub static DAWDLE: BlockKind = BlockKind {
    spec: Spec { name: "dawdle", doc: "", shape: Shape::Count(0), beside: &[], example: "" },
    bind: |node, binder| {
        binder.needs_record_numbers();
        binder.push(Dawdle(node.count("dawdle")?))
    },
};

struct Dawdle(u64);

impl Block for Dawdle {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let mut random = fastrand::Rng::with_seed(self.0 ^ chunk.record_number(chunk.live[0]) << 20);
        std::thread::sleep(Duration::from_micros(if random.u8(..4) == 0 { random.u64(..1500) } else { 0 }));
        Ok(())
    }
}

pub fn dawdling_registry() -> Registry {
    let mut registry = weirflow::registry();
    registry.blocks.push(&DAWDLE);
    registry
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Exit,
    ExitWithError,
    Error,
    Tolerance,
    Cancel,
    Signal,
}

pub const STOPS: [Stop; 6] =
    [Stop::Exit, Stop::ExitWithError, Stop::Error, Stop::Tolerance, Stop::Cancel, Stop::Signal];

/// An app with a param for the record at which each kind of stop comes. `more` is blocks to put first.
pub fn app_text(name: &str, source: &str, more: &str) -> String {
    format!(
        "{{params: {{Exit: 0, ExitWithError: 0, Error: 0, Tolerance: 0}}, flows: {{load: {{query: {{file: {source}}}, for_each: [{more}
          {{if: RECNUM() % {LOGGED} == 0, then: [log: {{info: n}}]}},
          {{if: RECNUM() == $Tolerance, then: [reject: n]}},
          write: {{file: {name}.csv}},
          {{if: RECNUM() == $Error, then: [log: {{error: n}}]}},
          {{if: RECNUM() == $Exit, then: [exit: {{}}]}},
          {{if: RECNUM() == $ExitWithError, then: [exit: {{error: true}}]}}]}}}}}}"
    )
}

#[derive(Debug)]
struct Trial {
    seed: u64,
    /// Stops at different records, of which the first must win.
    stops: Vec<(u64, Stop)>,
    /// A stop from outside, after a while.
    interruption: Option<(Stop, Duration)>,
    settings: Settings,
}

impl Trial {
    fn new(seed: u64) -> Trial {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut kinds, mut at) = (STOPS, 0);
        random.shuffle(&mut kinds);
        let interruption =
            STOPS[4..].contains(&kinds[0]).then(|| (kinds[0], Duration::from_micros(random.u64(..30_000))));
        let racing = random.usize(1..=4);
        let stops = kinds.into_iter().filter(|kind| !STOPS[4..].contains(kind)).take(racing).map(|kind| {
            at += if at == 0 { random.u64(1..RECORDS - 1000) } else { random.u64(1..300) };
            (at, kind)
        });
        let stops = stops.collect();
        Trial {
            seed,
            stops,
            interruption,
            settings: Settings {
                threads: random.usize(1..=32),
                chunk_bytes: 64 << random.u32(..7),
                ..Settings::default()
            },
        }
    }

    fn params(&self) -> Vec<(String, String)> {
        self.stops.iter().map(|(at, kind)| (format!("{kind:?}"), at.to_string())).collect()
    }

    /// Checks the run's record, its log and its target.
    fn verify(&self, sandbox: &Sandbox, name: &str, store: &Store, record: &Value) {
        let (flow, (at, kind)) = (&record["flows"][0], self.stops[0]);
        let read = flow["source_rows"].as_u64().unwrap_or(0);
        let mut log: Vec<u64> = (1..=read / LOGGED).map(|turn| turn * LOGGED).collect();
        let frames: Vec<_> =
            record["run"].as_i64().into_iter().flat_map(|run| store.log(name, run)).map(Result::unwrap).collect();
        let logged: Vec<u64> =
            frames.iter().flat_map(|frame| frame.entries()).filter_map(|entry| entry.record).collect();
        let count = |key: &str| flow[key].as_u64().unwrap_or(0);
        let got = (
            record["status"].as_str().unwrap(),
            read,
            count("target_rows"),
            count("error_rows"),
            count("dropped_rows"),
        );
        let wanted = match kind {
            _ if self.interruption.is_some() && got.0 == "canceled" && read <= at => ("canceled", read, 0, 0, read),
            Stop::Exit => ("succeeded", at, at, 0, 0),
            Stop::ExitWithError => ("failed", at, 0, 0, at),
            Stop::Error => ("aborted", at, 0, 0, at),
            _ => ("failed", at, 0, 1, at - 1),
        };
        log.extend((read == at && [Stop::ExitWithError, Stop::Error].contains(&kind)).then_some(at));
        let file = if wanted.0 == "succeeded" { numbers(at as usize) } else { "old".into() };
        assert_eq!((got, logged), (wanted, log), "{self:?} {record}");
        assert!(sandbox.read(&format!("{name}.csv")) == file, "the wrong rows are published: {self:?}");
    }
}

/// How a flow is started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    InProcess,
    Service,
    Process,
}

/// Runs the trials of these seeds, `at_once` at a time. It panics at a wrong result, a hang or a leak.
pub fn load(way: Way, seeds: std::ops::Range<u64>, at_once: usize) {
    let (sandbox, next) = (Sandbox::new(), AtomicU64::new(seeds.start));
    sandbox.write("in.csv", numbers(RECORDS as usize));
    for worker in 0..at_once {
        let more = if way == Way::InProcess && worker % 2 == 0 { format!("dawdle: {worker},") } else { String::new() };
        sandbox.write(&format!("w{worker}.yaml"), app_text(&format!("w{worker}"), "in.csv", &more));
    }
    let served = (way == Way::Service)
        .then(|| Served::start(&sandbox, &format!("--threads {} --chunk-bytes 512", seeds.start % 32 + 1)));
    let store = Store::open(&sandbox.path(".weir")).unwrap();
    let work = |name: String| {
        let app = App::load_with(sandbox.path(&format!("{name}.yaml")), dawdling_registry()).unwrap();
        for trial in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| seeds.contains(seed))
            .map(Trial::new)
        {
            sandbox.write(&format!("{name}.csv"), "old");
            let record = match &served {
                Some(served) => through_service(&trial, served, &name),
                None if way == Way::InProcess => in_process(&trial, &app),
                None => as_process(&trial, &sandbox, &name),
            };
            trial.verify(&sandbox, &name, &store, &record);
        }
    };
    std::thread::scope(|scope| (0..at_once).for_each(|worker| drop(scope.spawn(move || work(format!("w{worker}"))))));
    assert!(!sandbox.has_stray_file());
    if let Some(served) = &served {
        // Each app keeps its store open. Threads that served requests end once they are idle.
        let pid = served.process.0.id();
        eventually("the service lets go of its threads and files", || {
            count_of(pid, "task") <= 2 && count_of(pid, "fd") < 20 + 3 * at_once
        });
    }
}

fn in_process(trial: &Trial, app: &App) -> Value {
    let options = Options { params: trial.params(), settings: trial.settings.clone(), ..Options::default() };
    let cancel = options.cancel.clone();
    std::thread::scope(|scope| {
        if let Some((kind, after)) = trial.interruption {
            scope.spawn(move || {
                std::thread::sleep(after);
                cancel.cancel(if kind == Stop::Cancel { Reason::Requested } else { Reason::Signal(15) });
            });
        }
        app.run(options).unwrap().to_json()
    })
}

fn through_service(trial: &Trial, served: &Served, name: &str) -> Value {
    let params: serde_json::Map<_, _> = trial.params().into_iter().map(|(name, at)| (name, at.into())).collect();
    let run = served.begin(name, &json!({"params": params}).to_string());
    if let Some((_, after)) = trial.interruption {
        std::thread::sleep(after);
        served.post(&format!("/api/apps/{name}/runs/{run}/cancel"), "");
    }
    served.ending(name, run)
}

fn as_process(trial: &Trial, sandbox: &Sandbox, name: &str) -> Value {
    let params: String = trial.params().iter().map(|(name, at)| format!(" --param {name}={at}")).collect();
    let mut command = sandbox.command(&format!(
        "run {name}.yaml --json --threads {} --chunk-bytes {}{params}",
        trial.settings.threads, trial.settings.chunk_bytes
    ));
    let child = command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null()).spawn().unwrap();
    if let Some((kind, after)) = trial.interruption {
        std::thread::sleep(after);
        super::signal(child.id(), if kind == Stop::Cancel { Signal::INT } else { Signal::TERM });
    }
    let output = child.wait_with_output().unwrap();
    // A signal may come before the program has begun.
    let record = serde_json::from_slice(&output.stdout).unwrap_or(json!({"status": "canceled"}));
    let codes: &[i32] = match record["status"].as_str().unwrap() {
        "succeeded" => &[0],
        "failed" => &[1],
        "aborted" => &[3],
        _ => &[130, 143],
    };
    assert!(
        codes.contains(&output.status.code().unwrap_or(143))
            || trial.interruption.is_some() && output.status.code().is_none(),
        "{trial:?} {output:?}"
    );
    record
}
