//! A folder in which to run the `weir` program.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::Process;

pub struct Sandbox {
    folder: tempfile::TempDir,
    pub env: Vec<(&'static str, String)>,
}

pub struct Done {
    pub code: Option<i32>,
    pub out: String,
    pub said: String,
}

impl Done {
    pub fn of(command: &mut Command) -> Done {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Done { code: output.status.code(), out: text(&output.stdout), said: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ends(self, code: i32) -> Done {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.said);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Done {
        assert!(self.said.contains(words) || self.out.contains(words), "no {words:?} in: {}{}", self.out, self.said);
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The first flow of a report.
    pub fn flow(&self) -> Value {
        self.lines()[0]["flows"][0].clone()
    }
}

/// A CSV file of the column `n`, from 1.
pub fn numbers(count: usize) -> String {
    (1..=count).fold("n\n".to_owned(), |text, n| text + &n.to_string() + "\n")
}

impl Sandbox {
    pub fn new() -> Sandbox {
        Sandbox { folder: tempfile::tempdir().unwrap(), env: Vec::new() }
    }

    /// With an `app.yaml` of one flow, `load`, whose keys are given as the inside of a YAML `{}`.
    pub fn with_flow(connections: &str, flow: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.set_flow(connections, flow);
        sandbox
    }

    pub fn set_flow(&self, connections: &str, flow: &str) {
        self.write("app.yaml", format!("{{connections: {{{connections}}}, flows: {{load: {{{flow}}}}}}}"));
    }

    /// With a copy of one of the examples.
    pub fn with_example(name: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        let files = std::fs::read_dir(project().join("examples").join(name)).unwrap().map(Result::unwrap);
        for file in files.filter(|file| file.path().is_file() && !file.file_name().to_string_lossy().starts_with("out"))
        {
            std::fs::copy(file.path(), sandbox.path("").join(file.file_name())).unwrap();
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn append(&self, name: &str, text: &str) {
        std::io::Write::write_all(&mut File::options().append(true).open(self.path(name)).unwrap(), text.as_bytes())
            .unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn has_stray_file(&self) -> bool {
        self.path("").read_dir().unwrap().any(|file| file.unwrap().file_name().to_string_lossy().ends_with(".weir-tmp"))
    }

    pub fn command_of(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).envs(self.env.iter().cloned()).stdin(Stdio::null());
        command.env("NO_PROXY", "127.0.0.1,localhost").env("no_proxy", "127.0.0.1,localhost").env_remove("WEIR_STATE");
        command
    }

    /// `words` are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.command_of(env!("CARGO_BIN_EXE_weir"));
        command.args(words.split_whitespace());
        command
    }

    pub fn weir(&self, words: &str) -> Done {
        Done::of(&mut self.command(words))
    }

    pub fn run(&self) -> Done {
        self.weir("run app.yaml --json")
    }

    /// Starts it with its standard input open, and its messages going to the file `said`.
    pub fn start(&self, words: &str) -> Process {
        let said = File::options().append(true).create(true).open(self.path("said")).unwrap();
        Process::start(self.command(words).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(said))
    }

    /// Makes `ca.pem`, and `cert.pem` with `key.pem` for localhost.
    pub fn make_certificates(&self) {
        let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
        let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
        for words in [
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            &format!("-subj /CN=localhost -keyout key.pem -out cert.pem {leaf}"),
        ] {
            Done::of(self.command_of("openssl").args(common.split(' ')).args(words.split(' '))).ends(0);
        }
    }
}

pub fn project() -> PathBuf {
    env!("CARGO_MANIFEST_DIR").into()
}
