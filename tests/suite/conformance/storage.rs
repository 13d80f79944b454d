//! What every storage must do. A new one implements [`Fixture`], and gets a line of `suite!` at the end of this file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use crate::support::Sandbox;
use crate::support::sandbox::{Done, numbers};

/// An empty storage, which the test reaches without Weir. Names are relative, with `/` between folders.
trait Fixture {
    /// As the storage's own capability. Without it, `append` and `commit` must be refused.
    const CAN_APPEND: bool;

    fn start(sandbox: &mut Sandbox) -> Self;

    /// The inside of the app's `connections`.
    fn connections(&self) -> String;

    /// The keys by which a source or a target names a file.
    fn keys(&self, name: &str) -> String;

    /// A folder as `move_to` names it.
    fn folder(&self, name: &str) -> String;

    /// Makes or overwrites a file, and its folders.
    fn put(&self, name: &str, content: &[u8]);

    fn get(&self, name: &str) -> Option<Vec<u8>>;

    /// Everything that it holds, in any order: hidden files, locks and unfinished uploads too.
    fn names(&self) -> Vec<String>;
}

/// A storage, and a folder to run `weir` in.
struct Harness<F> {
    storage: F,
    sandbox: Sandbox,
}

impl<F: Fixture> Harness<F> {
    fn new() -> Harness<F> {
        let mut sandbox = Sandbox::new();
        Harness { storage: F::start(&mut sandbox), sandbox }
    }

    /// In `flow`, `<name>` stands for the keys of a file in the storage, and `DONE` for its folder `done`.
    fn set_flow(&self, flow: &str) {
        let flow = flow.replace("DONE", &self.storage.folder("done"));
        let mut filled = String::new();
        let mut rest = flow.as_str();
        while let Some((before, after)) = rest.split_once('<') {
            let (name, after) = after.split_once('>').unwrap();
            filled += before;
            filled += &self.storage.keys(name);
            rest = after;
        }
        self.sandbox.set_flow(&self.storage.connections(), &(filled + rest));
    }

    fn run(&self, flow: &str) -> Done {
        self.set_flow(flow);
        self.sandbox.run()
    }

    fn copy(&self, from: &str, to: &str) -> Done {
        self.run(&format!("query: {{{from}}}, for_each: [write: {{{to}}}]"))
    }

    #[track_caller]
    fn kill_at(&self, step: &str) {
        let done = Done::of(self.sandbox.command("run app.yaml").env("WEIR_CRASH_AT", step));
        assert_eq!(done.code, None, "{step}: {}", done.said);
    }

    fn put(&self, name: &str, text: &str) {
        self.storage.put(name, text.as_bytes());
    }

    #[track_caller]
    fn text(&self, name: &str) -> String {
        String::from_utf8(self.storage.get(name).unwrap()).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let mut names = self.storage.names();
        names.sort();
        names
    }
}

fn every_format_and_compression_comes_back<F: Fixture>() {
    let test = Harness::<F>::new();
    let rows = (1..=3000).fold("n,text\n".to_owned(), |rows, n| rows + &format!("{n},\"é, \"\"{n}\"\"\"\n"));
    test.sandbox.write("in.csv", &rows);
    for format in ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"] {
        for compression in ["", ".gz", ".zst"] {
            let file = format!("<x.{format}{compression}>");
            test.copy("file: in.csv", &file).ends(0);
            test.copy(&file, "file: back.csv").ends(0);
            assert!(test.sandbox.read("back.csv") == rows, "{file}");
        }
    }
    assert!(test.text("x.csv") == rows);
    assert_eq!(test.names().len(), 18);
}

fn a_damaged_file_is_a_fault_that_names_it<F: Fixture>() {
    let test = Harness::<F>::new();
    test.sandbox.write("n.csv", numbers(20_000));
    for name in ["x.csv.gz", "x.csv.zst", "x.parquet", "x.xlsx"] {
        test.copy("file: n.csv", &format!("<{name}>")).ends(0);
        let whole = test.storage.get(name).unwrap();
        test.storage.put(name, &whole[..whole.len() * 2 / 3]);
        test.copy(&format!("<{name}>"), "file: back.csv").ends(1).says(name);
        assert!(!test.sandbox.has("back.csv"));
    }
}

fn a_missing_file_is_a_fault_unless_it_may_be_skipped<F: Fixture>() {
    let test = Harness::<F>::new();
    for name in ["none.csv", "none/*.csv"] {
        test.copy(&format!("<{name}>"), "<out.csv>").ends(1).says(name);
        test.copy(&format!("<{name}>, if_none: skip"), "<out.csv>").ends(0);
    }
    assert!(test.names().is_empty());
}

