//! An API as the target of a `request`: it makes the bodies, and sends batches of them.

use std::sync::Arc;

use reqwest::Method;
use sha2::{Digest, Sha256};
use url::Url;
use weir_expr::{Failures, Formula};
use weir_runtime::calls::{CallFacts, Matching, OpenCall};
use weir_runtime::config::{Diagnostic, Node, Placed, Setting};
use weir_runtime::source::Field;
use weir_runtime::target::{
    BatchSender, Delivery, RowsToEncode, Target, TargetConfig, TargetKind, TargetOutline, TargetSchema,
};
use weir_runtime::{Block, Cancel, Chunk, Discovery, Fault, Payload, Writer};

use super::api::Api;
use super::auth::put;
use super::exchange::{Call, IDEMPOTENCY_KEY};
use super::journaled::{facts_of, with_grace};
use super::path::Path;
use crate::files::json::Encoder;

const METHODS: [(&str, Method); 5] = [
    ("get", Method::GET),
    ("post", Method::POST),
    ("put", Method::PUT),
    ("patch", Method::PATCH),
    ("delete", Method::DELETE),
];

pub(super) static BODIES: TargetKind =
    TargetKind { selector: "", doc: "", keys: &[], configure: |node, _, _| Some(Box::new(Config(node.clone()))) };

pub(super) fn method_of(settings: &Node) -> Option<(Method, &Node)> {
    let mut given = METHODS.into_iter().filter_map(|(key, method)| Some((method, settings.get(key)?)));
    given.next().filter(|_| given.next().is_none())
}

/// The rows of a batch, each after a hash of its idempotency key.
pub(super) struct KeyedRows(pub Writer, pub Formula);

impl Block for KeyedRows {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let (keys, bodies, mut data, mut ends) = (chunk.eval(&self.1), self.0.encode(chunk), Vec::new(), Vec::new());
        for (at, key) in keys.texts().iter().enumerate() {
            data.extend(Sha256::digest(key.unwrap_or_default()).iter().chain(bodies.bytes(at..at + 1)));
            ends.push(data.len());
        }
        self.0.give(chunk, Payload::Bytes { data, ends });
        Ok(())
    }
}

struct Endpoint {
    api: Arc<Api>,
    encoder: Encoder,
    /// The call for a batch, less its body; `None` in a dry run.
    batch_call: Option<(Method, Url)>,
    is_keyed: bool,
}

struct Config(Node);

impl TargetConfig for Config {
    fn discover(&self, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
        bind_endpoint(&self.0, discovery, schema)
    }

    fn outline(&self, _variables: &weir_runtime::Variables) -> TargetOutline {
        TargetOutline {
            name: method_of(&self.0).and_then(|(_, path)| path.as_text()).map(str::to_owned),
            takes_any_key: true,
            ..TargetOutline::default()
        }
    }
}

fn bind_endpoint(node: &Node, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
    let (api, (method, place)) =
        (discovery.connection::<Api>(&Placed::of_key(node, "connection")?, "an HTTP API")?, method_of(node)?);
    let mut batch_call = None;
    if node.get("batch").is_some() && !discovery.environment.dry_run {
        let url = Path::bind(place, discovery)?.url(&api.base, [].into_iter());
        batch_call = Some((method, url.map_err(|why| discovery.note(Diagnostic::error(&place.at, why))).ok()?));
    }
    Some(Arc::new(Endpoint {
        api,
        encoder: Encoder::new(schema.columns),
        batch_call,
        is_keyed: node.get("idempotency_key").is_some(),
    }))
}

impl Target for Endpoint {
    fn name(&self) -> String {
        self.api.show(&self.api.base)
    }

    fn columns(&self) -> &[Field] {
        self.encoder.columns()
    }

    fn takes_any_key(&self) -> bool {
        true
    }

    fn encode(&self, rows: &RowsToEncode, _: &mut Failures) -> Payload {
        self.encoder.encode(rows)
    }

    fn delivery(&self) -> Delivery<'_> {
        Delivery::Sent(self)
    }
}

impl Endpoint {
    /// A batch's call, less its body.
    fn call(&self, rows: &Payload) -> Call {
        let (method, url) = self.batch_call.clone().unwrap_or((Method::POST, self.api.base.clone()));
        let mut call = Call::new(method, url);
        if self.is_keyed {
            let hash: String =
                Sha256::digest(rows.bytes(0..rows.len())).iter().map(|byte| format!("{byte:02x}")).collect();
            // Hex digits are always a valid header.
            let _ = put(&mut call.headers, IDEMPOTENCY_KEY, &hash);
        }
        call
    }
}

impl BatchSender for Endpoint {
    fn facts(&self, rows: &Payload, at: usize) -> CallFacts {
        let call = self.call(&Payload::default());
        let facts = facts_of(&call, call.url.as_str(), rows.bytes(at..at + 1), Matching::InBatch);
        // All rows go to one URL, and none undoes another.
        CallFacts { resource: facts.content, ..facts }
    }

    fn send(&self, rows: &Payload, journal: Option<OpenCall>, stop: &Cancel) -> Result<Option<String>, Fault> {
        if self.batch_call.is_none() {
            return Ok(None);
        }
        let key_len = if self.is_keyed { Sha256::output_size() } else { 0 };
        let bodies: Vec<_> = (0..rows.len()).map(|at| &rows.bytes(at..at + 1)[key_len..]).collect();
        let body = [b"[", &bodies.join(&b',')[..], b"]"].concat();
        let call = Call { body: Some(body.into()), ..self.call(rows) };
        let call = Call { journal: journal.map(Arc::new), ..call };
        let reply = with_grace(stop, call.can_repeat(), self.api.call(&call))??;
        if let (None, Some(journal)) = (&reply.refusal, &call.journal) {
            // No record reads a batch's reply.
            journal.answered(&[])?;
        }
        Ok(reply.refusal)
    }
}
