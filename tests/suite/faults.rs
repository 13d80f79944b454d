//! Full disks, vanishing files, panics and limits: each run ends, says why, and leaves the old target.

use std::io::Write;

use weirflow::runtime::config::{Shape, Spec};
use weirflow::runtime::{Block, BlockKind, Chunk, Fault};
use weirflow::{App, Options, Status};

use crate::support::database::Database;
use crate::support::sandbox::{Done, numbers};
use crate::support::{Sandbox, eventually};

/// Runs with a limit that `ulimit` sets. A write past a size limit then fails as on a full disk.
fn limited(sandbox: &Sandbox, limit: &str) -> Done {
    Done::of(sandbox.command_of("sh").args([
        "-c",
        &format!("trap '' XFSZ; ulimit {limit}; exec \"$0\" run app.yaml"),
        env!("CARGO_BIN_EXE_weir"),
    ]))
}

#[test]
fn a_full_disk_at_any_size_publishes_all_or_nothing() {
    let flow = "query: {file: n.csv}, tolerance: {errors: unlimited}, for_each: [{if: n % 3 == 0, then: [log: {info: 'n & \"......\"'}]},
        {if: n % 20 == 0, then: [reject: n]}, write: {file: out.csv}, write: {file: more.jsonl, append: true}, insert: {connection: db, table: t}]";
    let mut endings = std::collections::BTreeSet::new();
    for blocks in [0, 8, 30, 70, 100, 130, 170, 220, 280, 400, 4000] {
        let mut sandbox = Sandbox::with_flow("db: '${env.DB}'", flow);
        let database = Database::for_sandbox(&mut sandbox, None);
        database.rows("create table t (n integer)");
        sandbox.write("n.csv", numbers(12_000));
        sandbox.write("out.csv", "old\n");
        sandbox.write("more.jsonl", "{}\n");
        let done = limited(&sandbox, &format!("-f {blocks}"));
        let sizes = || {
            (
                sandbox.read("out.csv").lines().count() - 1,
                sandbox.read("more.jsonl").lines().count() - 1,
                database.rows("select count(*) from t")[0].parse().unwrap(),
            )
        };
        let rows = if done.code == Some(0) || done.said.contains("already published") { 11_400 } else { 0 };
        assert!(matches!(done.code, Some(0 | 1)), "{blocks}: {}", done.said);
        // A start with nothing to read finishes any Write phase that was cut short.
        sandbox.set_flow("db: '${env.DB}'", "query: {file: none.csv, if_none: skip}");
        sandbox.run().ends(0);
        assert_eq!(sizes(), (rows, rows, rows), "{blocks}: {}", done.said);
        assert!(!sandbox.has_stray_file());
        endings.insert(done.code);
    }
    assert_eq!(endings.len(), 2);
}

#[test]
fn a_full_disk_under_a_spill_file_publishes_nothing() {
    let blocks = [
        "sort: [Int(n) desc]",
        "dedupe: {by: [n]}",
        "dedupe: {by: [n], keep: last}",
        "top: {n: 1, by: [n], order_by: [Int(n)]}",
        "running: {by: [n], fields: {seen: {count: n}}}",
    ];
    for block in blocks {
        let write = "filter: Int(n) == 7, write: {file: out.csv, fields: [n]}";
        let mut sandbox = Sandbox::with_flow("", &format!("query: {{file: n.csv}}, for_each: [{block}, {write}]"));
        sandbox.env.push(("WEIR_MEMORY", "64KiB".into()));
        sandbox.write("n.csv", numbers(60_000));
        sandbox.write("out.csv", "old\n");
        limited(&sandbox, "-f 400").ends(1).says("cannot spill to").says("--memory");
        assert_eq!(sandbox.read("out.csv"), "old\n", "{block}");
        assert!(!sandbox.has_stray_file(), "{block}");
    }
}

