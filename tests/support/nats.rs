//! Throwaway NATS servers, with a stream `EVENTS` that stores `events.>`.

use std::process::Stdio;

use async_nats::jetstream::{self, Context, stream};

use super::{Process, Sandbox, eventually, free_port};

pub struct Nats {
    pub servers: Vec<Process>,
    pub url: String,
    pub context: Context,
    pub runtime: tokio::runtime::Runtime,
    _folder: Sandbox,
}

impl Nats {
    pub fn start(nodes: usize) -> Nats {
        let (folder, ports): (_, Vec<_>) = (Sandbox::new(), (0..nodes).map(|_| (free_port(), free_port())).collect());
        let address = |port: u16| format!("nats://127.0.0.1:{port}");
        let routes = ports.iter().map(|(_, port)| address(*port)).collect::<Vec<_>>().join(",");
        let server = |(port, route): &(u16, u16)| {
            let cluster = if nodes > 1 {
                format!(" --cluster_name test --cluster {} --routes {routes}", address(*route))
            } else {
                String::new()
            };
            let words = format!("-js -a 127.0.0.1 -p {port} -n node{port} -sd {port}{cluster}");
            let program = if std::path::Path::new("/usr/sbin/nats-server").exists() {
                "/usr/sbin/nats-server"
            } else {
                "nats-server"
            };
            Process::start(folder.command_of(program).args(words.split(' ')).stderr(Stdio::null()))
        };
        let (servers, urls): (_, Vec<_>) =
            (ports.iter().map(server).collect(), ports.iter().map(|(port, _)| address(*port)).collect());
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let context = runtime.block_on(async {
            jetstream::new(
                async_nats::ConnectOptions::new().retry_on_initial_connect().connect(&urls[..]).await.unwrap(),
            )
        });
        let nats = Nats { servers, url: urls.join(","), context, runtime, _folder: folder };
        nats.add_stream("EVENTS", "events.>");
        nats
    }

    pub fn add_stream(&self, name: &str, subject: &str) {
        let config = stream::Config {
            name: name.into(),
            subjects: vec![subject.into()],
            num_replicas: self.servers.len(),
            ..Default::default()
        };
        eventually("JetStream starts", || self.runtime.block_on(self.context.create_stream(config.clone())).is_ok());
    }

    /// Publishes each until the stream has it. A message's text is its id.
    pub fn publish(&self, messages: impl IntoIterator<Item = String>) {
        for some in messages.into_iter().collect::<Vec<_>>().chunks(1000) {
            let send = async || {
                let mut receipts = Vec::new();
                for text in some {
                    let message =
                        jetstream::message::PublishMessage::build().message_id(text).payload(text.clone().into());
                    receipts.push(self.context.send_publish("events.new", message).await?.into_future());
                }
                futures_util::future::try_join_all(receipts).await
            };
            eventually("the stream stores the messages", || self.runtime.block_on(send()).is_ok());
        }
    }

    /// Publishes `{"n":…}` for each number.
    pub fn publish_numbers(&self, numbers: std::ops::RangeInclusive<u64>) {
        self.publish(numbers.map(|n| format!("{{\"n\":{n}}}")));
    }

    /// The consumer of the flow `load` of `app.yaml`.
    pub fn consumer(&self) -> Option<jetstream::consumer::Info> {
        self.runtime
            .block_on(async { self.context.get_stream("EVENTS").await.ok()?.consumer_info("weir-app-load").await.ok() })
    }
}