fn globs_and_folders_are_read_in_name_order<F: Fixture>() {
    let test = Harness::<F>::new();
    for (name, n) in [("b.csv", 3), ("c/d.csv", 4), ("a2.csv", 2), ("a10.csv", 1), (".hidden.csv", 9)] {
        test.put(&format!("in/{name}"), &format!("n\n{n}\n"));
    }
    test.put("in/empty.csv", "");
    test.put("in/_SUCCESS", "done");
    for (pattern, count) in [("in/a*.csv", 2), ("in/*.csv", 3), ("in/**/*.csv", 4), ("in", 4)] {
        test.copy(&format!("<{pattern}>"), "file: out.csv").ends(0);
        assert_eq!(test.sandbox.read("out.csv"), numbers(count), "{pattern}");
    }
    test.put("sales/year=2024/a.csv", "n\n1\n");
    test.copy("<sales>", "file: out.csv").ends(0);
    assert_eq!(test.sandbox.read("out.csv"), "n,year\n1,2024\n");
}

fn a_glob_leaves_out_the_flows_own_target<F: Fixture>() {
    let test = Harness::<F>::new();
    test.put("jan.csv", &numbers(2));
    for _ in 0..2 {
        test.copy("<*.csv>", "<all.csv>").ends(0);
        assert_eq!(test.text("all.csv"), numbers(2));
    }
}

fn a_lookup_reads_it<F: Fixture>() {
    let test = Harness::<F>::new();
    test.sandbox.write("in.csv", numbers(2));
    test.put("names.csv", "n,name\n2,two\n1,one\n");
    let blocks = "lookup: {as: found, <names.csv>, match: {n: n}}, write: {file: out.csv, fields: {name: found.name}}";
    test.run(&format!("query: {{file: in.csv}}, for_each: [{blocks}]")).ends(0);
    assert_eq!(test.sandbox.read("out.csv"), "name\none\ntwo\n");
}

fn settle_leaves_out_a_file_until_it_is_old_enough<F: Fixture>() {
    let test = Harness::<F>::new();
    test.put("in/a.csv", &numbers(1));
    test.copy("<in/*.csv>, settle: 1h", "file: out.csv").ends(1).says("has not settled");
    std::thread::sleep(Duration::from_millis(200));
    test.copy("<in/*.csv>, settle: 100ms", "file: out.csv").ends(0);
    assert_eq!(test.sandbox.read("out.csv"), numbers(1));
}

fn a_target_is_replaced_whole<F: Fixture>() {
    let test = Harness::<F>::new();
    test.put("out.csv", &numbers(100));
    test.sandbox.write("in.csv", "m\n1\n");
    test.copy("file: in.csv", "<out.csv>").ends(0);
    assert_eq!(test.text("out.csv"), "m\n1\n");
    assert_eq!(test.names(), ["out.csv"]);
}

fn an_append_keeps_one_header_and_matches_columns_by_name<F: Fixture>() {
    let test = Harness::<F>::new();
    for name in ["x.csv", "x.csv.gz", "x.csv.zst", "x.jsonl"] {
        for rows in ["a,b\n1,2\n", "b,a\n4,3\n"] {
            test.sandbox.write("in.csv", rows);
            let done = test.copy("file: in.csv", &format!("<{name}>, append: true"));
            if !F::CAN_APPEND {
                done.ends(2).says("cannot be added to");
                return;
            }
            done.ends(0);
        }
        test.copy(&format!("<{name}>"), "file: back.csv").ends(0);
        assert_eq!(test.sandbox.read("back.csv"), "a,b\n1,2\n3,4\n", "{name}");
    }
}

fn a_failed_flow_and_a_dry_run_change_nothing<F: Fixture>() {
    let test = Harness::<F>::new();
    test.put("in/a.csv", &numbers(3));
    test.put("in/b.csv", "n\nnot a number\n");
    test.put("old.csv", "n\n0\n");
    let blocks = format!("write: {{<new.csv>}}, write: {{<old.csv>, append: {}}}", F::CAN_APPEND);
    test.run(&format!("query: {{<in/*.csv>, move_to: DONE, types: {{n: int}}}}, for_each: [{blocks}]")).ends(1);
    test.put("in/b.csv", "n\n4\n");
    test.sandbox.weir("run app.yaml --dry-run").ends(0);
    assert_eq!(test.names(), ["in/a.csv", "in/b.csv", "old.csv"]);
    assert_eq!(test.text("old.csv"), "n\n0\n");
}

