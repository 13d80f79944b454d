//! An API as the target of a `request`: it makes the bodies, and sends batches of them.

use std::sync::Arc;

use reqwest::Method;
use sha2::{Digest, Sha256};
use weir_expr::{Failures, Formula};
use weir_runtime::calls::{CallFacts, Matching, OpenCall};
use weir_runtime::config::{Diagnostic, Setting};
use weir_runtime::source::Field;
use weir_runtime::target::{
    BatchSender, Delivery, RowsToEncode, Target, TargetConfig, TargetKind, TargetOutline, TargetSchema,
};
use weir_runtime::{Block, Cancel, Chunk, Discovery, Fault, Payload, Variables, Writer};

use super::settings::RequestSettings;
use crate::files::json::Encoder;
use crate::http::api::Api;
use crate::http::call::{Call, IDEMPOTENCY_KEY};
use crate::http::headers::insert_sensitive;
use crate::http::journal::{facts_of, wait_with_grace};
use crate::http::path::PathTemplate;

/// Only `request` writes to it, so it is in no registry.
pub(super) static KIND: TargetKind = TargetKind {
    selector: "",
    doc: "",
    keys: &[],
    configure: |node, _, _| Some(Box::new(RequestSettings::read(node)?)),
};

impl TargetConfig for RequestSettings {
    fn discover(&self, discovery: &mut Discovery, schema: &TargetSchema) -> Option<Arc<dyn Target>> {
        let api = self.api.find(discovery)?;
        let sends_batches = self.is_batched() && !discovery.environment.dry_run;
        let mut batch_call = Call::new(Method::POST, api.base.clone());
        if sends_batches {
            let (method, path) = self.method_and_path()?;
            match PathTemplate::compile(path, discovery)?.url(&api.base, []) {
                Ok(url) => batch_call = Call::new(method, url),
                Err(why) => return discovery.report(Diagnostic::error(&path.at, why)),
            }
        }
        let encoder = Encoder::new(schema.columns);
        Some(Arc::new(ApiTarget { api, encoder, batch_call, sends_batches, is_keyed: self.idempotency_key.is_some() }))
    }

    fn outline(&self, _: &Variables) -> TargetOutline {
        TargetOutline {
            name: self.method_and_path().and_then(|(_, path)| path.as_text()).map(str::to_owned),
            takes_any_key: true,
            ..TargetOutline::default()
        }
    }
}

/// Gives the rows of a batch to the target, each after a hash of its idempotency key.
pub(super) struct KeyedRows {
    pub writer: Writer,
    pub key: Formula,
}

impl Block for KeyedRows {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let keys = chunk.eval(&self.key);
        let bodies = self.writer.encode(chunk);
        let mut data = Vec::new();
        let mut ends = Vec::new();
        for (at, key) in keys.texts().iter().enumerate() {
            data.extend_from_slice(&Sha256::digest(key.unwrap_or_default()));
            data.extend_from_slice(bodies.bytes(at..at + 1));
            ends.push(data.len());
        }
        self.writer.give(chunk, Payload::Bytes { data, ends });
        Ok(())
    }
}

struct ApiTarget {
    api: Arc<Api>,
    encoder: Encoder,
    /// The call for a batch, less its body and its key.
    batch_call: Call,
    /// False in a dry run.
    sends_batches: bool,
    /// Whether its rows come from [`KeyedRows`].
    is_keyed: bool,
}

impl Target for ApiTarget {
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

impl ApiTarget {
    /// A batch's call, less its body.
    fn call_for(&self, rows: &Payload) -> Call {
        let mut call = self.batch_call.clone();
        if self.is_keyed {
            let hash: String =
                Sha256::digest(rows.bytes(0..rows.len())).iter().map(|byte| format!("{byte:02x}")).collect();
            // Hex digits are always a valid header.
            let _ = insert_sensitive(&mut call.headers, IDEMPOTENCY_KEY, &hash);
        }
        call
    }

    fn json_array(&self, rows: &Payload) -> Vec<u8> {
        let key_len = if self.is_keyed { Sha256::output_size() } else { 0 };
        let bodies: Vec<_> = (0..rows.len()).map(|at| &rows.bytes(at..at + 1)[key_len..]).collect();
        [b"[", &bodies.join(&b',')[..], b"]"].concat()
    }
}

impl BatchSender for ApiTarget {
    fn facts(&self, rows: &Payload, at: usize) -> CallFacts {
        let call = self.call_for(&Payload::default());
        let facts = facts_of(&call, call.url.as_str(), rows.bytes(at..at + 1), Matching::InBatch);
        // All rows go to one URL, and none undoes another.
        CallFacts { resource: facts.content, ..facts }
    }

    fn send(&self, rows: &Payload, journal: Option<OpenCall>, stop: &Cancel) -> Result<Option<String>, Fault> {
        if !self.sends_batches {
            return Ok(None);
        }
        let mut call = self.call_for(rows);
        call.body = Some(self.json_array(rows).into());
        call.journal = journal.map(Arc::new);
        let reply = wait_with_grace(stop, call.can_repeat(), self.api.call(&call))??;
        if let (None, Some(journal)) = (&reply.refusal, &call.journal) {
            // No record reads a batch's reply.
            journal.answered(&[])?;
        }
        Ok(reply.refusal)
    }
}
