//! Throwaway NATS servers, with a stream `EVENTS` that stores `events.>`.

use std::process::Stdio;

use async_nats::ConnectOptions;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, Context, stream};
use futures_util::StreamExt;

use super::{Process, Sandbox, Signal, eventually, free_port};

pub struct Nats {
    pub servers: Vec<Process>,
    pub url: String,
    pub context: Context,
    pub runtime: tokio::runtime::Runtime,
    /// Each server's arguments.
    arguments: Vec<String>,
    folder: Sandbox,
}

/// `NATS_SERVER` names the program, to try another version.
fn start_server(folder: &Sandbox, arguments: &str) -> Process {
    let debians = "/usr/sbin/nats-server";
    let usual = if std::path::Path::new(debians).exists() { debians } else { "nats-server" };
    let program = std::env::var("NATS_SERVER").unwrap_or(usual.into());
    Process::start(folder.command_of(&program).args(arguments.split(' ')).stderr(Stdio::null()))
}

impl Nats {
    pub fn start(nodes: usize) -> Nats {
        Nats::with_settings(nodes, "", ConnectOptions::new())
    }

    /// `settings` are the servers' configuration file, and `options` sign the test itself in.
    pub fn with_settings(nodes: usize, settings: &str, options: ConnectOptions) -> Nats {
        let folder = Sandbox::new();
        folder.write("nats.conf", format!("debug: false\n{settings}\n"));
        let ports: Vec<_> = (0..nodes).map(|_| (free_port(), free_port())).collect();
        let address = |port: u16| format!("nats://127.0.0.1:{port}");
        let routes = ports.iter().map(|(_, port)| address(*port)).collect::<Vec<_>>().join(",");
        let mut arguments = Vec::new();
        for (port, route) in &ports {
            let mut words = format!("-c nats.conf -js -a 127.0.0.1 -p {port} -n node{port} -sd {port}");
            if nodes > 1 {
                words += &format!(" --cluster_name test --cluster {} --routes {routes}", address(*route));
            }
            arguments.push(words);
        }
        let servers = arguments.iter().map(|words| start_server(&folder, words)).collect();
        let urls: Vec<_> = ports.iter().map(|(port, _)| address(*port)).collect();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let context = runtime
            .block_on(async { jetstream::new(options.retry_on_initial_connect().connect(&urls[..]).await.unwrap()) });
        let nats = Nats { servers, url: urls.join(","), context, runtime, arguments, folder };
        nats.add_stream("EVENTS", "events.>");
        nats
    }

    pub fn stop(&mut self, node: usize, signal: Signal) {
        self.servers[node].signal(signal);
        self.servers[node].code();
    }

    pub fn start_again(&mut self, node: usize) {
        self.servers[node] = start_server(&self.folder, &self.arguments[node]);
    }

    /// Deletes `EVENTS` with its consumers, and makes it with these settings.
    pub fn remake_stream(&self, settings: stream::Config) {
        let config = stream::Config { name: "EVENTS".into(), subjects: vec!["events.>".into()], ..settings };
        self.runtime.block_on(self.context.delete_stream("EVENTS")).unwrap();
        self.runtime.block_on(self.context.create_stream(config)).unwrap();
    }

    /// Makes the consumer of the flow `load` of `app.yaml`, as a user might.
    pub fn add_consumer(&self, settings: pull::Config) {
        let config = pull::Config { durable_name: Some("weir-app-load".into()), ..settings };
        self.runtime.block_on(self.context.create_consumer_on_stream(config, "EVENTS")).unwrap();
    }

    /// The server that delivers the flow's messages.
    pub fn consumer_leader(&self) -> usize {
        let leader = self.consumer().unwrap().cluster.and_then(|cluster| cluster.leader).unwrap_or_default();
        self.arguments.iter().position(|words| words.contains(&format!("-n {leader}"))).unwrap()
    }

    pub fn delete_consumer(&self) {
        self.runtime.block_on(self.context.delete_consumer_from_stream("weir-app-load", "EVENTS")).unwrap();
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

    pub fn publish(&self, messages: impl IntoIterator<Item = String>) {
        self.publish_to("events.new", messages);
    }

    /// Publishes each until the stream has it. A message's text is its id.
    pub fn publish_to(&self, subject: &'static str, messages: impl IntoIterator<Item = String>) {
        for some in messages.into_iter().collect::<Vec<_>>().chunks(1000) {
            let send = async || {
                let mut receipts = Vec::new();
                for text in some {
                    let message =
                        jetstream::message::PublishMessage::build().message_id(text).payload(text.clone().into());
                    receipts.push(self.context.send_publish(subject, message).await?.into_future());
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
        self.consumer_of("EVENTS")
    }

    pub fn consumer_of(&self, stream: &str) -> Option<jetstream::consumer::Info> {
        self.runtime
            .block_on(async { self.context.get_stream(stream).await.ok()?.consumer_info("weir-app-load").await.ok() })
    }

    pub fn messages_in(&self, stream: &str) -> Vec<String> {
        self.runtime.block_on(async {
            let stream = self.context.get_stream(stream).await.unwrap();
            let count = stream.cached_info().state.messages as usize;
            let consumer = stream.create_consumer(pull::OrderedConfig::default()).await.unwrap();
            let messages = consumer.messages().await.unwrap().take(count);
            messages.map(|message| String::from_utf8(message.unwrap().payload.to_vec()).unwrap()).collect().await
        })
    }
}
