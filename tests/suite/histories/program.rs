//! Starts the `weir` program, and keeps a script of what was done and said.

use std::fs::File;
use std::time::{Duration, Instant};

use super::events::Kill;
use crate::support::sandbox::Done;
use crate::support::{Process, Sandbox};

/// It only keeps a failing test from hanging.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Running {
    process: Process,
    /// The stem of the files that take what it prints.
    name: &'static str,
    command: String,
    kill: Option<Kill>,
}

pub fn start(sandbox: &Sandbox, name: &'static str, words: &str, kill: Option<Kill>) -> Running {
    let program = std::env::var("WEIR_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_weir").into());
    let file = |extension| File::create(sandbox.path(&format!("{name}.{extension}"))).unwrap();
    let mut command = sandbox.command_of(&program);
    command.args(words.split_whitespace()).stdout(file("out")).stderr(file("said"));
    command.envs(kill.map(|kill| ("WEIR_CRASH_AT", kill.text())));
    let setting = kill.map(|kill| format!("WEIR_CRASH_AT={} ", kill.text())).unwrap_or_default();
    Running { process: Process::start(&mut command), name, command: format!("{setting}weir {words}"), kill }
}

impl Running {
    /// It is an error if the program hangs, panics or dies unasked.
    pub fn wait(mut self, sandbox: &Sandbox, script: &mut Vec<String>) -> Result<Done, String> {
        script.push(format!("$ {}", self.command));
        let started = Instant::now();
        let status = loop {
            if let Some(status) = self.process.0.try_wait().unwrap() {
                break status;
            }
            if started.elapsed() > PATIENCE {
                return Err("Weir hangs".into());
            }
            std::thread::sleep(Duration::from_millis(1));
        };
        let read = |extension| sandbox.read(&format!("{}.{extension}", self.name));
        let done = Done { code: status.code(), out: read("out"), said: without_warnings(&read("said")) };
        script.extend(done.said.lines().map(|line| format!("    {line}")));
        script.push(done.code.map_or("    [killed]".into(), |code| format!("    [exit code {code}]")));
        if done.said.contains("panicked") || (done.code.is_none() && self.kill.is_none()) {
            return Err("Weir crashes".into());
        }
        Ok(done)
    }
}

/// The check's warnings come before every run, and say nothing of how it went.
fn without_warnings(said: &str) -> String {
    let is_warning = |paragraph: &&str| paragraph.starts_with("warning:") && paragraph.contains("--> app.yaml");
    said.split("\n\n").filter(|paragraph| !is_warning(paragraph)).collect::<Vec<_>>().join("\n")
}

/// The line in which Weir refuses to go on, if it names what the user can do about that.
pub fn refusal(done: &Done) -> Option<String> {
    let names_remedy = |line: &&str| ["--restart", "--force", "weir state"].iter().any(|remedy| line.contains(remedy));
    if done.code == Some(0) {
        return None;
    }
    done.said.lines().find(names_remedy).map(|line| line.trim().to_owned())
}
