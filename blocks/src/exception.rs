//! `exception`: sets records aside for review.

use std::sync::{Arc, Mutex};

use weir_expr::key::{self, Keys};
use weir_expr::{Column, Formula, TextsBuilder, Type};
use weir_runtime::config::{Diagnostic, Entries, FormulaText, Node, Setting, Spec};
use weir_runtime::store::frame::{self, Stored};
use weir_runtime::target::AnyTarget;
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Order, Role, Segments, Writer, locked, settings};

settings! {
    struct ExceptionSettings {
        /// Names, each with the condition that raises it.
        issues: Entries<FormulaText>,
        /// A key. If an earlier record had it here, the issue is `duplicate`; a key with a null never is.
        unique: Vec<FormulaText>,
        /// Where such records go.
        to: AnyTarget,
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "exception",
        doc: "A record with an issue goes to `to`, with an `issues` field that names them, and no further. It is no error row.",
        shape: ExceptionSettings::SHAPE,
        beside: &[],
        example: "exception: {issues: {no_name: name == null}, unique: [id], to: {file: review.csv}}",
    },
    bind,
};

struct Exception {
    issues: Vec<(String, Formula)>,
    unique: Vec<Formula>,
    seen: Mutex<Seen>,
    slot: usize,
    writer: Writer,
}

#[derive(Default)]
struct Seen {
    keys: Keys,
    /// The record that first had each key.
    records: Vec<u64>,
    /// How many of the keys are in a checkpoint's segments.
    saved: usize,
}

impl Seen {
    fn restore(&mut self, SavedKeys(keys): SavedKeys) {
        keys.iter().for_each(|key| _ = self.keys.insert(key));
        self.records.resize(self.keys.len(), 0);
    }
}

const SEGMENT_KEYS: usize = 1 << 16;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct SavedKeys(Vec<Vec<u8>>);

impl Stored for SavedKeys {
    const VERSION: u32 = 1;
}

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = ExceptionSettings::of_key(node, "exception")?;
    let issues: Vec<_> =
        settings.issues.iter().map(|(name, test)| (name.value.clone(), binder.formula_of(test, Type::Bool))).collect();
    let unique: Vec<_> = settings.unique.iter().map(|part| binder.formula(part)).collect();
    if issues.is_empty() && unique.is_empty() {
        binder.note(Diagnostic::error(&settings.place, "`exception` needs `issues` or `unique`"));
    }
    binder.filters();
    let slot = binder.slot(Type::Text);
    let writer =
        binder.side_writer(&settings.to, ("issues", Formula::field("issues", slot, Type::Text)), Role::Exception)?;
    binder.push(Exception { issues, unique, seen: Mutex::default(), slot, writer })
}

impl Exception {
    fn duplicates(&self, chunk: &mut Chunk) -> Vec<bool> {
        if self.unique.is_empty() {
            return vec![false; chunk.live.len()];
        }
        let (parts, mut key, Seen { keys, records, .. }) =
            (chunk.eval_all(&self.unique), Vec::new(), &mut *locked(&self.seen));
        let is_duplicate = |(at, &row): (usize, &u32)| {
            if chunk.has_ended(row) || parts.iter().any(|part| part.is_null(at)) {
                return false;
            }
            key::of_row(&parts, at, &mut key);
            let is_new = keys.insert(&key).1;
            records.extend(is_new.then(|| chunk.record_number(row)));
            !is_new
        };
        chunk.live.iter().enumerate().map(is_duplicate).collect()
    }
}

impl Block for Exception {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        // The key comes first, so that it counts even if an issue's test makes an error row.
        let (duplicates, truths) = (self.duplicates(chunk), chunk.eval_all(self.issues.iter().map(|(_, test)| test)));
        let (all, mut names) = (chunk.live.clone(), TextsBuilder::default());
        for (at, is_duplicate) in duplicates.into_iter().enumerate() {
            let raised = self.issues.iter().zip(&truths).filter(|(_, truths)| truths.values()[at] == Some(true));
            let raised: Vec<&str> =
                raised.map(|((name, _), _)| name.as_str()).chain(is_duplicate.then_some("duplicate")).collect();
            names.push((!raised.is_empty()).then(|| raised.join(";")).as_deref());
        }
        let names = Arc::new(Column::of_texts(Type::Text, names.finish()));
        chunk.set(self.slot, names.clone());
        chunk.live = all.filter(|at, row| !names.is_null(at) && !chunk.has_ended(row));
        if !chunk.live.is_empty() {
            self.writer.run(chunk)?;
        }
        chunk.live = all.filter(|at, row| names.is_null(at) && !chunk.has_ended(row));
        Ok(())
    }

    fn order(&self) -> Order {
        if self.unique.is_empty() { Order::Any } else { Order::Chunks }
    }

    fn remembers(&self) -> bool {
        !self.unique.is_empty()
    }

    fn save(&self, records: u64, segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        let seen = &mut *locked(&self.seen);
        let end = seen.records.partition_point(|first| *first <= records);
        while seen.saved < end {
            let next = seen.saved..end.min(seen.saved + SEGMENT_KEYS);
            segments.push(&SavedKeys(next.clone().map(|at| seen.keys.get(at as u32).to_vec()).collect()))?;
            seen.saved = next.end;
        }
        frame::encode(&SavedKeys::default())
    }

    fn restore(&self, head: &[u8], segments: &Segments) -> Result<(), Fault> {
        let (head, seen) = (frame::decode(head)?, &mut *locked(&self.seen));
        for segment in segments.read() {
            seen.restore(segment?);
        }
        seen.saved = seen.keys.len();
        // A checkpoint of version 1 has all its keys in the head.
        seen.restore(head);
        Ok(())
    }
}
