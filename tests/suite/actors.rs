//! What the actors' shape gives: work that overlaps, queues that show, and order only for the records that need it.

use std::sync::atomic::{AtomicU64, Ordering};

use weirflow::runtime::config::{Shape, Spec};
use weirflow::runtime::{Block, BlockKind, Chunk, Fault};
use weirflow::{App, Options, Settings, Status};

use crate::support::sandbox::numbers;
use crate::support::{Sandbox, eventually};

const fn spec(name: &'static str) -> Spec {
    Spec { name, doc: "", shape: Shape::Flag, beside: &[], example: "" }
}

fn run(kinds: &[&'static BlockKind], blocks: &str, settings: Settings) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut registry = weirflow::registry();
    registry.blocks.extend(kinds);
    sandbox.write("in.csv", numbers(5000));
    sandbox.write(
        "app.yaml",
        format!(
            "{{connections: {{db: 'sqlite:db'}}, flows: {{load: {{query: {{file: in.csv}}, for_each: [{blocks}]}}}}}}"
        ),
    );
    let app = App::load_with(sandbox.path("app.yaml"), registry).unwrap();
    let run = app.run(Options { settings, ..Options::default() }).unwrap();
    assert_eq!((run.status, &run.flows[0].error), (Status::Succeeded, &None));
    sandbox
}

/// Counts the chunks that reach it.
struct CountChunks(&'static AtomicU64);

impl Block for CountChunks {
    fn run(&self, _: &mut Chunk) -> Result<(), Fault> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }
}

#[test]
fn a_lane_works_on_other_chunks_while_a_block_waits_for_a_server() {
    static BEFORE: AtomicU64 = AtomicU64::new(0);
    static ASKED: AtomicU64 = AtomicU64::new(0);
    static AFTER: AtomicU64 = AtomicU64::new(0);

    /// Its second answer comes only once its neighbours have worked on the chunks on either side.
    struct Server;

    impl Block for Server {
        fn run(&self, _: &mut Chunk) -> Result<(), Fault> {
            if ASKED.fetch_add(1, Ordering::SeqCst) == 1 {
                eventually("the neighbours work", || {
                    BEFORE.load(Ordering::SeqCst) > 2 && AFTER.load(Ordering::SeqCst) == 1
                });
                // One chunk is in the block, one in its channel, and one waits for room there.
                assert!(BEFORE.load(Ordering::SeqCst) <= 4, "the channels do not push back");
            }
            Ok(())
        }

        fn waits(&self) -> bool {
            true
        }
    }

    static KINDS: [BlockKind; 3] = [
        BlockKind { spec: spec("before"), bind: |_, binder| binder.push(CountChunks(&BEFORE)) },
        BlockKind { spec: spec("ask"), bind: |_, binder| binder.push(Server) },
        BlockKind { spec: spec("after"), bind: |_, binder| binder.push(CountChunks(&AFTER)) },
    ];
    let settings = Settings { threads: 1, chunk_bytes: 1024, ..Settings::default() };
    let sandbox = run(&KINDS.each_ref(), "before: true, ask: true, after: true, write: {file: out.csv}", settings);
    assert_eq!(sandbox.read("out.csv"), numbers(5000));
}

#[test]
fn only_the_records_that_reach_an_ordered_block_go_one_at_a_time() {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    static COUNT: BlockKind = BlockKind { spec: spec("count"), bind: |_, binder| binder.push(CountChunks(&RUNS)) };
    let blocks = "{if: n % 1000 == 0, then: [insert: {connection: db, table: t, as: stored}]}, count: true, \
                  write: {file: out.csv, fields: {n: n, stored: stored.n}}";
    let sandbox = run(&[&COUNT], blocks, Settings::default());
    let written = sandbox.read("out.csv");
    assert_eq!(written.lines().nth(999).zip(written.lines().nth(1000)), Some(("999,", "1000,1000")));
    // Once for each of the five, and once for each chunk.
    assert!((6..10).contains(&RUNS.load(Ordering::SeqCst)), "{RUNS:?}");
}
