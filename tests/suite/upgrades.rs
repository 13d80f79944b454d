//! Whatever a release has stored opens whole, and today's Weir goes on from it. `tests/fixtures/make` made the fixtures.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use async_nats::jetstream::consumer::pull;
use serde_json::{Value, json};

use crate::support::database::Database;
use crate::support::nats::Nats;
use crate::support::sandbox::{numbers, project};
use crate::support::{Sandbox, Signal, eventually};

/// Where the fixtures were made, and so how the paths in them start.
const MADE_IN: &str = "/tmp/weir-fixture";
/// A frame starts with its magic, version, length and checksum, each of four bytes.
const FRAME_HEADER: usize = 16;

/// A copy of a fixture, as if it had been made in the sandbox.
fn fixture(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    copy_folder(&project().join("tests/fixtures/0.1.0").join(name), &sandbox.path(""));
    std::fs::rename(sandbox.path("state"), sandbox.path(".weir")).unwrap();

    let folder = sandbox.path("").canonicalize().unwrap().display().to_string();
    for kind in ["intent", "checkpoint"] {
        edit_frames(&sandbox, kind, |body| relocate(body, &folder));
    }
    store(&sandbox).execute("update state set name = replace(name, ?, ?)", (MADE_IN, &folder)).unwrap();
    // A flow's lock lists its staged files.
    for file in sandbox.path(".weir/apps/app").read_dir().unwrap().map(|file| file.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "lock") {
            std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace(MADE_IN, &folder)).unwrap();
        }
    }
    sandbox
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

fn store(sandbox: &Sandbox) -> rusqlite::Connection {
    rusqlite::Connection::open(sandbox.path(".weir/store.db")).unwrap()
}

