//! Streams, APIs, the service and the library: `cargo bench --bench services [WORD]`.

#![allow(clippy::unwrap_used, clippy::panic, reason = "it fails by a panic")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{PullConsumer, pull};
use futures_util::StreamExt;
use support::mock::{Mock, reply};
use support::nats::Nats;
use support::sandbox::numbers;
use support::web::Served;
use support::{Sandbox, Signal, count_of, eventually};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn usage(pid: u32) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib: u64 =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok()).unwrap();
    format!("{} MiB, {} threads, {} files", kib / 1024, count_of(pid, "task"), count_of(pid, "fd"))
}

fn streaming(nats: &Nats, every: &str, write: &str) -> Sandbox {
    let blocks = format!("filter: n > 0, set: {{double: n * 2}}, {write}");
    Sandbox::with_flow(
        &format!("bus: '{}', db: {{url: 'sqlite:x.db', lock_timeout: 1h}}", nats.url),
        &format!(
            "query: {{connection: bus, stream: EVENTS}}, commit: {{every: {every}}}, tolerance: {{errors: 0}}, for_each: [{blocks}]"
        ),
    )
}

fn stream_rate() {
    const MESSAGES: u64 = 500_000;
    let nats = Nats::start(1);
    nats.publish_numbers(1..=MESSAGES);
    let is_done = |info: &async_nats::jetstream::consumer::Info| info.num_pending == 0 && info.num_ack_pending == 0;
    let bare = seconds(|| {
        nats.runtime.block_on(async {
            let config = pull::Config { durable_name: Some("bare".into()), max_ack_pending: -1, ..Default::default() };
            let consumer: PullConsumer =
                nats.context.get_stream("EVENTS").await.unwrap().create_consumer(config).await.unwrap();
            let mut messages =
                consumer.stream().max_messages_per_batch(4096).messages().await.unwrap().take(MESSAGES as usize);
            while let Some(message) = messages.next().await {
                message.unwrap().ack().await.unwrap();
            }
            while !is_done(&consumer.get_info().await.unwrap()) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        })
    });
    let sandbox = streaming(&nats, "100ms", "write: {file: out.csv, append: true}");
    let ours = seconds(|| {
        let _weir = sandbox.start("run app.yaml");
        eventually("all are acknowledged", || nats.consumer().is_some_and(|info| is_done(&info)));
    });
    assert_eq!(sandbox.read("out.csv").lines().count() as u64, MESSAGES + 1);
    let [ours_rate, bare_rate] = [ours, bare].map(|seconds| MESSAGES as f64 / seconds);
    println!(
        "| JetStream to a file | {ours_rate:.0} messages a second | a consumer that only acknowledges, {bare_rate:.0} | {:.0}% |",
        100.0 * bare / ours
    );
}

fn stream_delay() {
    let (nats, mut random) = (Nats::start(1), fastrand::Rng::with_seed(1));
    let sandbox = streaming(&nats, "100ms", "write: {file: out.csv, append: true, fields: [n]}");
    let _weir = sandbox.start("run app.yaml");
    let mut delays: Vec<f64> = (1..=201)
        .map(|n| {
            std::thread::sleep(Duration::from_millis(random.u64(..30)));
            seconds(|| {
                nats.publish_numbers(n..=n);
                while sandbox.read("out.csv").lines().count() as u64 <= n {
                    std::thread::sleep(Duration::from_micros(500));
                }
            })
        })
        .skip(1)
        .collect();
    delays.sort_by(f64::total_cmp);
    println!(
        "| From a message to its row, `every: 100ms` | median {:.0} ms | none | {:.0} ms at the 99th percentile |",
        delays[100] * 1e3,
        delays[198] * 1e3
    );
}