#[test]
fn a_target_folder_that_disappears_is_a_fault() {
    let sandbox =
        Sandbox::with_flow("", "query: {file: '-'}, for_each: [write: {file: here.csv}, write: {file: gone/out.csv}]");
    sandbox.write("gone/out.csv", "old");
    let mut weir = sandbox.start("run app.yaml");
    weir.0.stdin.as_mut().unwrap().write_all(b"n\n1\n").unwrap();
    eventually("the file is staged", || sandbox.path("gone").read_dir().unwrap().count() == 2);
    std::fs::remove_dir_all(sandbox.path("gone")).unwrap();
    weir.0.stdin = None;
    assert_eq!(weir.code(), Some(1));
    assert!(sandbox.read("said").contains("gone/out.csv") && !sandbox.has("here.csv"));
}

/// Acts when it meets record 500: `cut` halves the file that it names, and anything else panics.
struct Sabotage(String);

impl Block for Sabotage {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        if chunk.live.iter().any(|&row| chunk.record_number(row) == 500) {
            std::fs::File::options().write(true).open(&self.0).unwrap().set_len(200_000).unwrap();
        }
        Ok(())
    }
}

#[test]
fn a_panicking_block_or_a_source_that_is_cut_short_publishes_nothing() {
    static SABOTAGE: BlockKind = BlockKind {
        spec: Spec { name: "cut", doc: "", shape: Shape::Text, beside: &[], example: "" },
        bind: |node, binder| {
            binder.needs_record_numbers();
            binder.push(Sabotage(node.text("cut")?.into()))
        },
    };
    for (file, cause) in [("missing", "panicked"), ("n.csv", "cut short")] {
        let (sandbox, mut registry) = (Sandbox::new(), weirflow::registry());
        sandbox.set_flow(
            "",
            &format!(
                "query: {{file: n.csv}}, for_each: [write: {{file: out.csv}}, cut: '{}']",
                sandbox.path(file).display()
            ),
        );
        sandbox.write("n.csv", numbers(100_000));
        registry.blocks.push(&SABOTAGE);
        let mut options = Options::default();
        (options.settings.threads, options.settings.chunk_bytes) = (2, 1000);
        let run = App::load_with(sandbox.path("app.yaml"), registry).unwrap().run(options).unwrap();
        assert!(run.status == Status::Failed && run.error.as_ref().unwrap().contains(cause), "{run:?}");
        assert!(!sandbox.has("out.csv") && !sandbox.has_stray_file());
    }
}

#[test]
fn a_locked_database_is_a_fault_and_rejects_no_row() {
    let sandbox = Sandbox::with_flow(
        "db: {url: 'sqlite:x.db', lock_timeout: 100ms}",
        "query: {file: n.csv}, tolerance: {errors: 9}, for_each: [insert: {connection: db, table: t}]",
    );
    sandbox.write("n.csv", numbers(3));
    let holder = rusqlite::Connection::open(sandbox.path("x.db")).unwrap();
    holder.execute_batch("create table t (n); begin immediate").unwrap();
    assert_eq!(sandbox.run().ends(1).says("lock").flow()["error_rows"], 0);
}

#[test]
fn input_past_a_limit_is_refused_within_bounded_memory() {
    let deep = |open: &str, close: &str| format!("{}1{}", open.repeat(100_000), close.repeat(100_000));
    let wide = (0..20_000).map(|at| format!("c{at}")).collect::<Vec<_>>().join(",");
    let inputs = [
        ("in.csv", format!("a\n\"{}", "x".repeat(65 << 20)), "[]".to_owned(), "64 MiB"),
        ("in.jsonl", format!("{{\"a\":{}}}", deep("[", "]")), "[]".into(), "nested"),
        ("in.csv", wide, "[]".into(), "16384"),
        ("in.csv", "a\n".into(), format!("[filter: '{}']", deep("(", ")")), "nested"),
        ("in.csv", "a\n".into(), deep("[", "]"), "error"),
    ];
    for (name, content, blocks, words) in inputs {
        let sandbox = Sandbox::with_flow("", &format!("query: {{file: {name}}}, for_each: {blocks}"));
        sandbox.write(name, content);
        assert!(matches!(limited(&sandbox, "-t 100 && ulimit -d 3000000").says(words).code, Some(1 | 2)));
    }
}