/// Changes the body of each saved value of a kind.
fn edit_frames(sandbox: &Sandbox, kind: &str, edit: impl Fn(&[u8]) -> Vec<u8>) {
    let store = store(sandbox);
    let mut query = store.prepare("select rowid, value from state where kind = ?").unwrap();
    let frames: Vec<(i64, Vec<u8>)> =
        query.query_map([kind], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
    for (rowid, frame) in frames {
        let body = edit(&frame[FRAME_HEADER..]);
        let (len, checksum) = ((body.len() as u32).to_le_bytes(), crc32fast::hash(&body).to_le_bytes());
        let edited = [&frame[..8], &len, &checksum, &body].concat();
        store.execute("update state set value = ? where rowid = ?", (edited, rowid)).unwrap();
    }
}

/// Puts `folder` in each stored text that holds a path. One byte before such a text is its length.
fn relocate(body: &[u8], folder: &str) -> Vec<u8> {
    let (mut moved, mut rest) = (Vec::new(), body);
    while let Some(at) = rest.windows(MADE_IN.len()).position(|bytes| bytes == MADE_IN.as_bytes()) {
        let words = if rest[..at].ends_with(b"follow ") { "follow " } else { "" };
        let start = at - words.len();
        let end = start + usize::from(rest[start - 1]);
        let text = str::from_utf8(&rest[start..end]).unwrap().replace(MADE_IN, folder);
        moved.extend([&rest[..start - 1], &varint(text.len() as u64), text.as_bytes()].concat());
        rest = &rest[end..];
    }
    [&moved, rest].concat()
}

/// A number as bincode writes it: itself if it is small, or else a byte that says how many follow.
fn varint(number: u64) -> Vec<u8> {
    let bytes = number.to_le_bytes();
    match number {
        0..=250 => vec![bytes[0]],
        251..=0xffff => [&[251], &bytes[..2]].concat(),
        0x1_0000..=0xffff_ffff => [&[252], &bytes[..4]].concat(),
        _ => [&[253], &bytes[..]].concat(),
    }
}

/// A mark's first number says which file or consumer it is a position in, and no copy of those can have the same.
fn point_mark_at(sandbox: &Sandbox, number: u64) {
    edit_frames(sandbox, "mark", |body| {
        let old_len = match body[0] {
            251 => 3,
            252 => 5,
            253 => 9,
            _ => 1,
        };
        [&varint(number), &body[old_len..]].concat()
    });
}

fn shop(sandbox: &Sandbox) -> Database {
    Database(format!("sqlite:{}", sandbox.path("shop.db").display()))
}

/// Some keys of each object that a command prints.
fn printed(sandbox: &Sandbox, words: &str, keys: &[&str]) -> Value {
    let lines = sandbox.weir(&format!("{words} --json")).ends(0).lines();
    lines.iter().map(|line| keys.iter().map(|key| line[key].clone()).collect::<Value>()).collect()
}

fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let files = sandbox.path(folder).read_dir().unwrap();
    let mut names: Vec<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Runs an endless app until `out.csv` ends with this number.
fn run_until(sandbox: &Sandbox, last: u32) {
    let mut weir = sandbox.start("run app.yaml");
    eventually("the last record is published, or the flow ends", || {
        sandbox.read("out.csv").ends_with(&format!("\n{last}\n")) || weir.0.try_wait().unwrap().is_some()
    });
    weir.signal(Signal::TERM);
    assert_eq!(weir.code(), Some(0), "{}", sandbox.read("said"));
}

#[test]
fn history_and_logs() {
    let sandbox = fixture("past_runs");
    sandbox.write("in.csv", "n\n4\n");
    sandbox.run().ends(0);
    assert_eq!(
        printed(&sandbox, "history app.yaml", &["run", "status", "params", "error"]),
        json!([
            [3, "succeeded", {"region": "north"}, null],
            [2, "failed", {"region": "north"}, "nine is too many"],
            [1, "succeeded", {"region": "south"}, null],
        ])
    );
    let flow = sandbox.weir("history app.yaml --run 1 --json").ends(0).flow();
    assert_eq!(
        json!([flow["source_rows"], flow["target_rows"], flow["warnings"], flow["outputs"]]),
        json!([3, 3, 1, {"total": 6}])
    );
    assert_eq!(
        printed(&sandbox, "log app.yaml --run 1", &["level", "block", "record", "message"]),
        json!([
            ["info", "log", 1, "first in south"],
            ["warning", "log", 2, "second"],
            ["info", null, null, "succeeded: 3 source rows, 3 target rows, 0 error rows"],
        ])
    );
}

#[test]
fn error_rows_that_wait_and_those_that_were_replayed() {
    let sandbox = fixture("error_rows");
    assert_eq!(
        printed(&sandbox, "errors app.yaml --run 1 --all", &["record", "line", "block", "fields", "replayed"]),
        json!([
            [2, 3, "query", {"id": "2", "qty": "two"}, true],
            [3, 4, "reject", {"id": "3", "qty": "300"}, false],
            [4, 5, "query", {"id": "4", "qty": "four"}, false],
        ])
    );
    // An export of that release, which still has the row that was replayed.
    sandbox.write("mended.csv", sandbox.read("exported.csv").replace(",two\n", ",2\n").replace(",four\n", ",4\n"));
    sandbox.write("app.yaml", sandbox.read("app.yaml").replace("qty > 100", "qty > 1000"));
    sandbox.weir("replay app.yaml --from mended.csv").ends(0);
    assert_eq!(sandbox.read("out.csv"), "id,qty,tag\n1,5,first\n5,7,first\n2,2,first\n3,300,first\n4,4,first\n");
    assert_eq!(shop(&sandbox).rows("select count(*), sum(qty) from t"), ["5|318"]);
    sandbox.weir("replay app.yaml").ends(0).says("no error row waits");
}

#[test]
fn net_change_marks() {
    let sandbox = fixture("net_change");
    assert_eq!(
        printed(&sandbox, "state app.yaml", &["flow", "name", "value"]),
        json!([["by_time", "net_change", "2024-01-01T12:00:00.000000000Z"], ["by_version", "net_change", 2]])
    );
    // One is late but within the lookback, and ties with the other mark. One is new.
    shop(&sandbox).rows("insert into t values (3, '2024-01-01 11:45:00', 2), (5, '2024-01-01 13:00:00', 3)");
    for _ in 0..2 {
        sandbox.run().ends(0);
        assert_eq!(sandbox.read("by_time.csv"), "id\n1\n2\n4\n3\n5\n");
        assert_eq!(sandbox.read("by_version.csv"), "id\n1\n2\n4\n3\n5\n");
    }
}

#[test]
fn persisted_outputs() {
    let sandbox = fixture("outputs");
    let before = sandbox.read("out.csv");
    sandbox.append("in.csv", "3,2024-03-03,20.5,yew\n");
    assert_eq!(sandbox.run().ends(0).lines()[0]["variables"], json!({"read_before": 2}));
    assert_eq!(sandbox.read("out.csv"), before + "3,2024-03-02,10.25,OAK\n");
    assert_eq!(
        printed(&sandbox, "state app.yaml", &["name", "value"]),
        json!([["dearest", 20.5], ["last", 3], ["last_day", "2024-03-03"], ["last_name", "YEW"]])
    );
}

#[test]
fn a_checkpoint_with_groups_windows_outputs_keys_and_a_replaced_file() {
    // The second time, the run that goes on fails too, after a checkpoint of its own.
    for fails_again in [false, true] {
        let sandbox = fixture("checkpoint");
        sandbox.append("rates.csv", "z\n");
        sandbox.append("in.csv", "a,x,300,2024-01-01T02:40:00\ng,w,48,2024-01-01T02:50:00\n");
        if fails_again {
            sandbox.run().ends(1).says("no match");
        }
        sandbox.append("rates.csv", "w\n");
        assert_eq!(sandbox.run().ends(0).flow()["outputs"], json!({"total": 112, "records": 7}));
        assert_eq!(sandbox.read("out.csv"), "id,record\na,1\nb,2\nc,4\nd,5\ne,6\nf,8\ng,10\n");
        assert_eq!(
            sandbox.read("groups.csv"),
            "kind,sum,min,max,count,first,last\nx,37,1,32,3,a,f\ny,11,2,9,2,b,d\nz,16,16,16,1,e,e\nw,48,48,48,1,g,g\n"
        );
        assert_eq!(sandbox.read("windows.csv"), "hour,sum,avg\n0,1,1\n1,15,5\n2,96,32\n");
        let twice = sandbox.read("twice.csv");
        assert_eq!(twice.lines().skip(1).map(|row| &row[..7]).collect::<Vec<_>>(), ["a,x,100", "b,y,200", "a,x,300"]);
    }
}

#[test]
fn a_checkpoint_still_knows_its_source_file() {
    let sandbox = fixture("checkpoint");
    let before = sandbox.read("out.csv");
    sandbox.append("rates.csv", "z\n");
    sandbox.write("in.csv", sandbox.read("in.csv").replace("b,y,2,", "b,y,3,"));
    sandbox.run().ends(1).says("--restart");
    assert_eq!(sandbox.read("out.csv"), before);
}

#[test]
fn a_drop_folders_checkpoint() {
    let sandbox = fixture("drop_folder");
    sandbox.write("known.csv", numbers(6));
    sandbox.write("inbox/c.csv", "n\n6\n");
    sandbox.run().ends(0);
    assert_eq!(sandbox.read("out.csv"), numbers(6));
    assert_eq!(names_in(&sandbox, "done"), ["a.csv", "b.csv", "c.csv"]);
}

#[test]
fn a_followed_files_position() {
    for is_rotated in [false, true] {
        let sandbox = fixture("followed_file");
        point_mark_at(&sandbox, sandbox.path("events.jsonl").metadata().unwrap().ino());
        sandbox.append("events.jsonl", "{\"n\":4}\n");
        if is_rotated {
            std::fs::rename(sandbox.path("events.jsonl"), sandbox.path("events.jsonl.1")).unwrap();
            sandbox.write("events.jsonl", "");
        }
        sandbox.append("events.jsonl", "{\"n\":5}\n");
        run_until(&sandbox, 5);
        assert_eq!(sandbox.read("out.csv"), numbers(5));
        assert_eq!(sandbox.weir("history app.yaml --json").flow()["source_rows"], 2);
    }
}

#[test]
fn a_streams_position_that_the_broker_was_never_told() {
    let (nats, mut sandbox) = (Nats::start(1), fixture("stream"));
    sandbox.env.push(("BUS", nats.url.clone()));
    nats.publish_numbers(1..=5);
    let config = pull::Config { durable_name: Some("weir-app-load".into()), ..Default::default() };
    nats.runtime.block_on(nats.context.create_consumer_on_stream(config, "EVENTS")).unwrap();
    // bincode doubles a signed number.
    point_mark_at(&sandbox, 2 * nats.consumer().unwrap().created.unix_timestamp_nanos() as u64);
    run_until(&sandbox, 5);
    assert_eq!(sandbox.read("out.csv"), numbers(5));
}

#[test]
fn a_write_phase_that_was_cut_short() {
    for step in ["intent", "committed", "file", "moved"] {
        let sandbox = fixture(&format!("killed_at_{step}"));
        assert_eq!(printed(&sandbox, "history app.yaml", &["status"]), json!([["interrupted"], ["succeeded"]]));
        // Only a Write phase that had not committed is undone, and then its file is read again.
        let rows_read = if step == "intent" { 2 } else { 0 };
        assert_eq!(sandbox.run().ends(0).flow()["source_rows"], rows_read, "{step}");
        assert_eq!(shop(&sandbox).rows("select n from t order by n"), ["1", "2", "3"], "{step}");
        assert_eq!(sandbox.read("all.csv"), numbers(3), "{step}");
        assert_eq!(sandbox.read("latest.csv"), "n\n2\n3\n", "{step}");
        assert_eq!(names_in(&sandbox, "done"), ["a.csv", "b.csv"], "{step}");
        assert_eq!(printed(&sandbox, "state app.yaml", &["name", "value"]), json!([["last", 3]]), "{step}");
        assert!(!sandbox.has_stray_file(), "{step}");
    }
}

#[test]
fn a_step_that_finished_just_before_a_kill() {
    let sandbox = fixture("finished_step");
    sandbox.weir("resume app.yaml").ends(0);
    assert_eq!(sandbox.read("out.csv"), numbers(3));
    assert_eq!(sandbox.read("report.csv"), "sum\n6\n");
}

#[test]
fn an_unfinished_workflow() {
    let sandbox = fixture("workflow");
    sandbox.write("ready", "");
    sandbox.weir("resume app.yaml").ends(0);
    assert_eq!(sandbox.read("out.csv"), numbers(3));
    assert_eq!(sandbox.read("report.csv"), "sum,tag\n60,first\n");
}