fn a_move_takes_only_the_file_that_was_read_and_overwrites_none<F: Fixture>() {
    let test = Harness::<F>::new();
    test.set_flow("query: {<in/*.csv>, move_to: DONE}, for_each: [write: {file: all.csv, append: true}]");
    test.put("in/a.csv", "n\n1\n");
    test.put("in/b.csv", "n\n2\n");
    test.kill_at("file");
    test.put("in/a.csv", "n\n3\n4\n");
    test.put("done/b.csv", "someone else's");
    test.sandbox.run().ends(0);
    assert_eq!(test.sandbox.read("all.csv"), numbers(4));
    assert_eq!(test.names(), ["done/a.csv", "done/b-2.csv", "done/b.csv"]);
    let archive = ["done/a.csv", "done/b.csv", "done/b-2.csv"].map(|name| test.text(name));
    assert_eq!(archive, ["n\n3\n4\n", "someone else's", "n\n2\n"]);
}

fn a_kill_at_any_step_of_the_write_phase_leaves_all_or_nothing<F: Fixture>() {
    const OLD: &str = "n\n0\n";
    for step in ["staged", "intent", "file", "file:2", "moved", "saved"] {
        let test = Harness::<F>::new();
        test.put("in/a.csv", &numbers(3));
        test.put("copy.csv", OLD);
        test.put("all.csv", OLD);
        let blocks = format!("write: {{<copy.csv>}}, write: {{<all.csv>, append: {}}}", F::CAN_APPEND);
        test.set_flow(&format!("query: {{<in/*.csv>, move_to: DONE, if_none: skip}}, for_each: [{blocks}]"));
        test.kill_at(step);
        let all = if F::CAN_APPEND { "n\n0\n1\n2\n3\n".to_owned() } else { numbers(3) };
        assert!([OLD, &numbers(3)].contains(&&*test.text("copy.csv")), "{step}");
        assert!([OLD, &all].contains(&&*test.text("all.csv")), "{step}");

        // This run has nothing to read, so it only finishes or discards what the kill has left.
        test.run("query: {<none.csv>, if_none: skip}").ends(0);
        let found = [test.text("copy.csv"), test.text("all.csv")];
        if test.storage.get("in/a.csv").is_some() {
            assert!(["staged", "intent"].contains(&step), "{step}");
            assert_eq!(found, [OLD, OLD], "{step}");
            assert_eq!(test.names(), ["all.csv", "copy.csv", "in/a.csv"], "{step}");
        } else {
            assert_eq!(found, [numbers(3), all], "{step}");
            assert_eq!(test.names(), ["all.csv", "copy.csv", "done/a.csv"], "{step}");
        }
    }
}

fn a_recovery_puts_no_older_rows_over_a_newer_file<F: Fixture>() {
    for step in ["intent", "file"] {
        let test = Harness::<F>::new();
        test.put("in/a.csv", &numbers(3));
        test.set_flow("query: {<in/*.csv>, move_to: DONE}, for_each: [write: {<out.csv>}]");
        test.kill_at(step);
        test.put("out.csv", "n\nnewer\n");
        test.run("query: {<none.csv>, if_none: skip}").ends(0);
        assert_eq!(test.text("out.csv"), "n\nnewer\n");
        assert_eq!(test.storage.get("done/a.csv").is_some(), step == "file");
    }
}

/// A flow of the numbers 1 to 7 in two files, which is killed when it has published four.
fn killed_after_a_checkpoint<F: Fixture>(target: &str) -> Harness<F> {
    let test = Harness::<F>::new();
    test.put("in/a.csv", &numbers(3));
    test.put("in/b.csv", "n\n4\n5\n6\n7\n");
    test.set_flow(&format!("query: {{<in/*.csv>}}, commit: {{every: 2}}, for_each: [write: {{{target}}}]"));
    test.kill_at("saved:2");
    test
}

fn a_source_goes_on_from_a_checkpoint_unless_it_has_changed<F: Fixture>() {
    let test = killed_after_a_checkpoint::<F>("file: out.csv");
    assert_eq!(test.sandbox.read("out.csv"), numbers(4));
    test.put("in/b.csv", "n\n40\n5\n6\n7\n");
    test.sandbox.run().ends(1).says("b.csv").says("--restart");
    assert_eq!(test.sandbox.read("out.csv"), numbers(4));
    test.put("in/b.csv", "n\n4\n5\n6\n7\n");
    test.sandbox.run().ends(0);
    assert_eq!(test.sandbox.read("out.csv"), numbers(7));
}

