//! Plain HTTP on loopback, and a running `weir serve`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Process, Sandbox, eventually};

/// A request or a reply.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub first_line: Vec<String>,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Message {
    /// A request with no length has no body; a reply with none lasts until the end.
    pub fn read(from: &mut impl BufRead) -> io::Result<Message> {
        let mut lines = from.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first_line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').map(String::from).collect();
        let headers = lines.filter_map(|line| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        });
        let mut message = Message { first_line, headers: headers.collect(), body: String::new() };
        let usual = if message.first_line[0].starts_with("HTTP") { u64::MAX } else { 0 };
        let len = message.header("content-length").parse().unwrap_or(usual);
        io::Read::read_to_string(&mut io::Read::take(from, len), &mut message.body).map(|_| message)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }

    pub fn status(&self) -> u16 {
        self.first_line[1].parse().unwrap()
    }

    pub fn target(&self) -> &str {
        &self.first_line[1]
    }

    /// A number in the request's query.
    pub fn param(&self, name: &str) -> Option<usize> {
        self.target().split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// `line` is a method and a path. `headers` end with CRLF, and may replace the host.
pub fn send(port: u16, line: &str, headers: &str, body: &str) -> io::Result<Message> {
    let (mut socket, host) = (TcpStream::connect(("127.0.0.1", port))?, format!("Host: 127.0.0.1:{port}\r\n"));
    let host = if headers.contains("Host:") { "" } else { &host };
    // A server that refuses a body may close before it has all been sent.
    let _ = socket.write_all(
        format!("{line} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .as_bytes(),
    );
    Message::read(&mut BufReader::new(socket))
}

pub struct Served {
    pub process: Process,
    pub port: u16,
    pub token: String,
}

impl Served {
    /// Serves the sandbox's folder.
    pub fn start(sandbox: &Sandbox, words: &str) -> Served {
        sandbox.write("said", "");
        Served::once_listening(sandbox, sandbox.start(&format!("serve . --listen 127.0.0.1:0 {words}")))
    }

    pub fn start_with_file_limit(sandbox: &Sandbox, files: usize) -> Served {
        let script = format!("ulimit -n {files} && exec \"$0\" serve . --listen 127.0.0.1:0 2> said");
        let process = Process::start(sandbox.command_of("sh").args(["-c", &script, env!("CARGO_BIN_EXE_weir")]));
        Served::once_listening(sandbox, process)
    }

    fn once_listening(sandbox: &Sandbox, process: Process) -> Served {
        let port =
            || sandbox.read("said").split_once("listening on http://127.0.0.1:")?.1.split_once('\n')?.0.parse().ok();
        eventually("the service listens", || port().is_some());
        let given = sandbox.env.iter().find(|(name, _)| *name == "WEIR_TOKEN").map(|(_, token)| token.clone());
        let printed = || Some(sandbox.read("said").split_once("/#token=")?.1.split_once('\n')?.0.to_owned());
        eventually("the service prints its link", || given.is_some() || printed().is_some());
        Served { process, port: port().unwrap(), token: given.or_else(printed).unwrap() }
    }

    /// As [`send`], with the token.
    pub fn send(&self, line: &str, headers: &str, body: &str) -> Message {
        send(self.port, line, &format!("Authorization: Bearer {}\r\n{headers}", self.token), body).unwrap()
    }

    pub fn get(&self, path: &str) -> Message {
        self.send(&format!("GET {path}"), "", "")
    }

    pub fn post(&self, path: &str, body: &str) -> Message {
        self.send(&format!("POST {path}"), "", body)
    }

    /// Waits for a run to end, and gives its record.
    pub fn ending(&self, app: &str, run: u64) -> Value {
        let mut record = Value::Null;
        eventually("the run ends", || {
            record = self.get(&format!("/api/apps/{app}/runs/{run}")).json();
            record["ended"].is_string()
        });
        record
    }

    #[track_caller]
    pub fn begin(&self, app: &str, body: &str) -> u64 {
        let started = self.post(&format!("/api/apps/{app}/runs"), body);
        started.json()["run"].as_u64().unwrap_or_else(|| panic!("{started:?}"))
    }

    pub fn run(&self, app: &str, body: &str) -> Value {
        self.ending(app, self.begin(app, body))
    }

    /// The value of the first series that starts so.
    pub fn metric(&self, start: &str) -> Option<f64> {
        self.get("/metrics").body.lines().find(|line| line.starts_with(start))?.rsplit(' ').next()?.parse().ok()
    }
}
