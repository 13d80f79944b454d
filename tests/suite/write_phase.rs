//! A Write phase checks what it expects to find: after a kill, beside other writers, and when files change meanwhile.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use crate::support::database::Database;
use crate::support::sandbox::{Done, numbers};
use crate::support::{Process, Sandbox, Signal, eventually};

const DROP_FOLDER: &str = "query: {file: 'in/*.csv', move_to: done, if_none: skip}";

#[track_caller]
fn kill_at(sandbox: &Sandbox, step: &str) {
    let done = Done::of(sandbox.command("run app.yaml").env("WEIR_CRASH_AT", step));
    assert_eq!(done.code, None, "{step}: {}", done.said);
}

/// Runs another app, with a state folder of its own, on this CSV text.
fn other_app(sandbox: &Sandbox, input: &str, target: &str) -> Done {
    sandbox.write("other.csv", input);
    let flow = format!("{{query: {{file: other.csv}}, for_each: [write: {{{target}}}]}}");
    sandbox.write("other.yaml", format!("flows: {{load: {flow}}}"));
    sandbox.weir("run other.yaml --state other")
}

fn hidden_files(sandbox: &Sandbox, ending: &str) -> Vec<std::path::PathBuf> {
    let paths = sandbox.path("").read_dir().unwrap().map(|file| file.unwrap().path());
    paths.filter(|path| path.to_string_lossy().ends_with(ending)).collect()
}

fn remove_hidden(sandbox: &Sandbox, ending: &str) {
    hidden_files(sandbox, ending).iter().for_each(|path| std::fs::remove_file(path).unwrap());
}

/// The lines of a file, compressed or not, under its header and in sorted order.
#[track_caller]
fn sorted_rows(sandbox: &Sandbox, name: &str) -> Vec<String> {
    let flow = format!("{{query: {{file: {name}}}, for_each: [write: {{file: '-'}}]}}");
    sandbox.write("show.yaml", format!("flows: {{show: {flow}}}"));
    let mut rows: Vec<String> = sandbox.weir("run show.yaml").ends(0).out.lines().skip(1).map(String::from).collect();
    rows.sort();
    rows
}

fn make_fifo(sandbox: &Sandbox, name: &str) {
    Done::of(sandbox.command_of("mkfifo").arg(name)).ends(0);
}

#[test]
fn apps_that_start_before_a_file_exists_give_it_one_header() {
    for name in ["all.csv", "all.csv.gz", "all.csv.zst"] {
        for (columns, code) in [("n", 0), ("m", 1)] {
            let flow = format!("query: {{file: '-'}}, for_each: [write: {{file: {name}, append: true}}]");
            let sandbox = Sandbox::with_flow("", &flow);
            let mut weir = sandbox.start("run app.yaml");
            std::io::Write::write_all(weir.0.stdin.as_mut().unwrap(), b"n\n1\n").unwrap();
            eventually("the rows are staged", || sandbox.has_stray_file());
            other_app(&sandbox, &format!("{columns}\n2\n"), &format!("file: {name}, append: true")).ends(0);
            weir.0.stdin = None;
            assert_eq!(weir.code(), Some(code), "{}", sandbox.read("said"));
            assert_eq!(sandbox.read("said").contains("other columns"), code == 1);
            assert_eq!(sorted_rows(&sandbox, name), ["1", "2"][code as usize..]);
        }
    }
}

#[test]
fn a_killed_append_and_another_apps_leave_each_row_once() {
    for (name, exists) in [("all.csv", true), ("all.csv", false), ("all.csv.gz", true)] {
        for step in ["intent", "torn", "file"] {
            for is_cleaned in [false, true] {
                let target = format!("file: {name}, append: true");
                let sandbox = Sandbox::with_flow("", &format!("{DROP_FOLDER}, for_each: [write: {{{target}}}]"));
                // The other app adds the very same bytes, so the target alone cannot tell whose they are.
                let input = "n\n100\n200\n300\n";
                sandbox.write("in/a.csv", input);
                if exists {
                    other_app(&sandbox, "n\n", &target).ends(0);
                }
                kill_at(&sandbox, step);
                if is_cleaned {
                    remove_hidden(&sandbox, ".weir-tmp");
                }
                other_app(&sandbox, input, &target).ends(0);
                sandbox.run().ends(0);
                let case = format!("{name} {exists} {step} {is_cleaned}");
                assert_eq!(sorted_rows(&sandbox, name), ["100", "100", "200", "200", "300", "300"], "{case}");
                assert!(sandbox.has("done/a.csv") && !sandbox.has_stray_file(), "{case}");
                assert!(hidden_files(&sandbox, ".weir-lock").is_empty(), "{case}");
            }
        }
    }
}