fn stalled_target() {
    let nats = Nats::start(1);
    nats.publish_numbers(1..=1);
    let sandbox = streaming(&nats, "100ms", "request: {connection: api, post: /, fields: [n]}");
    let api = Mock::start(|_, _| {
        loop {
            std::thread::park();
        }
    });
    sandbox.write(
        "app.yaml",
        sandbox.read("app.yaml").replace("bus: '", &format!("api: {{url: '{}', timeout: 1h}}, bus: '", api.url)),
    );
    nats.publish((2..=500_000).map(|n| format!("{{\"n\":{n},\"text\":\"{}\"}}", "x".repeat(400))));
    let weir = sandbox.start("run app.yaml");
    let [early, late] = [3, 25].map(|wait| (std::thread::sleep(Duration::from_secs(wait)), usage(weir.0.id())).1);
    println!(
        "| A stalled target behind 200 MB of messages | after 28 s: {late} | after 3 s: {early} | {} messages stay with the broker |",
        nats.consumer().unwrap().num_pending
    );
}

fn concurrent_requests() {
    const CALLS: usize = 16_000;
    let api = Mock::start(|_, _| (std::thread::sleep(Duration::from_millis(20)), reply(200, "", "{}")).1);
    let sandbox = Sandbox::with_flow(
        &format!("api: '{}'", api.url),
        "query: {file: n.csv}, for_each: [request: {connection: api, post: '/x/{n}', concurrency: 32}]",
    );
    sandbox.write("n.csv", numbers(CALLS));
    let (ours, ideal) = (seconds(|| drop(sandbox.run().ends(0))), CALLS as f64 * 0.02 / 32.0);
    assert_eq!(api.seen().len(), CALLS);
    println!(
        "| `concurrency: 32` with 20 ms replies | {ours:.2} s | ideal {ideal:.2} s | {:.0}% |",
        100.0 * ideal / ours
    );
}

fn long_service() {
    let sandbox = Sandbox::with_flow("", "query: {file: n.csv}, for_each: [write: {file: out.csv}]");
    sandbox.write("n.csv", numbers(10));
    let mut served = Served::start(&sandbox, "");
    let pid = served.process.0.id();
    let [early, late] = [1000, 9000].map(|runs| {
        (0..runs).for_each(|_| assert_eq!(served.run("app", "")["status"], "succeeded"));
        eventually("it is idle", || count_of(pid, "task") <= 2);
        usage(pid)
    });
    println!("| The service after 10,000 runs | {late} | after 1,000: {early} | none failed |");
    let busy_nanos = || -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        threads
            .map(|thread| {
                std::fs::read_to_string(thread.path().join("schedstat"))
                    .unwrap()
                    .split(' ')
                    .next()
                    .unwrap()
                    .parse::<f64>()
                    .unwrap()
            })
            .sum()
    };
    let before = busy_nanos();
    std::thread::sleep(Duration::from_secs(10));
    println!("| An idle service | {:.2}% of a core | none | over 10 s |", (busy_nanos() - before) / 1e8);
    served.process.signal(Signal::TERM);
    served.process.code();
    println!(
        "| `weir history` with 10,000 runs | {:.1} ms | none | the latest 20 |",
        1e3 * seconds(|| drop(sandbox.weir("history app.yaml").ends(0)))
    );
}

fn library() {
    let sandbox =
        Sandbox::with_flow("", "query: {file: in.csv}, for_each: [set: {double: n * 2}, write: {file: out.csv}]");
    sandbox.write("in.csv", numbers(2_000_000).replace('\n', &format!(",{}\n", "x".repeat(90))));
    let app = weirflow::App::load(sandbox.path("app.yaml")).unwrap();
    let ways: [&dyn Fn(); 2] =
        [&|| assert!(app.run(Default::default()).unwrap().error.is_none()), &|| drop(sandbox.run().ends(0))];
    let [ours, line] = ways.map(|run| {
        let mut times: Vec<f64> =
            (0..9).map(|_| (std::fs::remove_file(sandbox.path("out.csv")), seconds(run)).1).collect();
        times.sort_by(f64::total_cmp);
        times[4]
    });
    println!("| Through the library | {ours:.2} s | command line {line:.2} s | {:.2} times as long |", ours / line);
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let all: [(&str, fn()); 6] = [
        ("library", library),
        ("rate", stream_rate),
        ("delay", stream_delay),
        ("stalled", stalled_target),
        ("requests", concurrent_requests),
        ("long", long_service),
    ];
    all.into_iter()
        .filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name))
        .for_each(|(_, bench)| bench());
}