fn a_target_goes_on_from_a_checkpoint_unless_it_has_changed<F: Fixture>() {
    if !F::CAN_APPEND {
        let flow = "query: {<in.csv>}, commit: {every: 2}, for_each: [write: {<out.csv>}]";
        let test = Harness::<F>::new();
        test.put("in.csv", &numbers(3));
        test.run(flow).ends(2).says("cannot be added to");
        return;
    }
    // A replaced file that has changed is written afresh, from the first record.
    for is_changed in [false, true] {
        let test = killed_after_a_checkpoint::<F>("<out.csv>");
        assert_eq!(test.text("out.csv"), numbers(4));
        if is_changed {
            test.put("out.csv", "n\n9\n9\n9\n9\n");
        }
        test.sandbox.run().ends(0);
        assert_eq!(test.text("out.csv"), numbers(7));
        assert_eq!(test.names(), ["in/a.csv", "in/b.csv", "out.csv"]);
    }
    let test = killed_after_a_checkpoint::<F>("<out.csv>, append: true");
    test.put("out.csv", "n\n9\n9\n9\n9\n");
    test.sandbox.run().ends(1).says("out.csv has been changed");
    test.put("out.csv", &numbers(4));
    test.sandbox.run().ends(0);
    assert_eq!(test.text("out.csv"), numbers(7));
}

fn a_source_that_is_rewritten_before_it_is_read_publishes_nothing<F: Fixture>() {
    for format in ["csv", "jsonl.gz", "parquet", "xlsx"] {
        let test = Harness::<F>::new();
        for name in ["a", "b", "newer"] {
            test.sandbox.write("in.csv", format!("n\n{name}\n"));
            test.copy("file: in.csv", &format!("<{name}.{format}>")).ends(0);
        }
        // The lookup opens its FIFO after the files are listed, and holds the flow up until that ends.
        Done::of(test.sandbox.command_of("mkfifo").arg("gate")).ends(0);
        let blocks = "lookup: {as: gate, file: gate, match: {}}, write: {<out.csv>}";
        test.set_flow(&format!("query: {{<?.{format}>}}, for_each: [{blocks}]"));
        let mut weir = test.sandbox.start("run app.yaml");
        let mut gate = File::options().write(true).open(test.sandbox.path("gate")).unwrap();
        test.storage.put(&format!("b.{format}"), &test.storage.get(&format!("newer.{format}")).unwrap());
        gate.write_all(b"g\n1\n").unwrap();
        drop(gate);
        assert_eq!(weir.code(), Some(1), "{format}");
        assert!(test.sandbox.read("said").contains("has changed"), "{}", test.sandbox.read("said"));
        assert_eq!(test.names().len(), 3, "{format}");
    }
}

/// Makes a module that runs every test on one fixture.
macro_rules! suite {
    ($module:ident, $fixture:ident) => {
        suite!($module, $fixture:
            every_format_and_compression_comes_back,
            a_damaged_file_is_a_fault_that_names_it,
            a_missing_file_is_a_fault_unless_it_may_be_skipped,
            globs_and_folders_are_read_in_name_order,
            a_glob_leaves_out_the_flows_own_target,
            a_lookup_reads_it,
            settle_leaves_out_a_file_until_it_is_old_enough,
            a_target_is_replaced_whole,
            an_append_keeps_one_header_and_matches_columns_by_name,
            a_failed_flow_and_a_dry_run_change_nothing,
            a_move_takes_only_the_file_that_was_read_and_overwrites_none,
            a_kill_at_any_step_of_the_write_phase_leaves_all_or_nothing,
            a_recovery_puts_no_older_rows_over_a_newer_file,
            a_source_goes_on_from_a_checkpoint_unless_it_has_changed,
            a_target_goes_on_from_a_checkpoint_unless_it_has_changed,
            a_source_that_is_rewritten_before_it_is_read_publishes_nothing
        );
    };
    ($module:ident, $fixture:ident: $($test:ident),+) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test::<super::$fixture>();
            })+
        }
    };
}

/// The folder `store` beside the app.
struct LocalFolder(PathBuf);

impl Fixture for LocalFolder {
    const CAN_APPEND: bool = true;

    fn start(sandbox: &mut Sandbox) -> LocalFolder {
        std::fs::create_dir(sandbox.path("store")).unwrap();
        LocalFolder(sandbox.path("store"))
    }

    fn connections(&self) -> String {
        String::new()
    }

    fn keys(&self, name: &str) -> String {
        format!("file: 'store/{name}'")
    }

    fn folder(&self, name: &str) -> String {
        format!("store/{name}")
    }

    fn put(&self, name: &str, content: &[u8]) {
        let path = self.0.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    fn get(&self, name: &str) -> Option<Vec<u8>> {
        std::fs::read(self.0.join(name)).ok()
    }

    fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        let mut folders = vec![self.0.clone()];
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir().unwrap() {
                let path = entry.unwrap().path();
                if path.is_dir() {
                    folders.push(path);
                } else {
                    names.push(path.strip_prefix(&self.0).unwrap().display().to_string());
                }
            }
        }
        names
    }
}

suite!(local, LocalFolder);