#[test]
fn a_recovery_that_is_killed_too_is_recovered() {
    let sandbox = Sandbox::with_flow("", &format!("{DROP_FOLDER}, for_each: [write: {{file: all.csv, append: true}}]"));
    sandbox.write("in/a.csv", "n\n100\n200\n300\n");
    sandbox.write("all.csv", "n\n1");
    for step in ["torn", "torn", "recovered-file"] {
        kill_at(&sandbox, step);
        other_app(&sandbox, "n\n2\n", "file: all.csv, append: true").ends(0);
    }
    sandbox.run().ends(0);
    assert_eq!(sandbox.read("all.csv"), "n\n1\n2\n2\n100\n200\n300\n2\n");
}

#[test]
fn another_programs_bytes_are_never_cut() {
    let sandbox = Sandbox::with_flow("", &format!("{DROP_FOLDER}, for_each: [write: {{file: all.csv, append: true}}]"));
    sandbox.write("in/a.csv", "n\n100\n200\n300\n");
    sandbox.write("all.csv", "n\n");
    kill_at(&sandbox, "torn");
    sandbox.append("all.csv", "theirs\n");
    sandbox.run().ends(1).says("cut the file to 2 bytes");
    assert!(sandbox.read("all.csv").ends_with("theirs\n") && sandbox.has("in/a.csv"));
    sandbox.write("all.csv", "n\ntheirs\n");
    sandbox.run().ends(0);
    assert_eq!(sandbox.read("all.csv"), "n\ntheirs\n100\n200\n300\n");
}

#[test]
fn a_phase_whose_hidden_files_are_gone_is_taken_back_or_known_to_be_done() {
    for step in ["intent", "torn", "file", "file:2", "moved"] {
        for endings in [&[".weir-tmp"][..], &[".weir-tmp", ".weir-lock"]] {
            let blocks = "write: {file: all.csv, append: true}, write: {file: copy.csv}";
            let sandbox = Sandbox::with_flow("", &format!("{DROP_FOLDER}, for_each: [{blocks}]"));
            sandbox.write("in/a.csv", numbers(3));
            kill_at(&sandbox, step);
            endings.iter().for_each(|ending| remove_hidden(&sandbox, ending));
            sandbox.run().ends(0);
            assert_eq!([sandbox.read("all.csv"), sandbox.read("copy.csv")], [numbers(3), numbers(3)], "{step}");
        }
    }
}

#[test]
fn rows_that_are_lost_after_a_database_has_committed_are_never_called_published() {
    let blocks = "insert: {connection: db, table: t}, write: {file: copy.csv}";
    let mut sandbox = Sandbox::with_flow("db: '${env.DB}'", &format!("{DROP_FOLDER}, for_each: [{blocks}]"));
    let database = Database::for_sandbox(&mut sandbox, None);
    sandbox.write("in/a.csv", numbers(3));
    kill_at(&sandbox, "committed");
    remove_hidden(&sandbox, ".weir-tmp");
    let done = sandbox.run();
    assert_eq!(database.rows("select count(*) from t"), ["3"]);
    if done.code == Some(0) {
        assert_eq!(sandbox.read("copy.csv"), numbers(3));
    } else {
        done.says("the staged rows of copy.csv are gone");
    }
}

#[test]
fn a_file_that_changes_between_two_checkpoints_is_a_fault() {
    for (append, change, code) in
        [(false, "n\n9\n", 1), (false, "n\n1\n9\n", 1), (true, "n\n", 1), (true, "n\n1\n9\n", 0)]
    {
        let flow =
            format!("query: {{file: '-'}}, commit: {{every: 1}}, for_each: [write: {{file: o.csv, append: {append}}}]");
        let sandbox = Sandbox::with_flow("", &flow);
        let mut weir = sandbox.start("run app.yaml");
        let mut input = weir.0.stdin.take().unwrap();
        std::io::Write::write_all(&mut input, numbers(1).as_bytes()).unwrap();
        eventually("a checkpoint is published", || sandbox.read("o.csv") == numbers(1));
        sandbox.write("o.csv", change);
        std::io::Write::write_all(&mut input, b"2\n").unwrap();
        drop(input);
        assert_eq!(weir.code(), Some(code), "{append} {change:?}");
        assert_eq!(sandbox.read("said").contains("since the flow's last checkpoint"), code == 1);
    }
}

#[test]
fn a_flow_never_reads_its_own_targets() {
    let sandbox = Sandbox::with_flow(
        "",
        "query: {file: '*.csv', types: {n: int}}, tolerance: {errors: 1}, errors: {to: {file: bad.csv}}, for_each: [
         exception: {issues: {two: n == 2}, to: {file: aside.csv}}, write: {file: all.csv}]",
    );
    sandbox.write("jan.csv", "n\n1\n2\nx\n");
    for _ in 0..2 {
        assert_eq!(sandbox.run().ends(0).flow()["source_rows"], 3);
        assert_eq!(sandbox.read("all.csv"), numbers(1));
    }
    sandbox.set_flow("", "query: {file: jan.csv}, commit: {every: 9}, for_each: [write: {file: ./jan.csv}]");
    sandbox.weir("check app.yaml").ends(2).says("own source");
}

#[test]
fn a_link_to_a_file_that_is_not_made_yet_is_followed() {
    let sandbox = Sandbox::with_flow("", "query: {file: share/in.csv}, for_each: [write: {file: out.csv}]");
    sandbox.write("share/in.csv", numbers(1));
    std::os::unix::fs::symlink("share/next.csv", sandbox.path("out.csv")).unwrap();
    std::os::unix::fs::symlink("last.csv", sandbox.path("share/next.csv")).unwrap();
    sandbox.run().ends(0);
    assert!(sandbox.path("out.csv").is_symlink() && sandbox.read("share/last.csv") == numbers(1));
}

#[test]
fn a_wait_for_a_lock_or_a_pipe_ends_with_the_steps_timeout() {
    let cases =
        [("in.csv", "held.csv"), ("in.csv", "unread"), ("in.csv", "full"), ("in.csv", "-"), ("unread", "o.csv")];
    let waiting = cases.map(|(source, target)| {
        let sandbox = Sandbox::new();
        let flow = format!("{{query: {{file: {source}}}, for_each: [write: {{file: '{target}', append: true}}]}}");
        sandbox.write("app.yaml", format!("{{flows: {{load: {flow}}}, workflow: [{{run: load, timeout: 500ms}}]}}"));
        sandbox.write("in.csv", numbers(30_000));
        let held = File::create(sandbox.path("held.csv")).unwrap();
        held.lock().unwrap();
        ["unread", "full"].iter().for_each(|name| make_fifo(&sandbox, name));
        let full = File::options().read(true).write(true).open(sandbox.path("full")).unwrap();
        let weir = Process::start(sandbox.command("run app.yaml").stdout(Stdio::piped()).stderr(Stdio::null()));
        (weir, sandbox, held, full)
    });
    for (mut weir, sandbox, ..) in waiting {
        assert_ne!(weir.code(), Some(0));
        assert!(sandbox.read("held.csv").is_empty() && !sandbox.has_stray_file());
    }
}

#[test]
fn a_signal_ends_the_wait_for_a_fifos_reader_and_takes_the_phase_back() {
    let blocks = "write: {file: all.csv, append: true}, write: {file: pipe}";
    let sandbox = Sandbox::with_flow("", &format!("{DROP_FOLDER}, for_each: [{blocks}]"));
    sandbox.write("in/a.csv", numbers(3));
    make_fifo(&sandbox, "pipe");
    let mut weir = sandbox.start("run app.yaml");
    eventually("the file has its rows", || sandbox.read("all.csv") == numbers(3));
    weir.signal(Signal::TERM);
    assert_ne!(weir.code(), Some(0));
    assert!(!sandbox.has("all.csv") && sandbox.has("in/a.csv"));
}

#[test]
fn standard_output_gets_its_rows_after_a_kill_and_the_file_gets_them_once() {
    let blocks = "write: {file: all.csv, append: true}, write: {file: '-'}";
    let sandbox = Sandbox::with_flow("", &format!("{DROP_FOLDER}, for_each: [{blocks}]"));
    sandbox.write("in/a.csv", numbers(3));
    kill_at(&sandbox, "file");
    assert_eq!(sandbox.weir("run app.yaml").ends(0).out, numbers(3));
    assert!(sandbox.read("all.csv") == numbers(3) && sandbox.has("done/a.csv"));
}

#[test]
fn a_closed_pipe_leaves_nothing_for_the_next_run() {
    let sandbox = Sandbox::with_flow("", &format!("{DROP_FOLDER}, for_each: [write: {{file: '-'}}]"));
    sandbox.write("in/a.csv", numbers(50_000));
    let mut weir = Process::start(sandbox.command("run app.yaml").stdout(Stdio::piped()).stderr(Stdio::null()));
    weir.0.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(weir.code(), Some(0));
    sandbox.write("in/a.csv", numbers(2));
    assert_eq!(sandbox.weir("run app.yaml").ends(0).out, numbers(2));
}
